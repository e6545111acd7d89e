//! A source's durable state: keys that the journal commits together with the changes.
//!
//! Each part of a source keeps its own keys and writes only those that changed, so a commit costs the same with
//! 5,000 tables as with one.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::SourceError;

pub type State = BTreeMap<String, Bytes>;

/// New values in order. `None` removes a key.
pub type StateChanges = Vec<(String, Option<Bytes>)>;

pub(crate) fn put(changes: &mut StateChanges, key: impl Into<String>, value: &impl Serialize) {
    // State is plain data with text keys, which always has a JSON form.
    changes.push((key.into(), Some(serde_json::to_vec(value).unwrap_or_default().into())));
}

pub(crate) fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T, SourceError> {
    serde_json::from_slice(value).map_err(|error| {
        SourceError::data(
            format!("the checkpoint's `{key}` cannot be read: {error}"),
            "run the release of logweir that wrote this bucket, or a later one",
        )
    })
}

/// The entries whose key starts with `prefix`, in key order.
pub(crate) fn entries<'a>(state: &'a State, prefix: &'a str) -> impl Iterator<Item = (&'a String, &'a Bytes)> {
    state.range(prefix.to_owned()..).take_while(move |(key, _)| key.starts_with(prefix))
}

/// Tells whether settings are the ones under which some state was stored.
pub(crate) fn digest(settings: &impl Serialize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(settings).unwrap_or_default())
}
