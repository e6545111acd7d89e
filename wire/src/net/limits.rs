//! What clients may take of a broker.

use std::num::NonZeroU64;
use std::time::Duration;

/// The most memory that one request may take: its bytes, and all that they decode into.
pub(crate) const FRAME_MAX_BYTES: usize = 64 << 20;
const REPLAY_BYTES_PER_SECOND_AND_CORE: u64 = 48 << 20;

#[derive(Clone, Debug)]
pub struct Limits {
    pub connections: usize,
    pub connections_per_address: usize,
    pub request_bytes: usize,
    /// Of all large requests together, from their first byte until they are answered.
    pub request_memory_bytes: usize,
    /// Of the records in all fetch responses together, until they are sent.
    pub fetch_memory_bytes: usize,
    /// Of all replays of history together, while other consumers are being served from the tail.
    pub replay_bytes_per_second: NonZeroU64,
    /// How long a client may send no request, or read nothing of a response.
    pub idle: Duration,
    /// How long the TLS handshake may take, and then the login.
    pub login: Duration,
    /// For one user's name from one address.
    pub failed_logins_per_minute: u32,
    /// How long an idle group keeps offsets that point at no record.
    pub offsets_retention: Duration,
    /// The longest `transaction.timeout.ms` that a producer may ask for.
    pub transaction_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        Self {
            connections: 10_000,
            connections_per_address: 5_000,
            request_bytes: FRAME_MAX_BYTES,
            request_memory_bytes: 2 * FRAME_MAX_BYTES,
            fetch_memory_bytes: 64 << 20,
            replay_bytes_per_second: NonZeroU64::MIN.saturating_add(cores * REPLAY_BYTES_PER_SECOND_AND_CORE - 1),
            // Kafka's default; clients reconnect.
            idle: Duration::from_secs(600),
            login: Duration::from_secs(30),
            failed_logins_per_minute: 20,
            offsets_retention: Duration::from_secs(7 * 24 * 3600),
            transaction_timeout: Duration::from_secs(15 * 60),
        }
    }
}
