//! An open file's bytes, which for a gzip file are those that it holds.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use capture::Problem;
use flate2::read::MultiGzDecoder;
use rustix::fs::{Mode, OFlags};

use crate::pattern::EXCLUDE_REMEDY;

/// How many bytes at a file's start, and before its offset, tell it from others.
pub(super) const WINDOW_BYTES: usize = 1024;

const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 8];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stat {
    pub device: u64,
    pub inode: u64,
    /// Not every file system has it.
    pub born_ns: Option<i64>,
    pub modified_ns: i64,
    /// A rename changes this too.
    pub changed_ns: i64,
    pub size: u64,
    pub is_deleted: bool,
}

impl From<&Metadata> for Stat {
    fn from(metadata: &Metadata) -> Self {
        let nanos = |seconds: i64, nanos: i64| seconds.saturating_mul(1_000_000_000).saturating_add(nanos);
        let born = metadata.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            born_ns: born.and_then(|born| i64::try_from(born.as_nanos()).ok()).filter(|born| *born > 0),
            modified_ns: nanos(metadata.mtime(), metadata.mtime_nsec()),
            changed_ns: nanos(metadata.ctime(), metadata.ctime_nsec()),
            size: metadata.size(),
            is_deleted: metadata.nlink() == 0,
        }
    }
}

pub(super) struct Content {
    file: Arc<File>,
    inflater: Option<Box<Inflater>>,
}

impl Content {
    /// Fails with `NotFound` if another file than that of `stat` is there by now.
    pub fn open(location: &str, stat: &Stat) -> io::Result<Self> {
        // What has taken its place may be a FIFO, which would block, or a link that the guard has not seen.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(location, flags, Mode::empty())?);
        let mut content = Self { file: Arc::new(file), inflater: None };
        let opened = content.stat()?;
        if (opened.device, opened.inode, opened.born_ns) != (stat.device, stat.inode, stat.born_ns) {
            return Err(ErrorKind::NotFound.into());
        }
        content.rewind()?;
        Ok(content)
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Ok(Stat::from(&self.file.metadata()?))
    }

    pub fn is_compressed(&self) -> bool {
        self.inflater.is_some()
    }

    /// The first bytes as they are now. A gzip file may be still in the making.
    pub fn head(&mut self) -> io::Result<Vec<u8>> {
        let stored = self.rewind()?;
        if !self.is_compressed() {
            return Ok(stored);
        }
        let mut head = Vec::new();
        match Inflater::new(&self.file).decoder.take(WINDOW_BYTES as u64).read_to_end(&mut head) {
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error),
            Ok(_) | Err(_) => Ok(head),
        }
    }

    /// Finds out again whether it is compressed, since an empty file does not tell. Returns the first stored bytes.
    fn rewind(&mut self) -> io::Result<Vec<u8>> {
        let stored = read_at(&self.file, 0, WINDOW_BYTES)?;
        self.inflater = stored.starts_with(&GZIP_MAGIC).then(|| Box::new(Inflater::new(&self.file)));
        Ok(stored)
    }

    /// Fewer bytes than `length` only at the end.
    pub fn read(&mut self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let Some(inflater) = &mut self.inflater else { return read_at(&self.file, offset, length) };
        if offset < inflater.start {
            **inflater = Inflater::new(&self.file);
        }
        let read = inflater.read(offset, length);
        if read.is_err() {
            **inflater = Inflater::new(&self.file);
        }
        read
    }

    /// The bytes just before `end`, or `None` if it ends earlier.
    pub fn window(&mut self, end: u64) -> io::Result<Option<Vec<u8>>> {
        let length = end.min(WINDOW_BYTES as u64);
        Ok(Some(self.read(end - length, length as usize)?).filter(|bytes| bytes.len() as u64 == length))
    }

    pub fn length(&self) -> io::Result<u64> {
        match self.inflater {
            Some(_) => io::copy(&mut Inflater::new(&self.file).decoder, &mut io::sink()),
            None => Ok(self.stat()?.size),
        }
    }
}

fn read_at(file: &Arc<File>, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    ReadAt { file: file.clone(), offset }.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads a file from a place of its own.
struct ReadAt {
    file: Arc<File>,
    offset: u64,
}

impl Read for ReadAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// Keeps what it last gave, since each read begins inside the one before.
struct Inflater {
    decoder: MultiGzDecoder<ReadAt>,
    start: u64,
    kept: Vec<u8>,
}

impl Inflater {
    fn new(file: &Arc<File>) -> Self {
        Self { decoder: MultiGzDecoder::new(ReadAt { file: file.clone(), offset: 0 }), start: 0, kept: Vec::new() }
    }

    fn read(&mut self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let dropped = (offset - self.start).min(self.kept.len() as u64);
        self.kept.drain(..dropped as usize);
        self.start += dropped;
        self.start += io::copy(&mut (&mut self.decoder).take(offset - self.start), &mut io::sink())?;
        let lacking = length.saturating_sub(self.kept.len());
        (&mut self.decoder).take(lacking as u64).read_to_end(&mut self.kept)?;
        Ok(self.kept[..length.min(self.kept.len())].to_vec())
    }
}

/// Why a file that begins so is not read.
pub(super) fn refusal(head: &[u8]) -> Option<Problem> {
    match head {
        [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [0xfd, b'7', b'z', b'X', b'Z', 0, ..]
        | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..]
        | [4, 0x22, 0x4d, 0x18, ..]
        | [b'P', b'K', 3, 4, ..] => Some(Problem::new("it is compressed, and not with gzip", EXCLUDE_REMEDY)),
        [0xff, 0xfe, 1..=0x7f, 0, ..] | [0xfe, 0xff, 0, 1..=0x7f, ..] => {
            Some(Problem::new("it is UTF-16, whose lines do not end in one byte", "have it written as UTF-8"))
        }
        _ if head.starts_with(b"-----BEGIN ") => Some(Problem::new("it holds a key or a certificate", EXCLUDE_REMEDY)),
        _ => None,
    }
}
