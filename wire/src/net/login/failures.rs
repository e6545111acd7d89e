//! Limits failed logins. They are counted for a name from an address, so that one client with an old password locks
//! out neither its neighbours nor the same user elsewhere, and under a higher limit for the address as a whole.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::LoginError;
use crate::clock;

const WINDOW: Duration = Duration::from_secs(60);
/// An address may fail as often as this many names may.
const NAMES_PER_ADDRESS: u32 = 10;
const COUNTS_MAX: NonZeroUsize = NonZeroUsize::new(1 << 16).unwrap();

/// An address, and the hash of a name unless the count is of all names.
type Key = (IpAddr, Option<u64>);

struct Count {
    since: Instant,
    failures: u32,
}

pub(super) struct Failures {
    max_per_name: u32,
    hasher: RandomState,
    counts: Mutex<LruCache<Key, Count>>,
}

impl Failures {
    pub fn new(max_per_name: u32) -> Self {
        Self { max_per_name, hasher: RandomState::new(), counts: Mutex::new(LruCache::sparse(COUNTS_MAX)) }
    }

    /// Runs `check` unless a limit is reached, and counts its failure.
    pub fn attempt<T>(&self, peer: IpAddr, name: &str, check: impl FnOnce() -> Option<T>) -> Result<T, LoginError> {
        let address = network(peer);
        let limits = [
            ((address, Some(self.hasher.hash_one(name))), self.max_per_name),
            ((address, None), self.max_per_name.saturating_mul(NAMES_PER_ADDRESS)),
        ];
        if limits.iter().any(|(key, max)| self.current(key) >= *max) {
            return Err(LoginError::TooMany);
        }
        check().ok_or_else(|| {
            limits.into_iter().for_each(|(key, _)| self.count(key));
            LoginError::Wrong
        })
    }

    fn current(&self, key: &Key) -> u32 {
        self.counts.lock().get(key).filter(|count| clock::since(count.since) < WINDOW).map_or(0, |count| count.failures)
    }

    fn count(&self, key: Key) {
        let mut counts = self.counts.lock();
        match counts.get_mut(&key).filter(|count| clock::since(count.since) < WINDOW) {
            Some(count) => count.failures = count.failures.saturating_add(1),
            None => drop(counts.put(key, Count { since: clock::now(), failures: 1 })),
        }
    }
}

/// One IPv6 host can choose any address of its /64.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
