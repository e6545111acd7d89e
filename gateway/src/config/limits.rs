//! The `limits` section.

use std::num::NonZeroU64;
use std::time::Duration;

use serde::Deserialize;
use wire::Limits;

use super::error::{ConfigError, Under};
use super::quantity::{self, Size, Span};
use super::storage::set;

const MAX_COUNT: u32 = 1_000_000;
const MEMORY_BYTES: std::ops::RangeInclusive<u64> = 1 << 20..=2 << 30;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct LimitKeys {
    connections: Option<usize>,
    connections_per_address: Option<usize>,
    request_bytes: Option<Size>,
    request_memory_bytes: Option<Size>,
    fetch_memory_bytes: Option<Size>,
    replay_bytes_per_second: Option<Size>,
    idle: Option<Span>,
    login: Option<Span>,
    failed_logins_per_minute: Option<u32>,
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
        Ok(limits)
    }
}
