//! Reads the lines that a look has found: the logs in turns, and the files of one log from old to new.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::{self, BufRead};
use std::ops::Range;

use super::content::WINDOW_BYTES;
use super::cursor::Phase;
use super::file::Followed;
use super::{Follower, names};

/// The most that is read of a file in one turn, unless a line is longer.
const CHUNK_BYTES: usize = 256 << 10;
const CHUNK_LINES_MAX: usize = 4096;
/// A step ends once its records take about this much memory.
const STEP_BYTES: usize = 1 << 20;
/// What a record takes beyond its line and its path.
const RECORD_OVERHEAD_BYTES: usize = 128;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// How a file begins that was truncated under a writer which does not append: with zeros, up to the writer's place.
const HOLE: [u8; 16] = [0; 16];

/// The start of a line.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Place {
    pub number: u64,
    pub path: String,
    pub offset: u64,
}

/// Lines that follow one another in a file.
pub(crate) struct Chunk {
    pub number: u64,
    pub path: String,
    /// The offset of `bytes` in the file.
    start: u64,
    bytes: Vec<u8>,
    lines: Vec<Range<usize>>,
    /// Whether the file has ended inside the last line.
    is_cut: bool,
}

pub(crate) struct Line<'a> {
    pub offset: u64,
    /// Without the line end.
    pub bytes: &'a [u8],
    pub is_unterminated: bool,
}

impl Chunk {
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        self.lines.iter().enumerate().map(|(index, range)| Line {
            offset: self.start + range.start as u64,
            bytes: &self.bytes[range.clone()],
            is_unterminated: self.is_cut && index + 1 == self.lines.len(),
        })
    }
}

#[derive(Default)]
pub(crate) struct Step {
    pub chunks: Vec<Chunk>,
    /// The lines that were left out as asked.
    pub skipped: Vec<Place>,
    /// A line past the limit. Its file is read up to it.
    pub too_long: Option<Place>,
}

/// How a file's turn ended.
#[derive(Clone, Copy, PartialEq)]
enum End {
    More,
    /// It has no more whole lines.
    Drained,
    TooLong,
    /// It no longer has the bytes that were read.
    Changed,
}

impl Follower {
    pub(super) fn plan(&mut self, now_ns: i64) {
        let wait_ns = self.settings.rotate_wait_ns;
        let mut logs = HashMap::<_, Vec<_>>::new();
        for (number, file) in self.files.iter().filter(|(_, file)| file.has_lines(wait_ns, now_ns)) {
            logs.entry(names::series(&file.cursor.home)).or_default().push((*number, file));
        }
        let mut logs = Vec::from_iter(logs.into_values());
        for files in &mut logs {
            files.sort_by_key(|(_, file)| file.age_rank());
        }
        logs.sort_by_key(|files| files.first().map(|(_, file)| (file.turn, file.age_rank())));
        self.queue = logs.iter().map(|files| files.iter().map(|(number, _)| *number).collect()).collect();
    }

    /// The next lines. `skip` has the numbers and offsets of lines to leave out.
    pub fn read(&mut self, skip: &BTreeSet<(u64, u64)>, now_ns: i64) -> Step {
        let (mut step, mut size_bytes) = (Step::default(), 0);
        while size_bytes < STEP_BYTES
            && step.too_long.is_none()
            && let Some(mut files) = self.queue.pop_front()
        {
            size_bytes += self.take_turn(&mut files, skip, &mut step, now_ns);
            if !files.is_empty() {
                self.queue.push_back(files);
            }
        }
        step
    }

