//! What the APIs that address partitions have in common: finding one, and how its errors look to a client.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use ids::Epoch;
use kafka_protocol::ResponseError;
use tokio::time::{Instant, timeout_at};

use super::authorize::FoundTopic;
use crate::backend::{Partition, PartitionError};

/// How long a request with no wait of its own is held for an answer, before it gets a retriable error.
pub(super) const LOOKUP_WAIT: Duration = Duration::from_secs(5);

/// The partition, if it exists and the client's idea of its leader epoch is current or absent.
pub(super) fn led_partition(
    topic: &FoundTopic,
    index: i32,
    client_epoch: Epoch,
) -> Result<Arc<dyn Partition>, ResponseError> {
    let partition = topic.clone()?.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)?;
    check_epoch(partition.as_ref(), client_epoch).map(|()| partition)
}

pub(super) fn check_epoch(partition: &dyn Partition, client_epoch: Epoch) -> Result<(), ResponseError> {
    match client_epoch.cmp(&partition.leader_epoch()) {
        Ordering::Less if client_epoch.is_known() => Err(ResponseError::FencedLeaderEpoch),
        // To a partition without an epoch, librdkafka sends 0, and other clients the last that they knew.
        Ordering::Greater if partition.leader_epoch().is_known() => Err(ResponseError::UnknownLeaderEpoch),
        Ordering::Less | Ordering::Equal | Ordering::Greater => Ok(()),
    }
}

pub(super) async fn look_up<T>(
    deadline: Instant,
    lookup: impl Future<Output = Result<T, PartitionError>>,
) -> Result<T, ResponseError> {
    Ok(timeout_at(deadline, lookup).await.unwrap_or(Err(PartitionError::Unavailable))?)
}
