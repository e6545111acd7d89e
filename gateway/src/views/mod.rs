//! Views: topics that are computed from another when they are read, and share its partitions and offsets.
//!
//! `events::transform` says what a batch becomes. This module finds the batches, in any tier, and knows where a view ends. A
//! view reads its base only through a journal's read side, so any node can serve it.

mod carry;
mod check;
mod conflated;
mod floors;
mod known;
mod partition;
mod readable;
mod release;
mod rounds;
mod scan;
mod view;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use arrow_schema::SchemaRef;
use parking_lot::RwLock;
use serde::Serialize;
use tiered_storage::Topic;

pub use self::carry::keep_carrying;
pub use self::check::partitions;
pub use self::floors::{Floors, HANDOVER};
pub use self::readable::{Fault, Readable, Records};
use self::rounds::AllRounds;
use self::view::View;
use crate::broker::Topics;
use crate::config::ViewConfig;
use crate::registry::Registry;

/// How often each view is held against the newest definition of its table.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

/// By topic, the schemas that its batches will have, given the tables as the database now has them.
pub type Upcoming = HashMap<String, Vec<SchemaRef>>;

/// The views in force, by name.
#[derive(Default)]
pub struct Catalog {
    entries: RwLock<BTreeMap<String, Arc<Entry>>>,
    rounds: AllRounds,
}

struct Entry {
    view: Arc<View>,
    /// Set once the stored topic exists.
    opened: OnceLock<Readable>,
}

impl Catalog {
    /// The name of the stored topic that a view stems from.
    pub fn root_of(&self, name: &str) -> Option<String> {
        self.entries.read().get(name).map(|entry| entry.view.root.clone())
    }

    pub fn open(&self, name: &str, root: Topic) -> Option<Readable> {
        let entry = self.entries.read().get(name).filter(|entry| entry.view.root == **root.name())?.clone();
        Some(entry.opened.get_or_init(|| Readable::of_view(root, &entry.view, &self.rounds)).clone())
    }

    pub fn names(&self) -> Vec<String> {
        self.entries.read().keys().cloned().collect()
    }

    fn views(&self) -> Vec<Arc<View>> {
        self.entries.read().values().map(|entry| entry.view.clone()).collect()
    }
}

#[derive(Clone)]
pub struct Views(Arc<Shared>);

struct Shared {
    topics: Topics,
    registry: Registry,
}

/// A whole set of views. Those that do not change are the very ones in force.
pub struct ViewsPlan(BTreeMap<String, Arc<Entry>>);

#[derive(Serialize)]
pub struct ViewStatus {
    pub name: String,
    pub from: String,
    /// Why its consumers get nothing, or stop at some offset, with the remedy.
    pub problem: Option<String>,
}

impl Views {
    pub fn new(topics: Topics, registry: Registry) -> Self {
        let shared = Arc::new(Shared { topics, registry });
        tokio::spawn(keep_reviewing(Arc::downgrade(&shared)));
        Self(shared)
    }

    /// Checks the views that are new or changed against `upcoming`, or else against their base's newest record,
    /// and that the others go on fitting.
    pub async fn plan(
        &self,
        configs: &[ViewConfig],
        upcoming: &Upcoming,
        asked_at: SystemTime,
    ) -> Result<ViewsPlan, String> {
        let (plan, new) = self.arrange(configs);
        // One that is broken already must not stand in the way of other changes.
        for view in plan.0.values().map(|entry| &entry.view).filter(|view| view.problem().is_none()) {
            let mut schemas = upcoming.get(&view.root).into_iter().flatten();
            if let Some(misfit) = schemas.find_map(|schema| view.fit(schema).err()) {
                return Err(format!("view `{}`: {misfit}", view.config.name));
            }
        }
        for view in new {
            check::admit(&view, &self.0.topics, upcoming).await?;
            view.judge(upcoming, asked_at);
        }
        Ok(plan)
    }

    /// Checks only the views that are new or changed, and lets one pass whose table may be yet to come.
    pub async fn check_new(&self, configs: &[ViewConfig], upcoming: &Upcoming) -> Result<(), String> {
        let has_base = |view: &Arc<View>| upcoming.contains_key(&view.root) || self.0.topics.is_stored(&view.root);
        for view in self.arrange(configs).1.into_iter().filter(has_base) {
            check::admit(&view, &self.0.topics, upcoming).await?;
        }
        Ok(())
    }

    pub fn install(&self, ViewsPlan(entries): ViewsPlan, floors: &Floors) {
        entries.iter().for_each(|(name, entry)| *entry.view.floor.lock() = floors.of(name));
        let former = std::mem::replace(&mut *self.0.topics.views().entries.write(), entries.clone());
        for (name, entry) in former {
            if entries.get(&name).is_none_or(|kept| !Arc::ptr_eq(kept, &entry)) {
                entry.view.retire();
                entry.opened.get().inspect(|opened| self.0.topics.forget(opened.id()));
            }
        }
        self.0.topics.serve_views();
    }

    /// Installs views that can no longer be refused. One that does not fit reports that in its status.
    pub fn start(&self, configs: &[ViewConfig], floors: &Floors) {
        self.install(self.arrange(configs).0, floors);
    }

    /// Holds the views in force against what the databases have now.
    pub fn judge(&self, upcoming: &Upcoming, asked_at: SystemTime) {
        self.0.topics.views().views().iter().for_each(|view| view.judge(upcoming, asked_at));
    }

    pub fn statuses(&self) -> Vec<ViewStatus> {
        let status = |view: Arc<View>| ViewStatus {
            name: view.config.name.clone(),
            from: view.config.from.clone(),
            problem: check::misplacement(&view, &self.0.topics).or_else(|| view.problem()),
        };
        self.0.topics.views().views().into_iter().map(status).collect()
    }

    /// The plan, and those of its views that are not in force. `configs` has each view after its base.
    fn arrange(&self, configs: &[ViewConfig]) -> (ViewsPlan, Vec<Arc<View>>) {
        let (in_force, mut new) = (self.0.topics.views().entries.read(), Vec::new());
        let mut entries = BTreeMap::<String, Arc<Entry>>::new();
        for config in configs {
            let parent = entries.get(&config.from).map(|parent| parent.view.clone());
            let is_same = |entry: &&Arc<Entry>| {
                entry.view.config == *config
                    && entry.view.parent.as_ref().map(Arc::as_ptr) == parent.as_ref().map(Arc::as_ptr)
            };
            let entry = in_force.get(&config.name).filter(is_same).cloned().unwrap_or_else(|| {
                let view = Arc::new(View::new(config.clone(), parent, self.0.registry.clone()));
                new.push(view.clone());
                Arc::new(Entry { view, opened: OnceLock::new() })
            });
            entries.insert(config.name.clone(), entry);
        }
        (ViewsPlan(entries), new)
    }
}

/// So that a change of a table shows in the status, and in the registry, before any consumer meets it.
async fn keep_reviewing(shared: Weak<Shared>) {
    while let Some(topics) = shared.upgrade().map(|shared| shared.topics.clone()) {
        for view in topics.views().views() {
            if let Some(topic) = topics.stored(&view.root) {
                view.review(&topic).await;
            }
        }
        tokio::time::sleep(REVIEW_INTERVAL).await;
    }
}
