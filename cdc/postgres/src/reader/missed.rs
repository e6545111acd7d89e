//! Tells from two looks at a table which of its rows the log does not have.

use std::collections::{BTreeMap, BTreeSet};

use change::TableName;
use serde::{Deserialize, Serialize};

use super::keeping::Keeping;
use crate::Lsn;
use crate::server::{Coverage, Table};

/// A table as it was last seen.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Member {
    pub oid: u32,
    pub name: TableName,
    /// What was being captured of it.
    pub coverage: Coverage,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub partitions: BTreeSet<u32>,
    /// The transaction that attached each partition.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    attached_by: BTreeMap<u32, u32>,
    /// See [`Table::entries`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    entries: Vec<String>,
    #[serde(default, skip_serializing_if = "is_false")]
    awaits_publishing: bool,
    /// The log has shown that it was unlogged, or under a name that is not selected.
    #[serde(default, skip_serializing_if = "is_false")]
    pub was_absent: bool,
    /// It is new. If the event trigger published it before its first row, the log says so before here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubted_until: Option<Lsn>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub was_written_unpublished: bool,
    /// Which of its rows the row store has been told to get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keeping: Option<Keeping>,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

pub(super) enum Missed {
    Nothing,
    /// It has just come to be published.
    Rows,
    /// It has been out of the publication since the last look, or is now.
    Changes,
    /// The configuration has just come to select it.
    Selected,
    Partitions(Vec<u32>),
}

/// What else is known of a table at a look.
pub(super) struct Observations {
    /// The reader has just published it, or more of its changes.
    pub was_widened: bool,
    /// It was published before its first row.
    pub was_born_published: bool,
    /// The source has set `REPLICA IDENTITY FULL` on it.
    pub was_given_full_identity: bool,
    /// It has a snapshot waiting under its earlier name.
    pub has_job: bool,
    /// Under the event trigger, where the stream is and where the log ends.
    pub places: Option<(Lsn, Lsn)>,
}

impl Member {
    pub fn of(table: &Table) -> Self {
        Self {
            oid: table.oid,
            name: table.name.clone(),
            coverage: if table.selected { table.coverage } else { Coverage::Nothing },
            partitions: table.partitions.keys().copied().collect(),
            attached_by: table.partitions.iter().map(|(oid, partition)| (*oid, partition.attached_by)).collect(),
            entries: if table.selected { table.entries.clone() } else { Vec::new() },
            awaits_publishing: table.selected && table.coverage == Coverage::Nothing,
            was_absent: false,
            doubted_until: None,
            was_written_unpublished: false,
            keeping: None,
        }
    }

    pub fn is_new(before: Option<&Self>) -> bool {
        before.is_none_or(|before| before.awaits_publishing || before.doubted_until.is_some())
    }

    pub fn compare(&mut self, table: &Table, before: Option<&Self>, observations: &Observations) -> Missed {
        if self.coverage == Coverage::Nothing {
            let has_left = self.awaits_publishing && before.is_some_and(|before| before.coverage != Coverage::Nothing);
            return if has_left { Missed::Changes } else { Missed::Nothing };
        }
        let Some(before) = before.filter(|before| before.doubted_until.is_none()) else {
            let until = |(read, end)| Some(before.and_then(|b| b.doubted_until).unwrap_or(end)).filter(|to| read < *to);
            self.doubted_until = observations
                .places
                .and_then(until)
                .filter(|_| !observations.was_born_published && !observations.was_widened);
            return if observations.was_born_published || self.doubted_until.is_some() {
                Missed::Nothing
            } else {
                Missed::Rows
            };
        };
        let has_other_entries =
            !before.entries.is_empty() && !before.entries.iter().any(|entry| self.entries.contains(entry));
        let was_reattached =
            self.attached_by.iter().any(|(oid, by)| before.attached_by.get(oid).is_some_and(|earlier| earlier != by));
        let attached =
            table.partitions.iter().filter(|(oid, new)| !new.born_attached && !before.partitions.contains(oid));
        let attached: Vec<_> = attached.map(|(oid, _)| *oid).collect();
        match before.coverage {
            Coverage::Nothing if before.awaits_publishing => Missed::Rows,
            Coverage::Nothing => Missed::Selected,
            // Without a key, a backfill would only repeat the rows that the topic has.
            Coverage::Inserts if observations.was_given_full_identity && !table.has_unique_index => Missed::Nothing,
            earlier if earlier < self.coverage => Missed::Rows,
            earlier if earlier == self.coverage && (observations.was_widened || has_other_entries) => Missed::Changes,
            _ if before.was_absent || was_reattached => Missed::Changes,
            _ if before.name != self.name && observations.has_job => Missed::Rows,
            _ if attached.is_empty() => Missed::Nothing,
            _ => Missed::Partitions(attached),
        }
    }
}
