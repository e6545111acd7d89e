//! Two brokers whose calls are late or lost, and whose journals change leader without telling the old one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::future::BoxFuture;
use ids::{NodeId, Offset};
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use rand::prelude::*;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::clock::Clock;
use crate::tests::{Logs, Versions};
use crate::*;

pub const SHARDS: usize = 2;
const BROKERS: usize = 2;

/// What a journal of topics holds.
#[derive(Clone, Default)]
pub struct Records {
    pub committed: BTreeSet<i32>,
    pub open: BTreeMap<Arc<str>, (Transaction, BTreeSet<i32>)>,
}

impl Records {
    fn finish(&mut self, id: &str, verdict: Verdict) {
        if let Some(commits) = self.open.get(id).and_then(|(open, _)| verdict.commits(open)) {
            let (_, values) = self.open.remove(id).unwrap();
            self.committed.extend(values.into_iter().filter(|_| commits));
        }
    }
}

/// One leader's time on a journal that holds a `T`.
pub struct Term<T> {
    world: Weak<World>,
    current: Mutex<T>,
    pub durable: Mutex<T>,
    is_fenced: Mutex<bool>,
}

impl<T: Clone> Term<T> {
    fn holding(world: &Arc<World>, held: T) -> Arc<Self> {
        Arc::new(Self {
            world: Arc::downgrade(world),
            current: held.clone().into(),
            durable: held.into(),
            is_fenced: false.into(),
        })
    }

    async fn commit(&self) -> bool {
        self.world.upgrade().unwrap().delay().await;
        let is_fenced = *self.is_fenced.lock();
        if !is_fenced {
            *self.durable.lock() = self.current.lock().clone();
        }
        !is_fenced
    }

    /// A commit that was under way may land, and nobody is told.
    fn successor(&self, world: &Arc<World>) -> Arc<Self> {
        *self.is_fenced.lock() = true;
        Self::holding(world, if world.one_in(3) { &self.current } else { &self.durable }.lock().clone())
    }
}

impl GroupStore for Term<Vec<GroupChange>> {
    fn save(&self, changes: Vec<GroupChange>) {
        self.current.lock().extend(changes);
    }

    fn saved(&self) -> BoxFuture<'_, Result<(), StoreUnavailable>> {
        Box::pin(async { self.commit().await.then_some(()).ok_or(StoreUnavailable) })
    }

    fn is_leased(&self) -> bool {
        !*self.is_fenced.lock()
    }
}

/// Each shard's leader, with its term.
type Leaders<T> = Mutex<Vec<(usize, Arc<Term<T>>)>>;

pub struct World {
    random: Mutex<StdRng>,
    started_at: Instant,
    pub is_calm: Mutex<bool>,
    pub brokers: OnceLock<Vec<(Arc<Broker>, Arc<Site>)>>,
    groups: Leaders<Vec<GroupChange>>,
    pub topics: Leaders<Records>,
}

/// One broker's view of the world.
pub struct Site {
    world: Weak<World>,
    /// The last term that it has had of each journal of topics.
    terms: Mutex<BTreeMap<String, Arc<Term<Records>>>>,
}

impl World {
    pub fn new(seed: u64) -> Arc<Self> {
        let world = Arc::new(Self {
            random: StdRng::seed_from_u64(seed).into(),
            started_at: Instant::now(),
            is_calm: false.into(),
            brokers: OnceLock::new(),
            groups: Mutex::default(),
            topics: Mutex::default(),
        });
        world.brokers.get_or_init(|| (0..BROKERS).map(|id| world.broker_with(id)).collect());
        world.groups.lock().extend((0..SHARDS).map(|_| (0, Term::holding(&world, Vec::new()))));
        world.topics.lock().extend((0..SHARDS).map(|_| (0, Term::holding(&world, Records::default()))));
        for shard in 0..SHARDS {
            world.take_over_groups(shard);
            world.take_over_topics(shard);
        }
        world
    }

    fn broker_with(self: &Arc<Self>, id: usize) -> (Arc<Broker>, Arc<Site>) {
        let site = Arc::new(Site { world: Arc::downgrade(self), terms: Mutex::default() });
        let node = Node { id: NodeId(id as i32), cluster_id: String::new() };
        let groups = Groups::with_clock(SHARDS, site.clone());
        let users = Arc::new(Users::new(Vec::new(), 1));
        let broker = Broker::new(
            node,
            Arc::new(Logs(Vec::new())),
            site.clone(),
            groups,
            Arc::new(Versions::default()),
            users,
            Limits::default(),
        );
        (Arc::new(broker.join(site.clone())), site)
    }

    pub fn below(&self, bound: usize) -> usize {
        self.random.lock().random_range(0..bound)
    }

    pub fn one_in(&self, odds: usize) -> bool {
        !*self.is_calm.lock() && self.below(odds) == 0
    }

    pub async fn delay(&self) {
        sleep(Duration::from_millis(self.below(if self.one_in(25) { 2500 } else { 30 }) as u64)).await;
    }

