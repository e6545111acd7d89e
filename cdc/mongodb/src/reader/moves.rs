//! Keeps a document in its topic when an update of its shard key moves it to another shard.
//!
//! The server makes that a transaction which deletes it on one shard and inserts it on the other, and the stream may
//! have the insert first. So the row store remembers the inserts of transactions for ten to twenty minutes of cluster
//! time, in two tables that take turns. A delete of the same `_id` under another shard key is then known to be late.

use std::sync::Arc;

use capture::{RowKey, RowPlan, SourceError, StoredRow, Wanted};
use change::document::KEY;
use change::{Cell, TableId, TableName};
use events::route::ColumnOptions;

use super::StreamSession;
use crate::collection::{Collection, Table};
use crate::event::Event;

const PERIOD_SECONDS: u32 = 600;

#[derive(Default)]
pub(super) struct Moves([Option<Arc<RowPlan>>; 2]);

/// What a delete in a transaction is.
pub(super) enum Departure {
    Final,
    /// The document has moved, and its delete was emitted before its insert.
    Emitted,
    /// It has moved, and the delete comes after the insert. A repair has to bring it back.
    Late,
}

impl StreamSession<'_> {
    #[inline]
    pub(super) fn may_be_move(&self, event: &Event<'_>) -> bool {
        self.server.is_sharded
            && event.transaction().is_some()
            && self.buffer.options.is_exact()
            && event.document_key.is_some_and(|key| key.elements().count() > 1)
    }

    /// The table of this turn, and the event's key in it.
    fn arrival(&mut self, turn: usize, event: &Event<'_>) -> Option<(TableId, RowKey)> {
        if self.moves.0[turn].is_none() {
            // No collection has a name with a `$`.
            let collection = Collection { name: TableName::new("$moves", turn.to_string()), ..Collection::default() };
            let table = Table::new(&self.options, &collection, &ColumnOptions::default(), 0);
            let wanted = Wanted { key: vec![KEY], columns: Vec::new(), has_all_rows: false, links: 0 };
            self.moves.0[turn] = self.buffer.plan_rows(&table.schema, wanted);
        }
        let plan = self.moves.0[turn].as_ref()?;
        if self.buffer.rows.needs_fill(plan.id) {
            self.buffer.rows.reset(plan.id, true);
        }
        self.buffer.keep_rows(plan, false);
        let (session, number) = event.transaction()?;
        let name = [session.bytes, &number.to_le_bytes(), event.namespace?.bytes, event.id().ok()?.bytes].concat();
        Some((plan.id, self.buffer.rows.key_of(plan.id, &[Cell::Value(name)])?))
    }

    fn shard_key(&self, event: &Event<'_>) -> u64 {
        self.buffer.rows.link_of(event.document_key.map_or(&[], |key| key.bytes)) as u64
    }

    /// `has_left` says that a delete of the document is emitted now, since the row store shows that it had another place.
    pub(super) fn note_arrival(&mut self, event: &Event<'_>, has_left: bool) {
        let period = event.time.seconds() / PERIOD_SECONDS;
        let Some((table, key)) = self.arrival(period as usize % 2, event) else { return };
        if std::mem::replace(&mut self.checkpoint.moves_period, period) != period {
            self.buffer.rows.reset(table, true);
        }
        let row = StoredRow { mark: self.shard_key(event), copies: has_left.into(), ..StoredRow::default() };
        self.buffer.rows.put(table, key, &[row], &[], false);
    }

    pub(super) async fn departure(&mut self, event: &Event<'_>) -> Result<Departure, SourceError> {
        for turn in 0..2 {
            let Some((table, key)) = self.arrival(turn, event) else { continue };
            if let Some(arrival) =
                self.buffer.rows.get(table, key).await?.pop().filter(|it| it.mark != self.shard_key(event))
            {
                return Ok(if arrival.copies > 0 { Departure::Emitted } else { Departure::Late });
            }
        }
        Ok(Departure::Final)
    }
}
