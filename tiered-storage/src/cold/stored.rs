//! Where the index says that rows are, detached from it so that no lock is held while they are read.

use bytes::Bytes;
use object_store::path::Path;

use crate::Result;
use crate::block::{Block, Offsets, Target};
use crate::index::{History, Index, SegmentEntry};
use crate::layout::parquet::FileEntry;
use crate::layout::paths::JournalPaths;
use crate::layout::segment;

/// How far a read-ahead can see.
const FILES_AHEAD: usize = 1;
const SEGMENTS_AHEAD: usize = 16;

pub(crate) enum Stored {
    File(Path, FileEntry),
    Segment(Segment),
}

#[derive(Clone)]
pub(crate) struct Segment {
    pub path: Path,
    pub entry: SegmentEntry,
    schema: Bytes,
}

impl Stored {
    /// The first file or segment that reaches the target, and a few that follow it.
    pub fn from(target: Target, index: &Index, history: &History, paths: &JournalPaths, folder: &Path) -> Vec<Self> {
        let files = history.files.iter().skip(target.position(&history.files, |file| &file.extent));
        let mut stored: Vec<_> =
            files.take(1 + FILES_AHEAD).map(|file| Self::File(file.path(folder), file.clone())).collect();
        if stored.len() <= FILES_AHEAD {
            let skipped = if stored.is_empty() { target.position(&history.segments, |each| &each.extent) } else { 0 };
            let segments = history.segments.iter().skip(skipped).take(1 + SEGMENTS_AHEAD);
            stored.extend(segments.map(|entry| Self::Segment(Segment::new(*entry, index, paths))));
        }
        stored
    }
}

impl Segment {
    pub fn new(entry: SegmentEntry, index: &Index, paths: &JournalPaths) -> Self {
        let schema = index.schemas.get(&entry.schema).cloned().unwrap_or_default();
        Self { path: paths.commits.path(entry.commit), entry, schema }
    }

    /// The caller has checked `bytes` against their checksum.
    pub fn decode(&self, bytes: &[u8]) -> Result<Block> {
        let batch = segment::decode(&self.schema, bytes, self.entry.decoded_bytes)?;
        Ok(Block::new(batch, Offsets::Dense(self.entry.extent.first)))
    }
}
