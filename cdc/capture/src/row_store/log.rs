//! The row store's durable form: logs of keys and entries, which the journal commits with the changes and compacts.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, TimestampMicrosecondArray, UInt64Array};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef, TimeUnit};
use change::{ColumnBuilder, layout};

/// Names a log within its source. A number is never used again.
pub type LogId = u32;

const FORMAT_KEY: &str = "logweir.row_store";
const FORMAT: &str = "1";
const KEY: &str = "key";
/// Null where the key was removed.
const ENTRY: &str = "entry";

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let fields = vec![
        Field::new(layout::TIMESTAMP, DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), false),
        Field::new(layout::SEQUENCE, DataType::UInt64, false),
        Field::new(KEY, DataType::Binary, false),
        Field::new(ENTRY, DataType::Binary, true),
    ];
    Arc::new(Schema::new_with_metadata(fields, HashMap::from([(FORMAT_KEY.to_owned(), FORMAT.to_owned())])))
});

/// Each key of a batch with its entry. `None` if it is not a batch of such a log.
pub fn logged_entries(batch: &RecordBatch) -> Option<impl Iterator<Item = (u128, Option<&[u8]>)>> {
    batch.schema_ref().metadata().get(FORMAT_KEY).filter(|format| *format == FORMAT)?;
    let (keys, []) = key_bytes(batch)?.as_chunks() else { return None };
    let entries = batch.column_by_name(ENTRY)?.as_binary_opt::<i32>()?;
    (keys.len() == batch.num_rows()).then(|| keys.iter().map(|key| u128::from_le_bytes(*key)).zip(entries))
}

fn key_bytes(batch: &RecordBatch) -> Option<&[u8]> {
    let keys = batch.column_by_name(KEY)?.as_binary_opt::<i32>()?;
    let offsets = keys.value_offsets();
    keys.value_data().get(*offsets.first()? as usize..*offsets.last()? as usize)
}

/// What the next step adds to the logs.
#[derive(Default)]
pub(super) struct Unlogged {
    columns: BTreeMap<LogId, [ColumnBuilder; 2]>,
    pub size_bytes: usize,
}

impl Unlogged {
    pub fn push(&mut self, log: LogId, key: u128, entry: Option<&[u8]>) {
        let new = || [(); 2].map(|()| ColumnBuilder::new(DataType::Binary));
        let [keys, entries] = self.columns.entry(log).or_insert_with(new);
        keys.push_bytes(&key.to_le_bytes());
        match entry {
            Some(entry) => entries.push_bytes(entry),
            None => entries.push_null(),
        }
        self.size_bytes += size_of::<u128>() + entry.map_or(0, <[u8]>::len);
    }

    pub fn take(&mut self, now_us: i64, sequence: u64) -> Result<Vec<(LogId, RecordBatch)>, ArrowError> {
        let batch = |(log, [mut keys, mut entries]): (LogId, [ColumnBuilder; 2])| {
            let keys = keys.finish()?;
            let times = TimestampMicrosecondArray::from_value(now_us, keys.len()).with_timezone("UTC");
            let sequences = UInt64Array::from_value(sequence, keys.len());
            let columns = vec![Arc::new(times) as _, Arc::new(sequences) as _, keys, entries.finish()?];
            Ok((log, RecordBatch::try_new(SCHEMA.clone(), columns)?))
        };
        std::mem::take(self).columns.into_iter().map(batch).collect()
    }
}
