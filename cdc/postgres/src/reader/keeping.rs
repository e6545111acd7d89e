//! Which rows of a table the row store keeps, and which of their values.

use std::sync::Arc;

use arrow_schema::DataType;
use capture::{ChangeBuffer, RowPlan, Wanted};
use change::{Cell, ColumnType, Row, RowBuilder, TableSchema};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::definition::Definition;
use crate::pgoutput::{self, Tuple};
use crate::{OldRows, Options};

/// The server moves values out of line once a row takes 2,032 bytes. This leaves room for its header.
const LARGE_ROW_BYTES: usize = 1900;
/// What a column takes at most beside its text or its bytes.
const COLUMN_OVERHEAD_BYTES: usize = 8;
/// A value no larger than a pointer to it stays in its row.
const INLINE_TEXT_MAX_BYTES: usize = 20;
const WEIGHT_MAX: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Keeping {
    /// The rows that may have a value out of line, which an update leaves out of the log unless it changes.
    Large,
    /// Every row, for `before: full`.
    All,
    /// Every row, under a deferrable key. Until a transaction ends, a key can have several.
    Holders,
}

/// How many bytes a value may take on the server for each of its own. Zero if it is never out of line.
fn weight(kind: &ColumnType) -> usize {
    match (kind, kind.data_type()) {
        (ColumnType::Uuid | ColumnType::Enum { .. } | ColumnType::Interval | ColumnType::ZonedTime, _) => 0,
        (ColumnType::Json | ColumnType::TsVector | ColumnType::Hstore | ColumnType::Other, _) => 2,
        (_, DataType::List(_)) => WEIGHT_MAX,
        (_, DataType::Utf8 | DataType::Binary | DataType::Decimal256(..)) => 1,
        _ => 0,
    }
}

impl Keeping {
    pub fn of(options: &Options, Definition { relation, schema, has_deferrable_key }: &Definition) -> Option<Self> {
        if !options.source.is_exact() || schema.key.is_empty() {
            None
        } else if relation.full_identity {
            has_deferrable_key.then_some(Self::Holders)
        } else if relation.identity().is_empty() {
            None
        } else if options.records.before == OldRows::Full {
            Some(Self::All)
        } else {
            schema.columns.iter().any(|column| weight(&column.kind) > 0).then_some(Self::Large)
        }
    }
}

/// How one version of a table is kept.
pub(super) struct Kept {
    pub keeping: Keeping,
    pub plan: Arc<RowPlan>,
    /// The columns that identify a row, and those of its topic's key.
    pub identity: Vec<usize>,
    pub topic_key: Vec<usize>,
    /// The columns that can be out of line, each with its weight.
    weights: Vec<(usize, usize)>,
    texts: Vec<usize>,
    column_count: usize,
    /// Rows are decoded into it.
    pub scratch: Mutex<RowBuilder>,
}

impl Kept {
    /// `schema` has the topic's key.
    pub fn new(keeping: Keeping, schema: &TableSchema, identity: Vec<usize>, buffer: &ChangeBuffer) -> Option<Self> {
        let all = || schema.columns.iter().enumerate();
        let weights: Vec<_> =
            all().map(|(place, it)| (place, weight(&it.kind))).filter(|(_, weight)| *weight > 0).collect();
        let has_all_rows = keeping != Keeping::Large;
        let columns = if has_all_rows {
            all().map(|(place, _)| place).collect()
        } else {
            weights.iter().map(|it| it.0).collect()
        };
        Some(Self {
            keeping,
            plan: buffer.plan_rows(schema, Wanted { key: identity.clone(), columns, has_all_rows, links: 0 })?,
            identity,
            topic_key: schema.key.clone(),
            weights,
            texts: all().filter(|(_, column)| column.kind == ColumnType::Text).map(|(place, _)| place).collect(),
            column_count: schema.columns.len(),
            scratch: Mutex::new(RowBuilder::new(schema)),
        })
    }

    /// Whether a row is kept, given the length of each of its values.
    #[inline]
    pub fn keeps(&self, size_of: impl Fn(usize) -> usize) -> bool {
        let sizes = self.weights.iter().map(|(place, weight)| size_of(*place) * weight);
        self.keeping != Keeping::Large
            || sizes.sum::<usize>() + self.column_count * COLUMN_OVERHEAD_BYTES >= LARGE_ROW_BYTES
    }

    #[inline]
    pub fn keeps_tuple(&self, tuple: Tuple) -> bool {
        if self.keeping != Keeping::Large || tuple.has_unchanged {
            return true;
        }
        tuple.size_bytes() * WEIGHT_MAX + self.column_count * COLUMN_OVERHEAD_BYTES >= LARGE_ROW_BYTES && {
            let size = |cell| if let pgoutput::Cell::Text(text) = cell { text.len() } else { 0 };
            let sizes: Vec<_> = tuple.cells().map(size).collect();
            self.keeps(|place| sizes.get(place).copied().unwrap_or(0))
        }
    }

    /// Takes out the values that the log never leaves out, so that a change of only those writes nothing.
    pub fn take_inline_texts(&self, row: &mut Row) -> Vec<(usize, Cell)> {
        let mut taken = Vec::new();
        for place in self.texts.iter().filter(|_| self.keeping == Keeping::Large) {
            if matches!(&row[*place], Cell::Value(text) if text.len() <= INLINE_TEXT_MAX_BYTES) {
                taken.push((*place, std::mem::take(&mut row[*place])));
            }
        }
        taken
    }
}
