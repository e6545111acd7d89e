//! The one place that gives a topic's name to an owner: a source, a view, or the clients that write to it.
//!
//! Invariant: no two owners ever hold one name. Each claims it in the bucket before it stores anything under it. What
//! this node serves may be behind the others, so a claim counts until this node has itself seen that it came to nothing.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use tiered_storage::{Bucket, Journal, Series};
use tokio::sync::Mutex;

use super::Topics;
use super::claims::{Claim, Claims};
use crate::cluster::Name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Source(String),
    Clients,
    View,
}

#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error("the topic {topic} belongs to {owner}")]
    Taken { topic: String, owner: Owner },
    #[error(transparent)]
    Storage(#[from] tiered_storage::Error),
}

/// Clones share the claims.
#[derive(Clone)]
pub struct Owners {
    topics: Topics,
    claims: Arc<Mutex<Claims>>,
    /// The version of the configuration that is in force, and the names of its views.
    views: Arc<RwLock<(u64, HashSet<String>)>>,
}

impl Owners {
    pub fn new(topics: Topics, bucket: &Bucket) -> Self {
        let claims = Claims::new(bucket.versions(Series::TopicNames));
        Self { topics, claims: Arc::new(Mutex::new(claims)), views: Arc::default() }
    }

    pub fn topics(&self) -> &Topics {
        &self.topics
    }

    pub fn set_views(&self, version: u64, names: BTreeSet<&str>) {
        *self.views.write() = (version, names.into_iter().map(str::to_owned).collect());
    }

    /// Who has stored a topic of this name, as far as this node knows.
    pub fn of_stored(&self, name: &str) -> Option<Owner> {
        match self.topics.stored(name) {
            Some(topic) => Some(Owner::of_journal(topic.journal().name())),
            None => self.topics.is_stored(name).then_some(Owner::Clients),
        }
    }

    /// Takes all of the names or none. Claiming a name again costs nothing.
    pub async fn claim(&self, names: &[&str], claim: Claim) -> Result<(), ClaimError> {
        let (mut claims, claimant) = (self.claims.lock().await, claim.owner());
        let unclaimed = |claims: &Claims| -> Vec<&str> {
            names.iter().copied().filter(|name| claims.get(name).is_none_or(|held| !held.covers(&claim))).collect()
        };
        // Each turn after the first follows a claim by another node, so some node always gets on.
        while !unclaimed(&claims).is_empty() {
            claims.refresh().await?;
            let wanted = unclaimed(&claims);
            for &name in &wanted {
                let claimed = claims.get(name).filter(|held| self.holds(name, held)).map(Claim::owner);
                let viewed = self.views.read().1.contains(name).then_some(Owner::View);
                if let Some(owner) = self.of_stored(name).or(claimed).or(viewed).filter(|owner| *owner != claimant) {
                    return Err(ClaimError::Taken { topic: name.to_owned(), owner });
                }
            }
            if !wanted.is_empty() {
                claims.add(&wanted, &claim, |name, held| self.holds(name, held)).await?;
            }
        }
        Ok(())
    }

    /// A journal shows its topics before the epoch and the commit that they are of, so those are read first.
    fn holds(&self, name: &str, claim: &Claim) -> bool {
        let of = |journal: &str, holds: &dyn Fn(Journal) -> bool| self.topics.journal(journal).is_none_or(holds);
        match claim {
            Claim::Source { journal, epoch } => {
                of(journal, &|journal| journal.leader().epoch <= *epoch || journal.topic(name).is_some())
            }
            Claim::Clients { journal, topic, commit } => of(journal, &|journal| {
                *journal.commits().borrow() <= *commit || journal.topic(name).is_some_and(|now| now.id() == *topic)
            }),
            Claim::View { version } => {
                let (in_force, names) = &*self.views.read();
                in_force < version || names.contains(name)
            }
        }
    }
}

impl Claim {
    fn owner(&self) -> Owner {
        match self {
            Self::Source { journal, .. } => Owner::of_journal(journal),
            Self::Clients { .. } => Owner::Clients,
            Self::View { .. } => Owner::View,
        }
    }

    /// Whether it lasts at least as long as `other` would.
    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Source { journal, epoch }, Self::Source { journal: wanted, epoch: since }) => {
                journal == wanted && epoch >= since
            }
            (Self::Clients { topic, .. }, Self::Clients { topic: wanted, .. }) => topic == wanted,
            (Self::View { version }, Self::View { version: wanted }) => version >= wanted,
            _ => false,
        }
    }
}

impl Owner {
    fn of_journal(journal: &str) -> Self {
        match Name::parse(journal) {
            Some(Name::Source(source)) => Self::Source(source),
            _ => Self::Clients,
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(source) => write!(f, "the source {source}"),
            Self::Clients => f.write_str("the clients that have written to it"),
            Self::View => f.write_str("a view"),
        }
    }
}
