//! A view's `from`: one topic, or many shards.

use std::fmt;
use std::sync::Arc;

use events::route::Merge;
use schemars::JsonSchema;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use wire::is_topic_name;

use super::TopicSet;
use super::error::{ConfigError, Under};

/// Of the names in one list, and of its patterns.
const MAX_SHARD_NAMES: usize = 20_000;
const MAX_SHARD_PATTERNS: usize = 100;

/// The captured topics of a view over many.
#[derive(Debug, PartialEq)]
pub struct Shards {
    pub topics: TopicSet,
    /// `None` if keys stay as they are.
    pub key_field: Option<String>,
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
pub(super) enum FromKeys {
    One(String),
    Many(Vec<String>),
}

impl FromKeys {
    /// What `ViewConfig` has as `from` and `shards`.
    pub fn build(
        self,
        unique_keys: Option<bool>,
        key_field: Option<String>,
    ) -> Result<(String, Option<Arc<Shards>>), ConfigError> {
        let entries: Vec<_> = match self {
            Self::One(name) if is_topic_name(name.trim()) && (unique_keys.is_some() || key_field.is_some()) => {
                return Err("`unique_keys` and `key_field` are for a list or a pattern").under("from");
            }
            Self::One(name) if is_topic_name(name.trim()) => return Ok((name.trim().to_owned(), None)),
            Self::One(pattern) => vec![pattern],
            Self::Many(entries) => entries,
        }
        .iter()
        .map(|entry| entry.trim().to_owned())
        .collect();
        if entries.is_empty() || entries.iter().any(|entry| entry.is_empty() || entry.contains(char::is_whitespace)) {
            return Err("expected a topic's name, a pattern, or a list such as [eu.app.orders, us.app.orders]")
                .under("from");
        } else if entries.len() > MAX_SHARD_NAMES
            || entries.iter().filter(|entry| !is_topic_name(entry)).count() > MAX_SHARD_PATTERNS
        {
            return Err(format!("there may be at most {MAX_SHARD_NAMES} names and {MAX_SHARD_PATTERNS} patterns"))
                .under("from");
        }
        let from = format!("[{}]", entries.join(", "));
        let key_field = unique_keys.unwrap_or(true).then(|| key_field.unwrap_or_else(|| Merge::KEY_FIELD.to_owned()));
        Ok((from, Some(Arc::new(Shards { topics: TopicSet::parse(entries).under("from")?, key_field }))))
    }
}

impl<'de> Deserialize<'de> for FromKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrList)
    }
}

struct TextOrList;

impl<'de> Visitor<'de> for TextOrList {
    type Value = FromKeys;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a topic's name, a pattern, or a list of them")
    }

    fn visit_str<E>(self, text: &str) -> Result<FromKeys, E> {
        Ok(FromKeys::One(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<FromKeys, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(FromKeys::Many)
    }
}
