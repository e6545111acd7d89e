//! The columns that make rows part of a transaction. They are in the tail and in segments, and never in Parquet.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int16Type, Int64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, Int16Array, Int64Array, RecordBatch};
use arrow_schema::{ArrowError, DataType, Field, Schema};

const PRODUCER: &str = "transaction_producer";
const EPOCH: &str = "transaction_epoch";
const MARKER: &str = "transaction_marker";
const COUNT: usize = 3;

/// A row's part in a transaction. A producer has at most one transaction open in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InTransaction {
    pub producer: i64,
    /// Opaque to storage.
    pub epoch: i16,
    /// For the row that ends the transaction, whether that is a commit.
    pub marker: Option<bool>,
}

impl InTransaction {
    /// The batch, with this said of all its rows.
    pub fn add_to(self, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let rows = batch.num_rows();
        let fields = [
            Field::new(PRODUCER, DataType::Int64, false),
            Field::new(EPOCH, DataType::Int16, false),
            Field::new(MARKER, DataType::Boolean, true),
        ];
        let columns: [ArrayRef; COUNT] = [
            Arc::new(Int64Array::from_value(self.producer, rows)),
            Arc::new(Int16Array::from_value(self.epoch, rows)),
            Arc::new(self.marker.map_or_else(|| BooleanArray::new_null(rows), |marker| vec![marker; rows].into())),
        ];
        let fields: Vec<_> = batch.schema_ref().fields().iter().cloned().chain(fields.map(Arc::new)).collect();
        let schema = Schema::new_with_metadata(fields, batch.schema_ref().metadata().clone());
        RecordBatch::try_new(Arc::new(schema), batch.columns().iter().cloned().chain(columns).collect())
    }
}

pub struct TransactionColumns<'a> {
    producers: &'a Int64Array,
    epochs: &'a Int16Array,
    markers: &'a BooleanArray,
}

impl<'a> TransactionColumns<'a> {
    /// `None` for rows that are in no transaction.
    pub fn of(batch: &'a RecordBatch) -> Option<Self> {
        batch.schema_ref().fields().last().filter(|last| last.name() == MARKER)?;
        let [producers, epochs, markers] = batch.columns().last_chunk::<COUNT>()?;
        Some(Self {
            producers: producers.as_primitive_opt::<Int64Type>()?,
            epochs: epochs.as_primitive_opt::<Int16Type>()?,
            markers: markers.as_boolean_opt()?,
        })
    }

    pub fn at(&self, row: usize) -> InTransaction {
        InTransaction {
            producer: self.producers.value(row),
            epoch: self.epochs.value(row),
            marker: self.markers.is_valid(row).then(|| self.markers.value(row)),
        }
    }

    /// A batch that has these columns, without them.
    pub(crate) fn remove_from(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        batch.project(&Vec::from_iter(0..batch.num_columns().saturating_sub(COUNT)))
    }
}
