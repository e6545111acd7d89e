//! Real files are read rightly, and no damage to them makes a parser panic, hang or invent a record.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::batch::{self, Item};
use super::log::LogFile;
use super::manifest::Version;
use super::sst::Table;
use super::{Entry, Error, Kind, blob};

const ROUNDS: u64 = 1500;
const LOG: &[u8] = include_bytes!("../../samples/wal.log");
const MANIFEST: &[u8] = include_bytes!("../../samples/MANIFEST");
const TABLES: [&[u8]; 5] = [
    include_bytes!("../../samples/none.sst"),
    include_bytes!("../../samples/snappy.sst"),
    include_bytes!("../../samples/lz4.sst"),
    include_bytes!("../../samples/zstd.sst"),
    include_bytes!("../../samples/zlib.sst"),
];

fn file_of(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn damaged(bytes: &[u8], seed: u64) -> Vec<u8> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut bytes = bytes.to_vec();
    for _ in 0..random.random_range(1..4) {
        let at = random.random_range(0..bytes.len().max(1));
        let end = bytes.len().min(at + random.random_range(1..10));
        match random.random_range(0..8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => bytes[at..end].fill(0xff),
            3 => bytes[at..end].fill(0),
            _ => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte = random.random()),
        }
    }
    bytes
}

/// Those before the end, or before an error.
fn records(bytes: &[u8]) -> Vec<Bytes> {
    let mut log = LogFile::open(file_of(bytes), 1, 0).unwrap();
    std::iter::from_fn(|| log.next().ok().flatten()).map(|(_, record)| record).collect()
}

fn entries(bytes: &[u8]) -> Result<Vec<Entry>, Error> {
    let table = Table::open(file_of(bytes))?;
    let ranges = table.deleted_ranges()?;
    let mut entries = table.entries(&[])?;
    std::iter::from_fn(|| entries.next().transpose()).chain(ranges.into_iter().map(Ok)).collect()
}

#[test]
fn tables_hold_what_the_log_does_under_every_compression() {
    let mut logged = Vec::new();
    for (sequence, items) in records(LOG).iter().take(43).map(|record| batch::parse(record).unwrap()) {
        logged.extend(items.into_iter().filter_map(|item| match item {
            Item::Write((0, entry)) => Some(Entry { sequence, ..entry }),
            _ => None,
        }));
    }
    logged.sort_by_key(|entry| entry.key.clone());
    let kinds: Vec<_> = logged.iter().map(|entry| entry.kind).collect();
    assert_eq!(kinds, [&[Kind::Delete][..], &[Kind::Put; 40], &[Kind::Merge, Kind::DeleteRange]].concat());
    for table in TABLES {
        assert_eq!(entries(table).unwrap(), logged);
    }
}

#[test]
fn a_damaged_log_gives_only_its_first_records() {
    let whole = records(LOG);
    for seed in 0..ROUNDS {
        assert!(whole.starts_with(&records(&damaged(LOG, seed))), "seed {seed}");
    }
}

#[test]
fn a_damaged_batch_gives_no_more_than_it_holds() {
    let whole = records(LOG);
    for (seed, record) in (0..20 * ROUNDS).zip(whole.iter().cycle()) {
        let record = damaged(record, seed).into();
        assert!(batch::parse(&record).map_or(0, |(_, items)| items.len()) <= record.len(), "seed {seed}");
    }
}

#[test]
fn a_damaged_manifest_is_read_or_refused() {
    let whole = records(MANIFEST);
    let is_refused = |seed: &u64| {
        let mut version = Version::new();
        let mut edits: Vec<_> = whole.iter().map(|record| record.to_vec()).collect();
        let chosen = *seed as usize % edits.len();
        edits[chosen] = damaged(&edits[chosen], *seed);
        edits.iter().try_for_each(|edit| version.apply(edit)).is_err()
    };
    assert!((1..10 * ROUNDS as usize).contains(&(0..10 * ROUNDS).filter(is_refused).count()));
}

#[test]
fn a_damaged_table_is_read_or_refused() {
    for table in TABLES {
        let refused = (0..ROUNDS).filter(|seed| entries(&damaged(table, *seed)).is_err()).count();
        assert!((1..ROUNDS as usize).contains(&refused));
    }
}

#[test]
fn a_reference_to_no_blob_is_refused() {
    let files = HashMap::from([(1, file_of(LOG))]);
    for seed in 0..ROUNDS {
        let value = damaged(&[1, 1, 0x90, 0x01, 40, 0, 0, 0, 0, 0], seed).into();
        let entry = Entry { key: Bytes::from_static(b"key"), sequence: 1, kind: Kind::Blob, value };
        assert!(blob::value_of(&entry, &files).is_err(), "seed {seed}");
    }
}
