//! Cuts what the server sends into messages.

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, ReadHalf};

use super::{Error, Socket};
use crate::pgoutput::Malformed;

const HEADER_BYTES: usize = 5;
const READ_BYTES: usize = 256 << 10;
/// The server builds no message above 1 GiB.
const MESSAGE_MAX_BYTES: usize = (1 << 30) + 1024;

pub(crate) struct Frames {
    reader: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
    pub last_read_bytes: usize,
}

impl Frames {
    pub(super) fn new(reader: ReadHalf<Box<dyn Socket>>) -> Self {
        Self { reader, buffer: BytesMut::new(), last_read_bytes: 0 }
    }

    /// The next message's tag and body, if all of it has been read.
    #[inline]
    pub fn buffered(&mut self) -> Result<Option<(u8, Bytes)>, Error> {
        let Some(&[tag, a, b, c, d]) = self.buffer.first_chunk() else { return Ok(None) };
        let length = (u32::from_be_bytes([a, b, c, d]) as usize).checked_sub(4).filter(|n| *n <= MESSAGE_MAX_BYTES);
        let length = length.ok_or(Malformed("something that is not PostgreSQL's protocol"))?;
        if self.buffer.len() < HEADER_BYTES + length {
            return Ok(None);
        }
        self.buffer.advance(HEADER_BYTES);
        Ok(Some((tag, self.buffer.split_to(length).freeze())))
    }

    /// Waits for more bytes. Cancel-safe.
    pub async fn fill(&mut self) -> Result<(), Error> {
        if self.buffer.capacity() - self.buffer.len() < READ_BYTES / 4 {
            self.buffer.reserve(READ_BYTES);
        }
        self.last_read_bytes = self.reader.read_buf(&mut self.buffer).await?;
        if self.last_read_bytes == 0 { Err(Error::Closed) } else { Ok(()) }
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<(u8, Bytes), Error> {
        loop {
            if let Some(frame) = self.buffered()? {
                return Ok(frame);
            }
            self.fill().await?;
        }
    }
}
