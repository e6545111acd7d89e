//! The index: everything that a journal's commits add up to, but for the rows themselves.
//!
//! It changes only by [`Index::apply`], so the writer, a successor and `verify` all reach the same index at the same
//! commit. In each partition, files come before segments, and both are in offset order without overlap.

mod ages;
mod commit;
pub(crate) mod recovery;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use ids::{Epoch, Offset};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::ages::Ages;
pub(crate) use self::commit::*;
pub(crate) use self::transactions::Transactions;
use crate::block::Extent;
use crate::layout::Span;
use crate::layout::parquet::FileEntry;
use crate::layout::segment::SchemaId;

/// The field names are part of the stored format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Index {
    /// The number of the last commit. The first is 1.
    pub number: u64,
    #[serde(rename = "standing")]
    pub writer: WriterState,
    /// The first commit of each epoch. These are never deleted.
    pub seals: BTreeSet<u64>,
    pub topics: Vec<TopicEntry>,
    /// The topics that were deleted. A file with one of these ids is an orphan.
    #[serde(default)]
    pub deleted: BTreeSet<Uuid>,
    /// Above the id of every partition that was deleted.
    #[serde(default)]
    pub deleted_partitions_end: u32,
    pub partitions: BTreeMap<PartitionId, History>,
    /// The schemas of the segments. A Parquet file holds its own.
    pub schemas: BTreeMap<SchemaId, Bytes>,
    /// The commits that hold segments still in use.
    pub holders: BTreeMap<u64, CommitInUse>,
    pub state: BTreeMap<String, Bytes>,
    /// The journal's clock at the last commit. Zero if that is not known.
    #[serde(default)]
    pub clock_ms: u64,
    /// The last commit's records, whose time the next tells: each partition's end, and how much later they start to
    /// age. `None` after a commit of format 1.
    #[serde(default)]
    pub arrived: Option<BTreeMap<PartitionId, (Offset, u64)>>,
    #[serde(skip)]
    pub churn: Churn,
}

/// What has happened since the index was loaded. It decides when a snapshot pays off.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Churn {
    pub envelope_bytes: u64,
    /// Commits whose last segment was dropped.
    pub released_commits: u64,
    /// How often a topic has been deleted, has grown or has had its retention changed.
    pub alterations: u64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct CommitInUse {
    pub written_ms: u64,
    pub segments: u64,
    pub stored_bytes: u64,
}

/// The committed part of a partition.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub start: Offset,
    pub end: Offset,
    /// Each leader epoch that has records, with the first of them.
    pub epochs: Vec<(Epoch, Offset)>,
    /// The offsets that jumps skipped: from, and up to.
    pub gaps: Vec<(Offset, Offset)>,
    /// Before this offset, compaction may have removed records.
    pub sparse_end: Offset,
    /// The records before this offset are copies from another log.
    #[serde(default)]
    pub copied_end: Offset,
    /// How many times it has, since the index was loaded.
    #[serde(skip)]
    pub compactions: u64,
    pub compacted: Compacted,
    #[serde(default)]
    pub ages: Ages,
    #[serde(default, skip_serializing_if = "Transactions::is_empty")]
    pub transactions: Transactions,
    pub files: Vec<FileEntry>,
    pub segments: Vec<SegmentEntry>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct SegmentEntry {
    pub commit: u64,
    pub extent: Extent,
    pub schema: SchemaId,
    pub span: Span,
    pub decoded_bytes: u64,
}

impl Index {
    /// Adds the next commit, whose envelope has the given length. An error says why it cannot be the next.
    pub fn apply(&mut self, commit: Commit, envelope_bytes: u64) -> Result<(), String> {
        if commit.number != self.number + 1 || commit.writer.epoch < self.writer.epoch {
            return Err(format!("it is commit {} of epoch {}, out of order", commit.number, commit.writer.epoch));
        }
        if commit.writer.epoch > self.writer.epoch {
            self.seals.insert(commit.number);
        } else if commit.writer.token != self.writer.token {
            return Err("it is from another writer than the rest of its epoch".to_owned());
        }
        self.note_times(&commit);
        self.number = commit.number;
        self.writer = commit.writer;
        self.churn.envelope_bytes += envelope_bytes;
        for topic in commit.topics {
            for &(id, start) in &topic.partitions {
                self.partitions.insert(id, History { start, end: start, ..History::default() });
            }
            self.topics.push(topic);
        }
        self.grow(commit.grown)?;
        self.schemas.extend(commit.schemas);
        for segment in commit.segments {
            self.add_segment(segment, envelope_bytes, commit.written_ms)?;
        }
        for (id, end) in commit.ends {
            self.history(id)?.skip_to(end)?;
        }
        for (key, value) in commit.state {
            match value {
                Some(value) => self.state.insert(key, value),
                None => self.state.remove(&key),
            };
        }
        self.edit(commit.edits)?;
        self.delete(commit.deleted)
    }

