//! Produce 0–13. Whatever `acks` asks for, a write is answered only once it is committed.
//!
//! Records come as a batch of format 2 or, in versions 0–2, as a message set of format 1.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::topic_changes::{committed_by, deadline};
use super::transactional::enlistment;
use super::{Answer, Api, Request};
use crate::backend::Topic;
use crate::broker::Broker;
use crate::clock;
use crate::connection::frame::{ConnectionError, Response};
use crate::connection::guard::Kind::{Blob, Structs, Text};
use crate::connection::guard::{Field, I16, I32, UUID, field};
use crate::net::access::Operation;
use crate::produce::{Commits, IN_FLIGHT_MAX, ProducedBatch, Settings, TopicError, Write};
use crate::records::message_set;
use crate::transaction::{Enlistment, Participant, Ticket};

const NULL_STRING: [u8; 2] = [0xff; 2];
/// What the batches of one request may come to.
const DECOMPRESSED_MAX_BYTES: usize = 64 << 20;
/// How many requests may hold decompressed records that the store has not yet taken.
static DECOMPRESSING: Semaphore = Semaphore::const_new(2);

/// From this version on a write adds its partition to its transaction.
const FIRST_VERSION_THAT_ADDS: i16 = 12;

const ID: Field = field("topic_id", UUID).since(13);
const TOPIC: &[Field] = &[
    field("name", Text).until(12),
    ID,
    field("partition_data", Structs(&[field("index", I32), field("records", Blob)])),
];

