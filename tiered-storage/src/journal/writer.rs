//! The one owner of a journal: appends, and the rules for replaying after an unclean stop.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow_array::RecordBatch;
use bytes::Bytes;
use ids::{Epoch, Offset};
use tokio_util::task::AbortOnDropHandle;

use super::alter::{Alteration, Altered};
use super::clock::millis;
use super::committer::Committer;
use super::guard::WriterGuard;
use super::live::LivePartition;
use super::maintenance::Maintenance;
use super::seal::{Sealed, seal};
use super::tail::{Rows, Tail, Urgency};
use super::{Journal, Lease, LiveTopic, Shared, Term, Topic, is_public};
use crate::block::{Block, Offsets, memory_bytes};
use crate::index::{PartitionId, TopicEntry};
use crate::{Bucket, Error, JournalOptions, Result};

pub(super) const PARTITIONS_PER_TOPIC_MAX: u32 = 10_000;
/// Leaves room for more rows and jumps than can ever happen, so that offsets need no checked arithmetic.
const START_OFFSET_MAX: Offset = Offset(1 << 62);
const FAR_JUMP: u32 = 1 << 22;

/// One atomic step: a commit holds all of it or none.
#[derive(Debug, Default)]
pub struct Append {
    /// Created before the batches are added, as a decision. A topic that exists is left as it is.
    pub topics: Vec<NewTopic>,
    /// Each batch with its topic and partition. One that is [in a transaction](crate::InTransaction) must be a decision.
    pub batches: Vec<(Arc<str>, u32, RecordBatch)>,
    /// Partitions, each with its topic, whose new records start to age only this much later.
    pub postponed: Vec<(Arc<str>, u32, Duration)>,
    /// Checkpoint keys to set, or to remove.
    pub state: Vec<(String, Option<Bytes>)>,
    /// Whether a replay of the database's log might not repeat this step. Before the horizon, a decision may hold
    /// topics and state, which the log can force, but rows only together with a new topic.
    pub decision: bool,
    /// For a decision that may come many times a second: its commit keeps [`JournalOptions::commit_min_interval`].
    pub paced: bool,
}

#[derive(Debug, Clone, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: u32,
    /// Each partition's first offset. Those left out start at zero.
    pub start_offsets: Vec<Offset>,
    /// Opaque to storage, and never changed.
    pub attributes: String,
}

/// What a source must do after it connects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Replay {
    /// Nothing: no row past the last append was ever served.
    Settled,
    /// Note where the database's log ends now, read that far, and call [`Writer::pass_horizon`].
    UntilHorizon,
    /// Nothing, but the replay could not be trusted, so every partition skipped to its ceiling.
    Jumped,
}

/// Dropping a writer without [`Writer::close`] is an unclean stop: what is not committed is abandoned.
pub struct Writer {
    shared: Arc<Shared>,
    term: Arc<Term>,
    /// Uncommitted topics too.
    topics: BTreeMap<Arc<str>, Arc<LiveTopic>>,
    next_partition: u32,
    state: BTreeMap<String, Bytes>,
    maintenance: Option<Maintenance>,
    _committer: AbortOnDropHandle<()>,
    _guard: WriterGuard,
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.term.stop(self.term.closed());
    }
}

impl Writer {
    pub(crate) async fn open(bucket: Bucket, name: &str, options: JournalOptions) -> Result<Self> {
        Self::take_over(Shared::load(bucket, name, &options).await?, options, None).await
    }

