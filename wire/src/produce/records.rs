//! Reads the record batch that a producer sent.
//!
//! The invariant: a [`ProducedBatch`] has been walked to its end once, so reading its records again cannot fail, and
//! its counts are those of bytes that exist, not of bytes that were claimed.

use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;

use super::{Producer, Settings, TopicError};
use crate::clock;
use crate::records::batch::{
    CODEC_AT, CONTROL, CRC_COVERS_FROM, FORMAT_AT, HEADER_BYTES, LENGTH_COUNTS_FROM, PRODUCER_AT, TRANSACTIONAL,
};
use crate::records::codec::{CODEC_ATTRIBUTES, Codec, CodecError};
use crate::records::reader::{ProducedRecord, Reader, TIMESTAMP_MAX_MS};
use crate::transaction::ProducerIdentity;

/// With more records at fault than this, the refusal is of the batch as a whole.
const NAMED_RECORDS_MAX: usize = 1000;

#[derive(Debug, Default)]
pub struct ProducedBatch {
    /// `None` if the producer is not idempotent.
    pub producer: Option<Producer>,
    pub is_transactional: bool,
    pub count: usize,
    pub key_bytes: usize,
    pub value_bytes: usize,
    /// How far its records' times are in the future. Kafka would keep them that much longer.
    pub lead: Duration,
    /// The time of every record, in a topic that does not keep its producers' times.
    pub append_time_ms: Option<i64>,
    received_ms: i64,
    first_timestamp_ms: i64,
    records: Bytes,
}

fn invalid(message: &'static str) -> TopicError {
    TopicError::new(ResponseError::InvalidRecord, message)
}

impl ProducedBatch {
    /// Whether reading `bytes` means decompressing them.
    pub(crate) fn is_compressed(bytes: &[u8]) -> bool {
        bytes.get(CODEC_AT).is_some_and(|attributes| attributes & CODEC_ATTRIBUTES != 0)
    }

    /// Of a batch that says it is in a transaction. Nothing else of it is checked.
    pub(crate) fn transactional_producer(bytes: &[u8]) -> Option<ProducerIdentity> {
        let header = bytes
            .get(..HEADER_BYTES)
            .filter(|header| header[FORMAT_AT] == 2 && i16::from(header[CODEC_AT]) & TRANSACTIONAL != 0)?;
        let mut producer = &header[PRODUCER_AT..];
        Some(ProducerIdentity { id: producer.get_i64(), epoch: producer.get_i16() })
    }

    /// What is decompressed is taken from `room_bytes`.
    pub(crate) fn read(bytes: &Bytes, settings: &Settings, room_bytes: &mut usize) -> Result<Self, TopicError> {
        let mut header = check_frame(bytes, settings)?;
        let (attributes, _last_offset_delta) = (header.get_i16(), header.get_i32());
        let (first_timestamp_ms, _max_timestamp_ms) = (header.get_i64(), header.get_i64());
        let id = header.get_i64();
        let epoch = header.get_i16();
        let first_sequence = header.get_i32();
        let records = header.get_i32();
        let is_transactional = attributes & TRANSACTIONAL != 0;
        if attributes & CONTROL != 0 || (is_transactional && id < 0) {
            return Err(invalid("The batch is a marker, or is in a transaction and has no producer id."));
        }
        if records <= 0 || (id >= 0 && (epoch < 0 || first_sequence < 0)) {
            return Err(invalid("The batch has no records, or a negative epoch or sequence."));
        }
        let received_ms = clock::unix_ms();
        let mut batch = Self {
            producer: (id >= 0).then_some(Producer { id, epoch, first_sequence, records }),
            is_transactional,
            count: records as usize,
            append_time_ms: settings.uses_append_time().then_some(received_ms),
            received_ms,
            first_timestamp_ms,
            records: decompress(bytes.slice(HEADER_BYTES..), attributes as u8 & CODEC_ATTRIBUTES, room_bytes)?,
            ..Self::default()
        };
        (batch.key_bytes, batch.value_bytes, batch.lead) = batch.walk(settings)?;
        Ok(batch)
    }

    /// For a batch that the broker itself writes to a topic, whatever its size.
    pub fn of_own(bytes: &Bytes) -> Result<Self, TopicError> {
        let given = [("max.message.bytes".to_owned(), i32::MAX.to_string())].into();
        Self::read(bytes, &Settings::of(given), &mut 0)
    }

