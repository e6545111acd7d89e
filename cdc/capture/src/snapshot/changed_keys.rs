//! The keys that the log has changed while snapshots wait. They are stored, so a resumed snapshot repeats none.

use std::collections::{HashMap, HashSet};

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, RecordBatch};
use arrow_schema::ArrowError;
use change::state::{State, StateChanges, entries};
use change::{Op, Rows, key_hashes, layout};
use xxhash_rust::xxh3::xxh3_128_with_seed;

const PAGE_PREFIX: &str = "snapshot/touched/";
const PAGE_BYTES: usize = 4096;
const HASH_BYTES: usize = size_of::<u128>();
/// About 17 MB in memory, or twice that for tables without a key, and 14 MB in the journal's state.
const ENTRIES_MAX: usize = 900_000;

// An entry is a hash with one of these in its lowest bits.
const KIND_BITS: u128 = 3;
const KEY_CHANGED: u128 = 0;
const COPY_ADDED: u128 = 1;
const COPY_TAKEN: u128 = 2;

#[derive(Default)]
pub(super) struct ChangedKeys {
    keys: HashSet<u128>,
    /// For tables without a key: how many rows with these values the log has added and not taken away.
    copies: HashMap<u128, u32>,
    /// Keys of rows that the log gave in part. They matter only to the running scanner, so they are not stored.
    partly_logged: HashSet<u128>,
    full_pages: usize,
    /// The entries past the full pages, and how many of their bytes are stored.
    rest: Vec<u8>,
    rest_stored: usize,
}

/// Of the key's columns, or else of all. Their names count too, so that a new key matches nothing of the old one.
fn hashes(salt: u64, rows: &Rows, key: &[usize]) -> impl Iterator<Item = u128> + use<> {
    let fields = rows.values.fields();
    let columns = if key.is_empty() { (0..fields.len()).collect() } else { key.to_vec() };
    let names: Vec<_> = columns.iter().filter_map(|index| Some(fields.get(*index)?.name().as_str())).collect();
    let salt = xxh3_128_with_seed(names.join("\0").as_bytes(), salt);
    key_hashes(rows, &columns).into_iter().map(move |hash| (hash ^ salt) & !KIND_BITS)
}

fn page_key(page: usize) -> String {
    format!("{PAGE_PREFIX}{page:06}")
}

impl ChangedKeys {
    pub fn restore(state: &State) -> Self {
        let mut changed_keys = Self::default();
        for (_, page) in entries(state, PAGE_PREFIX) {
            for entry in page.as_chunks::<HASH_BYTES>().0 {
                changed_keys.apply(u128::from_le_bytes(*entry));
            }
            if page.len() == PAGE_BYTES {
                changed_keys.full_pages += 1;
            } else {
                changed_keys.rest = page.to_vec();
                changed_keys.rest_stored = page.len();
            }
        }
        changed_keys
    }

    /// Returns whether the entry changes anything.
    fn apply(&mut self, entry: u128) -> bool {
        let hash = entry & !KIND_BITS;
        match (entry & KIND_BITS, self.copies.get_mut(&hash)) {
            (KEY_CHANGED, _) => return self.keys.insert(hash),
            (COPY_ADDED, _) => *self.copies.entry(hash).or_default() += 1,
            (_, Some(copies @ 1..)) => *copies -= 1,
            (_, _) => return false,
        }
        true
    }

    fn record(&mut self, entry: u128) -> bool {
        let changes = self.apply(entry);
        if changes {
            self.rest.extend(entry.to_le_bytes());
        }
        changes
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.copies.is_empty()
    }

    pub fn is_full(&self) -> bool {
        (self.full_pages * PAGE_BYTES + self.rest.len()) / HASH_BYTES + self.partly_logged.len() >= ENTRIES_MAX
    }

    /// Which of a chunk's rows the log has not delivered.
    pub fn undelivered(&mut self, salt: u64, rows: &Rows, key: &[usize]) -> BooleanArray {
        let delivered = |hash| if key.is_empty() { self.record(hash | COPY_TAKEN) } else { self.keys.contains(&hash) };
        hashes(salt, rows, key).map(delivered).map(|delivered| Some(!delivered)).collect()
    }

    /// Which of the rows the log has given in part, if any.
    pub fn partly_logged(&self, salt: u64, rows: &Rows, key: &[usize]) -> Option<Vec<bool>> {
        let marks = || hashes(salt, rows, key).map(|hash| self.partly_logged.contains(&hash)).collect::<Vec<_>>();
        (!self.partly_logged.is_empty()).then(marks).filter(|marks| marks.contains(&true))
    }

    pub fn forget_partly_logged(&mut self) {
        self.partly_logged = HashSet::new();
    }

    /// Notes what a batch from the log changes.
    pub fn observe(&mut self, salt: u64, batch: &RecordBatch, key: &[usize]) -> Result<(), ArrowError> {
        let before = layout::rows(batch, layout::BEFORE)?;
        let after = layout::rows(batch, layout::AFTER)?;
        let ops = layout::column(batch, layout::OP)?.as_string_opt::<i32>().into_iter().flatten();
        let moved = layout::column(batch, layout::KEY_CHANGED)?.as_boolean_opt();
        for (row, ((old, new), op)) in hashes(salt, &before, key).zip(hashes(salt, &after, key)).zip(ops).enumerate() {
            if key.is_empty() {
                let op = op.and_then(Op::parse);
                if matches!(op, Some(Op::Update | Op::Delete)) {
                    self.record(old | COPY_TAKEN);
                }
                if matches!(op, Some(Op::Update | Op::Create)) {
                    self.record(new | COPY_ADDED);
                }
                continue;
            }
            // A key change is three records, and the old key is gone whatever the new row lacks.
            let stays = moved.is_none_or(|moved| !moved.value(row));
            for (rows, hash, lives) in [(&before, old, stays), (&after, new, true)] {
                if lives && after.is_partial(row) {
                    self.partly_logged.insert(hash);
                } else if rows.values.is_valid(row) {
                    self.record(hash | KEY_CHANGED);
                }
            }
        }
        Ok(())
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
