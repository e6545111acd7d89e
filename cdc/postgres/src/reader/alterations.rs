//! Follows DDL that changes rows without logging them: asks for repairs, and keeps the row store from giving old values.
//!
//! The catalog is ahead of the stream, and does not say where in the log the DDL was. So its columns stay in doubt until
//! the stream has passed the look that showed it. Meanwhile their values are forgotten at each Relation message, since
//! one follows that DDL.

use std::collections::{BTreeSet, HashMap, HashSet};

use capture::snapshot::SnapshotSession;
use capture::{Cause, SourceError, decode, put};
use change::state::{State, StateChanges, entries};
use change::{ColumnId, TableId, TableName};
use serde::{Deserialize, Serialize};

use super::WalSession;
use super::keeping::Keeping;
use crate::Lsn;
use crate::contents::Contents;
use crate::server::Inventory;
use crate::snapshot::Visible;

const PREFIX: &str = "contents/";

#[derive(Serialize, Deserialize)]
struct Seen {
    contents: Contents,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    doubt: Option<Doubt>,
}

#[derive(Serialize, Deserialize)]
struct Doubt {
    columns: BTreeSet<u32>,
    until: Lsn,
}

/// The captured tables' contents, as they were last seen.
pub(super) struct SeenContents(HashMap<u32, Seen>);

pub(super) fn table_id(oid: u32) -> TableId {
    TableId(oid.into())
}

impl SeenContents {
    pub fn restore(state: &State) -> Result<Self, SourceError> {
        let all = entries(state, PREFIX).map(|(key, value)| decode(key, value).map(|it: Seen| (it.contents.oid, it)));
        all.collect::<Result<_, _>>().map(Self)
    }

    pub fn retain(&mut self, is_kept: impl Fn(u32) -> bool, changes: &mut StateChanges) {
        changes.extend(self.0.extract_if(|oid, _| !is_kept(*oid)).map(|(oid, _)| (format!("{PREFIX}{oid}"), None)));
    }

    fn store(&self, oid: u32, changes: &mut StateChanges) {
        self.0.get(&oid).inspect(|seen| put(changes, format!("{PREFIX}{oid}"), seen));
    }
}

