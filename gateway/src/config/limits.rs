//! The `limits` section.

use std::num::NonZeroU64;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use wire::Limits;

use super::error::{ConfigError, Under};
use super::quantity::{self, Size, Span};
use super::storage::set;

const MAX_COUNT: u32 = 1_000_000;
const MEMORY_BYTES: std::ops::RangeInclusive<u64> = 1 << 20..=2 << 30;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct LimitKeys {
    /// Default: 10000.
    #[schemars(range(min = 1, max = MAX_COUNT))]
    connections: Option<usize>,
    /// Default: 5000.
    #[schemars(range(min = 1, max = MAX_COUNT))]
    connections_per_address: Option<usize>,
    /// The largest Kafka request. Default: 64MiB.
    request_bytes: Option<Size>,
    /// For all large requests. Default: 128MiB.
    request_memory_bytes: Option<Size>,
    /// For all fetch responses. Default: 64MiB.
    fetch_memory_bytes: Option<Size>,
    /// The rate of history while others read the tail.
    replay_bytes_per_second: Option<Size>,
    /// Closes an idle connection. Default: 10m.
    idle: Option<Span>,
    /// The time for TLS or SASL. Default: 30s.
    login: Option<Span>,
    /// For one name from one address. Default: 20.
    #[schemars(range(min = 1, max = MAX_COUNT))]
    failed_logins_per_minute: Option<u32>,
    /// How long an idle group keeps offsets whose records are gone. Default: 7d.
    offsets_retention: Option<Span>,
    /// The longest `transaction.timeout.ms` that a producer may ask for. Default: 15m.
    transaction_timeout: Option<Span>,
}

impl LimitKeys {
    pub fn build(self) -> Result<Limits, ConfigError> {
        let mut limits = Limits::default();
        let count = |value| quantity::number(value, 1..=MAX_COUNT as usize);
        let size = |value, range| quantity::size(value, range).map(|bytes| bytes.map(|bytes| bytes as usize));
        let span = |value| quantity::span(value, Duration::from_secs(1)..=quantity::DAY);
        set(&mut limits.connections, count(self.connections)).under("connections")?;
        set(&mut limits.connections_per_address, count(self.connections_per_address))
            .under("connections_per_address")?;
        let request_bytes = size(self.request_bytes, 16 << 10..=limits.request_bytes as u64);
        set(&mut limits.request_bytes, request_bytes).under("request_bytes")?;
        set(&mut limits.request_memory_bytes, size(self.request_memory_bytes, MEMORY_BYTES))
            .under("request_memory_bytes")?;
        set(&mut limits.fetch_memory_bytes, size(self.fetch_memory_bytes, MEMORY_BYTES)).under("fetch_memory_bytes")?;
        let replay_rate = quantity::size(self.replay_bytes_per_second, 1 << 20..=1 << 40);
        set(&mut limits.replay_bytes_per_second, replay_rate.map(|bytes| bytes.and_then(NonZeroU64::new)))
            .under("replay_bytes_per_second")?;
        set(&mut limits.idle, span(self.idle)).under("idle")?;
        set(&mut limits.login, span(self.login)).under("login")?;
        let failed_logins = quantity::number(self.failed_logins_per_minute, 1..=MAX_COUNT);
        set(&mut limits.failed_logins_per_minute, failed_logins).under("failed_logins_per_minute")?;
        let retention = quantity::span(self.offsets_retention, Duration::from_secs(1)..=100 * quantity::YEAR);
        set(&mut limits.offsets_retention, retention).under("offsets_retention")?;
        let timeout = quantity::span(self.transaction_timeout, Duration::from_secs(1)..=Duration::from_secs(24 * 3600));
        set(&mut limits.transaction_timeout, timeout).under("transaction_timeout")?;
        Ok(limits)
    }
}
