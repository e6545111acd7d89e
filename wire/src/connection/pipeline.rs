//! Lets a connection's writes share a commit: while one waits for its commit, those behind it are read and appended.
//!
//! Any other request is read only when all earlier ones are answered, so it sees what they wrote.

use std::collections::VecDeque;

use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::connection::frame::{ConnectionError, Response};

/// The bytes of the responses that wait, and so the requests, before the connection reads no further.
const UNANSWERED_MAX_BYTES: usize = 128 << 10;
/// What a response is counted as, at least.
const RESPONSE_MIN_BYTES: usize = 512;

/// Whether a frame, after its length, is a Produce request. One must be handled even if its client has gone.
pub(crate) fn is_write(frame: &[u8]) -> bool {
    frame.starts_with(&(ApiKey::Produce as i16).to_be_bytes())
}

/// The responses that are not yet sent, in order.
#[derive(Default)]
pub(crate) struct PendingResponses {
    responses: VecDeque<(Response, usize)>,
    bytes: usize,
}

impl PendingResponses {
    pub fn push(&mut self, response: Response) {
        let bytes = response.size_bytes().max(RESPONSE_MIN_BYTES);
        self.bytes += bytes;
        self.responses.push_back((response, bytes));
    }

    /// The next response to send, or `None` when it is time to read a request.
    pub async fn next(
        &mut self,
        reader: &mut BufReader<impl AsyncRead + Unpin>,
    ) -> Result<Option<Response>, ConnectionError> {
        let Some((first, bytes)) = self.responses.front_mut() else { return Ok(None) };
        tokio::select! {
            biased;
            settled = first.settle() => settled?,
            () = write_follows(reader), if self.bytes < UNANSWERED_MAX_BYTES => return Ok(None),
        }
        self.bytes -= *bytes;
        Ok(self.responses.pop_front().map(|(response, _)| response))
    }
}

async fn write_follows(reader: &mut BufReader<impl AsyncRead + Unpin>) {
    if !reader.fill_buf().await.is_ok_and(|next| next.get(size_of::<u32>()..).is_some_and(is_write)) {
        std::future::pending().await
    }
}
