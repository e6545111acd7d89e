//! The events of one transaction, waiting for its outcome: in memory, and past a bound in a file without a name.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::Path;

use capture::{MemoryPool, MemoryShare, SourceError};

use crate::values::input::little_endian;

const MEMORY_MAX_BYTES: usize = 8 << 20;
/// For the transactions that are being read. While many sources read large ones, more of each waits on disk.
static TRANSACTIONS: MemoryPool = MemoryPool::new(16 << 20, 256 << 10, MEMORY_MAX_BYTES);
const READ_BUFFER_BYTES: usize = 64 << 10;
/// Type, server id, offset and the body's length. Prepared XA rows are stored in this form.
const HEADER_BYTES: usize = 1 + 4 + 8 + 4;

#[derive(Clone, Copy)]
pub(crate) struct BufferedEvent<'a> {
    pub event_type: u8,
    pub server_id: u32,
    pub offset: u64,
    pub body: &'a [u8],
}

#[derive(Default)]
pub(crate) struct BufferedEvents {
    /// The events after those in `spilled`.
    memory: Vec<u8>,
    spilled: Option<File>,
    spilled_count: u64,
    count: u64,
    /// Prepared XA rows have none: whether they are stored must not depend on other sources.
    share: Option<MemoryShare>,
}

fn spill_error(error: &io::Error) -> SourceError {
    SourceError::environment(
        format!("a large transaction cannot wait on disk: {error}"),
        "free space in the cache folder, or set `storage.cache.dir` to a folder that has some",
    )
}

impl BufferedEvents {
    pub fn expecting(size_bytes: u64) -> Self {
        let memory = Vec::with_capacity((size_bytes as usize).min(TRANSACTIONS.share_bytes()));
        Self { memory, share: Some(MemoryShare::of(&TRANSACTIONS)), ..Self::default() }
    }

    /// The inverse of [`BufferedEvents::in_memory`].
    pub fn from_bytes(memory: Vec<u8>) -> Self {
        Self { memory, ..Self::default() }
    }

    /// All of the events, unless some are on disk.
    pub fn in_memory(&self) -> Option<&[u8]> {
        self.spilled.is_none().then_some(&self.memory)
    }

    /// How many events were pushed.
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn push(&mut self, event: BufferedEvent, spill_dir: &Path) -> Result<(), SourceError> {
        let bytes = self.memory.len() + HEADER_BYTES + event.body.len();
        let is_full = self.share.as_mut().map_or(bytes > MEMORY_MAX_BYTES, |share| share.is_filled_by(bytes));
        if is_full && !self.memory.is_empty() {
            self.spill(spill_dir).map_err(|error| spill_error(&error))?;
        }
        self.memory.push(event.event_type);
        self.memory.extend(event.server_id.to_le_bytes());
        self.memory.extend(event.offset.to_le_bytes());
        self.memory.extend((event.body.len() as u32).to_le_bytes());
        self.memory.extend_from_slice(event.body);
        self.count += 1;
        Ok(())
    }

    fn spill(&mut self, dir: &Path) -> io::Result<()> {
        let file = match &mut self.spilled {
            Some(file) => file,
            None => self.spilled.insert(std::fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir))?),
        };
        file.write_all(&self.memory)?;
        self.memory.clear();
        self.memory.shrink_to(2 * TRANSACTIONS.share_bytes());
        self.spilled_count = self.count;
        Ok(())
    }

    pub fn into_reader(mut self) -> Result<BufferedEventReader, SourceError> {
        let rewound = |mut file: File| file.rewind().map(|()| BufReader::with_capacity(READ_BUFFER_BYTES, file));
        let spilled = self.spilled.take().map(rewound).transpose().map_err(|error| spill_error(&error))?;
        let Self { spilled_count, memory, share, .. } = self;
        Ok(BufferedEventReader { spilled, spilled_count, body: Vec::new(), memory, at: 0, _share: share })
    }
}

pub(crate) struct BufferedEventReader {
    spilled: Option<BufReader<File>>,
    spilled_count: u64,
    body: Vec<u8>,
    memory: Vec<u8>,
    at: usize,
    _share: Option<MemoryShare>,
}

/// An event without its body, and the body's length.
fn parse_header(header: &[u8; HEADER_BYTES]) -> (BufferedEvent<'static>, usize) {
    let number = |at: usize, bytes: usize| little_endian(&header[at..at + bytes]);
    let event =
        BufferedEvent { event_type: header[0], server_id: number(1, 4) as u32, offset: number(5, 8), body: &[] };
    (event, number(13, 4) as usize)
}

impl BufferedEventReader {
    pub fn next(&mut self) -> Result<Option<BufferedEvent<'_>>, SourceError> {
        if let Some(file) = self.spilled.as_mut().filter(|_| self.spilled_count > 0) {
            self.spilled_count -= 1;
            let mut header = [0; HEADER_BYTES];
            file.read_exact(&mut header).map_err(|error| spill_error(&error))?;
            let (event, length) = parse_header(&header);
            self.body.resize(length, 0);
            file.read_exact(&mut self.body).map_err(|error| spill_error(&error))?;
            return Ok(Some(BufferedEvent { body: &self.body, ..event }));
        }
        let Some((header, rest)) = self.memory.get(self.at..).and_then(<[u8]>::split_first_chunk) else {
            return Ok(None);
        };
        let (event, length) = parse_header(header);
        let body = rest.get(..length).ok_or_else(|| spill_error(&io::ErrorKind::UnexpectedEof.into()))?;
        self.at += HEADER_BYTES + length;
        Ok(Some(BufferedEvent { body, ..event }))
    }
}
