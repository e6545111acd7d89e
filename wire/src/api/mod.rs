//! The APIs. Each file states its versions, the layout that the guard checks, and its handler.
//!
//! A handler answers a repeated name once wherever the answer is larger than the name, so that a response is never
//! much more than the request plus the state that it describes.

mod add_to_txn;
mod alter_configs;
mod alter_share_group_offsets;
mod api_versions;
mod authorize;
mod change_acls;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_share_group_offsets;
mod describe_topic_partitions;
mod describe_transactions;
mod end_txn;
mod fetch;
mod fetch_markers;
mod fetch_response;
mod find_coordinator;
mod heartbeat;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_transactions;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod partition;
mod placement;
mod produce;
mod read_replica;
mod sasl_authenticate;
mod sasl_handshake;
mod scram_credentials;
mod share_acknowledge;
mod share_fetch;
mod share_group_describe;
mod share_group_heartbeat;
mod sync_group;
mod topic_changes;
mod transactional;
mod txn_offset_commit;

use std::collections::HashSet;
use std::hash::Hash;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::future::BoxFuture;
use ids::NodeId;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, BrokerId};
use kafka_protocol::protocol::{Decodable, Encodable, Message, StrBytes};

use crate::broker::Broker;
use crate::clock;
use crate::connection::frame::{ConnectionError, Response, ResponseWriter};
use crate::connection::guard::{self, Field};
use crate::connection::session::Session;
use crate::net::principal::Principal;
use crate::net::traffic::Traffic;
use crate::strings::{put_string, take_string};

pub(crate) const APIS: &[Api] = &[
    sasl_handshake::API,
    sasl_authenticate::API,
    describe_acls::API,
    change_acls::CREATE,
    change_acls::DELETE,
    produce::API,
    fetch::API,
    list_offsets::API,
    metadata::API,
    offset_commit::API,
    offset_fetch::API,
    find_coordinator::API,
    join_group::API,
    heartbeat::API,
    leave_group::API,
    sync_group::API,
    describe_groups::API,
    list_groups::API,
    consumer_group_describe::API,
    consumer_group_heartbeat::API,
    delete_groups::API,
    describe_cluster::API,
    describe_log_dirs::API,
    offset_delete::API,
    api_versions::API,
    create_topics::API,
    delete_topics::API,
    delete_records::API,
    init_producer_id::API,
    describe_configs::API,
    alter_configs::API,
    create_partitions::API,
    alter_configs::INCREMENTAL_API,
    offset_for_leader_epoch::API,
    add_to_txn::PARTITIONS,
    add_to_txn::OFFSETS,
    end_txn::API,
    txn_offset_commit::API,
    describe_producers::API,
    describe_transactions::API,
    list_transactions::API,
    share_group_heartbeat::API,
    share_group_describe::API,
    share_fetch::API,
    share_acknowledge::API,
    describe_share_group_offsets::API,
    alter_share_group_offsets::ALTER,
    alter_share_group_offsets::DELETE,
    describe_topic_partitions::API,
    list_config_resources::API,
    scram_credentials::DESCRIBE,
    scram_credentials::ALTER,
    placement::LIST_REASSIGNMENTS,
    placement::ALTER_REASSIGNMENTS,
    placement::ALTER_LOG_DIRS,
    placement::ELECT_LEADERS,
    describe_quorum::API,
];

const BEFORE_LOGIN: [ApiKey; 3] = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];
/// Of a client id that is not UTF-8, each bad byte becomes three.
const CLIENT_ID_MAX_CHARS: usize = 1024;

type Answer = Result<Response, ConnectionError>;

pub(crate) struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    pub layout: &'static [Field],
    handle: fn(&Broker, Request) -> BoxFuture<'_, Answer>,
}

/// It counts every API that is served.
impl Default for Traffic {
    fn default() -> Self {
        Self::of(APIS.iter().map(|api| api.key))
    }
}

/// A request whose body has passed the guard.
struct Request {
    key: ApiKey,
    version: i16,
    correlation_id: i32,
    client_id: Bytes,
    session: Arc<Session>,
    principal: Arc<Principal>,
    body: Bytes,
}

pub(crate) async fn answer(broker: &Broker, mut frame: Bytes, session: &Arc<Session>) -> Answer {
    let started = clock::now();
    let received_bytes = frame.len();
    let (Ok(key), Ok(version), Ok(correlation_id)) = (frame.try_get_i16(), frame.try_get_i16(), frame.try_get_i32())
    else {
        return Err(ConnectionError::Header);
    };
    let is_asked = |(_, api): &(usize, &Api)| api.key as i16 == key && api.versions.contains(&version);
    let Some((index, api)) = APIS.iter().enumerate().find(is_asked) else {
        if key == ApiKey::ApiVersions as i16 {
            return api_versions::refuse_version(correlation_id);
        }
        return Err(ConnectionError::Unsupported { key, version });
    };
    let principal = match session.principal() {
        Some(principal) => principal,
        None if BEFORE_LOGIN.contains(&api.key) => Arc::new(Principal::nobody()),
        None => return Err(ConnectionError::NotLoggedIn),
    };
    let client_id = take_string(&mut frame).ok_or(ConnectionError::Header)?;
    let body_start = guard::check(&frame, api.layout, version, is_flexible(api.key, version))?;
    frame.advance(body_start);
    let session = session.clone();
    let request = Request { key: api.key, version, correlation_id, client_id, session, principal, body: frame };
    let response = (api.handle)(broker, request).await?;
    broker.traffic.count(index, clock::since(started), received_bytes, response.size_bytes());
    Ok(response)
}

/// Whether a version has compact lengths and tagged fields.
pub(crate) fn is_flexible(key: ApiKey, version: i16) -> bool {
    key.request_header_version(version) >= 2
}

impl Request {
    fn decode<T: Decodable + Message>(&self) -> Result<T, ConnectionError> {
        self.decode_from(self.body.clone())
    }

    /// `kafka-protocol` lacks the oldest versions, and some of the newest. `body` must have the form of the nearest that it has.
    fn decode_from<T: Decodable + Message>(&self, mut body: Bytes) -> Result<T, ConnectionError> {
        T::decode(&mut body, self.version.clamp(T::VERSIONS.min, T::VERSIONS.max))
            .map_err(|error| ConnectionError::Decode(error.to_string()))
    }

    fn client_name(&self) -> String {
        String::from_utf8_lossy(&self.client_id).chars().take(CLIENT_ID_MAX_CHARS).collect()
    }

    /// The peer's address as Kafka shows it.
    fn client_host(&self) -> String {
        format!("/{}", self.session.peer)
    }

    fn writer(&self) -> ResponseWriter {
        ResponseWriter::new(self.correlation_id, self.key.response_header_version(self.version) >= 1)
    }

    fn respond<T: Encodable + Message>(&self, body: &T) -> Answer {
        encode(self.writer(), body, self.version.clamp(T::VERSIONS.min, T::VERSIONS.max))
    }
}

fn encode(mut writer: ResponseWriter, body: &impl Encodable, version: i16) -> Answer {
    let encoded = body.compute_size(version).and_then(|size| {
        writer.fields.reserve_exact(size);
        body.encode(&mut writer.fields, version)
    });
    encoded.map_err(|error| ConnectionError::Encode(error.to_string()))?;
    writer.finish(None)
}

/// Each item once, in the order of its first place.
fn distinct<T: Hash + Eq + Clone>(items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(move |item| seen.insert(item.clone()))
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn error_code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}

fn broker_id(node: Option<NodeId>) -> BrokerId {
    BrokerId(node.map_or(-1, |node| node.0))
}
