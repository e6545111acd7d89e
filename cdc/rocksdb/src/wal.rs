//! Follows the write-ahead logs, and gives the writes that have committed, with their sequence numbers.
//!
//! Invariant: a log is left only after its end. The database finishes one log before it writes to the next, but may
//! create the next before that. So a log is read once more after a later one is seen to have a record.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use capture::SourceError;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::folder::Folder;
use crate::format::batch::{self, Item, Write};
use crate::format::log::LogFile;
use crate::format::{Error, PIECE_MAX_BYTES};

/// A folder's time can stay the same through changes that are this close together.
const TIME_GRAIN: Duration = Duration::from_secs(2);

/// Where a record starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub log: u64,
    pub offset: u64,
}

/// What it takes to read a record again, and to know it for the same.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub place: Place,
    pub digest: u64,
    /// That of the oldest transaction which was then prepared, or else its own.
    pub reread_from: Place,
}

/// A record that has writes.
pub struct Batch {
    pub mark: Mark,
    pub writes: Vec<Write>,
    /// Whether it commits a transaction that was prepared before the first log that was read. What comes after that
    /// commit is left out, since its sequence numbers are not known.
    pub is_incomplete: bool,
    pub first_sequence: u64,
}

struct Prepared {
    place: Place,
    writes: Vec<Write>,
    size_bytes: usize,
}

pub struct Wal {
    folder: Folder,
    start: Place,
    log: Option<LogFile>,
    /// The logs that were listed last. None below `listed_whole_below` is missing, unless it is gone.
    listed: BTreeSet<u64>,
    listed_whole_below: u64,
    /// The folder's time, if no change can have gone unlisted.
    listed_as_of: Option<SystemTime>,
    prepared: HashMap<Bytes, Prepared>,
    prepared_places: BTreeSet<(Place, Bytes)>,
    prepared_bytes: usize,
}

impl Wal {
    /// If that log is gone, it starts with the next.
    pub fn open(folder: &Folder, start: Place) -> Result<Self, SourceError> {
        Ok(Self {
            folder: folder.clone(),
            start,
            log: folder.log(start.log, start.offset)?,
            listed: BTreeSet::new(),
            listed_whole_below: 0,
            listed_as_of: None,
            prepared: HashMap::new(),
            prepared_places: BTreeSet::new(),
            prepared_bytes: 0,
        })
    }

    /// `None` at the end of all that the logs have now.
    pub fn next(&mut self) -> Result<Option<Batch>, SourceError> {
        while let Some((place, record)) = self.next_record()? {
            let batch = self.commit(place, &record).map_err(|error| error.in_file(&self.folder.log_path(place.log)))?;
            if batch.is_incomplete || !batch.writes.is_empty() {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    fn next_record(&mut self) -> Result<Option<(Place, Bytes)>, SourceError> {
        let mut is_finished = false;
        loop {
            if let Some(log) = &mut self.log
                && let Some((offset, record)) =
                    log.next().map_err(|error| error.in_file(&self.folder.log_path(log.number())))?
            {
                return Ok(Some((Place { log: log.number(), offset }, record)));
            }
            if is_finished {
                let Some(next) = self.later_logs().next() else { return Ok(None) };
                self.start.log = next;
                self.log = self.folder.log(next, 0)?;
                is_finished = false;
            } else if self.has_later_record()? {
                is_finished = true;
            } else {
                return Ok(None);
            }
        }
    }

    fn later_logs(&self) -> impl Iterator<Item = u64> {
        self.listed.range((Excluded(self.start.log), Unbounded)).copied()
    }

    /// If so, the next log is among those that are listed.
    fn has_later_record(&mut self) -> Result<bool, SourceError> {
        let changed_at = self.folder.logs_changed_at();
        let is_behind = self.later_logs().next().is_some_and(|next| next < self.listed_whole_below);
        if !is_behind && (changed_at.is_none() || changed_at != self.listed_as_of) {
            self.listed_as_of = changed_at.filter(|time| time.elapsed().is_ok_and(|age| age > TIME_GRAIN));
            // A listing can miss a file that is created meanwhile, and yet have a later one.
            self.listed_whole_below = self.folder.log_numbers()?.last().map_or(0, |last| last.saturating_add(1));
            self.listed = self.folder.log_numbers()?;
            self.listed.split_off(&self.listed_whole_below);
        }
        for number in self.later_logs() {
            let Some(mut log) = self.folder.log(number, 0)? else { continue };
            if log.next().map_err(|error| error.in_file(&self.folder.log_path(number)))?.is_some() {
                return Ok(true);
            }
        }
        self.listed_whole_below = 0;
        Ok(false)
    }

    fn commit(&mut self, place: Place, record: &Bytes) -> Result<Batch, Error> {
        let reread_from = self.prepared_places.first().map_or(place, |(oldest, _)| *oldest);
        let mark = Mark { place, digest: xxh3_64(record), reread_from };
        let (first_sequence, items) = batch::parse(record)?;
        let mut batch = Batch { mark, writes: Vec::new(), is_incomplete: false, first_sequence };
        let mut preparing: Option<Vec<Write>> = None;
        for item in items {
            match (item, &mut preparing) {
                (Item::Write(write), Some(writes)) => writes.push(write),
                (Item::Write(write), None) => batch.writes.extend((!batch.is_incomplete).then_some(write)),
                (Item::BeginPrepare, _) => preparing = Some(Vec::new()),
                (Item::EndPrepare(name), _) => self.prepare(name, place, preparing.take().ok_or(Error::Malformed)?)?,
                (Item::Rollback(name), _) => drop(self.resolve(&name)),
                (Item::Commit(name), _) => match self.resolve(&name) {
                    Some(writes) if !batch.is_incomplete => batch.writes.extend(writes),
                    _ => batch.is_incomplete = true,
                },
            }
        }
        batch.writes.iter_mut().zip(first_sequence..).for_each(|((_, entry), sequence)| entry.sequence = sequence);
        Ok(batch)
    }

    fn prepare(&mut self, name: Bytes, place: Place, writes: Vec<Write>) -> Result<(), Error> {
        self.resolve(&name);
        let size_bytes = writes.iter().map(|(_, entry)| size_of::<Write>() + entry.key.len() + entry.value.len()).sum();
        self.prepared_bytes += size_bytes;
        self.prepared_places.insert((place, name.clone()));
        self.prepared.insert(name, Prepared { place, writes, size_bytes });
        match self.prepared_bytes {
            ..=PIECE_MAX_BYTES => Ok(()),
            _ => Err(Error::Unsupported(format!("more than {PIECE_MAX_BYTES} bytes of prepared transactions"))),
        }
    }

    fn resolve(&mut self, name: &Bytes) -> Option<Vec<Write>> {
        let prepared = self.prepared.remove(name)?;
        self.prepared_places.remove(&(prepared.place, name.clone()));
        self.prepared_bytes -= prepared.size_bytes;
        Some(prepared.writes)
    }
}
