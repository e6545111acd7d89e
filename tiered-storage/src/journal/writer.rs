//! The one owner of a journal: appends, and the rules for replaying after an unclean stop.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::alter::{Alteration, Altered};
use super::committer::Committer;
use super::seal::{Sealed, seal};
use super::slot::Slot;
use super::tail::{Rows, Tail};
use super::{Journal, Shared, Topic, TopicSlots};
use crate::block::{Block, Offsets};
use crate::index::{History, PartitionId, TopicEntry};
use crate::layout::paths::{self, JournalPaths};
use crate::maintenance::Maintenance;
use crate::{Bucket, Error, JournalOptions, Result};

pub(super) const PARTITIONS_PER_TOPIC_MAX: u32 = 10_000;
/// Leaves room for more rows and jumps than can ever happen, so that offsets need no checked arithmetic.
const START_OFFSET_MAX: i64 = 1 << 62;
/// What a batch costs beyond its arrays' own account: reference counts, buffer headers and the tail's queues.
const OVERHEAD_BYTES_PER_BATCH: u64 = 1024;

/// One atomic step: a commit holds all of it or none.
#[derive(Debug, Default)]
pub struct Append {
    /// Created before the batches are added, as a decision. A topic that exists is left as it is.
    pub topics: Vec<NewTopic>,
    /// Each batch with its topic and partition.
    pub batches: Vec<(Arc<str>, u32, RecordBatch)>,
    /// Checkpoint keys to set, or to remove.
    pub state: Vec<(String, Option<Bytes>)>,
    /// Whether a replay of the database's log might not repeat this step. Before the horizon, a decision may hold
    /// topics and state, which the log can force, but rows only together with a new topic.
    pub decision: bool,
}

#[derive(Debug, Clone, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: u32,
    /// Each partition's first offset. Those left out start at zero.
    pub start_offsets: Vec<i64>,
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
    /// Nothing, but the replay could not be trusted, so every partition skipped the reserve.
    Jumped,
}

/// Dropping a writer without [`Writer::close`] is an unclean stop: what is not committed is abandoned.
pub struct Writer {
    shared: Arc<Shared>,
    /// Uncommitted topics too.
    topics: HashMap<Arc<str>, Arc<TopicSlots>>,
    next_partition: u32,
    state: BTreeMap<String, Bytes>,
    maintenance: Maintenance,
    _committer: AbortOnDropHandle<()>,
    _claim: Claim,
}

/// Keeps a second writer of the journal out of this process, where a folder's lock would not.
struct Claim(Bucket, String);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.inner.writing.lock().remove(&self.1);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.stop(self.shared.closed());
    }
}

impl Writer {
    pub(crate) async fn open(bucket: Bucket, name: &str, options: JournalOptions) -> Result<Self> {
        let paths = JournalPaths::new(name)?;
        if !bucket.inner.writing.lock().insert(name.to_owned()) {
            return Err(Error::refused(format!("{name} already has a writer in this process")));
        }
        let claim = Claim(bucket.clone(), name.to_owned());
        let Sealed { index, snapshot, confirmed_at } = seal(&bucket, &paths, &options).await?;

        let mut topics = HashMap::new();
        for entry in &index.topics {
            let topic = slots(entry, &index.partitions)?;
            topics.insert(Arc::clone(&topic.name), topic);
        }
        let next_partition = index.next_partition();
        let state = index.state.clone();
        let lease_until = bucket.inner.lease.map(|lease| confirmed_at + lease);
        let shared = Arc::new(Shared {
            epoch: index.standing.epoch,
            tail: Mutex::new(Tail::new(&options, index.standing.clone(), lease_until)),
            index: RwLock::new(index),
            topics: RwLock::new(topics.clone().into_iter().collect()),
            commit_due: Notify::new(),
            progress: watch::Sender::new(()),
            bucket,
            paths,
            options,
        });
        let committer = tokio::spawn(Committer { shared: Arc::clone(&shared), asked_at: confirmed_at }.run());
        let maintenance = Maintenance::start(&shared, snapshot);
        Ok(Self {
            shared,
            maintenance,
            topics,
            next_partition,
            state,
            _committer: AbortOnDropHandle::new(committer),
            _claim: claim,
        })
    }