pub(super) const API: Api = Api {
    key: ApiKey::Produce,
    versions: 0..=13,
    layout: &[
        field("transactional_id", Text).since(3),
        field("acks", I16),
        field("timeout_ms", I32),
        field("topic_data", Structs(TOPIC)),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

/// Records for a partition that the client may write to.
struct Sent {
    /// Of its topic in the response, and of its partition within that.
    place: (usize, usize),
    topic: Arc<dyn Topic>,
    partition: u32,
    settings: Arc<Settings>,
    records: Bytes,
    is_message_set: bool,
}

async fn handle(broker: &Broker, mut request: Request) -> Answer {
    let body: ProduceRequest = match request.version {
        3.. => request.decode()?,
        _ => request.decode_from(Bytes::from([&NULL_STRING, &request.body[..]].concat()))?,
    };
    request.body = Bytes::new();
    let (acks, deadline) = (body.acks, deadline(body.timeout_ms));
    let transactional_id = body.transactional_id.clone().filter(|id| !id.is_empty());
    let (mut topics, sent) = address(broker, &request, body);
    let ticket = ticket(broker, &request, transactional_id.as_ref().map(|id| id.as_str()), &sent).await;
    let follows_refusals = request.session.refused_at.lock().is_some_and(|at| clock::since(at) < IN_FLIGHT_MAX);
    let commits = write(broker, sent, ticket, follows_refusals, &mut topics).await?;
    if acks == 0 {
        // The producer reads no response, so Kafka too reports an error by closing the connection.
        let refused = topics.iter().flat_map(|topic| &topic.partition_responses).find(|each| each.error_code != 0);
        return match refused.and_then(|each| ResponseError::try_from_code(each.error_code)) {
            Some(error) => Err(ConnectionError::UnacknowledgedProduce(error)),
            None => Ok(Response::default()),
        };
    }
    let committed = committed_by(commits, deadline);
    Ok(respond(&request, topics.clone())?.unless(async move {
        let refusal = committed.await.err()?;
        let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        partitions.filter(|each| each.error_code == 0).for_each(|each| refuse(each, &refusal));
        Some(respond(&request, topics))
    }))
}

fn refuse(answer: &mut PartitionProduceResponse, refusal: &TopicError) {
    (answer.error_code, answer.error_message) = (refusal.error.code(), refusal.message.clone());
    (answer.base_offset, answer.log_append_time_ms) = (-1, -1);
    let at_fault = |place: &i32| BatchIndexAndErrorMessage::default().with_batch_index(*place);
    answer.record_errors = refusal.records.iter().map(at_fault).collect();
}

/// The response, with the refusals that need no look at the records, and the records that are left.
fn address(broker: &Broker, request: &Request, body: ProduceRequest) -> (Vec<TopicProduceResponse>, Vec<Sent>) {
    let allowed = if (-1..=1).contains(&body.acks) { Ok(()) } else { Err(ResponseError::InvalidRequiredAcks) };
    let mut topics = Vec::with_capacity(body.topic_data.len());
    let mut sent = Vec::new();
    let mut seen = HashSet::new();
    for data in body.topic_data {
        let found = allowed.and_then(|()| match ID.is_in(request.version) {
            true => request.topic_by_id(broker, Operation::Write, data.topic_id),
            false => request.topic(broker, Operation::Write, &data.name),
        });
        let found = found.map(|topic| (Arc::new(broker.topics.settings(topic.as_ref())), topic));
        let mut answers = Vec::with_capacity(data.partition_data.len());
        for partition in data.partition_data {
            let mut answer = PartitionProduceResponse::default().with_index(partition.index);
            match found.clone().map(|(settings, topic)| (topic.partition(partition.index), settings, topic)) {
                Err(error) => refuse(&mut answer, &error.into()),
                Ok((None, ..)) => refuse(&mut answer, &TopicError::unknown_topic()),
                Ok((_, settings, _)) if settings.is_read_only => refuse(&mut answer, &TopicError::read_only()),
                Ok((.., topic)) if !seen.insert((topic.id(), partition.index)) => {
                    refuse(
                        &mut answer,
                        &TopicError::new(ResponseError::InvalidRequest, "The partition is named twice."),
                    );
                }
                Ok((Some(stored), settings, topic)) => {
                    answer.log_start_offset = stored.start_offset().0;
                    let (place, records) = ((topics.len(), answers.len()), partition.records.unwrap_or_default());
                    let is_message_set = request.version < 3 && message_set::is_message_set(&records);
                    sent.push(Sent {
                        place,
                        topic,
                        partition: partition.index as u32,
                        settings,
                        records,
                        is_message_set,
                    });
                }
            }
            answers.push(answer);
        }
        let answer = TopicProduceResponse::default().with_name(data.name).with_topic_id(data.topic_id);
        topics.push(answer.with_partition_responses(answers));
    }
    (topics, sent)
}

/// For the batches that are in a transaction. It is an error if there are none.
async fn ticket(
    broker: &Broker,
    request: &Request,
    id: Option<&str>,
    sent: &[Sent],
) -> Result<Arc<Ticket>, TopicError> {
    let producer_of = |sent: &Sent| ProducedBatch::transactional_producer(&sent.records);
    let producer = sent.iter().find_map(producer_of).ok_or(ResponseError::InvalidTxnState)?;
    let id = id.ok_or(ResponseError::TransactionalIdAuthorizationFailed)?;
    request.authorize_producer(id)?;
    let mut enlistment = Enlistment { adds: request.version >= FIRST_VERSION_THAT_ADDS, ..enlistment(id, producer) };
    for sent in sent.iter().filter(|sent| producer_of(sent) == Some(producer)) {
        let partition = sent.topic.partition(sent.partition as i32).ok_or_else(TopicError::unknown_topic)?;
        let participant = Participant::Topics(partition.journal().to_owned());
        if !enlistment.participants.contains(&participant) {
            enlistment.participants.push(participant);
        }
        enlistment.partitions.push((sent.topic.name().to_owned(), sent.partition as i32));
    }
    broker.ask_coordinator(id, &enlistment).await.map(Arc::new).map_err(|error| match error {
        ResponseError::ProducerFenced => ResponseError::InvalidProducerEpoch.into(),
        // Kafka's answer, which every producer retries.
        ResponseError::CoordinatorNotAvailable => {
            *request.session.refused_at.lock() = Some(clock::now());
            TopicError::new(ResponseError::NotEnoughReplicas, "The transaction's coordinator has not answered.")
        }
        error => error.into(),
    })
}

async fn write(
    broker: &Broker,
    sent: Vec<Sent>,
    ticket: Result<Arc<Ticket>, TopicError>,
    follows_refusals: bool,
    topics: &mut [TopicProduceResponse],
) -> Result<Commits, ConnectionError> {
    let (batches, _permit) = read_batches(sent).await?;
    let (mut places, mut writes) = (Vec::new(), Vec::new());
    for (Sent { place, topic, partition, .. }, batch) in batches {
        let answer = &mut topics[place.0].partition_responses[place.1];
        let ticket_for = |batch: &ProducedBatch| {
            let Some(producer) = batch.producer.filter(|_| batch.is_transactional) else { return Ok(None) };
            let ticket = ticket.clone()?;
            let is_its_own =
                (ticket.transaction.producer.id, ticket.transaction.producer.epoch) == (producer.id, producer.epoch);
            if is_its_own { Ok(Some(ticket)) } else { Err(TopicError::from(ResponseError::InvalidTxnState)) }
        };
        match batch.and_then(|batch| Ok((ticket_for(&batch)?, batch))) {
            Ok((ticket, batch)) => {
                answer.log_append_time_ms = batch.append_time_ms.unwrap_or(-1);
                places.push(place);
                writes.push(Write { topic, partition, batch, ticket, follows_refusals });
            }
            Err(refusal) => refuse(answer, &refusal),
        }
    }
    let mut commits = Commits::default();
    for (place, written) in places.into_iter().zip(broker.topics.write(writes, &mut commits).await) {
        let answer = &mut topics[place.0].partition_responses[place.1];
        match written {
            Ok(offset) => answer.base_offset = offset.0,
            Err(refusal) => refuse(answer, &refusal),
        }
    }
    Ok(commits)
}

type Batches = Vec<(Sent, Result<ProducedBatch, TopicError>)>;

async fn read_batches(sent: Vec<Sent>) -> Result<(Batches, Option<SemaphorePermit<'static>>), ConnectionError> {
    let is_compressed = sent.iter().any(|sent| sent.is_message_set || ProducedBatch::is_compressed(&sent.records));
    let permit = if is_compressed { DECOMPRESSING.acquire().await.ok() } else { None };
    let read = move || {
        let mut room_bytes = DECOMPRESSED_MAX_BYTES;
        let batches = sent.into_iter().map(|sent| {
            let batch = read_batch(&sent, &mut room_bytes);
            (sent, batch)
        });
        (batches.collect(), permit)
    };
    // A few bytes can take long to decompress, and this thread serves other connections.
    if is_compressed { Ok(tokio::task::spawn_blocking(read).await.map_err(std::io::Error::from)?) } else { Ok(read()) }
}

fn read_batch(sent: &Sent, room_bytes: &mut usize) -> Result<ProducedBatch, TopicError> {
    if !sent.is_message_set {
        return ProducedBatch::read(&sent.records, &sent.settings, room_bytes);
    }
    let malformed = || TopicError::new(ResponseError::InvalidRecord, "The message set is malformed or too large.");
    let batch = message_set::to_batch(&sent.records, room_bytes).ok_or_else(malformed)?;
    ProducedBatch::read(&batch, &sent.settings, room_bytes)
}

fn respond(request: &Request, topics: Vec<TopicProduceResponse>) -> Answer {
    if request.version >= 2 {
        return request.respond(&ProduceResponse::default().with_responses(topics));
    }
    let mut writer = request.writer();
    let out = &mut writer.fields;
    out.put_i32(topics.len() as i32);
    for topic in topics {
        super::put_string(out, Some(&topic.name));
        out.put_i32(topic.partition_responses.len() as i32);
        for partition in &topic.partition_responses {
            out.put_i32(partition.index);
            out.put_i16(partition.error_code);
            out.put_i64(partition.base_offset);
        }
    }
    if request.version == 1 {
        out.put_i32(0); // throttle time
    }
    writer.finish(None)
}
