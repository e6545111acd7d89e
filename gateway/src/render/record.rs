//! Single records as a consumer gets them, for showing over HTTP.

use arrow_array::RecordBatch;
use wire::Record;

use super::batches::{Renderers, Row};
use super::produced;

pub struct RenderedRecord {
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl RenderedRecord {
    /// `row` is one of the batch's, which holds changes or produced records.
    pub fn at(batch: &RecordBatch, row: usize, renderers: &Renderers) -> anyhow::Result<Self> {
        if produced::is_produced(batch.schema_ref()) {
            let rows = produced::Rows::bind(batch)?;
            let (timestamp_ms, record) = rows.record(row);
            return Ok(Self::copy(timestamp_ms, &record));
        }
        let renderer = renderers.compile(batch.schema_ref())?;
        let rows = renderer.bind(batch)?;
        Ok(Self::copy(rows.timestamp_ms(row), &Row { rows: &rows, row }))
    }

    fn copy(timestamp_ms: i64, record: &impl Record) -> Self {
        let mut key = Vec::new();
        let mut value = Vec::new();
        let mut headers = Vec::new();
        record.headers(|name, value| headers.push((name.to_owned(), value.map(<[u8]>::to_vec))));
        let key = record.key(&mut key).then_some(key);
        let value = record.value(&mut value).then_some(value);
        Self { timestamp_ms, key, value, headers }
    }
}
