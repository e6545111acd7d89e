//! One HTTP/2 stream as bytes in both directions, and the limits of the connection around it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::{Ping, PingPong, RecvStream, SendStream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::PeerError;

/// What one channel may have sent that has not been read.
pub(super) const WINDOW_BYTES: u32 = 2 << 20;
/// HTTP/2's largest, so that only each channel's own window ever holds it back.
pub(super) const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
pub(super) const FRAME_MAX_BYTES: u32 = 256 << 10;
const PING_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Channel {
    output: SendStream<Bytes>,
    input: RecvStream,
    unread: Bytes,
}

impl Channel {
    pub fn new(output: SendStream<Bytes>, input: RecvStream) -> Self {
        Self { output, input, unread: Bytes::new() }
    }

    pub async fn read_all(&mut self, max_bytes: usize) -> Result<Bytes, PeerError> {
        let mut bytes = Vec::new();
        self.take(max_bytes as u64 + 1).read_to_end(&mut bytes).await.map_err(PeerError::connection)?;
        if bytes.len() > max_bytes { Err(PeerError::TooLarge) } else { Ok(bytes.into()) }
    }

    pub fn finish_with(mut self, bytes: Bytes) -> Result<(), PeerError> {
        self.output.send_data(bytes, true).map_err(PeerError::connection)
    }
}

impl AsyncRead for Channel {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let Some(data) = ready!(self.input.poll_data(context)) else { return Poll::Ready(Ok(())) };
            let data = data.map_err(io::Error::other)?;
            self.input.flow_control().release_capacity(data.len()).map_err(io::Error::other)?;
            self.unread = data;
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Channel {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.output.reserve_capacity(bytes.len());
        while self.output.capacity() == 0 && !bytes.is_empty() {
            let granted = ready!(self.output.poll_capacity(context)).ok_or(io::ErrorKind::BrokenPipe)?;
            granted.map_err(io::Error::other)?;
        }
        let length = self.output.capacity().min(bytes.len());
        self.output.send_data(Bytes::copy_from_slice(&bytes[..length]), false).map_err(io::Error::other)?;
        Poll::Ready(Ok(length))
    }

    /// The connection's task sends what is written as soon as it can.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.output.send_data(Bytes::new(), true).map_err(io::Error::other))
    }
}

/// Returns once the other end has taken longer than `patience` to answer a ping.
pub(super) async fn silence(pings: Option<PingPong>, patience: Duration) -> PeerError {
    let Some(mut pings) = pings else { return std::future::pending().await };
    loop {
        tokio::time::sleep(PING_INTERVAL).await;
        match tokio::time::timeout(patience, pings.ping(Ping::opaque())).await {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => return PeerError::connection(error),
            Err(_) => return PeerError::connection(format!("no answer in {patience:?}")),
        }
    }
}