    /// Marks the records of the commit before this one.
    fn note_times(&mut self, commit: &Commit) {
        let Some(Times { now_ms, previous_ms }) = commit.times else {
            self.clock_ms = commit.written_ms;
            return;
        };
        self.clock_ms = now_ms;
        let postponed_ms = |id| commit.postponed.get(id).copied().unwrap_or(0);
        let arriving =
            commit.segments.iter().map(|new| (new.partition, (new.extent.end, postponed_ms(&new.partition))));
        let Some(arrived) = self.arrived.replace(arriving.collect()) else {
            for history in self.partitions.values_mut() {
                let Some(end) = history.extents().last().map(|last| last.end) else { continue };
                history.ages.note(end, now_ms, now_ms);
                history.ages.undated_end = end;
            }
            return;
        };
        for (id, (end, postponed_ms)) in arrived {
            if let Some(history) = self.partitions.get_mut(&id).filter(|history| end > history.start) {
                history.ages.note(end, previous_ms.saturating_add(postponed_ms), now_ms);
            }
        }
    }

    pub fn next_partition(&self) -> u32 {
        self.partitions.last_key_value().map_or(0, |(id, _)| id.0.saturating_add(1)).max(self.deleted_partitions_end)
    }

    fn grow(&mut self, grown: Vec<(Uuid, PartitionId)>) -> Result<(), String> {
        for added in grown.chunk_by(|a, b| a.0 == b.0) {
            let topic = self.topics.iter_mut().find(|topic| added.first().is_some_and(|(id, _)| *id == topic.id));
            let topic = topic.ok_or("it adds partitions to an unknown topic")?;
            topic.partitions.extend(added.iter().map(|&(_, id)| (id, Offset::ZERO)));
            self.partitions.extend(added.iter().map(|&(_, id)| (id, History::default())));
            self.churn.alterations += 1;
        }
        Ok(())
    }

    fn delete(&mut self, deleted: Vec<Uuid>) -> Result<(), String> {
        if deleted.is_empty() {
            return Ok(());
        }
        self.deleted.extend(deleted);
        self.churn.alterations += 1;
        let topics = self.topics.extract_if(.., |topic| self.deleted.contains(&topic.id));
        let ids: Vec<_> = topics.flat_map(|topic| topic.partitions).map(|(id, _)| id).collect();
        self.edit(ids.iter().map(|&id| (id, Edit::Trim { start: Offset::MAX })).collect())?;
        for id in ids {
            self.partitions.remove(&id);
            self.deleted_partitions_end = self.deleted_partitions_end.max(id.0.saturating_add(1));
        }
        Ok(())
    }

    fn history(&mut self, id: PartitionId) -> Result<&mut History, String> {
        self.partitions.get_mut(&id).ok_or_else(|| format!("it names the unknown partition {}", id.0))
    }

    fn add_segment(&mut self, segment: NewSegment, envelope_bytes: u64, written_ms: u64) -> Result<(), String> {
        let NewSegment { partition, leader_epoch, extent, schema, mut span, decoded_bytes } = segment;
        span.start = span.start.saturating_add(envelope_bytes);
        let commit = self.number;
        let history = self.history(partition)?;
        history.skip_to(extent.first)?;
        history.end = extent.end;
        note_epoch(&mut history.epochs, leader_epoch, extent.first);
        history.segments.push(SegmentEntry { commit, extent, schema, span, decoded_bytes });
        let holder = self.holders.entry(commit).or_insert(CommitInUse { written_ms, ..CommitInUse::default() });
        holder.segments += 1;
        holder.stored_bytes = holder.stored_bytes.saturating_add(span.length);
        Ok(())
    }