    pub fn journal(&self) -> Journal {
        Journal { shared: Arc::clone(&self.shared) }
    }

    /// A topic as of the last append. Readers see it only once it is committed.
    pub fn topic(&self, name: &str) -> Option<Topic> {
        self.topics.get(name).map(|slots| Topic { shared: Arc::clone(&self.shared), slots: Arc::clone(slots) })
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
        self.room(rows.iter().map(|rows| rows.memory_bytes).sum()).await?;

        let mut state = append.state;
        state.retain(|(key, value)| set(&mut self.state, key, value.as_ref()));
        let decision = append.decision || !topics.is_empty();
        if !decision && rows.is_empty() && state.is_empty() {
            return Ok(());
        }
        for (_, topic) in &topics {
            self.next_partition += topic.slots.len() as u32;
            self.topics.insert(Arc::clone(&topic.name), Arc::clone(topic));
        }
        self.shared.change(decision, |tail| {
            for (entry, topic) in topics {
                tail.pending.topics.push(entry);
                tail.pending.handles.push((Arc::clone(&topic.name), Some(topic)));
            }
            tail.pending.state.extend(state);
            rows.into_iter().for_each(|rows| tail.push(rows));
        });
        Ok(())
    }

    /// Changes a topic and some checkpoint keys in one atomic step.
    pub fn alter(&mut self, name: &str, alteration: Alteration, mut state: Vec<(String, Option<Bytes>)>) -> Result<()> {
        self.shared.tail.lock().running()?;
        let topic = self.topic(name).ok_or_else(|| Error::refused(format!("there is no topic {name}")))?;
        let altered = Altered::new(topic, alteration, self.next_partition)?;
        self.next_partition += altered.added().len() as u32;
        match &altered.after {
            Some(after) => self.topics.insert(Arc::clone(&after.name), Arc::clone(after)),
            None => self.topics.remove(name),
        };
        state.retain(|(key, value)| set(&mut self.state, key, value.as_ref()));
        self.shared.change(true, |tail| {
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
        self.shared.committed()
    }

    /// Call on every connection to the database, before appending what it sends. The fingerprint stands for all that
    /// must be equal for a replay to give the same offsets.
    pub async fn bind(&mut self, fingerprint: &str) -> Result<Replay> {
        let (same, settled) = {
            let tail = self.shared.tail.lock();
            tail.running()?;
            (tail.standing.fingerprint.as_deref() == Some(fingerprint), tail.is_settled())
        };
        if same {
            return Ok(if settled { Replay::Settled } else { Replay::UntilHorizon });
        }
        self.shared.change(true, |tail| {
            tail.standing.fingerprint = Some(fingerprint.to_owned());
            if !settled {
                tail.jump(self.slots());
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
            self.shared.change(true, Tail::settle);
        }
    }

    pub fn is_settled(&self) -> bool {
        self.shared.tail.lock().is_settled()
    }

    /// Gives up on the replay: every partition skips the reserve, and the journal is settled.
    pub async fn jump(&mut self) -> Result<()> {
        self.shared.tail.lock().running()?;
        self.shared.change(true, |tail| tail.jump(self.slots()));
        self.log_jump("the replay was given up");
        self.committed().await
    }

    /// Commits what is left. The stop is recorded as clean only if the journal is settled.
    ///
    /// It waits for as long as the store is down; cancelling it is an unclean stop.
    pub async fn close(mut self) -> Result<()> {
        let last_commit = async {
            if self.shared.tail.lock().is_settled() {
                self.shared.change(true, |tail| tail.standing.clean = true);
            }
            self.shared.committed().await
        };
        self.maintenance.close(last_commit).await
    }

    fn slots(&self) -> impl Iterator<Item = &Arc<Slot>> {
        self.topics.values().flat_map(|topic| &topic.slots)
    }

    fn log_jump(&self, why: &str) {
        tracing::warn!(journal = self.shared.paths.name, "offsets jump, and the last changes may be repeated: {why}");
    }

    async fn room(&self, bytes: u64) -> Result<()> {
        loop {
            {
                let mut tail = self.shared.tail.lock();
                tail.running()?;
                if tail.has_room(bytes) {
                    return Ok(());
                }
                tail.append_waits = true;
            }
            self.shared.next_commit(|tail| tail.has_room(bytes)).await;
        }
    }

    fn new_topics(&self, wanted: Vec<NewTopic>) -> Result<Vec<(TopicEntry, Arc<TopicSlots>)>> {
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
                || start_offsets.iter().any(|start| !(0..=START_OFFSET_MAX).contains(start))
            {
                return Err(Error::refused(format!("{name} takes one start offset a partition, from 0 to 2^62")));
            }
            let starts = start_offsets.into_iter().chain(std::iter::repeat(0));
            let partitions = (next..end).map(PartitionId).zip(starts).collect();
            let entry = TopicEntry { name: name.clone(), id: Uuid::new_v4(), attributes, partitions };
            let topic = slots(&entry, &BTreeMap::new())?;
            topics.insert(name, (entry, topic));
            next = end;
        }
        Ok(topics.into_values().collect())
    }

    /// `new` is in the order of names.
    fn rows(
        &self,
        batches: Vec<(Arc<str>, u32, RecordBatch)>,
        new: &[(TopicEntry, Arc<TopicSlots>)],
    ) -> Result<Vec<Rows>> {
        let new_topic = |name: &Arc<str>| new.get(new.binary_search_by(|(_, topic)| topic.name.cmp(name)).ok()?);
        let mut rows = Vec::with_capacity(batches.len());
        for (name, partition, batch) in batches.into_iter().filter(|(.., batch)| batch.num_rows() > 0) {
            let topic = self.topics.get(&name).or_else(|| Some(&new_topic(&name)?.1));
            let slot = topic.and_then(|topic| topic.slots.get(partition as usize));
            let slot = slot.ok_or_else(|| Error::refused(format!("there is no partition {partition} of {name}")))?;
            // Every array and buffer is an allocation of its own, which its account leaves out.
            let arrays = batch.get_array_memory_size() as u64;
            let bookkeeping = arrays.saturating_sub(buffer_bytes(&batch));
            let block = Block::new(batch, Offsets::Dense(0));
            rows.push(Rows {
                slot: Arc::clone(slot),
                extent: block.extent()?,
                batch: block.batch,
                leader_epoch: 0,
                memory_bytes: arrays + bookkeeping + OVERHEAD_BYTES_PER_BATCH,
            });
        }
        Ok(rows)
    }
}

fn buffer_bytes(batch: &RecordBatch) -> u64 {
    batch.columns().iter().map(|column| column.get_buffer_memory_size() as u64).sum()
}

/// Returns whether that changed anything.
fn set(state: &mut BTreeMap<String, Bytes>, key: &str, value: Option<&Bytes>) -> bool {
    match (state.get_mut(key), value) {
        (Some(old), Some(new)) => std::mem::replace(old, new.clone()) != *new,
        (None, Some(new)) => state.insert(key.to_owned(), new.clone()).is_none(),
        (_, None) => state.remove(key).is_some(),
    }
}

fn slots(entry: &TopicEntry, histories: &BTreeMap<PartitionId, History>) -> Result<Arc<TopicSlots>> {
    let mut slots = Vec::with_capacity(entry.partitions.len());
    for (number, &(id, start)) in entry.partitions.iter().enumerate() {
        let empty = History { start, end: start, ..History::default() };
        let folder = paths::partition_folder(&entry.name, number)?;
        slots.push(Arc::new(Slot::new(id, folder, histories.get(&id).unwrap_or(&empty))));
    }
    let name = entry.name.as_str().into();
    Ok(Arc::new(TopicSlots { name, id: entry.id, attributes: entry.attributes.clone(), slots }))
}
