//! The cluster as Kafka clients see it.

use std::sync::Arc;

use futures::future::BoxFuture;
use ids::NodeId;
use serde_json::Value;
use wire::{Participant, PeerCall};

use crate::cluster::coordinator::Member;
use crate::cluster::{Leaders, Rpc};
use crate::services::groups;

pub struct ClusterBrokers {
    pub leaders: Leaders,
    pub groups: wire::Groups,
}

impl wire::Cluster for ClusterBrokers {
    fn brokers(&self) -> Arc<[wire::Member]> {
        let describe = |member: &Member| wire::Member {
            id: member.node_id,
            rack: member.rack.clone(),
            addresses: member.listeners.clone(),
            is_draining: member.is_draining,
        };
        self.leaders.roster().members.values().map(describe).collect()
    }

    fn successor(&self, journal: &str) -> Option<NodeId> {
        self.leaders.holder_while_draining(journal)
    }

    fn coordinator(&self, name: &str) -> Option<NodeId> {
        self.leader(&Participant::Groups(self.groups.shard_of(name)))
    }

    fn leader(&self, participant: &Participant) -> Option<NodeId> {
        match participant {
            Participant::Topics(journal) => self.leaders.leader_of(journal),
            Participant::Groups(shard) => self.leaders.leader_of(&groups::journal_name(*shard)),
        }
    }

    fn call(&self, node: NodeId, call: PeerCall) -> BoxFuture<'_, Option<Value>> {
        Box::pin(async move { self.leaders.ask_node(node, &call).await? })
    }
}

impl Rpc for PeerCall {
    const METHOD: &str = "broker";
    type Response = Option<Value>;
}
