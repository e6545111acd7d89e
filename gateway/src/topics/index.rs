//! The catalog's maps. Each journal reports a change of its topics before the commit shows, so they are never behind.

use std::collections::HashMap;
use std::sync::Arc;

use tiered_storage::Journal;
use tokio::sync::watch;
use tokio::time::Instant;
use uuid::Uuid;

use crate::views::view_id;

#[derive(Default)]
pub(super) struct TopicIndex {
    /// A journal's number is its place here.
    journals: Vec<IndexedJournal>,
    journal_numbers: HashMap<String, usize>,
    /// Of several journals that have a name, the one that is served comes first.
    locations: HashMap<Arc<str>, Vec<Location>>,
    names_by_id: HashMap<Uuid, Arc<str>>,
    /// By the captured topic that they stem from, whose id gives theirs.
    views_by_root: HashMap<String, Vec<Arc<str>>>,
    view_names_by_id: HashMap<Uuid, Arc<str>>,
    /// It rises whenever a stored topic comes or goes.
    pub revision: u64,
    pub removals: watch::Sender<()>,
}

struct IndexedJournal {
    journal: Journal,
    is_captured: bool,
    added_at: Instant,
}

struct Location {
    journal: usize,
    id: Uuid,
}

impl TopicIndex {
    /// Returns its number.
    pub fn add_journal(&mut self, journal: Journal, is_captured: bool) -> usize {
        let number = self.journals.len();
        self.journal_numbers.insert(journal.name().to_owned(), number);
        self.journals.push(IndexedJournal { journal, is_captured, added_at: Instant::now() });
        number
    }

    /// `id` is `None` for a topic that is deleted.
    pub fn set_topic(&mut self, journal: usize, name: &Arc<str>, id: Option<Uuid>) {
        self.revision += 1;
        let mut locations = self.locations.remove(name).unwrap_or_default();
        for former in locations.extract_if(.., |location| location.journal == journal) {
            if Some(former.id) != id {
                self.names_by_id.remove(&former.id);
                self.removals.send_replace(());
            }
        }
        if let Some(id) = id {
            locations.reserve_exact(1);
            locations.push(Location { journal, id });
            locations.sort_by_key(|location| (!self.journals[location.journal].is_captured, location.journal));
            self.names_by_id.insert(id, name.clone());
        }
        if !locations.is_empty() {
            self.locations.insert(name.clone(), locations);
            self.index_views_of(name);
        }
    }

    /// Takes each view's name with that of its root.
    pub fn set_views<'a>(&mut self, views: impl Iterator<Item = (&'a str, &'a str)>) {
        self.views_by_root.clear();
        self.view_names_by_id.clear();
        for (name, root) in views {
            self.views_by_root.entry(root.to_owned()).or_default().push(name.into());
        }
        for root in Vec::from_iter(self.views_by_root.keys().cloned()) {
            self.index_views_of(&root);
        }
    }

    /// For a view over many shards, whose id follows from its layout.
    pub fn set_view_id(&mut self, id: Uuid, name: &str) {
        self.view_names_by_id.insert(id, name.into());
    }

    fn index_views_of(&mut self, root: &str) {
        let Some(root_id) = self.served_location(root).map(|location| location.id) else { return };
        for name in self.views_by_root.get(root).into_iter().flatten() {
            self.view_names_by_id.insert(view_id(root_id, name), name.clone());
        }
    }

    fn served_location(&self, topic: &str) -> Option<&Location> {
        self.locations.get(topic)?.first()
    }

    /// With whether it is a source's.
    pub fn journal_of(&self, topic: &str) -> Option<(Journal, bool)> {
        let indexed = &self.journals[self.served_location(topic)?.journal];
        Some((indexed.journal.clone(), indexed.is_captured))
    }

    pub fn name_of(&self, id: Uuid) -> Option<Arc<str>> {
        self.names_by_id.get(&id).or_else(|| self.view_names_by_id.get(&id)).cloned()
    }

    pub fn stored_names(&self) -> Vec<Arc<str>> {
        self.locations.keys().cloned().collect()
    }

    pub fn journal(&self, name: &str) -> Option<Journal> {
        self.indexed(name).map(|indexed| indexed.journal.clone())
    }

    pub fn added_at(&self, journal: &str) -> Option<Instant> {
        self.indexed(journal).map(|indexed| indexed.added_at)
    }

    fn indexed(&self, journal: &str) -> Option<&IndexedJournal> {
        self.journals.get(*self.journal_numbers.get(journal)?)
    }
}
