//! When, and in which form, a fetch is given a marker, which carries its client over offsets that hold no record.
//!
//! A view's base may move all the time while the view has nothing. So a marker goes with a response that is due
//! anyway, and by itself only after most of the fetch's wait: it costs about what an idle partition does.

use std::time::Duration;

use kafka_protocol::messages::FetchRequest;

use super::Request;
use super::fetch_response::FetchedPartition;
use crate::records::batch::Batch;

/// Lag drains this soon, however long a client is willing to wait.
const HOLD_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MarkerForm {
    /// The old message format has none.
    None,
    /// A transaction's marker, at the last offset that is passed.
    Plain,
    /// See [`Batch::with_record_before`]. sarama moves only one offset for it.
    Hidden,
}

impl MarkerForm {
    /// kafka-python up to 2.0, and kafka-go's `Reader` and `Conn`, hand a marker's record to the application.
    pub fn of(request: &Request, body: &FetchRequest) -> Self {
        // kafka-go asks for one partition, and gives one size for that and for the response. Its name is configurable.
        let mut partitions = body.topics.iter().flat_map(|topic| &topic.partitions);
        match request.version {
            ..4 => Self::None,
            4 if !request.client_id.starts_with(b"sarama") => Self::Hidden,
            5 | 10 if partitions.next().is_some_and(|first| first.partition_max_bytes == body.max_bytes) => {
                if partitions.next().is_none() {
                    Self::Hidden
                } else {
                    Self::Plain
                }
            }
            _ => Self::Plain,
        }
    }

    /// How long a fetch that has only markers goes on waiting for records. kafka-go ignores one that comes at the
    /// very end of its wait.
    pub fn hold(self, wait: Duration) -> Duration {
        if self == Self::None { wait } else { HOLD_MAX.min(wait - wait / 4) }
    }

    /// A client that would show a marker also ignores the list of aborted transactions, so it is carried over both.
    pub fn in_place_of(self, batch: Batch) -> Batch {
        let is_hidden = self != Self::Plain && !batch.is_marker && (batch.is_control() || batch.aborted_from.is_some());
        if is_hidden { batch.passed_over() } else { batch }
    }

    /// The partition's marker, if it has one that its client can take.
    pub fn take_from(self, partition: &mut FetchedPartition) -> Option<Batch> {
        let marker = partition.marker.take().filter(|_| partition.error.is_none())?;
        match self {
            Self::Plain => Some(marker),
            Self::Hidden if partition.batches.is_empty() => Some(marker.with_record_before(partition.next_offset)),
            Self::Hidden | Self::None => None,
        }
    }
}
