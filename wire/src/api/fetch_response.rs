//! The response to Fetch. It is encoded here because `kafka-protocol` would copy every batch.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use ids::{Epoch, NodeId, Offset};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use uuid::Uuid;

use super::partition::check_epoch;
use super::{Answer, Request, broker_id, error_code, is_flexible};
use crate::backend::{Isolation, Partition};
use crate::connection::frame::ResponseWriter;
use crate::connection::memory_budget::Reservation;
use crate::fetch::sessions::SessionFetch;
use crate::records::batch::Batch;
use crate::strings::put_compact_length;

pub(super) struct FetchedTopic {
    pub name: TopicName,
    pub id: Uuid,
    /// How many of the fetch's partitions, in order, are this topic's.
    pub partition_count: usize,
}

pub(super) struct FetchedPartition {
    pub index: i32,
    pub source: Option<Arc<dyn Partition>>,
    pub client_epoch: Epoch,
    pub error: Option<ResponseError>,
    /// Where the client is sent, in place of records.
    pub replica: Option<NodeId>,
    pub next_offset: Offset,
    pub room_bytes: usize,
    pub batches: Vec<Bytes>,
    /// It passes what follows the batches, as far as that is known to hold no record.
    pub marker: Option<Batch>,
    pub isolation: Isolation,
    /// The producer and the first offset of each aborted transaction that has records among the batches.
    pub aborted: Vec<(i64, Offset)>,
    /// The producers of those whose marker is not among them.
    pub aborting: HashSet<i64>,
}

struct Outcome {
    index: i32,
    error: Option<ResponseError>,
    replica: Option<NodeId>,
    start_offset: Offset,
    end_offset: Offset,
    stable_offset: Offset,
    aborted: Vec<(i64, Offset)>,
    batches: Vec<Bytes>,
}

impl FetchedPartition {
    pub fn is_behind(&self) -> bool {
        let Some(source) = &self.source else { return false };
        source
            .high_watermark()
            .ok()
            .flatten()
            .is_none_or(|end| self.next_offset < self.isolation.limit(source.as_ref(), end))
    }

    pub fn is_in_history(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.is_history(self.next_offset))
    }

    /// Where the next read starts.
    pub fn read_offset(&self) -> Offset {
        self.marker.as_ref().map_or(self.next_offset, Batch::next_offset)
    }

    /// A client drops all of a producer's records up to its next marker. So none may follow whose abort's marker has been
    /// removed meanwhile.
    pub fn can_tell_apart(&self, batch: &Batch) -> bool {
        let Some(producer) = batch.transactional_producer().filter(|id| self.aborting.contains(id)) else {
            return true;
        };
        batch
            .aborted_from
            .is_some_and(|first| self.aborted.iter().rfind(|(id, _)| *id == producer) == Some(&(producer, first)))
    }

    pub fn push(&mut self, batch: Batch) {
        match (batch.transactional_producer(), batch.aborted_from) {
            (Some(producer), _) if batch.is_control() => drop(self.aborting.remove(&producer)),
            (Some(producer), Some(first)) if self.aborting.insert(producer) => self.aborted.push((producer, first)),
            _ => {}
        }
        self.marker = None;
        self.next_offset = batch.next_offset();
        self.room_bytes = self.room_bytes.saturating_sub(batch.size_bytes());
        self.batches.push(batch.bytes);
    }

    fn conclude(mut self) -> Outcome {
        // The leader may have changed during the wait. librdkafka is then checking its position against the old
        // epoch's end, and would take records past that end for a truncated log and step back.
        if let Some(Err(fenced)) = self.source.as_deref().map(|source| check_epoch(source, self.client_epoch)) {
            (self.error, self.replica, self.batches) = (Some(fenced), None, Vec::new());
        }
        let source = self.source.filter(|_| self.error.is_none());
        // Read after the batches, so that it covers them.
        let high_watermark = source.as_ref().map_or(Ok(None), |source| source.high_watermark());
        let end_error = high_watermark.err().filter(|_| self.batches.is_empty());
        // The client may have read further on another broker.
        let end = high_watermark.ok().flatten().filter(|end| *end >= self.next_offset);
        let stable = source.as_deref().zip(end).map(|(source, end)| Isolation::Committed.limit(source, end));
        self.aborted.sort_unstable_by_key(|(_, first)| *first);
        Outcome {
            index: self.index,
            error: self.error.or(end_error.map(ResponseError::from)),
            replica: self.replica,
            start_offset: source.map_or(Offset::UNKNOWN, |source| source.start_offset()),
            end_offset: end.unwrap_or(Offset::UNKNOWN),
            stable_offset: stable.unwrap_or(Offset::UNKNOWN),
            aborted: self.aborted,
            batches: self.batches,
        }
    }
}

