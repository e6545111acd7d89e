//! Patterns for topic names, with the replacements of Java's `Matcher`.

use std::fmt;

use fancy_regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// A regular expression that matches a whole name, in its own letter case, as Connect's transforms do.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct TopicPattern {
    text: String,
    whole: Regex,
    anywhere: Regex,
}

impl TopicPattern {
    pub fn matches(&self, name: &str) -> bool {
        // Only runaway backtracking is an error.
        self.whole.is_match(name).unwrap_or(false)
    }
}

impl TryFrom<String> for TopicPattern {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        let invalid = |error| format!("`{text}` is not a regular expression: {error}");
        let anywhere = Regex::new(&text).map_err(invalid)?;
        let whole = Regex::new(&format!("^(?:{text})$")).map_err(invalid)?;
        Ok(Self { text, whole, anywhere })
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

/// A pattern and its replacement.
pub(super) struct Rewrite {
    pattern: TopicPattern,
    pieces: Vec<Piece>,
}

enum Piece {
    Literal(char),
    Group(usize),
}

impl Rewrite {
    pub fn new(pattern: &TopicPattern, replacement: &str) -> Result<Self> {
        let invalid = |cause: &str| {
            Error::Options(format!(
                "the replacement `{replacement}` for `{}` {cause}: write a group as `$1` or `${{name}}`, and a dollar \
                 sign as `\\$`",
                pattern.text
            ))
        };
        let mut pieces = Vec::new();
        let mut rest = replacement.chars();
        while let Some(next) = rest.next() {
            pieces.push(match next {
                '\\' => Piece::Literal(rest.next().ok_or_else(|| invalid("ends in a backslash"))?),
                '$' => {
                    let group = group_reference(&pattern.anywhere, rest.as_str());
                    let (group, after) = group.ok_or_else(|| invalid("names a group that the pattern lacks"))?;
                    rest = after.chars();
                    Piece::Group(group)
                }
                _ => Piece::Literal(next),
            });
        }
        Ok(Self { pattern: pattern.clone(), pieces })
    }

    /// `None` unless the whole name matches. Like Connect, it then replaces the first match, which a lazy pattern
    /// makes shorter than the name.
    pub fn apply(&self, name: &str) -> Option<String> {
        let groups = self.pattern.matches(name).then(|| self.pattern.anywhere.captures(name).ok())???;
        let matched = groups.get(0)?;
        let mut replaced = name.get(..matched.start())?.to_owned();
        for piece in &self.pieces {
            match piece {
                Piece::Literal(literal) => replaced.push(*literal),
                Piece::Group(group) => replaced.extend(groups.get(*group).map(|group| group.as_str())),
            }
        }
        Some(replaced + name.get(matched.end()..)?)
    }
}

/// The group that `text` starts by naming, and the text after it. Java takes as many digits as still name a group.
fn group_reference<'a>(regex: &Regex, text: &'a str) -> Option<(usize, &'a str)> {
    if let Some(braced) = text.strip_prefix('{') {
        let (name, after) = braced.split_once('}')?;
        return Some((regex.capture_names().position(|group| group == Some(name))?, after));
    }
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let number = |length| Some((text.get(..length)?.parse().ok()?, text.get(length..)?));
    (1..=digits).map_while(number).take_while(|(group, _)| *group < regex.captures_len()).last()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewrite(pattern: &str, replacement: &str) -> Result<Rewrite> {
        Rewrite::new(&TopicPattern::try_from(pattern.to_owned()).unwrap(), replacement)
    }

    #[test]
    fn replacements_follow_java_and_not_rust() {
        for (pattern, replacement, expected) in [
            (r"(\w+)\.(\w+)", "$2_$1x", Some("orders_shopx")),
            (r"(\w+)\.(\w+)", "$10", Some("shop0")),
            (r"(?<db>\w+)\.(x)?.*", r"${db}$2\$$0", Some("shop$shop.orders")),
            (r"(.*)\.(.*?)", "$1-", Some("shop-orders")),
            ("shop", "x", None),
            ("SHOP.*", "x", None),
        ] {
            assert_eq!(rewrite(pattern, replacement).unwrap().apply("shop.orders").as_deref(), expected, "{pattern}");
        }
    }

    #[test]
    fn a_replacement_that_java_would_reject_is_refused_at_once() {
        for replacement in ["$2", "${other}", "${open", "a$", "$x", "a\\"] {
            assert!(matches!(rewrite("(a)", replacement), Err(Error::Options(_))), "{replacement}");
        }
    }
}