    /// Reads a chunk of a log's first file, and returns its cost in bytes.
    fn take_turn(
        &mut self,
        files: &mut VecDeque<u64>,
        skip: &BTreeSet<(u64, u64)>,
        step: &mut Step,
        now_ns: i64,
    ) -> usize {
        let Some(number) = files.pop_front() else { return 0 };
        let Some(file) = self.files.get_mut(&number) else { return 0 };
        self.turns += 1;
        file.turn = self.turns;
        if !file.cursor.is_skipping && skip.contains(&(number, file.cursor.offset)) {
            file.cursor.is_skipping = true;
            step.skipped.push(file.place(number));
        }
        let is_complete = file.is_complete(self.settings.rotate_wait_ns, now_ns);
        let mut size_bytes = WINDOW_BYTES;
        match file.read(number, self.settings.max_line_bytes, is_complete) {
            Ok((chunk, end)) => {
                match end {
                    End::More => files.push_front(number),
                    End::Drained => {}
                    End::TooLong => step.too_long = Some(file.place(number)),
                    // Its rest comes before the later files, once the next look has found it.
                    End::Changed => {
                        file.is_verified = false;
                        files.clear();
                    }
                }
                size_bytes =
                    chunk.bytes.capacity() + chunk.lines.len() * (RECORD_OVERHEAD_BYTES + 2 * chunk.path.len());
                step.chunks.extend(Some(chunk).filter(|chunk| !chunk.lines.is_empty()));
            }
            Err(error) => {
                file.fail(&error);
                if file.problem.is_none() {
                    files.clear();
                }
            }
        }
        self.limit_open_files(number);
        size_bytes
    }

    /// Leaves out the whole lines that the files have now.
    pub fn start_at_end(&mut self) {
        self.queue.clear();
        for number in Vec::from_iter(self.files.keys().copied()) {
            let Some(file) = self.files.get_mut(&number).filter(|file| file.problem.is_none()) else { continue };
            if let Err(error) = file.skip_to_end(self.settings.max_line_bytes) {
                file.fail(&error);
            }
            self.limit_open_files(number);
        }
    }
}

impl Followed {
    fn place(&self, number: u64) -> Place {
        Place { number, path: self.cursor.path.clone(), offset: self.cursor.offset }
    }

    /// Whether its writer has left it, so that a last line without an end will get none.
    fn is_complete(&self, wait_ns: i64, now_ns: i64) -> bool {
        self.cursor.is_compressed || (self.cursor.is_rotated() && self.is_quiet_for(wait_ns, now_ns))
    }

    fn has_lines(&self, wait_ns: i64, now_ns: i64) -> bool {
        let is_readable = self.cursor.phase == Phase::Reading && self.problem.is_none() && !self.is_sought();
        let has_grown = self.cursor.size > self.searched_to;
        is_readable && self.cursor.unread_bytes() > 0 && (has_grown || self.is_complete(wait_ns, now_ns))
    }

    /// Lower for the file of a log that was written first. A writer may be late to leave the one that was being read.
    fn age_rank(&self) -> impl Ord {
        let cursor = &self.cursor;
        let was_being_read = cursor.is_rotated() && cursor.offset > 0;
        let is_old = cursor.is_rotated() || names::is_numbered(&cursor.location);
        let generation = Reverse(names::generation(&cursor.location));
        (!is_old, !was_being_read, cursor.modified_ns, generation, cursor.location.as_str())
    }

    fn read(&mut self, number: u64, max_line_bytes: usize, is_complete: bool) -> io::Result<(Chunk, End)> {
        let window_bytes = self.cursor.offset.min(WINDOW_BYTES as u64) as usize;
        let start = self.cursor.offset - window_bytes as u64;
        let path = self.cursor.path.clone();
        let mut chunk = Chunk { number, path, start, bytes: Vec::new(), lines: Vec::new(), is_cut: false };
        let mut wanted = match self.cursor.is_compressed {
            true => CHUNK_BYTES,
            false => self.cursor.unread_bytes().saturating_add(WINDOW_BYTES as u64).min(CHUNK_BYTES as u64) as usize,
        };
        loop {
            chunk.bytes = self.content()?.read(start, window_bytes + wanted)?;
            if !self.is_still_itself(chunk.bytes.get(..window_bytes))? {
                return Ok((chunk, End::Changed));
            }
            let is_at_end = chunk.bytes.len() < window_bytes + wanted;
            let read_to = start + chunk.bytes.len() as u64;
            let is_last = is_at_end && is_complete && (self.cursor.is_compressed || read_to == self.cursor.size);
            let first = self.pass_over(&chunk, window_bytes);
            let (taken, end) = chunk.split(first, max_line_bytes, is_at_end, is_last);
            if taken == window_bytes && end == End::More {
                wanted = wanted.saturating_mul(4).min(max_line_bytes + "\r\n".len()).max(wanted + 1);
                continue;
            }
            self.cursor.move_to(start + taken as u64, &chunk.bytes[..taken]);
            if !self.cursor.is_compressed {
                self.cursor.size = self.cursor.size.max(read_to);
            }
            if end == End::Drained {
                self.searched_to = read_to;
                self.cursor.is_finished = is_last;
                self.content.take_if(|content| content.is_compressed());
            }
            return Ok((chunk, end));
        }
    }

