//! One round of maintenance: the partitions that it works on, and its edits on their way to a commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::path::Path;
use uuid::Uuid;

use super::orphans;
use super::uploads::Uploads;
use crate::fail_point::fail_point;
use crate::index::{Edit, FileEntry, History, PartitionId};
use crate::journal::{Shared, Term};
use crate::layout::paths;
use crate::{Error, Result, Retention};

/// Edits wait this long for others to share their commit. Meanwhile a merged file lies beside those it replaces.
const EDIT_DELAY_MAX: Duration = Duration::from_millis(500);
/// Retention drops whole files, so under a limit a file holds at most one part in this many of it.
pub(super) const FILES_PER_LIMIT: u32 = 4;
const FILE_MIN_BYTES: u64 = 16 << 10;
/// A file of rows that compress very well is closed at this many times its size bound, to keep its footer small.
const DECODED_PER_STORED_MAX: u64 = 8;

/// A partition as maintenance sees it.
#[derive(Clone)]
pub(super) struct Subject {
    pub id: PartitionId,
    pub topic_id: Uuid,
    pub folder: Path,
    pub retention: Retention,
    pub file_max_bytes: u64,
}

impl Subject {
    /// How full a file of this size is, where `file_max_bytes` is full.
    pub fn fill(stored_bytes: u64, decoded_bytes: u64) -> u64 {
        stored_bytes.max(decoded_bytes / DECODED_PER_STORED_MAX)
    }
}

pub(super) struct Pass {
    pub shared: Arc<Shared>,
    pub term: Arc<Term>,
    /// Set while files exist, or may, that the index does not name.
    pub may_have_orphans: bool,
    pub uploads: Uploads,
    /// In the order of their ids.
    subjects: Arc<Vec<Subject>>,
    /// How many of the index's topics `subjects` covers.
    topics: usize,
    /// The index's counts of alterations and of deleted topics when `subjects` was made.
    alterations: u64,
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
            subjects: Arc::default(),
            topics: 0,
            alterations: 0,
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
        self.update_subjects()?;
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

    fn update_subjects(&mut self) -> Result<()> {
        let options = &self.term.options;
        let new = {
            let index = self.shared.index.read();
            if self.alterations != index.churn.alterations {
                self.may_have_orphans |= self.deleted != index.deleted.len();
                (self.alterations, self.deleted) = (index.churn.alterations, index.deleted.len());
                (self.subjects, self.topics) = (Arc::default(), 0);
            }
            index.topics.get(self.topics..).unwrap_or_default().to_vec()
        };
        for topic in new {
            let retention = (options.retention)(&topic.name);
            let share = retention.max_bytes.map(|max| (max / u64::from(FILES_PER_LIMIT)).max(FILE_MIN_BYTES));
            let file_max_bytes = options.parquet_file_bytes.min(share.unwrap_or(u64::MAX)).max(1);
            for (number, &(id, _)) in topic.partitions.iter().enumerate() {
                let folder = paths::partition_folder(&topic.name, number)?;
                let subject = Subject { id, topic_id: topic.id, folder, retention, file_max_bytes };
                Arc::make_mut(&mut self.subjects).push(subject);
            }
            self.topics += 1;
        }
        // A topic that has grown has ids on both sides of later topics'.
        if !self.subjects.is_sorted_by_key(|subject| subject.id) {
            Arc::make_mut(&mut self.subjects).sort_by_key(|subject| subject.id);
        }
        Ok(())
    }

    pub fn subjects(&self) -> Arc<Vec<Subject>> {
        Arc::clone(&self.subjects)
    }

    /// Looks at a partition's committed history, which only maintenance shortens.
    pub fn inspect<T>(&self, subject: &Subject, look: impl FnOnce(&History) -> Option<T>) -> Option<T> {
        look(self.shared.index.read().partitions.get(&subject.id)?)
    }

    /// Lets the round go on past one partition's damage, but not past a store that fails.
    pub fn tolerate(&mut self, result: Result<()>) -> Result<()> {
        match result {
            Err(error) if !error.is_retriable() && self.term.is_running() => {
                self.damage.get_or_insert(error);
                Ok(())
            }
            other => other,
        }
    }

    /// Queues an edit, and the deletion of the files that it drops.
    pub fn edit(&mut self, subject: &Subject, edit: Edit, dropped: &[FileEntry]) {
        self.may_have_orphans = true;
        self.first_edit_at.get_or_insert_with(Instant::now);
        self.edits.push((subject.id, edit));
        self.replaced.extend(dropped.iter().map(|file| file.path(&subject.folder)));
    }

    pub async fn flush_if_due(&mut self, step: &str) -> Result<()> {
        let due = self.first_edit_at.is_some_and(|first| first.elapsed() >= EDIT_DELAY_MAX);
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
