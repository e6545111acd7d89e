//! One source as the rest of the node sees it, whether or not it runs here.

use std::sync::Arc;

use capture::{SourceHandle, Supervisor};
use parking_lot::RwLock;
use tiered_storage::{Alteration, Journal, Topic};
use tokio::sync::{mpsc, oneshot, watch};
use uuid::Uuid;

use super::Role;
use crate::config::SourceConfig;

/// How many may wait for a source at once.
const INTERRUPTIONS_MAX: usize = 16;

/// What is done between two turns of a reader.
pub(super) enum Action {
    SetPaused(bool),
    Alter { topic: Uuid, alteration: Alteration },
}

/// `done` is answered once the action is durable, or refused.
pub(super) struct Interruption {
    pub action: Action,
    pub done: oneshot::Sender<Result<(), String>>,
}

/// Whether a source that was removed has left a slot, as its leader knows it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remains {
    None,
    Shown,
    /// That is still to be stored.
    TornDown,
}

pub struct SourceEntry {
    pub name: String,
    role: watch::Sender<Role>,
    /// The role that the source is in, while it runs here.
    acting: watch::Sender<Option<Role>>,
    /// Its settings, or those that it had when this process saw it removed.
    last_config: RwLock<Option<Arc<SourceConfig>>>,
    pub(super) remains: watch::Sender<Remains>,
    controls: RwLock<Controls>,
    journal: RwLock<Option<Journal>>,
}

/// The ways into one run of a source.
struct Controls {
    handle: SourceHandle,
    interruptions: mpsc::Sender<Interruption>,
}

impl Controls {
    fn new() -> (Self, Supervisor, mpsc::Receiver<Interruption>) {
        let (supervisor, handle) = Supervisor::new();
        let (interruptions, commands) = mpsc::channel(INTERRUPTIONS_MAX);
        (Self { handle, interruptions }, supervisor, commands)
    }
}

impl SourceEntry {
    pub(super) fn new(name: String, role: Role) -> Arc<Self> {
        Arc::new(Self {
            name,
            last_config: RwLock::new(role.config().cloned()),
            remains: watch::Sender::new(Remains::None),
            role: watch::Sender::new(role),
            acting: watch::Sender::new(None),
            controls: RwLock::new(Controls::new().0),
            journal: RwLock::default(),
        })
    }

    pub fn handle(&self) -> SourceHandle {
        self.controls.read().handle.clone()
    }

    /// `None` until it is open.
    pub fn journal(&self) -> Option<Journal> {
        self.journal.read().clone()
    }

    /// Returns once the command is durable. A source pauses between two transactions.
    pub async fn set_paused(&self, is_paused: bool) -> Result<(), String> {
        self.interrupt(Action::SetPaused(is_paused)).await
    }

    /// The same for a change to one of its topics.
    pub async fn alter(&self, topic: &Topic, alteration: Alteration) -> Result<(), String> {
        self.interrupt(Action::Alter { topic: topic.id(), alteration }).await
    }

    async fn interrupt(&self, action: Action) -> Result<(), String> {
        let (done, outcome) = oneshot::channel();
        let interruptions = self.controls.read().interruptions.clone();
        let absent = || "the source is not running at the moment; try again".to_owned();
        interruptions.send(Interruption { action, done }).await.map_err(|_| absent())?;
        outcome.await.map_err(|_| absent())?
    }

    /// `None` unless it is configured, and this node knows how.
    pub fn config(&self) -> Option<Arc<SourceConfig>> {
        self.role.borrow().config().cloned()
    }

    /// Takes a removed source out of the status for good, and returns once that is durable.
    pub async fn set_torn_down(&self) {
        self.remains.send_if_modified(|remains| {
            let is_shown = *remains == Remains::Shown;
            *remains = if is_shown { Remains::TornDown } else { *remains };
            is_shown
        });
        let _ = self.remains.subscribe().wait_for(|remains| *remains != Remains::TornDown).await;
    }

    pub(super) fn last_config(&self) -> Option<Arc<SourceConfig>> {
        self.last_config.read().clone()
    }

    /// Whether the status has it: it is configured, or has left a slot.
    pub fn is_listed(&self) -> bool {
        self.is_configured() || *self.remains.borrow() != Remains::None
    }

    pub fn is_configured(&self) -> bool {
        !matches!(*self.role.borrow(), Role::Keep)
    }

    /// Whether this node reads it, and no other may.
    pub(super) fn is_pinned_here(&self) -> bool {
        matches!(&*self.role.borrow(), Role::Capture(config) if config.node.is_some())
    }

    pub(super) fn role(&self) -> watch::Receiver<Role> {
        self.role.subscribe()
    }

    pub(super) fn assign(&self, role: Role) {
        if let Some(config) = role.config() {
            *self.last_config.write() = Some(config.clone());
        }
        let earlier = self.role.send_replace(role.clone());
        let same_topics = earlier.config().zip(role.config()).is_some_and(|(one, other)| one.keeps_as(other));
        if let Some(journal) = self.journal().filter(|_| !same_topics && role.config().is_some()) {
            journal.retention_changed();
        }
    }

    pub(super) fn set_journal(&self, journal: Journal) {
        *self.journal.write() = Some(journal);
    }

    /// Points the controls at a new run.
    pub(super) fn connect(&self) -> (Supervisor, mpsc::Receiver<Interruption>) {
        let (controls, supervisor, interruptions) = Controls::new();
        *self.controls.write() = controls;
        (supervisor, interruptions)
    }

    pub(super) fn set_acting(&self, role: Option<Role>) {
        self.acting.send_replace(role);
    }

    pub(super) async fn adopted(&self) {
        let mut acting = self.acting.subscribe();
        let mut role = self.role();
        loop {
            let wanted = role.borrow_and_update().clone();
            tokio::select! {
                _ = acting.wait_for(|acting| acting.as_ref().is_none_or(|acting| acting.reads_as(&wanted))) => return,
                _ = role.changed() => {}
            }
        }
    }
}
