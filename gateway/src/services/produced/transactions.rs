//! The transactions that are open in a journal of produced topics.
//!
//! That one is open in a partition is stored with its first records there, and removed with its marker.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use ids::Offset;
use tiered_storage::InTransaction;
use uuid::Uuid;
use wire::{OpenTransaction, ProducedRecord, Record, Transaction, TransactionMarker};

use super::stored::OpenPartition;
use crate::moment;
use crate::render::produced::Columns;

/// By transactional id. All partitions of one have the same transaction.
#[derive(Default)]
pub struct OpenTransactions(HashMap<Arc<str>, BTreeMap<(Uuid, u32), OpenPartition>>);

impl OpenTransactions {
    pub fn add(&mut self, open: OpenPartition) {
        self.0
            .entry(open.transaction.transactional_id.clone())
            .or_default()
            .insert((open.topic_id, open.partition), open);
    }

    pub fn remove(&mut self, transactional_id: &str) {
        self.0.remove(transactional_id);
    }

    pub fn partitions(&self, transactional_id: &str) -> impl Iterator<Item = &OpenPartition> {
        self.0.get(transactional_id).into_iter().flat_map(BTreeMap::values)
    }

    pub fn of(&self, transactional_id: &str) -> Option<&Transaction> {
        self.partitions(transactional_id).next().map(|open| &open.transaction)
    }

    pub fn has(&self, transactional_id: &str, partition: (Uuid, u32)) -> bool {
        self.0.get(transactional_id).is_some_and(|partitions| partitions.contains_key(&partition))
    }

    pub fn all(&self) -> Vec<OpenTransaction> {
        let describe = |id: &Arc<str>| {
            let partitions = self.partitions(id).map(|open| (open.topic.to_string(), open.partition.cast_signed()));
            Some((self.of(id)?.clone(), partitions.collect()))
        };
        self.0.keys().filter_map(describe).collect()
    }

    /// The first offset of each, by its topic's id, its partition and its producer.
    pub fn starts(&self) -> HashMap<(Uuid, u32, i64), Offset> {
        let all = self.0.values().flat_map(BTreeMap::values);
        all.map(|open| ((open.topic_id, open.partition, open.transaction.producer.id), open.first)).collect()
    }
}

/// `marker` is that of [`InTransaction`].
pub fn rows_in(transaction: &Transaction, rows: &RecordBatch, marker: Option<bool>) -> Result<RecordBatch, ArrowError> {
    InTransaction { producer: transaction.producer.id, epoch: transaction.producer.epoch, marker }.add_to(rows)
}

pub fn marker(transaction: &Transaction, is_commit: bool, sequence: u64) -> Result<RecordBatch, ArrowError> {
    let mut key = Vec::new();
    let mut value = Vec::new();
    let marker = TransactionMarker { is_commit };
    marker.key(&mut key);
    marker.value(&mut value);
    let record = ProducedRecord::new(moment::now_ms(), &key, Some(&value));
    let row = Columns::of(std::iter::once(record), 1, (key.len(), value.len()), false)?.finish(sequence)?;
    rows_in(transaction, &row, Some(is_commit))
}
