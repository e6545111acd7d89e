//! Record batches of format 2.
//!
//! A record's lengths come before their bytes, as varints. So that formats can still write straight into the batch,
//! the writer leaves as much room as the previous record's length took, and moves the bytes only when that was wrong.

use std::ops::RangeInclusive;

use bytes::{Buf, BufMut, Bytes};
use ids::{Epoch, Offset};

use crate::records::codec::{CODEC_ATTRIBUTES, Codec, CodecError};

pub(crate) const HEADER_BYTES: usize = 61;
/// The batch's length counts the bytes from here on.
pub(crate) const LENGTH_COUNTS_FROM: usize = 12;
/// In a message of the older formats too.
pub(crate) const FORMAT_AT: usize = 16;
const CRC_AT: usize = 17;
pub(crate) const CRC_COVERS_FROM: usize = 21;
/// A frame's length is an `i32`, and the rest of the response needs room too.
const BATCH_MAX_BYTES: usize = (2 << 30) - (128 << 20);
/// The low byte of the attributes.
pub(crate) const CODEC_AT: usize = 22;
pub(super) const LAST_OFFSET_DELTA_AT: usize = 23;
pub(crate) const PRODUCER_AT: usize = 43;
pub(super) const COUNT_AT: usize = 57;
/// Less gains nothing, and more would hold up the fetch of a client for which it must be decompressed.
const COMPRESSED_BYTES: RangeInclusive<usize> = 256..=4 << 20;
pub(crate) const TRANSACTIONAL: i16 = 0x10;
pub(crate) const CONTROL: i16 = 0x20;
pub(crate) const APPEND_TIME: i16 = 0x08;
const NULL: i64 = -1;
const NULL_VARINT: u8 = 1;

/// One encoded record batch. Clones share its bytes.
#[derive(Clone, Debug)]
pub struct Batch {
    pub(crate) bytes: Bytes,
    first_offset: Offset,
    next_offset: Offset,
    /// Whether it is a [`Self::marker`], and not one that is stored.
    pub(crate) is_marker: bool,
    /// For a consumer of committed records: where its transaction starts, if that was aborted.
    pub(crate) aborted_from: Option<Offset>,
}

impl Batch {
    /// A batch that moves consumers past `offset` and that they do not show: the commit marker of a transaction with
    /// no records. Unlike a batch of no records, it is something that every client meets in Kafka.
    pub fn marker(offset: Offset, leader_epoch: Epoch) -> Self {
        Self::marker_over(offset, offset, leader_epoch)
    }

    /// This marker for a client at `offset` that would show its record. That then lies before `offset`, where every
    /// client leaves records out, and the batch reaches beyond it, as one does whose last records were compacted.
    pub(crate) fn with_record_before(&self, offset: Offset) -> Self {
        let first = offset.saturating_sub(1);
        Self::marker_over(first, self.first_offset.min(first.saturating_add(i32::MAX.into())), self.leader_epoch())
    }

    /// The marker that passes this batch.
    pub(crate) fn passed_over(&self) -> Self {
        Self::marker(self.next_offset - 1, self.leader_epoch())
    }

    fn leader_epoch(&self) -> Epoch {
        Epoch((&self.bytes[LENGTH_COUNTS_FROM..]).get_i32())
    }

    /// The producer of its transaction, if it is in one.
    pub fn transactional_producer(&self) -> Option<i64> {
        (i16::from(self.bytes[CODEC_AT]) & TRANSACTIONAL != 0).then(|| (&self.bytes[PRODUCER_AT..]).get_i64())
    }

    /// Whether it is a marker of either kind.
    pub(crate) fn is_control(&self) -> bool {
        i16::from(self.bytes[CODEC_AT]) & CONTROL != 0
    }

    pub fn with_abort_from(self, aborted_from: Option<Offset>) -> Self {
        Self { aborted_from, ..self }
    }

    fn marker_over(first_offset: Offset, last_offset: Offset, leader_epoch: Epoch) -> Self {
        // No producer gets this id.
        let mut writer = BatchWriter::with_capacity(32).in_transaction(0, 0, true);
        writer.push(first_offset, NULL, &TransactionMarker { is_commit: true });
        writer.last_offset = last_offset;
        Self { is_marker: true, ..writer.seal(leader_epoch) }
    }

    pub fn first_offset(&self) -> Offset {
        self.first_offset
    }

