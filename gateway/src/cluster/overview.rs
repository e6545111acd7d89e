//! The cluster as Kafka clients and operators see it.

use std::sync::Arc;

use serde::Serialize;

use super::coordinator::{Member, Standing};
use super::leaders::Leaders;
use super::names::Name;
use crate::listeners::host_and_port;

/// Fills in the broker's view of the other brokers.
pub struct Brokers {
    pub leaders: Leaders,
    pub groups: wire::Groups,
}

impl wire::Cluster for Brokers {
    fn brokers(&self) -> Arc<[wire::Member]> {
        let describe = |member: &Member| wire::Member {
            id: member.node_id,
            rack: member.rack.clone(),
            addresses: member.listeners.clone(),
            is_draining: member.is_draining,
        };
        self.leaders.roster().members.values().map(describe).collect()
    }

    fn successor(&self, journal: &str) -> Option<i32> {
        self.leaders.holder_while_draining(journal)
    }

    fn coordinator(&self, group: &str) -> Option<i32> {
        self.leaders.leader_of(&Name::Groups(self.groups.shard_of(group)))
    }
}

/// The answer of `GET /v1/cluster`.
#[derive(Serialize)]
pub struct Overview {
    node: i32,
    coordinator: CoordinatorStatus,
    nodes: Vec<NodeStatus>,
    journals: Vec<JournalStatus>,
}

impl Overview {
    /// Each with its name and its help.
    pub fn gauges(&self) -> [(&'static str, &'static str, u64); 3] {
        let unled = self.journals.iter().filter(|journal| journal.leader.is_none()).count();
        [
            ("cluster_nodes", "The members that this node knows of", self.nodes.len() as u64),
            ("cluster_coordinator_up", "1 while this node renews its lease", self.coordinator.reachable.into()),
            ("cluster_journals_without_leader", "Journals that no node leads", unled as u64),
        ]
    }
}

#[derive(Serialize)]
struct CoordinatorStatus {
    reachable: bool,
    problem: Option<String>,
}

#[derive(Serialize)]
struct NodeStatus {
    id: i32,
    kafka: Option<String>,
    admin: String,
    rack: Option<String>,
    draining: bool,
}

#[derive(Serialize)]
struct JournalStatus {
    name: String,
    leader: Option<i32>,
    epoch: i32,
    followers: Vec<i32>,
    /// Why this node's last term as its leader failed.
    problem: Option<String>,
}

impl Leaders {
    /// `None` on a single node.
    pub fn overview(&self) -> Option<Overview> {
        let problem = match &*self.link()?.coordinator.standing().borrow() {
            Standing::Joined => None,
            other => Some(other.to_string()),
        };
        let (roster, seats) = (self.roster(), self.seats().borrow().clone());
        let nodes = roster.members.values().map(|member| NodeStatus {
            id: member.node_id,
            kafka: member.listeners.first().map(|(host, port)| host_and_port(host, *port)),
            admin: member.admin.clone(),
            rack: member.rack.clone(),
            draining: member.is_draining,
        });
        let journals = seats.iter().map(|(name, seat)| {
            let leader = self.leader_of(name);
            JournalStatus {
                name: name.to_string(),
                leader,
                epoch: seat.journal.leader().epoch,
                followers: roster.members.keys().copied().filter(|node| Some(*node) != leader).collect(),
                problem: seat.problem().filter(|_| leader.is_none()),
            }
        });
        Some(Overview {
            node: self.node_id(),
            coordinator: CoordinatorStatus { reachable: problem.is_none(), problem },
            nodes: nodes.collect(),
            journals: journals.collect(),
        })
    }
}
