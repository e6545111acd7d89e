//! Fetch sessions (KIP-227): a client names only the partitions that changed, and is told only of those that changed here.
//!
//! A session is a cache. A client that is refused one, or loses it, sends full requests and misses nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ids::Offset;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use crate::{clock, random};

/// The memory of all sessions together: about 200,000 partitions.
pub(crate) const SESSIONS_MAX_BYTES: usize = 32 << 20;
const SESSION_BYTES: usize = 2 << 10;
const PARTITION_BYTES: usize = 160;
/// A session that was not used for this long gives way to a new one. Kafka's value.
const IDLE_MAX: Duration = Duration::from_secs(120);
/// How often sessions are searched for idle ones, while there is no room.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// A topic's name or its id, whichever the client uses, and a partition.
type Key = (Arc<str>, Uuid, i32);

struct CachedPartition {
    offset: i64,
    max_bytes: i32,
    leader_epoch: i32,
    /// The start and the end that the client was last told.
    told: Option<(Offset, Offset)>,
    /// When it last gave records. Those that waited longest go first, so that a full response starves none.
    turn: u64,
}

struct Session {
    user: String,
    is_by_id: bool,
    next_epoch: i32,
    used_at: Instant,
    turns: u64,
    partitions: BTreeMap<Key, CachedPartition>,
}

#[derive(Default)]
struct SessionCache {
    /// Each session, with its size.
    by_id: HashMap<i32, (Arc<Mutex<Session>>, usize)>,
    size_bytes: usize,
    swept_at: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct FetchSessions(Mutex<SessionCache>);

/// The session of one fetch.
pub(crate) struct SessionFetch {
    pub id: i32,
    is_full: bool,
    session: Arc<Mutex<Session>>,
}

impl FetchSessions {
    /// Opens, continues or closes the request's session, and leaves in `body.topics` all that is to be fetched.
    pub fn enter(
        &self,
        body: &mut FetchRequest,
        user: &str,
        is_by_id: bool,
    ) -> Result<Option<SessionFetch>, ResponseError> {
        let found = self.0.lock().by_id.get(&body.session_id).map(|(session, _)| session.clone());
        let found = found.filter(|session| session.lock().user == user);
        if body.session_epoch <= 0 {
            if found.is_some() {
                self.0.lock().remove(body.session_id);
            }
            return Ok(if body.session_epoch == 0 { self.open(body, user, is_by_id) } else { None });
        }
        let session = found.ok_or(ResponseError::FetchSessionIdNotFound)?;
        let size_bytes = session.lock().advance(body, is_by_id)?;
        let mut cache = self.0.lock();
        cache.remove(body.session_id);
        if !cache.insert(body.session_id, &session, size_bytes) {
            return Err(ResponseError::FetchSessionIdNotFound);
        }
        Ok(Some(SessionFetch { id: body.session_id, is_full: false, session }))
    }

    fn open(&self, body: &FetchRequest, user: &str, is_by_id: bool) -> Option<SessionFetch> {
        let mut session = Session {
            user: user.to_owned(),
            is_by_id,
            next_epoch: 1,
            used_at: clock::now(),
            turns: 0,
            partitions: BTreeMap::new(),
        };
        let size_bytes = session.follow(&body.topics)?;
        let session = Arc::new(Mutex::new(session));
        let mut cache = self.0.lock();
        let id = std::iter::repeat_with(|| random::within(1..=i32::MAX)).find(|id| !cache.by_id.contains_key(id))?;
        cache.insert(id, &session, size_bytes).then_some(SessionFetch { id, is_full: true, session })
    }
}

impl SessionCache {
    fn remove(&mut self, id: i32) {
        self.size_bytes -= self.by_id.remove(&id).map_or(0, |(_, size_bytes)| size_bytes);
    }

