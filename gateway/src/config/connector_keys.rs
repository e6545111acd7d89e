//! Finds a source's connector by its URL, and gives each of the source's keys to the group of options that has it.
//!
//! The groups are the gateway's [`SourceKeys`], the two of `capture`, and the connector's two. Each is decoded from
//! the whole map and passes over the others' keys, so a key that none has is refused here.

use capture::{
    AnyOptions, Connector, ConnectorKind, KeyError, OptionGroup, Options, ReadOptions, RecordOptions, SourceOptions,
};
use change::Secret;
use serde::Deserialize;
use serde::de::value::{Error as ValueError, MapAccessDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};

use super::decode::Entries;
use super::error::ConfigError;
use super::source::SourceKeys;
use super::yaml::Node;
use crate::connectors::{self, PerConnector};

type Decode = fn(&Node, SourceOptions, &str, Option<Secret>) -> Result<AnyOptions, ConfigError>;

/// One connector, as the configuration needs it.
pub(super) struct ConnectorKeys {
    kind: ConnectorKind,
    own_keys: Vec<&'static str>,
    decode: Decode,
    default_name: fn(&str) -> Result<String, KeyError>,
    /// Whether some entries leave all of the connector's own keys at their defaults.
    is_default: fn(Entries<'_>) -> bool,
}

impl PerConnector for ConnectorKeys {
    fn of<C: Connector>() -> Self {
        Self {
            kind: ConnectorKind::of::<C>(),
            own_keys: [keys_of::<C::RecordOptions>(), keys_of::<C::ReadOptions>()].concat(),
            decode: decode::<C>,
            default_name: |url| C::parse_url(url, None).map(|url| C::default_name(&url)),
            is_default: |keys| is_default::<C::RecordOptions>(keys) && is_default::<C::ReadOptions>(keys),
        }
    }
}

impl ConnectorKeys {
    /// The error does not quote the URL, of which any part may be a password.
    pub fn of_url(url: &str) -> Result<Self, String> {
        connectors::all::<Self>().into_iter().find(|connector| connector.kind.reads(url)).ok_or_else(|| {
            let fault = if url.contains("://") { "a scheme that logweir does not know" } else { "no scheme" };
            format!("the URL has {fault}; write it as {}", connectors::example_urls())
        })
    }

    pub fn default_name(&self, url: &str) -> Result<String, String> {
        (self.default_name)(url).map_err(|error| error.message)
    }

    /// Joins the shared options with the connector's own, from the source's `keys`.
    pub fn options(
        &self,
        keys: &Node,
        source: SourceOptions,
        url: &str,
        password: Option<Secret>,
    ) -> Result<AnyOptions, ConfigError> {
        (self.decode)(keys, source, url, password)
    }

    fn takes(&self, key: &str) -> bool {
        match key {
            "url" => true,
            "node" => self.kind.is_pinned,
            _ => self.own_keys.contains(&key) || shared_keys().contains(&key) && (self.kind.takes_shared_key)(key),
        }
    }
}

/// Refuses a key that no source has, or that does not apply to the connector of this one's URL.
pub(super) fn check_keys(keys: &Node) -> Result<(), ConfigError> {
    let all = connectors::all::<ConnectorKeys>();
    let url = keys.get("url").and_then(Node::text).unwrap_or_default();
    let chosen = all.iter().find(|connector| connector.kind.reads(url));
    let mut known = shared_keys();
    known.extend(all.iter().flat_map(|connector| &connector.own_keys));
    for (index, key) in keys.entries().keys().enumerate() {
        if !known.contains(&key.as_str()) {
            known.retain(|key| chosen.is_none_or(|chosen| chosen.takes(key)));
            return Err(ConfigError::unknown_key(key, &known));
        }
        if chosen.is_none_or(|chosen| chosen.takes(key)) {
            continue;
        }
        let takers: Vec<_> = all.iter().filter(|connector| connector.takes(key)).collect();
        // Sources of several kinds can share an anchor, which may spell out another's default.
        let alone = Entries(&keys.entries()[index..=index]);
        if !takers.iter().any(|taker| taker.own_keys.contains(&key.as_str()) && (taker.is_default)(alone)) {
            return Err(only_for(&takers).under(key));
        }
    }
    Ok(())
}

fn only_for(takers: &[&ConnectorKeys]) -> ConfigError {
    let names: Vec<_> = takers.iter().map(|taker| taker.kind.name).collect();
    match names.join(" or ").as_str() {
        "" => ConfigError::new("this key does not apply to this kind of source; remove it"),
        names => ConfigError::new(format!("this key is only for a {names} source; remove it")),
    }
}

fn shared_keys() -> Vec<&'static str> {
    [keys_of::<SourceKeys>(), keys_of::<RecordOptions>(), keys_of::<ReadOptions>()].concat()
}

