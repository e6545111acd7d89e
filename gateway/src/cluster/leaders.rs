//! Who leads each journal, as this node sees it, and calls to the other nodes.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::join_all;
use ids::NodeId;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::coordinator::{Coordinator, Roster};
use super::leadership::JournalLeadership;
use super::peer::Peers;
use super::rpc::{Rpc, RpcHandlers};
use super::unopened::Unopened;

/// How long a request waits for a journal to have a leader: a takeover, with the default lease, and some more.
const LEADER_WAIT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(25);

/// Asks a node whether it leads a journal.
#[derive(Serialize, Deserialize)]
struct Leads(String);

impl Rpc for Leads {
    const METHOD: &str = "leads";
    type Response = bool;
}

/// By name.
pub(super) type OpenJournals = BTreeMap<String, Arc<JournalLeadership>>;

/// Clones share everything. On a single node there is nobody to call.
#[derive(Clone)]
pub struct Leaders(Arc<Shared>);

struct Shared {
    node_id: NodeId,
    open_journals: watch::Sender<OpenJournals>,
    unopened: Unopened,
    link: OnceLock<ClusterLink>,
}

/// What only a node of a cluster has.
pub(super) struct ClusterLink {
    pub coordinator: Coordinator,
    pub peers: Peers,
}

impl Leaders {
    pub fn new(node_id: NodeId) -> Self {
        Self(Arc::new(Shared {
            node_id,
            open_journals: watch::Sender::default(),
            unopened: Unopened::default(),
            link: OnceLock::new(),
        }))
    }

    pub fn node_id(&self) -> NodeId {
        self.0.node_id
    }

    pub fn is_clustered(&self) -> bool {
        self.link().is_some()
    }

    /// Whether this node leads the journal, and takes requests for it.
    pub fn is_here(&self, journal: &str) -> bool {
        self.leadership(journal).is_some_and(|leadership| *leadership.is_serving.borrow())
    }

    pub fn unopened(&self) -> &Unopened {
        &self.0.unopened
    }

    pub(super) fn is_open(&self, journal: &str) -> bool {
        self.leadership(journal).is_some()
    }

    /// The node that sealed the journal last, unless it has left. The bucket says so even without the coordinator.
    pub fn leader_of(&self, journal: &str) -> Option<NodeId> {
        let node = self.holder_while_draining(journal).or(self.leadership(journal)?.journal.leader().node)?;
        let is_present =
            if node == self.node_id() { self.is_here(journal) } else { self.roster().members.contains_key(&node) };
        is_present.then_some(node)
    }

    /// A draining node may be cut from the bucket, and then sees no new seal. The coordinator knows better.
    pub fn holder_while_draining(&self, journal: &str) -> Option<NodeId> {
        let roster = self.roster();
        roster.members.get(&self.node_id()).filter(|me| me.is_draining).and(roster.holders.get(journal)).copied()
    }

    /// Calls the journal's leader. `None` if there is none, if it is this node, or if it does not answer.
    pub async fn ask<R: Rpc>(&self, journal: &str, request: &R) -> Option<R::Response> {
        self.ask_node(self.leader_of(journal).filter(|node| *node != self.node_id())?, request).await
    }

    /// Whether another node says, now, that it leads the journal.
    pub async fn answers_for(&self, journal: &str) -> bool {
        self.ask(journal, &Leads(journal.to_owned())).await == Some(true)
    }

    /// The answers of those that give one.
    pub async fn ask_others<R: Rpc>(&self, request: &R) -> Vec<R::Response> {
        let roster = self.roster();
        let others = roster.members.keys().filter(|node| **node != self.node_id());
        join_all(others.map(|node| self.ask_node(*node, request))).await.into_iter().flatten().collect()
    }

    pub async fn ask_node<R: Rpc>(&self, node: NodeId, request: &R) -> Option<R::Response> {
        let peers = &self.link()?.peers;
        let asking = async {
            let answer = peers.call(node, R::METHOD, serde_json::to_vec(request)?.into()).await?;
            anyhow::Ok(serde_json::from_slice(&answer)?)
        };
        asking.await.inspect_err(|error| tracing::debug!(node = node.0, "no answer to {}: {error}", R::METHOD)).ok()
    }

    pub(super) fn add_handlers(&self, handlers: &mut RpcHandlers) {
        handlers.add(self.clone(), |leaders, Leads(journal)| async move { leaders.is_here(&journal) });
    }

    pub(super) fn link(&self) -> Option<&ClusterLink> {
        self.0.link.get()
    }

    pub(super) fn connect(&self, link: ClusterLink) -> &ClusterLink {
        self.0.link.get_or_init(|| link)
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.link().map(|link| link.coordinator.roster().borrow().clone()).unwrap_or_default()
    }

    pub(super) fn open_journals(&self) -> &watch::Sender<OpenJournals> {
        &self.0.open_journals
    }

    fn leadership(&self, journal: &str) -> Option<Arc<JournalLeadership>> {
        self.0.open_journals.borrow().get(journal).cloned()
    }
}

/// Paces the tries of something that needs a leader.
pub struct LeaderWait(Instant);

impl LeaderWait {
    pub fn through_a_takeover() -> Self {
        Self::within(LEADER_WAIT)
    }

    pub fn within(time: Duration) -> Self {
        Self(Instant::now() + time)
    }

    /// Pauses, or says that the time is up.
    pub async fn again(&self) -> bool {
        let has_time = Instant::now() < self.0;
        if has_time {
            sleep(RETRY_PAUSE).await;
        }
        has_time
    }
}
