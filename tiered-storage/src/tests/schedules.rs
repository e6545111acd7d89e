//! Runs a simulation from a seed, which fixes all of it: steps, faults, ids, and how long each request and job takes.
//!
//! Everything runs on one thread, under a clock that leaps to the next timer whenever no task can go on.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};

use super::faulty::{Fault, Faulty};
use crate::platform::{Clock, Random};
use crate::workers::{Executor, Job};
use crate::{Platform, Result};

const QUICK_SCHEDULES: u64 = 40;
const REPEATED_SCHEDULES: u64 = 5;
const FAULT_MAX_MS: u64 = 20;
const DELAY_MAX_MS: u64 = 4;
const FIRST_DATE_MS: u64 = 1_800_000_000_000;
/// How far the dates of two processes may differ.
const SKEW_MAX_MS: u64 = 60_000;

/// Clones share the run.
#[derive(Debug, Clone)]
pub struct Simulation {
    started_at: Instant,
    random: Arc<Mutex<StdRng>>,
    /// A digest of every request to the store and all that was served, each with its time.
    history: Arc<Mutex<DefaultHasher>>,
}

impl Simulation {
    pub fn below(&self, bound: u64) -> u64 {
        self.random.lock().random_range(0..bound)
    }

    pub fn record(&self, event: impl Hash) {
        (now() - self.started_at, event).hash(&mut *self.history.lock());
    }

    /// The time that a request or a job takes. Half of them take none, and only let other tasks run.
    pub async fn delay(&self) {
        match self.below(2 * DELAY_MAX_MS).saturating_sub(DELAY_MAX_MS - 1) {
            0 => tokio::task::yield_now().await,
            ms => tokio::time::sleep(Duration::from_millis(ms)).await,
        }
    }

    /// That of a new process.
    pub fn platform(&self) -> Platform {
        let clock =
            SimulatedClock { started_at: self.started_at, first_date_ms: FIRST_DATE_MS + self.below(SKEW_MAX_MS) };
        Platform { clock: Arc::new(clock), random: Arc::new(self.clone()), executor: Some(Arc::new(self.clone())) }
    }

    /// A fault of writes that ends by itself, so that a step which waits for a commit goes on.
    pub fn disturb(&self, store: &Arc<Faulty>) {
        let faults =
            [Fault::Throttled, Fault::PutsFrozen, Fault::LosesReplies, Fault::DelaysReplies, Fault::RefusesFiles];
        store.set(faults[self.below(faults.len() as u64) as usize]);
        let store = Arc::clone(store);
        let lasts = Duration::from_millis(self.below(FAULT_MAX_MS));
        tokio::spawn(async move {
            tokio::time::sleep(lasts).await;
            store.set(Fault::None);
        });
    }
}

impl Random for Simulation {
    fn fill(&self, bytes: &mut [u8]) {
        self.random.lock().fill_bytes(bytes);
    }
}

impl Executor for Simulation {
    fn execute(&self, job: Job) -> Result<()> {
        let simulation = self.clone();
        tokio::spawn(async move {
            simulation.delay().await;
            job();
        });
        Ok(())
    }
}

struct SimulatedClock {
    started_at: Instant,
    first_date_ms: u64,
}

impl Clock for SimulatedClock {
    fn now(&self) -> Instant {
        now()
    }

    fn unix_ms(&self) -> u64 {
        self.first_date_ms + (now() - self.started_at).as_millis() as u64
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration))
    }
}

/// The runtime's time: simulated in a simulation, and real in other tests.
pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Returns the digest of the history.
fn run(seed: u64, schedule: &impl AsyncFn(Simulation)) -> u64 {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let running = async {
        let random = Arc::new(Mutex::new(StdRng::seed_from_u64(seed)));
        let simulation = Simulation { started_at: now(), random, history: Arc::default() };
        let ended = tokio::time::timeout(Duration::from_secs(600), schedule(simulation.clone())).await;
        assert!(ended.is_ok(), "it hangs");
        simulation.history.lock().finish()
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(running)));
    outcome.unwrap_or_else(|_| panic!("repeat this with LOGWEIR_SEED={seed}"))
}

/// `LOGWEIR_SEEDS=n` runs `n` times as many schedules, and `LOGWEIR_SEED=n` only that one.
fn seeds(count: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = 0..count * number("LOGWEIR_SEEDS").unwrap_or(1);
    number("LOGWEIR_SEED").map_or(all, |seed| seed..seed + 1)
}

pub fn simulate(schedule: impl AsyncFn(Simulation)) {
    for seed in seeds(QUICK_SCHEDULES) {
        run(seed, &schedule);
    }
}

pub fn assert_repeats(schedule: impl AsyncFn(Simulation)) {
    let mut other_seeds = None;
    for seed in seeds(REPEATED_SCHEDULES) {
        let digest = run(seed, &schedule);
        assert_eq!(run(seed, &schedule), digest, "seed {seed}");
        assert_ne!(other_seeds.replace(digest), Some(digest));
    }
}