pub(super) fn write(
    request: &Request,
    fetched: Result<(Vec<FetchedTopic>, Vec<FetchedPartition>), ResponseError>,
    session: Option<SessionFetch>,
    reservation: Option<Reservation>,
) -> Answer {
    let version = request.version;
    let mut encoder = Encoder { out: request.writer(), version, is_flexible: is_flexible(request.key, version) };
    encoder.out.fields.put_i32(0); // throttle time
    if version >= 7 {
        encoder.out.fields.put_i16(error_code(&fetched));
        encoder.out.fields.put_i32(session.as_ref().map_or(0, |session| session.id));
    }
    let (topics, partitions) = fetched.unwrap_or_default();
    let mut partitions = partitions.into_iter();
    let mut told = Vec::with_capacity(topics.len());
    for topic in topics {
        let mut outcomes: Vec<_> =
            partitions.by_ref().take(topic.partition_count).map(FetchedPartition::conclude).collect();
        if let Some(session) = &session {
            let name: Arc<str> = topic.name.as_str().into();
            outcomes.retain(|outcome| {
                let is_plain = outcome.error.is_none() && outcome.replica.is_none();
                let bounds = is_plain.then_some((outcome.start_offset, outcome.end_offset));
                session.tells(&(name.clone(), topic.id, outcome.index), bounds, !outcome.batches.is_empty())
            });
        }
        if !outcomes.is_empty() {
            told.push((topic, outcomes));
        }
    }
    encoder.length(told.len());
    for (topic, outcomes) in told {
        encoder.topic(&topic);
        encoder.length(outcomes.len());
        outcomes.into_iter().for_each(|outcome| encoder.partition(outcome));
        encoder.end_struct();
    }
    encoder.end_struct();
    encoder.out.finish(reservation)
}

struct Encoder {
    out: ResponseWriter,
    version: i16,
    is_flexible: bool,
}

impl Encoder {
    fn topic(&mut self, topic: &FetchedTopic) {
        if self.version >= 13 {
            self.out.fields.put_slice(topic.id.as_bytes());
        } else {
            if self.is_flexible {
                self.length(topic.name.len());
            } else {
                self.out.fields.put_i16(topic.name.len() as i16);
            }
            self.out.fields.put_slice(topic.name.as_bytes());
        }
    }

    fn partition(&mut self, partition: Outcome) {
        let error = match partition.error {
            // Clients this old do not know the code, and would not retry.
            Some(ResponseError::KafkaStorageError) if self.version <= 5 => Some(ResponseError::NotLeaderOrFollower),
            other => other,
        };
        self.out.fields.put_i32(partition.index);
        self.out.fields.put_i16(error.map_or(0, |error| error.code()));
        self.out.fields.put_i64(partition.end_offset.0); // high watermark
        if self.version >= 4 {
            self.out.fields.put_i64(partition.stable_offset.0);
        }
        if self.version >= 5 {
            self.out.fields.put_i64(partition.start_offset.0);
        }
        if self.version >= 4 {
            self.length(partition.aborted.len());
            for (producer, first) in partition.aborted {
                self.out.fields.put_i64(producer);
                self.out.fields.put_i64(first.0);
                self.end_struct();
            }
        }
        if self.version >= 11 {
            self.out.fields.put_i32(broker_id(partition.replica).0);
        }
        // No records are a length of 0: librdkafka rejects null.
        self.length(partition.batches.iter().map(Bytes::len).sum());
        partition.batches.into_iter().for_each(|batch| self.out.share(batch));
        self.end_struct();
    }

    fn length(&mut self, length: usize) {
        if self.is_flexible {
            put_compact_length(&mut self.out.fields, length);
        } else {
            self.out.fields.put_i32(length as i32);
        }
    }

    fn end_struct(&mut self) {
        if self.is_flexible {
            self.out.fields.put_u8(0); // no tagged fields
        }
    }
}
