//! Fills a journal with the history of another log, before anything is appended to it.

use std::sync::Arc;

use bytes::Bytes;
use ids::Offset;

use super::maintenance::Copying;
use super::{Alteration, Append, Journal, NewTopic, Partition, Writer};
use crate::block::Block;
use crate::{Error, Result};

/// Dropping it loses what is not yet committed, and nothing else: each partition then ends at an earlier record.
pub struct Copier {
    writer: Writer,
    copying: Copying,
    /// The partition that is being copied, and the offset after its last record so far.
    open: Option<(Partition, Offset)>,
}

impl Copier {
    /// The journal must have served no row past its last commit.
    pub async fn new(mut writer: Writer) -> Result<Self> {
        writer.pass_horizon();
        let (shared, term) = writer.end_maintenance().await?;
        Ok(Self { writer, copying: Copying::new(shared, term), open: None })
    }

    /// Readers see what [`Self::commit`] has returned for.
    pub fn journal(&self) -> Journal {
        self.writer.journal()
    }

    /// Creates these topics, or gives them as many partitions, together with some checkpoint keys.
    pub async fn prepare(&mut self, topics: Vec<NewTopic>, state: Vec<(String, Option<Bytes>)>) -> Result<()> {
        for NewTopic { name, partitions, .. } in &topics {
            if self.writer.topic(name).is_some_and(|topic| topic.partition_count() < *partitions) {
                self.writer.alter(name, Alteration::Grow { partitions: *partitions }, Vec::new())?;
            }
        }
        self.writer.append(Append { topics, state, decision: true, ..Append::default() }).await?;
        self.writer.committed().await?;
        self.copying.begin().await
    }

    /// Makes `partition` the one that is copied to, and returns where it goes on.
    pub fn begin(&mut self, partition: Partition) -> Result<Offset> {
        let end = partition.next_offset();
        if self.open.is_some() || end > partition.copied_end().max(partition.start_offset()) {
            return Err(Error::refused("records are copied to one partition at a time, before any is appended"));
        }
        self.open = Some((partition, end));
        Ok(end)
    }

    pub async fn push(&mut self, block: Block) -> Result<()> {
        let open = self.open.as_mut().filter(|(_, next)| block.batch.num_rows() > 0 && block.first_offset() >= *next);
        let (partition, next) =
            open.ok_or_else(|| Error::refused("copied records come in the order of their offsets"))?;
        *next = block.last_offset().saturating_add(1);
        self.copying.push(partition.live.id, block).await
    }

    /// Ends the partition there, or after its last record.
    pub async fn end(&mut self, end: Offset) -> Result<()> {
        match self.open.take().map(|(partition, next)| (partition, next.max(end))) {
            Some((partition, end)) if end > partition.next_offset() => self.copying.end(partition.live.id, end).await,
            _ => Ok(()),
        }
    }

    /// Drops all that a partition has, and has it go on at a later offset.
    pub async fn restart(&mut self, partition: &Partition, start: Offset) -> Result<()> {
        self.copying.restart(partition.live.id, start.max(partition.next_offset()))?;
        self.commit().await
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.copying.flush().await?;
        let shared = Arc::clone(&self.journal().shared);
        let index = shared.index.read();
        for partition in shared.topics.read().values().flat_map(|topic| &topic.partitions) {
            index.partitions.get(&partition.id).inspect(|history| partition.adopt(history));
        }
        Ok(())
    }

    /// The last commit has these checkpoint keys.
    pub async fn close(mut self, state: Vec<(String, Option<Bytes>)>) -> Result<()> {
        self.commit().await?;
        self.writer.append(Append { state, decision: true, ..Append::default() }).await?;
        self.writer.close().await
    }
}
