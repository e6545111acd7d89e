//! The follower's end of a stream.

use std::future::pending;

use ids::Epoch;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use super::LeaderProbe;
use super::message::{EncodedRows, Message};
use super::rows::RowDecoder;
use crate::block::overhead_bytes;
use crate::journal::Shared;
use crate::journal::replica::Replica;
use crate::layout::envelope;
use crate::{Error, Result};

const READ_BUFFER_BYTES: usize = 16 << 10;

/// What the leader has vouched for is forgotten with the stream, however that ends.
struct StreamReceiver<'a> {
    shared: &'a Shared,
    epoch: Epoch,
    rows: RowDecoder,
}

impl Drop for StreamReceiver<'_> {
    fn drop(&mut self) {
        self.shared.probe.reset();
    }
}

pub(in crate::journal) async fn receive(shared: &Shared, stream: impl AsyncRead + AsyncWrite) -> Result<()> {
    let (input, output) = tokio::io::split(stream);
    let mut input = BufReader::with_capacity(READ_BUFFER_BYTES, input);
    let first @ Message::CatchUp { epoch, .. } = Message::read(&mut input).await? else {
        return Err(Error::stream("it does not start with an epoch"));
    };
    let mut receiver = StreamReceiver { shared, epoch, rows: RowDecoder::default() };
    receiver.take(first).await?;
    let taking = async {
        loop {
            receiver.take(Message::read(&mut input).await?).await?;
        }
    };
    let asking = async {
        ask(&shared.probe, output).await;
        // The leader's last commits may still be on their way.
        pending().await
    };
    // Questions go first, or a stream that never pauses would keep them from being sent.
    crate::platform::first(asking, taking).await
}

async fn ask(probe: &LeaderProbe, mut output: impl AsyncWrite + Unpin) {
    while output.write_u64(probe.next_question().await).await.is_ok() && output.flush().await.is_ok() {}
}

impl StreamReceiver<'_> {
    async fn take(&mut self, message: Message) -> Result<()> {
        let shared = self.shared;
        match message {
            Message::CatchUp { number, .. } => {
                if shared.replica.lock().is_damaged || *shared.commits.borrow() < number {
                    shared.refresh().await?;
                }
                let lacking = || Error::stream(format!("the bucket lacks the leader's commit {number}"));
                self.replicate(|_| if *shared.commits.borrow() < number { Err(lacking()) } else { Ok(()) })
            }
            Message::Commit(bytes) => {
                let commit = envelope::decode("a commit", &bytes).map_err(Error::stream)?;
                self.replicate(|replica| replica.commit(shared, commit, bytes.len() as u64))
            }
            Message::Rows(rows) => {
                let EncodedRows { partition, first, .. } = rows;
                let bytes = rows.batch.len() as u64;
                let block = self.rows.decode(rows, &shared.bucket.inner.cold)?;
                // All its buffers are parts of the one that it came in.
                let memory_bytes = bytes + overhead_bytes(&block.batch);
                let summary = block.extent()?;
                self.replicate(|replica| {
                    replica.push(partition, first, block, summary, memory_bytes, shared.platform().now());
                    Ok(())
                })
            }
            Message::Answer { question, ends } => self.replicate(|_| {
                shared.probe.answer(question, ends);
                Ok(())
            }),
        }
    }

    /// Changes the replica, if the stream's leader is still the newest known.
    fn replicate(&self, change: impl FnOnce(&mut Replica) -> Result<()>) -> Result<()> {
        self.shared.replicate(|replica| {
            if replica.is_damaged || self.shared.leader.borrow().epoch != self.epoch {
                return Err(Error::stream("its leader is not the one that the bucket names"));
            }
            change(replica)
        })
    }
}
