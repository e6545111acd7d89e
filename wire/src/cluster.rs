//! The other brokers, as this one describes them to clients.

use std::sync::Arc;

use futures::future::BoxFuture;
use ids::NodeId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::transaction::Participant;

/// What a broker is told of its cluster. Who leads a partition is the partition's to say.
pub trait Cluster: Send + Sync {
    /// The live brokers. This one counts whether it is among them or not.
    fn brokers(&self) -> Arc<[Member]>;
    /// Of a group, or of a transactional id.
    fn coordinator(&self, name: &str) -> Option<NodeId>;
    fn leader(&self, participant: &Participant) -> Option<NodeId>;
    /// What that node's [`crate::Broker::answer_peer`] gives, if it answers.
    fn call(&self, node: NodeId, call: PeerCall) -> BoxFuture<'_, Option<Value>>;
    /// Who leads a [journal](crate::Partition::journal), while this broker's partitions may not have heard of it.
    fn successor(&self, journal: &str) -> Option<NodeId>;
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PeerCall {
    pub(crate) method: String,
    pub(crate) body: Value,
}

#[derive(Clone, Debug, Default)]
pub struct Member {
    pub id: NodeId,
    pub rack: Option<String>,
    /// The advertised host and port of each listener, by [`Endpoint::index`].
    pub addresses: Vec<(String, u16)>,
    /// It is about to stop, so no consumer is sent to it.
    pub is_draining: bool,
}

/// A broker as the clients of one listener reach it.
pub(crate) struct Reachable {
    pub id: NodeId,
    pub host: String,
    pub port: u16,
    pub rack: Option<String>,
    pub is_draining: bool,
}

impl Reachable {
    pub fn new(member: &Member, (host, port): (String, u16)) -> Self {
        Self { id: member.id, host, port, rack: member.rack.clone(), is_draining: member.is_draining }
    }

    /// A client without a rack gives an empty one.
    pub fn is_in(&self, rack: &str) -> bool {
        !rack.is_empty() && self.rack.as_deref() == Some(rack)
    }
}

/// The brokers that the clients of one listener can reach, in the order of their ids.
pub(crate) struct Brokers {
    pub all: Vec<Reachable>,
    /// It has been told of no member, not even itself, as after a start while the coordinator is down.
    pub is_uninformed: bool,
    /// The id of this broker, if it is not in a cluster.
    pub alone: Option<NodeId>,
}

impl Brokers {
    /// The broker that has a role, given the node that holds it. A broker on its own has every role.
    pub fn holder(&self, node: Option<NodeId>) -> Option<&Reachable> {
        let id = self.alone.or(node)?;
        self.all.iter().find(|broker| broker.id == id)
    }

    /// Any broker takes what clients send to a controller, and all name the same.
    pub fn controller(&self) -> Option<NodeId> {
        self.all.iter().min_by_key(|broker| broker.is_draining).map(|broker| broker.id)
    }
}
