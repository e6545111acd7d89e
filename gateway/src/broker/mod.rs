//! The backend of `wire`'s Kafka broker: the catalog's topics as consumers read them, and the cluster's other brokers.

mod backend;
mod cluster;
mod partition;
#[cfg(test)]
mod tests;
mod vacant;

pub use self::backend::BrokerBackend;
pub use self::cluster::ClusterBrokers;
