//! Patterns for the names of databases, tables and columns.

use std::fmt;

use fancy_regex::Regex;
use serde::{Deserialize, Serialize};

/// A regular expression that matches a whole name, in any letter case, as Debezium's lists do.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    regex: Regex,
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, name: &str) -> bool {
        // A plain name with `$` or `(` in it means itself. Only runaway backtracking is an error.
        self.text == name || self.regex.is_match(name).unwrap_or(false)
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let invalid = |error| format!("`{text}` is not a regular expression: {error}");
        Regex::new(&text).map_err(invalid)?;
        let regex = Regex::new(&format!("(?i)^(?:{text})$")).map_err(invalid)?;
        Ok(Self { text, regex })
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
