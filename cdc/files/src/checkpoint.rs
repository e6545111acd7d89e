//! The keys of a file source's state. Each file has its own, so a commit holds only the files that changed.

use std::collections::BTreeMap;

use capture::{SourceError, decode, put};
use change::state::{State, StateChanges, entries};
use serde::de::DeserializeOwned;

use crate::follow::{Cursor, Follower};

const CURSOR_PREFIX: &str = "files/cursor/";
/// The follower's `Progress`. A source without it has never started.
pub(crate) const PROGRESS_KEY: &str = "files/progress";
/// The position of the last line.
pub(crate) const POSITION_KEY: &str = "files/position";
/// The fields of JSON lines that are columns, in order.
pub(crate) const FIELDS_KEY: &str = "files/fields";

pub(crate) fn get<T: DeserializeOwned>(state: &State, key: &str) -> Result<Option<T>, SourceError> {
    state.get(key).map(|value| decode(key, value)).transpose()
}

pub(crate) fn cursors(state: &State) -> Result<BTreeMap<u64, Cursor>, SourceError> {
    let cursor = |key: &str, value: &[u8]| {
        Ok((decode(key, key.trim_start_matches(CURSOR_PREFIX).as_bytes())?, decode(key, value)?))
    };
    entries(state, CURSOR_PREFIX).map(|(key, value)| cursor(key, value)).collect()
}

/// Adds what has changed since the last call.
pub(crate) fn save(follower: &mut Follower, changes: &mut StateChanges) {
    let changed = follower.take_changes();
    if !changed.is_empty() {
        put(changes, PROGRESS_KEY, &follower.progress());
    }
    for (number, cursor) in changed {
        let key = format!("{CURSOR_PREFIX}{number}");
        match cursor {
            Some(cursor) => put(changes, key, &cursor),
            None => changes.push((key, None)),
        }
    }
}
