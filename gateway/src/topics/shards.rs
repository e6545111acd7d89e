//! Finds the shards of the views that have many, and gives their partitions places.

use std::ops::Range;
use std::sync::Arc;

use tiered_storage::Topic;

use super::TopicCatalog;
use crate::views::{Fleet, ReadError, layouts};

/// Of one view.
const PARTITIONS_MAX: usize = 100_000;

impl TopicCatalog {
    /// The captured topics that are its shards now.
    pub(super) fn shards_of(&self, fleet: &Fleet) -> Arc<[Topic]> {
        let revision = self.0.index.read().revision;
        let mut found = fleet.found.lock();
        if found.as_ref().is_none_or(|(as_of, _)| *as_of != revision) {
            let names = self.0.index.read().stored_names();
            let chosen = fleet.choose(names.iter().map(|name| &**name));
            let shards: Arc<[_]> = chosen.iter().filter_map(|name| self.captured(name)).collect();
            // The index hears of a topic just before its journal shows it.
            let is_settled = chosen.iter().all(|name| self.stored(name).is_some());
            *found = Some((if is_settled { revision } else { u64::MAX }, shards));
        }
        found.as_ref().map(|(_, shards)| shards.clone()).unwrap_or_default()
    }

    /// Call before clients are served, so that a view over many shards is there at once.
    pub async fn read_layouts(&self) -> tiered_storage::Result<()> {
        if self.0.views.with_shards().is_empty() { Ok(()) } else { self.0.views.layouts.refresh().await }
    }

    /// `announce` is told which views are about to get which partitions, and returns whether they may.
    pub async fn place_shards<F: Future<Output = bool>>(
        &self,
        announce: impl Fn(Vec<String>, Range<i32>) -> F,
    ) -> tiered_storage::Result<()> {
        let stored = &self.0.views.layouts;
        let all = self.0.views.with_shards();
        for view in all.iter().filter(|view| view.config.shards.is_some()) {
            let Some(fleet) = &view.fleet else { continue };
            let shards = self.shards_of(fleet);
            if layouts::unplaced(&stored.of(&fleet.name), &shards).is_empty() {
                continue;
            }
            stored.refresh().await?;
            let after = stored.number();
            let layout = stored.of(&fleet.name);
            let added = layouts::unplaced(&layout, &shards);
            let count = layouts::partition_count(&layout);
            let numbers = count..count + layouts::partition_count(&added);
            if numbers.end > PARTITIONS_MAX {
                view.note_obstacle(&ReadError::Unfit(format!(
                    "its shards have more than {PARTITIONS_MAX} partitions, so new ones are left out: split the view"
                )));
            } else if !added.is_empty() {
                let sharing = all.iter().filter(|other| other.fleet.as_ref().is_some_and(|its| its.name == fleet.name));
                let names = sharing.map(|other| other.config.name.clone()).collect();
                if count == 0 && fleet.former_root.is_none()
                    || announce(names, numbers.start as i32..numbers.end as i32).await
                {
                    stored.add(after, &fleet.name, added).await?;
                }
            }
        }
        // A fetch names a topic by its id, perhaps on another node than the one that told of it.
        for opened in all.iter().filter_map(|view| self.open_view(&view.config.name)) {
            if self.0.index.read().name_of(opened.id()).is_none() {
                self.0.index.write().set_view_id(opened.id(), opened.name());
            }
        }
        Ok(())
    }
}
