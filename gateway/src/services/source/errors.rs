//! What the failures of the journal, the routes and the disk mean for a source.

use std::io;

use capture::{Problem, SourceError};

use crate::topics::ClaimError;

pub(super) fn journal_error(error: tiered_storage::Error) -> SourceError {
    match error {
        tiered_storage::Error::Refused { reason } => SourceError::data(reason, "correct the source's configuration"),
        error if error.is_retriable() => SourceError::environment(error.to_string(), "check the store"),
        error => SourceError::Journal(Problem::new(error.to_string(), "restart the gateway once that is fixed")),
    }
}

pub(super) fn route_error(error: events::Error) -> SourceError {
    SourceError::data(error.to_string(), "correct the source's `routes`, `columns` or `format`")
}

pub(super) fn claim_error(error: ClaimError) -> SourceError {
    match error {
        ClaimError::Storage(error) => journal_error(error),
        taken => SourceError::data(taken.to_string(), "give this source a route that renames the topic"),
    }
}

pub(super) fn disk_error(error: io::Error) -> SourceError {
    let cause = format!("the keys of a topic cannot be sorted on disk: {error}");
    SourceError::environment(cause, "free space in the cache folder, or set `storage.cache.dir`")
}
