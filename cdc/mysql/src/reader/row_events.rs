//! Row events: finds the decoder for each, and writes its rows. This is the hot path.

use std::collections::HashMap;
use std::sync::Arc;

use capture::{BuilderId, Operation, SourceError};
use change::{Origin, TableName};

use super::BinlogSession;
use super::apply::Applying;
use crate::dialect::{BinlogOrigin, Flavor};
use crate::log::BufferedEvent;
use crate::rows::{self, DecodeError, RowCursor, RowDecoder, RowsEvent, Step, TableMap};

/// A server gives a table a new id whenever it opens it again, so the ids seen are forgotten past this many.
const MAPS_MAX: usize = 32_768;
/// Rows between looks at the size of the open batches. One event can hold very many.
const ROWS_PER_SIZE_CHECK: u32 = 1024;

/// How the rows of one captured table are decoded, and where they go.
struct Target {
    table: TableName,
    label: String,
    decoder: RowDecoder,
    builder_id: BuilderId,
    transactional: bool,
}

struct Mapped {
    body: Vec<u8>,
    map: TableMap,
    /// Worked out at the first row. The inner `None` is a table that is not read.
    target: Option<Option<Arc<Target>>>,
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
    async fn target(&mut self, id: u64, applying: &Applying<'_>) -> Result<Option<Arc<Target>>, SourceError> {
        let mapped =
            self.maps.by_id.get(&id).ok_or_else(|| self.stop(applying, None, "a row event has no table map"))?;
        if let Some(target) = mapped.target.as_ref().filter(|_| mapped.generation == self.maps.generation) {
            return Ok(target.clone());
        }
        let table = self.server.dialect.fold_table(&mapped.map.name);
        let mut target = None;
        if self.reads(&table) {
            // Asking the server is a decision, which before the horizon must stand apart from all rows.
            let asks_server = !matches!(self.catalog.table(&table), Some(Ok(_)));
            if asks_server {
                self.emit_partial(applying).await?;
            }
            let definition = self
                .definition(&table, Some(applying.origin.position))
                .await?
                .map_err(|cause| self.stop(applying, Some(&table), format!("its definition is unknown: {cause}")))?;
            let Some(mapped) = self.maps.by_id.get(&id) else { return Ok(None) };
            let decoder = RowDecoder::new(&definition, &mapped.map, |id| self.server.dialect.charset_of(id))
                .map_err(|mismatch| self.stop(applying, Some(&table), mismatch))?;
            if asks_server {
                self.emit_partial(applying).await?;
            }
            let schema = self.scope.schema(&table, &definition);
            let builder_id = self.buffer.builder_id(&schema)?;
            let decoder = decoder.ignoring(self.buffer.options.unseen_columns(&schema));
            let label = table.to_string();
            let transactional = definition.is_transactional();
            target = Some(Arc::new(Target { table, label, decoder, builder_id, transactional }));
        }
        if let Some(mapped) = self.maps.by_id.get_mut(&id) {
            mapped.target = Some(target.clone());
            mapped.generation = self.maps.generation;
        }
        Ok(target)
    }

    pub(super) async fn apply_rows(
        &mut self,
        event: BufferedEvent<'_>,
        applying: &mut Applying<'_>,
        is_undone: bool,
    ) -> Result<(), SourceError> {
        let id = rows::table_id(event.body).map_err(|error| self.stop(applying, None, error))?;
        let (kind, operation) = kind_of(event.event_type);
        let Some(target) = self.target(id, applying).await? else { return Ok(()) };
        // A rollback does not undo the rows of a table without transactions.
        if is_undone && target.transactional || self.buffer.options.records.skip_operations.contains(&operation) {
            return Ok(());
        }
        let mut scratch = Vec::new();
        let cursor =
            RowsEvent::parse(event.event_type, event.body, &mut scratch).and_then(|rows| target.decoder.rows(&rows));
        let mut cursor = cursor.map_err(|error| self.stop(applying, Some(&target.table), error))?;
        let done =
            applying.resumed.as_ref().and_then(|resumed| resumed.rows.get(&target.label)).map_or(0, |done| done[kind]);
        let before = applying.rows.get(&target.label).map_or(0, |counts| counts[kind]);
        let mut row = 0;
        loop {
            let more = self.write_rows(&target, &mut cursor, applying, &mut row, done.saturating_sub(before))?;
            if !applying.rows.contains_key(&target.label) {
                applying.rows.insert(target.label.clone(), [0; 3]);
            }
            if let Some(counts) = applying.rows.get_mut(&target.label) {
                counts[kind] = before + u64::from(row);
            }
            if !more {
                return Ok(());
            }
            if self.buffer.is_full() {
                self.emit_partial(applying).await?;
            }
        }
    }

    /// Writes the event's next rows, apart from its first `done`, and returns whether there may be more.
    fn write_rows(
        &mut self,
        target: &Target,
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
                cursor.next(self.buffer.builder(target.builder_id)?)
            };
            let Some(step) = step.map_err(|error| self.stop(applying, Some(&target.table), error))? else {
                return Ok(false);
            };
            if step != Step::Nothing {
                let events_before = applying.events.before(self.buffer, &target.label);
                let source = BinlogOrigin { row: *row, query: applying.query.as_deref(), ..applying.origin.source };
                let origin = Origin { events_before, source, ..applying.origin };
                let builder = self.buffer.builder(target.builder_id)?;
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
