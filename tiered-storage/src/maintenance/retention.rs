//! Deletes what lies before a partition's start, and its oldest records while it is over its size.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::expiry::STEPS_PER_AGE;
use super::pass::Pass;
use super::rewrite::{Rewrite, scan};
use super::subjects::{FILES_PER_LIMIT, Subject};
use crate::Result;
use crate::index::{Edit, FileEntry, History, PartitionId};

const STEP: &str = "retention";

/// Drops whole files and segments.
pub(super) async fn trim(pass: &mut Pass) -> Result<()> {
    for subject in pass.subjects().iter() {
        let trimmed = pass.inspect(subject, |history| {
            let start = end_of_dropped(history, subject.retention.max_bytes)?;
            let files = history.files.iter().take_while(|file| file.extent.first < start);
            Some((start, files.cloned().collect::<Vec<_>>()))
        });
        if let Some((start, files)) = trimmed {
            pass.edit(subject, Edit::Trim { start }, &files);
        }
    }
    pass.flush(STEP).await
}

/// The end of each file and segment, with its size.
fn parts(history: &History) -> impl Iterator<Item = (i64, u64)> {
    let files = history.files.iter().map(|file| (file.extent.end, file.stored_bytes()));
    files.chain(history.segments.iter().map(|segment| (segment.extent.end, segment.span.length)))
}

fn stored_bytes(history: &History) -> u64 {
    parts(history).map(|(_, bytes)| bytes).sum()
}

fn end_of_dropped(history: &History, max_bytes: Option<u64>) -> Option<i64> {
    let mut excess_bytes = max_bytes.map_or(0, |max| stored_bytes(history).saturating_sub(max));
    let dropped = parts(history).take_while(|&(end, bytes)| {
        let is_excess = bytes <= excess_bytes;
        excess_bytes = excess_bytes.saturating_sub(bytes);
        end <= history.start || is_excess
    });
    dropped.last().map(|(end, _)| end)
}

/// Rewrites a partition's first file where only a part of it must go.
#[derive(Default)]
pub(super) struct Cuts {
    /// The first offset of a file that the start lies in, and since when.
    hidden: HashMap<PartitionId, (i64, Instant)>,
    /// The offset up to which files were split to fit a size. Some rows cannot be made to.
    split: HashMap<PartitionId, (u64, i64)>,
}

impl Cuts {
    pub async fn cut(&mut self, pass: &mut Pass) -> Result<()> {
        let (subjects, parquet_after) = (pass.subjects(), pass.term.options.parquet_after);
        let is_subject = |id: &PartitionId| subjects.binary_search_by_key(id, |subject| subject.id).is_ok();
        self.hidden.retain(|id, _| is_subject(id));
        self.split.retain(|id, _| is_subject(id));
        for subject in subjects.iter() {
            // Where much is written, the whole file soon goes, and need not be rewritten.
            let patience =
                subject.retention.max_age.map_or(parquet_after, |age| parquet_after.min(age / STEPS_PER_AGE));
            let due = pass.inspect(subject, |history| {
                let file = history.files.first()?;
                let is_overdue = self.hidden_since(subject, history, file).is_some_and(|at| at.elapsed() >= patience);
                (is_overdue || self.is_too_large(subject, history, file)).then(|| (file.clone(), history.start))
            });
            if let Some((file, start)) = due {
                let result = self.rewrite(pass, subject, &file, start).await;
                pass.tolerate(result)?;
                pass.flush_if_due(STEP).await?;
            }
        }
        pass.flush(STEP).await
    }

    fn hidden_since(&mut self, subject: &Subject, history: &History, file: &FileEntry) -> Option<Instant> {
        let first = file.extent.first;
        if first >= history.start {
            return None;
        }
        let known = self.hidden.get(&subject.id).filter(|(known, _)| *known == first);
        let since = known.map_or_else(Instant::now, |&(_, since)| since);
        self.hidden.insert(subject.id, (first, since));
        Some(since)
    }

    /// A file from before the limit was set, or lowered, may alone keep the partition far over it.
    fn is_too_large(&self, subject: &Subject, history: &History, file: &FileEntry) -> bool {
        let was_split = |&(size, end): &(u64, i64)| size == subject.file_max_bytes && file.extent.end <= end;
        subject.retention.max_bytes.is_some_and(|max| {
            file.stored_bytes() / 2 > subject.file_max_bytes
                && !self.split.get(&subject.id).is_some_and(was_split)
                && stored_bytes(history) > max.saturating_add(max / FILES_PER_LIMIT)
        })
    }

    async fn rewrite(&mut self, pass: &mut Pass, subject: &Subject, file: &FileEntry, start: i64) -> Result<()> {
        let (shared, mut rewrite) = (Arc::clone(&pass.shared), Rewrite::new(pass, subject));
        let mut blocks = scan(&shared.bucket, subject, file).await?;
        blocks.skip_to(start);
        while let Some(block) = blocks.next().await? {
            if let Some(kept) = block.within(start, i64::MAX) {
                rewrite.push(file.schema, kept).await?;
            }
        }
        rewrite.end_file().await?;
        let edit = Edit::Replace { first: file.extent.first, end: file.extent.end, files: rewrite.written };
        pass.edit(subject, edit, std::slice::from_ref(file));
        self.split.insert(subject.id, (subject.file_max_bytes, file.extent.end));
        Ok(())
    }
}