    fn edit(&mut self, edits: Vec<(PartitionId, Edit)>) -> Result<(), String> {
        let released_before = self.churn.released_commits;
        for (id, edit) in edits {
            // Maintenance may have been at work on a partition when it was deleted.
            if id.0 < self.deleted_partitions_end && !self.partitions.contains_key(&id) {
                continue;
            }
            let (now_ms, epoch) = (self.clock_ms, self.writer.record_epoch);
            for dropped in self.history(id)?.edit(edit, now_ms, epoch) {
                let Some(holder) = self.holders.get_mut(&dropped.commit) else { continue };
                holder.segments = holder.segments.saturating_sub(1);
                holder.stored_bytes = holder.stored_bytes.saturating_sub(dropped.span.length);
                self.churn.released_commits += u64::from(holder.segments == 0);
            }
        }
        if self.churn.released_commits > released_before {
            self.holders.retain(|_, holder| holder.segments > 0);
            let segments = self.partitions.values().flat_map(|history| &history.segments);
            let mut used = BTreeSet::new();
            used.extend(segments.map(|segment| segment.schema));
            self.schemas.retain(|id, _| used.contains(id));
        }
        Ok(())
    }
}

impl History {
    /// The extents of the files and then the segments.
    pub fn extents(&self) -> impl Iterator<Item = &Extent> {
        self.files.iter().map(|file| &file.extent).chain(self.segments.iter().map(|segment| &segment.extent))
    }

    /// What becomes of the rows before this offset is known.
    pub fn stable_end(&self) -> Offset {
        self.transactions.first_open().unwrap_or(self.end)
    }

    fn skip_to(&mut self, offset: Offset) -> Result<(), String> {
        if offset < self.end {
            return Err(format!("it reuses offset {offset} of a partition that ends at {}", self.end));
        }
        if offset > self.end {
            self.gaps.push((self.end, offset));
            self.end = offset;
        }
        Ok(())
    }

    fn start_at(&mut self, start: Offset) {
        self.start = self.start.max(start);
        self.ages.drop_before(start);
    }

    /// Returns the segments that are no longer part of the partition.
    fn edit(&mut self, edit: Edit, now_ms: u64, epoch: Epoch) -> Vec<SegmentEntry> {
        let (first, end, files) = match edit {
            Edit::Replace { first, end, files } => (first, end, files),
            Edit::Clean { first, end, files } => {
                self.sparse_end = self.sparse_end.max(end);
                self.compactions += 1;
                (first, end, files)
            }
            Edit::Copied { files, end } => {
                if let Some(first) = files.first() {
                    note_epoch(&mut self.epochs, epoch, first.extent.first);
                    self.ages.note(end, now_ms, now_ms);
                }
                self.files.extend(files);
                (self.end, self.sparse_end, self.copied_end) = (end, end, end);
                return Vec::new();
            }
            Edit::Trim { start } => {
                self.start_at(start);
                self.gaps.retain(|&(_, end)| end > start);
                (Offset::MIN, start, Vec::new())
            }
            Edit::Start { start } => {
                self.start_at(start);
                return Vec::new();
            }
            Edit::Compacted(compacted) => {
                self.compacted = compacted;
                return Vec::new();
            }
            Edit::Transaction { producer, offset, marker } => {
                self.transactions.note(producer, offset, marker);
                return Vec::new();
            }
            Edit::Dated(marks) => {
                self.ages.date(marks, now_ms);
                self.ages.drop_before(self.start);
                return Vec::new();
            }
        };
        let from = self.files.partition_point(|file| file.extent.first < first);
        let to = self.files.partition_point(|file| file.extent.first < end).max(from);
        self.files.splice(from..to, files);
        let converted = self.segments.partition_point(|segment| segment.extent.first < end);
        let remaining = self.segments.split_off(converted);
        if converted > 0 {
            self.transactions.forget_before(remaining.first().map_or(self.end, |next| next.extent.first));
        }
        std::mem::replace(&mut self.segments, remaining)
    }
}

/// Notes that the record at `offset`, the newest, has this leader epoch.
pub(crate) fn note_epoch(epochs: &mut Vec<(Epoch, Offset)>, epoch: Epoch, offset: Offset) {
    if epochs.last().is_none_or(|&(last, _)| last != epoch) {
        epochs.push((epoch, offset));
    }
}