fn decode<C: Connector>(
    keys: &Node,
    source: SourceOptions,
    url: &str,
    password: Option<Secret>,
) -> Result<AnyOptions, ConfigError> {
    let options = Options::<C> {
        source,
        url: C::parse_url(url, password)?,
        records: Deserialize::deserialize(keys)?,
        reading: Deserialize::deserialize(keys)?,
    };
    C::check_options(&options)?;
    Ok(AnyOptions::new(options))
}

fn is_default<T: OptionGroup>(keys: Entries<'_>) -> bool {
    T::deserialize(MapAccessDeserializer::new(keys)).is_ok_and(|group| group == T::default())
}

impl From<KeyError> for ConfigError {
    fn from(error: KeyError) -> Self {
        error.path.iter().rev().fold(Self::new(error.message), |error, key| error.under(key))
    }
}

/// The keys of a struct, which it tells any deserializer.
fn keys_of<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut keys: &'static [&'static str] = &[];
    // The deserializer has no values to give, so this always fails.
    let _ = T::deserialize(KeyRecorder(&mut keys));
    keys
}

struct KeyRecorder<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for KeyRecorder<'_> {
    type Error = ValueError;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, ValueError> {
        Err(ValueError::custom("only the keys are asked for"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        *self.0 = keys;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn error(sources: &str) -> Option<String> {
        Config::applied(&format!("sources: {{{sources}}}"), &Default::default()).err()
    }

    #[test]
    fn no_key_is_in_two_groups_of_one_connector() {
        for connector in connectors::all::<ConnectorKeys>() {
            let keys = [shared_keys(), connector.own_keys].concat();
            assert_eq!(std::collections::HashSet::<_>::from_iter(&keys).len(), keys.len(), "{keys:?}");
        }
    }

    #[test]
    fn the_key_of_another_connector_is_refused_unless_it_has_its_default() {
        let refusal = error("a: {url: 'mysql://u@h', slot: {name: s}}").unwrap();
        assert!(refusal.ends_with("sources.a.slot: this key is only for a PostgreSQL source; remove it"), "{refusal}");
        assert_eq!(error("a: {url: 'mysql://u@h', slot: {}}, b: {url: 'postgres://u@h', include_query: no}"), None);
    }

    #[test]
    fn an_own_key_gets_its_path_and_suggestions() {
        for (keys, expected) in [
            ("slot: {name: S}", "line 1: sources.a.slot.name: a slot's name has"),
            ("slot: {nam: s}", "line 1: sources.a.slot.nam: unknown key; did you mean `name`?"),
            ("publications: {}", "line 1: sources.a.publications: unknown key; did you mean `publication`?"),
        ] {
            let message = error(&format!("a: {{url: 'postgres://u@h', {keys}}}")).unwrap();
            assert!(message.starts_with(expected), "{message}");
        }
    }

    #[test]
    fn two_sources_clash_only_on_one_server() {
        for (scheme, keys, key) in
            [("mysql", "server_id: 7", "server_id"), ("postgres", "slot: {name: s}", "slot.name")]
        {
            let both = |host| {
                error(&format!("a: {{url: '{scheme}://u@h', {keys}}}, b: {{url: '{scheme}://u@{host}', {keys}}}"))
            };
            assert!(both("other,h").unwrap().contains(&format!("source `a` has the same `{key}`")));
            assert_eq!(both("other"), None);
        }
    }
}
