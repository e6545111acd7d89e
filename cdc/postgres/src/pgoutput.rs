//! The messages of `pgoutput`, protocol version 1. Nothing here allocates for a row.

use std::borrow::Cow;

use change::TableName;
use serde::{Deserialize, Serialize};

use super::Lsn;

/// PostgreSQL counts from the year 2000.
pub(super) const EPOCH_US: i64 = 946_684_800_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the server sent {0}")]
pub(super) struct Malformed(pub &'static str);

/// A table as it was when the changes that follow were made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Relation {
    pub oid: u32,
    pub name: TableName,
    /// Whether old rows are logged whole.
    pub full_identity: bool,
    pub columns: Vec<RelationColumn>,
}

impl Relation {
    /// The places of the replica identity's columns, if that is an index.
    pub fn identity(&self) -> Vec<usize> {
        let flagged = self.columns.iter().enumerate().filter(|(_, column)| column.in_identity && !self.full_identity);
        flagged.map(|(place, _)| place).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct RelationColumn {
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    pub in_identity: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cell<'a> {
    Null,
    /// A large value that the update did not change, and the log leaves out.
    Unchanged,
    Text(&'a [u8]),
}

/// A row's cells, which have been checked to be all there.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuple<'a> {
    pub count: usize,
    pub has_null: bool,
    pub has_unchanged: bool,
    cells: &'a [u8],
}

impl<'a> Tuple<'a> {
    /// At least the length of all its texts.
    pub fn size_bytes(self) -> usize {
        self.cells.len()
    }

    pub fn cells(self) -> impl Iterator<Item = Cell<'a>> {
        let mut input = Input(self.cells);
        std::iter::from_fn(move || input.cell().ok())
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Old<'a> {
    pub tuple: Tuple<'a>,
    /// If not, it has only the replica identity's columns.
    pub whole: bool,
}

#[derive(Debug)]
pub(super) enum Message<'a> {
    Begin {
        commit: Lsn,
        committed_at_us: i64,
        xid: u32,
    },
    Commit {
        end: Lsn,
    },
    /// The transaction was itself replicated, from this origin.
    Origin {
        name: &'a str,
        lsn: Lsn,
    },
    Relation(Relation),
    /// Names a type, which the catalog is asked about anyway.
    Type,
    /// An insert, an update or a delete, by which images it has.
    Row {
        relation: u32,
        old: Option<Old<'a>>,
        new: Option<Tuple<'a>>,
        is_update: bool,
    },
    Truncate(Vec<u32>),
    Logical {
        transactional: bool,
        lsn: Lsn,
        prefix: &'a str,
        content: &'a [u8],
    },
}

/// Reads the big-endian fields of the server's messages.
pub(super) struct Input<'a>(pub &'a [u8]);

const SHORT: Malformed = Malformed("a message that ends too soon");

