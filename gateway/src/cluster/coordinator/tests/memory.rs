//! A coordinator in memory that, like Kubernetes, expires nothing, behind a network that the test controls.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{BoxStream, StreamExt, unfold};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use super::super::backend::{Backend, Binding, Change, Error, Record, Revision, Session};

const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Store {
    records: BTreeMap<String, (Revision, Record)>,
    /// The write of revision `n` is at `n - 1`.
    pub log: Vec<(String, Option<Record>)>,
    binding: Option<(Binding, Revision)>,
}

impl Store {
    pub fn write(&mut self, key: String, record: Option<Record>) -> Revision {
        self.log.push((key.clone(), record.clone()));
        let revision = self.log.len() as Revision;
        match record {
            Some(record) => self.records.insert(key, (revision, record)),
            None => self.records.remove(&key),
        };
        revision
    }

    fn is_alive(&self, record: &Record) -> bool {
        self.records.get(&member_key(record)).is_some_and(|(_, member)| member.session == record.session)
    }
}

fn member_key(record: &Record) -> String {
    format!("node {}", record.node_id)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Up,
    Down,
    LosingReplies,
    /// Requests and replies take up to seconds, and so overtake one another and arrive after their timeout.
    Erratic,
}

#[derive(Clone)]
pub struct Link {
    store: Arc<Mutex<Store>>,
    network: Arc<Mutex<(Network, StdRng)>>,
}

impl Link {
    pub fn new(store: &Arc<Mutex<Store>>, seed: u64) -> Self {
        Self { store: store.clone(), network: Arc::new(Mutex::new((Network::Up, StdRng::seed_from_u64(seed)))) }
    }

    pub fn set(&self, network: Network) {
        self.network.lock().0 = network;
    }

    /// How long the next message takes.
    fn delay(&self) -> Duration {
        let (network, random) = &mut *self.network.lock();
        let is_late = *network == Network::Erratic && random.random_bool(0.3);
        Duration::from_millis(if is_late { random.random_range(0..8000) } else { 1 })
    }

    async fn call<T: Send + 'static>(&self, act: impl FnOnce(&mut Store) -> T + Send + 'static) -> Result<T, Error> {
        let (link, network) = (self.clone(), self.network.lock().0);
        let exchange = tokio::spawn(async move {
            sleep(link.delay()).await;
            let reply = (network != Network::Down).then(|| act(&mut link.store.lock()));
            sleep(link.delay()).await;
            reply.filter(|_| network != Network::LosingReplies)
        });
        let reply = timeout(TIMEOUT, exchange).await.ok().and_then(Result::unwrap);
        reply.ok_or_else(|| Error::Unreachable { address: "memory".into(), cause: "no reply".into() })
    }
}

#[async_trait]
impl Backend for Link {
    fn new_session(&self) -> Session {
        Session(self.network.lock().1.random_range(1..=i64::MAX))
    }

    async fn join(&self, member: &Record) -> Result<Option<Record>, Error> {
        let (key, member) = (member_key(member), member.clone());
        self.call(move |store| {
            let holder = store.records.get(&key).map(|(_, holder)| holder.clone());
            if holder.is_none() {
                store.write(key, Some(member));
            }
            holder
        })
        .await
    }

    async fn renew(&self, member: &Record) -> Result<bool, Error> {
        let (key, member) = (member_key(member), member.clone());
        self.call(move |store| store.is_alive(&member).then(|| store.write(key, Some(member))).is_some()).await
    }

    async fn leave(&self, member: &Record) -> Result<(), Error> {
        let (key, member) = (member_key(member), member.clone());
        self.call(move |store| store.is_alive(&member).then(|| store.write(key, None))).await.map(drop)
    }

    async fn acquire(&self, name: &str, record: &Record) -> Result<Option<Revision>, Error> {
        let (key, record) = (name.to_owned(), record.clone());
        self.call(move |store| {
            let other = store.records.get(&key).filter(|(_, holder)| holder.session != record.session);
            other.is_none_or(|(_, holder)| !store.is_alive(holder)).then(|| store.write(key, Some(record)))
        })
        .await
    }

    async fn remove(&self, key: &str, revision: Revision) -> Result<(), Error> {
        let key = key.to_owned();
        self.call(move |store| {
            if store.records.get(&key).is_some_and(|(written, _)| *written == revision) {
                store.write(key, None);
            }
        })
        .await
    }

    async fn list(&self) -> Result<(Vec<Change>, Revision), Error> {
        self.call(|store| {
            let records = store.records.clone().into_iter();
            let all = records.map(|(key, (revision, record))| Change { key, revision, record: Some(record) });
            (all.collect(), store.log.len() as Revision)
        })
        .await
    }

    async fn watch(&self, after: Revision) -> Result<BoxStream<'static, Result<Vec<Change>, Error>>, Error> {
        let changes = unfold((self.clone(), after), |(link, after)| async move {
            loop {
                sleep(link.delay() + Duration::from_millis(20)).await;
                let next = link.store.lock().log.get(after as usize).cloned();
                if let Some((key, record)) = next.filter(|_| link.network.lock().0 != Network::Down) {
                    return Some((Ok(vec![Change { key, revision: after + 1, record }]), (link, after + 1)));
                }
            }
        });
        Ok(changes.boxed())
    }

    async fn binding(&self) -> Result<Option<(Binding, Revision)>, Error> {
        self.call(|store| store.binding.clone()).await
    }

    async fn bind(&self, binding: &Binding, over: Option<Revision>) -> Result<bool, Error> {
        let next = (binding.clone(), over.unwrap_or(0) + 1);
        self.call(move |store| {
            (store.binding.as_ref().map(|it| it.1) == over).then(|| store.binding = Some(next)).is_some()
        })
        .await
    }

    fn place(&self) -> String {
        "memory".to_owned()
    }

    fn expires_sessions(&self) -> bool {
        false
    }
}
