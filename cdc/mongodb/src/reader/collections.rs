//! The captured collections as of the stream's position, through creates, drops and renames.
//!
//! A topic follows a name. So a drop deletes all its keys, and a rename does that for the old name and has the new one
//! compared with its topic.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use capture::snapshot::enqueue_added;
use capture::{BuilderId, Cause, RowPlan, Session, SourceError, Wanted, decode, put};
use change::document::{DOCUMENT, KEY};
use change::state::{State, entries};
use change::{ColumnId, Origin, TableName, add_former_name};

use super::StreamSession;
use crate::client::Error;
use crate::collection::{self, Collection, Listing, Table};
use crate::elements::Value;
use crate::event::{Event, name_of};
use crate::options::Completion;

const PREFIX: &str = "mongodb/collection/";
/// Past this many namespaces, as with a collection for each day that is not captured, they are judged again.
const TARGETS_MAX: usize = 200_000;

#[derive(Default)]
pub(super) struct Collections {
    by_name: BTreeMap<TableName, Collection>,
    with_images: usize,
    /// By the bytes of an event's `ns`. `None` for one whose changes are left out.
    targets: HashMap<Vec<u8>, Option<Arc<Target>>>,
}

/// Where the changes of one collection go.
pub(super) struct Target {
    pub table: Table,
    /// As `database.collection`.
    pub name: String,
    pub builder: BuilderId,
    /// Set if the row store keeps its documents.
    pub plan: Option<Arc<RowPlan>>,
}

impl Collections {
    pub fn restore(state: &State) -> Result<Self, SourceError> {
        let mut collections = Self::default();
        for (key, value) in entries(state, PREFIX) {
            collections.insert(decode(key, value)?);
        }
        Ok(collections)
    }

    fn insert(&mut self, collection: Collection) {
        self.with_images += usize::from(collection.has_images);
        let former = self.by_name.insert(collection.name.clone(), collection);
        self.with_images -= usize::from(former.is_some_and(|former| former.has_images));
    }

    pub fn has_images(&self) -> bool {
        self.with_images > 0
    }

    pub fn forget_targets(&mut self) {
        self.targets.clear();
    }

    pub fn with_former_names(&self, listed: &[Collection]) -> Vec<Collection> {
        listed.iter().map(|collection| self.by_name.get(&collection.name).unwrap_or(collection).clone()).collect()
    }
}

