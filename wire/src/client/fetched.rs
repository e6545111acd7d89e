//! The records of a fetch, as a consumer of committed records gets them.
//!
//! The invariant: a [`FetchedBatch`] has been walked to its end once, so reading its records again cannot fail.

use std::collections::HashSet;
use std::ops::Range;

use bytes::{Buf, Bytes};
use ids::Offset;

use crate::records::batch::{
    APPEND_TIME, CONTROL, CRC_COVERS_FROM, FORMAT_AT, HEADER_BYTES, LENGTH_COUNTS_FROM, TRANSACTIONAL,
};
use crate::records::codec::{CODEC_ATTRIBUTES, Codec};
use crate::records::reader::{ProducedRecord, Reader, TIMESTAMP_MAX_MS};

const BATCH_MAX_BYTES: usize = 1 << 30;
/// Once this much is decompressed, the rest is left to the next fetch.
const FETCH_MAX_BYTES: usize = 16 << 20;
const OFFSET_MAX: i64 = 1 << 62;

pub struct Fetched {
    pub batches: Vec<FetchedBatch>,
    /// Where to fetch next.
    pub next: Offset,
}

pub struct FetchedBatch {
    /// The time of all its records, if the broker has set it.
    pub append_time_ms: Option<i64>,
    first_offset: Offset,
    first_timestamp_ms: i64,
    wanted: Range<Offset>,
    records: Bytes,
}

impl FetchedBatch {
    /// In the order of their offsets.
    pub fn records(&self) -> impl Iterator<Item = (Offset, ProducedRecord<'_>)> {
        let mut reader = Reader(&self.records);
        let all = std::iter::from_fn(move || reader.record(self.first_timestamp_ms)).map(|mut record| {
            record.timestamp_ms = self.append_time_ms.unwrap_or(record.timestamp_ms).clamp(-1, TIMESTAMP_MAX_MS);
            (self.first_offset + record.offset_delta, record)
        });
        all.filter(|(offset, _)| self.wanted.contains(offset))
    }

    fn is_whole(&self, last_delta: i64) -> bool {
        let mut reader = Reader(&self.records);
        let mut least = 0;
        while !reader.0.is_empty() {
            match reader
                .record(0)
                .filter(|it| it.has_whole_headers() && (least..=last_delta).contains(&it.offset_delta))
            {
                Some(record) => least = record.offset_delta + 1,
                None => return false,
            }
        }
        true
    }
}

impl Fetched {
    /// `aborted` has each aborted transaction's first offset and producer.
    pub(super) fn read(mut bytes: Bytes, wanted: Range<Offset>, mut aborted: Vec<(i64, i64)>) -> Result<Self, String> {
        let mut fetched = Self { batches: Vec::new(), next: wanted.start };
        let mut aborting = HashSet::new();
        let mut size_bytes = 0;
        aborted.sort_unstable_by(|a, b| b.cmp(a));
        while size_bytes < FETCH_MAX_BYTES
            && fetched.next < wanted.end
            && let Some(whole) = next_batch(&mut bytes)?
        {
            let mut header = &whole[..];
            let (first_offset, _length, _epoch) = (header.get_i64(), header.get_i32(), header.get_i32());
            let (_format, crc, attributes) = (header.get_i8(), header.get_u32(), header.get_i16());
            let (last_delta, first_timestamp_ms) = (i64::from(header.get_i32()), header.get_i64());
            let (max_timestamp_ms, producer) = (header.get_i64(), header.get_i64());
            let damaged = || format!("the batch at offset {first_offset} is damaged");
            if crc != crc32c::crc32c(&whole[CRC_COVERS_FROM..]) || !(0..OFFSET_MAX).contains(&first_offset) {
                return Err(damaged());
            }
            while let Some((_, id)) = aborted.pop_if(|(first, _)| *first <= first_offset + last_delta) {
                aborting.insert(id);
            }
            let from = fetched.next;
            fetched.next = Offset(first_offset + last_delta + 1).clamp(from, wanted.end);
            if attributes & CONTROL != 0 {
                aborting.remove(&producer);
            } else if attributes & TRANSACTIONAL == 0 || !aborting.contains(&producer) {
                let batch = FetchedBatch {
                    append_time_ms: (attributes & APPEND_TIME != 0).then_some(max_timestamp_ms),
                    first_offset: Offset(first_offset),
                    first_timestamp_ms,
                    wanted: from..fetched.next,
                    records: decompressed(whole.slice(HEADER_BYTES..), attributes as u8 & CODEC_ATTRIBUTES)?,
                };
                size_bytes += batch.records.len();
                fetched.batches.push(Some(batch).filter(|batch| batch.is_whole(last_delta)).ok_or_else(damaged)?);
            }
        }
        Ok(fetched)
    }

