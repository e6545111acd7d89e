//! Several nodes on one bucket, as one Kafka cluster.

pub mod coordinator;
pub mod peer;
