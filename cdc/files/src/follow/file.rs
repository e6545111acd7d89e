//! One followed file: its stored cursor, and what is known of it only while running.

use std::io::{self, ErrorKind};

use capture::Problem;
use xxhash_rust::xxh3::xxh3_64;

use super::content::{self, Content, Stat, WINDOW_BYTES};
use super::cursor::{Cursor, Phase};
use crate::pattern::{EXCLUDE_REMEDY, inaccessible, is_absent};

pub(super) const SECOND_NS: i64 = 1_000_000_000;
/// A file's times are no finer than this, so within it a change can leave them as they were.
pub(super) const TIME_GRAIN_NS: i64 = 2 * SECOND_NS;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Whereabouts {
    #[default]
    Listed,
    /// No listing has it, but it is open.
    OnlyOpen,
    /// With the number of scans that have looked for it.
    Sought(Loss, u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Loss {
    Missing,
    /// Its inode holds other bytes now.
    Truncated,
}

#[derive(Default)]
pub(super) struct Followed {
    pub cursor: Cursor,
    pub whereabouts: Whereabouts,
    /// As of the last scan that found it.
    pub stat: Option<Stat>,
    pub content: Option<Content>,
    /// Its first bytes, once they have been verified in this run.
    pub head: Vec<u8>,
    /// False if its bytes must be compared with the cursor, whatever its times say.
    pub is_verified: bool,
    /// The scan that first saw its first line.
    pub opened_in_scan: u64,
    pub quiet_since_ns: i64,
    /// Up to here, the bytes after the offset are known to have no line end.
    pub searched_to: u64,
    /// When it was last read, counted in reads.
    pub turn: u64,
    /// Why it cannot be read.
    pub problem: Option<Problem>,
}

impl Followed {
    pub fn new(cursor: Cursor) -> Self {
        Self { cursor, ..Self::default() }
    }

    pub fn content(&mut self) -> io::Result<&mut Content> {
        let content = match self.content.take() {
            Some(content) => content,
            None => Content::open(&self.cursor.location, &self.stat.ok_or(ErrorKind::NotFound)?)?,
        };
        Ok(self.content.insert(content))
    }

    /// Its state now, if it is open and worth keeping so.
    pub fn open_stat(&self) -> Option<Stat> {
        let is_readable = self.problem.is_none() && !matches!(self.cursor.phase, Phase::CopyOf(_));
        self.content.as_ref().filter(|_| is_readable)?.stat().ok()
    }

    pub fn is_sought(&self) -> bool {
        matches!(self.whereabouts, Whereabouts::Sought(..))
    }

    pub fn is_deleted(&self) -> bool {
        self.stat.is_some_and(|stat| stat.is_deleted)
    }

    pub fn is_quiet_for(&self, span_ns: i64, now_ns: i64) -> bool {
        now_ns.saturating_sub(self.quiet_since_ns) >= span_ns
    }

    /// A hash of its first line, once it has one. A copy has the same.
    pub fn opening(&self) -> Option<u64> {
        let is_all = self.head.len() == WINDOW_BYTES || (self.cursor.is_rotated() && !self.head.is_empty());
        let is_all = is_all || (self.cursor.is_compressed && !self.head.is_empty());
        let end = self.head.iter().position(|byte| *byte == b'\n').or(is_all.then_some(self.head.len()))?;
        Some(xxh3_64(&self.head[..end]))
    }

    /// Takes in what a scan found of it. Returns false if it no longer has the bytes that were read.
    pub fn refresh(&mut self, stat: Stat, scan: u64, now_ns: i64) -> bool {
        if self.stat != Some(stat) {
            // The file's own time tells of a rest while nobody looked, but may be of another machine's clock.
            let is_first_sight = self.stat.replace(stat).is_none();
            self.quiet_since_ns = if is_first_sight { stat.changed_ns.min(now_ns) } else { now_ns };
            self.is_verified = false;
            self.searched_to = 0;
        }
        if self.is_verified {
            return true;
        }
        let opening = self.opening();
        match self.verify() {
            Ok(false) => return false,
            Ok(true) => {
                self.problem = content::refusal(&self.head).filter(|_| self.cursor.offset == 0);
                self.is_verified = self.cursor.is_compressed || self.is_quiet_for(TIME_GRAIN_NS, now_ns);
            }
            Err(error) => self.fail(&error),
        }
        if self.opening() != opening {
            self.opened_in_scan = scan;
        }
        self.take_stat(stat);
        true
    }

    pub fn take_stat(&mut self, stat: Stat) {
        let cursor = &mut self.cursor;
        if cursor.size != stat.size {
            cursor.is_finished = false;
            if matches!(cursor.phase, Phase::CopyOf(_)) {
                cursor.phase = Phase::New;
            }
        }
        cursor.inode = stat.inode;
        cursor.born_ns = stat.born_ns;
        cursor.modified_ns = stat.modified_ns.min(stat.changed_ns);
        cursor.size = stat.size;
        self.stat = Some(stat);
    }

    /// Whether it still has the bytes that were seen and read.
    pub fn verify(&mut self) -> io::Result<bool> {
        self.content()?;
        let Some(content) = &mut self.content else { return Ok(false) };
        let head = content.head()?;
        // Nobody rewrites the middle of a compressed file, and it would be costly to get there.
        let is_intact =
            self.cursor.has_head(&head) && (content.is_compressed() || self.cursor.continues_in(content)?);
        if is_intact {
            self.cursor.is_compressed = content.is_compressed();
            self.set_head(head);
        }
        Ok(is_intact)
    }

    pub fn set_head(&mut self, head: Vec<u8>) {
        self.cursor.set_head(&head);
        self.head = head;
    }

    /// The next scan tries again, or finds where it has gone. A damaged archive must change first.
    pub fn fail(&mut self, error: &io::Error) {
        let is_damaged =
            matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidInput | ErrorKind::InvalidData);
        self.is_verified = is_damaged;
        self.problem = match error {
            _ if is_absent(error) => None,
            _ if is_damaged => Some(Problem::new(format!("its gzip data is damaged: {error}"), EXCLUDE_REMEDY)),
            _ => Some(inaccessible(error)),
        };
    }
}
