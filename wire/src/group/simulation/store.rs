//! A store that commits only when the schedule says so.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::sync::watch;

use super::GROUP;
use super::client::{TOPIC, committed_at};
use crate::group::{GroupChange, GroupStore, StoreUnavailable};

/// One coordinator's term.
pub struct Store(watch::Sender<Term>);

#[derive(Default)]
struct Term {
    durable: Vec<GroupChange>,
    queued: VecDeque<Vec<GroupChange>>,
    confirmed_saves: usize,
    is_fenced: bool,
}

impl Term {
    fn land(&mut self, saves_max: usize) -> usize {
        let saves = saves_max.min(self.queued.len());
        self.durable.extend(self.queued.drain(..saves).flatten());
        saves
    }
}

impl Store {
    /// The group has an offset, so it outlasts its members and its generations only rise.
    pub fn first() -> Arc<Self> {
        let (group, topic) = (GROUP.into(), TOPIC.into());
        Self::holding(vec![GroupChange::Offset { group, topic, partition: 0, offset: committed_at(0) }])
    }

    fn holding(durable: Vec<GroupChange>) -> Arc<Self> {
        Arc::new(Self(watch::Sender::new(Term { durable, ..Term::default() })))
    }

    pub fn durable(&self) -> Vec<GroupChange> {
        self.0.borrow().durable.clone()
    }

    pub fn commit(&self, saves_max: usize) {
        self.0.send_if_modified(|term| {
            let saves = term.land(saves_max);
            term.confirmed_saves += saves;
            saves > 0
        });
    }

    /// Fences this term, after some more of its saves have landed.
    pub fn successor(&self, unconfirmed_saves: usize) -> Arc<Self> {
        self.0.send_modify(|term| {
            term.land(unconfirmed_saves);
            term.is_fenced = true;
        });
        Self::holding(self.durable())
    }
}

impl GroupStore for Store {
    fn save(&self, changes: Vec<GroupChange>) {
        self.0.send_if_modified(|term| {
            term.queued.push_back(changes);
            false
        });
    }

    fn saved(&self) -> BoxFuture<'_, Result<(), StoreUnavailable>> {
        let mut terms = self.0.subscribe();
        let saves = self.0.borrow().confirmed_saves + self.0.borrow().queued.len();
        let was_fenced = self.0.borrow().is_fenced;
        Box::pin(async move {
            let term = terms.wait_for(|term| term.is_fenced || term.confirmed_saves >= saves).await.unwrap();
            if was_fenced || term.confirmed_saves < saves { Err(StoreUnavailable) } else { Ok(()) }
        })
    }

    fn is_leased(&self) -> bool {
        !self.0.borrow().is_fenced
    }
}
