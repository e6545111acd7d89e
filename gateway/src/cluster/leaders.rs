//! Who leads each journal, as this node sees it, and calls to the other nodes.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::coordinator::{Coordinator, Roster};
use super::names::Name;
use super::peer::Peers;
use super::seat::Seat;
use super::unopened::Unopened;

/// How long a request waits for a journal to have a leader: a takeover, with the default lease, and some more.
const LEADER_WAIT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(25);

/// A request to another node, sent as JSON. Nodes of two releases call each other during an upgrade.
pub trait Call: Serialize + DeserializeOwned + Sync {
    const METHOD: &str;
    type Answer: Serialize + DeserializeOwned + Send;
}

/// Asks a node whether it leads a journal.
#[derive(Serialize, Deserialize)]
pub(super) struct Leads(pub String);

impl Call for Leads {
    const METHOD: &str = "leads";
    type Answer = bool;
}

pub(super) type Seats = BTreeMap<Name, Arc<Seat>>;

/// Clones share everything. On a single node there is nobody to call.
#[derive(Clone)]
pub struct Leaders(Arc<Shared>);

struct Shared {
    node_id: i32,
    seats: watch::Sender<Seats>,
    unopened: Unopened,
    link: OnceLock<Link>,
}

/// What only a node of a cluster has.
pub(super) struct Link {
    pub coordinator: Coordinator,
    pub peers: Peers,
}

impl Leaders {
    pub fn new(node_id: i32) -> Self {
        Self(Arc::new(Shared {
            node_id,
            seats: watch::Sender::default(),
            unopened: Unopened::default(),
            link: OnceLock::new(),
        }))
    }

    pub fn node_id(&self) -> i32 {
        self.0.node_id
    }

    pub fn is_clustered(&self) -> bool {
        self.link().is_some()
    }

    /// Whether this node leads the journal, and takes requests for it.
    pub fn is_here(&self, name: &Name) -> bool {
        self.seat(name).is_some_and(|seat| *seat.is_serving.borrow())
    }

    pub fn unopened(&self) -> &Unopened {
        &self.0.unopened
    }

    pub fn knows(&self, name: &Name) -> bool {
        self.seat(name).is_some()
    }

    /// The node that sealed the journal last, unless it has left. The bucket says so even without the coordinator.
    pub fn leader_of(&self, name: &Name) -> Option<i32> {
        let node = self.holder_while_draining(&name.to_string()).or(self.seat(name)?.journal.leader().node)?;
        (if node == self.node_id() { self.is_here(name) } else { self.roster().members.contains_key(&node) })
            .then_some(node)
    }

    /// A draining node may be cut from the bucket, and then sees no new seal. The coordinator knows better.
    pub fn holder_while_draining(&self, journal: &str) -> Option<i32> {
        let roster = self.roster();
        roster.members.get(&self.node_id()).filter(|me| me.is_draining).and(roster.holders.get(journal)).copied()
    }

    /// Calls the journal's leader. `None` if there is none, if it is this node, or if it does not answer.
    pub async fn ask<C: Call>(&self, name: &Name, call: &C) -> Option<C::Answer> {
        self.ask_node(self.leader_of(name).filter(|node| *node != self.node_id())?, call).await
    }

    /// Whether another node says, now, that it leads the journal.
    pub async fn answers_for(&self, name: &Name) -> bool {
        self.ask(name, &Leads(name.to_string())).await == Some(true)
    }

    /// The answers of those that give one.
    pub async fn ask_others<C: Call>(&self, call: &C) -> Vec<C::Answer> {
        let roster = self.roster();
        let others = roster.members.keys().filter(|node| **node != self.node_id());
        join_all(others.map(|node| self.ask_node(*node, call))).await.into_iter().flatten().collect()
    }

    async fn ask_node<C: Call>(&self, node: i32, call: &C) -> Option<C::Answer> {
        let peers = &self.link()?.peers;
        let asking = async {
            let answer = peers.call(node, C::METHOD, serde_json::to_vec(call)?.into()).await?;
            anyhow::Ok(serde_json::from_slice(&answer)?)
        };
        asking.await.inspect_err(|error| tracing::debug!(node, "no answer to {}: {error}", C::METHOD)).ok()
    }

    pub(super) fn link(&self) -> Option<&Link> {
        self.0.link.get()
    }

    pub(super) fn connect(&self, link: Link) -> &Link {
        self.0.link.get_or_init(|| link)
    }

    pub(super) fn roster(&self) -> Arc<Roster> {
        self.link().map(|link| link.coordinator.roster().borrow().clone()).unwrap_or_default()
    }

    pub(super) fn seats(&self) -> &watch::Sender<Seats> {
        &self.0.seats
    }

    fn seat(&self, name: &Name) -> Option<Arc<Seat>> {
        self.0.seats.borrow().get(name).cloned()
    }
}

/// Paces the tries of something that needs a leader.
pub struct Tries(Instant);

impl Tries {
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
