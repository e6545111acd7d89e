//! Folds topics by key, on disk: for each key, where its last record is and a digest of its row.
//!
//! Each partition has its own entry for a key, since DDL can move a key to another. The entry with the highest sequence
//! counts. Beside them a key can have a [`Mark`].

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use capture::SourceError;
use capture::disk_map::DiskMap;
use change::{Op, TableName, TableSchema, layout};
use events::route;
use ids::Offset;
use tiered_storage::{Block, Partition, Topic};
use xxhash_rust::xxh3::xxh3_128;

use super::errors::{disk_error, route_error};
use super::history::{block_from, block_within};

/// The lowest bits of a place in the map hold a partition's number, or all are set for a mark.
const MARK_BITS: u128 = 0xffff;
/// A partition with more versions of tables than this is read, whichever tables they are.
const SCHEMAS_MAX: usize = 256;

/// A table whose keys are folded.
pub(super) struct Subject {
    /// As the reader has it.
    pub table: TableSchema,
    /// As it is stored now, if its rows are to be compared.
    pub present: Option<TableSchema>,
    /// Its topic, unless its rows choose theirs.
    pub topic: Option<String>,
    /// Whether every consumer takes a `t` event as the end of its rows.
    pub obeys_truncates: bool,
}

/// One partition, up to where it ended when the fold began.
pub(super) struct Part {
    pub topic: Topic,
    pub number: u32,
    pub partition: Partition,
    pub start: Offset,
    pub end: Offset,
    /// By subject.
    truncated_at: HashMap<usize, Offset>,
}

impl Part {
    pub fn all_of(topic: Topic) -> impl Iterator<Item = Self> {
        (0..topic.partition_count()).filter_map(move |number| {
            let partition = topic.partition(number)?;
            let end = partition.next_offset();
            Some(Self {
                topic: topic.clone(),
                number,
                partition,
                start: Offset::ZERO,
                end,
                truncated_at: HashMap::new(),
            })
        })
    }
}

/// A key's last record in one partition.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub part: usize,
    pub offset: Offset,
    pub digest: u64,
    pub sequence: u64,
    /// `None` if it is of another table.
    pub subject: Option<usize>,
    pub is_live: bool,
}

impl Entry {
    fn encode(self) -> [[u8; 8]; 4] {
        let subject = self.subject.map_or(0, |subject| subject as u64 + 1);
        let rest = (self.part as u64) << 32 | subject << 1 | u64::from(self.is_live);
        [self.offset.0.cast_unsigned(), self.digest, self.sequence, rest].map(u64::to_le_bytes)
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let [offset, digest, sequence, rest] = <[_; 4]>::try_from(bytes.as_chunks().0).ok()?.map(u64::from_le_bytes);
        Some(Self {
            part: (rest >> 32) as usize,
            offset: Offset(offset.cast_signed()),
            digest,
            sequence,
            subject: (rest as u32 as usize >> 1).checked_sub(1),
            is_live: rest & 1 == 1,
        })
    }
}

/// What has happened to a key since the fold began.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    /// A row of the table has it.
    Seen,
    /// It has got a record, which is right.
    Recent,
    /// It has got a record that lacks a value.
    Partial,
}

/// Names a key of one topic.
#[derive(Clone, Copy)]
pub(super) struct Key(u128);

impl Key {
    /// Gives the keys of a topic from those of [`route::row_keys`].
    pub fn in_topic(topic: &str) -> impl Fn(u128) -> Self + use<> {
        let salt = xxh3_128(topic.as_bytes());
        move |key| Self((key ^ salt) & !MARK_BITS)
    }

    pub fn mark(self, mark: Mark, map: &mut DiskMap) {
        map.put(self.0 | MARK_BITS, &[&[mark as u8]]);
    }
}

/// All that is known of a key.
#[derive(Default)]
pub(super) struct Folded {
    pub entries: Vec<Entry>,
    pub mark: Option<Mark>,
}

impl Folded {
    pub fn last(&self) -> Option<&Entry> {
        self.entries.iter().max_by_key(|entry| (entry.sequence, entry.is_live))
    }

    fn clear(&mut self) {
        self.entries.clear();
        self.mark = None;
    }
}

/// Offsets as bits, in words by their upper part.
#[derive(Default)]
pub(super) struct OffsetSet(BTreeMap<i64, u64>);

impl OffsetSet {
    fn insert(&mut self, Offset(offset): Offset) {
        *self.0.entry(offset >> 6).or_default() |= 1 << (offset & 63);
    }

    pub fn contains(&self, Offset(offset): Offset) -> bool {
        self.0.get(&(offset >> 6)).is_some_and(|word| word >> (offset & 63) & 1 == 1)
    }

    /// An offset from `from` on, and no later than the next member, if there is one.
    pub fn skip_to(&self, from: Offset) -> Option<Offset> {
        self.0.range(from.0 >> 6..).next().map(|(word, _)| from.max(Offset(word << 6)))
    }
}

/// Live keys that have no mark.
#[derive(Default)]
pub(super) struct Unmarked {
    pub count: u64,
    /// Their last records, by part.
    pub records: BTreeMap<usize, OffsetSet>,
}

pub(super) struct Fold {
    pub subjects: Vec<Subject>,
    pub parts: Vec<Part>,
    pub map: DiskMap,
    by_name: HashMap<TableName, usize>,
}

