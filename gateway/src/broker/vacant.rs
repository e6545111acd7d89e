//! A partition of a view whose shard has gone. It keeps its number and has no records, so consumers wait at it.

use std::sync::Arc;

use futures::future::{self, BoxFuture};
use ids::{Epoch, NodeId, Offset};
use wire::{Batch, EpochEnd, FoundOffset, Leadership, OffsetQuery, Partition, PartitionError};

/// It is led by the node that leads this other partition.
pub struct VacantPartition(pub Arc<dyn Partition>);

impl Partition for VacantPartition {
    fn leader_epoch(&self) -> Epoch {
        Epoch::UNKNOWN
    }

    fn leadership(&self) -> Leadership {
        Leadership { epoch: Epoch::UNKNOWN, ..self.0.leadership() }
    }

    fn journal(&self) -> &str {
        self.0.journal()
    }

    fn followers(&self) -> Vec<NodeId> {
        self.0.followers()
    }

    fn start_offset(&self) -> Offset {
        Offset::ZERO
    }

    fn stored_bytes(&self) -> u64 {
        0
    }

    fn is_history(&self, _: Offset) -> bool {
        false
    }

    fn high_watermark(&self) -> Result<Option<Offset>, PartitionError> {
        Ok(Some(Offset::ZERO))
    }

    /// No offset is out of range, so a group keeps its place in case the shard returns.
    fn read(&self, _: Offset) -> BoxFuture<'_, Result<Batch, PartitionError>> {
        Box::pin(future::pending())
    }

    fn find_offset(&self, query: OffsetQuery) -> BoxFuture<'_, Result<Option<FoundOffset>, PartitionError>> {
        let bound = FoundOffset { offset: Offset::ZERO, timestamp_ms: None, leader_epoch: Epoch::UNKNOWN };
        Box::pin(future::ok(matches!(query, OffsetQuery::Start | OffsetQuery::End).then_some(bound)))
    }

    fn end_of_epoch(&self, leader_epoch: Epoch) -> BoxFuture<'_, Result<Option<EpochEnd>, PartitionError>> {
        Box::pin(future::ok(Some(EpochEnd { leader_epoch, end_offset: Offset::MAX })))
    }
}
