//! What the row store knows of one table: where its rows are, and which of their values still hold.
//!
//! Each column has a stamp, which every value is stored under. DDL that may have changed a column's values gives it a new
//! one, and so makes them unknown without touching a row.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_schema::DataType;
use change::{Cell, ColumnId, Row, TableId, TableName, TableSchema};
use events::route::{ColumnOptions, ColumnTransform};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::entry::{self, Input, StoredRow};
use super::log::LogId;
use crate::digest;

/// What a connector wants kept of one version of a table.
pub struct Wanted {
    /// The columns that identify a row. With none, all of them do.
    pub key: Vec<usize>,
    pub columns: Vec<usize>,
    /// Whether every row is kept, and not only some.
    pub has_all_rows: bool,
    /// Changes when rows would have other links.
    pub links: u64,
}

struct PlannedColumn {
    id: ColumnId,
    /// Changes when a value would be stored as other bytes.
    signature: u64,
    transform: ColumnTransform,
    is_text: bool,
}

/// How the rows of one version of a table are kept. Rules under `columns` apply as they do to its topic.
pub struct RowPlan {
    pub id: TableId,
    pub name: TableName,
    key: Vec<usize>,
    /// `None` for a column that is not kept.
    columns: Vec<Option<PlannedColumn>>,
    hidden: Vec<usize>,
    /// Changes when rows would have other keys, or other rows would be kept.
    identity: u64,
    links: u64,
    has_all_rows: bool,
    /// Set if the key is one integer, by which a parent's children are then ordered. It says whether that has a sign.
    order: Option<bool>,
}

impl RowPlan {
    /// `table` has the aliases that the rules match. `None` if it or its key has no id.
    pub(crate) fn new(table: &TableSchema, rules: &ColumnOptions, wanted: Wanted) -> Option<Self> {
        let transforms = table.columns.iter().map(|column| ColumnTransform::of_value(rules, table, column));
        let transforms: Vec<_> = transforms.collect();
        let hidden: Vec<_> =
            (0..transforms.len()).filter(|place| transforms[*place] != ColumnTransform::Keep).collect();
        let form = |place: usize| {
            let column = table.columns.get(place)?;
            Some((column.id?, column.kind.family(), column.kind.data_type().to_string()))
        };
        let planned = |(place, transform): (usize, ColumnTransform)| {
            // A topic's key is made from the true value, which a hidden column does not have here.
            let is_useless = hidden.contains(&place) && table.key.contains(&place);
            let form = form(place).filter(|_| wanted.columns.contains(&place) && !is_useless)?;
            let signature = digest(&(&form, transform.fingerprint()));
            let is_text = table.columns[place].kind.data_type() == DataType::Utf8;
            Some(PlannedColumn { id: form.0, signature, transform, is_text })
        };
        let columns = transforms.into_iter().enumerate().map(planned).collect();
        let key = if wanted.key.is_empty() { (0..table.columns.len()).collect() } else { wanted.key };
        let key_forms = key.iter().map(|place| form(*place)).collect::<Option<Vec<_>>>()?;
        let order = match key[..] {
            [only] if !hidden.contains(&only) => Some(table.columns[only].kind.data_type()),
            _ => None,
        };
        let order = order.filter(DataType::is_integer).map(|kind| kind.is_signed_integer());
        Some(Self {
            id: table.id?,
            name: table.name.clone(),
            identity: digest(&(key_forms, order, wanted.has_all_rows)),
            key,
            columns,
            hidden,
            links: wanted.links,
            has_all_rows: wanted.has_all_rows,
            order,
        })
    }

    pub fn is_hidden(&self, column: usize) -> bool {
        self.hidden.contains(&column)
    }

    /// Whether events show the same for the column, whatever its value.
    pub fn ignores_value(&self, column: usize) -> bool {
        self.columns.get(column).and_then(Option::as_ref).is_some_and(|column| column.transform.ignores_value())
    }

    /// Whether a row would be read back as `stored`.
    pub fn is_stored_as(&self, row: &[Cell], stored: &[Cell]) -> bool {
        let is_same = |(column, (cell, stored)): (&Option<PlannedColumn>, (&Cell, &Cell))| match column {
            Some(column) if column.transform == ColumnTransform::Keep => cell == stored,
            Some(column) => column.transform.conceal(cell, column.is_text) == *stored,
            None => *stored == Cell::Unknown,
        };
        self.columns.iter().zip(row.iter().zip(stored)).all(is_same)
    }

    /// The row as it would be read back.
    pub fn as_stored(&self, row: &[Cell]) -> Row {
        let stored = |(column, cell): (&Option<PlannedColumn>, &Cell)| {
            column.as_ref().map_or(Cell::Unknown, |column| column.transform.conceal(cell, column.is_text))
        };
        self.columns.iter().zip(row).map(stored).collect()
    }

    /// Its upper half is a hash. `None` if the key is not known.
    pub(super) fn key_of(&self, row: &[Cell], seed: u64, scratch: &mut Vec<u8>) -> Option<u128> {
        scratch.clear();
        for place in &self.key {
            row.get(*place).filter(|cell| **cell != Cell::Unknown)?.write_identity(scratch);
        }
        let hash = xxh3_128_with_seed(scratch, seed ^ self.id.0);
        let rank = self.order.and_then(|is_signed| {
            let bytes = row.get(*self.key.first()?)?.bytes().filter(|bytes| (1..=8).contains(&bytes.len()))?;
            let number = bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte));
            Some(number ^ u64::from(is_signed) << (bytes.len() * 8 - 1))
        });
        Some(rank.map_or(hash, |rank| hash >> 64 << 64 | u128::from(rank)))
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Stamp {
    number: u32,
    signature: u64,
}

