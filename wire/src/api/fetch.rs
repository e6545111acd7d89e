//! Fetch 2–17. Older versions would need the message format from before Kafka 0.10.
//!
//! Every partition has one read in flight. A read that completes adds its batch and starts the next, and the fetch is
//! answered as soon as it has `min_bytes` and no read is ready. So a long poll is woken by the data itself, and a
//! partition in slow storage holds back neither the others nor the deadline.
//!
//! A fetch costs in proportion to its partitions. So one of many lingers for those that have records, or a client
//! that is behind in all of them would need a fetch for every few.

use std::collections::HashSet;

use std::time::Duration;

use bytes::Bytes;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use ids::{Epoch, Offset};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchTopic;
use kafka_protocol::messages::{ApiKey, FetchRequest};
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep_until};

use super::fetch_markers::MarkerForm;
use super::fetch_response::{self, FetchedPartition, FetchedTopic};
use super::partition::led_partition;
use super::read_replica::ReadReplicas;
use super::{Answer, Api, Request};
use crate::backend::{Isolation, PartitionError};
use crate::broker::Broker;
use crate::clock;
use crate::connection::guard::Kind::{Struct, Structs, Text, Values};
use crate::connection::guard::{Field, I8, I32, I64, UUID, field};
use crate::connection::memory_budget::{MemoryBudget, Reservation};
use crate::net::access::Operation;
use crate::net::quota::Quota;
use crate::records::batch::Batch;
use crate::records::codec::Codec;
use crate::records::message_set;

/// The most record bytes in a response, whatever the client allows, unless its first batch alone is larger.
pub(super) const RESPONSE_MAX_BYTES: usize = 8 << 20;
/// A client that asks not to wait still expects the records that exist, and preparing them takes a moment.
const WAIT_FOR_EXISTING_MIN: Duration = Duration::from_millis(50);
const PARTITIONS_PER_MS_OF_LINGER: usize = 25;

const PARTITION: &[Field] = &[
    field("partition", I32),
    field("current_leader_epoch", I32).since(9),
    field("fetch_offset", I64),
    field("last_fetched_epoch", I32).since(12),
    field("log_start_offset", I64).since(5),
    field("partition_max_bytes", I32),
    field("replica_directory_id", UUID).since(17).tagged(0),
    field("high_watermark", I64).since(18).tagged(1),
];
const NAME: Field = field("topic", Text).until(12);
const ID: Field = field("topic_id", UUID).since(13);

