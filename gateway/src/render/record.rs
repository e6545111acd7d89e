//! Single records as a consumer gets them, for HTTP and for comparing.

use anyhow::Context;
use arrow_array::RecordBatch;
use wire::{ProducedRecord, Record};

use super::batches::{Renderers, Row};
use super::produced;
use crate::registry::framing::Side;

#[derive(Hash)]
pub struct RenderedRecord {
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl RenderedRecord {
    /// Its key and its value, where they are not null.
    pub fn sides(&self) -> [Option<Side<'_>>; 2] {
        let headers = self.headers.iter().map(|(name, content)| (name.as_str(), content.as_deref()));
        Side::both(self.key.as_deref(), self.value.as_deref(), headers)
    }

    /// `row` is one of the batch's, which holds changes or produced records.
    pub fn at(batch: &RecordBatch, row: usize, renderers: &Renderers) -> anyhow::Result<Self> {
        let mut found = None;
        Self::each(batch, row, renderers, |record| found.replace(record).is_some())?;
        found.context("the batch has no such row")
    }

    /// Gives `take` one row after another, for as long as that returns true.
    pub fn each(
        batch: &RecordBatch,
        first_row: usize,
        renderers: &Renderers,
        mut take: impl FnMut(Self) -> bool,
    ) -> anyhow::Result<()> {
        let mut all = first_row..batch.num_rows();
        if produced::is_produced(batch.schema_ref()) {
            let rows = produced::Rows::bind(batch)?;
            all.map(|row| rows.record(row)).all(|(timestamp_ms, record)| take(Self::copy(timestamp_ms, &record)));
        } else {
            let renderer = renderers.compile(batch.schema_ref())?;
            let rows = renderer.bind(batch)?;
            all.all(|row| take(Self::copy(rows.timestamp_ms(row), &Row { rows: &rows, row })));
        }
        Ok(())
    }

    pub fn of_fetched(record: &ProducedRecord<'_>) -> Self {
        let headers = record.headers().map(|(name, value)| (name.to_owned(), value.map(<[u8]>::to_vec))).collect();
        Self {
            timestamp_ms: record.timestamp_ms,
            key: record.key.map(<[u8]>::to_vec),
            value: record.value.map(<[u8]>::to_vec),
            headers,
        }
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

impl Record for RenderedRecord {
    fn key(&self, out: &mut Vec<u8>) -> bool {
        self.key.as_ref().map(|key| out.extend_from_slice(key)).is_some()
    }

    fn value(&self, out: &mut Vec<u8>) -> bool {
        self.value.as_ref().map(|value| out.extend_from_slice(value)).is_some()
    }

    fn headers(&self, mut each: impl FnMut(&str, Option<&[u8]>)) {
        self.headers.iter().for_each(|(name, value)| each(name, value.as_deref()));
    }
}
