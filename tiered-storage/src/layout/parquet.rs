//! A Parquet file of consecutive records of one partition under one schema, with `offset` as its first column.
//!
//! Every byte is under a checksum: the index holds the footer's, and the footer holds those of the row groups. So a
//! reader fetches the footer and one row group, and never decodes anything that was altered.

use std::io::Cursor;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, StructArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use bytes::Bytes;
use object_store::path::Path;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::{KeyValue, ParquetMetaDataReader, SortingColumn};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion};
use parquet::file::reader::{ChunkReader, Length};
use serde::{Deserialize, Serialize};

use super::filter::Ops;
use super::segment::SchemaId;
use super::{FORMAT_VERSION, Span};
use crate::block::{Block, Extent, Offsets, value_bytes};
use crate::{Error, Result};

const VERSION_KEY: &str = "logweir.storage.version";
const ROW_GROUPS_KEY: &str = "logweir.storage.row_groups";
/// Marks a boolean column that stands for a struct without fields, which Parquet cannot hold.
const EMPTY_STRUCT_KEY: &str = "logweir.storage.empty_struct";
/// The footer's length and the magic number.
const TRAILER_BYTES: usize = 8;
/// Columns of mostly distinct values give up on their dictionary early.
const DICTIONARY_MAX_BYTES: usize = 32 << 10;
/// A row above this size gets a file of its own, which is written with the fewest copies of it.
pub(crate) const LARGE_ROW_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct RowGroup {
    pub extent: Extent,
    pub rows: u64,
    pub span: Span,
    pub decoded_bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ops: Option<Ops>,
}

/// What the index holds of a file. The field names are part of the stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileEntry {
    /// Within the partition's folder.
    pub name: String,
    pub extent: Extent,
    pub rows: u64,
    pub schema: SchemaId,
    /// The end of the file. It holds the checksums of everything before it.
    pub footer: Span,
    pub decoded_bytes: u64,
}

impl FileEntry {
    pub fn path(&self, folder: &Path) -> Path {
        folder.clone().join(self.name.as_str())
    }

    pub fn is_one_large_row(&self) -> bool {
        self.rows == 1 && self.decoded_bytes > LARGE_ROW_BYTES
    }

    pub fn stored_bytes(&self) -> u64 {
        self.footer.range().end
    }
}

/// Builds one file in memory.
pub(crate) struct FileWriter {
    writer: ArrowWriter<Vec<u8>>,
    schema: SchemaRef,
    file_schema: SchemaRef,
    pub schema_id: SchemaId,
    row_group_max_bytes: u64,
    groups: Vec<RowGroup>,
    /// The bytes of each, apart: one growing buffer would at times take twice the file's size.
    parts: Vec<Bytes>,
    /// The row group being written. Its span is not yet known.
    open: Option<RowGroup>,
}