/// This is stored in the source's state.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TableState {
    pub name: TableName,
    /// `None` until it has had a plan.
    identity: Option<u64>,
    links: u64,
    stamps: BTreeMap<ColumnId, Stamp>,
    last_stamp: u32,
    /// The columns that were null in every row when they were added.
    pub starts_null: BTreeSet<ColumnId>,
    /// The log that rows are written to. It is made with the first.
    pub log: Option<LogId>,
    /// Those that have its rows until a read of the table has replaced them. The newest comes first.
    pub former_logs: Vec<LogId>,
    /// Whether those may have rows that the table has not.
    pub doubts_former: bool,
    /// Whether every row of the table is here, if not every value.
    pub is_whole: bool,
    pub needs_fill: bool,
    /// The salt of the job whose end will make it whole.
    pub filling: Option<u64>,
}

impl TableState {
    pub fn logs(&self) -> impl Iterator<Item = LogId> {
        self.log.iter().chain(&self.former_logs).copied()
    }

    /// Drops its rows. With `is_empty` the table has none either.
    pub fn reset(&mut self, is_empty: bool) {
        self.log = None;
        self.former_logs.clear();
        self.filling = None;
        self.is_whole = is_empty;
        self.needs_fill = !is_empty;
    }

    /// A read that is under way may have passed what is lacking, so it does not count.
    pub fn want_fill(&mut self) {
        self.needs_fill = true;
        self.filling = None;
    }

    /// Returns whether the column is kept.
    pub fn forget_values(&mut self, column: ColumnId) -> bool {
        self.starts_null.remove(&column);
        let Some(stamp) = self.stamps.get_mut(&column) else { return false };
        self.last_stamp += 1;
        stamp.number = self.last_stamp;
        true
    }

    pub fn follow(&mut self, plan: &RowPlan) {
        self.name.clone_from(&plan.name);
        let is_first = self.identity.is_none();
        if self.identity.replace(plan.identity).is_some_and(|former| former != plan.identity) {
            self.reset(false);
        }
        if std::mem::replace(&mut self.links, plan.links) != plan.links && !is_first {
            self.is_whole = false;
            self.want_fill();
        }
        let former = std::mem::take(&mut self.stamps);
        for PlannedColumn { id, signature, .. } in plan.columns.iter().flatten() {
            let stamp = former.get(id).copied().filter(|stamp| stamp.signature == *signature).unwrap_or_else(|| {
                if former.contains_key(id) {
                    self.starts_null.remove(id);
                }
                if plan.has_all_rows && !is_first && !self.starts_null.contains(id) {
                    self.want_fill();
                }
                self.last_stamp += 1;
                Stamp { number: self.last_stamp, signature: *signature }
            });
            self.stamps.insert(*id, stamp);
        }
        // Its values are missed from now on, so it would not come back as null.
        self.starts_null.retain(|id| self.stamps.contains_key(id) || !former.contains_key(id));
    }
}

/// A plan, with the stamps that its columns have now.
pub(super) struct Layout {
    pub plan: Arc<RowPlan>,
    /// For each column that is kept, its stamp and whether it started as null.
    stamps: Vec<Option<(u32, bool)>>,
    places: BTreeMap<u32, usize>,
    last_stamp: u32,
}

impl Layout {
    pub fn new(plan: Arc<RowPlan>, state: &TableState) -> Self {
        let stamp = |column: &Option<PlannedColumn>| {
            let id = column.as_ref()?.id;
            Some((state.stamps.get(&id)?.number, state.starts_null.contains(&id)))
        };
        let stamps: Vec<_> = plan.columns.iter().map(stamp).collect();
        let places = stamps.iter().enumerate().filter_map(|(place, stamp)| Some((stamp.as_ref()?.0, place))).collect();
        Self { plan, stamps, places, last_stamp: state.last_stamp }
    }

    pub fn encode(&self, row: &StoredRow, out: &mut Vec<u8>) {
        let concealed = (!self.plan.hidden.is_empty()).then(|| self.plan.as_stored(&row.cells));
        let cells = self.stamps.iter().zip(concealed.as_ref().unwrap_or(&row.cells));
        let kept = cells.filter_map(|(stamp, cell)| Some((stamp.as_ref()?.0, cell)));
        entry::write(row, self.last_stamp, kept, out);
    }

    /// `None` if the entry is damaged.
    pub fn decode(&self, entry: &[u8]) -> Option<Vec<StoredRow>> {
        let mut input = Input(entry);
        let mut rows = Vec::new();
        while !input.0.is_empty() {
            let (mut row, written_at) = input.head()?;
            let absent = |stamp: &Option<(u32, bool)>| match stamp {
                Some((number, starts_null)) if *number <= written_at || *starts_null => Cell::Null,
                _ => Cell::Unknown,
            };
            row.cells = self.stamps.iter().map(absent).collect();
            input.cells(|stamp, cell| {
                if let Some(place) = self.places.get(&stamp) {
                    row.cells[*place] = cell;
                }
            })?;
            rows.push(row);
        }
        Some(rows)
    }
}
