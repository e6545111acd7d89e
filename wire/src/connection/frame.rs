//! Responses as lists of chunks, so that record batches are sent without a copy, and why a connection ends.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use bytes::{Buf, BufMut, Bytes};
use futures::future::BoxFuture;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::connection::guard::Rejection;
use crate::connection::memory_budget::Reservation;
use crate::net::login::LoginError;

/// A smaller chunk is cheaper to copy than to send on its own.
const SHARED_CHUNK_MIN_BYTES: usize = 2 << 10;
const CHUNKS_PER_WRITE: usize = 64;

/// Why a connection is closed. Kafka's protocol has no way to answer a request that cannot be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectionError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a request is over {max_bytes} bytes: match the listener's TLS and SASL, or see `limits.request_bytes`")]
    FrameSize { max_bytes: usize },
    #[error("a request came before a login: set the client's `security.protocol` to SASL_SSL or SASL_PLAINTEXT")]
    NotLoggedIn,
    #[error("its token has expired: let the client log in again before that (KIP-368), or connect again")]
    Expired,
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error("the request's header is malformed")]
    Header,
    #[error("API {key} is not served at version {version}: let the client negotiate versions")]
    Unsupported { key: i16, version: i16 },
    #[error("the request is refused: {0}")]
    Rejected(#[from] Rejection),
    #[error("the request is malformed: {0}")]
    Decode(String),
    #[error("the response cannot be encoded: {0}")]
    Encode(String),
    #[error("a producer with acks=0 was refused with {0}: set acks=1 to see why")]
    UnacknowledgedProduce(kafka_protocol::ResponseError),
    #[error("the client stalled, or kept memory that others need for too long")]
    Stalled,
}

/// Builds a response from small fields, which are copied, and large chunks, which are shared.
pub(crate) struct ResponseWriter {
    /// The fields since the last shared chunk.
    pub fields: Vec<u8>,
    /// The start of the frame, which stays writable until its length is known.
    head: Vec<u8>,
    chunks: VecDeque<Bytes>,
}

impl ResponseWriter {
    pub fn new(correlation_id: i32, has_tagged_header: bool) -> Self {
        let mut fields = Vec::with_capacity(256);
        fields.put_i32(0);
        fields.put_i32(correlation_id);
        if has_tagged_header {
            fields.put_u8(0);
        }
        Self { fields, head: Vec::new(), chunks: VecDeque::new() }
    }

    pub fn share(&mut self, chunk: Bytes) {
        if chunk.len() < SHARED_CHUNK_MIN_BYTES {
            self.fields.extend_from_slice(&chunk);
        } else {
            self.end_fields();
            self.chunks.push_back(chunk);
        }
    }

    fn end_fields(&mut self) {
        let fields = std::mem::take(&mut self.fields);
        if self.head.is_empty() {
            self.head = fields;
        } else if !fields.is_empty() {
            self.chunks.push_back(fields.into());
        }
    }

    pub fn finish(mut self, reservation: Option<Reservation>) -> Result<Response, ConnectionError> {
        self.end_fields();
        let size = self.head.len() - 4 + self.chunks.iter().map(Bytes::len).sum::<usize>();
        let size = i32::try_from(size).map_err(|_| ConnectionError::Encode(format!("it has {size} bytes")))?;
        self.head[..4].copy_from_slice(&size.to_be_bytes());
        self.chunks.push_front(self.head.into());
        Ok(Response { chunks: self.chunks, reservation, ..Response::default() })
    }
}

/// What is left to send of a response.
#[derive(Default)]
pub(crate) struct Response {
    chunks: VecDeque<Bytes>,
    reservation: Option<Reservation>,
    correction: Option<BoxFuture<'static, Correction>>,
    pub has_history: bool,
}

/// What to send in place of a response that turned out not to be true.
type Correction = Option<Result<Response, ConnectionError>>;

impl Response {
    /// A frame with no header.
    pub fn bare(message: &str) -> Self {
        let frame = [&(message.len() as u32).to_be_bytes(), message.as_bytes()].concat();
        Self { chunks: [frame.into()].into(), ..Self::default() }
    }

    /// Its records count towards the memory of fetches until it is sent.
    pub fn holding(self, reservation: Reservation) -> Self {
        Self { reservation: Some(reservation), ..self }
    }

    /// Holds the response back until `correction` resolves.
    pub fn unless(self, correction: impl Future<Output = Correction> + Send + 'static) -> Self {
        Self { correction: Some(Box::pin(correction)), ..self }
    }

    /// Waits until the response may be sent. Cancel-safe.
    pub async fn settle(&mut self) -> Result<(), ConnectionError> {
        let Some(correction) = &mut self.correction else { return Ok(()) };
        match correction.await {
            Some(corrected) => *self = corrected?,
            None => self.correction = None,
        }
        Ok(())
    }

    pub fn size_bytes(&self) -> usize {
        self.chunks.iter().map(Bytes::len).sum()
    }

    pub fn is_sent(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn holds_fetch_memory(&self) -> bool {
        self.reservation.is_some()
    }

    /// Makes one write, and returns its size. Cancel-safe.
    pub async fn send_some(&mut self, writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<usize> {
        let slices: Vec<_> = self.chunks.iter().take(CHUNKS_PER_WRITE).map(|chunk| IoSlice::new(chunk)).collect();
        let size = writer.write_vectored(&slices).await?;
        let mut written = size;
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        while let Some(chunk) = self.chunks.front_mut() {
            if written < chunk.len() {
                chunk.advance(written);
                break;
            }
            written -= chunk.len();
            self.chunks.pop_front();
        }
        Ok(size)
    }
}
