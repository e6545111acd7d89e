//! Gives each change the partition that Kafka's default partitioner would give its key.

use std::collections::BTreeMap;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_schema::SchemaRef;
use arrow_select::take::take_record_batch;
use change::layout;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use super::cache::SchemaCache;
use crate::error::{Error, Result, malformed};
use crate::format::spec::{RenderSpec, Shape};
use crate::format::{Converter, FormatOptions, MissingMode, Renderer};

/// Splits the batches of one topic.
pub struct Partitioner {
    key_encoding: String,
    count: u32,
    renderers: Mutex<SchemaCache<Renderer>>,
}

/// The options that a key's bytes depend on, as JSON.
pub(super) fn key_encoding(format: &FormatOptions) -> String {
    let of_keys = FormatOptions {
        value: format.key.unwrap_or(format.value),
        key: None,
        schema_id: format.key_id_place(),
        key_schema_id: None,
        numeric_decimals: false,
        null_snapshot: false,
        missing_values: MissingMode::default(),
        unavailable: None,
        ..format.clone()
    };
    // Options are plain data, which always has a JSON form.
    serde_json::to_string(&of_keys).unwrap_or_default()
}

impl Partitioner {
    /// `key_encoding` is what the router gave when the topic was created.
    pub fn new(key_encoding: impl Into<String>, count: u32) -> Self {
        Self { key_encoding: key_encoding.into(), count, renderers: Mutex::default() }
    }

    /// A truncate goes to every partition. Other records without a key go to the first, which keeps their order.
    pub fn split(&self, batch: RecordBatch) -> Result<Vec<(u32, RecordBatch)>> {
        if self.count <= 1 {
            return Ok(vec![(0, batch)]);
        }
        let mut renderers = self.renderers.lock();
        let rows = renderers.get(batch.schema_ref(), || self.compile(batch.schema_ref()))?.bind(&batch)?;
        let mut members = BTreeMap::<u32, Vec<u32>>::new();
        let mut key = Vec::new();
        for (row, index) in (0..batch.num_rows()).zip(0..) {
            key.clear();
            let partition = match rows.partition(row) {
                Some(named) => self.existing(named)?,
                None if rows.key(row, &mut key) => (murmur2(&key) & 0x7fff_ffff) % self.count,
                None => 0,
            };
            let last = if rows.is_truncate(row) { self.count - 1 } else { partition };
            (partition..=last).for_each(|partition| members.entry(partition).or_default().push(index));
        }
        members.into_iter().map(|(partition, rows)| Ok((partition, select(&batch, rows)?))).collect()
    }

    fn compile(&self, schema: &SchemaRef) -> Result<Renderer> {
        let format = serde_json::from_str(&self.key_encoding).map_err(malformed)?;
        let mut spec = RenderSpec { format, ..RenderSpec::read(schema)? };
        spec.schema_ids.key = spec.schema_ids.hashed_key.or(spec.schema_ids.key);
        // Only keys are rendered, so what a registered schema cannot do with a value does not matter.
        (spec.format.key, spec.format.value) = (Some(spec.format.value), Converter::Json);
        Renderer::new(&layout::table_of(schema)?, &spec)
    }

    fn existing(&self, partition: i64) -> Result<u32> {
        u32::try_from(partition).ok().filter(|partition| *partition < self.count).ok_or_else(|| {
            Error::Options(format!(
                "an outbox row names partition {partition}, but its topic has {}: skip its transaction",
                self.count
            ))
        })
    }
}

/// The rows of a batch at the given rising indexes.
pub(super) fn select(batch: &RecordBatch, rows: Vec<u32>) -> Result<RecordBatch> {
    if rows.len() == batch.num_rows() {
        return Ok(batch.clone());
    }
    Ok(take_record_batch(batch, &UInt32Array::from(rows))?)
}

/// Renders a routed batch's keys without their converter and their schema, so that a row stays the same row when a
/// column is widened. It also says whether those keys are JSON.
fn bare_key_renderer(batch: &RecordBatch) -> Result<(Renderer, bool)> {
    let mut spec = RenderSpec::read(batch.schema_ref())?;
    let own = &spec.format;
    spec.format = FormatOptions {
        key: Some(Converter::Json),
        value: own.value,
        delegate: own.delegate,
        field_names: own.field_names,
        ..FormatOptions::default()
    };
    Ok((Renderer::new(&layout::table_of(batch.schema_ref())?, &spec)?, spec.shape != Shape::Plain))
}

/// The key of one row of a routed batch, as JSON.
pub fn key_text(batch: &RecordBatch, row: usize) -> Result<String> {
    let (renderer, _) = bare_key_renderer(batch)?;
    let mut key = Vec::new();
    renderer.bind(batch)?.key(row, &mut key);
    Ok(String::from_utf8_lossy(&key).into_owned())
}

/// For each row of a routed batch, a hash of its key if it has one, and whether it is a tombstone.
pub fn row_keys(batch: &RecordBatch) -> Result<Vec<(Option<u128>, bool)>> {
    let (renderer, is_json) = bare_key_renderer(batch)?;
    let rows = renderer.bind(batch)?;
    let mut key = Vec::new();
    let row_key = |row| {
        key.clear();
        let has_key = rows.key(row, &mut key) && !(is_json && key == b"null");
        (has_key.then(|| xxh3_128(&key)), rows.is_tombstone(row))
    };
    Ok((0..batch.num_rows()).map(row_key).collect())
}

/// The same for compaction. A plain record that is only a part of its key's value replaces nothing and is never removed,
/// and the tombstone of such a key stays too.
pub fn compaction_keys(batch: &RecordBatch) -> Result<Vec<(Option<u128>, bool)>> {
    let mut keys = row_keys(batch)?;
    if RenderSpec::read(batch.schema_ref())?.shape == Shape::Plain {
        let [old, new] = [layout::rows(batch, layout::BEFORE)?, layout::rows(batch, layout::AFTER)?];
        for (row, (key, is_tombstone)) in keys.iter_mut().enumerate() {
            key.take_if(|_| new.is_partial(row));
            *is_tombstone &= !old.is_partial(row);
        }
    }
    Ok(keys)
}

/// The 32-bit MurmurHash2, with Kafka's seed.
fn murmur2(bytes: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, rest) = bytes.as_chunks();
    let mut hash = words.iter().fold(0x9747_b28c ^ bytes.len() as u32, |hash: u32, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash.wrapping_mul(MULTIPLIER) ^ (word ^ word >> 24).wrapping_mul(MULTIPLIER)
    });
    if !rest.is_empty() {
        let last = rest.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ last).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn murmur2_gives_the_hashes_of_kafkas_java_client() {
        for (key, hash) in [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107)] {
            assert_eq!(murmur2(key.as_bytes()).cast_signed(), hash);
        }
    }
}
