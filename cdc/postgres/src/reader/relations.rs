//! From a Relation message to the definition and decoder in force.
//!
//! A definition holds facts from the catalog, so it is stored, and a replay before the horizon uses the stored one. If
//! that does not match the log, the first reading made a decision here that was never committed, so nothing after
//! it was served and the catalog may be asked.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use capture::{BuilderId, Cause, Session, SourceError, decode, put};
use change::TableName;
use change::state::{State, StateChanges, entries};
use serde::Deserialize;

use super::WalSession;
use super::alterations::table_id;
use super::keeping::{Keeping, Kept};
use super::timelines::Timelines;
use crate::Lsn;
use crate::definition::{Definition, load_types};
use crate::options::selects;
use crate::pgoutput::{Cell, Malformed, Relation, Tuple};
use crate::trigger::SigningKey;
use crate::types::{Labels, TextDecoder, add_label};

const PREFIX: &str = "relations/";
/// A synchronous standby can keep a commit invisible for any time. The catalog is then read without it.
pub(super) const VISIBLE_WAIT_MAX: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(2);

/// How the rows of one captured table are decoded, and where they go.
pub(super) struct Target {
    pub definition: Definition,
    pub label: String,
    pub decoder: TextDecoder,
    pub labels: Labels,
    pub builder_id: BuilderId,
    /// Whether an old row always has the columns of the topic's key.
    pub key_is_logged: bool,
    /// The columns that `skip_unchanged` does not compare.
    pub unseen: Vec<usize>,
    /// `None` if it needs no row store.
    pub kept: Option<Kept>,
}

struct Announced {
    relation: Relation,
    /// Worked out at the first change. The inner `None` is a table that is not read.
    target: Option<Option<Arc<Target>>>,
    /// Whether the catalog has been asked since the message came.
    described: bool,
    /// Whether it has been given a definition.
    is_defined: bool,
}

pub(super) struct Relations {
    announced: HashMap<u32, Announced>,
    pub stored: HashMap<u32, Definition>,
    /// The version that each name's builder was made for.
    by_name: HashMap<TableName, Arc<Target>>,
    pub timelines: Timelines,
    /// Where the log ended when this connection began.
    pub live_from: Lsn,
    /// The event trigger's, and the transaction in which it was last read.
    pub secret: Option<SigningKey>,
    pub secret_read_in: Option<u32>,
    /// The tables described since the last change. A partition follows the root through which it is published.
    pub just_announced: Vec<u32>,
}

impl Relations {
    pub fn restore(state: &State, live_from: Lsn) -> Result<Self, SourceError> {
        let stored =
            entries(state, PREFIX).map(|(key, value)| decode(key, value).map(|d: Definition| (d.relation.oid, d)));
        Ok(Self {
            announced: HashMap::new(),
            by_name: HashMap::new(),
            stored: stored.collect::<Result<_, _>>()?,
            timelines: Timelines::restore(state)?,
            live_from,
            secret: None,
            secret_read_in: None,
            just_announced: Vec::new(),
        })
    }

    pub fn note(&mut self, relation: Relation) {
        self.announced.insert(relation.oid, Announced { relation, target: None, described: false, is_defined: false });
    }

    /// The event trigger has logged a change of the table.
    pub fn outdate(&mut self, oid: u32) {
        if let Some(announced) = self.announced.remove(&oid) {
            self.note(announced.relation);
        }
    }

    /// Has each table's target worked out again at its next change, with `describe` from the catalog.
    pub fn forget_targets(&mut self, describe: bool) {
        for announced in self.announced.values_mut() {
            announced.target = None;
            announced.described &= !describe;
        }
    }

    /// Forgets the tables that are gone, once the stream is past their rows. Without a timeline that cannot be told,
    /// and a stream that still meets such a table describes it anew.
    pub fn retain(&mut self, present: &HashSet<u32>, places: (Lsn, Lsn), changes: &mut StateChanges) {
        self.timelines.retain(present, places, changes);
        for (oid, _) in self.stored.extract_if(|oid, _| !present.contains(oid) && !self.timelines.has(*oid)) {
            self.announced.entry(oid).and_modify(|announced| announced.target = None);
            changes.push((format!("{PREFIX}{oid}"), None));
        }
    }

