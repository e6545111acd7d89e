//! Checks a request's bytes before `kafka-protocol` sees them.
//!
//! That crate reserves whatever length an array claims, so 20 bytes can abort the process, and it turns an element of
//! two bytes into a struct of a hundred. The invariant: for a body that passes [`check`], the frame, the decoded
//! request and the part of the response that echoes it together take at most [`FRAME_MAX_BYTES`].
//!
//! It holds because the guard walks the very bytes that the decoder will, led by each API's layout, and charges for
//! every element. The tests compare each layout with the decoder, at every version.

use bytes::{Buf, TryGetError};

use crate::net::limits::FRAME_MAX_BYTES;

/// The charge for an array element or a tagged field: its struct in the request and in the response, and its encoding.
const ELEMENT_BYTES: usize = 512;
/// Kafka's own limit, in every version.
const STRING_MAX_BYTES: usize = i16::MAX as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Violation {
    #[error("it ends before its last field")]
    Truncated,
    #[error("it holds an invalid length")]
    Length,
    #[error("it has too many elements: name fewer topics and partitions in one request")]
    TooLarge,
}

impl From<TryGetError> for Violation {
    fn from(_: TryGetError) -> Self {
        Self::Truncated
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Fixed(usize),
    Text,
    Blob,
    /// An array of plain values.
    Values(&'static Kind),
    /// An array of structs.
    Structs(&'static [Field]),
    Struct(&'static [Field]),
    /// A struct after a byte that says whether it is there.
    Nullable(&'static [Field]),
}

pub(crate) const I8: Kind = Kind::Fixed(1);
pub(crate) const I16: Kind = Kind::Fixed(2);
pub(crate) const I32: Kind = Kind::Fixed(4);
pub(crate) const I64: Kind = Kind::Fixed(8);
pub(crate) const UUID: Kind = Kind::Fixed(16);

#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub tag: Option<u32>,
    since: i16,
    until: i16,
}

pub(crate) const fn field(name: &'static str, kind: Kind) -> Field {
    Field { name, kind, tag: None, since: 0, until: i16::MAX }
}

impl Field {
    pub const fn since(self, since: i16) -> Self {
        Self { since, ..self }
    }

    pub const fn until(self, until: i16) -> Self {
        Self { until, ..self }
    }

    /// A layout must list every tag that the decoder knows, because it reads those without regard to their size.
    pub const fn tagged(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    pub fn is_in(&self, version: i16) -> bool {
        (self.since..=self.until).contains(&version)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{violation} (at {field})")]
pub(crate) struct Rejection {
    pub violation: Violation,
    field: &'static str,
}

/// Checks what follows the client id: the header's tagged fields, then the body. Returns where the body starts.
///
/// Bytes after the last field are allowed, as in Kafka: some releases of librdkafka send them.
pub(crate) fn check(bytes: &[u8], layout: &[Field], version: i16, is_flexible: bool) -> Result<usize, Rejection> {
    check_within(bytes, layout, version, is_flexible, FRAME_MAX_BYTES.saturating_sub(bytes.len()))
}

/// The same for what follows a response's correlation id, too.
pub(crate) fn check_within(
    bytes: &[u8],
    layout: &[Field],
    version: i16,
    is_flexible: bool,
    budget_bytes: usize,
) -> Result<usize, Rejection> {
    let mut walk = Walk { rest: bytes, version, is_flexible, budget_bytes, field: "header" };
    let walked = walk.fields(&[]).and_then(|()| {
        let body_start = bytes.len() - walk.rest.len();
        walk.fields(layout).map(|()| body_start)
    });
    walked.map_err(|violation| Rejection { violation, field: walk.field })
}

struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    is_flexible: bool,
    budget_bytes: usize,
    field: &'static str,
}

impl<'a> Walk<'a> {
    /// Recurses as deep as the layout, whatever the bytes are.
    fn fields(&mut self, fields: &[Field]) -> Result<(), Violation> {
        let version = self.version;
        for field in fields.iter().filter(|field| field.tag.is_none() && field.is_in(version)) {
            self.field = field.name;
            self.value(field.kind)?;
        }
        if self.is_flexible { self.tagged_fields(fields) } else { Ok(()) }
    }

    fn tagged_fields(&mut self, fields: &[Field]) -> Result<(), Violation> {
        for _ in 0..self.varint()? {
            self.charge(ELEMENT_BYTES)?;
            let tag = self.varint()?;
            let size = self.varint()? as usize;
            let Some(known) = fields.iter().find(|field| field.tag == Some(tag)) else {
                self.skip(size)?;
                continue;
            };
            self.field = known.name;
            let before = self.rest.len();
            self.value(known.kind)?;
            if before - self.rest.len() != size {
                return Err(Violation::Length);
            }
        }
        Ok(())
    }

    fn value(&mut self, kind: Kind) -> Result<(), Violation> {
        match kind {
            Kind::Fixed(size) => self.skip(size),
            Kind::Text => {
                let length = self.length(|rest| rest.try_get_i16().map(i32::from))?;
                if length > STRING_MAX_BYTES {
                    return Err(Violation::Length);
                }
                self.copied(length)
            }
            Kind::Blob => {
                let length = self.length(Buf::try_get_i32)?;
                self.copied(length)
            }
            Kind::Values(element) => (0..self.count()?).try_for_each(|_| self.value(*element)),
            Kind::Structs(fields) => (0..self.count()?).try_for_each(|_| self.fields(fields)),
            Kind::Struct(fields) => self.fields(fields),
            Kind::Nullable(fields) => match self.rest.try_get_i8()? {
                1 => self.fields(fields),
                -1 => Ok(()),
                _ => Err(Violation::Length),
            },
        }
    }

    /// Decoding shares the frame's bytes, but a handler may keep a copy of them and send another back.
    fn copied(&mut self, length: usize) -> Result<(), Violation> {
        self.skip(length)?;
        self.charge(2 * length)
    }

    fn count(&mut self) -> Result<usize, Violation> {
        let count = self.length(Buf::try_get_i32)?;
        self.charge(count.saturating_mul(ELEMENT_BYTES))?;
        Ok(count)
    }

    /// Null counts as empty: where it is not allowed, the decoder says so.
    fn length(&mut self, fixed: impl Fn(&mut &'a [u8]) -> Result<i32, TryGetError>) -> Result<usize, Violation> {
        if self.is_flexible {
            return Ok(self.varint()?.saturating_sub(1) as usize);
        }
        match fixed(&mut self.rest)? {
            -1 => Ok(0),
            length => usize::try_from(length).map_err(|_| Violation::Length),
        }
    }

    fn varint(&mut self) -> Result<u32, Violation> {
        let mut value = 0_u64;
        for shift in [0, 7, 14, 21, 28] {
            let byte = self.rest.try_get_u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| Violation::Length);
            }
        }
        Err(Violation::Length)
    }

    fn skip(&mut self, size: usize) -> Result<(), Violation> {
        self.rest = self.rest.get(size..).ok_or(Violation::Truncated)?;
        Ok(())
    }

    fn charge(&mut self, bytes: usize) -> Result<(), Violation> {
        self.budget_bytes = self.budget_bytes.checked_sub(bytes).ok_or(Violation::TooLarge)?;
        Ok(())
    }
}
