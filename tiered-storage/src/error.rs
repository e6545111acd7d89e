//! What can go wrong, each with its remedy.

use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot use the storage location: {reason}")]
    Location { reason: String },
    #[error("the folder {folder} is in use by another logweir process; stop that one, or choose another folder")]
    Locked { folder: String },
    #[error(
        "the store at {bucket} does not honour create-if-absent, so two writers could overwrite each other's commits; \
         use a store that supports conditional writes (If-None-Match: *)"
    )]
    NoCreateIfAbsent { bucket: String },
    /// The request may have been applied.
    #[error("the store failed on {object}: {cause}; check that it is reachable, has room and accepts the credentials")]
    Store { object: String, cause: String },
    #[error("{object} is missing; restore it from a backup, and run `logweir verify` to check the rest")]
    Missing { object: String },
    #[error(
        "the storage at {bucket} was deleted or replaced while it was in use: {object} is gone. Put it back whole, or \
         empty it to begin anew, and start again"
    )]
    Gone { bucket: String, object: String },
    #[error("another deployment has taken the bucket over; stop this node, or give it a bucket of its own")]
    TakenOver,
    #[error("{object} is damaged: {reason}; restore it from a backup, and run `logweir verify` to check the rest")]
    Damaged { object: String, reason: String },
    #[error("{object} has format version {version}, which is newer than this release reads; upgrade logweir")]
    NewerFormat { object: String, version: u16 },
    #[error(
        "journal {journal} is fenced: another process took it over; run one process on a bucket, \
         and restart this one only to take over again"
    )]
    Fenced { journal: String },
    #[error("journal {journal} is closed")]
    Closed { journal: String },
    #[error("the stream from a journal's leader ended: {cause}")]
    Stream { cause: String },
    /// The caller broke the journal's contract. Nothing was changed.
    #[error("the journal refused: {reason}")]
    Refused { reason: String },
    #[error("cannot encode or decode changes: {cause}; please report this as a bug")]
    Codec { cause: String },
}

impl Error {
    /// Whether the same call may succeed later with nobody's help.
    pub fn is_retriable(&self) -> bool {
        matches!(self, Self::Store { .. } | Self::Stream { .. })
    }

    /// Whether an object of the bucket is lost, altered or too new to read. Only an operator can fix that, and
    /// whatever does not need the object still works.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Missing { .. } | Self::NewerFormat { .. })
    }

    pub(crate) fn damaged(object: impl Display, reason: impl Display) -> Self {
        Self::Damaged { object: object.to_string(), reason: reason.to_string() }
    }

    pub(crate) fn conflict(object: impl Display) -> Self {
        Self::Store { object: object.to_string(), cause: "a conflicting write".to_owned() }
    }

    pub(crate) fn no_answer(object: impl Display, waited: Duration) -> Self {
        Self::Store { object: object.to_string(), cause: format!("no answer in {waited:?}") }
    }

    pub(crate) fn refused(reason: impl Display) -> Self {
        Self::Refused { reason: reason.to_string() }
    }

    pub(crate) fn location(reason: impl Display) -> Self {
        Self::Location { reason: reason.to_string() }
    }

    pub(crate) fn stream(cause: impl Display) -> Self {
        Self::Stream { cause: cause.to_string() }
    }

    pub(crate) fn codec(cause: impl Display) -> Self {
        Self::Codec { cause: cause.to_string() }
    }
}

/// Why a partition cannot state its end now. A client should be told to retry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Unavailable {
    #[error("the writer has not yet read as far as an earlier one may have served")]
    BeforeHorizon,
    #[error("the store or the coordinator has not confirmed the lease recently")]
    LeaseExpired,
    #[error("the journal's writer has stopped or was fenced")]
    Stopped,
    #[error("this node has not heard from the journal's leader recently")]
    NoLeader,
    #[error("the store has not answered a commit whose rows other nodes may already serve")]
    CommitInDoubt,
}
