//! Some of a batch's records, for share groups, whose members each get a part.

use std::ops::Range;

use bytes::Bytes;
use ids::Offset;

use super::batch::{Batch, COUNT_AT, HEADER_BYTES, LAST_OFFSET_DELTA_AT, stamp};
use super::reader::Reader;

/// These are for a batch that is not compressed.
impl Batch {
    /// The offsets that hold a record, as rising runs. A marker is no record.
    pub(crate) fn record_runs(&self) -> Vec<Range<Offset>> {
        let mut runs = Vec::<Range<Offset>>::new();
        for (offset, _) in self.encoded_records().take_while(|_| !self.is_control()) {
            match runs.last_mut().filter(|last| last.end == offset) {
                Some(last) => last.end = offset + 1,
                None => runs.push(offset..offset + 1),
            }
        }
        runs
    }

    /// A batch of the records in `runs`, which rise. `None` if there are none.
    pub(crate) fn part(&self, runs: &[Range<Offset>]) -> Option<Bytes> {
        let is_wanted = |offset: &Offset| {
            runs.get(runs.partition_point(|run| run.end <= *offset)).is_some_and(|run| run.contains(offset))
        };
        let mut out = self.bytes[..HEADER_BYTES].to_vec();
        let mut count = 0_i32;
        let mut last = None;
        for (offset, bytes) in self.encoded_records().filter(|(offset, _)| is_wanted(offset)) {
            out.extend_from_slice(bytes);
            count += 1;
            last = Some(offset);
        }
        let last_delta = (last? - self.first_offset()) as i32;
        out[LAST_OFFSET_DELTA_AT..][..4].copy_from_slice(&last_delta.to_be_bytes());
        out[COUNT_AT..HEADER_BYTES].copy_from_slice(&count.to_be_bytes());
        stamp(&mut out);
        Some(out.into())
    }

    fn encoded_records(&self) -> impl Iterator<Item = (Offset, &[u8])> {
        let mut reader = Reader(&self.bytes[HEADER_BYTES..]);
        std::iter::from_fn(move || {
            let rest = reader.0;
            let record = reader.record(0)?;
            Some((self.first_offset() + record.offset_delta, &rest[..rest.len() - reader.0.len()]))
        })
    }
}
