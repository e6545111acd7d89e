//! Seeded schedules of a coordinator and its clients, under both protocols.
//!
//! A seed decides who runs next, how the clock leaps, when the store commits, and who crashes. A deposed coordinator
//! goes on answering the clients that have not noticed. In every schedule:
//!
//! - a partition has one owner in a generation, and an earlier owner cannot commit it;
//! - a commit that was acknowledged is never taken back;
//! - once the faults end, every client has a share and every partition an owner.

mod classic;
mod client;
mod clock;
mod consumer;
mod store;

use std::cell::RefCell;
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use rand::prelude::*;
use uuid::Uuid;

use self::client::{Checker, Client};
use self::clock::SimulatedClock;
use self::store::Store;
use super::{Coordinator, Groups};
use crate::backend::{Backend, Topic};

const QUICK_SCHEDULES: u64 = 200;
const STEPS: usize = 150;
const SETTLING_ROUNDS_MAX: usize = 100;
const CLIENTS: usize = 3;
const PARTITIONS: i32 = 4;
const GROUP: &str = "group";

/// What clients share with the schedule.
struct World {
    seed: u64,
    random: RefCell<StdRng>,
    clock: Arc<SimulatedClock>,
    groups: Groups,
    checker: RefCell<Checker>,
    /// A digest of all that has happened, if one is wanted.
    history: Option<RefCell<DefaultHasher>>,
}

/// These clients bring their subscriptions resolved.
struct NoTopics;

impl Backend for NoTopics {
    fn topics(&self) -> Vec<Arc<dyn Topic>> {
        Vec::new()
    }

    fn topic(&self, _: &str) -> Option<Arc<dyn Topic>> {
        None
    }

    fn topic_by_id(&self, _: Uuid) -> Option<Arc<dyn Topic>> {
        None
    }
}

type Protocol = fn(Client) -> LocalBoxFuture<'static, ()>;

struct Schedule {
    world: Rc<World>,
    protocol: Protocol,
    clients: Vec<LocalBoxFuture<'static, ()>>,
    store: Arc<Store>,
    is_store_down: bool,
}

impl World {
    fn below(&self, bound: usize) -> usize {
        self.random.borrow_mut().random_range(0..bound)
    }

    fn record(&self, event: impl Debug) {
        if let Some(history) = &self.history {
            format!("{event:?}").hash(&mut *history.borrow_mut());
        }
    }

    fn coordinator(&self) -> Arc<Coordinator> {
        self.groups.of(GROUP).unwrap()
    }
}

impl Schedule {
    fn new(seed: u64, protocol: Protocol, keeps_history: bool) -> Self {
        let clock = Arc::new(SimulatedClock::new());
        let world = Rc::new(World {
            seed,
            random: RefCell::new(StdRng::seed_from_u64(seed)),
            groups: Groups::with_clock(1, clock.clone()),
            clock,
            checker: RefCell::default(),
            history: keeps_history.then(RefCell::default),
        });
        let store = Store::first();
        world.groups.open(0, store.clone(), store.durable());
        let clients = (0..CLIENTS).map(|number| protocol(Client::new(&world, number))).collect();
        Self { world, protocol, clients, store, is_store_down: false }
    }

    fn step(&mut self) {
        let world = self.world.clone();
        let client = world.below(CLIENTS);
        match world.below(100) {
            0 => self.clients[client] = (self.protocol)(Client::new(&world, client)),
            1 | 2 => self.take_over(),
            3 => self.is_store_down = true,
            4..=9 => self.is_store_down = false,
            10 => self.pass(Duration::from_secs(world.below(60) as u64)),
            11..=18 => self.pass(Duration::from_millis(world.below(1500) as u64)),
            19..=45 if !self.is_store_down => self.store.commit(1 + world.below(4)),
            _ => self.run(client),
        }
    }

    /// A commit that was under way may land, and nobody is told.
    fn take_over(&mut self) {
        self.store = self.store.successor(self.world.below(3));
        self.world.groups.open(0, self.store.clone(), self.store.durable());
    }

    fn pass(&self, time: Duration) {
        self.world.clock.advance(time);
        self.world.coordinator().expire();
    }

    fn run(&mut self, client: usize) {
        assert!((&mut self.clients[client]).now_or_never().is_none());
    }

    fn settle(&mut self) {
        self.world.checker.borrow_mut().is_calm = true;
        for _ in 0..SETTLING_ROUNDS_MAX {
            for client in (0..CLIENTS).cycle().take(2 * CLIENTS) {
                self.run(client);
                self.store.commit(usize::MAX);
            }
            if self.world.checker.borrow().is_settled() {
                return;
            }
            self.pass(Duration::from_secs(4));
        }
        panic!("seed {}: the group never settled: {:?}", self.world.seed, self.world.checker.borrow());
    }
}

const CLASSIC: Protocol = |client| classic::run(client).boxed_local();
const CONSUMER: Protocol = |client| consumer::run(client).boxed_local();

/// Returns the digest of the history, if that is kept.
fn simulate(seed: u64, protocol: Protocol, keeps_history: bool) -> Option<u64> {
    let mut schedule = Schedule::new(seed, protocol, keeps_history);
    for _ in 0..STEPS {
        schedule.step();
    }
    schedule.settle();
    schedule.take_over();
    Client::new(&schedule.world, 0).check_offsets().now_or_never().unwrap();
    schedule.world.record(schedule.store.durable());
    schedule.world.history.as_ref().map(|history| history.borrow().finish())
}

/// `LOGWEIR_SEEDS=n` runs `n` times as many schedules, and `LOGWEIR_SEED=n` only that one.
fn simulate_all(protocol: Protocol) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = 0..QUICK_SCHEDULES * number("LOGWEIR_SEEDS").unwrap_or(1);
    for seed in number("LOGWEIR_SEED").map_or(all, |seed| seed..seed + 1) {
        simulate(seed, protocol, false);
    }
}

#[test]
fn a_classic_group_fences_old_owners_keeps_its_commits_and_settles() {
    simulate_all(CLASSIC);
}

#[test]
fn a_consumer_protocol_group_fences_old_owners_keeps_its_commits_and_settles() {
    simulate_all(CONSUMER);
}

#[test]
fn a_seed_repeats_every_answer_and_every_stored_change_and_another_seed_does_not() {
    for protocol in [CLASSIC, CONSUMER] {
        let digests = || Vec::from_iter((0..20).map(|seed| simulate(seed, protocol, true)));
        let first = digests();
        assert_eq!(digests(), first);
        assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
    }
}
