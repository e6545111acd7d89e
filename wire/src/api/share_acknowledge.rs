//! ShareAcknowledge 1–2, and what ShareFetch has in common with it. Acknowledgements are durable when they are answered.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};
use ids::Offset;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_acknowledge_response::{
    LeaderIdAndEpoch, PartitionData, ShareAcknowledgeTopicResponse,
};
use kafka_protocol::messages::{ApiKey, GroupId, ShareAcknowledgeRequest, ShareAcknowledgeResponse};
use kafka_protocol::protocol::{Encodable, StrBytes};
use uuid::Uuid;

use super::{Answer, Api, Request, error_code};
use crate::broker::Broker;
use crate::calls::{Acknowledge, Acknowledgements, SharedPartition};
use crate::connection::frame::ConnectionError;
use crate::connection::guard::Kind::{Structs, Text, Values};
use crate::connection::guard::{Field, I8, I32, I64, UUID, field};
use crate::fetch::share_session::{CLOSE, OPEN, ShareSession};
use crate::group::{Acknowledgement, Taker};
use crate::net::access::{Operation, Resource};
use crate::strings::after_compact_string;

const KINDS: [Acknowledgement; 5] = [
    Acknowledgement::Gap,
    Acknowledgement::Accept,
    Acknowledgement::Release,
    Acknowledgement::Reject,
    Acknowledgement::Renew,
];

const BATCH: &[Field] =
    &[field("first_offset", I64), field("last_offset", I64), field("acknowledge_types", Values(&I8))];
const PARTITION: &[Field] = &[field("partition_index", I32), field("acknowledgement_batches", Structs(BATCH))];
pub(super) const TOPICS: Field =
    field("topics", Structs(&[field("topic_id", UUID), field("partitions", Structs(PARTITION))]));
/// In a response with no message: the throttle time, the error code and that.
const LOCK_TIMEOUT_AT: usize = 7;

pub(super) const API: Api = Api {
    key: ApiKey::ShareAcknowledge,
    versions: 1..=2,
    layout: &[
        field("group_id", Text),
        field("member_id", Text),
        field("share_session_epoch", I32),
        field("is_renew_ack", I8).since(2),
        TOPICS,
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

/// Each batch's first and last offset, and one kind for all or one for each.
pub(super) type SentBatches = BTreeMap<SharedPartition, Vec<(i64, i64, Vec<i8>)>>;
pub(super) type Codes = BTreeMap<SharedPartition, i16>;

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: ShareAcknowledgeRequest = request.decode_from(as_version_1(&request, 4, 1))?;
    let mut sent = SentBatches::new();
    for topic in body.topics {
        for partition in topic.partitions {
            let batches = partition
                .acknowledgement_batches
                .into_iter()
                .map(|each| (each.first_offset, each.last_offset, each.acknowledge_types));
            sent.entry((topic.topic_id, partition.partition_index)).or_default().extend(batches);
        }
    }
    let epoch = body.share_session_epoch;
    let acknowledging = async {
        let (group, member) = names(&request, &body.group_id, &body.member_id)?;
        if epoch == OPEN {
            return Err(ResponseError::InvalidShareSessionEpoch);
        }
        let taker = ShareSession::enter(&mut request.session.share.lock(), group, member, epoch)?.taker.clone();
        let codes = acknowledge(broker, &request, taker, sent).await;
        close_if_asked(broker, &request, epoch).await;
        Ok(codes)
    };
    let outcome = acknowledging.await;
    let mut response =
        ShareAcknowledgeResponse::default().with_error_code(error_code(&outcome)).with_error_message(None);
    let no_leader = LeaderIdAndEpoch::default().with_leader_id(-1).with_leader_epoch(-1);
    let describe = |index, code| {
        PartitionData::default()
            .with_partition_index(index)
            .with_error_code(code)
            .with_current_leader(no_leader.clone())
    };
    let topics = by_topic(outcome.unwrap_or_default(), describe);
    response.responses.extend(
        topics.map(|(id, all)| ShareAcknowledgeTopicResponse::default().with_topic_id(id).with_partitions(all)),
    );
    if request.version == 1 {
        return request.respond(&response);
    }
    let mut encoded = Vec::new();
    response.encode(&mut encoded, 1).map_err(|error| ConnectionError::Encode(error.to_string()))?;
    let mut writer = request.writer();
    writer.fields.put_slice(&encoded[..LOCK_TIMEOUT_AT]);
    writer.fields.put_i32(lock_timeout_ms(broker, &body.group_id));
    writer.fields.put_slice(&encoded[LOCK_TIMEOUT_AT..]);
    writer.finish(None)
}

/// Leaves out the bytes that version 2 adds, which come `at` so many after the names. They change nothing here: a member never
/// gets more records than it asks for, and a renewal is told by its kind.
pub(super) fn as_version_1(request: &Request, at: usize, added: usize) -> Bytes {
    let rest = after_compact_string(&request.body)
        .and_then(after_compact_string)
        .filter(|rest| request.version >= 2 && rest.len() >= at + added);
    rest.map_or_else(
        || request.body.clone(),
        |rest| [&request.body[..request.body.len() - rest.len() + at], &rest[at + added..]].concat().into(),
    )
}

/// The group and the member, if the user may read as that group.
pub(super) fn names<'a>(
    request: &Request,
    group: &'a Option<GroupId>,
    member: &'a Option<StrBytes>,
) -> Result<(&'a str, &'a str), ResponseError> {
    let group = group.as_ref().map_or("", |group| group.as_str());
    request.authorize(Operation::Read, Resource::Group(group))?;
    let member = member.as_deref().unwrap_or_default();
    if group.is_empty() || member.is_empty() { Err(ResponseError::InvalidRequest) } else { Ok((group, member)) }
}

