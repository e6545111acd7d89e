//! What passes between deployments. Two releases may be at the two ends, so a field keeps its name and meaning.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Where a group is, in the terms of its databases' logs.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct GroupPlaces {
    /// It changes with the group's offsets. If it is the one that was given as `unless`, `sources` is left empty.
    pub version: String,
    pub is_share: bool,
    pub has_members: bool,
    /// Since its last member left, or its last commit.
    pub idle_ms: u64,
    /// By name.
    pub sources: BTreeMap<String, SourcePlaces>,
    /// The topics in which it has offsets but no place, each with the reason.
    pub left_out: BTreeMap<String, String>,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct SourcePlaces {
    /// A change that is no earlier than any of the places. A log that has it too is the same log so far.
    pub proof: Option<Proof>,
    /// By name.
    pub topics: BTreeMap<String, TopicPlaces>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Proof {
    pub topic: String,
    pub position: String,
    pub committed_at_us: i64,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct TopicPlaces {
    pub partition_count: u32,
    /// Whether a place is from before the topic last grew.
    pub spans_growth: bool,
    /// By partition.
    #[schema(value_type = BTreeMap<String, Place>)]
    pub partitions: BTreeMap<u32, Place>,
    /// The partitions in which the group has an offset, but rows of a snapshot or a repair still to read.
    pub unplaced: BTreeSet<u32>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Place {
    /// For each server, domain or file of the log, the lowest number that the group may not have read.
    pub frontier: BTreeMap<String, u64>,
    /// The change next to the place, which finds it inside a transaction.
    pub neighbour: Option<Neighbour>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Neighbour {
    pub position: String,
    /// Of its operation and its rows.
    pub digest: String,
    /// Whether it is the last that the group has read, and not the next.
    pub is_read: bool,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SyncState {
    /// The group is at the same place here.
    #[default]
    Synced,
    /// Its offsets here are its own, and stay.
    Kept,
    /// It is at an earlier place here, since the same one cannot be found.
    Repeats,
    /// The place is not known yet, or has not been read here yet.
    Waiting,
    Failed,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Outcome {
    pub state: SyncState,
    /// Why it is not `synced`, and what was left out.
    pub notes: Vec<String>,
    /// The sources that have yet to read up to their places.
    pub behind: Vec<String>,
    /// How many offsets have changed.
    pub moved: usize,
}

impl Outcome {
    const NOTES_MAX: usize = 10;

    pub(super) fn note(&mut self, state: SyncState, note: String) {
        self.state = self.state.max(state);
        if self.notes.len() < Self::NOTES_MAX && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}
