//! Patterns for topic names, with the replacements of Java's `Matcher`.

use std::fmt;

use fancy_regex::Regex;
use serde::{Deserialize, Serialize};

/// A regular expression that matches a whole name, in its own letter case, as Connect's transforms do.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TopicPattern {
    text: String,
    whole: Regex,
}

impl TopicPattern {
    pub fn matches(&self, name: &str) -> bool {
        // Only runaway backtracking is an error.
        self.whole.is_match(name).unwrap_or(false)
    }
}

impl TryFrom<String> for TopicPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let invalid = |error| format!("`{text}` is not a regular expression: {error}");
        Regex::new(&text).map_err(invalid)?;
        let whole = Regex::new(&format!("^(?:{text})$")).map_err(invalid)?;
        Ok(Self { text, whole })
    }
}

impl From<TopicPattern> for String {
    fn from(pattern: TopicPattern) -> Self {
        pattern.text
    }
}

impl PartialEq for TopicPattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Debug for TopicPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}
