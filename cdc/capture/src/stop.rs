//! The errors that a source remembers, because the server may not show them a second time.

use serde::{Deserialize, Serialize};

use super::{Problem, SourceError, SourceOptions, digest};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stop {
    /// It lasts until a new snapshot or a rebind is ordered.
    Fork(Problem),
    /// It also ends with a retry, or with other settings than those of this digest.
    Refusal(Problem, u64),
}

impl Stop {
    pub fn of(error: &SourceError, options: &SourceOptions) -> Option<Self> {
        match error {
            SourceError::Fork(problem) => Some(Self::Fork(problem.clone())),
            SourceError::Refused(problem) => Some(Self::Refusal(problem.clone(), claim_digest(options))),
            SourceError::Environment(_) | SourceError::Data(_) | SourceError::Gap(_) | SourceError::Journal(_) => None,
        }
    }

    /// The error, if it holds under these settings.
    pub fn error(&self, options: &SourceOptions) -> Option<SourceError> {
        match self {
            Self::Fork(problem) => Some(SourceError::Fork(problem.clone())),
            Self::Refusal(problem, settings) => {
                (*settings == claim_digest(options)).then(|| SourceError::Refused(problem.clone()))
            }
        }
    }
}

/// Changes with what a source would take on which server.
fn claim_digest(options: &SourceOptions) -> u64 {
    let hosts: Vec<_> = options.url.hosts.iter().map(ToString::to_string).collect();
    let names = (&options.postgres.slot, &options.postgres.publication);
    digest(&(hosts, &options.url.database, names, options.snapshot, &options.start))
}
