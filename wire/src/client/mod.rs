//! A small Kafka client, for the commands and the sinks that talk to other brokers. It needs Kafka 2.1 or later.
//!
//! It is ours because a sink chooses its own sequence numbers, and an import must see gaps and aborted transactions,
//! which clients hide. It retries nothing by itself: a failure drops the connection and what was known of the topic.

mod admin;
mod calls;
mod connection;
mod consume;
mod error;
mod fetched;
mod login;
mod produce;

use std::collections::HashMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use self::calls::Call;
use self::connection::Connection;
pub use self::consume::{EARLIEST, LATEST};
pub use self::error::ClientError;
use self::error::check;
pub use self::fetched::{Fetched, FetchedBatch};
pub use self::login::{Login, Mechanism};

/// To all brokers together.
const CONNECTIONS_MAX: usize = 16;

type Result<T> = std::result::Result<T, ClientError>;

#[derive(Clone, Default)]
pub struct ClientOptions {
    /// Each is `host:port`.
    pub brokers: Vec<String>,
    pub tls: Option<Arc<rustls::ClientConfig>>,
    pub login: Option<Login>,
    /// Sends everything to the first of `brokers`, whatever address that gives itself. Any node of logweir serves any topic.
    pub stays_on_first: bool,
}

/// Clones share the connections.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    options: ClientOptions,
    places: Arc<Semaphore>,
    idle: Mutex<Vec<Connection>>,
    brokers: Mutex<HashMap<i32, String>>,
    topics: Mutex<HashMap<String, RemoteTopic>>,
}

#[derive(Clone, Debug)]
pub struct RemoteTopic {
    pub name: String,
    /// Nil before Kafka 2.8.
    pub id: Uuid,
    pub cluster_id: String,
    /// The broker that leads each partition.
    leaders: Vec<i32>,
}

impl RemoteTopic {
    pub fn partition_count(&self) -> u32 {
        self.leaders.len() as u32
    }
}

/// A connection that is dropped, unless it is given back.
struct Lent {
    connection: Connection,
    _place: OwnedSemaphorePermit,
}

fn topic_name(name: &str) -> TopicName {
    StrBytes::from_string(name.to_owned()).into()
}

impl Client {
    pub fn new(options: ClientOptions) -> Self {
        let places = Arc::new(Semaphore::new(CONNECTIONS_MAX));
        Self(Arc::new(Shared {
            options,
            places,
            idle: Mutex::default(),
            brokers: Mutex::default(),
            topics: Mutex::default(),
        }))
    }

    /// All that the user may see, but for the broker's own.
    pub async fn topics(&self) -> Result<Vec<RemoteTopic>> {
        let mut response = self.call_any(&MetadataRequest::default().with_topics(None)).await?;
        response.topics.retain(|topic| !topic.is_internal && topic.error_code == 0);
        Ok(self.learn(response))
    }

    /// `None` if it does not exist. With `creates`, a broker that creates topics when they are asked for may do so.
    pub async fn topic(&self, name: &str, creates: bool) -> Result<Option<RemoteTopic>> {
        let wanted = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request =
            MetadataRequest::default().with_topics(Some(vec![wanted])).with_allow_auto_topic_creation(creates);
        let response = self.call_any(&request).await?;
        match response.topics.first().map(|topic| topic.error_code) {
            Some(code) if code != ResponseError::UnknownTopicOrPartition.code() => check(code, || name.to_owned())?,
            _ => return Ok(None),
        }
        Ok(self.learn(response).pop())
    }

    fn learn(&self, response: MetadataResponse) -> Vec<RemoteTopic> {
        self.0.brokers.lock().extend(response.brokers.iter().map(|it| (it.node_id.0, address(&it.host, it.port))));
        let cluster_id = response.cluster_id.unwrap_or_default().to_string();
        let topics = response.topics.into_iter().filter_map(|mut topic| {
            topic.partitions.sort_by_key(|partition| partition.partition_index);
            let leaders = topic.partitions.iter().map(|partition| partition.leader_id.0).collect();
            Some(RemoteTopic {
                name: topic.name?.to_string(),
                id: topic.topic_id,
                cluster_id: cluster_id.clone(),
                leaders,
            })
        });
        let topics: Vec<_> = topics.collect();
        self.0.topics.lock().extend(topics.iter().map(|topic| (topic.name.clone(), topic.clone())));
        topics
    }

    fn broker(&self, id: i32, subject: &str) -> Result<String> {
        let leaderless = || ClientError::refused(subject.to_owned(), ResponseError::LeaderNotAvailable);
        let first = self.0.options.brokers.first().filter(|_| self.0.options.stays_on_first).cloned();
        first.or_else(|| self.0.brokers.lock().get(&id).cloned()).ok_or_else(leaderless)
    }

    /// Runs `work` with the address of the partition's leader, which is asked for again if that fails.
    async fn with_leader<T, F>(&self, topic: &str, partition: u32, work: impl FnOnce(String) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let leader = || self.0.topics.lock().get(topic)?.leaders.get(partition as usize).copied();
        if leader().is_none() {
            self.topic(topic, false).await?;
        }
        let unknown = || ClientError::refused(partition_of(topic, partition), ResponseError::UnknownTopicOrPartition);
        let outcome = async { work(self.broker(leader().ok_or_else(unknown)?, topic)?).await }.await;
        if outcome.is_err() {
            self.0.topics.lock().remove(topic);
        }
        outcome
    }

    async fn borrow(&self, address: &str) -> Result<Lent> {
        let closed = |error| ClientError::unreachable(address, error);
        let _place = self.0.places.clone().acquire_owned().await.map_err(closed)?;
        let idle = {
            let mut idle = self.0.idle.lock();
            idle.retain(Connection::is_fresh);
            idle.iter().position(|it| it.address == address).map(|place| idle.swap_remove(place))
        };
        let connection = match idle {
            Some(connection) => connection,
            None => Connection::open(address, &self.0.options).await?,
        };
        Ok(Lent { connection, _place })
    }

    fn give_back(&self, lent: Lent) {
        let mut idle = self.0.idle.lock();
        if idle.len() >= CONNECTIONS_MAX {
            idle.remove(0);
        }
        idle.push(lent.connection);
    }

    async fn call<R: Call>(&self, address: &str, request: &R) -> Result<R::Response> {
        let mut lent = self.borrow(address).await?;
        let response = lent.connection.call(request).await;
        match &response {
            Ok(_) | Err(ClientError::Unsupported { .. }) => self.give_back(lent),
            // The broker may have restarted, and then none of the others works.
            Err(_) => self.0.idle.lock().retain(|other| other.address != address),
        }
        response
    }

    /// Asks the given brokers in turn, and then those that they have named.
    async fn call_any<R: Call>(&self, request: &R) -> Result<R::Response> {
        let mut addresses = self.0.options.brokers.clone();
        addresses.extend(self.0.brokers.lock().values().filter(|it| !self.0.options.brokers.contains(it)).cloned());
        let mut first_error = None;
        for address in addresses {
            match self.call(&address, request).await {
                Err(error @ ClientError::Unreachable { .. }) => drop(first_error.get_or_insert(error)),
                outcome => return outcome,
            }
        }
        Err(first_error.unwrap_or_else(|| ClientError::unreachable("no address", "none is given")))
    }
}

fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn partition_of(topic: &str, partition: u32) -> String {
    format!("partition {partition} of {topic}")
}
