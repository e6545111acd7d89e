//! Debezium's signals, and those that wait to be obeyed.
//!
//! Invariant: a signal is obeyed once. It is stored by the step that passes its row or its message, and removed by the
//! step that has its effect.

use std::collections::BTreeMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::ArrowError;
use change::document::{DOCUMENT, ID_FIELD};
use change::state::{State, StateChanges, entries};
use change::{Op, layout};
use events::document;
use events::format::documents::plain_text;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{SourceError, decode, put};

const PREFIX: &str = "snapshot/signal/";
pub(super) const WAITING_MAX: usize = 10_000;
pub(super) const DATA_MAX_BYTES: usize = 64 << 10;
const ID_MAX_CHARS: usize = 100;
/// A Debezium that runs beside logweir writes these for itself, two for each chunk.
const WATERMARK: &str = "snapshot-window-";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Signal {
    pub id: String,
    pub kind: String,
    /// JSON. `None` if it was too large.
    pub data: Option<String>,
}

impl Signal {
    fn new(id: &str, kind: &str, data: &str) -> Self {
        let [id, kind] = [id, kind].map(|text| text.trim().chars().take(ID_MAX_CHARS).collect());
        Self { id, kind, data: (data.len() <= DATA_MAX_BYTES).then(|| data.to_owned()) }
    }

    /// One that is no JSON has no kind, and is refused when its turn comes.
    pub fn of_message(message: &str, offset: i64) -> Self {
        let message: Value = serde_json::from_str(message.trim_start_matches('\u{feff}')).unwrap_or_default();
        let id = message["id"].as_str().map_or_else(|| format!("at offset {offset}"), str::to_owned);
        Self::new(&id, message["type"].as_str().unwrap_or_default(), &message["data"].to_string())
    }
}

#[derive(Default)]
pub(super) struct WaitingSignals {
    signals: BTreeMap<u64, Signal>,
    /// How many found no room.
    pub dropped: usize,
}

impl WaitingSignals {
    pub fn restore(state: &State) -> Result<Self, SourceError> {
        let signals = entries(state, PREFIX).map(|(key, value)| decode(key, value)).collect::<Result<_, _>>()?;
        Ok(Self { signals, dropped: 0 })
    }

    pub fn is_empty(&self) -> bool {
        self.signals.is_empty()
    }

    pub fn push(&mut self, signal: Signal, changes: &mut StateChanges) {
        if self.signals.len() >= WAITING_MAX {
            self.dropped += 1;
        } else if !signal.kind.starts_with(WATERMARK) {
            let number = self.signals.last_key_value().map_or(0, |(last, _)| last + 1);
            put(changes, format!("{PREFIX}{number}"), &(number, &signal));
            self.signals.insert(number, signal);
        }
    }

    /// Takes the inserts into the table of signals, whose columns count by their places, and whose documents by their fields.
    pub fn push_rows(&mut self, batch: &RecordBatch, changes: &mut StateChanges) -> Result<(), ArrowError> {
        let rows = layout::rows(batch, layout::AFTER)?.values;
        let has_documents = layout::table_of(batch.schema_ref())?.documents.is_some();
        for (row, _) in layout::ops(batch)?.enumerate().filter(|(_, op)| *op == Op::Create) {
            let text = |place: usize| {
                let column = rows.columns().get(place)?.as_string_opt::<i32>()?;
                column.is_valid(row).then(|| column.value(row))
            };
            let field = |name| plain_text(document::find(text(DOCUMENT)?, name)?);
            let [id, kind, data] = match has_documents {
                true => [ID_FIELD, "type", "data"].map(|name| field(name).unwrap_or_default()),
                false => [0, 1, 2].map(|place| text(place).unwrap_or_default().into()),
            };
            self.push(Signal::new(&id, &kind, &data), changes);
        }
        Ok(())
    }

    pub fn first(&self) -> Option<Signal> {
        self.signals.values().next().cloned()
    }

    pub fn remove_first(&mut self, changes: &mut StateChanges) {
        changes.extend(self.signals.pop_first().map(|(number, _)| (format!("{PREFIX}{number}"), None)));
    }
}
