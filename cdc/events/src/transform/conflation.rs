//! Finds the records that a later change of their key supersedes.
//!
//! Windows are whole multiples of their length since the epoch, by commit time. A record is superseded if the next one
//! with its key comes before any record of a later window. That depends only on what follows it, so a reader gets the
//! same answer wherever it starts.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_schema::{ArrowError, SchemaRef};
use change::{Op, layout};

use super::keys::{KeyHasher, keyless};
use crate::error::Result;
use crate::format::spec::RenderSpec;
use crate::route::SchemaCache;

/// A record's offset, and that of its tombstone.
type Change = (i64, Option<i64>);

pub struct Conflation {
    window_us: i64,
    /// By window and key.
    last: BTreeMap<i64, HashMap<[u64; 2], Change>>,
    hashers: SchemaCache<Option<KeyHasher>>,
}

impl Conflation {
    pub fn new(window: Duration) -> Self {
        let window_us = i64::try_from(window.as_micros()).unwrap_or(i64::MAX).max(1);
        Self { window_us, last: BTreeMap::new(), hashers: SchemaCache::default() }
    }

    /// Refuses records without a key, none of which could be superseded.
    pub fn check(schema: &SchemaRef) -> Result<()> {
        let table = layout::table_of(schema)?;
        KeyHasher::new(&table, &RenderSpec::read(schema)?).map(drop).ok_or_else(|| keyless("conflate", &table))
    }

    /// Takes the next records, and calls `superseded` with the offset of each earlier one that they supersede.
    pub fn push(
        &mut self,
        batch: &RecordBatch,
        offset: impl Fn(usize) -> i64,
        mut superseded: impl FnMut(i64),
    ) -> Result<()> {
        let schema = batch.schema_ref();
        let hasher =
            self.hashers.get(schema, || Ok(KeyHasher::new(&layout::table_of(schema)?, &RenderSpec::read(schema)?)))?;
        let Some(hasher) = hasher else { return Ok(()) };
        let times = layout::column(batch, layout::TIMESTAMP)?.as_primitive_opt::<TimestampMicrosecondType>();
        let times = times.ok_or_else(|| ArrowError::SchemaError("`timestamp` is not a time".to_owned()))?;
        for (row, ((key, op), time)) in
            hasher.keys(batch)?.into_iter().zip(layout::ops(batch)?).zip(times.values()).enumerate()
        {
            let window = time.div_euclid(self.window_us);
            while self.last.first_key_value().is_some_and(|(open, _)| *open < window) {
                self.last.pop_first();
            }
            let Some(key) = key.map(|key| [(key >> 64) as u64, key as u64]) else { continue };
            let mut change = (offset(row), None);
            match self.last.values_mut().find_map(|open| open.remove(&key)) {
                Some((delete, None)) if op == Op::Tombstone && delete + 1 == change.0 => {
                    change = (delete, Some(change.0))
                }
                Some((earlier, tombstone)) => [earlier].into_iter().chain(tombstone).for_each(&mut superseded),
                None => {}
            }
            self.last.entry(window).or_default().insert(key, change);
        }
        Ok(())
    }
}
