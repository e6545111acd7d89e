//! MariaDB's compression of events and of `COMPRESSED` columns: a header byte, the original length, then deflate.

use flate2::{Decompress, FlushDecompress, Status};

use super::DecodeError;
use crate::values::Malformed;
use crate::values::input::{Input, big_endian};

/// Both images of an update of the largest row that a server accepts.
const MAX_INFLATED_BYTES: u64 = 2 << 30;
/// Memory is taken as output appears, never on the word of the header.
const STEP_BYTES: usize = 64 << 10;

const METHOD_MASK: u8 = 0xf0;
const ZLIB: u8 = 0x80;
const NO_ZLIB_WRAPPER: u8 = 0x08;
const LENGTH_BYTES_MASK: u8 = 0x07;
const DAMAGED: Malformed = Malformed("compressed data that does not inflate to its announced length");

/// Appends the original bytes to `out`.
pub fn inflate(compressed: &[u8], out: &mut Vec<u8>) -> Result<(), DecodeError> {
    Ok(inflate_with(&mut None, compressed, out)?)
}

fn inflate_with(state: &mut Option<Decompress>, compressed: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut input = Input(compressed);
    let header = input.byte()?;
    if header & METHOD_MASK != ZLIB {
        return Err(Malformed("an unknown method of compression"));
    }
    let length = big_endian(input.take((header & LENGTH_BYTES_MASK).into())?);
    if length > MAX_INFLATED_BYTES {
        return Err(Malformed("compressed data that would inflate to more than 2 GiB"));
    }
    let state = state.get_or_insert_with(|| Decompress::new(true));
    state.reset(header & NO_ZLIB_WRAPPER == 0);
    loop {
        let read = state.total_in();
        let written = state.total_out();
        let start = out.len();
        // One byte more than is due shows a stream that goes on.
        out.resize(start + STEP_BYTES.min((length - written) as usize + 1), 0);
        let status = state.decompress(input.0, &mut out[start..], FlushDecompress::None).map_err(|_| DAMAGED)?;
        out.truncate(start + (state.total_out() - written) as usize);
        input.take((state.total_in() - read) as usize)?;
        let has_ended = status == Status::StreamEnd;
        if has_ended && state.total_out() == length {
            return Ok(());
        }
        if has_ended || state.total_out() > length || (state.total_in(), state.total_out()) == (read, written) {
            return Err(DAMAGED);
        }
    }
}

/// Reads `COMPRESSED` columns, keeping its memory from one value to the next.
#[derive(Default)]
pub(super) struct ColumnInflater {
    state: Option<Decompress>,
    value: Vec<u8>,
}

impl ColumnInflater {
    pub(super) fn inflate<'a>(&'a mut self, stored: &'a [u8]) -> Result<&'a [u8], Malformed> {
        match stored {
            [] => Ok(stored),
            // A value that is short, or that did not shrink.
            [0, plain @ ..] => Ok(plain),
            _ => {
                self.value.clear();
                inflate_with(&mut self.state, stored, &mut self.value)?;
                Ok(&self.value)
            }
        }
    }
}
