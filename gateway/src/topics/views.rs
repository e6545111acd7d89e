//! Whether a view may be declared: its name is free, its base exists, and its options fit the base's tables.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use utoipa::ToSchema;

use super::{Owner, TopicCatalog};
use crate::config::{ViewConfig, nearest};
use crate::views::{Floors, Upcoming, View, ViewsPlan, newest_block};

/// How often each view is held against the newest definition of its table.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);
const RENAME: &str = "give the view another name";

#[derive(Serialize, ToSchema)]
pub struct ViewStatus {
    pub name: String,
    pub from: String,
    /// Why its consumers get nothing, or stop at some offset, with the remedy.
    #[schema(required)]
    pub problem: Option<String>,
    /// What some of its shards lack so far. They are served with `NULL` for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub behind: Option<String>,
}

impl TopicCatalog {
    /// Checks the views that are new or changed against `upcoming`, or else against their base's newest record,
    /// and that the others go on fitting.
    pub async fn plan_views(
        &self,
        configs: &[ViewConfig],
        upcoming: &Upcoming,
        asked_at: SystemTime,
    ) -> Result<ViewsPlan, String> {
        let plan = self.0.views.plan(configs);
        // One that is broken already must not stand in the way of other changes.
        for view in plan.views().filter(|view| view.problem().is_none()) {
            let roots = upcoming_roots(view, upcoming);
            // Shards that were not asked may fit.
            if view
                .fleet
                .as_ref()
                .is_none_or(|fleet| self.shards_of(fleet).iter().all(|shard| upcoming.contains_key(&**shard.name())))
            {
                let schemas = roots
                    .iter()
                    .flat_map(|root| upcoming.get(*root).into_iter().flatten().map(|schema| (*root, schema.clone())));
                view.check_fit(&Vec::from_iter(schemas)).map_err(|problem| about(view, &problem))?;
            }
        }
        for view in &plan.new {
            self.check_view(view, upcoming).await.map_err(|problem| about(view, &problem))?;
            view.judge(upcoming, asked_at);
        }
        Ok(plan)
    }

    /// Checks only the views that are new or changed, and lets one pass whose table may be yet to come.
    pub async fn check_new_views(&self, configs: &[ViewConfig], upcoming: &Upcoming) -> Result<(), String> {
        for view in self.0.views.plan(configs).new {
            let exists = |root: &String| upcoming.contains_key(root) || self.stored_owner(root).is_some();
            let has_base = match &view.fleet {
                Some(fleet) => {
                    fleet.shards.topics.names.iter().all(exists) && !self.roots_of(&view, upcoming).is_empty()
                }
                None => exists(&view.root),
            };
            if has_base {
                self.check_view(&view, upcoming).await.map_err(|problem| about(&view, &problem))?;
            }
        }
        Ok(())
    }

    pub fn install_views(&self, plan: ViewsPlan, floors: &Floors) {
        self.0.index.write().set_views(plan.views().map(|view| (view.config.name.as_str(), view.root.as_str())));
        self.0.views.install(plan, floors);
        self.0.index.read().removals.send_replace(());
    }

    /// Installs views that can no longer be refused. One that does not fit reports that in its status.
    pub fn start_views(&self, configs: &[ViewConfig], floors: &Floors) {
        self.install_views(self.0.views.plan(configs), floors);
    }

    /// Holds the views in force against what the databases have now.
    pub fn judge_views(&self, upcoming: &Upcoming, asked_at: SystemTime) {
        self.0.views.all().iter().for_each(|view| view.judge(upcoming, asked_at));
    }

    /// So that a change of a table shows in the status, and in the registry, before any consumer meets it.
    pub async fn keep_reviewing_views(self) {
        loop {
            for view in self.0.views.all() {
                if let Some(fleet) = &view.fleet {
                    fleet.review(&view, &self.shards_of(fleet)).await;
                } else if let Some(topic) = self.captured(&view.root) {
                    view.review(&topic).await;
                }
            }
            tokio::time::sleep(REVIEW_INTERVAL).await;
        }
    }

    /// In order.
    pub fn view_names(&self) -> Vec<String> {
        self.0.views.names()
    }

