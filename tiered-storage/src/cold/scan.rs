//! Reads a whole Parquet file from the store, checked, one row group at a time and past every cache.

use std::sync::Arc;

use object_store::path::Path;

use crate::Result;
use crate::block::Block;
use crate::bucket::Store;
use crate::index::FileEntry;
use crate::layout::parquet::Footer;
use crate::workers::Workers;

pub(crate) struct FileScan<'a> {
    store: &'a Store,
    workers: &'a Workers,
    path: Path,
    footer: Arc<Footer>,
    next: usize,
}

impl<'a> FileScan<'a> {
    pub async fn open(store: &'a Store, workers: &'a Workers, path: Path, file: &FileEntry) -> Result<Self> {
        let (span, object) = (file.footer, path.to_string());
        let bytes = store.get_range(&path, span.range()).await?;
        let footer = workers.run(move || span.check(&object, &bytes).and_then(|()| Footer::decode(&object, &bytes)));
        Ok(Self { store, workers, path, footer: Arc::new(footer.await?), next: 0 })
    }

    /// Leaves out the row groups that end at or before `offset`.
    pub fn skip_to(&mut self, offset: i64) {
        self.next = self.footer.groups.partition_point(|group| group.extent.end <= offset);
    }

    pub async fn next(&mut self) -> Result<Option<Block>> {
        let (number, footer, path) = (self.next, Arc::clone(&self.footer), self.path.clone());
        let Some(span) = footer.groups.get(number).map(|group| group.span) else { return Ok(None) };
        self.next += 1;
        let bytes = self.store.get_range(&path, span.range()).await?;
        let decode = move || span.check(path, &bytes).and_then(|()| footer.decode_row_group(number, bytes));
        self.workers.run(decode).await.map(Some)
    }
}