impl FileWriter {
    pub fn new(schema: SchemaRef, schema_id: SchemaId, row_group_max_bytes: u64) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_dictionary_page_size_limit(DICTIONARY_MAX_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk);
        Self::with(properties, schema, schema_id, row_group_max_bytes)
    }

    /// Statistics, a dictionary and pages of version 1 would each copy the row's values. With no limit on a page, it is
    /// compressed only in `finish`, by when the caller has dropped the row.
    pub fn for_large_row(schema: SchemaRef, schema_id: SchemaId) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_statistics_enabled(EnabledStatistics::None)
            .set_dictionary_enabled(false)
            .set_writer_version(WriterVersion::PARQUET_2_0)
            .set_encoding(Encoding::PLAIN)
            .set_data_page_size_limit(i32::MAX as usize);
        Self::with(properties, schema, schema_id, u64::MAX)
    }

    fn with(
        properties: WriterPropertiesBuilder,
        schema: SchemaRef,
        schema_id: SchemaId,
        row_group_max_bytes: u64,
    ) -> Result<Self> {
        let by_offset = SortingColumn { column_idx: 0, descending: false, nulls_first: false };
        let mut properties = properties
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_max_row_group_row_count(None)
            .set_offset_index_disabled(true)
            .set_sorting_columns(Some(vec![by_offset]));
        for rising in ["offset", "timestamp", "sequence"] {
            properties = properties
                .set_column_dictionary_enabled(rising.into(), false)
                .set_column_encoding(rising.into(), Encoding::DELTA_BINARY_PACKED);
        }
        let offset = Arc::new(Field::new("offset", DataType::Int64, false));
        let fields: Fields = std::iter::once(offset).chain(schema.fields().iter().map(storable_field)).collect();
        let file_schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        let writer = ArrowWriter::try_new(Vec::new(), Arc::clone(&file_schema), Some(properties.build()));
        let writer = writer.map_err(Error::codec)?;
        Ok(Self {
            writer,
            schema,
            file_schema,
            schema_id,
            row_group_max_bytes,
            groups: Vec::new(),
            parts: Vec::new(),
            open: None,
        })
    }

    /// The size of the finished row groups: stored, and decoded.
    pub fn bytes(&self) -> (u64, u64) {
        (self.writer.bytes_written() as u64, self.groups.iter().map(|group| group.decoded_bytes).sum())
    }

    pub fn write(&mut self, block: &Block) -> Result<()> {
        let extent = block.extent()?;
        let rows = block.batch.num_rows();
        let decoded_bytes = value_bytes(&block.batch);
        if self.open.is_some_and(|open| open.decoded_bytes + decoded_bytes > self.row_group_max_bytes) {
            self.end_row_group()?;
        }
        let offsets: ArrayRef = Arc::new(Int64Array::from_iter_values((0..rows).map(|row| block.offset(row).0)));
        let columns = std::iter::once(offsets).chain(block.batch.columns().iter().map(storable_column)).collect();
        let batch = RecordBatch::try_new(Arc::clone(&self.file_schema), columns).map_err(Error::codec)?;
        self.writer.write(&batch).map_err(Error::codec)?;

        let ops = Ops::of(&block.batch);
        let open = self.open.get_or_insert(RowGroup { extent, rows: 0, span: Span::of(0, &[]), decoded_bytes: 0, ops });
        open.ops = open.ops.zip(ops).map(|(earlier, later)| earlier.then(later));
        open.extent = open.extent.then(extent);
        open.rows += rows as u64;
        open.decoded_bytes += decoded_bytes;
        Ok(())
    }

    fn end_row_group(&mut self) -> Result<()> {
        let Some(group) = self.open.take() else { return Ok(()) };
        self.writer.flush().map_err(Error::codec)?;
        self.writer.sync().map_err(Error::codec)?;
        let mut part = std::mem::take(self.writer.inner_mut());
        part.shrink_to_fit();
        self.groups.push(RowGroup { span: after(&self.groups, &part), ..group });
        self.parts.push(part.into());
        Ok(())
    }

    /// The file's entry in the index and its bytes, or `None` if it has no rows.
    pub fn finish(mut self, name: impl FnOnce(&Extent) -> String) -> Result<Option<(FileEntry, Vec<Bytes>)>> {
        self.end_row_group()?;
        let Some(extent) = self.groups.iter().map(|group| group.extent).reduce(Extent::then) else { return Ok(None) };
        let groups = serde_json::to_string(&self.groups).map_err(Error::codec)?;
        self.writer.append_key_value_metadata(KeyValue::new(VERSION_KEY.to_owned(), FORMAT_VERSION.to_string()));
        self.writer.append_key_value_metadata(KeyValue::new(ROW_GROUPS_KEY.to_owned(), groups));
        let decoded_bytes = self.bytes().1;
        let footer = Bytes::from(self.writer.into_inner().map_err(Error::codec)?);
        let entry = FileEntry {
            name: name(&extent),
            extent,
            rows: self.groups.iter().map(|group| group.rows).sum(),
            schema: self.schema_id,
            footer: after(&self.groups, &footer),
            decoded_bytes,
        };
        // The file is about to become the only copy.
        if Footer::decode(&entry.name, &footer)?.schema != self.schema {
            return Err(Error::codec(format!("Parquet does not keep the schema {}", self.schema)));
        }
        self.parts.push(footer);
        Ok(Some((entry, self.parts)))
    }
}

/// The span of bytes that follow the row groups.
fn after(groups: &[RowGroup], bytes: &[u8]) -> Span {
    Span::of(groups.last().map_or(0, |group| group.span.range().end), bytes)
}

fn is_empty_struct(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(fields) if fields.is_empty())
}

fn storable_field(field: &FieldRef) -> FieldRef {
    if !is_empty_struct(field.data_type()) {
        return Arc::clone(field);
    }
    let marked = field.metadata().clone().with(EMPTY_STRUCT_KEY, "true");
    Arc::new(field.as_ref().clone().with_data_type(DataType::Boolean).with_metadata(marked))
}

fn storable_column(column: &ArrayRef) -> ArrayRef {
    if !is_empty_struct(column.data_type()) {
        return Arc::clone(column);
    }
    Arc::new(BooleanArray::new(BooleanBuffer::new_set(column.len()), column.nulls().cloned()))
}

fn original_field(field: &FieldRef) -> FieldRef {
    let mut metadata = field.metadata().clone();
    if metadata.remove(EMPTY_STRUCT_KEY).is_none() {
        return Arc::clone(field);
    }
    Arc::new(field.as_ref().clone().with_data_type(DataType::Struct(Fields::empty())).with_metadata(metadata))
}

