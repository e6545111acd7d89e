//! What clients may take of a broker.

use std::time::Duration;

use crate::frame::FRAME_MAX_BYTES;

#[derive(Clone, Debug)]
pub struct Limits {
    pub connections: usize,
    pub connections_per_address: usize,
    pub request_bytes: usize,
    /// Of all large requests together, from their first byte until they are answered.
    pub request_memory_bytes: usize,
    /// Of the records in all fetch responses together, until they are sent.
    pub fetch_memory_bytes: usize,
    /// How long a client may send no request, or read nothing of a response.
    pub idle: Duration,
    /// How long the TLS handshake may take, and then the login.
    pub login: Duration,
    /// For one user's name from one address.
    pub failed_logins_per_minute: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 10_000,
            connections_per_address: 5_000,
            request_bytes: FRAME_MAX_BYTES,
            request_memory_bytes: 2 * FRAME_MAX_BYTES,
            fetch_memory_bytes: 64 << 20,
            // Kafka's default; clients reconnect.
            idle: Duration::from_secs(600),
            login: Duration::from_secs(30),
            failed_logins_per_minute: 20,
        }
    }
}