    /// Those that stem from a stored topic.
    pub fn views_of(&self, root: &str) -> Vec<String> {
        self.0.views.all().iter().filter(|view| view.root == root).map(|view| view.config.name.clone()).collect()
    }

    pub fn view_statuses(&self) -> Vec<ViewStatus> {
        let status = |view: Arc<View>| ViewStatus {
            name: view.config.name.clone(),
            from: view.config.from.clone(),
            problem: self.why_not_served(&view).or_else(|| view.problem()),
            behind: view.lag(),
        };
        self.0.views.all().into_iter().map(status).collect()
    }

    async fn check_view(&self, view: &Arc<View>, upcoming: &Upcoming) -> Result<(), String> {
        self.check_view_name(view)?;
        if upcoming.contains_key(&view.config.name) {
            return Err(format!("a source's table has the topic of this name: {RENAME}"));
        }
        let roots = self.roots_of(view, upcoming);
        let listed = view.fleet.iter().flat_map(|fleet| &fleet.shards.topics.names);
        if let Some(missing) =
            listed.filter(|name| !roots.contains(*name)).chain(roots.is_empty().then_some(&view.root)).next()
        {
            let names = self.captured_names();
            return Err(self.no_base(
                missing,
                nearest(missing, names.iter().map(|name| &**name).chain(upcoming.keys().map(String::as_str))),
            ));
        }
        let mut schemas = Vec::new();
        for root in roots.iter().map(String::as_str) {
            match (upcoming.get(root), self.captured(root)) {
                (None, Some(topic)) => schemas.extend(
                    newest_block(&topic)
                        .await
                        .map_err(|error| error.to_string())?
                        .map(|block| (root, block.batch.schema())),
                ),
                (coming, _) => schemas.extend(coming.into_iter().flatten().map(|schema| (root, schema.clone()))),
            }
        }
        view.check_fit(&schemas)
    }

    /// In order.
    fn captured_names(&self) -> Vec<Arc<str>> {
        let mut stored = self.0.index.read().stored_names();
        stored.retain(|name| self.captured(name).is_some());
        stored.sort_unstable();
        stored
    }

    /// The captured topics that it stems from, or is about to.
    fn roots_of(&self, view: &View, upcoming: &Upcoming) -> BTreeSet<String> {
        let stored = match &view.fleet {
            Some(fleet) => self.shards_of(fleet).to_vec(),
            None => Vec::from_iter(self.captured(&view.root)),
        };
        let coming = upcoming_roots(view, upcoming);
        stored.iter().map(|topic| &**topic.name()).chain(coming).map(str::to_owned).collect()
    }

    fn check_view_name(&self, view: &View) -> Result<(), String> {
        self.check_claim(&view.config.name, &Owner::View).map_err(|conflict| format!("{conflict}: {RENAME}"))
    }

    fn why_not_served(&self, view: &View) -> Option<String> {
        let listed =
            view.fleet.iter().flat_map(|fleet| &fleet.shards.topics.names).find(|name| self.captured(name).is_none());
        let missing = listed.or(self.roots_of(view, &Upcoming::new()).is_empty().then_some(&view.root));
        self.check_view_name(view).err().or_else(|| missing.map(|root| self.no_base(root, None)))
    }

    fn no_base(&self, root: &str, meant: Option<&str>) -> String {
        if self.stored_owner(root).is_some() {
            return format!(
                "clients write the topic `{root}`, so it has no columns: make the view from a captured topic"
            );
        }
        match meant {
            Some(meant) => format!("no source has a topic `{root}`; did you mean `{meant}`?"),
            None => format!("no source has a topic `{root}`: correct `from`, or add the table to its source"),
        }
    }
}

fn upcoming_roots<'a>(view: &View, upcoming: &'a Upcoming) -> Vec<&'a str> {
    match &view.fleet {
        Some(fleet) => fleet.choose(upcoming.keys().map(String::as_str)),
        None => Vec::from_iter(upcoming.get_key_value(&view.root).map(|(name, _)| name.as_str())),
    }
}

fn about(view: &View, problem: &str) -> String {
    format!("view `{}`: {problem}", view.config.name)
}
