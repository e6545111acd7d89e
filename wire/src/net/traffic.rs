//! Counts of a broker's requests. Counting takes no lock and allocates nothing.

use std::array;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;

/// The upper bounds of the histogram of durations.
pub const DURATION_BOUNDS: [Duration; 9] = {
    const fn us(micros: u64) -> Duration {
        Duration::from_micros(micros)
    }
    [us(250), us(1000), us(5000), us(25_000), us(100_000), us(500_000), us(1_000_000), us(5_000_000), us(30_000_000)]
};
const BUCKETS: usize = DURATION_BOUNDS.len() + 1;

pub struct Traffic {
    apis: Vec<(ApiKey, Counters)>,
    connections: AtomicU64,
}

/// Aligned, so that cores that serve different APIs share no cache line.
#[derive(Default)]
#[repr(align(128))]
struct Counters {
    durations: [AtomicU64; BUCKETS],
    micros: AtomicU64,
    received_bytes: AtomicU64,
    sent_bytes: AtomicU64,
}

/// The answered requests of one API.
pub struct Requests {
    pub api: String,
    /// How many were within each of [`DURATION_BOUNDS`] and above the one before, and then how many were slower.
    pub durations: [u64; BUCKETS],
    pub duration: Duration,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

impl Traffic {
    pub(crate) fn of(apis: impl Iterator<Item = ApiKey>) -> Self {
        Self { apis: apis.map(|key| (key, Counters::default())).collect(), connections: AtomicU64::new(0) }
    }

    pub fn requests(&self) -> impl Iterator<Item = Requests> {
        self.apis.iter().map(|(key, counters)| Requests {
            api: format!("{key:?}"),
            durations: array::from_fn(|bucket| counters.durations[bucket].load(Relaxed)),
            duration: Duration::from_micros(counters.micros.load(Relaxed)),
            received_bytes: counters.received_bytes.load(Relaxed),
            sent_bytes: counters.sent_bytes.load(Relaxed),
        })
    }

    pub fn connections(&self) -> u64 {
        self.connections.load(Relaxed)
    }

    /// `api` is an index into those that it was made of.
    pub(crate) fn count(&self, api: usize, duration: Duration, received_bytes: usize, sent_bytes: usize) {
        let Some((_, counters)) = self.apis.get(api) else { return };
        counters.durations[DURATION_BOUNDS.partition_point(|bound| *bound < duration)].fetch_add(1, Relaxed);
        counters.micros.fetch_add(duration.as_micros() as u64, Relaxed);
        counters.received_bytes.fetch_add(received_bytes as u64, Relaxed);
        counters.sent_bytes.fetch_add(sent_bytes as u64, Relaxed);
    }

    /// Counts a connection until the result is dropped.
    pub(crate) fn connect(&self) -> impl Drop {
        struct Connected<'a>(&'a AtomicU64);
        impl Drop for Connected<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        self.connections.fetch_add(1, Relaxed);
        Connected(&self.connections)
    }
}
