//! Gives the row store the rows that snapshots and repairs read.

use std::collections::HashSet;

use change::TableId;

use super::{Cursor, Job, Purpose};
use crate::{Cause, ChangeBuffer};

/// A job that a new scanner reads, with its table.
pub(super) struct Read {
    pub job: Job,
    pub table: TableId,
    pub is_keyed: bool,
}

/// A scanner starts. `doubts` says that the store may have rows which these tables have not.
pub(super) fn begin(buffer: &mut ChangeBuffer, reads: Vec<Read>, doubts: bool) {
    let mut tables = HashSet::new();
    for Read { job, table, is_keyed } in reads {
        let is_first = tables.insert(table);
        if !is_first
            || job.cursor != Cursor::Start
            || job.condition.is_some()
            || buffer.rows.is_filled_by(table, job.salt)
        {
            continue;
        }
        if !is_keyed {
            // Its rows are counted as for its topic, so the store must start empty when the job does.
            if job.purpose != Purpose::Background
                && (buffer.snapshots.has_seen_changes() || buffer.rows.is_whole(table))
            {
                continue;
            }
            buffer.rows.reset(table, false);
        }
        if buffer.rows.has_table(table) {
            buffer.rows.begin_fill(table, job.salt, doubts);
            buffer.decide();
        }
    }
    buffer.rows.start_reading(tables);
}

/// The job has given its last row.
pub(super) fn end(buffer: &mut ChangeBuffer, job: &Job, table: TableId) {
    buffer.rows.end_fill(table, job.salt);
    if !buffer.rows.needs_fill(table) {
        buffer.repairs.queue.withdraw(&job.table, Cause::Fill);
    } else {
        buffer.repairs.queue.request(&job.table, Cause::Fill);
    }
    if job.purpose != Purpose::Background && job.condition.is_none() {
        buffer.repairs.versions.edit(&job.table, |version| version.was_read_whole = true);
    }
}
