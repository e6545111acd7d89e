//! One request that renews the leases of all of a process's journals.
//!
//! Invariant: a new writer adds a number to this series after its seal, and before it waits out the earlier lease. Take
//! a writer that found no successor in its own journal after number n existed. If n + 1 is free later, then any
//! successor has yet to begin that wait, which is all that a lease needs.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::layout::envelope;
use crate::layout::paths::{Numbered, Series};
use crate::store::{Created, Store};
use crate::{Error, Result};

/// A request that was sent at `asked_at` found nothing after `number`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Newest {
    pub number: u64,
    pub asked_at: Instant,
}

struct Look {
    began_at: Instant,
    ended_at: Instant,
    outcome: Result<Newest>,
}

pub(crate) struct Takeovers {
    store: Store,
    folder: Numbered,
    /// False where a folder's lock keeps writers apart.
    is_needed: bool,
    /// A number that exists, or zero.
    known: AtomicU64,
    last_look: Mutex<Option<Look>>,
    /// How many seals this process has made,
    seals: AtomicU64,
    /// and how many of them it has announced.
    announced: Mutex<u64>,
}

impl Takeovers {
    pub fn new(store: &Store, is_needed: bool) -> Self {
        Self {
            store: store.clone(),
            folder: Numbered::versions(Series::Takeovers),
            is_needed,
            known: AtomicU64::new(0),
            last_look: Mutex::default(),
            seals: AtomicU64::new(0),
            announced: Mutex::default(),
        }
    }

    /// Call after a seal. Those that are made at one time share a number.
    pub async fn announce(&self) -> Result<()> {
        let seal = self.seals.fetch_add(1, Ordering::SeqCst) + 1;
        let mut announced = self.announced.lock().await;
        if !self.is_needed || *announced >= seal {
            return Ok(());
        }
        let seals = self.seals.load(Ordering::SeqCst);
        // A number that was free after the seal will do, whoever takes it.
        let number = self.find_newest().await?.number + 1;
        let path = self.folder.path(number);
        match self.store.create(&path, envelope::encode(&())?.into()).await {
            Ok(Created::New) => {}
            _ if self.store.size(&path).await?.is_some() => {}
            outcome => return Err(outcome.err().unwrap_or_else(|| Error::conflict(&path))),
        }
        self.known.fetch_max(number, Ordering::SeqCst);
        *announced = seals;
        Ok(())
    }

    pub fn known(&self) -> u64 {
        self.known.load(Ordering::SeqCst)
    }

    /// Callers share a look that is under way, or began less than `max_age` ago.
    pub async fn newest(&self, max_age: Duration) -> Result<Newest> {
        let platform = &self.store.platform;
        let called_at = platform.now();
        let mut last_look = self.last_look.lock().await;
        let is_fresh = |look: &&Look| look.ended_at > called_at || platform.since(look.began_at) < max_age;
        if let Some(look) = last_look.as_ref().filter(is_fresh) {
            return look.outcome.clone();
        }
        let began_at = platform.now();
        let outcome = self.find_newest().await;
        *last_look = Some(Look { began_at, ended_at: platform.now(), outcome: outcome.clone() });
        outcome
    }

    async fn find_newest(&self) -> Result<Newest> {
        loop {
            let number = self.known();
            let asked_at = self.store.platform.now();
            if self.store.size(&self.folder.path(number + 1)).await?.is_none() {
                return Ok(Newest { number, asked_at });
            }
            let listed = self.store.list(&self.folder.folder, Some(&self.folder.path(number))).await?;
            let numbers = listed.iter().filter_map(|object| self.folder.number(&object.location));
            self.known.fetch_max(numbers.fold(number + 1, u64::max), Ordering::SeqCst);
        }
    }
}
