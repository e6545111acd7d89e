//! Several nodes on one bucket, as one Kafka cluster. A single node is the case with nobody else.
//!
//! `admission` lets in a node that belongs to the bucket.
//! `coordinator` gives membership and leases, and `peer` the stream between two nodes. `placement` says who should
//! lead each journal, `membership` acts on that, and a `seat` leads one journal for a term, doing its `duties`.
//! The rest of the gateway finds and calls a journal's leader through [`Leaders`].

mod admission;
mod answers;
pub mod coordinator;
mod deployment;
mod duties;
mod leaders;
mod membership;
mod names;
mod overview;
mod ownership;
mod peer;
mod placement;
mod reach;
mod seat;
mod tenure;
mod unopened;
mod versions;

pub use self::admission::Admission;
pub use self::answers::handler;
pub use self::duties::Duties;
pub use self::leaders::{Call, Leaders, Tries};
pub use self::membership::Membership;
pub use self::names::Name;
pub use self::overview::{Brokers, Overview};
pub use self::ownership::Ownership;
pub use self::tenure::Tenure;
pub use self::versions::announce;
