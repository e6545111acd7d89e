//! The cluster as Kafka clients see it.

use std::sync::Arc;

use ids::NodeId;

use crate::cluster::Leaders;
use crate::cluster::coordinator::Member;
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

    fn coordinator(&self, group: &str) -> Option<NodeId> {
        self.leaders.leader_of(&groups::journal_name(self.groups.shard_of(group)))
    }
}
