//! Reads the rows of a Parquet file that a filter picks. Row groups that its statistics rule out are never fetched.

use std::sync::Arc;

use futures::FutureExt;
use ids::Offset;
use object_store::path::Path;

use super::{Chunk, Cold, Stored};
use crate::Result;
use crate::layout::filter::RowFilter;
use crate::layout::parquet::{Footer, RowGroup};

/// A filter that picks few rows is bound by decoding, so some row groups are at work at once.
const GROUPS_AHEAD: usize = 3;

pub(crate) struct OpenFile {
    pub footer: Arc<Footer>,
    cold: Arc<Cold>,
    path: Path,
    following: Option<Stored>,
}

impl Cold {
    /// `None` unless the first of `stored` is a file.
    pub async fn open_file(self: &Arc<Self>, stored: Vec<Stored>) -> Result<Option<OpenFile>> {
        let mut stored = stored.into_iter();
        let Some(Stored::File(path, entry)) = stored.next() else { return Ok(None) };
        let footer = self.footer(&path, &entry).await?;
        Ok(Some(OpenFile { footer, cold: Arc::clone(self), path, following: stored.next() }))
    }
}

impl OpenFile {
    /// The picked rows of the first row group in the range that may have any, and where that group ends.
    pub async fn read_filtered(
        &self,
        from: Offset,
        until: Offset,
        filter: &Arc<dyn RowFilter>,
    ) -> Result<Option<(Chunk, Offset)>> {
        let groups = &self.footer.groups;
        let first = groups.partition_point(|group| group.extent.end <= from);
        let in_range = groups.iter().enumerate().skip(first).take_while(|(_, group)| group.extent.first < until);
        let mut candidates = in_range.filter(|(number, _)| filter.may_match(&self.footer.statistics(*number)));
        let Some((number, group)) = candidates.next() else { return Ok(None) };
        let chunk = self.chunk(number, group, filter);
        let ahead =
            candidates.take(GROUPS_AHEAD).map(|(number, group)| drop(self.chunk(number, group, filter))).count();
        if let Some(Stored::File(path, entry)) = &self.following
            && ahead < GROUPS_AHEAD
            && entry.extent.first < until
            && let Some(Ok(footer)) = self.cold.footer(path, entry).now_or_never()
            && Arc::ptr_eq(&footer.schema, &self.footer.schema)
        {
            let next = Self { footer, cold: Arc::clone(&self.cold), path: path.clone(), following: None };
            let groups = next.footer.groups.iter().enumerate().take(GROUPS_AHEAD - ahead);
            let wanted = groups.filter(|(number, _)| filter.may_match(&next.footer.statistics(*number)));
            wanted.for_each(|(number, group)| drop(next.chunk(number, group, filter)));
        }
        Ok(Some((chunk.await?, group.extent.end)))
    }

    fn chunk(
        &self,
        number: usize,
        group: &RowGroup,
        filter: &Arc<dyn RowFilter>,
    ) -> impl Future<Output = Result<Chunk>> + use<> {
        let cold = Arc::clone(&self.cold);
        let path = self.path.clone();
        let footer = Arc::clone(&self.footer);
        let filter = Arc::clone(filter);
        // No object lies under a file's name, so this key is no whole row group's.
        let (key, group) = (path.clone().join(filter.id().to_string()), *group);
        self.cold.chunks.get((key, group.span), move || {
            cold.load(path, group.span, move |_, bytes| {
                Ok(Chunk::of_row_group(footer.filter_row_group(number, bytes, &*filter)?, &group))
            })
        })
    }
}
