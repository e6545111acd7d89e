//! What is wrong with a filter.

/// How much of the text an error quotes.
const EXCERPT_CHARS: usize = 24;

/// What is wrong with a filter, and where.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message} (at character {}{excerpt})", place + 1)]
pub struct FilterError {
    message: String,
    place: usize,
    excerpt: String,
}

impl FilterError {
    /// The index of the character at which the error starts.
    pub fn place(&self) -> usize {
        self.place
    }
}

/// An error at a byte of the text.
#[derive(Debug)]
pub struct ErrorAt {
    pub at: usize,
    pub message: String,
}

impl ErrorAt {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }

    pub fn within(self, text: &str) -> FilterError {
        let (before, rest) = text.split_at_checked(self.at).unwrap_or((text, ""));
        let quoted: String = rest.chars().take_while(|c| !c.is_control()).take(EXCERPT_CHARS).collect();
        let excerpt = match rest.len() - quoted.len() {
            0 if rest.is_empty() => ", the end".to_owned(),
            0 => format!(": `{quoted}`"),
            _ => format!(": `{quoted}…`"),
        };
        FilterError { message: self.message, place: before.chars().count(), excerpt }
    }
}
