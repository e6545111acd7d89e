//! Notes what a source has done to a topic by itself, which another deployment does at other places in the log, or not at all.
//!
//! Each note is a key of the source's state, with the sequence at which that last happened.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::{TimestampMicrosecondType, UInt64Type};
use bytes::Bytes;
use change::{Op, layout};
use tiered_storage::Topic;

#[derive(Clone, Copy)]
pub enum LocalEvent {
    /// Records that are not from the log: a snapshot's, a repair's or a sweep's.
    Records,
    /// More partitions, so that keys have moved.
    Growth,
}

impl LocalEvent {
    pub fn last_in(self, topic: &Topic) -> Option<u64> {
        serde_json::from_slice(&topic.journal().committed_state(&self.key(topic.name()))?).ok()
    }

    pub(super) fn note(self, topic: &str, sequence: u64) -> (String, Option<Bytes>) {
        (self.key(topic), Some(sequence.to_string().into()))
    }

    fn key(self, topic: &str) -> String {
        match self {
            Self::Records => format!("local/records/{topic}"),
            Self::Growth => format!("local/growth/{topic}"),
        }
    }
}

/// The note for a batch that has rows which were read from a table, or deletes that were made for it.
pub(super) fn note_of(topic: &str, batch: &RecordBatch) -> Option<(String, Option<Bytes>)> {
    let last = batch.num_rows().checked_sub(1)?;
    let sequence = batch.column_by_name(layout::SEQUENCE)?.as_primitive_opt::<UInt64Type>()?.value(last);
    is_local(batch, last).then(|| LocalEvent::Records.note(topic, sequence))
}

/// A record that is made between transactions has the time of its making as that of its commit.
pub fn is_local(batch: &RecordBatch, row: usize) -> bool {
    let time = |name| Some(batch.column_by_name(name)?.as_primitive_opt::<TimestampMicrosecondType>()?.value(row));
    let op = layout::op_letters(batch).ok().and_then(|letters| Op::from_byte(*letters.get(row)?));
    op == Some(Op::Read) || time(layout::TIMESTAMP) == time(layout::CAPTURED_AT)
}