    pub fn clear(&mut self, changes: &mut StateChanges) {
        changes.extend(self.stored.drain().map(|(oid, _)| (format!("{PREFIX}{oid}"), None)));
        self.timelines.clear(changes);
    }
}

impl WalSession<'_> {
    #[inline]
    pub(super) async fn target(&mut self, oid: u32) -> Result<Option<Arc<Target>>, SourceError> {
        match self.relations.announced.get(&oid) {
            Some(Announced { target: Some(target), .. }) => Ok(target.clone()),
            Some(Announced { relation, described, .. }) => Box::pin(self.resolve(relation.clone(), *described)).await,
            None => Err(self.malformed(Malformed("a change of a table that it has not described"))),
        }
    }

    async fn resolve(&mut self, relation: Relation, described: bool) -> Result<Option<Arc<Target>>, SourceError> {
        let oid = relation.oid;
        let is_selected = selects(&self.options, &relation.name);
        if !is_selected || self.buffer.capture_state.commands().set_aside.contains(&relation.name) {
            if !is_selected && self.relations.timelines.around(oid, self.checkpoint.next).0.is_some() {
                self.members.note_absence(oid, self.buffer.state_changes());
            }
            self.relations.announced.entry(oid).and_modify(|announced| announced.target = Some(None));
            return Ok(None);
        }
        let stored = self.relations.stored.get(&oid).filter(|stored| stored.relation == relation).cloned();
        if let Some(stored) = stored.clone().filter(|_| described) {
            return self.set_target(stored).map(Some);
        }
        let is_defined = self.relations.announced.get(&oid).is_some_and(|announced| announced.is_defined);
        let definition = self.define(relation, is_defined).await?;
        let name = &definition.schema.name;
        let is_new = stored.as_ref() != Some(&definition);
        let needs_review = self.buffer.rows.has_table(table_id(oid)) && (is_new || self.buffer.is_settled());
        if is_new || needs_review {
            // Before the horizon a decision must stand apart from all rows.
            self.emit().await?;
            if needs_review {
                self.review_table(oid, name).await?;
            }
            if is_new {
                if self.relations.stored.get(&oid).is_some_and(|last| last.schema.name != *name) {
                    self.buffer.note_rename(name, definition.schema.id);
                }
                self.buffer.note_earlier_definition(&self.buffer.options.with_key(definition.schema.clone()));
                self.buffer.capture_state.set_captured(name, true);
                self.store_definition(&definition);
                self.buffer.decide();
            }
            self.emit().await?;
        }
        self.relations
            .announced
            .entry(oid)
            .and_modify(|announced| (announced.described, announced.is_defined) = (true, true));
        self.set_target(definition).map(Some)
    }

    fn store_definition(&mut self, definition: &Definition) {
        let oid = definition.relation.oid;
        put(self.buffer.state_changes(), format!("{PREFIX}{oid}"), definition);
        self.relations.stored.insert(oid, definition.clone());
    }

    fn set_target(&mut self, definition: Definition) -> Result<Arc<Target>, SourceError> {
        let schema = self.buffer.options.with_key(definition.schema.clone());
        let logged = |place: &usize| definition.relation.columns.get(*place).is_some_and(|column| column.in_identity);
        let keeping = Keeping::of(&self.options, &definition);
        let key_is_logged = schema.key.iter().all(logged) || keeping == Some(Keeping::All);
        let label = schema.name.to_string();
        if !key_is_logged && schema.key != definition.schema.key {
            let text = format!(
                "deletes of {label} lack the key that `keys` gives it: set `before: full`, or ALTER TABLE it to \
                 REPLICA IDENTITY FULL"
            );
            self.buffer.shared.warn(&format!("key/{label}"), text);
        }
        // The name may have had another version, or have been another table's that was dropped or renamed.
        if let Some(earlier) =
            self.relations.by_name.get(&schema.name).filter(|earlier| earlier.definition != definition)
        {
            self.relations.announced.entry(earlier.definition.relation.oid).and_modify(|other| other.target = None);
            self.buffer.forget(&schema.name)?;
        }
        self.buffer.gather()?;
        self.buffer.snapshots.set_key(&schema.name, definition.schema.key.clone());
        let builder_id = self.buffer.builder_id(&schema)?;
        let unseen = self.buffer.options.unseen_columns(&schema);
        let target = Arc::new(Target {
            decoder: TextDecoder::new(&schema.columns, self.buffer.options.records.exact_tables),
            kept: keeping.and_then(|keeping| Kept::new(keeping, &schema, definition.schema.key.clone(), self.buffer)),
            labels: Labels::new(&schema.columns),
            definition,
            label,
            builder_id,
            key_is_logged,
            unseen,
        });
        self.relations
            .announced
            .entry(target.definition.relation.oid)
            .and_modify(|a| a.target = Some(Some(target.clone())));
        self.relations.by_name.insert(schema.name, target.clone());
        Ok(target)
    }

    /// The catalog can be newer than a row. A null in a column that it calls required shows that this was not so then.
    pub(super) fn allow_nulls(&mut self, target: Arc<Target>, tuple: Tuple) -> Result<Arc<Target>, SourceError> {
        if tuple
            .cells()
            .zip(&target.definition.schema.columns)
            .all(|(cell, column)| column.nullable || cell != Cell::Null)
        {
            return Ok(target);
        }
        let mut definition = target.definition.clone();
        tuple
            .cells()
            .zip(&mut definition.schema.columns)
            .for_each(|(cell, column)| column.nullable |= cell == Cell::Null);
        self.store_definition(&definition);
        self.set_target(definition)
    }

    /// Gives the definition the labels of a row: from the catalog, or from the row if they were renamed since.
    pub(super) async fn learn_labels(
        &mut self,
        mut target: Arc<Target>,
        tuple: Tuple<'_>,
    ) -> Result<Arc<Target>, SourceError> {
        self.await_visible(VISIBLE_WAIT_MAX).await?;
        let types = load_types(&mut self.client, vec![&target.definition.relation]).await?;
        if target.unknown_labels(tuple).iter().any(|(_, label)| types.has_label(label)) {
            target = self.resolve(target.definition.relation.clone(), false).await?.unwrap_or(target);
        }
        let mut definition = target.definition.clone();
        for (column, label) in target.unknown_labels(tuple) {
            if let Some(column) = definition.schema.columns.get_mut(column) {
                add_label(&mut column.kind, label);
                self.buffer.request_repair(&definition.schema.name, Cause::Columns);
            }
        }
        self.store_definition(&definition);
        self.set_target(definition)
    }

    /// Waits until queries see every transaction that has been streamed, and returns whether they do.
    pub(super) async fn await_visible(&mut self, wait_max: Duration) -> Result<bool, SourceError> {
        #[derive(Deserialize)]
        struct Running {
            /// These and later ones have not ended.
            from: u64,
            others: Vec<u64>,
        }
        const SQL: &str = "SELECT pg_snapshot_xmax(s)::text::int8 AS from, ARRAY(SELECT pg_snapshot_xip(s)::text::int8) AS others \
            FROM pg_current_snapshot() s";
        let started = Instant::now();
        loop {
            let Running { from, others } = self.client.select_one(SQL, &[]).await?;
            // The log has only the low half of an id, and that wraps around.
            self.recent.retain(|xid| {
                xid.wrapping_sub(from as u32).cast_signed() >= 0 || others.iter().any(|other| *other as u32 == *xid)
            });
            if self.recent.is_empty() || started.elapsed() > wait_max {
                return Ok(self.recent.is_empty());
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