impl Fold {
    /// All that the parts hold must be committed.
    pub async fn read(subjects: Vec<Subject>, parts: Vec<Part>, folder: &Path) -> Result<Self, SourceError> {
        let by_name = subjects.iter().enumerate().map(|(place, it)| (it.table.name.clone(), place)).collect();
        let mut fold = Self { subjects, parts: Vec::new(), map: DiskMap::as_a_base(folder), by_name };
        for mut part in parts {
            if !fold.may_be_in(&part).await? {
                continue;
            }
            let mut next = part.start;
            while let Some(block) = block_within(&part.partition, next, part.end).await? {
                fold.note(&mut part, &block)?;
                next = block.last_offset() + 1;
                tokio::task::yield_now().await;
            }
            fold.parts.push(part);
        }
        Ok(fold)
    }

    async fn may_be_in(&self, part: &Part) -> Result<bool, SourceError> {
        if self.subjects.iter().any(|subject| subject.topic.as_deref() == Some(part.topic.name())) {
            return Ok(true);
        }
        let starts = part.partition.schema_starts(SCHEMAS_MAX);
        for start in &starts {
            let Some(block) = block_from(&part.partition, *start).await? else { continue };
            if self.by_name.contains_key(&layout::table_of(block.batch.schema_ref())?.name) {
                return Ok(true);
            }
        }
        Ok(starts.len() >= SCHEMAS_MAX)
    }

    /// The subject that stored records are of. A route can keep a table in its topic through a rename.
    pub fn subject_of(&self, stored: &TableSchema, topic: &str) -> Option<usize> {
        let is_renamed =
            |it: &Subject| stored.id.is_some() && stored.id == it.table.id && it.topic.as_deref() == Some(topic);
        self.by_name.get(&stored.name).copied().or_else(|| self.subjects.iter().position(is_renamed))
    }

    fn note(&mut self, part: &mut Part, block: &Block) -> Result<(), SourceError> {
        let batch = &block.batch;
        let subject = self.subject_of(&layout::table_of(batch.schema_ref())?, part.topic.name());
        let present = subject.and_then(|subject| self.subjects[subject].present.as_ref());
        let digests = present.map(|present| route::digests_under(batch, present)).transpose().map_err(route_error)?;
        let digests = digests.unwrap_or_default();
        let keys = route::row_keys(batch).map_err(route_error)?;
        let sequences = layout::column(batch, layout::SEQUENCE)?.as_primitive_opt::<UInt64Type>();
        let sequences = sequences.into_iter().flat_map(|sequences| sequences.values());
        let key_of = Key::in_topic(part.topic.name());
        for (row, (((key, _), op), sequence)) in keys.into_iter().zip(layout::ops(batch)?).zip(sequences).enumerate() {
            let offset = block.offset(row);
            if let Some(subject) = subject.filter(|it| op == Op::Truncate && self.subjects[*it].obeys_truncates) {
                part.truncated_at.insert(subject, offset);
            }
            let Some(Key(key)) = key.map(&key_of) else { continue };
            let digest = digests.get(row).copied().unwrap_or(0);
            let is_live = matches!(op, Op::Read | Op::Create | Op::Update);
            let entry = Entry { part: self.parts.len(), offset, digest, sequence: *sequence, subject, is_live };
            self.map.put(key | u128::from(part.number), &[entry.encode().as_flattened()]);
        }
        self.map.settle().map_err(disk_error)
    }

    /// Whether a truncate has left the subject's topics without the rows from before it.
    pub fn has_truncate(&self) -> bool {
        self.parts.iter().any(|part| !part.truncated_at.is_empty())
    }

    fn add(&self, value: &[u8], to: &mut Folded) {
        let Some(mut entry) = Entry::decode(value) else {
            to.mark = [Mark::Seen, Mark::Recent, Mark::Partial].into_iter().find(|mark| value == [*mark as u8]);
            return;
        };
        let truncated_at = entry.subject.and_then(|subject| self.parts.get(entry.part)?.truncated_at.get(&subject));
        entry.is_live &= truncated_at.is_none_or(|at| entry.offset > *at);
        to.entries.push(entry);
    }

    pub fn look_up(&self, Key(key): Key, into: &mut Folded) -> io::Result<()> {
        into.clear();
        self.map.scan(key..=key | MARK_BITS, |_, value| {
            self.add(value, into);
            ControlFlow::Continue(())
        })
    }

    /// The subjects' live keys that have no mark, and whose last record `is_wanted`.
    pub fn unmarked(&self, is_wanted: impl Fn(&Entry) -> bool) -> io::Result<Unmarked> {
        let mut unmarked = Unmarked::default();
        let mut judge = |folded: &mut Folded| {
            let is_own = |entry: &&Entry| entry.is_live && entry.subject.is_some();
            if folded.mark.is_none() && folded.last().filter(is_own).is_some_and(&is_wanted) {
                unmarked.count += 1;
                for entry in folded.entries.iter().filter(is_own) {
                    unmarked.records.entry(entry.part).or_default().insert(entry.offset);
                }
            }
            folded.clear();
        };
        let mut folded = Folded::default();
        let mut current = 0;
        self.map.scan(0..=u128::MAX, |place, value| {
            if std::mem::replace(&mut current, place | MARK_BITS) != place | MARK_BITS {
                judge(&mut folded);
            }
            self.add(value, &mut folded);
            ControlFlow::Continue(())
        })?;
        judge(&mut folded);
        Ok(unmarked)
    }
}
