//! Seeded schedules of transactional producers, their coordinators and their participants, under both protocols.
//!
//! Producers stall, crash and fence one another. In every schedule a transaction is whole or absent, present if its commit
//! was acknowledged, absent if none was asked for, and ended once the faults are over.

mod world;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ids::{Epoch, Offset};
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::world::{SHARDS, World};
use crate::calls::Call;
use crate::group::Caller;
use crate::transaction::{Enlistment, ProducerIdentity, TransactionalProducer};
use crate::*;

const QUICK_SCHEDULES: u64 = 60;
const TIMEOUT_MS: i32 = 4000;
const IDS: [&str; 2] = ["team-0", "team-1"];
const GROUP: &str = "team-2";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Outcome {
    #[default]
    NoCommitAsked,
    CommitAsked,
    Committed,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Attempt {
    values: BTreeSet<i32>,
    outcome: Outcome,
}

#[derive(Clone)]
struct Client {
    world: Arc<World>,
    attempts: Arc<Mutex<Vec<Attempt>>>,
    id: &'static str,
    is_version_2: bool,
}

/// Tries until the answer is not one to retry on.
async fn insist<T, F: Future<Output = Result<T, ResponseError>>>(ask: impl Fn() -> F) -> Result<T, ResponseError> {
    loop {
        match ask().await {
            Err(error) if error.is_retriable() || error == ResponseError::ConcurrentTransactions => {
                sleep(Duration::from_millis(50)).await
            }
            outcome => return outcome,
        }
    }
}

impl Client {
    fn coordinator_of(&self, name: &str) -> &Broker {
        &self.world.broker(self.world.leader(&Participant::Groups(shard_of(name, SHARDS)))).0
    }

    async fn run(self) {
        loop {
            let lifetime = Duration::from_millis(self.world.below(30_000) as u64);
            let _ = timeout(lifetime, self.live()).await;
            sleep(Duration::from_millis(self.world.below(6000) as u64)).await;
        }
    }

    async fn live(&self) -> Result<(), ResponseError> {
        let mut producer = insist(|| self.coordinator_of(self.id).init_producer(self.id, None, TIMEOUT_MS)).await?;
        loop {
            self.attempts.lock().push(Attempt::default());
            let attempt = self.attempts.lock().len() - 1;
            for place in 0..=self.world.below(3) {
                let value = (4 * attempt + place) as i32;
                self.attempts.lock()[attempt].values.insert(value);
                self.write(producer, value).await?;
            }
            let commits = self.world.below(4) > 0;
            self.attempts.lock()[attempt].outcome = if commits { Outcome::CommitAsked } else { Outcome::NoCommitAsked };
            let end = || async move {
                let ended =
                    self.coordinator_of(self.id).end_transaction(self.id, producer, commits, self.is_version_2).await;
                if self.world.one_in(10) { Err(ResponseError::RequestTimedOut) } else { ended }
            };
            producer = insist(end).await?;
            self.attempts.lock()[attempt].outcome = if commits { Outcome::Committed } else { Outcome::NoCommitAsked };
        }
    }

    /// To a journal of topics, or as an offset in a partition of the value's own.
    async fn write(&self, producer: ProducerIdentity, value: i32) -> Result<(), ResponseError> {
        let participant = match self.world.below(SHARDS + 1) {
            SHARDS => Participant::Groups(shard_of(GROUP, SHARDS)),
            shard => Participant::Topics(shard.to_string()),
        };
        let partitions = vec![(format!("{participant:?}"), 0)];
        let added = Enlistment {
            transactional_id: self.id.into(),
            producer,
            partitions,
            has_offsets: false,
            adds: true,
            participants: Vec::new(),
        };
        if !self.is_version_2 {
            insist(|| added.answer(self.coordinator_of(self.id))).await?;
        }
        let enlistment = Enlistment { adds: self.is_version_2, participants: vec![participant.clone()], ..added };
        let send = || async {
            let (broker, site) = self.world.broker(self.world.leader(&participant));
            let ticket = broker.ask_coordinator(self.id, &enlistment).await?;
            self.world.delay().await;
            let Participant::Topics(journal) = &participant else {
                let offset =
                    CommittedOffset { offset: Offset::ZERO, leader_epoch: Epoch::UNKNOWN, metadata: String::new() };
                let offsets = [(("input", value), offset)].into();
                return broker
                    .groups
                    .of(GROUP)?
                    .commit_in(ticket, GROUP, Caller::new("", None, -1), offsets, Vec::new())
                    .await;
            };
            site.append(journal, ticket, value).await
        };
        insist(send).await
    }
}

async fn simulate(seed: u64) -> Vec<Attempt> {
    let world = World::new(seed);
    let attempts = Arc::<Mutex<Vec<Attempt>>>::default();
    let mut chores = JoinSet::new();
    for (broker, _) in world.brokers.get().unwrap().clone() {
        chores.spawn(async move { broker.keep_transactions().await });
    }
    let mut clients = JoinSet::new();
    // The first id has two instances, which fence each other.
    for (id, is_version_2) in [(IDS[0], seed & 1 == 0), (IDS[0], seed & 2 == 0), (IDS[1], seed & 4 == 0)] {
        clients.spawn(Client { world: world.clone(), attempts: attempts.clone(), id, is_version_2 }.run());
    }
    for _ in 0..20 {
        sleep(Duration::from_millis(world.below(3000) as u64)).await;
        let shard = world.below(SHARDS);
        if world.one_in(2) { world.take_over_groups(shard) } else { world.take_over_topics(shard) }
    }
    clients.shutdown().await;
    *world.is_calm.lock() = true;
    sleep(Duration::from_secs(15)).await;
    chores.shutdown().await;

    let shard = shard_of(GROUP, SHARDS);
    world.take_over_groups(shard);
    let shard = world.broker(world.leader(&Participant::Groups(shard))).0.groups.of(GROUP).unwrap();
    assert_eq!(shard.open_transactions(), [], "seed {seed}");
    let mut present =
        shard.offsets(GROUP, |offsets| BTreeSet::from_iter(offsets.values().flat_map(|all| all.keys().copied())));
    for (_, term) in world.topics.lock().iter() {
        let records = term.durable.lock();
        assert!(records.open.is_empty(), "seed {seed}: a transaction hangs");
        present.extend(&records.committed);
    }
    let attempts = attempts.lock().clone();
    for attempt in &attempts {
        let (is_whole, is_absent) = (attempt.values.is_subset(&present), attempt.values.is_disjoint(&present));
        let is_right = match attempt.outcome {
            Outcome::NoCommitAsked => is_absent,
            Outcome::CommitAsked => is_whole || is_absent,
            Outcome::Committed => is_whole,
        };
        assert!(is_right, "seed {seed}: of {attempt:?}, {:?} are there", &attempt.values & &present);
    }
    attempts
}

fn run(seed: u64) -> Vec<Attempt> {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(simulate(seed))
}

/// `LOGWEIR_SEEDS=n` runs `n` times as many schedules, and `LOGWEIR_SEED=n` only that one.
#[test]
fn transactions_are_whole_or_absent_and_end_through_takeovers_lost_calls_and_fencing() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = 0..QUICK_SCHEDULES * number("LOGWEIR_SEEDS").unwrap_or(1);
    let seeds = number("LOGWEIR_SEED").map_or(all, |seed| seed..seed + 1);
    let commits = seeds.clone().flat_map(run).filter(|attempt| attempt.outcome == Outcome::Committed).count();
    assert!(commits >= 5 * seeds.count(), "only {commits} transactions committed");
}

#[test]
fn a_seed_repeats_every_transaction() {
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn a_producer_that_runs_out_of_epochs_gets_another_id_and_may_still_repeat_its_last_commit() {
    let mut producer = TransactionalProducer::new(1, TIMEOUT_MS, 0);
    let mut caller = producer.saved.producer;
    while producer.saved.producer.id == 1 {
        caller = producer.saved.producer;
        let offsets = Enlistment {
            transactional_id: "t".into(),
            producer: caller,
            partitions: Vec::new(),
            has_offsets: true,
            adds: true,
            participants: Vec::new(),
        };
        producer.enlist(&offsets, 0).unwrap();
        producer.end(caller, true, Some(2), 0).unwrap();
    }
    assert_eq!((caller.epoch, producer.saved.producer), (i16::MAX - 1, ProducerIdentity { id: 2, epoch: 0 }));
    assert_eq!(producer.end(caller, true, Some(3), 0), Ok(()));
    assert_eq!(producer.end(caller, false, Some(3), 0), Err(ResponseError::InvalidTxnState));
    assert_eq!(producer.saved.producer.id, 2);
}
