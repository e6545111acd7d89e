//! Checks a whole bucket: every checksum, and that each partition's offsets are continuous.
//!
//! It only reads. A running writer may replace an object under it, so an object that is missing counts only if a fresh
//! index still names it.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;
use ids::Offset;
use object_store::path::Path;
use serde::de::IgnoredAny;

use crate::block::Extent;
use crate::cold::{FileScan, Segment};
use crate::index::recovery::{list, recover};
use crate::index::{Commit, History, Index, PartitionId};
use crate::layout::parquet::FileEntry;
use crate::layout::paths::{self, JournalPaths};
use crate::layout::{Span, envelope};
use crate::store::{Identity, Location, Store};
use crate::workers::Workers;
use crate::{BucketOptions, Error, Result, bucket};

#[derive(Debug, Default)]
pub struct Report {
    pub journals: u64,
    pub topics: u64,
    pub commits: u64,
    pub segments: u64,
    pub parquet_files: u64,
    pub records: u64,
    /// Each names its object. The bucket is sound if there is none.
    pub problems: Vec<Error>,
    /// Objects under `topics/` that no journal names. They are never served, but a query over the folder sees them.
    pub unlisted: Vec<String>,
}

/// Fails only if the bucket cannot be read. What is wrong inside it is in the report.
pub async fn verify(url_or_folder: &str, options: &BucketOptions) -> Result<Report> {
    verify_store(&Location::parse(url_or_folder)?.connect(options)?).await
}

pub(crate) async fn verify_store(store: &Store) -> Result<Report> {
    let journals = bucket::journals(store).await?;
    let workers = store.platform.history_workers("verify", 1);
    let mut check = Check { store, workers: &workers, report: Report::default(), named: HashSet::new() };
    match store.get(&Path::from(paths::MARKER)).await {
        Err(Error::Missing { .. }) if journals.is_empty() => {
            return Err(Error::location(format!("{} holds no logweir bucket; check the path", store.name())));
        }
        // The next start writes it again.
        Err(Error::Missing { .. }) => {}
        marker => check.note(marker.and_then(|bytes| envelope::decode::<String>(paths::MARKER, &bytes)).map(drop))?,
    }
    for folder in paths::SERIES_FOLDERS {
        let objects = store.list(&Path::from(folder), None).await?.into_iter().map(|object| object.location);
        for path in objects.filter(|path| path.extension() == Some(paths::VERSION_EXTENSION)) {
            let bytes = store.get(&path).await;
            check.note(bytes.and_then(|bytes| envelope::decode::<IgnoredAny>(&path, &bytes)).map(drop))?;
        }
    }
    check.note(Identity::find(store).await.map(drop))?;
    let objects = store.list(&Path::from(paths::TOPICS), None).await?;
    for name in journals {
        check.report.journals += 1;
        let result = check.journal(&JournalPaths::new(&name)?).await;
        check.note(result)?;
    }
    let unlisted = objects.iter().filter(|object| !check.named.contains(&object.location));
    check.report.unlisted = unlisted.map(|object| object.location.to_string()).collect();
    Ok(check.report)
}

struct Check<'a> {
    store: &'a Store,
    workers: &'a Workers,
    report: Report,
    named: HashSet<Path>,
}