    pub fn records(&self) -> impl Iterator<Item = (Offset, ProducedRecord<'_>)> {
        self.batches.iter().flat_map(FetchedBatch::records)
    }

    /// Of the records with their framing, which bounds their keys and their values.
    pub fn size_bytes(&self) -> usize {
        self.batches.iter().map(|batch| batch.records.len()).sum()
    }
}

/// `None` at the end, where a broker may have cut a batch short.
fn next_batch(bytes: &mut Bytes) -> Result<Option<Bytes>, String> {
    let Some(mut start) = bytes.get(LENGTH_COUNTS_FROM - 4..=FORMAT_AT) else { return Ok(None) };
    match (LENGTH_COUNTS_FROM + start.get_u32() as usize, start.last()) {
        (_, Some(0 | 1)) => Err("its records have a format from before Kafka 0.11".to_owned()),
        (size @ HEADER_BYTES.., Some(2)) => Ok((size <= bytes.len()).then(|| bytes.split_to(size))),
        _ => Err("a batch has no valid header".to_owned()),
    }
}

fn decompressed(records: Bytes, code: u8) -> Result<Bytes, String> {
    if code == 0 || records.is_empty() {
        return Ok(records);
    }
    let codec = Codec::with_code(code).ok_or("a batch has an unknown compression")?;
    codec.decompress(&records, BATCH_MAX_BYTES).map(Bytes::from).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType};
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Each is one batch: its offset, its producer, and whether it is a marker.
    fn log(batches: &[(i64, i64, bool)]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &(offset, producer_id, control) in batches {
            let record = Record {
                transactional: producer_id >= 0,
                control,
                delete_horizon: false,
                partition_leader_epoch: 0,
                producer_id,
                producer_epoch: 0,
                timestamp_type: TimestampType::Creation,
                offset,
                sequence: 0,
                timestamp: 5,
                key: None,
                value: Some("v".into()),
                headers: Default::default(),
            };
            let options = RecordEncodeOptions { version: 2, compression: Compression::None };
            RecordBatchEncoder::encode(&mut bytes, [&record], &options).unwrap();
        }
        bytes
    }

    #[test]
    fn aborted_records_and_markers_are_left_out_and_gaps_are_kept() {
        let bytes = log(&[
            (3, -1, false),
            (5, 7, false),
            (6, 8, false),
            (9, 7, true),
            (10, 7, false),
            (11, 8, true),
            (20, -1, false),
        ]);
        let fetched = Fetched::read(bytes.into(), Offset(4)..Offset(15), vec![(5, 7)]).unwrap();
        assert_eq!(Vec::from_iter(fetched.records().map(|(offset, _)| offset.0)), [6, 10]);
        assert_eq!(fetched.next, Offset(15));
    }

    #[test]
    fn damage_gives_an_error_or_fewer_records_and_never_other_ones() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..5000 {
            let mut bytes = log(&[(0, -1, false), (1, -1, false)]);
            let place = random.random_range(0..bytes.len());
            bytes[place] = random.random();
            bytes.truncate(random.random_range(place..=bytes.len()));
            if let Ok(fetched) = Fetched::read(bytes.into(), Offset::ZERO..Offset::MAX, Vec::new()) {
                assert!(fetched.records().all(|(_, record)| record.value == Some(b"v")));
            }
        }
    }
}