pub(super) const API: Api = Api {
    key: ApiKey::Fetch,
    versions: 2..=17,
    layout: &[
        field("replica_id", I32).until(14),
        field("max_wait_ms", I32),
        field("min_bytes", I32),
        field("max_bytes", I32).since(3),
        field("isolation_level", I8).since(4),
        field("session_id", I32).since(7),
        field("session_epoch", I32).since(7),
        field("topics", Structs(&[NAME, ID, field("partitions", Structs(PARTITION))])),
        field("forgotten_topics_data", Structs(&[NAME, ID, field("partitions", Values(&I32))])).since(7),
        field("rack_id", Text).since(11),
        field("cluster_id", Text).since(12).tagged(0),
        field("replica_state", Struct(&[field("replica_id", I32), field("replica_epoch", I64)])).since(15).tagged(1),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let mut body: FetchRequest = request.decode_from(as_version_4(&request))?;
    let marker_form = MarkerForm::of(&request, &body);
    let isolation = Isolation::of_level(body.isolation_level);
    let session = match broker.fetch_sessions.enter(&mut body, request.principal.name(), ID.is_in(request.version)) {
        Ok(session) => session,
        Err(error) => return fetch_response::write(&request, Err(error), None, None),
    };
    let (topics, mut partitions) = resolve(broker, body.topics, &body.rack_id, isolation, &request);
    let mut wait = Duration::from_millis(body.max_wait_ms.try_into().unwrap_or(0));
    let mut min_bytes = size(body.min_bytes);
    if (wait < WAIT_FOR_EXISTING_MIN || min_bytes == 0) && partitions.iter().any(FetchedPartition::is_behind) {
        min_bytes = if wait.is_zero() { 1 } else { min_bytes.max(1) };
        wait = wait.max(WAIT_FOR_EXISTING_MIN);
    }
    let quota_bytes = request.principal.quota.as_deref().map_or(usize::MAX, Quota::burst_bytes);
    let mut delayed = DelayedFetch {
        memory: &broker.fetch_memory,
        deadline: clock::now() + wait,
        min_bytes,
        max_bytes: size(body.max_bytes).min(RESPONSE_MAX_BYTES).min(quota_bytes),
        gathered_bytes: 0,
        reservation: None,
        marker_form,
        markers_at: clock::now() + marker_form.hold(wait),
        version: request.version,
        is_due: partitions.iter().any(|partition| partition.error.is_some() || partition.replica.is_some()),
    };
    let has_history = partitions.iter().any(FetchedPartition::is_in_history);
    if has_history {
        broker.replay_throttle.wait(wait / 2).await;
    }
    delayed.run(&mut partitions).await;
    match delayed.gathered_bytes {
        0 => {}
        bytes if has_history => broker.replay_throttle.served_history(bytes),
        _ => broker.replay_throttle.served_tail(),
    }
    delayed.add_markers(&mut partitions);
    let mut response = fetch_response::write(&request, Ok((topics, partitions)), session, delayed.reservation)?;
    response.has_history = has_history;
    Ok(response)
}

/// Adds the fields that versions 2 and 3 lack: no limit on the response, and an isolation level.
fn as_version_4(request: &Request) -> Bytes {
    let (at, added): (_, &[u8]) = match request.version {
        2 => (12, &[0x7f, 0xff, 0xff, 0xff, 0]),
        3 => (16, &[0]),
        _ => return request.body.clone(),
    };
    let (before, after) = request.body.split_at_checked(at).unwrap_or_default();
    [before, added, after].concat().into()
}

fn size(bytes: i32) -> usize {
    bytes.try_into().unwrap_or(0)
}

fn resolve(
    broker: &Broker,
    asked: Vec<FetchTopic>,
    rack: &str,
    isolation: Isolation,
    request: &Request,
) -> (Vec<FetchedTopic>, Vec<FetchedPartition>) {
    let mut topics = Vec::with_capacity(asked.len());
    let mut partitions = Vec::with_capacity(asked.iter().map(|topic| topic.partitions.len()).sum());
    let mut seen = HashSet::new();
    let replicas = ReadReplicas::new(broker, request, rack);
    let is_by_id = ID.is_in(request.version);
    for FetchTopic { topic: name, topic_id: id, partitions: wanted, .. } in asked {
        let topic = if is_by_id {
            request.topic_by_id(broker, Operation::Read, id)
        } else {
            request.topic(broker, Operation::Read, &name)
        };
        let before = partitions.len();
        for wanted in wanted {
            let found = match &topic {
                Ok(topic) if !seen.insert((topic.id(), wanted.partition)) => continue,
                Ok(_) if broker.has_left() => Err(ResponseError::NotLeaderOrFollower),
                _ => led_partition(&topic, wanted.partition, Epoch(wanted.current_leader_epoch)),
            };
            let replica = match (&replicas, &topic, &found) {
                (Some(replicas), Ok(topic), Ok(partition)) => replicas.prefer(topic.id(), &wanted, partition.as_ref()),
                _ => None,
            };
            partitions.push(FetchedPartition {
                replica,
                index: wanted.partition,
                error: found.as_ref().err().copied(),
                source: found.ok(),
                client_epoch: Epoch(wanted.current_leader_epoch),
                next_offset: Offset(wanted.fetch_offset),
                room_bytes: size(wanted.partition_max_bytes),
                batches: Vec::new(),
                marker: None,
                isolation,
                aborted: Vec::new(),
                aborting: HashSet::new(),
            });
        }
        topics.push(FetchedTopic { name, id, partition_count: partitions.len() - before });
    }
    (topics, partitions)
}

struct DelayedFetch<'a> {
    memory: &'a MemoryBudget,
    deadline: Instant,
    min_bytes: usize,
    max_bytes: usize,
    gathered_bytes: usize,
    reservation: Option<Reservation>,
    marker_form: MarkerForm,
    /// When a fetch that has markers and no records is answered.
    markers_at: Instant,
    version: i16,
    /// There is an error or a replica to report, or a batch that did not fit: waiting would bring nothing.
    is_due: bool,
}