impl WalSession<'_> {
    /// The log has a row of a partition, which may be gone again before any look sees it.
    pub(super) fn note_partition(&mut self, root: u32, partition: u32) {
        let Some(seen) = self.contents.0.get_mut(&root).filter(|it| !it.contents.files.contains_key(&partition)) else {
            return;
        };
        seen.contents.files.insert(partition, partition);
        self.contents.store(root, self.buffer.state_changes());
        self.members.look_soon();
    }

    /// After a look at all tables. `new` are those that no look had seen.
    pub(super) async fn review_tables(&mut self, inventory: &Inventory, new: &HashSet<u32>) -> Result<(), SourceError> {
        let is_exact = self.buffer.options.is_exact();
        let captured = inventory.tables.iter().filter(|table| is_exact && table.is_captured());
        let names: HashMap<_, _> = captured.clone().map(|table| (table.oid, table.name.clone())).collect();
        self.contents.retain(|oid| names.contains_key(&oid), self.buffer.state_changes());
        self.drop_unneeded_rows(inventory, &names);
        let is_current =
            |seen: &Seen, versions, files| seen.contents.versions == versions && seen.contents.files == files;
        let outdated = captured.filter(|it| {
            !self
                .contents
                .0
                .get(&it.oid)
                .is_some_and(|seen| is_current(seen, (it.version, inventory.types_version), it.files.clone()))
        });
        let outdated: Vec<_> = outdated.map(|table| table.oid).collect();
        if !outdated.is_empty() {
            self.describe(&Vec::from_iter(outdated.iter().map(|oid| names[oid].clone()))).await?;
            for contents in Contents::load(&mut self.client, &outdated).await? {
                let name = &names[&contents.oid];
                self.schema(name).inspect(|schema| self.buffer.note_definition(schema));
                let is_read_anyway = self.buffer.snapshots.jobs_of(name).next().is_some();
                if new.contains(&contents.oid) && contents.has_history() && !is_read_anyway {
                    self.buffer.request_repair(name, Cause::Columns);
                }
                self.review(contents, name).await?;
            }
        }
        self.plan_fills(&names).await
    }

    /// A table that was dropped keeps its rows until the stream has passed them.
    fn drop_unneeded_rows(&mut self, inventory: &Inventory, captured: &HashMap<u32, TableName>) {
        for table in &inventory.tables {
            let is_needless =
                || self.described.definition(&table.name).is_some_and(|it| Keeping::of(&self.options, it).is_none());
            let is_behind = || self.relations.timelines.around(table.oid, self.checkpoint.next).1.is_some();
            if self.buffer.rows.has_table(table_id(table.oid))
                && (!captured.contains_key(&table.oid) || is_needless() && !is_behind())
            {
                self.buffer.rows.remove_table(table_id(table.oid));
                self.buffer.decide();
            }
        }
        let timelines = &self.relations.timelines;
        self.buffer
            .rows
            .retain(|id| u32::try_from(id.0).is_ok_and(|oid| captured.contains_key(&oid) || timelines.has(oid)));
    }

    /// Has those tables read that need rows in the store which it has never seen.
    async fn plan_fills(&mut self, captured: &HashMap<u32, TableName>) -> Result<(), SourceError> {
        let mut wanting = Vec::new();
        let mut candidates = Vec::new();
        for (oid, name) in captured {
            let Some(definition) = self.described.definition(name) else { continue };
            let keeping = Keeping::of(&self.options, definition);
            if self.members.note_keeping(*oid, keeping, self.buffer.state_changes()) {
                if keeping == Some(Keeping::Large) { &mut candidates } else { &mut wanting }
                    .extend(keeping.map(|_| *oid));
            }
        }
        if !candidates.is_empty() {
            wanting.extend(Contents::with_large_values(&mut self.client, candidates).await?);
        }
        for oid in wanting {
            self.buffer.rows.add_table(table_id(oid), &captured[&oid], true);
            self.buffer.rows.want_fill(table_id(oid));
            self.buffer.request_repair(&captured[&oid], Cause::Fill);
            self.buffer.decide();
        }
        Ok(())
    }

    /// Before the rows that follow a Relation message, of a table that has rows in the store. It may make a decision.
    pub(super) async fn review_table(&mut self, oid: u32, name: &TableName) -> Result<(), SourceError> {
        match Contents::load(&mut self.client, &[oid]).await?.pop().filter(|_| self.contents.0.contains_key(&oid)) {
            Some(contents) => self.review(contents, name).await,
            None => Ok(()),
        }
    }

    async fn review(&mut self, contents: Contents, name: &TableName) -> Result<(), SourceError> {
        let oid = contents.oid;
        let earlier = self.contents.0.remove(&oid);
        let is_same = earlier.as_ref().is_some_and(|earlier| earlier.contents == contents);
        let alterations = earlier.as_ref().map(|earlier| contents.since(&earlier.contents)).unwrap_or_default();
        let mut doubt = earlier.and_then(|earlier| earlier.doubt);
        // The table's name may be an earlier one.
        let name = &self.members.name_of(oid).unwrap_or(name).clone();
        if alterations.has_lost_rows {
            self.buffer.request_repair(name, Cause::Partitions);
        }
        if !alterations.changed_columns.is_empty() {
            self.buffer.request_repair(name, Cause::Columns);
            let columns =
                doubt.into_iter().flat_map(|doubt| doubt.columns).chain(alterations.changed_columns).collect();
            doubt = Some(Doubt { columns, until: Visible::default().end(&mut self.client).await? });
        }
        for column in alterations.null_columns {
            self.buffer.rows.note_null_column(table_id(oid), ColumnId(column));
            self.buffer.decide();
        }
        self.contents.0.insert(oid, Seen { contents, doubt });
        if !is_same {
            self.contents.store(oid, self.buffer.state_changes());
        }
        self.forget_doubted_values(oid, name);
        Ok(())
    }

    /// It may make a decision.
    pub(super) fn forget_doubted_values(&mut self, oid: u32, name: &TableName) {
        let Some(Seen { doubt: place @ Some(_), .. }) = self.contents.0.get_mut(&oid) else { return };
        for column in place.iter().flat_map(|doubt| &doubt.columns) {
            if self.buffer.rows.forget_values(table_id(oid), ColumnId(*column)) {
                self.buffer.decide();
                self.buffer.snapshots.invalidate(name);
            }
        }
        if place.take_if(|doubt| doubt.until <= self.checkpoint.next).is_some() {
            self.contents.store(oid, self.buffer.state_changes());
        }
        if self.buffer.rows.needs_fill(table_id(oid)) {
            self.buffer.request_repair(name, Cause::Fill);
        }
    }
}
