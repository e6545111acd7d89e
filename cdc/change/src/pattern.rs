//! Patterns for the names of databases, tables and columns.

use std::fmt;

use fancy_regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A regular expression that matches a whole name, in any letter case, as Debezium's lists do.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    /// `None` for a plain name. Lists of thousands of those are common, and each would take milliseconds to compile.
    regex: Option<Regex>,
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The names, or parts of names, that it spells out.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        words(&self.text)
    }

    pub fn matches(&self, name: &str) -> bool {
        match &self.regex {
            // A name with `$` or `(` in it means itself. Only runaway backtracking is an error.
            Some(regex) => self.text == name || regex.is_match(name).unwrap_or(false),
            None => matches_plain(&self.text, name),
        }
    }
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// Whether the only special things in an expression are `.` and `\.`.
fn is_plain(text: &str) -> bool {
    text.replace("\\.", ".").chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'))
}

fn matches_plain(text: &str, name: &str) -> bool {
    let mut wanted = text.chars();
    let mut given = name.chars();
    loop {
        match (wanted.next(), given.next()) {
            (None, None) => return true,
            (Some('.'), Some(_)) => {}
            (Some('\\'), Some(c)) if wanted.next() == Some(c) => {}
            (Some(letter), Some(c)) if letter != '\\' && letter.eq_ignore_ascii_case(&c) => {}
            _ => return false,
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if is_plain(&text) {
            return Ok(Self { text, regex: None });
        }
        let invalid = |error| format!("`{text}` is not a regular expression: {error}");
        Regex::new(&text).map_err(invalid)?;
        let regex = Regex::new(&format!("(?i)^(?:{text})$")).map_err(invalid)?;
        Ok(Self { text, regex: Some(regex) })
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_name_matches_what_its_regular_expression_matches() {
        for text in ["", "a.b", r"a\.b", "A-b_1", "a.."] {
            let [plain, compiled] = [text.to_owned(), format!("({text})")].map(|text| Pattern::try_from(text).unwrap());
            assert!(plain.regex.is_none() && compiled.regex.is_some());
            for name in ["", "a", "a.b", "A.B", "aéb", r"a\b", "a.bc", "xa.b", "a-B_1"] {
                assert_eq!(plain.matches(name), compiled.matches(name), "{text} {name}");
            }
        }
    }
}
