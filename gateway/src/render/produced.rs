//! Produced records as Arrow rows. The columns are part of the stored format, and what analysts see in Parquet.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use anyhow::Context;
use arrow_array::builder::{ArrayBuilder, BinaryBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{
    Array, ArrayRef, BinaryArray, ListArray, RecordBatch, StringArray, StructArray, TimestampMicrosecondArray,
    UInt64Array,
};
use arrow_buffer::OffsetBufferBuilder;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use tiered_storage::RowKey;
use wire::{ProducedBatch, ProducedRecord, Record};

const VERSION_KEY: &str = "logweir.produced.version";
const VERSION: &str = "1";
/// In the schema of records whose time the broker has set.
const APPEND_TIME_KEY: &str = "logweir.produced.append_time";
const UTC: &str = "UTC";

static HEADER_FIELDS: LazyLock<Fields> = LazyLock::new(|| {
    vec![Field::new("key", DataType::Utf8, false), Field::new("value", DataType::Binary, true)].into()
});
static HEADER: LazyLock<FieldRef> =
    LazyLock::new(|| Arc::new(Field::new_list_field(DataType::Struct(HEADER_FIELDS.clone()), false)));
static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let fields = vec![
        Field::new("timestamp", DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())), false),
        Field::new("sequence", DataType::UInt64, false),
        Field::new("key", DataType::Binary, true),
        Field::new("value", DataType::Binary, true),
        Field::new("headers", DataType::List(HEADER.clone()), false),
    ];
    Arc::new(Schema::new_with_metadata(fields, HashMap::from([(VERSION_KEY.to_owned(), VERSION.to_owned())])))
});

static APPEND_TIME_SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let metadata = SCHEMA.metadata().clone().into_iter().chain([(APPEND_TIME_KEY.to_owned(), true.to_string())]);
    Arc::new(Schema::new_with_metadata(SCHEMA.fields().clone(), metadata.collect::<HashMap<_, _>>()))
});

/// A batch's columns but for `sequence`, which is known only when its turn comes.
pub struct Columns {
    arrays: [ArrayRef; 4],
    has_append_time: bool,
}

impl Columns {
    pub fn new(batch: &ProducedBatch) -> Result<Self, ArrowError> {
        Self::of(batch.records(), batch.count, (batch.key_bytes, batch.value_bytes), batch.append_time_ms.is_some())
    }

    /// The sizes are what to make room for.
    pub fn of<'a>(
        records: impl Iterator<Item = ProducedRecord<'a>>,
        count: usize,
        (key_bytes, value_bytes): (usize, usize),
        has_append_time: bool,
    ) -> Result<Self, ArrowError> {
        let mut timestamps = Vec::with_capacity(count);
        let mut keys = BinaryBuilder::with_capacity(count, key_bytes);
        let mut values = BinaryBuilder::with_capacity(count, value_bytes);
        let mut names = StringBuilder::with_capacity(0, 0);
        let mut contents = BinaryBuilder::with_capacity(0, 0);
        let mut header_counts = OffsetBufferBuilder::new(count);
        for record in records {
            timestamps.push(record.timestamp_ms * 1000);
            keys.append_option(record.key);
            values.append_option(record.value);
            let before = names.len();
            for (name, content) in record.headers() {
                names.append_value(name);
                contents.append_option(content);
            }
            header_counts.push_length(names.len() - before);
        }
        let headers: Vec<ArrayRef> = vec![Arc::new(names.finish()), Arc::new(contents.finish())];
        let headers = Arc::new(StructArray::try_new(HEADER_FIELDS.clone(), headers, None)?);
        let arrays: [ArrayRef; 4] = [
            Arc::new(TimestampMicrosecondArray::from(timestamps).with_timezone(UTC)),
            Arc::new(keys.finish()),
            Arc::new(values.finish()),
            Arc::new(ListArray::try_new(HEADER.clone(), header_counts.finish(), headers, None)?),
        ];
        Ok(Self { arrays, has_append_time })
    }

    pub fn finish(self, sequence: u64) -> Result<RecordBatch, ArrowError> {
        let [timestamps, keys, values, headers] = self.arrays;
        let schema = if self.has_append_time { &APPEND_TIME_SCHEMA } else { &SCHEMA };
        let sequences = Arc::new(UInt64Array::from_value(sequence, timestamps.len()));
        RecordBatch::try_new(SchemaRef::clone(schema), vec![timestamps, sequences, keys, values, headers])
    }
}

pub fn is_produced(schema: &Schema) -> bool {
    schema.metadata().contains_key(VERSION_KEY)
}

pub fn has_append_time(schema: &Schema) -> bool {
    schema.metadata().contains_key(APPEND_TIME_KEY)
}

/// A stored batch, with its columns downcast.
pub struct Rows<'a> {
    timestamps: &'a TimestampMicrosecondArray,
    keys: &'a BinaryArray,
    values: &'a BinaryArray,
    headers: &'a ListArray,
    header_names: &'a StringArray,
    header_contents: &'a BinaryArray,
}

impl<'a> Rows<'a> {
    pub fn bind(batch: &'a RecordBatch) -> anyhow::Result<Self> {
        let bind = || {
            batch.schema_ref().metadata().get(VERSION_KEY).filter(|version| *version == VERSION)?;
            let headers = batch.column_by_name("headers")?.as_list_opt()?;
            let header = headers.values().as_struct_opt()?;
            Some(Self {
                timestamps: batch.column_by_name("timestamp")?.as_primitive_opt::<TimestampMicrosecondType>()?,
                keys: batch.column_by_name("key")?.as_binary_opt()?,
                values: batch.column_by_name("value")?.as_binary_opt()?,
                headers,
                header_names: header.column_by_name("key")?.as_string_opt()?,
                header_contents: header.column_by_name("value")?.as_binary_opt()?,
            })
        };
        bind().context("these produced records were stored by a later release of logweir; upgrade")
    }

    /// A row's time in milliseconds, and its record.
    pub fn record(&self, row: usize) -> (i64, impl Record) {
        (self.timestamps.value(row) / 1000, Row { rows: self, row })
    }
}

pub fn row_keys(batch: &RecordBatch) -> Result<Vec<RowKey>, String> {
    let Rows { keys, values, .. } = Rows::bind(batch).map_err(|error| error.to_string())?;
    Ok(keys.iter().zip(values).map(|(key, value)| (key.map(xxhash_rust::xxh3::xxh3_128), value.is_none())).collect())
}

struct Row<'a, 'b> {
    rows: &'a Rows<'b>,
    row: usize,
}

fn nullable(column: &BinaryArray, row: usize) -> Option<&[u8]> {
    column.is_valid(row).then(|| column.value(row))
}

impl Record for Row<'_, '_> {
    fn key(&self, out: &mut Vec<u8>) -> bool {
        nullable(self.rows.keys, self.row).map(|key| out.extend_from_slice(key)).is_some()
    }

    fn value(&self, out: &mut Vec<u8>) -> bool {
        nullable(self.rows.values, self.row).map(|value| out.extend_from_slice(value)).is_some()
    }

    fn headers(&self, mut each: impl FnMut(&str, Option<&[u8]>)) {
        let bounds = self.rows.headers.value_offsets();
        for header in bounds[self.row] as usize..bounds[self.row + 1] as usize {
            each(self.rows.header_names.value(header), nullable(self.rows.header_contents, header));
        }
    }
}