impl StreamSession<'_> {
    fn is_captured(&self, name: &TableName) -> bool {
        self.buffer.capture_state.captured().contains(name) && collection::is_selected(&self.options, name)
    }

    /// `None` unless its changes are being taken.
    pub(super) fn table(&self, name: &TableName) -> Option<Table> {
        let is_read = self.is_captured(name) && !self.buffer.capture_state.commands().set_aside.contains(name);
        let collection = self.collections.by_name.get(name).filter(|_| is_read)?;
        Some(Table::new(&self.options, collection, self.buffer.column_rules(), self.buffer.secret()))
    }

    /// Has the row store keep the collection, if it needs that. `has_unseen` says whether it must be read for that.
    pub(super) fn keep(&mut self, table: &Table, has_unseen: bool) -> Result<Option<Arc<RowPlan>>, SourceError> {
        let schema = &table.schema;
        let is_needed = self.buffer.options.is_exact()
            && Completion::of(&self.options) == Completion::Exact
            && !self.collections.by_name.get(&schema.name).is_some_and(|collection| collection.has_images)
            && !self.buffer.topic_form(schema)?.is_outbox;
        // Under other rules it is another column, so what was kept under the earlier ones is not known.
        let mut kept = schema.clone();
        kept.columns[DOCUMENT].id = schema.documents.as_ref().map(|documents| ColumnId(documents.rules as u32 | 1));
        let wanted = Wanted { key: vec![KEY], columns: vec![DOCUMENT], has_all_rows: true, links: 0 };
        let plan = is_needed.then(|| self.buffer.plan_rows(&kept, wanted)).flatten();
        match (&plan, schema.id) {
            (Some(plan), _) => self.buffer.keep_rows(plan, has_unseen),
            (None, id) => id.into_iter().for_each(|id| self.buffer.rows.remove_table(id)),
        }
        Ok(plan)
    }

    /// Captures a collection, or notes what has changed about one. `has_unseen` is as for [`Self::keep`].
    fn capture(&mut self, collection: Collection, has_unseen: bool) -> Result<(), SourceError> {
        let name = collection.name.clone();
        put(self.buffer.state_changes(), format!("{PREFIX}{name}"), &collection);
        self.collections.insert(collection);
        self.collections.forget_targets();
        self.buffer.capture_state.set_captured(&name, true);
        let Some(table) = self.table(&name) else { return Ok(()) };
        self.buffer.note_definition(&table.schema);
        self.keep(&table, has_unseen)?;
        self.buffer.declare(table.schema);
        Ok(())
    }

    fn known_or_new(&self, name: &TableName) -> Collection {
        let new = || Collection { name: name.clone(), ..Collection::default() };
        self.collections.by_name.get(name).cloned().unwrap_or_else(new)
    }

    /// Captures what is selected now, and nothing else. It gives those that are new.
    pub(super) fn adopt(&mut self, listing: &Listing) -> Result<Vec<TableName>, SourceError> {
        let begins = self.checkpoint.last_event.is_none() && self.checkpoint.token.is_empty();
        let listed: HashMap<_, _> = listing.selected.iter().map(|collection| (&collection.name, collection)).collect();
        let mut names: Vec<_> = listed.keys().copied().chain(self.buffer.capture_state.captured()).cloned().collect();
        names.sort();
        names.dedup();
        let mut added = Vec::new();
        for name in names {
            let was_captured = self.buffer.capture_state.captured().contains(&name);
            let mut collection = self.known_or_new(&name);
            if !collection::is_selected(&self.options, &name) {
                self.buffer.capture_state.set_captured(&name, false);
                self.buffer.rows.remove_table(collection::id_of(&name));
                self.collections.insert(Collection { has_images: false, ..collection });
                continue;
            }
            // Otherwise the stream tells of each change to that, in its place.
            if begins || !was_captured {
                collection.has_images = listed.get(&name).is_some_and(|listed| listed.has_images);
            }
            self.capture(collection, true)?;
            added.extend((!was_captured).then_some(name));
        }
        Ok(added)
    }

    /// Takes in a change of the source's selection.
    pub(super) async fn follow_selection(&mut self, listing: &Listing) -> Result<(), SourceError> {
        let added = self.adopt(listing)?;
        self.buffer.decide();
        enqueue_added(self, added).await?;
        self.emit().await
    }

    #[inline]
    pub(super) async fn target(&mut self, namespace: Option<Value<'_>>) -> Result<Option<Arc<Target>>, SourceError> {
        match self.collections.targets.get(namespace.map_or(&[][..], |namespace| namespace.bytes)) {
            Some(known) => Ok(known.clone()),
            None => Box::pin(self.find_target(namespace)).await,
        }
    }

    async fn find_target(&mut self, namespace: Option<Value<'_>>) -> Result<Option<Arc<Target>>, SourceError> {
        let name = name_of(namespace).map_err(Error::from)?;
        if !self.is_captured(&name) && collection::is_selected(&self.options, &name) {
            // It was created before the stream began, or has only now been selected.
            self.capture(Collection { has_images: false, ..self.known_or_new(&name) }, true)?;
            enqueue_added(self, vec![name.clone()]).await?;
        }
        let mut target = None;
        if let Some(table) = self.table(&name) {
            let (plan, builder) = (self.keep(&table, true)?, self.buffer.builder_id(&table.schema)?);
            target = Some(Arc::new(Target { table, name: name.to_string(), builder, plan }));
        } else {
            self.buffer.rows.remove_table(collection::id_of(&name));
        }
        if self.collections.targets.len() >= TARGETS_MAX {
            self.collections.forget_targets();
        }
        self.collections
            .targets
            .insert(namespace.map(|namespace| namespace.bytes.to_vec()).unwrap_or_default(), target.clone());
        Ok(target)
    }

    /// For a collection that is created or modified.
    pub(super) fn take_options(&mut self, event: &Event<'_>, is_created: bool) -> Result<(), SourceError> {
        let name = name_of(event.namespace).map_err(Error::from)?;
        let is_view =
            event.options.is_some_and(|options| options.get("viewOn").or(options.get("timeseries")).is_some());
        let has_images = event.options.and_then(collection::has_images);
        let is_captured = self.is_captured(&name);
        let is_concerned = if is_created {
            collection::is_selected(&self.options, &name)
        } else {
            is_captured && has_images.is_some()
        };
        if is_view || !is_concerned {
            return Ok(());
        }
        self.capture(Collection { has_images: has_images.unwrap_or(false), ..self.known_or_new(&name) }, is_captured)
    }

    /// The name no longer has a collection.
    pub(super) async fn vacate(&mut self, name: &TableName, origin: &Origin<'_>) -> Result<(), SourceError> {
        let Some(table) = self.table(name) else { return Ok(()) };
        self.history.forget_fetched();
        self.emit().await?;
        self.buffer.before_truncate(&table.schema, origin).await?;
        self.buffer.rows.reset(collection::id_of(name), true);
        Ok(())
    }

    pub(super) async fn rename(&mut self, event: &Event<'_>, origin: &Origin<'_>) -> Result<(), SourceError> {
        let from = name_of(event.namespace).map_err(Error::from)?;
        let to = name_of(event.renamed_to).map_err(Error::from)?;
        self.vacate(&from, origin).await?;
        if !collection::is_selected(&self.options, &to) {
            return Ok(());
        }
        let renamed = self.known_or_new(&from);
        let mut collection =
            Collection { has_images: renamed.has_images && self.is_captured(&from), ..self.known_or_new(&to) };
        for name in
            renamed.former_names.into_iter().chain([from]).filter(|name| *name != to && !collection::is_internal(name))
        {
            add_former_name(&mut collection.former_names, name);
        }
        self.history.forget_fetched();
        self.buffer.forget(&to)?;
        self.buffer.rows.reset(collection::id_of(&to), false);
        self.capture(collection, true)?;
        self.buffer.request_repair(&to, Cause::Renamed);
        Ok(())
    }
}
