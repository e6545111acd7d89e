//! The cluster as operators see it.

use serde::Serialize;
use utoipa::ToSchema;

use super::coordinator::MembershipState;
use super::leaders::Leaders;

pub fn host_and_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// The answer of `GET /v1/cluster`.
#[derive(Serialize, ToSchema)]
#[schema(as = Cluster)]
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

#[derive(Serialize, ToSchema)]
struct CoordinatorStatus {
    reachable: bool,
    #[schema(required)]
    problem: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct NodeStatus {
    id: i32,
    #[schema(required)]
    kafka: Option<String>,
    admin: String,
    #[schema(required)]
    rack: Option<String>,
    draining: bool,
}

#[derive(Serialize, ToSchema)]
struct JournalStatus {
    name: String,
    #[schema(required)]
    leader: Option<i32>,
    epoch: i32,
    followers: Vec<i32>,
    /// Why this node's last term as its leader failed.
    #[schema(required)]
    problem: Option<String>,
}

impl Leaders {
    /// `None` on a single node.
    pub fn overview(&self) -> Option<Overview> {
        let problem = match &*self.link()?.coordinator.membership().borrow() {
            MembershipState::Joined => None,
            other => Some(other.to_string()),
        };
        let roster = self.roster();
        let mut open: Vec<_> = self.open_journals().borrow().values().cloned().collect();
        open.sort_by_key(|leadership| leadership.managed.service_index);
        let nodes = roster.members.values().map(|member| NodeStatus {
            id: member.node_id.0,
            kafka: member.listeners.first().map(|(host, port)| host_and_port(host, *port)),
            admin: member.admin.clone(),
            rack: member.rack.clone(),
            draining: member.is_draining,
        });
        let journals = open.iter().map(|leadership| {
            let leader = self.leader_of(leadership.name());
            JournalStatus {
                name: leadership.name().to_owned(),
                leader: leader.map(|node| node.0),
                epoch: leadership.journal.leader().epoch.0,
                followers: roster
                    .members
                    .keys()
                    .copied()
                    .filter(|node| Some(*node) != leader)
                    .map(|node| node.0)
                    .collect(),
                problem: leadership.problem().filter(|_| leader.is_none()),
            }
        });
        Some(Overview {
            node: self.node_id().0,
            coordinator: CoordinatorStatus { reachable: problem.is_none(), problem },
            nodes: nodes.collect(),
            journals: journals.collect(),
        })
    }
}