impl<'a> Input<'a> {
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(SHORT)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn number(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn lsn(&mut self) -> Result<Lsn, Malformed> {
        self.array().map(u64::from_be_bytes).map(Lsn)
    }

    /// Bytes after their length, or `None` for the length -1.
    #[inline]
    pub fn sized(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        let length = self.number()?;
        if length == u32::MAX {
            return Ok(None);
        }
        let (bytes, rest) = self.0.split_at_checked(length as usize).ok_or(SHORT)?;
        self.0 = rest;
        Ok(Some(bytes))
    }

    fn until_nul(&mut self) -> Result<&'a [u8], Malformed> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.0).map_err(|_| SHORT)?;
        self.0 = self.0.get(text.count_bytes() + 1..).unwrap_or_default();
        Ok(text.to_bytes())
    }

    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.until_nul()?).map_err(|_| Malformed("a name that is not UTF-8"))
    }

    /// For what can have any bytes in a `SQL_ASCII` database, whether or not it is captured.
    pub fn lossy_text(&mut self) -> Result<Cow<'a, str>, Malformed> {
        self.until_nul().map(String::from_utf8_lossy)
    }

    #[inline]
    fn cell(&mut self) -> Result<Cell<'a>, Malformed> {
        match self.byte()? {
            b'n' => Ok(Cell::Null),
            b'u' => Ok(Cell::Unchanged),
            b't' => self.sized()?.map(Cell::Text).ok_or(SHORT),
            _ => Err(Malformed("a value of an unknown kind")),
        }
    }

    fn tuple(&mut self) -> Result<Tuple<'a>, Malformed> {
        let count = usize::from(u16::from_be_bytes(self.array()?));
        let mut has_null = false;
        let mut has_unchanged = false;
        let start = self.0;
        for _ in 0..count {
            let cell = self.cell()?;
            has_null |= cell == Cell::Null;
            has_unchanged |= cell == Cell::Unchanged;
        }
        Ok(Tuple { count, has_null, has_unchanged, cells: start.get(..start.len() - self.0.len()).ok_or(SHORT)? })
    }

    fn row(&mut self, kind: u8) -> Result<Message<'a>, Malformed> {
        let relation = self.number()?;
        let mut old = None;
        let mut new = None;
        while !self.0.is_empty() {
            match (self.byte()?, &old, &new) {
                (image @ (b'K' | b'O'), None, None) => old = Some(Old { tuple: self.tuple()?, whole: image == b'O' }),
                (b'N', _, None) => new = Some(self.tuple()?),
                _ => return Err(Malformed("a row image of an unknown kind")),
            }
        }
        match (kind, &old, &new) {
            (b'I', None, Some(_)) | (b'U', _, Some(_)) | (b'D', Some(_), None) => {
                Ok(Message::Row { relation, old, new, is_update: kind == b'U' })
            }
            _ => Err(Malformed("a change without its row")),
        }
    }

    fn relation(&mut self) -> Result<Relation, Malformed> {
        let oid = self.number()?;
        let name = TableName::new(self.lossy_text()?, self.lossy_text()?);
        let full_identity = self.byte()? == b'f';
        let mut columns = Vec::new();
        for _ in 0..u16::from_be_bytes(self.array()?) {
            let in_identity = self.byte()? & 1 == 1;
            let name = self.lossy_text()?.into_owned();
            columns.push(RelationColumn {
                name,
                type_oid: self.number()?,
                modifier: self.number()?.cast_signed(),
                in_identity,
            });
        }
        Ok(Relation { oid, name, full_identity, columns })
    }
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut input = Input(bytes);
        Ok(match input.byte()? {
            kind @ (b'I' | b'U' | b'D') => input.row(kind)?,
            b'B' => {
                let commit = input.lsn()?;
                let time = i64::from_be_bytes(input.array()?);
                Self::Begin { commit, committed_at_us: time.saturating_add(EPOCH_US), xid: input.number()? }
            }
            b'C' => {
                let _flags_and_start = input.array::<9>()?;
                Self::Commit { end: input.lsn()? }
            }
            b'O' => Self::Origin { lsn: input.lsn()?, name: input.text()? },
            b'R' => Self::Relation(input.relation()?),
            b'Y' => Self::Type,
            b'T' => {
                let count = input.number()?;
                let _options = input.byte()?;
                Self::Truncate((0..count).map(|_| input.number()).collect::<Result<_, _>>()?)
            }
            b'M' => {
                let transactional = input.byte()? & 1 == 1;
                let lsn = input.lsn()?;
                let prefix = input.text()?;
                Self::Logical { transactional, lsn, prefix, content: input.sized()?.ok_or(SHORT)? }
            }
            _ => return Err(Malformed("a message of an unknown kind")),
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const UPDATE: &[u8] = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";
    const SAMPLES: [&[u8]; 6] = [
        UPDATE,
        b"R\0\0\0\x07public\0t\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff",
        b"T\0\0\0\x02\0\0\0\0\x07\0\0\0\x08",
        b"M\x01\0\0\0\0\0\0\0\x09audit\0\0\0\0\x02hi",
        b"B\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x01\0\0\0\x05",
        b"D\0\0\0\x07O\0\x01n",
    ];

    #[test]
    fn an_update_gives_its_key_and_marks_what_it_left_out() {
        let Ok(Message::Row { relation: 7, old: Some(old), new: Some(new), is_update: true }) = Message::parse(UPDATE)
        else {
            panic!("not an update");
        };
        assert!(!old.whole);
        assert_eq!(old.tuple.cells().collect::<Vec<_>>(), [Cell::Text(b"1"), Cell::Null]);
        assert_eq!(new.cells().collect::<Vec<_>>(), [Cell::Text(b"2"), Cell::Unchanged]);
    }

    #[test]
    fn a_damaged_message_is_refused_or_whole() {
        let mut random = StdRng::seed_from_u64(5);
        for sample in SAMPLES {
            assert!(Message::parse(sample).is_ok());
            assert!((0..sample.len()).all(|end| Message::parse(&sample[..end]).is_err()));
            for _ in 0..20_000 {
                let mut bytes = sample.to_vec();
                for _ in 0..random.random_range(1..4) {
                    let at = random.random_range(0..bytes.len());
                    bytes[at] = [0, 1, 0xff, b't', b'N', random.random()][random.random_range(0..6)];
                }
                if let Ok(Message::Row { old, new, .. }) = Message::parse(&bytes) {
                    assert!(
                        old.map(|old| old.tuple).into_iter().chain(new).all(|row| row.cells().count() == row.count)
                    );
                }
            }
        }
    }
}
