//! A view over many shards is a view of each, and those are its members.
//!
//! Shards migrate one by one. While some shard fits the view, one that has never fitted it is behind, and is served as
//! history is. One that has fitted and no longer does stops, as a single table would.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_schema::SchemaRef;
use parking_lot::Mutex;
use tiered_storage::Topic;

use super::view::View;
use crate::config::{Shards, ViewConfig};

/// Of a view that has shards, or stems from one that has.
pub struct Fleet {
    /// The name of the view that has them, whose layout this one shares.
    pub name: String,
    pub shards: Arc<Shards>,
    /// The one topic that this view was made from before. It comes first, so that groups keep their offsets in it.
    pub former_root: Option<String>,
    /// By their stored topics.
    members: Mutex<BTreeMap<String, Arc<View>>>,
    pub has_fitting_shard: Arc<AtomicBool>,
    /// Its shards, as of a revision of the catalog.
    pub found: Mutex<Option<(u64, Arc<[Topic]>)>>,
}

impl Fleet {
    pub fn of(config: &ViewConfig, parent: Option<&View>) -> Option<Self> {
        let inherited = parent.and_then(|parent| parent.fleet.as_ref()).map(|fleet| (&fleet.name, &fleet.shards));
        let (name, shards) = config.shards.as_ref().map(|shards| (&config.name, shards)).or(inherited)?;
        Some(Self {
            name: name.clone(),
            shards: shards.clone(),
            former_root: None,
            members: Mutex::default(),
            has_fitting_shard: Arc::default(),
            found: Mutex::default(),
        })
    }

    /// Those among `names` that are its shards, in the order in which new ones are placed.
    pub fn choose<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
        let topics = &self.shards.topics;
        let mut chosen: Vec<_> = names.filter(|name| topics.contains(name)).collect();
        chosen.sort_by_cached_key(|name| {
            (self.former_root.as_deref() != Some(name), topics.names.get_index_of(*name).unwrap_or(usize::MAX), *name)
        });
        chosen.dedup();
        chosen
    }

    /// Judges every member by its newest definition.
    pub async fn review(&self, view: &Arc<View>, shards: &[Topic]) {
        let members: Vec<_> = shards.iter().map(|shard| (view.member(shard.name()), shard)).collect();

        for _ in 0..2 {
            for (member, shard) in &members {
                member.review(shard).await;
            }
            let has_fitting_shard = members.iter().any(|(member, _)| member.is_known_to_fit());
            if self.has_fitting_shard.swap(has_fitting_shard, Ordering::Relaxed) == has_fitting_shard {
                return;
            }
            members.iter().for_each(|(member, _)| member.forget_judgement());
        }
    }

    /// The first member's of which `text` says something, with how many others have one.
    pub fn first_of(&self, text: impl Fn(&View) -> Option<String>) -> Option<String> {
        let shards = self.found.lock().clone().map(|(_, shards)| shards).unwrap_or_default();
        let members = self.members.lock();
        let mut texts = shards
            .iter()
            .filter_map(|shard| members.get(&**shard.name()))
            .filter_map(|member| Some((&member.root, text(member)?)));
        let (root, first) = texts.next()?;
        Some(match texts.count() {
            0 => format!("in `{root}`: {first}"),
            others => format!("in `{root}` and {others} more: {first}"),
        })
    }
}

impl View {
    /// The view of one shard. One that has no shards is its own.
    pub fn member(self: &Arc<Self>, root: &str) -> Arc<Self> {
        let Some(fleet) = &self.fleet else { return self.clone() };
        let mut members = fleet.members.lock();
        if let Some(member) = members.get(root) {
            return member.clone();
        }
        let member = Arc::new(self.of_shard(root, self.parent.as_ref().map(|parent| parent.member(root))));
        members.insert(root.to_owned(), member.clone());
        member
    }

    /// Whether it fits the schemas that its stored topics have, or are about to. Of shards, one is enough.
    pub fn check_fit(self: &Arc<Self>, schemas: &[(&str, SchemaRef)]) -> Result<(), String> {
        let about = |root: &str, why: String| if self.fleet.is_some() { format!("in `{root}`: {why}") } else { why };
        let mut mismatches = Vec::new();
        for (root, schema) in schemas {
            let (_, mismatch) = self.member(root).fit_leniently(schema).map_err(|why| about(root, why))?;
            mismatches.extend(mismatch.map(|why| about(root, why)));
        }
        let has_fitting_shard = self.fleet.is_some() && mismatches.len() < schemas.len();
        mismatches.into_iter().next().filter(|_| !has_fitting_shard).map_or(Ok(()), Err)
    }
}