    /// Where a consumer is after this batch.
    pub fn next_offset(&self) -> Offset {
        self.next_offset
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// An uncompressed batch in `codec`, or as it is where that would not pay.
    pub fn compressed(self, codec: Codec) -> Self {
        let (records, mut compressed) = (&self.bytes[HEADER_BYTES..], Vec::new());
        let pays = COMPRESSED_BYTES.contains(&records.len())
            && codec.compress(records, &mut compressed).is_ok()
            && compressed.len() < records.len();
        if pays { self.with_records(&compressed, codec as u8) } else { self }
    }

    pub(crate) fn codec(&self) -> Option<Codec> {
        Codec::with_code(self.bytes[CODEC_AT] & CODEC_ATTRIBUTES)
    }

    pub(crate) fn decompressed(self) -> Result<Self, CodecError> {
        let Some(codec) = self.codec() else { return Ok(self) };
        Ok(self.with_records(&codec.decompress(&self.bytes[HEADER_BYTES..], *COMPRESSED_BYTES.end())?, 0))
    }

    /// The same offsets in another encoding.
    pub(crate) fn with_bytes(&self, bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.into(), ..*self }
    }

    fn with_records(&self, records: &[u8], codec: u8) -> Self {
        let mut out = [&self.bytes[..HEADER_BYTES], records].concat();
        out[CODEC_AT] = out[CODEC_AT] & !CODEC_ATTRIBUTES | codec;
        stamp(&mut out);
        self.with_bytes(out)
    }
}

/// A record that writes itself. `key` and `value` append to `out`, or append nothing and return false for null.
pub trait Record {
    fn key(&self, out: &mut Vec<u8>) -> bool;
    fn value(&self, out: &mut Vec<u8>) -> bool;
    fn headers(&self, each: impl FnMut(&str, Option<&[u8]>));
}

/// The record that ends a transaction in a partition.
pub struct TransactionMarker {
    pub is_commit: bool,
}

impl Record for TransactionMarker {
    fn key(&self, out: &mut Vec<u8>) -> bool {
        out.put_i16(0); // version
        out.put_i16(self.is_commit.into());
        true
    }

    fn value(&self, out: &mut Vec<u8>) -> bool {
        out.put_i16(0); // version
        out.put_i32(0); // coordinator epoch
        true
    }

    fn headers(&self, _: impl FnMut(&str, Option<&[u8]>)) {}
}

#[derive(Debug, thiserror::Error)]
#[error("a record of {0} bytes is more than Kafka's protocol can carry")]
pub struct BatchTooLarge(usize);

pub struct BatchWriter {
    out: Vec<u8>,
    attributes: i16,
    /// Its id and its epoch.
    producer: (i64, i16),
    count: i32,
    first_offset: Offset,
    last_offset: Offset,
    first_timestamp_ms: i64,
    max_timestamp_ms: i64,
    record_length: Prefix,
    key_length: Prefix,
    value_length: Prefix,
    header_count: Prefix,
}

