//! Moves each partition's start past the records that have been readable for its `max_age`.
//!
//! It only commits, so no rewrite of files, and no damage to one, can make it late. `retention` deletes what it hides.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ids::Offset;

use super::partitions::{MaintainedPartition, MaintainedPartitions};
use super::{TICK_MAX, TICK_MIN};
use crate::Result;
use crate::index::{Edit, History};
use crate::journal::clock::millis;
use crate::journal::{Shared, Term};

/// Each step of expiry may wait for one part in this many of an age.
pub(super) const STEPS_PER_AGE: u32 = 32;

pub(super) async fn keep_expiring(shared: Arc<Shared>, term: Arc<Term>) {
    let mut partitions = MaintainedPartitions::default();
    while term.is_running() {
        let wait = expire(&shared, &term, &mut partitions).await.unwrap_or_else(|error| {
            if term.is_running() {
                tracing::warn!(journal = shared.paths.name, "old records are kept for now: {error}");
            }
            super::BACKOFF_MAX
        });
        term.platform.sleep(wait).await;
    }
}

/// Returns how soon to look again.
async fn expire(shared: &Shared, term: &Arc<Term>, partitions: &mut MaintainedPartitions) -> Result<Duration> {
    partitions.update(shared, &term.options)?;
    for partition in partitions.all.iter().filter(|partition| partition.retention.max_age.is_some()) {
        date(shared, term, partition).await?;
    }
    let (now_ms, mut edits) = (term.clock.now_ms(), Vec::new());
    let (mut wait, mut is_clock_due) = (super::tick(term), false);
    {
        let index = shared.index.read();
        for partition in partitions.all.iter() {
            wait = wait.min(partition.retention.max_age.map_or(TICK_MAX, |age| age / STEPS_PER_AGE));
            let Some(history) = index.partitions.get(&partition.id) else { continue };
            let start = partition.retention.max_age.and_then(|age| history.ages.end_of_older(millis(age), now_ms));
            edits.extend(start.map(|start| (partition.id, Edit::Start { start })));
            // A crash sets the clock back to the last commit, and that commit's records get their time from the next.
            let step = awaited_age(partition, history).map(|age| (age / STEPS_PER_AGE).max(TICK_MIN));
            is_clock_due |= step.is_some_and(|step| now_ms.saturating_sub(index.clock_ms) >= millis(step));
        }
    }
    if is_clock_due || !edits.is_empty() {
        term.edit(edits).await?;
    }
    Ok(wait.max(TICK_MIN))
}

/// The least age that some of the partition's records have yet to reach.
fn awaited_age(partition: &MaintainedPartition, history: &History) -> Option<Duration> {
    let last = history.segments.last().map(|last| last.extent).or(history.files.last().map(|last| last.extent));
    let end = last?.end;
    let (retention, compacted) = (partition.retention, &history.compacted);
    let expiry = retention.max_age.filter(|_| end > history.start);
    let tombstones = retention.compaction.filter(|_| !compacted.tombstones.is_empty()).map(|it| it.tombstone_retention);
    let is_unmarked = || history.ages.end_of_older(0, u64::MAX).is_none_or(|marked| marked < end);
    let lag = retention.compaction.map(|it| it.min_age).filter(|age| !age.is_zero() && end > history.start);
    [expiry, tombstones, lag.filter(|_| is_unmarked())].into_iter().flatten().min()
}

/// Gives the records of format 1 the time at which their file or segment was written. They were readable by then.
async fn date(shared: &Shared, term: &Arc<Term>, partition: &MaintainedPartition) -> Result<()> {
    if shared.index.read().partitions.get(&partition.id).is_none_or(|history| history.ages.undated_end == Offset::ZERO)
    {
        return Ok(());
    }
    let objects = shared.bucket.inner.store.list(&partition.folder, None).await?;
    let written: HashMap<_, _> = objects.iter().map(|it| (it.location.filename(), it.last_modified)).collect();
    let marks = {
        let index = shared.index.read();
        let Some(history) = index.partitions.get(&partition.id) else { return Ok(()) };
        let files = history.files.iter().filter_map(|file| {
            Some((file.extent.end, written.get(&Some(&file.name))?.timestamp_millis().try_into().ok()?))
        });
        let segments = history.segments.iter();
        let segments = segments.filter_map(|it| Some((it.extent.end, index.holders.get(&it.commit)?.written_ms)));
        files.chain(segments).filter(|&(end, _)| end <= history.ages.undated_end).collect()
    };
    term.edit(vec![(partition.id, Edit::Dated(marks))]).await
}
