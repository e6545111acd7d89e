//! Row events: finds the decoder for each, and writes its rows. This is the hot path.

use std::collections::HashMap;
use std::sync::Arc;

use capture::{BuilderId, Operation, SourceError};
use change::{Origin, RowBuilder, TableName};

use super::BinlogSession;
use super::apply::Applying;
use super::cascades::Walk;
use crate::cascade::{Form, Node};
use crate::dialect::{BinlogOrigin, Flavor};
use crate::log::BufferedEvent;
use crate::rows::{self, DecodeError, RowCursor, RowDecoder, RowsEvent, Step, TableMap};

/// A server gives a table a new id whenever it opens it again, so the ids seen are forgotten past this many.
const MAPS_MAX: usize = 32_768;
/// Rows between looks at the size of the open batches. One event can hold very many.
const ROWS_PER_SIZE_CHECK: u32 = 1024;

/// How the rows of one table are decoded, and where they go.
struct Target {
    table: TableName,
    label: String,
    decoder: RowDecoder,
    /// `None` for a table that only cascades need.
    builder_id: Option<BuilderId>,
    transactional: bool,
    /// Set if it takes part in cascades.
    node: Option<Arc<Node>>,
}

/// What becomes of the rows of a table map.
#[derive(Clone)]
enum Use {
    Decode(Arc<Target>),
    /// A cascade from the table can reach one that is read, but its rows cannot be decoded.
    Repair(TableName),
    Nothing,
}

struct Mapped {
    body: Vec<u8>,
    map: TableMap,
    /// Worked out at the first row.
    target: Option<Use>,
    generation: u64,
}

/// Each statement repeats its table maps, so a decoder is compiled only when a map's bytes change.
#[derive(Default)]
pub(super) struct TableMaps {
    by_id: HashMap<u64, Mapped>,
    generation: u64,
}

impl TableMaps {
    pub fn note(&mut self, body: &[u8], flavor: Flavor) -> Result<(), DecodeError> {
        let id = rows::table_id(body)?;
        if self.by_id.get(&id).is_none_or(|mapped| mapped.body != body) {
            let map = TableMap::parse(body, flavor)?;
            self.by_id.insert(id, Mapped { body: body.to_vec(), map, target: None, generation: self.generation });
        }
        Ok(())
    }

    /// Has every decoder compiled again. The maps stay, since the statement in hand may still need them.
    pub fn clear(&mut self) {
        self.generation += 1;
    }

    /// Between transactions no map is needed any more.
    pub fn trim(&mut self) {
        if self.by_id.len() > MAPS_MAX {
            self.by_id.clear();
        }
    }
}

/// Which count of a [`super::checkpoint::Partial`] an event adds to, and the option that leaves it out.
fn kind_of(event_type: u8) -> (usize, Operation) {
    match event_type {
        23 | 30 | 166 | 169 => (0, Operation::Create),
        25 | 32 | 168 | 171 => (2, Operation::Delete),
        _ => (1, Operation::Update),
    }
}

