//! Sends each change to the topic that a column's value names, with its envelope.
//!
//! Invariant: folding a topic gives the rows whose value names it. So an update that moves a row between topics
//! becomes a delete in the one and a create in the other, and a tombstone goes where its delete went.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray, StructArray, UInt32Array, downcast_integer_array};
use arrow_schema::{ArrowError, DataType};
use arrow_select::take::{take, take_record_batch};
use change::{Op, TableSchema, layout};

use super::columns::require_column;
use super::options::Split;
use super::pattern::{Rewrite, TopicPattern};
use crate::error::{Error, Result};
use crate::format::dialect;
use crate::format::spec::RenderSpec;

pub(super) struct Splitter {
    pub column: String,
    from: TopicPattern,
    to: Option<Rewrite>,
    pub tombstones: bool,
}

impl Splitter {
    pub fn new(options: &Split) -> Result<Self> {
        let any = || TopicPattern::try_from("(?s)(?<value>.+)".to_owned()).map_err(Error::Options);
        let from = options.from.clone().map_or_else(any, Ok)?;
        let to = options.to.as_deref().map(|to| Rewrite::new(&from, to)).transpose()?;
        Ok(Self { column: options.column.clone(), from, to, tombstones: options.tombstones })
    }

    pub fn column(&self, table: &TableSchema, spec: &RenderSpec) -> Result<usize> {
        let index = require_column(table, spec, &self.column, "column")?;
        let name = &table.name;
        let kind = table.columns.get(index).map(|column| column.kind.data_type());
        if !kind.is_some_and(|kind| kind.is_integer() || matches!(kind, DataType::Utf8 | DataType::Boolean)) {
            let column = &self.column;
            return Err(Error::Options(format!(
                "{name}.{column} is not text, a whole number or a boolean: give `split` another `column`"
            )));
        }
        if table.partial_before && !table.key.contains(&index) {
            return Err(Error::Options(format!(
                "`split` needs the old value of {name}.{}, which the log lacks: {}",
                self.column,
                dialect::of(table.engine)?.old_rows_remedy(name)
            )));
        }
        Ok(index)
    }

    /// `None` if the change stays in `topic`.
    pub fn topic(&self, topic: &str, value: &str) -> Option<String> {
        match &self.to {
            Some(to) => to.apply(value).filter(|topic| !topic.is_empty()),
            None => self.from.matches(value).then(|| format!("{topic}.{value}")),
        }
    }
}

/// A topic column of one side of a batch, as text.
pub(super) fn texts(batch: &RecordBatch, side: &str, column: usize) -> Result<StringArray> {
    let unfit = || ArrowError::SchemaError("a route's topic column is missing".to_owned());
    let rows = layout::rows(batch, side)?.values;
    let values = rows.columns().get(column).ok_or_else(unfit)?.as_ref();
    Ok(downcast_integer_array!(
        values => values.iter().map(|number| number.map(|number| number.to_string())).collect(),
        DataType::Boolean => values.as_boolean().iter().map(|flag| flag.map(|flag| flag.to_string())).collect(),
        _ => values.as_string_opt().cloned().ok_or_else(unfit)?,
    ))
}

/// The batch with each of the updates at `moved`, which rise, as a delete, its tombstone and a create.
pub(super) fn with_moves(batch: &RecordBatch, moved: &[usize], tombstones: bool) -> Result<RecordBatch> {
    let parts: &[Op] = if tombstones { &[Op::Delete, Op::Tombstone, Op::Create] } else { &[Op::Delete, Op::Create] };
    let mut rows: Vec<(u32, Option<Op>)> = Vec::new();
    for (row, index) in (0..batch.num_rows()).zip(0..) {
        match moved.binary_search(&row) {
            Ok(_) => rows.extend(parts.iter().map(|op| (index, Some(*op)))),
            Err(_) => rows.push((index, None)),
        }
    }
    let having = |lacks: fn(Op) -> bool| -> UInt32Array {
        rows.iter().map(|(index, op)| Some(*index).filter(|_| !op.is_some_and(lacks))).collect()
    };
    let all = having(|_| false);
    let old = having(|op| op == Op::Create);
    let new = having(|op| op != Op::Create);
    let (schema, mut columns, _) = take_record_batch(batch, &all)?.into_parts();
    let before = layout::rows(batch, layout::BEFORE)?;
    let after = layout::rows(batch, layout::AFTER)?;
    let special = vec![take(&before.special, &old, None)?, take(&after.special, &new, None)?];
    let unfit = || ArrowError::SchemaError("the batch does not hold changes".to_owned());
    let special_fields = layout::column(batch, layout::SPECIAL)?.as_struct_opt().ok_or_else(unfit)?.fields().clone();
    let letters = layout::column(batch, layout::OP)?.as_string_opt::<i32>().ok_or_else(unfit)?;
    let letter = |(index, op): &(u32, Option<Op>)| {
        op.map_or_else(|| letters.value(*index as usize).to_owned(), |op| char::from(op as u8).to_string())
    };
    let replaced: [(&str, ArrayRef); 4] = [
        (layout::OP, Arc::new(StringArray::from_iter_values(rows.iter().map(letter)))),
        (layout::BEFORE, take(&before.values, &old, None)?),
        (layout::AFTER, take(&after.values, &new, None)?),
        (layout::SPECIAL, Arc::new(StructArray::try_new(special_fields, special, None)?)),
    ];
    for (name, column) in replaced {
        *columns.get_mut(schema.index_of(name)?).ok_or_else(unfit)? = column;
    }
    Ok(RecordBatch::try_new(schema, columns)?)
}

pub(super) fn value(texts: &StringArray, row: usize) -> Option<&str> {
    texts.is_valid(row).then(|| texts.value(row))
}
