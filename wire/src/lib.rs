//! The broker side of Kafka's protocol.