impl BatchWriter {
    pub fn with_capacity(records_bytes: usize) -> Self {
        let mut out = Vec::with_capacity(HEADER_BYTES + records_bytes);
        out.resize(HEADER_BYTES, 0);
        Self {
            out,
            attributes: 0,
            producer: (NULL, -1),
            count: 0,
            first_offset: Offset::ZERO,
            last_offset: Offset::ZERO,
            first_timestamp_ms: 0,
            max_timestamp_ms: i64::MIN,
            record_length: Prefix { width: 2 },
            key_length: Prefix { width: 1 },
            value_length: Prefix { width: 2 },
            header_count: Prefix { width: 1 },
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.out.len()
    }

    /// Says that the broker has set its records' time, which must then be the same for all.
    pub fn with_append_time(self, is_set: bool) -> Self {
        Self { attributes: if is_set { APPEND_TIME } else { 0 }, ..self }
    }

    /// Says that its records are of a producer's transaction, or that its one record is that one's marker.
    pub fn in_transaction(self, producer: i64, epoch: i16, is_marker: bool) -> Self {
        let attributes = if is_marker { TRANSACTIONAL | CONTROL } else { self.attributes | TRANSACTIONAL };
        Self { attributes, producer: (producer, epoch), ..self }
    }

    /// Whether a record at `offset` can come next: offsets rise, and lie within an `i32` of the first.
    pub fn accepts(&self, offset: Offset) -> bool {
        self.count == 0 || (offset > self.last_offset && offset - self.first_offset < i64::from(i32::MAX))
    }

    /// Appends a record whose offset the writer [accepts](Self::accepts).
    pub fn push(&mut self, offset: Offset, timestamp_ms: i64, record: &impl Record) {
        if self.count == 0 {
            self.first_offset = offset;
            self.first_timestamp_ms = timestamp_ms;
        }
        self.count += 1;
        self.last_offset = offset;
        self.max_timestamp_ms = self.max_timestamp_ms.max(timestamp_ms);

        let out = &mut self.out;
        let start = self.record_length.open(out);
        out.push(0); // attributes
        put_varint(out, timestamp_ms.wrapping_sub(self.first_timestamp_ms));
        put_varint(out, offset - self.first_offset);
        self.key_length.put_nullable(out, |out| record.key(out));
        self.value_length.put_nullable(out, |out| record.value(out));

        let headers_start = self.header_count.open(out);
        let mut headers = 0;
        record.headers(|name, value| {
            headers += 1;
            put_varint(out, name.len() as i64);
            out.extend_from_slice(name.as_bytes());
            put_varint(out, value.map_or(NULL, |value| value.len() as i64));
            out.extend_from_slice(value.unwrap_or_default());
        });
        self.header_count.close(out, headers_start, headers);
        let length = out.len() - start;
        self.record_length.close(out, start, length);
    }

    /// `None` if no record was pushed: some clients fail on an empty batch.
    pub fn finish(self, leader_epoch: Epoch) -> Result<Option<Batch>, BatchTooLarge> {
        if self.out.len() > BATCH_MAX_BYTES {
            return Err(BatchTooLarge(self.out.len()));
        }
        Ok((self.count > 0).then(|| self.seal(leader_epoch)))
    }

    /// For a produce request. The records' offsets must count from zero. `producer` is its id, epoch and first sequence.
    pub fn finish_for(self, (id, epoch, first_sequence): (i64, i16, i32)) -> Result<Option<Batch>, BatchTooLarge> {
        Ok(self.finish(Epoch::UNKNOWN)?.map(|batch| {
            let mut bytes = Vec::from(batch.bytes);
            let mut fields = &mut bytes[PRODUCER_AT..];
            fields.put_i64(id);
            fields.put_i16(epoch);
            fields.put_i32(first_sequence);
            stamp(&mut bytes);
            Batch { bytes: bytes.into(), ..batch }
        }))
    }

    fn seal(mut self, leader_epoch: Epoch) -> Batch {
        let mut header = &mut self.out[..HEADER_BYTES];
        header.put_i64(self.first_offset.0);
        header.put_i32(0); // length
        header.put_i32(leader_epoch.0);
        header.put_i8(2); // format
        header.put_u32(0); // CRC
        header.put_i16(self.attributes);
        header.put_i32((self.last_offset - self.first_offset) as i32);
        header.put_i64(self.first_timestamp_ms);
        header.put_i64(self.max_timestamp_ms);
        header.put_i64(self.producer.0);
        header.put_i16(self.producer.1);
        header.put_i32(-1); // first sequence
        header.put_i32(self.count);
        stamp(&mut self.out);

        // Memory bounds count a batch by its size, so it must not hold much more.
        if self.out.capacity() - self.out.len() > self.out.len() / 8 {
            self.out = self.out.as_slice().to_vec();
        }
        Batch {
            bytes: self.out.into(),
            first_offset: self.first_offset,
            next_offset: self.last_offset + 1,
            is_marker: false,
            aborted_from: None,
        }
    }
}

/// Fills in a batch's length and its CRC.
pub(super) fn stamp(batch: &mut [u8]) {
    let (length, crc) = ((batch.len() - LENGTH_COUNTS_FROM) as i32, crc32c::crc32c(&batch[CRC_COVERS_FROM..]));
    batch[LENGTH_COUNTS_FROM - 4..LENGTH_COUNTS_FROM].copy_from_slice(&length.to_be_bytes());
    batch[CRC_AT..CRC_COVERS_FROM].copy_from_slice(&crc.to_be_bytes());
}

/// A varint that is known only once the bytes after it are written.
struct Prefix {
    width: usize,
}

impl Prefix {
    /// Leaves room, and returns where the bytes after it start.
    #[inline]
    fn open(&self, out: &mut Vec<u8>) -> usize {
        let start = out.len() + self.width;
        out.extend_from_slice(&[0; 10]);
        out.truncate(start);
        start
    }

    #[inline]
    fn close(&mut self, out: &mut Vec<u8>, start: usize, value: usize) {
        match (self.width, value) {
            (1, ..0x40) => out[start - 1] = (value << 1) as u8,
            (2, 0x40..0x2000) => {
                out[start - 2..start].copy_from_slice(&[(value << 1) as u8 | 0x80, (value >> 6) as u8])
            }
            _ => self.close_any(out, start, value),
        }
    }

    fn close_any(&mut self, out: &mut Vec<u8>, start: usize, value: usize) {
        let mut zigzag = (value as u64) << 1;
        let width = (zigzag | 1).ilog2() as usize / 7 + 1;
        let at = start - self.width;
        if width != self.width {
            out.splice(at..start, std::iter::repeat_n(0, width));
            self.width = width;
        }
        for byte in &mut out[at..at + width] {
            *byte = if zigzag < 0x80 { zigzag as u8 } else { zigzag as u8 | 0x80 };
            zigzag >>= 7;
        }
    }

    #[inline]
    fn put_nullable(&mut self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> bool) {
        let start = self.open(out);
        if write(out) {
            let length = out.len() - start;
            self.close(out, start, length);
        } else {
            out.truncate(start - self.width);
            out.push(NULL_VARINT);
        }
    }
}

#[inline]
fn put_varint(out: &mut Vec<u8>, value: i64) {
    put_unsigned_varint(out, ((value << 1) ^ (value >> 63)) as u64);
}

#[inline]
pub(crate) fn put_unsigned_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
