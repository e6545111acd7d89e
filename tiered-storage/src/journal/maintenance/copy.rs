//! Writes another log's records straight to Parquet, at the offsets that they had there.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use ids::Offset;

use super::partitions::MaintainedPartition;
use super::pass::Pass;
use super::rewrite::Rewrite;
use crate::block::Block;
use crate::index::{Edit, PartitionId};
use crate::journal::{Shared, Term};
use crate::layout::segment::{self, SchemaId};
use crate::{Error, Result};

/// It takes the place of maintenance, which would collect its files as orphans.
pub(in crate::journal) struct Copying {
    pass: Pass,
    open: Option<(MaintainedPartition, Rewrite)>,
}

fn schema_id(schema: &SchemaRef) -> Result<SchemaId> {
    Ok(SchemaId::of(segment::stream(Vec::new(), schema)?.get_ref()))
}

impl Copying {
    pub fn new(shared: Arc<Shared>, term: Arc<Term>) -> Self {
        Self { pass: Pass::new(shared, term), open: None }
    }

    /// Call once the topics are committed.
    pub async fn begin(&mut self) -> Result<()> {
        self.pass.begin().await
    }

    fn partition(&self, id: PartitionId) -> Result<MaintainedPartition> {
        let all = self.pass.partitions();
        let found = all.binary_search_by_key(&id, |partition| partition.id).ok().and_then(|place| all.get(place));
        found.cloned().ok_or_else(|| Error::refused("records are copied only to a topic that is committed"))
    }

    pub async fn push(&mut self, id: PartitionId, block: Block) -> Result<()> {
        let (partition, rewrite) = match self.open.take() {
            Some(open) => self.open.insert(open),
            None => {
                let partition = self.partition(id)?;
                let rewrite = Rewrite::new(&mut self.pass, &partition);
                self.open.insert((partition, rewrite))
            }
        };
        rewrite.push(schema_id(block.batch.schema_ref())?, block).await?;
        if let Some(end) = rewrite.written.last().map(|file| file.extent.end) {
            self.pass.edit(partition, Edit::Copied { files: std::mem::take(&mut rewrite.written), end }, &[]);
        }
        self.pass.flush_if_due("copy").await
    }

    pub async fn end(&mut self, id: PartitionId, end: Offset) -> Result<()> {
        let mut files = Vec::new();
        if let Some((_, mut rewrite)) = self.open.take() {
            rewrite.end_file().await?;
            files = rewrite.written;
        }
        self.pass.edit(&self.partition(id)?, Edit::Copied { files, end }, &[]);
        self.pass.flush_if_due("copy").await
    }

    /// The files that this drops are collected as orphans.
    pub fn restart(&mut self, id: PartitionId, start: Offset) -> Result<()> {
        let partition = self.partition(id)?;
        self.pass.edit(&partition, Edit::Copied { files: Vec::new(), end: start }, &[]);
        self.pass.edit(&partition, Edit::Trim { start }, &[]);
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.pass.flush("copy").await
    }
}
