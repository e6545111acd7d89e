//! Several nodes on one bucket, as one Kafka cluster. A single node is the case with nobody else.
//!
//! It knows no kind of journal and no kind of request: each [`Service`], and the handler of each [`Rpc`], is registered
//! with it when the node starts.
//!
//! | File | Job |
//! |---|---|
//! | `admission`, `deployment` | Let in only a node that the bucket and the coordinator both name |
//! | `coordinator/` | Membership and leases, from etcd or Kubernetes |
//! | `peer/`, `rpc` | The one connection between two nodes, and the requests on it |
//! | `placement` | Who should lead each journal |
//! | `membership` | Joins, acts on the placement, and hands over before leaving |
//! | `manager`, `unopened` | Open the journals of all services, and retry those that are damaged |
//! | `leadership` | Leads one journal for a term, in which its service runs |
//! | `leaders` | Finds a journal's leader, and calls it |
//! | `store_health` | Gives journals up when this node alone cannot reach the bucket |

mod admission;
pub mod coordinator;
mod deployment;
mod leader_only;
mod leaders;
mod leadership;
mod manager;
mod membership;
mod overview;
mod peer;
mod placement;
mod rpc;
mod service;
mod store_health;
#[cfg(test)]
mod tests;
mod unopened;

pub use self::admission::{Admission, FileEffect};
pub use self::leader_only::LeaderOnly;
pub use self::leaders::{LeaderWait, Leaders};
pub use self::manager::JournalManager;
pub use self::membership::Membership;
pub use self::overview::{Overview, host_and_port};
pub use self::rpc::{Rpc, RpcHandlers};
pub use self::service::Service;