    /// Whoever is thought to lead, which may be wrong.
    pub fn leader(&self, participant: &Participant) -> usize {
        match participant {
            _ if self.one_in(8) => self.below(BROKERS),
            Participant::Topics(journal) => self.topics.lock()[journal.parse::<usize>().unwrap()].0,
            Participant::Groups(shard) => self.groups.lock()[*shard].0,
        }
    }

    pub fn broker(&self, id: usize) -> &(Arc<Broker>, Arc<Site>) {
        &self.brokers.get().unwrap()[id]
    }

    pub fn take_over_groups(self: &Arc<Self>, shard: usize) {
        let leader = self.below(BROKERS);
        let term = self.groups.lock()[shard].1.successor(self);
        let saved = term.durable.lock().clone();
        self.broker(leader).0.groups.open(shard, term.clone(), saved);
        self.groups.lock()[shard] = (leader, term);
    }

    pub fn take_over_topics(self: &Arc<Self>, shard: usize) {
        let leader = self.below(BROKERS);
        let term = self.topics.lock()[shard].1.successor(self);
        self.broker(leader).1.terms.lock().insert(shard.to_string(), term.clone());
        self.topics.lock()[shard] = (leader, term);
    }
}

impl Site {
    fn world(&self) -> Arc<World> {
        self.world.upgrade().unwrap()
    }

    fn term(&self, journal: &str) -> Result<Arc<Term<Records>>, ResponseError> {
        self.terms.lock().get(journal).cloned().ok_or(ResponseError::NotLeaderOrFollower)
    }

    /// A value that is sent again is stored once, as its sequence sees to in a real journal.
    pub async fn append(&self, journal: &str, ticket: Ticket, value: i32) -> Result<(), ResponseError> {
        let term = self.term(journal)?;
        {
            let mut records = term.current.lock();
            let id = &ticket.transaction.transactional_id;
            records.finish(id, ticket.last);
            ticket.check_against(records.open.get(id).map(|(open, _)| open))?;
            records
                .open
                .entry(id.clone())
                .or_insert_with(|| (ticket.transaction.clone(), BTreeSet::new()))
                .1
                .insert(value);
        }
        term.commit().await.then_some(()).ok_or(ResponseError::NotLeaderOrFollower)
    }
}

impl Clock for Site {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn unix_ms(&self) -> i64 {
        self.world().started_at.elapsed().as_millis() as i64
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'_, ()> {
        Box::pin(sleep(duration))
    }
}

impl Cluster for Site {
    fn brokers(&self) -> Arc<[Member]> {
        Arc::new([])
    }

    fn coordinator(&self, name: &str) -> Option<NodeId> {
        self.leader(&Participant::Groups(shard_of(name, SHARDS)))
    }

    fn leader(&self, participant: &Participant) -> Option<NodeId> {
        Some(NodeId(self.world().leader(participant) as i32))
    }

    fn call(&self, node: NodeId, call: PeerCall) -> BoxFuture<'_, Option<serde_json::Value>> {
        Box::pin(async move {
            let world = self.world();
            world.delay().await;
            if world.one_in(10) {
                return None;
            }
            let reply = world.broker(node.0 as usize).0.answer_peer(call).await;
            world.delay().await;
            reply.filter(|_| !world.one_in(10))
        })
    }

    fn successor(&self, _: &str) -> Option<NodeId> {
        None
    }
}

impl TopicStore for Site {
    fn defaults(&self) -> TopicDefaults {
        TopicDefaults { auto_create: false, partitions: 1 }
    }

    fn creates_on_request(&self, _: &str) -> bool {
        false
    }

    fn settings(&self, _: &dyn Topic) -> Settings {
        Settings::default()
    }

    fn write<'a>(&'a self, _: Vec<Write>, _: &'a mut Commits) -> BoxFuture<'a, Vec<Result<Offset, TopicError>>> {
        unreachable!("clients append their values themselves")
    }

    fn change<'a>(
        &'a self,
        _: &'a str,
        _: TopicChange,
        _: Mode,
        _: &'a mut Commits,
    ) -> BoxFuture<'a, Result<(), TopicError>> {
        unreachable!("no client changes a topic")
    }

    fn journals(&self) -> Vec<String> {
        (0..SHARDS).map(|shard| shard.to_string()).collect()
    }

    fn finish<'a>(&'a self, journal: &'a str, id: &'a str, verdict: Verdict) -> BoxFuture<'a, Result<(), TopicError>> {
        Box::pin(async move {
            let term = self.term(journal)?;
            term.current.lock().finish(id, verdict);
            term.commit().await.then_some(()).ok_or_else(TopicError::unavailable)
        })
    }

    fn open_transactions<'a>(&'a self, journal: &'a str) -> BoxFuture<'a, Option<Vec<OpenTransaction>>> {
        let open = self.term(journal).map(|term| term.current.lock().open.clone());
        Box::pin(async { Some(open.ok()?.into_values().map(|(transaction, _)| (transaction, Vec::new())).collect()) })
    }

    fn producers<'a>(&'a self, _: &'a str, _: &'a BTreeSet<(Uuid, u32)>) -> BoxFuture<'a, Option<Vec<ActiveProducer>>> {
        unreachable!("no client describes a partition")
    }
}
