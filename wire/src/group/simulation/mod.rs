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
mod consumer;
mod store;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::{FutureExt, poll};
use rand::prelude::*;

use self::client::{Client, Ledger};
use self::store::Store;
use super::{Coordinator, Groups};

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
    groups: Groups,
    ledger: RefCell<Ledger>,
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

    fn coordinator(&self) -> Arc<Coordinator> {
        self.groups.of(GROUP).unwrap()
    }
}

impl Schedule {
    fn new(seed: u64, protocol: Protocol) -> Self {
        let random = RefCell::new(StdRng::seed_from_u64(seed));
        let world = Rc::new(World { seed, random, groups: Groups::new(1), ledger: RefCell::default() });
        let store = Store::first();
        world.groups.open(0, store.clone(), store.durable());
        let clients = (0..CLIENTS).map(|number| protocol(Client::new(&world, number))).collect();
        Self { world, protocol, clients, store, is_store_down: false }
    }

    async fn step(&mut self) {
        let (world, client) = (self.world.clone(), self.world.below(CLIENTS));
        match world.below(100) {
            0 => self.clients[client] = (self.protocol)(Client::new(&world, client)),
            1 | 2 => self.take_over(),
            3 => self.is_store_down = true,
            4..=9 => self.is_store_down = false,
            10 => self.pass(Duration::from_secs(world.below(60) as u64)).await,
            11..=18 => self.pass(Duration::from_millis(world.below(1500) as u64)).await,
            19..=45 if !self.is_store_down => self.store.commit(1 + world.below(4)),
            _ => self.run(client).await,
        }
    }

    /// A commit that was under way may land, and nobody is told.
    fn take_over(&mut self) {
        self.store = self.store.successor(self.world.below(3));
        self.world.groups.open(0, self.store.clone(), self.store.durable());
    }

    async fn pass(&self, time: Duration) {
        tokio::time::advance(time).await;
        self.world.coordinator().expire();
    }

    async fn run(&mut self, client: usize) {
        assert!(poll!(&mut self.clients[client]).is_pending());
    }

    async fn settle(&mut self) {
        self.world.ledger.borrow_mut().is_calm = true;
        for _ in 0..SETTLING_ROUNDS_MAX {
            for client in (0..CLIENTS).cycle().take(2 * CLIENTS) {
                self.run(client).await;
                self.store.commit(usize::MAX);
            }
            if self.world.ledger.borrow().is_settled() {
                return;
            }
            self.pass(Duration::from_secs(4)).await;
        }
        panic!("seed {}: the group never settled: {:?}", self.world.seed, self.world.ledger.borrow());
    }
}

/// `LOGWEIR_SEEDS=n` runs `n` times as many schedules.
async fn simulate(protocol: Protocol) {
    let factor = std::env::var("LOGWEIR_SEEDS").map_or(1, |factor| factor.parse().unwrap());
    for seed in 0..QUICK_SCHEDULES * factor {
        let mut schedule = Schedule::new(seed, protocol);
        for _ in 0..STEPS {
            schedule.step().await;
        }
        schedule.settle().await;
        schedule.take_over();
        Client::new(&schedule.world, 0).check_offsets().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_classic_group_fences_old_owners_keeps_its_commits_and_settles() {
    tokio::task::unconstrained(simulate(|client| classic::run(client).boxed_local())).await;
}

#[tokio::test(start_paused = true)]
async fn a_consumer_protocol_group_fences_old_owners_keeps_its_commits_and_settles() {
    tokio::task::unconstrained(simulate(|client| consumer::run(client).boxed_local())).await;
}