    pub fn records(&self) -> impl Iterator<Item = ProducedRecord<'_>> {
        let mut reader = Reader(&self.records);
        std::iter::from_fn(move || self.next_record(&mut reader))
    }

    /// Checks every record, and returns the bytes of their keys and of their values, and the lead.
    fn walk(&self, settings: &Settings) -> Result<(usize, usize, Duration), TopicError> {
        let malformed = || invalid("The batch's records are malformed, or not as many as it states.");
        let (before_ms, after_ms) = settings.timestamp_leeway_ms();
        let times = self.received_ms.saturating_sub(before_ms)
            ..=self.received_ms.saturating_add(after_ms).min(TIMESTAMP_MAX_MS);
        let needs_keys = settings.tombstone_age().is_some();
        let mut reader = Reader(&self.records);
        let mut key_bytes = 0;
        let mut value_bytes = 0;
        let (trusted_lead_ms, mut lead_ms) = (settings.trusted_lead_ms(), 0);
        let mut refusal = None;
        for place in 0..self.count {
            let record =
                self.next_record(&mut reader).filter(ProducedRecord::has_whole_headers).ok_or_else(malformed)?;
            let lacks_key = needs_keys && record.key.is_none();
            if lacks_key || !times.contains(&record.timestamp_ms) {
                let refusal = refusal.get_or_insert_with(|| match lacks_key {
                    true => invalid("A compacted topic takes no record without a key."),
                    false => TopicError::new(
                        ResponseError::InvalidTimestamp,
                        format!("The timestamp {} is outside {times:?}.", record.timestamp_ms),
                    ),
                });
                refusal.records.push(place as i32);
                if refusal.records.len() > NAMED_RECORDS_MAX {
                    refusal.records.clear();
                    break;
                }
            }
            let ahead_ms = record.timestamp_ms.saturating_sub(self.received_ms);
            if ahead_ms <= trusted_lead_ms {
                lead_ms = ahead_ms.max(lead_ms);
            }
            key_bytes += record.key.map_or(0, <[u8]>::len);
            value_bytes += record.value.map_or(0, <[u8]>::len);
        }
        refusal.map_or(Ok(()), Err)?;
        let lead = Duration::from_millis(lead_ms.cast_unsigned());
        if reader.0.is_empty() { Ok((key_bytes, value_bytes, lead)) } else { Err(malformed()) }
    }

    fn next_record<'a>(&self, reader: &mut Reader<'a>) -> Option<ProducedRecord<'a>> {
        let mut record = reader.record(self.first_timestamp_ms)?;
        let stated_ms = Some(record.timestamp_ms).filter(|ms| *ms >= 0);
        record.timestamp_ms = self.append_time_ms.or(stated_ms).unwrap_or(self.received_ms);
        Some(record)
    }
}

/// Checks a batch's format, length and checksum, and returns the part of its header that the checksum covers.
fn check_frame<'a>(bytes: &'a [u8], settings: &Settings) -> Result<&'a [u8], TopicError> {
    if bytes.get(FORMAT_AT).is_some_and(|format| *format != 2) {
        let message = "Only the record format of Kafka 0.11 and later is accepted: raise the client's version.";
        return Err(TopicError::new(ResponseError::UnsupportedForMessageFormat, message));
    }
    let mut header = bytes.get(..HEADER_BYTES).ok_or_else(|| invalid("The record batch is cut short."))?;
    let (_first_offset, length, _leader_epoch) = (header.get_i64(), header.get_u32(), header.get_i32());
    let (_format, crc) = (header.get_i8(), header.get_u32());
    if length as usize != bytes.len() - LENGTH_COUNTS_FROM {
        return Err(invalid("A partition takes exactly one whole record batch in a request."));
    }
    let max_bytes = settings.batch_max_bytes();
    if bytes.len() > max_bytes {
        let message = format!("The batch has {} bytes, and the topic's max.message.bytes is {max_bytes}.", bytes.len());
        return Err(TopicError::new(ResponseError::MessageTooLarge, message));
    }
    if crc != crc32c::crc32c(&bytes[CRC_COVERS_FROM..]) {
        return Err(TopicError::new(ResponseError::CorruptMessage, "The batch does not match its checksum."));
    }
    Ok(header)
}

fn decompress(records: Bytes, code: u8, room_bytes: &mut usize) -> Result<Bytes, TopicError> {
    if code == 0 {
        return Ok(records);
    }
    let codec = Codec::with_code(code).ok_or(ResponseError::UnsupportedCompressionType)?;
    match codec.decompress_within(&records, room_bytes) {
        Ok(plain) => Ok(plain.into()),
        Err(error @ CodecError::TooLarge(_)) => Err(TopicError::new(ResponseError::MessageTooLarge, error.to_string())),
        Err(error @ CodecError::Corrupt(_)) => Err(TopicError::new(ResponseError::InvalidRecord, error.to_string())),
    }
}
