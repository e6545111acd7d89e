//! Carries tickets and verdicts between a transaction's coordinator and its participants. `transaction` has the rules.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::stream::{self, FuturesUnordered, StreamExt};
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::Call;
use crate::broker::Broker;
use crate::group::Coordinator;
use crate::random;
use crate::transaction::{
    Enlistment, Participant, ProducerIdentity, Ticket, Transaction, TransactionalProducer, Verdict,
};

const TIMEOUT_TICK: Duration = Duration::from_millis(250);
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// They share commits, so many are needed to keep up with a slow store.
const CHORES_AT_ONCE: usize = 256;
const REVIEWS_PER_CALL: usize = 1000;
/// A review names a transaction's partitions only so that they can be described.
const REVIEWED_PARTITIONS_MAX: usize = 32;

impl Call for Enlistment {
    const METHOD: &str = "enlist";
    type Reply = Ticket;

    async fn answer(&self, broker: &Broker) -> Result<Ticket, ResponseError> {
        let id = &self.transactional_id;
        let shard = broker.groups.of(id)?;
        if self.adds && !shard.has_room_for_partitions(self.partitions.len()) {
            return Err(ResponseError::PolicyViolation);
        }
        let ticket = shard.update_producer(id, |producer, now_ms| producer.enlist(self, now_ms));
        shard.confirm_producer(id).await.and(ticket)
    }
}

/// Tells a participant of a verdict. It answers once it has stored the outcome.
#[derive(Serialize, Deserialize)]
pub(super) struct Finish {
    participant: Participant,
    transactional_id: Arc<str>,
    verdict: Verdict,
    /// Whether to answer with the transaction of that id that is open there afterwards.
    asks_for_open: bool,
}

impl Call for Finish {
    const METHOD: &str = "finish-transaction";
    type Reply = Option<Transaction>;

    async fn answer(&self, broker: &Broker) -> Result<Self::Reply, ResponseError> {
        let Self { participant, transactional_id, verdict, asks_for_open } = self;
        let mut open = Vec::new();
        // What is open is looked at first, so that the commit which follows proves that nobody else had more.
        match participant {
            Participant::Topics(journal) => {
                if *asks_for_open {
                    open.extend(
                        broker
                            .topics
                            .open_transactions(journal)
                            .await
                            .ok_or(ResponseError::NotLeaderOrFollower)?
                            .into_iter()
                            .map(|(open, _)| open),
                    );
                }
                broker.topics.finish(journal, transactional_id, *verdict).await.map_err(|refusal| refusal.error)?;
            }
            Participant::Groups(shard) => {
                let shard = broker.groups.shard(*shard)?;
                open.extend(asks_for_open.then(|| shard.open_transactions()).unwrap_or_default());
                shard.finish_offsets(transactional_id, *verdict);
                shard.saved().await?;
            }
        }
        Ok(open.into_iter().find(|open| open.transactional_id == *transactional_id && verdict.commits(open).is_none()))
    }
}

/// Asks one shard about open transactions, each with some of its partitions. It answers with those that have ended.
#[derive(Serialize, Deserialize)]
pub(super) struct Review {
    shard: usize,
    open: Vec<(Transaction, Vec<(String, i32)>)>,
}

impl Call for Review {
    const METHOD: &str = "review-transactions";
    type Reply = Vec<Option<Verdict>>;

    async fn answer(&self, broker: &Broker) -> Result<Self::Reply, ResponseError> {
        let shard = broker.groups.shard(self.shard)?;
        let review = |(open, partitions): &(Transaction, Vec<_>)| {
            let verdict =
                shard.update_producer(&open.transactional_id, |producer, _| Ok(producer.review(open, partitions)));
            verdict.unwrap_or(Some(Verdict { number: open.number, is_commit: false }))
        };
        let verdicts: Vec<_> = self.open.iter().map(review).collect();
        if verdicts.iter().any(Option::is_some) {
            shard.saved().await?;
        }
        Ok(verdicts)
    }
}

impl Broker {
    /// Returns once what earlier holders of the id had begun has ended in every participant.
    pub(crate) async fn init_producer(
        &self,
        id: &str,
        holds: Option<ProducerIdentity>,
        timeout_ms: i32,
    ) -> Result<ProducerIdentity, ResponseError> {
        let shard = self.groups.of(id)?;
        let fresh_id = random::producer_id();
        let is_new = shard.add_producer(id, fresh_id, timeout_ms)?;
        let init = |producer: &mut TransactionalProducer, now_ms| {
            // Another client may have taken the new id over already.
            if !is_new || producer.saved.producer != (ProducerIdentity { id: fresh_id, epoch: 0 }) {
                producer.init(holds.filter(|_| !is_new), timeout_ms, fresh_id, now_ms)?;
            }
            Ok(producer.saved.producer)
        };
        let identity = self.decide(&shard, id, init).await?;
        self.finish(&shard, id).await.map(|()| identity)
    }

    /// Returns once the verdict is durable. Participants learn of it a moment later.
    pub(crate) async fn end_transaction(
        &self,
        id: &str,
        caller: ProducerIdentity,
        is_commit: bool,
        raises_epoch: bool,
    ) -> Result<ProducerIdentity, ResponseError> {
        let shard = self.groups.of(id)?;
        let fresh_id = raises_epoch.then(random::producer_id);
        let end = |producer: &mut TransactionalProducer, now_ms| {
            producer.end(caller, is_commit, fresh_id, now_ms).map(|()| producer.saved.producer)
        };
        let identity = self.decide(&shard, id, end).await?;
        self.decided.lock().insert(id.into());
        self.has_decided.notify_one();
        Ok(identity)
    }

