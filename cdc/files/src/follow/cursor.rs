//! What is stored of each file: where it is, how far it is read, and how to know it again.

use std::io;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::content::{Content, Stat, WINDOW_BYTES};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Cursor {
    /// The last path by which the glob matched it, or its live file. Records have this one.
    pub path: String,
    /// The real path at which it was written, before any rotation.
    pub home: String,
    /// Its real path now.
    pub location: String,
    /// The device is not stored, since its number can change at a reboot.
    pub inode: u64,
    pub born_ns: Option<i64>,
    pub modified_ns: i64,
    pub size: u64,
    /// The first byte that is not read yet.
    pub offset: u64,
    /// Of the first bytes that were seen, read or not.
    pub head_hash: u64,
    pub head_bytes: usize,
    /// Of the window before `offset`.
    pub tail_hash: u64,
    pub phase: Phase,
    pub absence: Option<Absence>,
    pub is_matched: bool,
    /// Whether it has made way for another file at `home`.
    pub is_displaced: bool,
    pub is_compressed: bool,
    /// Whether all of it is read, and no more is expected.
    pub is_finished: bool,
    /// Whether `offset` is inside a line that is left out.
    pub is_skipping: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// It may yet turn out to be a copy.
    #[default]
    New,
    /// The file of this number has all its bytes.
    CopyOf(u64),
    Reading,
}

/// Why a file is only remembered, so that it is not read twice if it comes back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Absence {
    Missing,
    /// The glob has changed.
    Excluded,
}

impl Cursor {
    pub(super) fn is_rotated(&self) -> bool {
        self.is_displaced || !self.is_matched
    }

    /// For a compressed file it is a guess.
    pub(super) fn unread_bytes(&self) -> u64 {
        match (self.is_compressed, self.is_finished) {
            (true, true) => 0,
            (true, false) => self.size.saturating_sub(self.offset).max(1),
            (false, _) => self.size.saturating_sub(self.offset),
        }
    }

    pub(super) fn has_inode(&self, stat: &Stat) -> bool {
        self.inode == stat.inode && self.born_ns.zip(stat.born_ns).is_none_or(|(own, other)| own == other)
    }

    /// Whether so much is read that no other log has the same by chance.
    pub(super) fn is_distinctive(&self) -> bool {
        self.offset >= WINDOW_BYTES as u64
    }

    pub(super) fn has_head(&self, head: &[u8]) -> bool {
        self.head_bytes == 0 || head.get(..self.head_bytes).is_some_and(|head| xxh3_64(head) == self.head_hash)
    }

    pub(super) fn set_head(&mut self, head: &[u8]) {
        self.head_hash = xxh3_64(head);
        self.head_bytes = head.len();
    }

    pub(super) fn has_tail(&self, window: &[u8]) -> bool {
        self.offset == 0 || xxh3_64(window) == self.tail_hash
    }

    /// Whether `content` has the bytes that were read last, at their place.
    pub(super) fn continues_in(&self, content: &mut Content) -> io::Result<bool> {
        Ok(content.window(self.offset)?.is_some_and(|window| self.has_tail(&window)))
    }

    /// `before` ends with the window before `offset`.
    pub(super) fn move_to(&mut self, offset: u64, before: &[u8]) {
        self.offset = offset;
        self.tail_hash = xxh3_64(&before[before.len().saturating_sub(WINDOW_BYTES)..]);
    }
}
