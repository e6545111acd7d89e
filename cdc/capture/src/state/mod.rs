//! A source's durable state: what is stored beside its reader's checkpoint, and the values, which are JSON.

mod capture_state;
mod failure;
mod positions;

use change::state::StateChanges;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::capture_state::{CaptureState, Intervention, StoredCommands};
pub(crate) use self::failure::StoredFailure;
pub use self::positions::{Frontier, LookupError, PositionIndex, PositionSyntax, Reading};
use crate::SourceError;

pub fn put(changes: &mut StateChanges, key: impl Into<String>, value: &impl Serialize) {
    // State is plain data with text keys, which always has a JSON form.
    changes.push((key.into(), Some(serde_json::to_vec(value).unwrap_or_default().into())));
}

pub fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T, SourceError> {
    serde_json::from_slice(value).map_err(|error| {
        SourceError::data(
            format!("the checkpoint's `{key}` cannot be read: {error}"),
            "run the release of logweir that wrote this bucket, or a later one",
        )
    })
}

/// Tells whether settings are the ones under which some state was stored.
pub fn digest(settings: &impl Serialize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(settings).unwrap_or_default())
}
