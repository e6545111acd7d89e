//! Message format 1, of Kafka 0.10, which clients such as kafka-go 0.2 speak whatever the broker offers.
//!
//! It has no headers. It is converted for each request, since few clients need it.

use bytes::{Buf, BufMut, Bytes};
use ids::{Epoch, Offset};
use kafka_protocol::records::RecordBatchDecoder;

use crate::records::batch::{APPEND_TIME, Batch, BatchWriter, CODEC_AT, FORMAT_AT, Record};
use crate::records::codec::{CODEC_ATTRIBUTES, Codec};

const FORMAT: u8 = 1;

/// The batch's records from `offset` on, as a message set.
pub(crate) fn from_batch(batch: Batch, offset: Offset) -> Option<Batch> {
    let batch = batch.decompressed().ok()?;
    let records = RecordBatchDecoder::decode(&mut batch.bytes.clone()).ok()?.records;
    let (mut out, mut message) = (Vec::new(), Vec::new());
    for record in records.iter().filter(|record| Offset(record.offset) >= offset) {
        message.clear();
        message.put_slice(&[FORMAT, batch.bytes[CODEC_AT] & APPEND_TIME as u8]);
        message.put_i64(record.timestamp);
        for bytes in [&record.key, &record.value] {
            message.put_i32(bytes.as_ref().map_or(-1, |bytes| bytes.len() as i32));
            message.put_slice(bytes.as_deref().unwrap_or_default());
        }
        out.put_i64(record.offset);
        out.put_i32(message.len() as i32 + 4);
        out.put_u32(crc32fast::hash(&message));
        out.put_slice(&message);
    }
    Some(batch.with_bytes(out))
}

pub(crate) fn is_message_set(bytes: &[u8]) -> bool {
    bytes.get(FORMAT_AT) == Some(&FORMAT)
}

/// A producer's message set as a record batch, or `None` if it is malformed or larger than `room_bytes`, from which
/// what is decompressed is taken.
pub(crate) fn to_batch(mut set: &[u8], room_bytes: &mut usize) -> Option<Bytes> {
    let (mut writer, mut offsets) = (BatchWriter::with_capacity(set.len()), 0..);
    let mut push = |message: &Message| {
        let is_plain = message.codec == 0;
        offsets.next().filter(|_| is_plain).map(|offset| writer.push(Offset(offset), message.timestamp_ms, message))
    };
    while !set.is_empty() {
        let message = Message::take(&mut set)?;
        let Some(codec) = Codec::with_code(message.codec) else {
            push(&message)?;
            continue;
        };
        let inner = codec.decompress_within(message.value?, room_bytes).ok()?;
        let mut inner = inner.as_slice();
        while !inner.is_empty() {
            push(&Message::take(&mut inner)?)?;
        }
    }
    Some(writer.finish(Epoch::default()).ok()??.bytes)
}

struct Message<'a> {
    codec: u8,
    timestamp_ms: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

impl<'a> Message<'a> {
    fn take(set: &mut &'a [u8]) -> Option<Self> {
        let _offset = set.try_get_i64().ok()?;
        let mut rest = take_nullable(set)??;
        if rest.try_get_u32().ok()? != crc32fast::hash(rest) || rest.try_get_u8().ok()? != FORMAT {
            return None;
        }
        let (codec, timestamp_ms) = (rest.try_get_u8().ok()? & CODEC_ATTRIBUTES, rest.try_get_i64().ok()?);
        let (key, value) = (take_nullable(&mut rest)?, take_nullable(&mut rest)?);
        // kafka-go sends 0 for a record without a time.
        let timestamp_ms = if timestamp_ms > 0 { timestamp_ms } else { -1 };
        rest.is_empty().then_some(Self { codec, timestamp_ms, key, value })
    }
}

fn take_nullable<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(bytes.try_get_i32().ok()?) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

impl Record for Message<'_> {
    fn key(&self, out: &mut Vec<u8>) -> bool {
        self.key.map(|key| out.put_slice(key)).is_some()
    }

    fn value(&self, out: &mut Vec<u8>) -> bool {
        self.value.map(|value| out.put_slice(value)).is_some()
    }

    fn headers(&self, _: impl FnMut(&str, Option<&[u8]>)) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(timestamps: std::ops::Range<i64>, value: &[u8]) -> Batch {
        let mut writer = BatchWriter::with_capacity(0);
        for (offset, timestamp_ms) in (0..).zip(timestamps) {
            writer.push(
                Offset(offset),
                timestamp_ms,
                &Message { codec: 0, timestamp_ms, key: None, value: Some(value) },
            );
        }
        writer.finish(Epoch::default()).unwrap().unwrap()
    }

    #[test]
    fn a_batch_in_any_codec_becomes_its_messages_from_the_offset_and_comes_back_unless_damaged() {
        for codec in Codec::ALL {
            let set = from_batch(batch(10..14, &[7; 100]).compressed(codec), Offset(1)).unwrap().bytes;
            assert_eq!(to_batch(&set, &mut 0), Some(batch(11..14, &[7; 100]).bytes));
            assert_eq!(to_batch(&set[..set.len() - 1], &mut 0), None);
            assert_eq!(to_batch(&[&set[..set.len() - 1], &[8]].concat(), &mut 0), None);
        }
    }

    #[test]
    fn a_compressed_message_is_unwrapped_within_the_room() {
        let (inner, mut value) = (from_batch(batch(10..13, b"v"), Offset::ZERO).unwrap().bytes, Vec::new());
        Codec::Gzip.compress(&inner, &mut value).unwrap();
        let mut wrapper = from_batch(batch(10..11, &value), Offset::ZERO).unwrap().bytes.to_vec();
        wrapper[FORMAT_AT + 1] = Codec::Gzip as u8;
        let crc = crc32fast::hash(&wrapper[FORMAT_AT..]);
        wrapper[FORMAT_AT - 4..FORMAT_AT].copy_from_slice(&crc.to_be_bytes());
        assert_eq!(to_batch(&wrapper, &mut inner.len()), Some(batch(10..13, b"v").bytes));
        assert_eq!(to_batch(&wrapper, &mut (inner.len() - 1)), None);
    }
}
