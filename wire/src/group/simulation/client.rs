//! What a client does under either protocol, and the checker of its answers.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::rc::Rc;
use std::sync::Arc;

use ids::{Epoch, Offset};
use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::{CLIENTS, GROUP, PARTITIONS, World};
use crate::group::{Caller, CommittedOffset, Coordinator};

pub const TOPIC: &str = "topic";
pub const TOPIC_ID: Uuid = Uuid::from_u128(1);

#[derive(Debug, Default)]
pub struct Checker {
    /// The faults have ended.
    pub is_calm: bool,
    /// The source of ids and of offsets, so that a later commit is a higher one.
    counter: i64,
    /// By partition and generation, the client that was given it.
    owners: BTreeMap<(i32, i32), usize>,
    acknowledged: BTreeMap<i32, i64>,
    /// By client, the share that it has committed in the calm and still has.
    working: [Vec<i32>; CLIENTS],
}

impl Checker {
    pub fn is_settled(&self) -> bool {
        let mut owned = self.working.concat();
        owned.sort_unstable();
        self.working.iter().all(|share| !share.is_empty()) && owned.into_iter().eq(0..PARTITIONS)
    }

    fn last_owner(&self, partition: i32) -> Option<usize> {
        self.owners.range((partition, i32::MIN)..=(partition, i32::MAX)).next_back().map(|(_, owner)| *owner)
    }
}

/// One run of a client's process.
pub struct Client {
    world: Rc<World>,
    number: usize,
    /// It may have been deposed.
    pub coordinator: Arc<Coordinator>,
    pub instance_id: Option<String>,
    pub member_id: String,
    /// Or the member's epoch.
    pub generation: i32,
    pub share: Vec<i32>,
}

pub fn committed_at(offset: i64) -> CommittedOffset {
    CommittedOffset { offset: Offset(offset), leader_epoch: Epoch::UNKNOWN, metadata: String::new() }
}

impl Client {
    /// Which clients are static depends on the seed.
    pub fn new(world: &Rc<World>, number: usize) -> Self {
        let instance_id = (world.seed >> number & 1 == 1).then(|| number.to_string());
        let (world, coordinator) = (world.clone(), world.coordinator());
        Self { world, number, coordinator, instance_id, member_id: String::new(), generation: 0, share: Vec::new() }
    }

    pub fn next_number(&self) -> i64 {
        let mut checker = self.world.checker.borrow_mut();
        checker.counter += 1;
        checker.counter
    }

    /// Never in the calm.
    pub fn by_chance(&self, one_in: usize) -> bool {
        !self.world.checker.borrow().is_calm && self.world.below(one_in) == 0
    }

    pub fn caller(&self) -> Caller<'_> {
        Caller::new(&self.member_id, self.instance_id.as_deref(), self.generation)
    }

    /// Lets others run while an answer travels, and may lose it. A failure has the client find its coordinator again.
    pub async fn receive<T: Debug>(&mut self, answer: Result<T, ResponseError>) -> Result<T, ResponseError> {
        futures::pending!();
        // By the calm, a deposed coordinator has found out.
        let is_closed =
            self.world.checker.borrow().is_calm && !Arc::ptr_eq(&self.coordinator, &self.world.coordinator());
        let answer = if is_closed || self.by_chance(15) { Err(ResponseError::NetworkException) } else { answer };
        self.world.record((self.number, &answer));
        if answer.is_err() {
            self.coordinator = self.world.coordinator();
        }
        answer
    }

    pub fn give_up_share(&mut self) {
        self.share.clear();
        self.world.checker.borrow_mut().working[self.number].clear();
    }

    pub fn take_share(&mut self, share: Vec<i32>) {
        self.give_up_share();
        let (seed, generation) = (self.world.seed, self.generation);
        for &partition in &share {
            let other = self.world.checker.borrow_mut().owners.insert((partition, generation), self.number);
            let is_alone = other.is_none_or(|other| other == self.number);
            assert!(is_alone, "seed {seed}: partition {partition} has two owners in generation {generation}");
        }
        self.share = share;
    }

    pub async fn commit(&mut self) -> Result<(), ResponseError> {
        let (world, offset) = (self.world.clone(), self.next_number());
        let is_owner = self.share.iter().all(|&each| world.checker.borrow().last_owner(each) == Some(self.number));
        let offsets = self.share.iter().map(|&each| ((TOPIC, each), committed_at(offset))).collect();
        let partitions = self.share.iter().map(|&each| (TOPIC_ID, each)).collect();
        let answer = self.coordinator.commit(GROUP, self.caller(), offsets, partitions).await;
        if answer.is_ok() {
            assert!(is_owner, "seed {}: an earlier owner has committed {:?}", world.seed, self.share);
            let mut checker = world.checker.borrow_mut();
            for &partition in &self.share {
                let highest = checker.acknowledged.entry(partition).or_default();
                *highest = offset.max(*highest);
            }
            if checker.is_calm {
                checker.working[self.number].clone_from(&self.share);
            }
        }
        self.receive(answer).await
    }

    pub async fn check_offsets(&self) {
        let acknowledged = self.world.checker.borrow().acknowledged.clone();
        if self.coordinator.confirm().await.is_err() {
            return;
        }
        for (partition, offset) in acknowledged {
            let found = self.coordinator.offsets(GROUP, |all| Some(all.get(TOPIC)?.get(&partition)?.offset.0));
            assert!(found >= Some(offset), "seed {}: {found:?} after {offset} was acknowledged", self.world.seed);
        }
    }
}
