//! The views that are in force, and the change from one set of them to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tiered_storage::Topic;

use super::fleet::Fleet;
use super::layouts::Layouts;
use super::rounds::AllRounds;
use super::{Floors, ReadableTopic, View};
use crate::config::ViewConfig;
use crate::registry::Registry;

/// By name.
type Entries = BTreeMap<String, Arc<Entry>>;

pub struct ViewSet {
    entries: RwLock<Entries>,
    pub layouts: Layouts,
    rounds: AllRounds,
    registry: Registry,
}

struct Entry {
    view: Arc<View>,
    /// As of the last time that the stored topic was found.
    opened: Mutex<Option<ReadableTopic>>,
    /// The shards, and the number of the layouts, that it was last opened with.
    opened_with: Mutex<(Arc<[Topic]>, u64)>,
}

/// A whole set of views. Those that do not change are the very ones in force.
pub struct ViewsPlan {
    entries: Entries,
    /// Those that are not in force.
    pub new: Vec<Arc<View>>,
}

impl ViewsPlan {
    pub fn views(&self) -> impl Iterator<Item = &Arc<View>> {
        self.entries.values().map(|entry| &entry.view)
    }
}

impl ViewSet {
    pub fn new(registry: Registry, layouts: Layouts) -> Self {
        Self { entries: RwLock::default(), layouts, rounds: AllRounds::default(), registry }
    }

    /// `find_root` gives the stored topic of a name, if it exists.
    pub fn open(
        &self,
        name: &str,
        find_root: impl FnOnce(&str) -> Option<Topic>,
        find_shards: impl FnOnce(&Fleet) -> Arc<[Topic]>,
    ) -> Option<ReadableTopic> {
        let entry = self.entries.read().get(name)?.clone();
        if let Some(fleet) = &entry.view.fleet {
            let now = (find_shards(fleet), self.layouts.number());
            let mut opened = entry.opened.lock();
            let mut last = entry.opened_with.lock();
            if !Arc::ptr_eq(&now.0, &last.0)
                || now.1 != last.1
                || opened.as_ref().is_some_and(ReadableTopic::lacks_partitions)
            {
                *opened = ReadableTopic::of_shards(
                    &now.0,
                    &self.layouts.of(&fleet.name),
                    &entry.view,
                    &self.rounds,
                    opened.take(),
                );
                *last = now;
            }
            return opened.clone();
        }
        let root = find_root(&entry.view.root)?;
        let mut opened = entry.opened.lock();
        let earlier = opened.take().filter(|earlier| earlier.stored().id() == root.id());
        let current = match earlier {
            Some(earlier) if earlier.partition_count() >= root.partition_count() => earlier,
            earlier => ReadableTopic::of_view(root, &entry.view, &self.rounds, earlier),
        };
        Some(opened.insert(current).clone())
    }

    pub fn names(&self) -> Vec<String> {
        self.entries.read().keys().cloned().collect()
    }

    pub fn all(&self) -> Vec<Arc<View>> {
        self.entries.read().values().map(|entry| entry.view.clone()).collect()
    }

    pub fn with_shards(&self) -> Vec<Arc<View>> {
        self.entries
            .read()
            .values()
            .filter(|entry| entry.view.fleet.is_some())
            .map(|entry| entry.view.clone())
            .collect()
    }

    /// `configs` has each view after its base.
    pub fn plan(&self, configs: &[ViewConfig]) -> ViewsPlan {
        let in_force = self.entries.read();
        let mut plan = ViewsPlan { entries: Entries::new(), new: Vec::new() };
        for config in configs {
            let parent = plan.entries.get(&config.from).map(|parent| parent.view.clone());
            let is_same = |view: &View| {
                view.config == *config && view.parent.as_ref().map(Arc::as_ptr) == parent.as_ref().map(Arc::as_ptr)
            };
            let entry = match in_force.get(&config.name) {
                Some(entry) if is_same(&entry.view) => entry.clone(),
                former => {
                    let mut view = View::new(config.clone(), parent, self.registry.clone());
                    if let Some((fleet, former)) = view.fleet.as_mut().zip(former) {
                        fleet.former_root = former
                            .view
                            .fleet
                            .as_ref()
                            .map_or(Some(former.view.root.clone()), |its| its.former_root.clone());
                    }
                    let view = Arc::new(view);
                    plan.new.push(view.clone());
                    Arc::new(Entry { view, opened: Mutex::default(), opened_with: Mutex::default() })
                }
            };
            plan.entries.insert(config.name.clone(), entry);
        }
        plan
    }

    pub fn install(&self, ViewsPlan { entries, .. }: ViewsPlan, floors: &Floors) {
        for (name, entry) in &entries {
            *entry.view.floor.lock() = floors.of(name);
        }
        let former = std::mem::replace(&mut *self.entries.write(), entries.clone());
        for (name, entry) in former {
            if entries.get(&name).is_none_or(|kept| !Arc::ptr_eq(kept, &entry)) {
                entry.view.retire();
            }
        }
    }
}
