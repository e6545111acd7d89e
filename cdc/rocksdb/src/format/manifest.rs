//! The manifest: a log of edits, which together say what column families and tables the database has.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{Error, Input, split_key};

const BYTEWISE: &str = "leveldb.BytewiseComparator";
/// A reader may pass over a tag that has this bit.
const IGNORABLE: u64 = 1 << 13;
const FAMILIES_MAX: usize = 100_000;

#[derive(Clone, Default)]
pub struct Version {
    /// With those that this manifest has seen dropped.
    pub families: BTreeMap<u32, Family>,
    pub next_file: u64,
    /// As of the last edit. The log may not have all of it yet.
    pub last_sequence: u64,
    /// The highest that a table has had. The log has got that far, unless the write went round it.
    pub flushed_sequence: u64,
    /// Prepared transactions keep the logs from this one on.
    pub oldest_log: Option<u64>,
    /// The tables that have come without a flush or a compaction, with their column families.
    pub ingested: Vec<(u32, u64)>,
    /// The edits of a group that takes effect with its last.
    group: Vec<Edit>,
}

#[derive(Clone, Default)]
pub struct Family {
    pub name: String,
    pub comparator: String,
    pub is_dropped: bool,
    /// Its tables have all that the logs below this one had for it.
    pub log: u64,
    /// By their numbers.
    pub tables: BTreeMap<u64, TableFile>,
}

#[derive(Clone)]
pub struct TableFile {
    pub level: u32,
    pub size_bytes: u64,
    /// Its least key, and the least that is above its greatest, if keys are ordered by their bytes.
    pub keys: std::ops::Range<Bytes>,
    pub first_sequence: u64,
    pub last_sequence: u64,
}

#[derive(Clone, Default)]
struct Edit {
    family: u32,
    new_name: Option<String>,
    comparator: Option<String>,
    drops: bool,
    log: Option<u64>,
    oldest_log: Option<u64>,
    next_file: u64,
    last_sequence: u64,
    removed: Vec<u64>,
    added: Vec<(u64, TableFile)>,
    /// How many more edits its group has.
    group_left: u64,
}

impl Family {
    pub fn is_bytewise(&self) -> bool {
        self.comparator.is_empty() || self.comparator == BYTEWISE
    }

    /// Each key then ends with a time, and a delete leaves the versions at other times.
    pub fn has_timestamps(&self) -> bool {
        self.comparator.ends_with(".u64ts")
    }
}

impl Version {
    pub fn new() -> Self {
        Self { families: [(0, Family { name: "default".to_owned(), ..Family::default() })].into(), ..Self::default() }
    }

    pub fn live_families(&self) -> impl Iterator<Item = (u32, &Family)> {
        self.families.iter().filter(|(_, family)| !family.is_dropped).map(|(id, family)| (*id, family))
    }

    /// The first log that the database would read after a crash.
    pub fn first_log(&self) -> u64 {
        self.live_families().map(|(_, family)| family.log).chain(self.oldest_log).min().unwrap_or(0)
    }

    pub fn apply(&mut self, record: &[u8]) -> Result<(), Error> {
        let edit = Edit::parse(record)?;
        let is_last = edit.group_left == 0;
        self.group.push(edit);
        if is_last {
            std::mem::take(&mut self.group).into_iter().for_each(|edit| self.take(edit));
        }
        match self.families.len() {
            ..=FAMILIES_MAX => Ok(()),
            _ => Err(Error::Unsupported(format!("more than {FAMILIES_MAX} column families"))),
        }
    }

    fn take(&mut self, edit: Edit) {
        self.next_file = self.next_file.max(edit.next_file);
        self.last_sequence = self.last_sequence.max(edit.last_sequence);
        self.oldest_log = self.oldest_log.max(edit.oldest_log);
        if let Some(name) = edit.new_name {
            self.families.insert(edit.family, Family { name, ..Family::default() });
        }
        let Some(family) = self.families.get_mut(&edit.family) else { return };
        family.log = family.log.max(edit.log.unwrap_or(0));
        edit.comparator.into_iter().for_each(|name| family.comparator = name);
        if edit.log.is_none() && edit.removed.is_empty() {
            self.ingested.extend(edit.added.iter().map(|(number, _)| (edit.family, *number)));
        }
        edit.removed.iter().for_each(|number| drop(family.tables.remove(number)));
        for (number, table) in edit.added {
            self.flushed_sequence = self.flushed_sequence.max(table.last_sequence);
            family.tables.insert(number, table);
        }
        if edit.drops {
            family.is_dropped = true;
            family.tables.clear();
        }
    }
}

impl Edit {
    fn parse(record: &[u8]) -> Result<Self, Error> {
        let text = |input: &mut Input<'_>| input.slice().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let mut edit = Self::default();
        let input = &mut Input(record);
        while !input.0.is_empty() {
            match input.varint()? {
                1 => edit.comparator = Some(text(input)?),
                2 => edit.log = Some(input.varint()?),
                3 => edit.next_file = input.varint()?,
                4 => edit.last_sequence = input.varint()?,
                // Where a level's next compaction starts.
                5 => drop((input.varint()?, input.slice()?)),
                6 => edit.removed.push((input.varint()?, input.varint()?).1),
                9 | 203 => drop(input.varint()?),
                10 => edit.oldest_log = Some(input.varint()?),
                tag @ (100 | 102 | 103) => edit.added.push(table_file(tag, input)?),
                200 => edit.family = input.number()?,
                201 => edit.new_name = Some(text(input)?),
                202 => edit.drops = true,
                300 => edit.group_left = input.varint()?,
                tag @ (400 | 401) => skip_blob_file(tag == 400, input)?,
                tag if tag & IGNORABLE != 0 => drop(input.slice()?),
                tag => return Err(Error::Unsupported(format!("an edit with the tag {tag}"))),
            }
        }
        Ok(edit)
    }
}

fn table_file(tag: u64, input: &mut Input<'_>) -> Result<(u64, TableFile), Error> {
    let level = input.number()?;
    let number = input.varint()?;
    if tag == 102 {
        let _path = input.varint()?;
    }
    let size_bytes = input.varint()?;
    let (least, ..) = split_key(input.slice()?)?;
    let (greatest, sequence, _) = split_key(input.slice()?)?;
    // The end of a deleted range has the highest sequence number, and is not in the table.
    let end = [greatest, if sequence == u64::MAX >> 8 { &[] } else { &[0] }].concat();
    let keys = Bytes::copy_from_slice(least)..end.into();
    let table = TableFile { level, size_bytes, keys, first_sequence: input.varint()?, last_sequence: input.varint()? };
    if tag == 103 {
        skip_fields_until(1, input)?;
    }
    Ok((number, table))
}

fn skip_blob_file(has_checksum: bool, input: &mut Input<'_>) -> Result<(), Error> {
    let _number_count_and_size = (input.varint()?, input.varint()?, input.varint()?);
    if has_checksum {
        let _method_and_value = (input.slice()?, input.slice()?);
    }
    skip_fields_until(0, input)
}

fn skip_fields_until(end: u64, input: &mut Input<'_>) -> Result<(), Error> {
    while input.varint()? != end {
        input.slice()?;
    }
    Ok(())
}
