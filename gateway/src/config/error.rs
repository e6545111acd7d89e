//! What is wrong with a configuration, and where.
//!
//! An error never quotes a line of the file, and quotes a key or a value only as far as it is a plain word: after a
//! slip of punctuation, any part of the file may hold a password.

use std::collections::VecDeque;
use std::fmt;

use serde::de::{Expected, Unexpected};

/// The least likeness, from 0 to 1, of a word and the word that is suggested for it.
const MIN_LIKENESS: f64 = 0.6;
/// No key or choice is longer than this, so a longer word is neither compared nor quoted in full.
const MAX_WORD_CHARS: usize = 120;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Key(String),
    Index(usize),
}

#[derive(Debug)]
pub(super) struct ConfigError {
    pub path: VecDeque<Step>,
    pub line: Option<usize>,
    pub message: String,
}

impl ConfigError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { path: VecDeque::new(), line: None, message: message.into() }
    }

    pub fn unknown_key(key: &str, known: &[&str]) -> Self {
        Self::new(format!("unknown key; {}", suggest(key, "the keys here are", known))).under(key)
    }

    pub fn on_line(mut self, line: usize) -> Self {
        self.line.get_or_insert(line);
        self
    }

    pub fn under(mut self, key: &str) -> Self {
        self.path.push_front(Step::Key(key.to_owned()));
        self
    }

    pub fn in_item(mut self, index: usize) -> Self {
        self.path.push_front(Step::Index(index));
        self
    }
}

/// Says which key a result is about.
pub(super) trait Under<T> {
    fn under(self, key: &str) -> Result<T, ConfigError>;
}

impl<T, E: Into<ConfigError>> Under<T> for Result<T, E> {
    fn under(self, key: &str) -> Result<T, ConfigError> {
        self.map_err(|error| error.into().under(key))
    }
}

impl From<String> for ConfigError {
    fn from(message: String) -> Self {
        Self::new(message)
    }
}

impl From<&str> for ConfigError {
    fn from(message: &str) -> Self {
        Self::new(message)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        for (depth, step) in self.path.iter().enumerate() {
            match step {
                Step::Key(key) => write!(f, "{}{}", if depth == 0 { "" } else { "." }, quotable(key))?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        write!(f, "{}{}", if self.path.is_empty() { "" } else { ": " }, self.message)
    }
}

impl std::error::Error for ConfigError {}

impl serde::de::Error for ConfigError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message.to_string())
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::new(format!("expected {expected}"))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::new(format!("expected {expected}"))
    }

    fn unknown_variant(word: &str, choices: &'static [&'static str]) -> Self {
        Self::new(format!("`{}` is not a choice; {}", quotable(word), suggest(word, "the choices are", choices)))
    }

    fn unknown_field(key: &str, keys: &'static [&'static str]) -> Self {
        Self::unknown_key(key, keys)
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format!("the key `{key}` is missing"))
    }
}

fn suggest(word: &str, introduction: &str, known: &[&str]) -> String {
    match nearest(word, known.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("{introduction} {}", known.join(", ")),
    }
}

/// The known word that `word` is most likely a slip for.
pub(crate) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = quotable(word).to_lowercase();
    let scored = known.into_iter().map(|known| (strsim::normalized_damerau_levenshtein(&word, known), known));
    scored.filter(|(likeness, _)| *likeness >= MIN_LIKENESS).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, known)| known)
}

/// `text` up to where it might stop being a name and start being a URL or a neighbour's value.
pub(crate) fn quotable(text: &str) -> String {
    let is_plain = |c: &char| !(c.is_whitespace() || c.is_control() || ":=@".contains(*c));
    let word: String = text.chars().take_while(is_plain).take(MAX_WORD_CHARS).collect();
    if word.len() == text.len() { word } else { word + "…" }
}
