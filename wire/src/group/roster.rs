//! One shard's groups, and the memory that they take.
//!
//! Members and offsets have a limit each. So a flood of members costs no group its offsets, and only newer offsets take
//! the place of those of idle groups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::entry::Entry;

/// Of all members with their subscriptions and assignments, and apart from that of all offsets.
pub(super) const MAX_BYTES: usize = 256 << 20;

#[derive(Default)]
pub(super) struct Roster {
    /// An entry's size may change only between `take` and `put`.
    pub by_id: BTreeMap<Arc<str>, Entry>,
    /// Those that time can change, so that a tick costs nothing for groups that only hold offsets.
    pub active: BTreeSet<Arc<str>>,
    /// The others, longest idle first.
    pub idle: BTreeSet<(i64, Arc<str>)>,
    members_bytes: usize,
    active_offsets_bytes: usize,
    idle_bytes: usize,
}

/// How much the group that has been taken out may hold.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub members_bytes: usize,
    /// Once the idle groups have given way.
    pub offsets_bytes: usize,
}

impl Roster {
    /// A group that does not exist is empty.
    pub fn take(&mut self, id: &str) -> (Arc<str>, Entry) {
        let Some((id, entry)) = self.by_id.remove_entry(id) else { return (id.into(), Entry::default()) };
        let bytes = id.len() + entry.size_bytes();
        if self.active.remove(&id) {
            self.members_bytes -= bytes;
            self.active_offsets_bytes -= entry.offsets_bytes;
        } else {
            self.idle.remove(&(entry.idle_since_ms.unwrap_or_default(), id.clone()));
            self.idle_bytes -= bytes + entry.offsets_bytes;
        }
        (id, entry)
    }

    /// A group exists while it has members or offsets.
    pub fn put(&mut self, id: Arc<str>, entry: Entry) {
        let bytes = id.len() + entry.size_bytes();
        if entry.is_active() {
            self.active.insert(id.clone());
            self.members_bytes += bytes;
            self.active_offsets_bytes += entry.offsets_bytes;
        } else if entry.exists() {
            self.idle.insert((entry.idle_since_ms.unwrap_or_default(), id.clone()));
            self.idle_bytes += bytes + entry.offsets_bytes;
        } else {
            return;
        }
        self.by_id.insert(id, entry);
    }

    pub fn room(&self) -> Room {
        Room {
            members_bytes: MAX_BYTES.saturating_sub(self.members_bytes),
            offsets_bytes: MAX_BYTES.saturating_sub(self.active_offsets_bytes),
        }
    }

    /// While offsets are over their limit, the group that has been idle longest, apart from `kept`.
    pub fn next_to_give_way(&self, kept: &str) -> Option<Arc<str>> {
        let oldest = self.idle.iter().map(|(_, id)| id).find(|id| &***id != kept);
        oldest.filter(|_| self.active_offsets_bytes + self.idle_bytes > MAX_BYTES).cloned()
    }
}
