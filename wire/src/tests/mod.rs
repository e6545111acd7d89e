//! The broker as a client sees it, over a connection in memory and on a paused clock.

mod batch;
mod cluster;
mod fetch;
mod fetch_sessions;
mod fuzz;
mod produce;
mod requests;
mod transactions;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use futures::future::BoxFuture;
use ids::{Epoch, NodeId, Offset};
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::watch;
use uuid::Uuid;

use crate::connection::session::Session;
use crate::*;

const TOPIC: &str = "orders";
const TOPIC_ID: Uuid = Uuid::from_u128(7);
const PARTITIONS: i32 = 3;
const EPOCH: Epoch = Epoch(4);

fn topic_name() -> TopicName {
    TopicName(TOPIC.into())
}

struct TestRecord<'a> {
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: &'a [(String, Option<Vec<u8>>)],
}

impl Record for TestRecord<'_> {
    fn key(&self, out: &mut Vec<u8>) -> bool {
        self.key.map(|key| out.extend_from_slice(key)).is_some()
    }

    fn value(&self, out: &mut Vec<u8>) -> bool {
        self.value.map(|value| out.extend_from_slice(value)).is_some()
    }

    fn headers(&self, mut each: impl FnMut(&str, Option<&[u8]>)) {
        self.headers.iter().for_each(|(name, value)| each(name, value.as_deref()));
    }
}

#[derive(Default)]
struct Log {
    batches: watch::Sender<Vec<Batch>>,
    leader: Mutex<Option<NodeId>>,
    takeovers: Mutex<i32>,
    followers: Mutex<Vec<NodeId>>,
    history_end: Mutex<Offset>,
    read_time: Mutex<Option<Duration>>,
}

impl Log {
    fn append(&self, records: i64, value_bytes: usize) {
        let (first, value) = (self.end(), vec![b'v'; value_bytes]);
        let mut writer = BatchWriter::with_capacity(0);
        for offset in first.0..first.0 + records {
            writer.push(Offset(offset), offset, &TestRecord { key: None, value: Some(&value), headers: &[] });
        }
        self.batches.send_modify(|batches| batches.extend(writer.finish(EPOCH).unwrap()));
    }

    fn end(&self) -> Offset {
        self.batches.borrow().last().map_or(Offset::ZERO, Batch::next_offset)
    }
}

impl Partition for Log {
    fn is_history(&self, offset: Offset) -> bool {
        offset < *self.history_end.lock()
    }

    fn leader_epoch(&self) -> Epoch {
        Epoch(EPOCH.0 + *self.takeovers.lock())
    }

    fn leadership(&self) -> Leadership {
        Leadership { epoch: self.leader_epoch(), node: *self.leader.lock() }
    }

    fn followers(&self) -> Vec<NodeId> {
        self.followers.lock().clone()
    }

    fn start_offset(&self) -> Offset {
        Offset::ZERO
    }

    fn stored_bytes(&self) -> u64 {
        self.batches.borrow().iter().map(|batch| batch.size_bytes() as u64).sum()
    }

    fn high_watermark(&self) -> Result<Option<Offset>, PartitionError> {
        Ok(Some(self.end()))
    }

    fn read(&self, offset: Offset) -> BoxFuture<'_, Result<Batch, PartitionError>> {
        Box::pin(async move {
            if !(Offset::ZERO..=self.end()).contains(&offset) {
                return Err(PartitionError::OutOfRange);
            }
            let read_time = *self.read_time.lock();
            if let Some(read_time) = read_time {
                tokio::time::sleep(read_time).await;
            }
            let find = |batches: &Vec<Batch>| batches.iter().find(|batch| batch.next_offset() > offset).cloned();
            Ok(find(&self.batches.subscribe().wait_for(|batches| find(batches).is_some()).await.unwrap()).unwrap())
        })
    }

    fn find_offset(&self, query: OffsetQuery) -> BoxFuture<'_, Result<Option<FoundOffset>, PartitionError>> {
        match query {
            OffsetQuery::MaxTimestamp => Box::pin(std::future::pending()),
            _ => Box::pin(async {
                Ok(Some(FoundOffset { offset: Offset::ZERO, timestamp_ms: None, leader_epoch: EPOCH }))
            }),
        }
    }

    fn end_of_epoch(&self, _: Epoch) -> BoxFuture<'_, Result<Option<EpochEnd>, PartitionError>> {
        Box::pin(async { Ok(Some(EpochEnd { leader_epoch: EPOCH, end_offset: self.end() })) })
    }
}

/// A backend of one topic, which is itself.
#[derive(Clone)]
struct Logs(Vec<Arc<Log>>);

impl Topic for Logs {
    fn name(&self) -> &str {
        TOPIC
    }

    fn id(&self) -> Uuid {
        TOPIC_ID
    }

    fn partition_count(&self) -> i32 {
        self.0.len() as i32
    }

    fn partition(&self, index: i32) -> Option<Arc<dyn Partition>> {
        Some(self.0.get(usize::try_from(index).ok()?)?.clone())
    }
}

impl Backend for Logs {
    fn topics(&self) -> Vec<Arc<dyn Topic>> {
        vec![Arc::new(self.clone())]
    }