    /// Called after a read, so that a truncation before or during it shows.
    fn is_still_itself(&mut self, window: Option<&[u8]>) -> io::Result<bool> {
        if !window.is_some_and(|window| self.cursor.has_tail(window)) {
            return Ok(false);
        }
        if self.cursor.is_compressed {
            return Ok(true);
        }
        let head = self.content()?.head()?;
        let is_intact = self.cursor.has_head(&head);
        if is_intact {
            self.set_head(head);
        }
        Ok(is_intact)
    }

    /// The first place from `at` on that is not in a skipped line, a byte-order mark or a hole.
    fn pass_over(&mut self, chunk: &Chunk, at: usize) -> usize {
        let (before, rest) = chunk.bytes.split_at(at);
        if self.cursor.is_skipping {
            let length = line_length(rest);
            self.cursor.is_skipping = length.is_none();
            at + length.unwrap_or(rest.len())
        } else if self.cursor.offset == 0 && rest.starts_with(BYTE_ORDER_MARK) {
            BYTE_ORDER_MARK.len()
        } else if self.head.starts_with(&HOLE) && before.iter().all(|byte| *byte == 0) {
            at + rest.iter().take_while(|byte| **byte == 0).count()
        } else {
            at
        }
    }

    fn skip_to_end(&mut self, max_line_bytes: usize) -> io::Result<()> {
        let size = self.cursor.size;
        if self.cursor.is_compressed {
            self.cursor.is_finished = true;
        } else {
            let has_whole_lines = self.content()?.window(size)?.is_some_and(|last| last.contains(&b'\n'));
            let start = size.saturating_sub(if has_whole_lines { WINDOW_BYTES } else { max_line_bytes + 2 } as u64);
            let bytes = self.content()?.read(start, (size - start) as usize)?;
            let offset = match bytes.iter().rposition(|byte| *byte == b'\n') {
                Some(at) => start + at as u64 + 1,
                None if start == 0 => return Ok(()),
                None => {
                    self.cursor.is_skipping = true;
                    size
                }
            };
            let Some(window) = self.content()?.window(offset)? else { return Ok(()) };
            self.cursor.move_to(offset, &window);
        }
        self.cursor.phase = Phase::Reading;
        Ok(())
    }
}

/// The length of the first line with its end, if it has one.
fn line_length(bytes: &[u8]) -> Option<usize> {
    // This is the standard library's fast search for a byte.
    let length = { bytes }.skip_until(b'\n').ok()?;
    bytes[..length].ends_with(b"\n").then_some(length)
}

impl Chunk {
    /// Takes the lines from `at` on, and returns where it stopped. With `is_last`, the file's end also ends a line.
    fn split(&mut self, mut at: usize, max_line_bytes: usize, is_at_end: bool, is_last: bool) -> (usize, End) {
        while self.lines.len() < CHUNK_LINES_MAX {
            let rest = &self.bytes[at..];
            let length = line_length(rest);
            let line = length.map_or(rest, |length| &rest[..length - 1]);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            if line.len() > max_line_bytes {
                return (at, End::TooLong);
            }
            if length.is_none() && (!is_last || rest.is_empty()) {
                return (at, if is_at_end { End::Drained } else { End::More });
            }
            self.lines.push(at..at + line.len());
            self.is_cut = length.is_none();
            at += length.unwrap_or(rest.len());
        }
        (at, if at == self.bytes.len() && is_at_end { End::Drained } else { End::More })
    }
}