pub(super) fn lock_timeout_ms(broker: &Broker, group: &Option<GroupId>) -> i32 {
    broker.administration.current().group(group.as_ref().map_or("", |group| group.as_str())).lock_duration().as_millis()
        as i32
}

pub(super) async fn close_if_asked(broker: &Broker, request: &Request, epoch: i32) {
    let closed = request.session.share.lock().take_if(|_| epoch == CLOSE);
    if let Some(session) = closed {
        broker.end_share_session(session).await;
    }
}

pub(super) fn by_topic<T, U>(
    all: BTreeMap<SharedPartition, T>,
    describe: impl Fn(i32, T) -> U,
) -> impl Iterator<Item = (Uuid, Vec<U>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    all.into_iter().for_each(|((id, index), each)| topics.entry(id).or_default().push(describe(index, each)));
    topics.into_iter()
}

/// What a member is told when its group's coordinator has not answered. It then looks for the leader, and tries again.
pub(super) fn as_partition_error(error: ResponseError) -> ResponseError {
    if error == ResponseError::CoordinatorNotAvailable { ResponseError::NotLeaderOrFollower } else { error }
}

pub(super) async fn acknowledge(broker: &Broker, request: &Request, taker: Taker, sent: SentBatches) -> Codes {
    let mut codes = Codes::new();
    let mut ids = Vec::new();
    let mut call = Acknowledge { taker, partitions: Vec::new() };
    for (id, batches) in sent {
        let checked = request.topic_by_id(broker, Operation::Read, id.0).and_then(|topic| {
            topic.partition(id.1).ok_or(ResponseError::UnknownTopicOrPartition)?;
            Ok(((topic.name().to_owned(), id.1), ranges(&batches).ok_or(ResponseError::InvalidRequest)?))
        });
        codes.insert(id, error_code(&checked));
        if let Some(partition) = checked.ok().filter(|(_, ranges)| !ranges.is_empty()) {
            ids.push(id);
            call.partitions.push(partition);
        }
    }
    if !ids.is_empty() {
        let outcome = broker.ask_coordinator(&call.taker.group, &call).await;
        let answered = outcome.unwrap_or_else(|error| vec![as_partition_error(error).code(); ids.len()]);
        codes.extend(ids.into_iter().zip(answered));
    }
    codes
}

/// `None` unless the batches rise, and have known kinds for just their offsets.
fn ranges(batches: &[(i64, i64, Vec<i8>)]) -> Option<Acknowledgements> {
    let mut ranges = Vec::new();
    let mut least = 0;
    for (first, last, kinds) in batches {
        let end = last.checked_add(1).filter(|end| least <= *first && first < end)?;
        let width = if kinds.len() == 1 { end - first } else { (kinds.len() as i64 == end - first).then_some(1)? };
        least = *first;
        for same in kinds.chunk_by(|a, b| a == b) {
            let until = least + width * same.len() as i64;
            ranges.push((Offset(least)..Offset(until), *KINDS.get(usize::try_from(same[0]).ok()?)?));
            least = until;
        }
    }
    Some(ranges)
}