impl DelayedFetch<'_> {
    async fn run(&mut self, partitions: &mut [FetchedPartition]) {
        let mut reads: FuturesUnordered<_> = partitions
            .iter()
            .enumerate()
            .filter(|(_, partition)| partition.replica.is_none())
            .filter_map(|(place, partition)| read(place, partition))
            .collect();
        let linger = Duration::from_millis((partitions.len() / PARTITIONS_PER_MS_OF_LINGER) as u64);
        let lingers_until = self.deadline.min(clock::now() + linger);
        let mut awaited: HashSet<_> =
            (0..partitions.len()).filter(|place| !linger.is_zero() && partitions[*place].is_behind()).collect();
        let mut has_marker = false;
        loop {
            let has_enough = self.gathered_bytes >= self.min_bytes;
            let waits_until = if has_marker && self.gathered_bytes == 0 { self.markers_at } else { self.deadline };
            // Unconstrained, or the runtime's fairness would make a ready read look like one that has to wait.
            let (place, outcome) = match unconstrained(reads.next()).now_or_never().flatten() {
                Some(ready) => ready,
                None if self.is_due || has_enough && awaited.is_empty() => return,
                None => tokio::select! {
                    biased;
                    Some(ready) = reads.next() => ready,
                    () = sleep_until(if has_enough { lingers_until } else { waits_until }) => return,
                    () = self.memory.wanted(), if self.reservation.is_some() => return,
                },
            };
            awaited.remove(&place);
            let partition = &mut partitions[place];
            match outcome.and_then(|batch| self.readable(batch, partition.next_offset)) {
                Ok(batch) if batch.is_marker => {
                    (partition.marker, has_marker) = (Some(batch), true);
                    // While a base grows fast, its view's next read may always be ready.
                    if has_enough || clock::now() >= waits_until {
                        continue;
                    }
                }
                Ok(batch) if self.admit(partition, &batch) => partition.push(batch),
                Ok(batch) if self.gathered_bytes + batch.size_bytes() > self.max_bytes => return,
                stopped => {
                    // After some records, an error waits for the client's next fetch.
                    partition.error = stopped.err().filter(|_| partition.batches.is_empty()).map(ResponseError::from);
                    self.is_due = true;
                    continue;
                }
            }
            reads.extend(read(place, partition));
        }
    }

    fn add_markers(&mut self, partitions: &mut [FetchedPartition]) {
        for partition in partitions {
            if let Some(marker) = self.marker_form.take_from(partition).filter(|marker| self.admit(partition, marker)) {
                partition.push(marker);
            }
        }
    }

    /// The batch in a form that a client of this version can read.
    fn readable(&self, batch: Batch, offset: Offset) -> Result<Batch, PartitionError> {
        let batch = self.marker_form.in_place_of(batch);
        let converted = match self.version {
            ..4 if !batch.is_marker => message_set::from_batch(batch, offset),
            ..10 if batch.codec() == Some(Codec::Zstd) => batch.decompressed().ok(),
            _ => Some(batch),
        };
        converted.ok_or(PartitionError::Unreadable)
    }

    /// Makes room for a batch, if the limits allow. The first is exempt, so that a large record cannot block a client.
    fn admit(&mut self, partition: &FetchedPartition, batch: &Batch) -> bool {
        let bytes = batch.size_bytes();
        let is_admitted = match &mut self.reservation {
            None => {
                self.reservation = Some(self.memory.reserve_or_overdraw(bytes));
                true
            }
            Some(reservation) => {
                // librdkafka would deliver twice the records that two batches of one response share.
                let overlaps = !partition.batches.is_empty() && batch.first_offset() < partition.next_offset;
                let fits = bytes <= partition.room_bytes && self.gathered_bytes + bytes <= self.max_bytes;
                !overlaps && fits && partition.can_tell_apart(batch) && self.memory.try_extend(reservation, bytes)
            }
        };
        if is_admitted {
            self.gathered_bytes += bytes;
        }
        is_admitted
    }
}

fn read(
    place: usize,
    partition: &FetchedPartition,
) -> Option<impl Future<Output = (usize, Result<Batch, PartitionError>)> + use<>> {
    let source = partition.source.clone()?;
    let (isolation, offset) = (partition.isolation, partition.read_offset());
    Some(async move { (place, isolation.read(source.as_ref(), offset).await) })
}