    pub(super) async fn take_over(shared: Arc<Shared>, options: JournalOptions, lease: Option<Lease>) -> Result<Self> {
        let guard = WriterGuard::take(&shared, lease.is_some())?;
        let Sealed { index, snapshot, confirmed_at } = seal(&shared, &options, lease.as_ref()).await?;
        let next_partition = index.next_partition();
        let state = index.state.clone();
        let platform = shared.platform().clone();
        let journal: Weak<Shared> = Arc::downgrade(&shared);
        let account = shared.bucket.inner.tail_budget.open_account(journal, options.tail_max_bytes);
        let lease_until = shared.bucket.inner.lease.map(|lease| confirmed_at + lease);
        let tail =
            Tail::new(&options, account, &index, lease_until, lease, shared.bucket.inner.is_remote, platform.now());
        let term = Arc::new(Term::new(&shared.paths.name, options, tail, index.clock_ms, platform));
        guard.begin(&term, index)?;

        let topics = shared.topics.read().clone();
        let committer = Committer {
            shared: Arc::clone(&shared),
            term: Arc::clone(&term),
            asked_at: confirmed_at,
            present_at: confirmed_at,
            checked: None,
            readable_ms: term.clock.now_ms(),
        };
        let _committer = AbortOnDropHandle::new(tokio::spawn(committer.run()));
        let maintenance = Some(Maintenance::start(&shared, &term, snapshot));
        Ok(Self { shared, term, maintenance, topics, next_partition, state, _committer, _guard: guard })
    }

    pub fn journal(&self) -> Journal {
        Journal { shared: Arc::clone(&self.shared) }
    }

    /// A topic as of the last append. Readers see it only once it is committed.
    pub fn topic(&self, name: &str) -> Option<Topic> {
        self.topics.get(name).map(|live| Topic { shared: Arc::clone(&self.shared), live: Arc::clone(live) })
    }

    /// The names of the internal topics, as of the last append.
    pub fn internal_topics(&self) -> Vec<Arc<str>> {
        self.topics.keys().filter(|name| !is_public(name)).cloned().collect()
    }

    /// The checkpoint keys, as of the last append.
    pub fn state(&self) -> BTreeMap<String, Bytes> {
        self.state.clone()
    }

    /// Waits while the tail is full. If it fails or is cancelled, nothing was appended.
    pub async fn append(&mut self, append: Append) -> Result<()> {
        let topics = self.new_topics(append.topics)?;
        let rows = self.rows(append.batches, &topics)?;
        if append.decision && !rows.is_empty() && topics.is_empty() && !self.is_settled() {
            return Err(Error::refused("rows that are a decision must wait until the horizon is passed"));
        }
        let bytes = rows.iter().map(|rows| rows.memory_bytes).sum();
        self.shared.throttle.pause(bytes, &self.term.platform).await;
        self.room(bytes).await?;

        let mut state = append.state;
        state.retain(|(key, value)| set(&mut self.state, key, value.as_ref()));
        let decision = append.decision || !topics.is_empty();
        if !decision && rows.is_empty() && state.is_empty() {
            return Ok(());
        }
        for (_, topic) in &topics {
            self.next_partition += topic.partitions.len() as u32;
            self.topics.insert(Arc::clone(&topic.name), Arc::clone(topic));
        }
        let urgency = match decision {
            true if append.paced && topics.is_empty() => Urgency::Paced,
            true => Urgency::Now,
            false if rows.is_empty() && self.is_settled() => Urgency::Idle,
            false => Urgency::Usual,
        };
        self.term.change(decision, urgency, |tail| {
            for (entry, topic) in topics {
                tail.pending.topics.push(entry);
                tail.pending.handles.push((Arc::clone(&topic.name), Some(topic)));
            }
            for (name, partition, later) in append.postponed {
                if let Some(live) = self.topics.get(&name).and_then(|topic| topic.partitions.get(partition as usize)) {
                    let later_ms = tail.pending.postponed.entry(live.id).or_default();
                    *later_ms = millis(later).max(*later_ms);
                }
            }
            tail.pending.state.extend(state);
            rows.into_iter().for_each(|rows| tail.push(rows));
        });
        self.shared.bucket.inner.tail_budget.enforce();
        Ok(())
    }