    fn topic(&self, name: &str) -> Option<Arc<dyn Topic>> {
        self.topics().pop().filter(|_| name == TOPIC)
    }

    fn topic_by_id(&self, id: Uuid) -> Option<Arc<dyn Topic>> {
        self.topics().pop().filter(|_| id == TOPIC_ID)
    }
}

#[derive(Default)]
struct Store {
    changes: Mutex<Vec<GroupChange>>,
    is_down: watch::Sender<bool>,
}

impl GroupStore for Store {
    fn save(&self, changes: Vec<GroupChange>) {
        self.changes.lock().extend(changes);
    }

    fn saved(&self) -> BoxFuture<'_, Result<(), StoreUnavailable>> {
        Box::pin(async { self.is_down.subscribe().wait_for(|down| !down).await.map(drop).or(Err(StoreUnavailable)) })
    }

    fn is_leased(&self) -> bool {
        true
    }
}

/// The newest, with its number.
#[derive(Default)]
struct Versions(Mutex<(u64, Arc<Administered>)>);

impl AdminStore for Versions {
    fn current(&self) -> Arc<Administered> {
        self.0.lock().1.clone()
    }

    fn newest(&self) -> BoxFuture<'_, Result<(u64, Arc<Administered>), String>> {
        Box::pin(async { Ok(self.0.lock().clone()) })
    }

    fn add(&self, number: u64, version: Administered) -> BoxFuture<'_, Result<bool, String>> {
        *self.0.lock() = (number, Arc::new(version));
        Box::pin(async { Ok(true) })
    }
}

struct Fixture {
    broker: Arc<Broker>,
    logs: Logs,
    store: Arc<Store>,
    inbox: Arc<produce::Inbox>,
}

impl Fixture {
    fn new() -> Self {
        Self::restored(Vec::new())
    }

    fn restored(saved: Vec<GroupChange>) -> Self {
        Self::of(PARTITIONS, saved)
    }

    fn of(partitions: i32, saved: Vec<GroupChange>) -> Self {
        let (logs, store) = (Logs((0..partitions).map(|_| Arc::default()).collect()), Arc::new(Store::default()));
        let node = Node { id: NodeId(1), cluster_id: "test".into() };
        let inbox = Arc::new(produce::Inbox::default());
        let groups = Groups::new(1);
        groups.open(0, store.clone(), saved);
        let limits = Limits::default();
        let users = Arc::new(Users::new(Vec::new(), limits.failed_logins_per_minute));
        let broker = Broker::new(
            node,
            Arc::new(logs.clone()),
            inbox.clone(),
            groups,
            Arc::new(Versions::default()),
            users,
            limits,
        );
        Self { broker: Arc::new(broker), logs, store, inbox }
    }

    fn log(&self, partition: usize) -> &Log {
        &self.logs.0[partition]
    }

    fn session(&self) -> Arc<Session> {
        let endpoint = Arc::new(Endpoint { index: 0, host: "localhost".into(), port: 9092, anonymous: None });
        Arc::new(Session::new(&self.broker.users, endpoint, Ipv4Addr::LOCALHOST.into(), &[]))
    }

    fn connect(&self) -> Client {
        let (client, server) = tokio::io::duplex(64 << 10);
        let (broker, (reader, writer)) = (self.broker.clone(), tokio::io::split(server));
        let session = self.session();
        tokio::spawn(async move { server::requests::serve(&broker, reader, writer, session).await });
        // Long enough for a first rebalance. For ever, a paused clock would tick through every long poll.
        let (broker, span) = (self.broker.clone(), Duration::from_secs(2));
        tokio::spawn(async move { tokio::time::timeout(span, broker.groups.keep_time()).await });
        Client(client)
    }
}

/// A request's frame up to its body, without the length.
fn header(key: ApiKey, version: i16) -> Vec<u8> {
    let mut frame = Vec::new();
    let header = RequestHeader::default().with_request_api_key(key as i16).with_request_api_version(version);
    header.with_client_id(Some("test".into())).encode(&mut frame, key.request_header_version(version)).unwrap();
    frame
}

fn frame<R: Request>(request: &R, version: i16) -> Vec<u8> {
    let mut frame = header(ApiKey::try_from(R::KEY).unwrap(), version);
    request.encode(&mut frame, version).unwrap();
    frame
}

fn decode_response<R: Decodable + HeaderVersion>(mut frame: Bytes, version: i16) -> R {
    ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
    let response = R::decode(&mut frame, version).unwrap();
    assert!(frame.is_empty(), "bytes are left over in version {version}");
    response
}

struct Client(DuplexStream);

impl Client {
    async fn send(&mut self, frame: &[u8]) {
        let mut sized = Vec::new();
        sized.put_u32(frame.len() as u32);
        sized.put_slice(frame);
        self.0.write_all(&sized).await.unwrap();
    }

    /// `None` if the broker closed the connection.
    async fn receive(&mut self) -> Option<Bytes> {
        let mut frame = vec![0; self.0.read_u32().await.ok()? as usize];
        self.0.read_exact(&mut frame).await.ok()?;
        Some(frame.into())
    }

    async fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.send(&frame(request, version)).await;
        decode_response(self.receive().await.unwrap(), version)
    }
}
