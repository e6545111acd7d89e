//! The follower's end of a stream.

use std::pin::pin;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use super::Contact;
use super::message::Message;
use super::rows::RowDecoder;
use crate::block::overhead_bytes;
use crate::journal::Shared;
use crate::journal::replica::Replica;
use crate::layout::envelope;
use crate::{Error, Result};

const READ_BUFFER_BYTES: usize = 16 << 10;

/// Contact is lost with the stream, however that ends.
struct Following<'a> {
    shared: &'a Shared,
    epoch: i32,
    rows: RowDecoder,
}

impl Drop for Following<'_> {
    fn drop(&mut self) {
        self.shared.contact.lose();
    }
}

pub(in crate::journal) async fn follow(shared: &Shared, stream: impl AsyncRead + AsyncWrite) -> Result<()> {
    let (input, output) = tokio::io::split(stream);
    let mut input = BufReader::with_capacity(READ_BUFFER_BYTES, input);
    let first @ Message::CatchUp { epoch, .. } = Message::read(&mut input).await? else {
        return Err(Error::stream("it does not start with an epoch"));
    };
    let mut following = Following { shared, epoch, rows: RowDecoder::default() };
    following.take(first).await?;
    let mut taking = pin!(async {
        loop {
            following.take(Message::read(&mut input).await?).await?;
        }
    });
    tokio::select! {
        ended = &mut taking => ended,
        // The leader's last commits may still be on their way.
        () = ask(&shared.contact, output) => taking.await,
    }
}

async fn ask(contact: &Contact, mut output: impl AsyncWrite + Unpin) {
    while output.write_u64(contact.next_question().await).await.is_ok() && output.flush().await.is_ok() {}
}

impl Following<'_> {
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
                let (partition, first, bytes) = (rows.partition, rows.first, rows.batch.len() as u64);
                let block = self.rows.decode(rows, &shared.bucket.inner.cold)?;
                // All its buffers are parts of the one that it came in.
                let memory_bytes = bytes + overhead_bytes(&block.batch);
                let summary = block.extent()?;
                self.replicate(|replica| {
                    replica.push(partition, first, block, summary, memory_bytes);
                    Ok(())
                })
            }
            Message::Answer { question, ends } => self.replicate(|_| {
                shared.contact.answer(question, ends);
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