    /// Changes a topic and some checkpoint keys in one atomic step.
    pub fn alter(&mut self, name: &str, alteration: Alteration, mut state: Vec<(String, Option<Bytes>)>) -> Result<()> {
        self.term.tail.lock().running()?;
        let topic = self.topic(name).ok_or_else(|| Error::refused(format!("there is no topic {name}")))?;
        let altered = Altered::new(topic, alteration, self.next_partition)?;
        self.next_partition += altered.added().len() as u32;
        match &altered.after {
            Some(after) => self.topics.insert(Arc::clone(&after.name), Arc::clone(after)),
            None => self.topics.remove(name),
        };
        state.retain(|(key, value)| set(&mut self.state, key, value.as_ref()));
        self.term.decide(|tail| {
            altered.add_to(&mut tail.pending);
            tail.pending.state.extend(state);
        });
        Ok(())
    }

    /// Call when [`JournalOptions::retention`] has another answer for a topic that exists.
    pub fn retention_changed(&self) {
        self.journal().retention_changed();
    }

    /// Commits all that is appended, at once. Concurrent waits share a commit.
    pub fn committed(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.term.committed()
    }

    /// The same, but no sooner after the last commit than [`JournalOptions::commit_min_interval`].
    pub fn committed_paced(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.term.committed_with(Urgency::Paced)
    }

    /// Call on every connection to the database, before appending what it sends. The fingerprint stands for all that
    /// must be equal for a replay to give the same offsets.
    pub async fn bind(&mut self, fingerprint: &str) -> Result<Replay> {
        let (same, settled) = {
            let tail = self.term.tail.lock();
            tail.running()?;
            (tail.writer.fingerprint.as_deref() == Some(fingerprint), tail.is_settled())
        };
        if same {
            return Ok(if settled { Replay::Settled } else { Replay::UntilHorizon });
        }
        self.term.decide(|tail| {
            tail.writer.fingerprint = Some(fingerprint.to_owned());
            if !settled {
                tail.jump(self.partitions(), 0);
            }
        });
        if !settled {
            self.log_jump("the database or the settings changed after an unclean stop");
        }
        self.committed().await?;
        Ok(if settled { Replay::Settled } else { Replay::Jumped })
    }

    /// Everything that an earlier writer may have served has been appended again.
    pub fn pass_horizon(&mut self) {
        // A decision, because the rows that follow get this writer's leader epoch, and a replay must give them the same.
        if !self.is_settled() {
            self.term.decide(Tail::settle);
        }
    }

    pub fn is_settled(&self) -> bool {
        self.term.tail.lock().is_settled()
    }

    /// Gives up on the replay: every partition skips to its ceiling, and the journal is settled.
    pub async fn jump(&mut self) -> Result<()> {
        self.jump_at_least(0, "the replay was given up").await
    }

    /// The same for a bucket that was restored from a backup, whose ceilings say nothing of what was served later.
    pub async fn jump_far(&mut self) -> Result<()> {
        self.jump_at_least(FAR_JUMP, "an operator asked for it").await
    }

    async fn jump_at_least(&mut self, offsets: u32, why: &str) -> Result<()> {
        self.term.tail.lock().running()?;
        self.term.decide(|tail| tail.jump(self.partitions(), offsets));
        self.log_jump(why);
        self.committed().await
    }

    /// Commits what is left. The stop is recorded as clean only if the journal is settled.
    ///
    /// It waits for as long as the store is down; cancelling it is an unclean stop.
    pub async fn close(mut self) -> Result<()> {
        let last_commit = async {
            if self.term.tail.lock().is_settled() {
                self.term.decide(|tail| tail.writer.clean = true);
            }
            self.term.committed().await
        };
        match &mut self.maintenance {
            Some(maintenance) => maintenance.close(last_commit).await,
            None => last_commit.await,
        }
    }

    pub(super) async fn end_maintenance(&mut self) -> Result<(Arc<Shared>, Arc<Term>)> {
        if let Some(mut maintenance) = self.maintenance.take() {
            maintenance.close(self.committed()).await?;
        }
        Ok((Arc::clone(&self.shared), Arc::clone(&self.term)))
    }

