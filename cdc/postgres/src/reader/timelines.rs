//! Each table's structure at known places in the log: from the event trigger's messages, and from looks at the catalog.
//!
//! The catalog is ahead of the stream. So what a look shows counts only from the log's end at that time, and until the
//! stream is there it is evidence of what came after the row.

use std::collections::{HashMap, HashSet};

use capture::{SourceError, decode, put};
use change::state::{State, StateChanges, entries};
use serde::{Deserialize, Serialize};

use crate::Lsn;
use crate::structure::Structure;

const PREFIX: &str = "timelines/";
/// Of the versions that the stream has not reached, the first ones and the newest are kept.
const VERSIONS_MAX: usize = 8;

#[derive(Default, Serialize, Deserialize)]
struct Timeline {
    oid: u32,
    /// Each with the place from which it is known to hold, oldest first.
    versions: Vec<(Lsn, Structure)>,
    /// The entries in publications that the table had before its first row.
    born: Vec<String>,
    /// The table was dropped before here.
    gone_by: Option<Lsn>,
}

pub(super) struct Timelines(HashMap<u32, Timeline>);

impl Timelines {
    pub fn restore(state: &State) -> Result<Self, SourceError> {
        let timelines = entries(state, PREFIX).map(|(key, value)| decode(key, value).map(|t: Timeline| (t.oid, t)));
        timelines.collect::<Result<_, _>>().map(Self)
    }

    fn amend(&mut self, oid: u32, changes: &mut StateChanges, edit: impl FnOnce(&mut Timeline)) {
        let timeline = self.0.entry(oid).or_insert_with(|| Timeline { oid, ..Timeline::default() });
        edit(timeline);
        put(changes, format!("{PREFIX}{oid}"), timeline);
    }

    /// The last structure known before a commit, and the first after it.
    pub fn around(&self, oid: u32, commit: Lsn) -> (Option<&Structure>, Option<&Structure>) {
        let versions = || self.0.get(&oid).into_iter().flat_map(|timeline| &timeline.versions);
        let earlier = versions().rfind(|(from, _)| *from <= commit);
        let later = versions().find(|(from, _)| *from > commit);
        (earlier.map(|(_, structure)| structure), later.map(|(_, structure)| structure))
    }

    /// The newest structure, if the catalog still has that.
    pub fn current(&self, oid: u32, version: i64, trigger: Option<&str>) -> Option<&Structure> {
        let (_, newest) = self.0.get(&oid)?.versions.last()?;
        (newest.version == version && newest.trigger.as_deref() == trigger).then_some(newest)
    }

    /// Notes what the catalog showed when the log ended at `end`, with the stream at `read`.
    pub fn observe(&mut self, oid: u32, structure: Structure, (read, end): (Lsn, Lsn), changes: &mut StateChanges) {
        if self.current(oid, structure.version, structure.trigger.as_deref()).is_some() {
            return;
        }
        self.amend(oid, changes, |timeline| {
            timeline.versions.drain(..timeline.versions.iter().rposition(|(from, _)| *from <= read).unwrap_or(0));
            timeline.versions.truncate(VERSIONS_MAX - 1);
            timeline.versions.push((end, structure));
        });
    }

    /// Notes what the trigger logged where the stream is now. It logs what follows too, so later looks are not needed.
    pub fn announce(&mut self, oid: u32, structure: Structure, born: Vec<String>, changes: &mut StateChanges) {
        self.amend(oid, changes, |timeline| {
            timeline.versions = vec![(Lsn(0), structure)];
            if !born.is_empty() {
                timeline.born = born;
            }
        });
    }

    pub fn was_born_in(&self, oid: u32, entries: &[String]) -> bool {
        self.0.get(&oid).is_some_and(|timeline| timeline.born.iter().any(|entry| entries.contains(entry)))
    }

    /// Forgets the tables that are not `present`, once the stream is past their last rows.
    pub fn retain(&mut self, present: &HashSet<u32>, (read, end): (Lsn, Lsn), changes: &mut StateChanges) {
        let is_misfiled = |timeline: &&Timeline| present.contains(&timeline.oid) == timeline.gone_by.is_some();
        for oid in self.0.values().filter(is_misfiled).map(|timeline| timeline.oid).collect::<Vec<_>>() {
            self.amend(oid, changes, |timeline| timeline.gone_by = (!present.contains(&oid)).then_some(end));
        }
        let passed = self.0.extract_if(|_, timeline| timeline.gone_by.is_some_and(|by| by <= read));
        changes.extend(passed.map(|(oid, _)| (format!("{PREFIX}{oid}"), None)));
    }

    pub fn has(&self, oid: u32) -> bool {
        self.0.contains_key(&oid)
    }

    pub fn clear(&mut self, changes: &mut StateChanges) {
        changes.extend(self.0.drain().map(|(oid, _)| (format!("{PREFIX}{oid}"), None)));
    }
}
