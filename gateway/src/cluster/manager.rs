//! The journals that this node has open, each with a task that leads it when it should.
//!
//! A single node leads every journal from the start, and ends if one is fenced. A node of a cluster follows every
//! journal, and contends for those that are placed on it. One that is damaged is left out and tried again.

use std::collections::{BTreeSet, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures::FutureExt;
use futures::future::{OptionFuture, join_all};
use tiered_storage::{Bucket, Follower, JournalOptions, Writer};
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::leaders::Leaders;
use super::leadership::{Candidate, JournalLeadership, ManagedJournal};
use super::service::{Service, ServiceChanges};

/// Between tries to open a journal, each of which reads its index.
const OPEN_PAUSE: Duration = Duration::from_secs(2);

/// Clones share the journals.
#[derive(Clone)]
pub struct JournalManager {
    pub(super) bucket: Bucket,
    pub(super) leaders: Leaders,
    pub(super) services: Arc<[Arc<dyn Service>]>,
    default_options: JournalOptions,
    pending: Arc<Mutex<PendingJournals>>,
    tasks: TaskTracker,
    resign: CancellationToken,
    /// The first error that ends the node.
    failure: watch::Sender<Option<String>>,
}

/// What is still to be opened.
struct PendingJournals {
    names: BTreeSet<String>,
    /// Those of them that have been read, and attached to their services.
    loaded: HashMap<String, Follower>,
}

enum Opened {
    Alone(Box<Writer>),
    Following(Follower),
}

impl JournalManager {
    /// `stored` names the journals that the bucket has. Those of no service are a later release's, and are left alone.
    pub fn new(
        bucket: Bucket,
        stored: Vec<String>,
        default_options: JournalOptions,
        leaders: Leaders,
        services: Vec<Arc<dyn Service>>,
    ) -> Self {
        let pending = PendingJournals { names: stored.into_iter().collect(), loaded: HashMap::new() };
        Self {
            bucket,
            leaders,
            services: services.into(),
            default_options,
            pending: Arc::new(Mutex::new(pending)),
            tasks: TaskTracker::new(),
            resign: CancellationToken::new(),
            failure: watch::Sender::default(),
        }
    }

    /// Lets the services read the stored journals, and fences no writer: the node may yet refuse to start. A damaged
    /// journal is left out, as it will be when the node runs.
    pub async fn load_stored(&self) -> tiered_storage::Result<()> {
        let mut pending = self.pending.lock().await;
        let mut journals = self.unopened_among(&pending.names);
        journals.retain(|journal| !pending.loaded.contains_key(&journal.name));
        let loading = journals.iter().map(|journal| self.bucket.follow_journal(&journal.name, journal.options()));
        let outcomes = join_all(loading).await;
        for (journal, outcome) in journals.into_iter().zip(outcomes) {
            match outcome {
                Ok(follower) => {
                    journal.service.attach(follower.journal());
                    pending.loaded.insert(journal.name, follower);
                }
                Err(error) if error.is_damage() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Opens the journals that are not open yet. Only a fault of the journal itself leaves one out: a node that served
    /// while the store kept it from opening them would tell clients that their topics are gone.
    pub async fn open_new(&self) -> tiered_storage::Result<()> {
        let mut pending = self.pending.lock().await;
        pending.names.extend(self.services.iter().flat_map(|service| service.journals()));
        pending.names.extend(self.leaders.roster().holders.keys().cloned());
        let journals = self.unopened_among(&pending.names);
        let opening = journals.iter().map(|journal| self.open(journal, pending.loaded.get(&journal.name)));
        let outcomes = join_all(opening).await;

        // All are attached before any is led, so that each service finds what the others have stored.
        let mut ready = Vec::new();
        let mut outcome_of_all = Ok(());
        for (journal, outcome) in journals.into_iter().zip(outcomes) {
            match outcome {
                Ok(opened) => ready.push((self.publish(journal, &opened, &mut pending), opened)),
                Err(error) if error.is_damage() => self.leaders.unopened().note(&journal.name, &error),
                Err(error) if error.is_retriable() => outcome_of_all = Err(error),
                Err(error) => return Err(error),
            }
        }
        for (leadership, opened) in ready {
            self.spawn(leadership, opened);
        }
        outcome_of_all
    }

    /// Waits until every journal that is open takes requests here.
    pub async fn leads_all(&self) {
        let open = self.leaders.open_journals().borrow().clone();
        for leadership in open.values() {
            drop(leadership.is_serving.subscribe().wait_for(|is_serving| *is_serving).await);
        }
    }

    /// Opens the journals that are added, here or elsewhere. Ends if one cannot go on, and with it the node.
    pub async fn run(&self) -> anyhow::Error {
        let mut failure = self.failure.subscribe();
        tokio::select! {
            error = self.keep_opening() => error.into(),
            Ok(failure) = failure.wait_for(Option::is_some) => anyhow::Error::msg(failure.clone().unwrap_or_default()),
        }
    }

    /// Closes the journals that are led here, and leads no more.
    pub async fn resign(&self) -> anyhow::Result<()> {
        self.close_all().await;
        self.failure.borrow().clone().map_or(Ok(()), |failure| Err(anyhow::Error::msg(failure)))
    }

    pub(super) async fn close_all(&self) {
        self.resign.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn keep_opening(&self) -> tiered_storage::Error {
        let mut changes = ServiceChanges::of(&self.services);
        let mut roster = self.leaders.link().map(|link| link.coordinator.roster());
        loop {
            let is_incomplete = match self.open_new().await {
                Ok(()) => self.leaders.unopened().any(|_| true),
                Err(error) if error.is_retriable() => {
                    tracing::warn!("cannot open a journal yet: {error}");
                    true
                }
                Err(error) => return error,
            };
            tokio::select! {
                () = changes.next() => {}
                Some(Ok(())) = OptionFuture::from(roster.as_mut().map(watch::Receiver::changed)) => {}
                () = sleep(OPEN_PAUSE), if is_incomplete => {}
            }
        }
    }

    fn unopened_among(&self, names: &BTreeSet<String>) -> Vec<ManagedJournal> {
        let with_service = |name: &String| {
            let (service_index, service) = self.services.iter().enumerate().find(|(_, service)| service.owns(name))?;
            let default_options = self.default_options.clone();
            Some(ManagedJournal { name: name.clone(), service: service.clone(), service_index, default_options })
        };
        names.iter().filter(|name| !self.leaders.is_open(name)).filter_map(with_service).collect()
    }

    async fn open(&self, journal: &ManagedJournal, loaded: Option<&Follower>) -> tiered_storage::Result<Opened> {
        let options = journal.options();
        Ok(match (self.leaders.is_clustered(), loaded) {
            (true, Some(follower)) => Opened::Following(follower.clone()),
            (true, None) => Opened::Following(self.bucket.follow_journal(&journal.name, options).await?),
            (false, Some(follower)) => Opened::Alone(Box::new(follower.lead_alone(options).await?)),
            (false, None) => Opened::Alone(Box::new(self.bucket.open_journal(&journal.name, options).await?)),
        })
    }

    /// Shows an open journal to its service and to the rest of the node.
    fn publish(
        &self,
        managed: ManagedJournal,
        opened: &Opened,
        pending: &mut PendingJournals,
    ) -> Arc<JournalLeadership> {
        let name = managed.name.clone();
        let journal = match opened {
            Opened::Alone(writer) => writer.journal(),
            Opened::Following(follower) => follower.journal(),
        };
        pending.names.remove(&name);
        if pending.loaded.remove(&name).is_none() {
            managed.service.attach(journal.clone());
        }
        let leadership = JournalLeadership::new(managed, journal);
        self.leaders.open_journals().send_modify(|open| drop(open.insert(name.clone(), leadership.clone())));
        self.leaders.unopened().clear(&name);
        leadership
    }

    fn spawn(&self, leadership: Arc<JournalLeadership>, opened: Opened) {
        let Self { leaders, resign, failure, .. } = self.clone();
        let name = leadership.name().to_owned();
        let work = async move {
            match (opened, leaders.link()) {
                (Opened::Alone(writer), _) => leadership.lead(*writer, resign).await,
                (Opened::Following(follower), Some(link)) => {
                    link.peers.add(follower.clone());
                    let coordinator = link.coordinator.clone();
                    leadership.contend(Candidate { node_id: leaders.node_id(), follower, coordinator }, resign).await
                }
                (Opened::Following(_), None) => Ok(()),
            }
        };
        self.tasks.spawn(async move {
            let outcome = AssertUnwindSafe(work).catch_unwind().await;
            if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("the work on journal {name} crashed"))) {
                failure.send_modify(|first| *first = first.take().or(Some(format!("{error:#}"))));
            }
        });
    }
}