    /// Finishes, times out and reviews transactions, for ever.
    pub(crate) async fn keep_transactions(&self) {
        futures::join!(self.keep_finishing(), self.keep_timing_out(), self.keep_reviewing());
    }

    async fn decide<T>(
        &self,
        shard: &Coordinator,
        id: &str,
        change: impl Fn(&mut TransactionalProducer, i64) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        let mut outcome = shard.update_producer(id, &change);
        if matches!(outcome, Err(ResponseError::ConcurrentTransactions)) {
            self.finish(shard, id).await?;
            outcome = shard.update_producer(id, &change);
        }
        // A refusal too: it is fatal to its client, so it must not come from a coordinator that has been replaced.
        shard.confirm_producer(id).await.and(outcome)
    }

    /// Tells the participants that may lack the last verdict.
    async fn finish(&self, shard: &Coordinator, id: &str) -> Result<(), ResponseError> {
        let everyone = || {
            let groups = (0..self.groups.shard_count()).map(Participant::Groups);
            BTreeSet::from_iter(self.topics.journals().into_iter().map(Participant::Topics).chain(groups))
        };
        let (verdict, asks_for_open, participants) = shard.update_producer(id, |producer, _| {
            Ok((producer.saved.last, producer.is_restored, producer.unfinished(everyone)))
        })?;
        shard.confirm_producer(id).await?;
        let tell = async |participant: Participant| {
            let node = self.cluster.as_ref().and_then(|cluster| cluster.leader(&participant));
            let call = Finish { participant, transactional_id: id.into(), verdict, asks_for_open };
            let open = self.ask(node, &call).await.map_err(|_| ResponseError::ConcurrentTransactions)?;
            shard.update_producer(id, |producer, _| {
                open.inspect(|open| _ = producer.review(open, &[]));
                producer.note_finished(verdict, &call.participant);
                Ok(())
            })
        };
        join_all(participants.into_iter().map(tell)).await.into_iter().collect()
    }

    /// It tries once. After that a participant asks, or the next verdict sees to it.
    async fn keep_finishing(&self) {
        let mut finishing = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(_) = finishing.next() => {}
                () = self.has_decided.notified() => {
                    let ids = std::mem::take(&mut *self.decided.lock());
                    finishing.extend(ids.into_iter().map(|id| async move { self.finish(&*self.groups.of(&id)?, &id).await }));
                }
            }
        }
    }

    async fn keep_timing_out(&self) {
        loop {
            sleep(TIMEOUT_TICK).await;
            join_all(self.groups.open_shards().iter().map(|shard| self.time_out(shard))).await;
        }
    }

    async fn time_out(&self, shard: &Coordinator) {
        let abort = |id: Arc<str>| async move {
            let fresh_id = random::producer_id();
            if self.decide(shard, &id, |producer, now_ms| producer.time_out(fresh_id, now_ms)).await == Ok(true) {
                tracing::info!(transactional_id = ?id, "aborted a transaction that outlasted its transaction.timeout.ms");
                let _ = self.finish(shard, &id).await;
            }
        };
        stream::iter(shard.overdue_producers()).for_each_concurrent(CHORES_AT_ONCE, abort).await;
        let forget = |unused: (i64, Arc<str>)| async move {
            if self.finish(shard, &unused.1).await.is_ok() {
                shard.forget_producer(&unused);
            }
        };
        stream::iter(shard.unused_producers()).take(CHORES_AT_ONCE).for_each_concurrent(None, forget).await;
    }

    async fn keep_reviewing(&self) {
        loop {
            sleep(REVIEW_INTERVAL).await;
            let mut by_shard = BTreeMap::<_, Vec<_>>::new();
            for (participant, transaction, partitions) in self.open_transactions().await {
                let shard = self.groups.shard_of(&transaction.transactional_id);
                by_shard.entry(shard).or_default().push((participant, transaction, partitions));
            }
            let parts =
                by_shard.iter().flat_map(|(shard, all)| all.chunks(REVIEWS_PER_CALL).map(|part| (*shard, part)));
            let reviews: Vec<_> = parts.map(|(shard, part)| self.review(shard, part)).collect();
            join_all(reviews).await;
        }
    }

    /// Those of the participants that this broker leads.
    async fn open_transactions(&self) -> Vec<OpenIn> {
        let mut all = Vec::new();
        for journal in self.topics.journals() {
            for (transaction, mut partitions) in self.topics.open_transactions(&journal).await.unwrap_or_default() {
                partitions.truncate(REVIEWED_PARTITIONS_MAX);
                all.push((Participant::Topics(journal.clone()), transaction, partitions));
            }
        }
        for shard in 0..self.groups.shard_count() {
            let open = self.groups.shard(shard).map(|shard| shard.open_transactions()).unwrap_or_default();
            all.extend(open.into_iter().map(|transaction| (Participant::Groups(shard), transaction, Vec::new())));
        }
        all
    }

    async fn review(&self, shard: usize, open: &[OpenIn]) {
        let node = self.cluster.as_ref().and_then(|cluster| cluster.leader(&Participant::Groups(shard)));
        let asked = open.iter().map(|(_, transaction, partitions)| (transaction.clone(), partitions.clone())).collect();
        let verdicts = self.ask(node, &Review { shard, open: asked }).await.unwrap_or_default();
        let ended = open.iter().zip(verdicts).filter_map(|((participant, transaction, _), verdict)| {
            let transactional_id = transaction.transactional_id.clone();
            Some(Finish { participant: participant.clone(), transactional_id, verdict: verdict?, asks_for_open: false })
        });
        let ended: Vec<_> = ended.collect();
        join_all(ended.iter().map(|finish| self.ask(Some(self.node.id), finish))).await;
    }
}

/// A transaction that is open in a participant, with its partitions there.
type OpenIn = (Participant, Transaction, Vec<(String, i32)>);
