//! Reads a whole Parquet file from the store, checked, one row group at a time and past every cache.

use std::sync::Arc;

use bytes::Bytes;
use ids::Offset;
use object_store::path::Path;

use crate::Result;
use crate::block::Block;
use crate::layout::Span;
use crate::layout::parquet::{FileEntry, Footer};
use crate::store::Store;
use crate::workers::Workers;

/// A file this small is fetched with one request.
const WHOLE_FILE_MAX_BYTES: u64 = 256 << 10;

pub(crate) struct FileScan<'a> {
    store: &'a Store,
    workers: &'a Workers,
    path: Path,
    whole: Option<Bytes>,
    footer: Arc<Footer>,
    next: usize,
}

impl<'a> FileScan<'a> {
    pub async fn open(store: &'a Store, workers: &'a Workers, path: Path, file: &FileEntry) -> Result<Self> {
        let (span, object) = (file.footer, path.to_string());
        let small = file.stored_bytes() <= WHOLE_FILE_MAX_BYTES;
        let whole = if small { Some(store.get_range(&path, 0..file.stored_bytes()).await?) } else { None };
        let bytes = read(store, &path, whole.as_ref(), span).await?;
        let footer = workers.run(move || span.check(&object, &bytes).and_then(|()| Footer::decode(&object, &bytes)));
        Ok(Self { store, workers, path, whole, footer: Arc::new(footer.await?), next: 0 })
    }

    /// Leaves out the row groups that end at or before `offset`.
    pub fn skip_to(&mut self, offset: Offset) {
        self.next = self.footer.groups.partition_point(|group| group.extent.end <= offset);
    }

    pub async fn next(&mut self) -> Result<Option<Block>> {
        let number = self.next;
        let footer = Arc::clone(&self.footer);
        let path = self.path.clone();
        let Some(span) = footer.groups.get(number).map(|group| group.span) else { return Ok(None) };
        self.next += 1;
        let bytes = read(self.store, &path, self.whole.as_ref(), span).await?;
        let decode = move || span.check(path, &bytes).and_then(|()| footer.decode_row_group(number, bytes));
        self.workers.run(decode).await.map(Some)
    }
}

async fn read(store: &Store, path: &Path, whole: Option<&Bytes>, span: Span) -> Result<Bytes> {
    match whole {
        Some(whole) => Ok(span.within(0, whole)),
        None => store.get_range(path, span.range()).await,
    }
}
