//! The one place that gives a topic's name to an owner: a source, a view, or the clients that write to it.
//!
//! Invariant: no two owners ever hold one name. Each claims it in the bucket before it stores anything under it. What
//! this node serves may be behind the others, so a claim counts until this node has itself seen that it came to nothing.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use super::claims::{Claim, Claims};
use super::{StoredTopic, TopicCatalog, has_records};

/// With a source's name after it, the name of its journal.
pub const SOURCE_JOURNAL_PREFIX: &str = "sources/";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Source(String),
    Clients,
    View,
}

#[derive(Debug, thiserror::Error)]
#[error("the topic {topic} belongs to {owner}")]
pub struct NameConflict {
    topic: String,
    owner: Owner,
    pub claimant: Owner,
}

#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error(transparent)]
    Taken(#[from] NameConflict),
    #[error(transparent)]
    Storage(#[from] tiered_storage::Error),
}

/// The views of the configuration that is in force, with those that this node cannot run.
#[derive(Default)]
pub(super) struct ViewNames {
    version: u64,
    names: HashSet<String>,
}

impl TopicCatalog {
    /// Takes all of the names or none. Claiming a name again costs nothing.
    pub async fn claim(&self, names: &[&str], claim: Claim) -> Result<(), ClaimError> {
        let claimant = claim.owner();
        let Some(claims) = &self.0.claims else {
            return Ok(names.iter().try_for_each(|name| self.check_claim(name, &claimant))?);
        };
        let mut claims = claims.lock().await;
        let unclaimed = |claims: &Claims| -> Vec<&str> {
            names.iter().copied().filter(|name| claims.get(name).is_none_or(|held| !held.covers(&claim))).collect()
        };
        // Each turn after the first follows a claim by another node, so some node always gets on.
        while !unclaimed(&claims).is_empty() {
            claims.refresh().await?;
            let wanted = unclaimed(&claims);
            for &name in &wanted {
                let claimed = claims.get(name).filter(|held| self.holds(name, held)).map(Claim::owner);
                let viewed = self.0.view_names.read().names.contains(name).then_some(Owner::View);
                self.check_against(name, &claimant, claimed.or(viewed))?;
            }
            if !wanted.is_empty() {
                claims.add(&wanted, &claim, |name, held| self.holds(name, held)).await?;
            }
        }
        Ok(())
    }

    /// Whether a claim would fail for a topic that is stored. It takes nothing, and asks nothing of the bucket.
    pub fn check_claim(&self, name: &str, claimant: &Owner) -> Result<(), NameConflict> {
        self.check_against(name, claimant, None)
    }

    /// The same for all that a new configuration would claim, which is also held against itself and its `views`.
    pub fn check_claims<'a>(
        &self,
        wanted: impl Iterator<Item = (&'a str, Owner)>,
        views: impl Iterator<Item = &'a str>,
    ) -> Result<(), NameConflict> {
        let mut planned: HashMap<_, _> = views.map(|name| (name, Owner::View)).collect();
        for (name, claimant) in wanted {
            self.check_against(name, &claimant, planned.insert(name, claimant.clone()))?;
        }
        Ok(())
    }

    /// Notes which version of the configuration is in force, and the names of its views.
    pub fn reserve_view_names(&self, version: u64, names: BTreeSet<&str>) {
        *self.0.view_names.write() = ViewNames { version, names: names.into_iter().map(str::to_owned).collect() };
    }

    /// Who has stored a topic of this name, as far as this node knows. A produced topic that was never written to gives
    /// way: a consumer that asked too early may have caused it.
    pub(super) fn stored_owner(&self, name: &str) -> Option<Owner> {
        match self.stored(name)? {
            StoredTopic::Captured(topic) => Some(Owner::of_journal(topic.journal().name())),
            StoredTopic::Produced(topic) => has_records(&topic).then_some(Owner::Clients),
        }
    }

    /// `rival` counts unless the topic is stored.
    fn check_against(&self, name: &str, claimant: &Owner, rival: Option<Owner>) -> Result<(), NameConflict> {
        match self.stored_owner(name).or(rival) {
            Some(owner) if owner != *claimant => {
                Err(NameConflict { topic: name.to_owned(), owner, claimant: claimant.clone() })
            }
            _ => Ok(()),
        }
    }

    /// A journal shows its topics before the epoch and the commit that they are of, so those are read first.
    fn holds(&self, name: &str, claim: &Claim) -> bool {
        let find = |journal: &str| self.0.index.read().journal(journal);
        match claim {
            Claim::Source { journal, epoch } => {
                find(journal).is_none_or(|journal| journal.leader().epoch <= *epoch || journal.topic(name).is_some())
            }
            Claim::Clients { journal, topic, commit } => find(journal).is_none_or(|journal| {
                *journal.commits().borrow() <= *commit || journal.topic(name).is_some_and(|now| now.id() == *topic)
            }),
            Claim::View { version } => {
                let in_force = self.0.view_names.read();
                in_force.version < *version || in_force.names.contains(name)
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
    pub(super) fn of_journal(journal: &str) -> Self {
        journal.strip_prefix(SOURCE_JOURNAL_PREFIX).map_or(Self::Clients, |source| Self::Source(source.to_owned()))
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
