//! One round of maintenance: its edits on their way to a commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::path::Path;

use super::orphans;
use super::partitions::{MaintainedPartition, MaintainedPartitions};
use super::uploads::Uploads;
use crate::fail_point::fail_point;
use crate::index::{Edit, History, PartitionId};
use crate::journal::{Shared, Term};
use crate::layout::parquet::FileEntry;
use crate::{Error, Result};

/// Edits wait this long for others to share their commit. Meanwhile a merged file lies beside those it replaces.
const EDIT_DELAY_MAX: Duration = Duration::from_millis(500);

pub(super) struct Pass {
    pub shared: Arc<Shared>,
    pub term: Arc<Term>,
    /// Set while files exist, or may, that the index does not name.
    pub may_have_orphans: bool,
    pub uploads: Uploads,
    partitions: MaintainedPartitions,
    /// The index's count of deleted topics at the last round.
    deleted: usize,
    edits: Vec<(PartitionId, Edit)>,
    replaced: Vec<Path>,
    first_edit_at: Option<Instant>,
    damage: Option<Error>,
}

impl Pass {
    pub fn new(shared: Arc<Shared>, term: Arc<Term>) -> Self {
        Self {
            uploads: Uploads::new(shared.bucket.inner.store.clone()),
            shared,
            term,
            may_have_orphans: true,
            partitions: MaintainedPartitions::default(),
            deleted: 0,
            edits: Vec::new(),
            replaced: Vec::new(),
            first_edit_at: None,
            damage: None,
        }
    }

    pub async fn begin(&mut self) -> Result<()> {
        // What a failed round had finished is still good.
        self.flush("resume").await?;
        self.partitions.update(&self.shared, &self.term.options)?;
        let deleted = self.shared.index.read().deleted.len();
        self.may_have_orphans |= std::mem::replace(&mut self.deleted, deleted) != deleted;
        if self.may_have_orphans {
            orphans::collect(&self.shared, self.term.epoch).await?;
            self.may_have_orphans = false;
        }
        Ok(())
    }

    /// Reports the first damage that the round had to step around.
    pub fn end(&mut self) -> Result<()> {
        self.may_have_orphans = self.damage.is_some();
        self.damage.take().map_or(Ok(()), Err)
    }

    pub fn partitions(&self) -> Arc<Vec<MaintainedPartition>> {
        Arc::clone(&self.partitions.all)
    }

    /// Looks at a partition's committed history, which only maintenance shortens.
    pub fn inspect<T>(&self, partition: &MaintainedPartition, look: impl FnOnce(&History) -> Option<T>) -> Option<T> {
        look(self.shared.index.read().partitions.get(&partition.id)?)
    }

    /// Lets the round go on past one partition's damage, but not past a store that fails.
    pub fn tolerate(&mut self, partition: &MaintainedPartition, result: Result<()>) -> Result<()> {
        match result {
            // Its topic has been deleted meanwhile, and its objects and schemas with it.
            Err(error) if !error.is_retriable() && self.inspect(partition, |_| Some(())).is_none() => Ok(()),
            Err(error) if !error.is_retriable() && self.term.is_running() => {
                self.damage.get_or_insert(error);
                Ok(())
            }
            other => other,
        }
    }

    /// Queues an edit, and the deletion of the files that it drops.
    pub fn edit(&mut self, partition: &MaintainedPartition, edit: Edit, dropped: &[FileEntry]) {
        self.may_have_orphans = true;
        self.first_edit_at.get_or_insert_with(|| self.term.platform.now());
        self.edits.push((partition.id, edit));
        self.replaced.extend(dropped.iter().map(|file| file.path(&partition.folder)));
    }

    pub async fn flush_if_due(&mut self, step: &str) -> Result<()> {
        let due = self.first_edit_at.is_some_and(|first| self.term.platform.since(first) >= EDIT_DELAY_MAX);
        if due { self.flush(step).await } else { Ok(()) }
    }

    /// Commits the queued edits, then deletes the files that they dropped. A reader of one finds the new through the
    /// index.
    pub async fn flush(&mut self, step: &str) -> Result<()> {
        let (edits, replaced) = (std::mem::take(&mut self.edits), std::mem::take(&mut self.replaced));
        self.first_edit_at = None;
        // If one file is not there, all these edits are given up, and their other files are orphans.
        self.uploads.finish().await?;
        if edits.is_empty() {
            return Ok(());
        }
        fail_point(&format!("{step}.written"));
        self.term.edit(edits).await?;
        fail_point(&format!("{step}.committed"));
        self.shared.delete(replaced, step).await
    }
}