fn original_column((field, column): (&FieldRef, &ArrayRef)) -> ArrayRef {
    if !is_empty_struct(field.data_type()) {
        return Arc::clone(column);
    }
    Arc::new(StructArray::new_empty_fields(column.len(), column.nulls().cloned()))
}

pub(crate) struct Footer {
    pub(super) metadata: ArrowReaderMetadata,
    /// That of the batches that were appended.
    pub schema: SchemaRef,
    pub groups: Vec<RowGroup>,
}

impl Footer {
    /// The caller has checked `bytes` against their checksum.
    pub fn decode(object: &str, bytes: &[u8]) -> Result<Self> {
        let thrift = bytes.get(..bytes.len().saturating_sub(TRAILER_BYTES)).unwrap_or_default();
        let metadata = ParquetMetaDataReader::decode_metadata(thrift).map_err(|error| Error::damaged(object, error))?;
        let metadata = ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new());
        let metadata = metadata.map_err(|error| Error::damaged(object, error))?;

        let mut original = metadata.schema().metadata().clone();
        let version = original.remove(VERSION_KEY).and_then(|version| version.parse().ok());
        if let Some(version) = version.filter(|&version| version > FORMAT_VERSION) {
            return Err(Error::NewerFormat { object: object.to_owned(), version });
        }
        let groups = serde_json::from_str(&original.remove(ROW_GROUPS_KEY).unwrap_or_default());
        let groups = groups.map_err(|error| Error::damaged(object, error))?;
        let fields: Fields = metadata.schema().fields().iter().skip(1).map(original_field).collect();
        Ok(Self { schema: Arc::new(Schema::new_with_metadata(fields, original)), metadata, groups })
    }

    pub fn memory_bytes(&self) -> u64 {
        // Parquet's account leaves out the Arrow schemas and the levels of their fields, which take about as much.
        (2 * self.metadata.metadata().memory_size() + size_of_val(self.groups.as_slice())) as u64
    }

    /// The caller has checked `bytes` against the row group's checksum.
    pub fn decode_row_group(&self, number: usize, bytes: Bytes) -> Result<Block> {
        self.block(number, &self.decode_with(number, bytes, |reader| reader)?, self.group(number)?.rows as usize)
    }

    fn group(&self, number: usize) -> Result<&RowGroup> {
        self.groups.get(number).ok_or_else(|| Error::codec("there is no such row group"))
    }

    /// The file's own columns of a row group, or those of them and of its rows that `narrow` leaves.
    pub(super) fn decode_with(
        &self,
        number: usize,
        bytes: Bytes,
        narrow: impl FnOnce(Reader) -> Reader,
    ) -> Result<RecordBatch> {
        let group = self.group(number)?;
        let reader = Reader::new_with_metadata(Window { start: group.span.start, bytes }, self.metadata.clone());
        let reader = narrow(reader.with_row_groups(vec![number]).with_batch_size(group.rows as usize)).build();
        reader.map_err(Error::codec)?.next().ok_or_else(mismatch)?.map_err(Error::codec)
    }

    /// `batch` has all the file's columns, and should have this many rows of the row group.
    pub(super) fn block(&self, number: usize, batch: &RecordBatch, rows: usize) -> Result<Block> {
        let columns = batch.columns().split_first().filter(|_| batch.num_rows() == rows);
        let columns = columns.and_then(|(offsets, rest)| Some((offsets.as_primitive_opt::<Int64Type>()?, rest)));
        let ((offsets, columns), extent) = (columns.ok_or_else(mismatch)?, self.group(number)?.extent);

        let dense = extent.end - extent.first == rows as i64;
        let offsets = if dense { Offsets::Dense(extent.first) } else { Offsets::Sparse(offsets.values().clone()) };
        let columns = self.schema.fields().iter().zip(columns).map(original_column).collect();
        Ok(Block::new(RecordBatch::try_new(Arc::clone(&self.schema), columns).map_err(Error::codec)?, offsets))
    }
}

fn mismatch() -> Error {
    Error::codec("a row group does not match its footer")
}

type Reader = ParquetRecordBatchReaderBuilder<Window>;

/// One row group's bytes, addressed as they are in the file.
pub(super) struct Window {
    start: u64,
    bytes: Bytes,
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Window {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let inside = start.checked_sub(self.start).and_then(|at| self.bytes.get(at as usize..)?.get(..length));
        let inside = inside.ok_or_else(|| ParquetError::EOF("a page lies outside its row group".to_owned()))?;
        Ok(self.bytes.slice_ref(inside))
    }
}
