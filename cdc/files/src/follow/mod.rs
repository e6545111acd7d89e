//! Follows the files that a glob matches, through their rotations. All of it blocks, and the time is passed in.
//!
//! Invariant: a byte is read only from a file that has, at that moment, the bytes that were read before it. So a
//! cursor belongs to a run of bytes, and a name or an inode only says where to look for them. An inode alone is used
//! again by other files, and a beginning alone is shared by many. Where the bytes are found nowhere, a note says so.
//!
//! A look is one scan, or a few until nothing moves:
//!
//! 1. [`scan`] finds each followed file by its inode, and takes up the files that are new.
//! 2. [`search`] looks for the bytes of those that are missing or truncated in the files nearby.
//! 3. [`copies`] holds back a new file whose bytes a followed one has, since that one may be about to be truncated.
//!
//! Then [`lines`] reads what has been added, a log's older files first.

mod content;
mod copies;
mod cursor;
mod file;
mod lines;
mod listing;
mod names;
mod scan;
mod search;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use capture::Problem;
use serde::{Deserialize, Serialize};

pub(crate) use self::cursor::Cursor;
use self::cursor::{Absence, Phase};
use self::file::{Followed, Whereabouts};
pub(crate) use self::lines::{Chunk, Line, Place, Step};
use crate::pattern::{FilePattern, unread};
use capture::file_guard::Guard;

/// The most files that a source keeps open. The others are opened when they change.
const OPEN_FILES_MAX: usize = 256;
/// The most scans in one look.
const SCANS_MAX: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub pattern: FilePattern,
    pub guard: Guard,
    pub max_line_bytes: usize,
    pub max_files: usize,
    /// How long a rotated or deleted file must rest to count as complete.
    pub rotate_wait_ns: i64,
}

/// What is stored of the source as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Files that were rotated out of the glob before this time are not the source's.
    pub started_ns: i64,
    /// The last number that a file was given.
    pub last_number: u64,
}

pub(crate) struct Follower {
    settings: Settings,
    progress: Progress,
    files: BTreeMap<u64, Followed>,
    /// Files that are out of sight, and may come back.
    absent: BTreeMap<u64, Cursor>,
    /// The cursors as [`Self::take_changes`] last gave them.
    stored: BTreeMap<u64, Cursor>,
    open: BTreeSet<u64>,
    /// For each log that has something to read, its files in order.
    queue: VecDeque<VecDeque<u64>>,
    /// The time of the last look.
    looked_ns: i64,
    scans: u64,
    turns: u64,
    problems: BTreeMap<String, Problem>,
    notes: Vec<String>,
}

impl Follower {
    pub fn new(settings: Settings, progress: Progress, stored: BTreeMap<u64, Cursor>) -> Self {
        let (mut files, mut absent) = (BTreeMap::new(), BTreeMap::new());
        for (number, cursor) in stored.clone() {
            if cursor.absence == Some(Absence::Missing) {
                absent.insert(number, cursor);
            } else if settings.pattern.matches(&cursor.path) {
                files.insert(number, Followed::new(Cursor { absence: None, ..cursor }));
            } else {
                absent.insert(number, Cursor { absence: Some(Absence::Excluded), ..cursor });
            }
        }
        Self {
            settings,
            progress,
            files,
            absent,
            stored,
            open: BTreeSet::new(),
            queue: VecDeque::new(),
            looked_ns: 0,
            scans: 0,
            turns: 0,
            problems: BTreeMap::new(),
            notes: Vec::new(),
        }
    }

    /// Finds out what has become of the files, and which have something to read.
    pub fn look(&mut self, now_ns: i64) {
        for _ in 0..SCANS_MAX {
            if self.scan(now_ns) {
                break;
            }
        }
        self.retire(now_ns);
        self.plan(now_ns);
        self.looked_ns = now_ns;
    }

    /// Marks the rotated files that are complete, and lets go of the deleted ones, which frees their space.
    fn retire(&mut self, now_ns: i64) {
        let wait_ns = self.settings.rotate_wait_ns;
        self.files.retain(|_, file| {
            let has_rested = file.cursor.is_rotated() && !file.is_sought() && file.is_quiet_for(wait_ns, now_ns);
            let is_complete = has_rested && file.cursor.unread_bytes() == 0;
            file.cursor.is_finished |= is_complete;
            !(is_complete && file.is_deleted())
        });
        while self.absent.len() > self.settings.max_files {
            self.absent.pop_first();
        }
    }

    /// Call after a file may have been opened. Closes the one that is least likely to be needed, if too many are open.
    fn limit_open_files(&mut self, opened: u64) {
        if !self.open.insert(opened) || self.open.len() <= OPEN_FILES_MAX {
            return;
        }
        let need = |number: &u64| {
            let file = self.files.get(number).filter(|file| file.content.is_some())?;
            Some((file.whereabouts != Whereabouts::Listed, !file.cursor.is_finished, file.quiet_since_ns))
        };
        if let Some(number) = self.open.iter().copied().filter(|number| *number != opened).min_by_key(need) {
            self.open.remove(&number);
            self.files.entry(number).and_modify(|file| file.content = None);
        }
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }

    /// The cursors that have changed since the last call. `None` removes one.
    pub fn take_changes(&mut self) -> Vec<(u64, Option<Cursor>)> {
        let mut changes = Vec::new();
        self.stored.retain(|number, _| {
            let is_kept = self.files.contains_key(number) || self.absent.contains_key(number);
            changes.extend((!is_kept).then_some((*number, None)));
            is_kept
        });
        for (number, cursor) in self.files.iter().map(|(number, file)| (number, &file.cursor)).chain(&self.absent) {
            if self.stored.get(number) != Some(cursor) {
                self.stored.insert(*number, cursor.clone());
                changes.push((*number, Some(cursor.clone())));
            }
        }
        changes
    }

    /// Where lines may have been lost or repeated, since the last call.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    /// Why files are not read, by what each is about.
    pub fn problems(&self) -> BTreeMap<String, Problem> {
        let of_files = self.files.values().filter_map(|file| {
            let (location, problem) = (&file.cursor.location, file.problem.as_ref()?);
            Some((location.clone(), unread(location, problem)))
        });
        self.problems.clone().into_iter().chain(of_files).collect()
    }

    pub fn readable_count(&self) -> usize {
        self.files.values().filter(|file| file.problem.is_none()).count()
    }

    pub fn unread_bytes(&self) -> u64 {
        let cursors = self.files.values().map(|file| &file.cursor);
        cursors.filter(|cursor| !matches!(cursor.phase, Phase::CopyOf(_))).map(Cursor::unread_bytes).sum()
    }

    /// Whether all that the last look found has been read.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }
}