    fn insert(&mut self, id: i32, session: &Arc<Mutex<Session>>, size_bytes: usize) -> bool {
        let fits = |cache: &Self| cache.size_bytes + size_bytes <= SESSIONS_MAX_BYTES;
        if !fits(self) && self.swept_at.is_none_or(|at| clock::since(at) >= SWEEP_INTERVAL) {
            self.swept_at = Some(clock::now());
            self.by_id
                .retain(|_, (session, _)| session.try_lock().is_none_or(|idle| clock::since(idle.used_at) < IDLE_MAX));
            self.size_bytes = self.by_id.values().map(|(_, size_bytes)| size_bytes).sum();
        }
        let fits = fits(self);
        if fits {
            self.by_id.insert(id, (session.clone(), size_bytes));
            self.size_bytes += size_bytes;
        }
        fits
    }
}

impl Session {
    /// Applies an incremental request, and makes it a full one. Returns the session's size.
    fn advance(&mut self, body: &mut FetchRequest, is_by_id: bool) -> Result<usize, ResponseError> {
        if is_by_id != self.is_by_id {
            return Err(ResponseError::FetchSessionTopicIdError);
        }
        if body.session_epoch != self.next_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        (self.next_epoch, self.used_at) = (self.next_epoch.checked_add(1).unwrap_or(1), clock::now());
        for topic in &body.forgotten_topics_data {
            let name: Arc<str> = topic.topic.as_str().into();
            for index in &topic.partitions {
                self.partitions.remove(&(name.clone(), topic.topic_id, *index));
            }
        }
        let Some(size_bytes) = self.follow(&body.topics) else {
            // No client sends this epoch, so the session is over.
            (self.next_epoch, self.partitions) = (0, BTreeMap::new());
            return Err(ResponseError::FetchSessionIdNotFound);
        };
        body.topics = self.in_turn();
        Ok(size_bytes)
    }

    /// Returns the session's size, unless that is more than all sessions may have.
    fn follow(&mut self, topics: &[FetchTopic]) -> Option<usize> {
        for topic in topics {
            let name: Arc<str> = topic.topic.as_str().into();
            for asked in &topic.partitions {
                let key = (name.clone(), topic.topic_id, asked.partition);
                let (told, turn) = self.partitions.get(&key).map_or((None, 0), |old| (old.told, old.turn));
                let (offset, max_bytes) = (asked.fetch_offset, asked.partition_max_bytes);
                let leader_epoch = asked.current_leader_epoch;
                self.partitions.insert(key, CachedPartition { offset, max_bytes, leader_epoch, told, turn });
            }
        }
        let sizes = self.partitions.keys().map(|(name, ..)| PARTITION_BYTES + name.len());
        Some(SESSION_BYTES + sizes.sum::<usize>()).filter(|size_bytes| *size_bytes <= SESSIONS_MAX_BYTES)
    }

    fn in_turn(&self) -> Vec<FetchTopic> {
        let mut all: Vec<_> = self.partitions.iter().collect();
        all.sort_by_key(|(_, cached)| cached.turn);
        let topics = all.chunk_by(|(a, _), (b, _)| a.1 == b.1 && a.0 == b.0).filter_map(|run| {
            let ((name, id, _), _) = run.first()?;
            let partitions = run.iter().map(|((.., index), cached)| {
                FetchPartition::default()
                    .with_partition(*index)
                    .with_fetch_offset(cached.offset)
                    .with_partition_max_bytes(cached.max_bytes)
                    .with_current_leader_epoch(cached.leader_epoch)
            });
            let topic = FetchTopic::default().with_topic(StrBytes::from_string(name.to_string()).into());
            Some(topic.with_topic_id(*id).with_partitions(partitions.collect()))
        });
        topics.collect()
    }
}

impl SessionFetch {
    /// Whether the client must be told of a partition. `bounds` are its start and end, or `None` with an error or a replica.
    pub fn tells(&self, key: &Key, bounds: Option<(Offset, Offset)>, has_records: bool) -> bool {
        let session = &mut *self.session.lock();
        let Some(cached) = session.partitions.get_mut(key) else { return self.is_full };
        if has_records {
            session.turns += 1;
            cached.turn = session.turns;
        }
        let has_moved = std::mem::replace(&mut cached.told, bounds) != bounds;
        self.is_full || has_records || has_moved || bounds.is_none()
    }
}