    fn partitions(&self) -> impl Iterator<Item = &Arc<LivePartition>> {
        self.topics.values().flat_map(|topic| &topic.partitions)
    }

    fn log_jump(&self, why: &str) {
        tracing::warn!(journal = self.shared.paths.name, "offsets jump, and the last changes may be repeated: {why}");
    }

    async fn room(&self, bytes: u64) -> Result<()> {
        loop {
            {
                let mut tail = self.term.tail.lock();
                tail.running()?;
                if tail.has_room(bytes) {
                    return Ok(());
                }
                tail.append_waits = true;
            }
            self.term.next_commit(|tail| tail.has_room(bytes)).await;
        }
    }

    fn new_topics(&self, wanted: Vec<NewTopic>) -> Result<Vec<(TopicEntry, Arc<LiveTopic>)>> {
        let (mut topics, mut next) = (BTreeMap::new(), self.next_partition);
        for NewTopic { name, partitions, start_offsets, attributes } in wanted {
            if self.topics.contains_key(name.as_str()) || topics.contains_key(&name) {
                continue;
            }
            let end = next.checked_add(partitions).filter(|_| (1..=PARTITIONS_PER_TOPIC_MAX).contains(&partitions));
            let Some(end) = end else {
                return Err(Error::refused(format!("{name} must have 1 to {PARTITIONS_PER_TOPIC_MAX} partitions")));
            };
            if start_offsets.len() > partitions as usize
                || start_offsets.iter().any(|start| !(Offset::ZERO..=START_OFFSET_MAX).contains(start))
            {
                return Err(Error::refused(format!("{name} takes one start offset a partition, from 0 to 2^62")));
            }
            let starts = start_offsets.into_iter().chain(std::iter::repeat(Offset::ZERO));
            let partitions = (next..end).map(PartitionId).zip(starts).collect();
            let entry = TopicEntry { name: name.clone(), id: self.term.platform.uuid(), attributes, partitions };
            let topic = LiveTopic::new(&entry, &BTreeMap::new(), &BTreeMap::new())?;
            topics.insert(name, (entry, topic));
            next = end;
        }
        Ok(topics.into_values().collect())
    }

    /// `new` is in the order of names.
    fn rows(
        &self,
        batches: Vec<(Arc<str>, u32, RecordBatch)>,
        new: &[(TopicEntry, Arc<LiveTopic>)],
    ) -> Result<Vec<Rows>> {
        let new_topic = |name: &Arc<str>| new.get(new.binary_search_by(|(_, topic)| topic.name.cmp(name)).ok()?);
        let mut rows = Vec::with_capacity(batches.len());
        for (name, partition, batch) in batches.into_iter().filter(|(.., batch)| batch.num_rows() > 0) {
            let topic = self.topics.get(&name).or_else(|| Some(&new_topic(&name)?.1));
            let live = topic.and_then(|topic| topic.partitions.get(partition as usize));
            let live = live.ok_or_else(|| Error::refused(format!("there is no partition {partition} of {name}")))?;
            let memory_bytes = memory_bytes(&batch);
            let block = Block::new(batch, Offsets::Dense(Offset::ZERO));
            rows.push(Rows {
                partition: Arc::clone(live),
                extent: block.extent()?,
                batch: block.batch,
                leader_epoch: Epoch::default(),
                memory_bytes,
            });
        }
        Ok(rows)
    }
}

/// Returns whether that changed anything.
fn set(state: &mut BTreeMap<String, Bytes>, key: &str, value: Option<&Bytes>) -> bool {
    match (state.get_mut(key), value) {
        (Some(old), Some(new)) => std::mem::replace(old, new.clone()) != *new,
        (None, Some(new)) => state.insert(key.to_owned(), new.clone()).is_none(),
        (_, None) => state.remove(key).is_some(),
    }
}
