//! Reads the records of a batch of format 2, once they are decompressed.

/// The latest time that fits an `i64` of microseconds.
pub(crate) const TIMESTAMP_MAX_MS: i64 = i64::MAX / 1000;

pub struct ProducedRecord<'a> {
    /// Not negative, and small enough to be counted in microseconds.
    pub timestamp_ms: i64,
    /// From its batch's first offset.
    pub offset_delta: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    header_count: usize,
    headers: Reader<'a>,
}

impl<'a> ProducedRecord<'a> {
    /// One of the broker's own, with no headers.
    pub fn new(timestamp_ms: i64, key: &'a [u8], value: Option<&'a [u8]>) -> Self {
        Self { timestamp_ms, offset_delta: 0, key: Some(key), value, header_count: 0, headers: Reader(&[]) }
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> + use<'a> {
        let mut reader = self.headers;
        (0..self.header_count).map_while(move |_| reader.header())
    }

    pub(crate) fn has_whole_headers(&self) -> bool {
        let mut reader = self.headers;
        (0..self.header_count).all(|_| reader.header().is_some()) && reader.0.is_empty()
    }
}

/// Each method gives `None` for bytes that are malformed.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Its time is as its batch states it.
    pub fn record(&mut self, first_timestamp_ms: i64) -> Option<ProducedRecord<'a>> {
        let mut record = Reader(self.nullable()??);
        let _attributes = record.0.split_off_first()?;
        Some(ProducedRecord {
            timestamp_ms: first_timestamp_ms.saturating_add(record.varint()?),
            offset_delta: record.varint()?,
            key: record.nullable()?,
            value: record.nullable()?,
            header_count: usize::try_from(record.varint()?).ok()?,
            headers: record,
        })
    }

    fn varint(&mut self) -> Option<i64> {
        read_varint(&mut self.0)
    }

    fn nullable(&mut self) -> Option<Option<&'a [u8]>> {
        match usize::try_from(self.varint()?) {
            Ok(length) => self.0.split_off(..length).map(Some),
            Err(_) => Some(None),
        }
    }

    fn header(&mut self) -> Option<(&'a str, Option<&'a [u8]>)> {
        Some((str::from_utf8(self.nullable()??).ok()?, self.nullable()?))
    }
}

/// Takes a number in zigzag encoding, as Kafka's records and Avro have them, off the front of `bytes`.
#[inline]
pub fn read_varint(bytes: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}
