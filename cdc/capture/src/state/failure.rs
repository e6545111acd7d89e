//! The errors that a source remembers, because the server may not show them a second time.

use serde::{Deserialize, Serialize};

use crate::{Problem, SourceError};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StoredFailure {
    /// It lasts until a new snapshot or a rebind is asked for.
    Fork(Problem),
    /// It also ends with a retry, or with another [`crate::Connector::claim_digest`] than this.
    Refusal(Problem, u64),
}

impl StoredFailure {
    pub fn of(error: &SourceError, claim_digest: u64) -> Option<Self> {
        match error {
            SourceError::Fork(problem) => Some(Self::Fork(problem.clone())),
            SourceError::Refused(problem) => Some(Self::Refusal(problem.clone(), claim_digest)),
            SourceError::Environment(_) | SourceError::Data(_) | SourceError::Gap(_) | SourceError::Journal(_) => None,
        }
    }

    /// The error, if it still holds.
    pub fn error(&self, claim_digest: u64) -> Option<SourceError> {
        match self {
            Self::Fork(problem) => Some(SourceError::Fork(problem.clone())),
            Self::Refusal(problem, refused) => {
                (*refused == claim_digest).then(|| SourceError::Refused(problem.clone()))
            }
        }
    }
}
