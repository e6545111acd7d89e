//! A source's durable state: keys that the journal commits together with the changes.
//!
//! Each part of a source keeps its own keys and writes only those that changed, so a commit costs the same with
//! 5,000 tables as with one.

use std::collections::BTreeMap;

use bytes::Bytes;

pub type State = BTreeMap<String, Bytes>;

/// New values in order. `None` removes a key.
pub type StateChanges = Vec<(String, Option<Bytes>)>;

/// The entries whose key starts with `prefix`, in key order.
pub fn entries<'a>(state: &'a State, prefix: &'a str) -> impl Iterator<Item = (&'a String, &'a Bytes)> {
    state.range(prefix.to_owned()..).take_while(move |(key, _)| key.starts_with(prefix))
}
