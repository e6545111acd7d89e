//! The journals that this node has open, each with a task that leads it when it should.
//!
//! A single node leads every journal from the start, and ends if one is fenced. A node of a cluster follows every
//! journal, and contends for those that are placed on it. One that is damaged is left out and tried again.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures::FutureExt;
use futures::future::{OptionFuture, join_all};
use tiered_storage::{Bucket, Error, Follower, Writer};
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::duties::Duties;
use super::leaders::Leaders;
use super::names::Name;
use super::seat::{Candidate, Seat};

/// Between tries to open a journal, each of which reads its index.
const OPEN_PAUSE: Duration = Duration::from_secs(2);

/// Clones share the journals.
#[derive(Clone)]
pub struct Ownership {
    pub(super) bucket: Bucket,
    pub(super) leaders: Leaders,
    pub(super) duties: Arc<Duties>,
    /// The journals that should be open, besides those of the sources.
    known: Arc<Mutex<BTreeSet<Name>>>,
    tasks: TaskTracker,
    resign: CancellationToken,
    failure: watch::Sender<Option<String>>,
}

enum Opened {
    Alone(Box<Writer>),
    Following(Follower),
}

impl Ownership {
    pub fn new(bucket: Bucket, leaders: Leaders, duties: Duties, known: BTreeSet<Name>) -> Self {
        let (tasks, resign, failure) = Default::default();
        Self { bucket, leaders, duties: Arc::new(duties), known: Arc::new(Mutex::new(known)), tasks, resign, failure }
    }

    /// Opens the journals that are not open yet. Only a fault of the journal itself leaves one out: a node that served
    /// while the store kept it from opening them would tell clients that their topics are gone.
    pub async fn open_new(&self) -> tiered_storage::Result<()> {
        let mut known = self.known.lock().await;
        known.extend(self.duties.sources.all().iter().map(|view| Name::Source(view.name.clone())));
        known.extend(self.leaders.roster().holders.keys().filter_map(|name| Name::parse(name)));
        let new = known.iter().filter(|name| !self.leaders.knows(name));
        // All are served before any is led, so that a source finds the topics that others have.
        let (mut seated, mut outcome_of_all) = (Vec::new(), Ok(()));
        for (name, outcome) in join_all(new.map(async |name| (name, self.open(name).await))).await {
            match outcome {
                Ok(opened) => seated.push((self.seat(name, &opened), opened)),
                Err(error @ (Error::Damaged { .. } | Error::Missing { .. } | Error::NewerFormat { .. })) => {
                    self.leaders.unopened().note(name, &error);
                }
                Err(error) if error.is_retriable() => outcome_of_all = Err(error),
                Err(error) => return Err(error),
            }
        }
        for (seat, opened) in seated {
            self.spawn(seat, opened);
        }
        outcome_of_all
    }

    /// Waits until every journal that is open takes requests here.
    pub async fn leads_all(&self) {
        let seats = self.leaders.seats().borrow().clone();
        for seat in seats.values() {
            drop(seat.is_serving.subscribe().wait_for(|is_serving| *is_serving).await);
        }
    }

    /// Opens the journals of sources that are added, here or elsewhere. Ends if one cannot go on, and with it the node.
    pub async fn run(&self) -> anyhow::Error {
        let (mut versions, mut failure) = (self.duties.live.versions(), self.failure.subscribe());
        let mut roster = self.leaders.link().map(|link| link.coordinator.roster());
        let opening = async {
            loop {
                let is_incomplete = match self.open_new().await {
                    Ok(()) => !self.leaders.unopened().all().is_empty(),
                    Err(error) if error.is_retriable() => {
                        tracing::warn!("cannot open a journal yet: {error}");
                        true
                    }
                    Err(error) => return error,
                };
                tokio::select! {
                    Ok(()) = versions.changed() => {}
                    Some(Ok(())) = OptionFuture::from(roster.as_mut().map(watch::Receiver::changed)) => {}
                    () = sleep(OPEN_PAUSE), if is_incomplete => {}
                }
            }
        };
        tokio::select! {
            error = opening => error.into(),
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

    async fn open(&self, name: &Name) -> tiered_storage::Result<Opened> {
        let (journal, options) = (name.to_string(), self.duties.journal_options(name));
        Ok(match self.leaders.is_clustered() {
            true => Opened::Following(self.bucket.follow_journal(&journal, options).await?),
            false => Opened::Alone(Box::new(self.bucket.open_journal(&journal, options).await?)),
        })
    }

    fn seat(&self, name: &Name, opened: &Opened) -> Arc<Seat> {
        let journal = match opened {
            Opened::Alone(writer) => writer.journal(),
            Opened::Following(follower) => follower.journal(),
        };
        self.duties.serve(name, journal.clone());
        let seat = Seat::new(name.clone(), journal);
        self.leaders.seats().send_modify(|seats| drop(seats.insert(name.clone(), seat.clone())));
        self.leaders.unopened().clear(name);
        seat
    }

    fn spawn(&self, seat: Arc<Seat>, opened: Opened) {
        let Self { leaders, duties, resign, failure, .. } = self.clone();
        let journal = seat.name.to_string();
        let work = async move {
            match (opened, leaders.link()) {
                (Opened::Alone(writer), _) => seat.lead(&duties, *writer, resign).await?,
                (Opened::Following(follower), Some(link)) => {
                    link.peers.add(follower.clone());
                    let (node_id, coordinator) = (leaders.node_id(), link.coordinator.clone());
                    seat.contend(Candidate { node_id, follower, coordinator, duties }, resign).await?;
                }
                (Opened::Following(_), None) => {}
            }
            anyhow::Ok(())
        };
        self.tasks.spawn(async move {
            let outcome = AssertUnwindSafe(work).catch_unwind().await;
            if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("the work on journal {journal} crashed"))) {
                failure.send_modify(|first| *first = first.take().or(Some(format!("{error:#}"))));
            }
        });
    }
}