impl Check<'_> {
    /// Records a problem of the bucket, and passes on a failure to reach it.
    fn note(&mut self, result: Result<()>) -> Result<()> {
        let Err(error) = result else { return Ok(()) };
        if error.is_retriable() {
            return Err(error);
        }
        if !self.report.problems.contains(&error) {
            self.report.problems.push(error);
        }
        Ok(())
    }

    async fn journal(&mut self, paths: &JournalPaths) -> Result<()> {
        let mut index = recover(self.store, paths).await?.0;
        self.commits(paths, &index).await?;
        for topic in index.topics.clone() {
            self.report.topics += 1;
            for (number, &(id, _)) in topic.partitions.iter().enumerate() {
                self.partition(paths, &mut index, id, &paths::partition_folder(&topic.name, number)?).await?;
            }
        }
        Ok(())
    }

    /// Every commit that exists is whole, and every seal exists.
    async fn commits(&mut self, paths: &JournalPaths, index: &Index) -> Result<()> {
        let listed = list(self.store, &paths.commits, 0).await?.into_iter().map(|(number, _)| number);
        for number in listed.chain(index.seals.iter().copied()).collect::<BTreeSet<_>>() {
            let path = paths.commits.path(number);
            match self.store.get(&path).await {
                Err(Error::Missing { .. }) if !index.seals.contains(&number) => continue,
                bytes => self.note(bytes.and_then(|bytes| check_commit(&path, number, &bytes)))?,
            }
            self.report.commits += 1;
        }
        Ok(())
    }

    async fn partition(
        &mut self,
        paths: &JournalPaths,
        index: &mut Index,
        id: PartitionId,
        folder: &Path,
    ) -> Result<()> {
        let mut checked_end = Offset::MIN;
        let mut missing = None;
        'history: loop {
            let history = index.partitions.get(&id).cloned().unwrap_or_default();
            self.note(check_continuity(folder, &history))?;
            self.named.extend(history.files.iter().map(|file| file.path(folder)));
            for (at, extent) in history.extents().enumerate() {
                if extent.end <= checked_end {
                    continue;
                }
                let result = match (history.files.get(at), history.segments.get(at.wrapping_sub(history.files.len()))) {
                    (Some(file), _) => self.file(file.path(folder), file, checked_end).await,
                    (_, Some(segment)) => self.segment(Segment::new(*segment, index, paths)).await,
                    (None, None) => Ok(()),
                };
                if matches!(result, Err(Error::Missing { .. })) && missing.as_ref() != Some(&result) {
                    missing = Some(result);
                    *index = recover(self.store, paths).await?.0;
                    continue 'history;
                }
                self.note(result)?;
                checked_end = extent.end;
            }
            return Ok(());
        }
    }

    /// Records before `counted_end` were counted in the objects that this file has since replaced.
    async fn file(&mut self, path: Path, file: &FileEntry, counted_end: Offset) -> Result<()> {
        if self.store.size(&path).await?.is_some_and(|size| size != file.stored_bytes()) {
            return Err(Error::damaged(path, format!("it should have {} bytes", file.stored_bytes())));
        }
        let mut blocks = FileScan::open(self.store, self.workers, path.clone(), file).await?;
        let mut found = None::<Extent>;
        let mut rows = 0;
        let mut new_rows = 0;
        while let Some(block) = blocks.next().await? {
            let extent = block.extent()?;
            found = Some(found.map_or(extent, |earlier| earlier.then(extent)));
            rows += block.batch.num_rows() as u64;
            new_rows += (block.batch.num_rows() - block.row_at(counted_end)) as u64;
        }
        if (found, rows) != (Some(file.extent), file.rows) {
            return Err(Error::damaged(path, "it does not hold the records that the index says"));
        }
        self.report.parquet_files += 1;
        self.report.records += new_rows;
        Ok(())
    }

    async fn segment(&mut self, segment: Segment) -> Result<()> {
        let (path, entry) = (&segment.path, &segment.entry);
        let bytes = self.store.get_range(path, entry.span.range()).await?;
        entry.span.check(path, &bytes)?;
        if segment.decode(&bytes)?.extent()? != entry.extent {
            return Err(Error::damaged(path, "it does not hold the records that the index says"));
        }
        self.report.segments += 1;
        self.report.records += entry.extent.end.saturating_since(entry.extent.first) as u64;
        Ok(())
    }
}

fn check_commit(path: &Path, number: u64, bytes: &Bytes) -> Result<()> {
    let commit: Commit = envelope::decode(path, bytes)?;
    let start = envelope::length(path, bytes)?;
    let length = commit.segments.iter().fold(start, |length, segment| length.saturating_add(segment.span.length));
    if (commit.number, length) != (number, bytes.len() as u64) {
        return Err(Error::damaged(path, format!("it should be commit {number} and have {length} bytes")));
    }
    for segment in commit.segments {
        let span = Span { start: start.saturating_add(segment.span.start), ..segment.span };
        span.check(path, &span.within(0, bytes))?;
    }
    Ok(())
}

/// Every offset from the start to the end is stored once, unless a jump skipped it or compaction may have removed it.
fn check_continuity(folder: &Path, history: &History) -> Result<()> {
    let files = history.files.iter().map(|file| (file.extent.first, file.extent.end, file.rows));
    let segments = history.segments.iter().map(|segment| segment.extent);
    let segments = segments.map(|extent| (extent.first, extent.end, extent.end.saturating_since(extent.first) as u64));
    let mut previous_end = history.extents().next().map_or(history.start, |first| first.first.min(history.start));
    for (first, end, rows) in files.chain(segments).chain([(history.end, history.end, 0)]) {
        let overlap = |&(from, to): &(Offset, Offset)| (to.min(end) - from.max(previous_end)).max(0);
        let expected = end - previous_end - history.gaps.iter().map(overlap).sum::<i64>();
        let may_be_sparse = previous_end < history.sparse_end;
        if first < previous_end || rows as i64 > expected || (!may_be_sparse && (rows as i64) < expected) {
            return Err(Error::damaged(
                folder,
                format!("offsets {previous_end}..{end} hold {rows} records, not {expected}"),
            ));
        }
        previous_end = end;
    }
    Ok(())
}
