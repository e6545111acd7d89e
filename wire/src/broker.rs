//! The state that connections share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ids::NodeId;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::administered::{AdminStore, Administration};
use crate::backend::Backend;
use crate::cluster::{Brokers, Cluster, Member, Reachable};
use crate::connection::memory_budget::MemoryBudget;
use crate::connection::session::Endpoint;
use crate::fetch::replay_throttle::ReplayThrottle;
use crate::fetch::replica_selector::RoundRobin;
use crate::fetch::sessions::FetchSessions;
use crate::group::Groups;
use crate::net::limits::Limits;
use crate::net::login::Users;
use crate::net::traffic::Traffic;
use crate::produce::TopicStore;

/// How clients know this broker.
#[derive(Clone, Debug)]
pub struct Node {
    pub id: NodeId,
    pub cluster_id: String,
}

pub struct Broker {
    pub(crate) node: Node,
    pub(crate) cluster: Option<Arc<dyn Cluster>>,
    pub(crate) round_robin: RoundRobin,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) topics: Arc<dyn TopicStore>,
    pub(crate) groups: Groups,
    pub(crate) administration: Administration,
    /// The transactional ids whose participants are yet to be told of a verdict.
    pub(crate) decided: Mutex<BTreeSet<Arc<str>>>,
    pub(crate) has_decided: Notify,
    pub(crate) fetch_memory: MemoryBudget,
    pub(crate) request_memory: MemoryBudget,
    pub(crate) users: Arc<Users>,
    pub(crate) limits: Limits,
    pub(crate) fetch_sessions: FetchSessions,
    pub(crate) replay_throttle: ReplayThrottle,
    pub(crate) traffic: Arc<Traffic>,
    has_left: AtomicBool,
}

impl Broker {
    pub fn new(
        node: Node,
        backend: Arc<dyn Backend>,
        topics: Arc<dyn TopicStore>,
        groups: Groups,
        administered: Arc<dyn AdminStore>,
        users: Arc<Users>,
        limits: Limits,
    ) -> Self {
        Self {
            round_robin: RoundRobin::of(node.id),
            node,
            cluster: None,
            backend,
            topics,
            groups,
            administration: Administration::new(administered),
            decided: Mutex::default(),
            has_decided: Notify::new(),
            fetch_memory: MemoryBudget::new(limits.fetch_memory_bytes),
            request_memory: MemoryBudget::new(limits.request_memory_bytes),
            replay_throttle: ReplayThrottle::new(limits.replay_bytes_per_second),
            users,
            limits,
            fetch_sessions: FetchSessions::default(),
            traffic: Arc::default(),
            has_left: AtomicBool::new(false),
        }
    }

    /// Writes responses with history on `runtime`, whose threads should give way to others.
    pub fn write_history_on(mut self, runtime: Handle) -> Self {
        self.replay_throttle.runtime = Some(runtime);
        self
    }

    /// Without this it is the only broker.
    pub fn join(self, cluster: Arc<dyn Cluster>) -> Self {
        Self { cluster: Some(cluster), ..self }
    }

    pub fn count_in(self, traffic: Arc<Traffic>) -> Self {
        Self { traffic, ..self }
    }

    /// It then serves no records, and names only the other brokers.
    pub(crate) fn has_left(&self) -> bool {
        self.has_left.load(Ordering::Relaxed)
    }

    pub(crate) fn leave(&self) {
        self.has_left.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_serving_peers(&self) -> bool {
        let serves = |member: &Member| member.id != self.node.id && !member.is_draining;
        self.cluster.as_ref().is_some_and(|cluster| cluster.brokers().iter().any(serves))
    }

    pub(crate) fn brokers(&self, endpoint: &Endpoint) -> Brokers {
        let id = self.node.id;
        let members = self.cluster.as_ref().map(|cluster| cluster.brokers()).unwrap_or_default();
        let reach = |member: &Member| Some(Reachable::new(member, member.addresses.get(endpoint.index)?.clone()));
        let mut all: Vec<_> = members.iter().filter(|member| member.id != id).filter_map(reach).collect();
        if !self.has_left() {
            let unlisted = Member { id, ..Member::default() };
            let this = members.iter().find(|member| member.id == id).unwrap_or(&unlisted);
            all.push(Reachable::new(this, (endpoint.host.clone(), endpoint.port)));
        }
        all.sort_by_key(|broker| broker.id);
        Brokers { all, is_uninformed: members.is_empty(), alone: self.cluster.is_none().then_some(id) }
    }
}
