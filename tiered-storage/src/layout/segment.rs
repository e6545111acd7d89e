//! A segment: consecutive rows of one partition inside a commit, as zstd-compressed Arrow IPC messages.
//!
//! The schema message is left out and kept once in the index, because it is often larger than the rows.

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::MetadataVersion;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_schema::Schema;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result};

/// Commits are on the path that limits throughput, and segments are short-lived.
const ZSTD_LEVEL: i32 = 1;
/// Enough for every Arrow type, and a quarter of the default's padding.
const ALIGNMENT_BYTES: usize = 16;

/// The hash of a schema's IPC message, metadata included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct SchemaId(u64);

impl SchemaId {
    pub fn of(message: &[u8]) -> Self {
        Self(xxh3_64(message))
    }

    pub fn of_schema(schema: &Schema) -> Result<Self> {
        Ok(Self::of(stream(Vec::new(), schema)?.get_ref()))
    }
}

pub(crate) struct Encoded {
    pub schema_id: SchemaId,
    pub schema: Bytes,
    pub rows: Bytes,
    /// The size of `rows` before compression.
    pub decoded_bytes: u64,
}

pub(crate) struct Encoder {
    compressor: zstd::bulk::Compressor<'static>,
    messages: Vec<u8>,
    compressed: Vec<u8>,
}

impl Encoder {
    pub fn new() -> Result<Self> {
        let compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL).map_err(Error::codec)?;
        Ok(Self { compressor, messages: Vec::new(), compressed: Vec::new() })
    }

    pub fn encode(&mut self, batch: &RecordBatch) -> Result<Encoded> {
        self.messages.clear();
        let mut writer = stream(&mut self.messages, batch.schema_ref())?;
        let schema = Bytes::copy_from_slice(writer.get_ref());
        writer.get_mut().clear();
        writer.write(batch).map_err(Error::codec)?;
        self.compressed.clear();
        self.compressed.reserve(zstd::zstd_safe::compress_bound(self.messages.len()));
        self.compressor.compress_to_buffer(&self.messages, &mut self.compressed).map_err(Error::codec)?;
        let (rows, decoded_bytes) = (Bytes::copy_from_slice(&self.compressed), self.messages.len() as u64);
        Ok(Encoded { schema_id: SchemaId::of(&schema), schema, rows, decoded_bytes })
    }
}

/// Writes the schema message.
pub(crate) fn stream<W: std::io::Write>(output: W, schema: &Schema) -> Result<StreamWriter<W>> {
    let options = IpcWriteOptions::try_new(ALIGNMENT_BYTES, false, MetadataVersion::V5).map_err(Error::codec)?;
    StreamWriter::try_new_with_options(output, schema, options).map_err(Error::codec)
}

/// The caller has checked `rows` against its checksum.
pub(crate) fn decode(schema: &Bytes, rows: &[u8], decoded_bytes: u64) -> Result<RecordBatch> {
    let messages = zstd::bulk::decompress(rows, decoded_bytes as usize).map_err(Error::codec)?;
    let mut decoder = StreamDecoder::new();
    decoder.decode(&mut Buffer::from(schema.clone())).map_err(Error::codec)?;
    let batch = decoder.decode(&mut Buffer::from_vec(messages)).map_err(Error::codec)?;
    batch.ok_or_else(|| Error::codec("a segment holds no batch"))
}
