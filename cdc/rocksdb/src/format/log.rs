//! The records of a write-ahead log or a manifest, which may still be growing.
//!
//! A record is cut into fragments, of which none crosses a block. A recycled file has an older log's bytes after its
//! own, so there a fragment names its log, and what is no fragment is only the end.

use std::fs::File;
use std::os::unix::fs::FileExt;

use bytes::Bytes;

use super::{Error, PIECE_MAX_BYTES, compression, masked_crc};

const BLOCK_BYTES: usize = 32 << 10;
const READ_AHEAD_BYTES: usize = 8 * BLOCK_BYTES;
/// A checksum, a length and a type. The log's number follows in a file that can be recycled.
const HEADER_BYTES: usize = 7;
const RECYCLABLE_HEADER_BYTES: usize = 11;

// The types of fragments. Each has a recyclable twin.
const WHOLE: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
const LAST: u8 = 4;
const SET_COMPRESSION: u8 = 9;

pub struct LogFile {
    file: File,
    number: u64,
    /// Where the next record starts.
    offset: u64,
    window: Vec<u8>,
    window_start: u64,
    is_compressed: bool,
    is_recyclable: bool,
}

enum Fragment {
    /// Its type, and where in the window its bytes are.
    Found(u8, std::ops::Range<usize>),
    End,
    Damaged,
}

impl LogFile {
    /// It reads from `offset` on, where a record starts.
    pub fn open(file: File, number: u64, offset: u64) -> Result<Self, Error> {
        let mut log = Self {
            file,
            number,
            offset: 0,
            window: Vec::new(),
            window_start: 0,
            is_compressed: false,
            is_recyclable: false,
        };
        if offset > 0 {
            // The first record shows how all are written.
            log.next()?;
            log.offset = offset;
        }
        Ok(log)
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// The next record, with where it starts. `None` if that is not all there yet.
    pub fn next(&mut self) -> Result<Option<(u64, Bytes)>, Error> {
        let mut record: Option<Vec<u8>> = None;
        let mut at = self.offset;
        loop {
            let (kind, place) = match self.fragment(&mut at)? {
                Fragment::Found(kind, place) => (kind, place),
                Fragment::End => return self.end(None),
                Fragment::Damaged => return self.end(Some(at)),
            };
            let bytes = &self.window[place];
            match (kind, &mut record) {
                (WHOLE | FIRST, None) => record = Some(bytes.to_vec()),
                (MIDDLE | LAST, Some(record)) if record.len() + bytes.len() > PIECE_MAX_BYTES => {
                    return Err(Error::too_large());
                }
                (MIDDLE | LAST, Some(record)) => record.extend_from_slice(bytes),
                (WHOLE..=LAST, _) => return self.end(Some(at)),
                (SET_COMPRESSION, _) => self.is_compressed = bytes.first().is_some_and(|kind| *kind != 0),
                // The others describe the log, and hold no write.
                _ => {}
            }
            if let Some(record) = record.take_if(|_| matches!(kind, WHOLE | LAST)) {
                let record = if self.is_compressed { compression::zstd_frame(&record)? } else { record };
                return Ok(Some((std::mem::replace(&mut self.offset, at), record.into())));
            }
        }
    }

    /// Damage may be a write that is under way or was torn, unless whole blocks follow it.
    fn end(&mut self, damaged_at: Option<u64>) -> Result<Option<(u64, Bytes)>, Error> {
        self.window.clear();
        let Some(at) = damaged_at.filter(|_| !self.is_recyclable && self.offset > 0) else { return Ok(None) };
        let mut later = (at + 1).next_multiple_of(BLOCK_BYTES as u64);
        let is_followed = matches!(self.fragment(&mut later)?, Fragment::Found(..));
        self.window.clear();
        if is_followed && matches!(self.fragment(&mut { at })?, Fragment::Damaged) {
            Err(Error::Malformed)
        } else {
            Ok(None)
        }
    }

    /// Moves `at` past a fragment that it finds.
    fn fragment(&mut self, at: &mut u64) -> Result<Fragment, Error> {
        let mut room = BLOCK_BYTES - (*at % BLOCK_BYTES as u64) as usize;
        if room < if self.is_recyclable { RECYCLABLE_HEADER_BYTES } else { HEADER_BYTES } {
            *at += room as u64;
            room = BLOCK_BYTES;
        }
        let Some(start) = self.load(*at, HEADER_BYTES)? else { return Ok(Fragment::End) };
        let Some(&[c0, c1, c2, c3, low, high, kind]) = self.window[start..].first_chunk() else {
            return Ok(Fragment::End);
        };
        let is_recyclable = matches!(kind, 5..=8 | 11 | 131);
        let header_bytes = if is_recyclable { RECYCLABLE_HEADER_BYTES } else { HEADER_BYTES };
        let length = header_bytes + usize::from(u16::from_le_bytes([low, high]));
        if kind == 0 {
            return Ok(Fragment::End);
        } else if length > room {
            return Ok(Fragment::Damaged);
        }
        let Some(start) = self.load(*at, length)? else { return Ok(Fragment::End) };
        let fragment = &self.window[start..start + length];
        if masked_crc(&fragment[HEADER_BYTES - 1..]) != u32::from_le_bytes([c0, c1, c2, c3]) {
            return Ok(Fragment::Damaged);
        }
        self.is_recyclable |= is_recyclable;
        if is_recyclable && fragment[HEADER_BYTES..header_bytes] != (self.number as u32).to_le_bytes() {
            return Ok(Fragment::End);
        }
        *at += length as u64;
        Ok(Fragment::Found(
            if matches!(kind, 5..=8) { kind - LAST } else { kind },
            start + header_bytes..start + length,
        ))
    }

    /// Where in the window these bytes of the file are, unless it is shorter.
    fn load(&mut self, offset: u64, length: usize) -> Result<Option<usize>, Error> {
        let start = offset.checked_sub(self.window_start).and_then(|start| usize::try_from(start).ok());
        if let Some(start) = start.filter(|start| start.saturating_add(length) <= self.window.len()) {
            return Ok(Some(start));
        }
        let left = self.file.metadata()?.len().saturating_sub(offset);
        self.window.resize(left.min(READ_AHEAD_BYTES as u64) as usize, 0);
        let count = self.file.read_at(&mut self.window, offset)?;
        self.window.truncate(count);
        self.window_start = offset;
        Ok((count >= length).then_some(0))
    }
}
