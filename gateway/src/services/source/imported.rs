//! What `logweir import-kafka` leaves in a source's journal, and how the source joins its changes to that history.
//!
//! The source starts somewhat before the old topics end, since their partitions need not end at one transaction. Each
//! partition has an edge, which is its last imported change, and takes only the changes after that.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use capture::{EventPlace, EventSyntax, SourceError, StoredChange, decode, put};
use change::state::{State, StateChanges, entries};
use change::{Op, layout};
use events::route;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tiered_storage::{Journal, RowKey};
use xxhash_rust::xxh3::xxh3_128;

use super::idle_mark;
use crate::registry::framing::{Side, unwrapped};
use crate::render::{RenderedRecord, Renderers, produced};

const KEY: &str = "import";
const EDGE_PREFIX: &str = "import/edge/";

#[derive(Default, Serialize, Deserialize)]
pub struct Imported {
    pub cluster_id: String,
    /// `None` while the import is under way, or after it has failed.
    pub start: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Edge {
    pub topic: Arc<str>,
    pub partition: u32,
    pub place: EventPlace,
    /// How many records at that place are there already.
    pub count: u64,
    /// No change with a later time is there. Its place may yet be lower, on a server that has since taken over.
    pub latest_us: i64,
}

impl Imported {
    pub fn of(journal: &Journal) -> Option<Self> {
        decode(KEY, &journal.committed_state(KEY)?).ok()
    }

    /// The checkpoint keys that store it, with these edges in the place of those in `state`.
    pub fn changes(&self, edges: &[Edge], state: &State) -> StateChanges {
        let mut changes: StateChanges = entries(state, EDGE_PREFIX).map(|(key, _)| (key.clone(), None)).collect();
        edges.iter().for_each(|edge| put(&mut changes, edge.key(), edge));
        put(&mut changes, KEY, self);
        changes.push(idle_mark::set());
        changes
    }
}

impl Edge {
    fn key(&self) -> String {
        format!("{EDGE_PREFIX}{}/{}", self.partition, self.topic)
    }
}

/// `None` for an edge that has been passed.
pub(super) type MovedEdges = HashMap<(Arc<str>, u32), Option<Edge>>;

pub(super) struct Edges {
    syntax: Option<EventSyntax>,
    ahead: HashMap<(Arc<str>, u32), Edge>,
}

impl Edges {
    pub fn restore(state: &State, syntax: Option<EventSyntax>) -> Result<Self, SourceError> {
        let edges = entries(state, EDGE_PREFIX).map(|(key, value)| decode::<Edge>(key, value));
        let ahead = edges.map(|edge| edge.map(|edge| ((edge.topic.clone(), edge.partition), edge)));
        Ok(Self { syntax, ahead: ahead.collect::<Result<_, _>>()? })
    }

    /// Leaves out the changes that the partition has already. `moved` is what the same append has done to the edges.
    pub fn trim(
        &self,
        name: (&Arc<str>, u32),
        batch: RecordBatch,
        moved: &mut MovedEdges,
    ) -> Result<RecordBatch, SourceError> {
        let Some(syntax) = self.syntax.filter(|_| !self.ahead.is_empty()) else { return Ok(batch) };
        let name = (name.0.clone(), name.1);
        let Some(stored) = self.ahead.get(&name) else { return Ok(batch) };
        let ahead = moved.entry(name).or_insert_with(|| Some(stored.clone()));
        let times = layout::column(&batch, layout::TIMESTAMP)?.as_primitive_opt::<TimestampMicrosecondType>();
        let is_new = |(row, op)| {
            let Some(edge) = ahead.as_mut().filter(|_| op != Op::Read) else { return Some(true) };
            let is_early = times.is_some_and(|times| times.value(row) <= edge.latest_us);
            match (syntax.compare)(StoredChange { batch: &batch, row }, &edge.place).filter(|_| is_early) {
                Some(Ordering::Less) => {}
                Some(Ordering::Equal) if edge.count > 0 => edge.count -= 1,
                _ => *ahead = None,
            }
            Some(ahead.is_none())
        };
        let kept: BooleanArray = layout::ops(&batch)?.enumerate().map(is_new).collect();
        Ok(filter_record_batch(&batch, &kept)?)
    }

    pub fn store(&self, moved: &MovedEdges, changes: &mut StateChanges) {
        for (name, edge) in moved {
            match edge {
                Some(edge) => put(changes, edge.key(), edge),
                None => changes.extend(self.ahead.get(name).map(|passed| (passed.key(), None))),
            }
        }
    }

    /// Call once that is appended.
    pub fn note_stored(&mut self, moved: MovedEdges) {
        for (name, edge) in moved {
            match edge {
                Some(edge) => self.ahead.insert(name, edge),
                None => self.ahead.remove(&name),
            };
        }
    }
}

/// For compaction where there is imported history, in which a key is only bytes: hashes each key as it is served,
/// without its schema.
pub(super) fn row_keys(batch: &RecordBatch) -> anyhow::Result<Vec<RowKey>> {
    let mut keys = match produced::is_produced(batch.schema_ref()) {
        true => produced::row_keys(batch).map_err(anyhow::Error::msg)?,
        false => route::row_keys(batch)?,
    };
    let mut hashes = keys.iter_mut().map(|(hash, _)| hash);
    let mut last_schema = Vec::new();
    RenderedRecord::each(batch, 0, &Renderers::default(), |record| {
        let [key, _] = record.sides();
        hashes.next().map(|hash| *hash = hash.and(key).map(|key| bare_hash(key, &mut last_schema))).is_some()
    })?;
    Ok(keys)
}

fn bare_hash(key: Side<'_>, last_schema: &mut Vec<u8>) -> u128 {
    if let Some(framed) = key.framed() {
        return xxh3_128(framed.data);
    }
    let bare = unwrapped(key.bytes, last_schema).map_or(key.bytes, |(_, payload)| payload);
    serde_json::from_slice::<Value>(bare).map_or_else(|_| xxh3_128(bare), |json| xxh3_128(json.to_string().as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_the_same_in_any_framing_and_data_is_never_taken_for_a_prefix() {
        let hash = |bytes, header| bare_hash(Side { bytes, header }, &mut Vec::new());
        let header = Some(&[1; 17][..]);
        assert_eq!(hash(br#"{"schema":{},"payload":{"id":1}}"#, None), hash(br#"{"id": 1}"#, None));
        assert_eq!(hash(b"\0\0\0\0\x07key", None), hash(b"key", header));
        assert_ne!(hash(b"\0\0\0\0\x07key", header), hash(b"\0\0\0\0\x08key", header));
    }
}
