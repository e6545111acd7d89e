//! The keys that the log has changed while snapshots wait. They are stored, so a resumed snapshot repeats none.

use std::collections::HashSet;

use arrow_array::Array;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::change::{Rows, TableName, key_hashes};
use crate::source::{State, StateChanges, entries};

const PAGE_PREFIX: &str = "snapshot/touched/";
const PAGE_BYTES: usize = 4096;
const HASH_BYTES: usize = size_of::<u128>();
/// About 17 MB in memory, and 14 MB in the journal's state.
const KEYS_MAX: usize = 900_000;

#[derive(Default)]
pub(super) struct Touched {
    keys: HashSet<u128>,
    /// Keys of rows that the log gave in part. They matter only to the running scanner, so they are not stored.
    blurred: HashSet<u128>,
    full_pages: usize,
    /// The hashes past the full pages, and how many of their bytes are stored.
    rest: Vec<u8>,
    rest_stored: usize,
}

fn table_salt(table: &TableName) -> u128 {
    xxh3_128_with_seed(table.table.as_bytes(), xxh3_64(table.namespace.as_bytes()))
}

fn page_key(page: usize) -> String {
    format!("{PAGE_PREFIX}{page:06}")
}

impl Touched {
    pub fn restore(state: &State) -> Self {
        let mut touched = Self::default();
        for (_, page) in entries(state, PAGE_PREFIX) {
            touched.keys.extend(page.as_chunks::<HASH_BYTES>().0.iter().map(|hash| u128::from_le_bytes(*hash)));
            if page.len() == PAGE_BYTES {
                touched.full_pages += 1;
            } else {
                (touched.rest, touched.rest_stored) = (page.to_vec(), page.len());
            }
        }
        touched
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn contains(&self, table: &TableName, key_hash: u128) -> bool {
        self.keys.contains(&(key_hash ^ table_salt(table)))
    }

    pub fn is_any_blurred(&self, table: &TableName, rows: &Rows, key: &[usize]) -> bool {
        let salt = table_salt(table);
        !self.blurred.is_empty() && key_hashes(rows, key).iter().any(|hash| self.blurred.contains(&(hash ^ salt)))
    }

    pub fn forget_blurred(&mut self) {
        self.blurred = HashSet::new();
    }

    /// Returns false if the set is full.
    pub fn extend(&mut self, table: &TableName, rows: &Rows, key: &[usize], partial: impl Fn(usize) -> bool) -> bool {
        let salt = table_salt(table);
        for (row, hash) in key_hashes(rows, key).into_iter().enumerate() {
            if self.keys.len() + self.blurred.len() >= KEYS_MAX {
                return false;
            }
            if partial(row) {
                self.blurred.insert(hash ^ salt);
            } else if rows.values.is_valid(row) && self.keys.insert(hash ^ salt) {
                self.rest.extend((hash ^ salt).to_le_bytes());
            }
        }
        true
    }

    pub fn clear(&mut self, changes: &mut StateChanges) {
        let pages = self.full_pages + usize::from(self.rest_stored > 0);
        changes.extend((0..pages).map(|page| (page_key(page), None)));
        *self = Self::default();
    }

    pub fn take_changes(&mut self, into: &mut StateChanges) {
        if self.rest.len() == self.rest_stored {
            return;
        }
        for (index, page) in self.rest.chunks(PAGE_BYTES).enumerate() {
            into.push((page_key(self.full_pages + index), Some(page.to_vec().into())));
        }
        let filled = self.rest.len() / PAGE_BYTES;
        self.full_pages += filled;
        self.rest.drain(..filled * PAGE_BYTES);
        self.rest_stored = self.rest.len();
    }
}