impl BinlogSession<'_> {
    async fn target(&mut self, id: u64, applying: &Applying<'_>) -> Result<Use, SourceError> {
        let mapped =
            self.maps.by_id.get(&id).ok_or_else(|| self.stop(applying, None, "a row event has no table map"))?;
        if let Some(target) = mapped.target.as_ref().filter(|_| mapped.generation == self.maps.generation) {
            return Ok(target.clone());
        }
        let table = self.server.dialect.fold_table(&mapped.map.name);
        let target = if self.reads(&table) {
            // Asking the server is a decision, which before the horizon must stand apart from all rows.
            let asks_server = !matches!(self.catalog.table(&table), Some(Ok(_)));
            if asks_server {
                self.emit_partial(applying).await?;
            }
            let definition = self
                .definition(&table, Some(applying.origin.position))
                .await?
                .map_err(|cause| self.stop(applying, Some(&table), format!("its definition is unknown: {cause}")))?;
            let Some(mapped) = self.maps.by_id.get(&id) else { return Ok(Use::Nothing) };
            let decoder = RowDecoder::new(&definition, &mapped.map, |id| self.server.dialect.charset_of(id))
                .map_err(|mismatch| self.stop(applying, Some(&table), mismatch))?;
            if asks_server {
                self.emit_partial(applying).await?;
            }
            let schema = self.scope.schema(&table, &definition);
            let builder_id = Some(self.buffer.builder_id(&schema)?);
            let decoder = decoder.ignoring(self.buffer.options.unseen_columns(&schema));
            let label = table.to_string();
            let transactional = definition.is_transactional();
            let node = self.cascades.node(&table).cloned();
            Use::Decode(Arc::new(Target { table, label, decoder, builder_id, transactional, node }))
        } else {
            self.use_of_unread(table, &mapped.map)
        };
        if let Some(mapped) = self.maps.by_id.get_mut(&id) {
            mapped.target = Some(target.clone());
            mapped.generation = self.maps.generation;
        }
        Ok(target)
    }

    fn use_of_unread(&self, table: TableName, map: &TableMap) -> Use {
        let Some(node) = self.cascades.node(&table) else { return Use::Nothing };
        let decoder =
            |form: &Form| RowDecoder::new(&form.definition, map, |id| self.server.dialect.charset_of(id)).ok();
        let Some(decoder) = node.form.as_deref().and_then(decoder) else { return Use::Repair(table) };
        let label = table.to_string();
        Use::Decode(Arc::new(Target {
            table,
            label,
            decoder,
            builder_id: None,
            transactional: true,
            node: Some(node.clone()),
        }))
    }

    pub(super) async fn apply_rows(
        &mut self,
        event: BufferedEvent<'_>,
        applying: &mut Applying<'_>,
        is_undone: bool,
    ) -> Result<(), SourceError> {
        let id = rows::table_id(event.body).map_err(|error| self.stop(applying, None, error))?;
        let (kind, operation) = kind_of(event.event_type);
        let cascades = operation != Operation::Create && rows::has_unlogged_cascades(event.body);
        let target = match self.target(id, applying).await? {
            // A rollback does not undo the rows of a table without transactions.
            Use::Decode(target) if !is_undone || !target.transactional => target,
            Use::Repair(table) if !is_undone => {
                self.drop_kept_rows(&table, false);
                self.repair_children(&table, cascades.then_some(operation));
                return Ok(());
            }
            Use::Decode(_) | Use::Repair(_) | Use::Nothing => return Ok(()),
        };
        let is_skipped = self.buffer.options.skips(operation);
        if is_skipped && target.node.is_none() {
            return Ok(());
        }
        let mut scratch = Vec::new();
        let cursor =
            RowsEvent::parse(event.event_type, event.body, &mut scratch).and_then(|rows| target.decoder.rows(&rows));
        let mut cursor = match cursor {
            Ok(cursor) => cursor,
            Err(error) => return self.fail_on(&target, applying, error),
        };
        let followed = target.node.as_deref().and_then(|node| Some((node, node.form.as_deref()?)));
        if followed.is_none() && target.node.is_some() {
            self.repair_children(&target.table, cascades.then_some(operation));
        }
        let followed =
            followed.filter(|(_, form)| form.plan.is_some() || cascades && !cursor.keeps_columns(&form.referenced));
        let done =
            applying.resumed.as_ref().and_then(|resumed| resumed.rows.get(&target.label)).map_or(0, |done| done[kind]);
        let before = applying.rows.get(&target.label).map_or(0, |counts| counts[kind]);
        let done = done.saturating_sub(before);
        let mut row = 0;
        if let Some((node, form)) = followed {
            let mut images = [(); 2].map(|()| RowBuilder::new(&form.schema));
            loop {
                let [old, new] = &mut images;
                match cursor.next_into(old, new) {
                    Ok(Some(_)) => {}
                    Ok(None) => return Ok(()),
                    Err(error) => return self.fail_on(&target, applying, error),
                }
                let rows = [old.take_row(), new.take_row()];
                if u64::from(row) >= done {
                    let walk = Walk { applying, row, path: Vec::new() };
                    self.apply_followed(cascades.then_some(node), form, rows, walk).await?;
                }
                row += 1;
                applying.count_rows(&target.label, kind, before + u64::from(row));
                if self.buffer.is_full() {
                    self.emit_partial(applying).await?;
                }
            }
        }
        let Some(builder_id) = target.builder_id.filter(|_| !is_skipped) else { return Ok(()) };
        loop {
            let more = self.write_rows((&target, builder_id), &mut cursor, applying, &mut row, done)?;
            applying.count_rows(&target.label, kind, before + u64::from(row));
            if !more {
                return Ok(());
            }
            if self.buffer.is_full() {
                self.emit_partial(applying).await?;
            }
        }
    }

    /// A table that is not read never stops the source.
    fn fail_on(&mut self, target: &Target, applying: &Applying<'_>, error: DecodeError) -> Result<(), SourceError> {
        if target.builder_id.is_some() {
            return Err(self.stop(applying, Some(&target.table), error));
        }
        self.lose_track_of(&target.table);
        Ok(())
    }

    /// Writes the event's next rows, apart from its first `done`, and returns whether there may be more.
    fn write_rows(
        &mut self,
        (target, builder_id): (&Target, BuilderId),
        cursor: &mut RowCursor,
        applying: &mut Applying,
        row: &mut u32,
        done: u64,
    ) -> Result<bool, SourceError> {
        let skip_unchanged = self.buffer.options.records.skip_unchanged;
        for _ in 0..ROWS_PER_SIZE_CHECK {
            let step = if u64::from(*row) < done || skip_unchanged && cursor.next_is_unchanged() {
                cursor.skip().map(|more| more.then_some(Step::Nothing))
            } else {
                cursor.next(self.buffer.builder(builder_id)?)
            };
            let Some(step) = step.map_err(|error| self.stop(applying, Some(&target.table), error))? else {
                return Ok(false);
            };
            if step != Step::Nothing {
                let events_before = applying.events.before(self.buffer, &target.label);
                let source = BinlogOrigin { row: *row, query: applying.query.as_deref(), ..applying.origin.source };
                let origin = Origin { events_before, source, ..applying.origin };
                let builder = self.buffer.builder(builder_id)?;
                let mut count = 1;
                match step {
                    Step::Insert => builder.insert(&origin),
                    Step::Update => count = builder.update(&origin),
                    Step::Delete => builder.delete(&origin),
                    Step::Nothing => {}
                }
                applying.events.add(self.buffer, &applying.origin, &target.label, count)?;
            }
            *row += 1;
        }
        Ok(true)
    }
}
