//! Proves that a server's log still has the last change that was read from it.
//!
//! A data folder that is put back from a copy has the same system id and timeline, and its log soon grows past the
//! checkpoint. But its slot is as old as the copy, so the last change can be asked for again. The slot is told only of
//! what was read, so one that is past that change is in a log that has it.

use std::time::Duration;

use capture::SourceError;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::checkpoint::Checkpoint;
use crate::Lsn;
use crate::client::Error;
use crate::pgoutput::Message;
use crate::server::Server;
use crate::wal::{Frame, Wal};

/// A logical message outside any transaction, which has no time to be known by.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct LoneMessage {
    end: Lsn,
    digest: u64,
}

impl LoneMessage {
    pub fn new(end: Lsn, content: &[u8]) -> Self {
        Self { end, digest: xxh3_64(content) }
    }
}

pub(super) enum ForkProbe {
    /// Format 1 lacks the time of an open transaction.
    Transaction {
        commit: Lsn,
        committed_at_us: Option<i64>,
    },
    Message(LoneMessage),
}

impl ForkProbe {
    /// `None` if there is nothing to prove to a slot that is at `confirmed`.
    pub fn of(checkpoint: &Checkpoint, confirmed: Lsn) -> Option<Self> {
        let Checkpoint { position, served, committed_at_us, .. } = *checkpoint;
        if let Some(open) = &checkpoint.open {
            return Some(Self::Transaction { commit: open.commit, committed_at_us: open.committed_at_us });
        }
        if let Some(message) = checkpoint.message.filter(|message| message.end == served) {
            return (confirmed < served).then_some(Self::Message(message));
        }
        // A beginning makes up a position one byte before its start, and no commit is that short.
        let is_real = served.0.saturating_sub(position.0) > 1;
        (is_real && confirmed <= position)
            .then_some(Self::Transaction { commit: position, committed_at_us: Some(committed_at_us) })
    }

    /// The slot must be idle, and the log must reach past the fork probe. The slot is not moved.
    pub async fn require(&self, checkpoint: &Checkpoint, server: &Server) -> Result<(), SourceError> {
        let (from, last) = match *self {
            Self::Transaction { commit, .. } => (commit, commit),
            Self::Message(message) => (Lsn(checkpoint.position.0 + 1), Lsn(message.end.0.saturating_sub(1))),
        };
        let publications: Vec<_> = checkpoint.publications.iter().map(|(name, _)| name.as_str()).collect();
        let nothing = || (Lsn(0), Duration::ZERO);
        let (_, never) = tokio::sync::watch::channel(());
        let mut wal = Wal::open(server, &publications, (from, None), nothing, never).await?;
        let is_there = loop {
            match wal.buffered()? {
                None => wal.fill().await?,
                Some(Frame::Keepalive { end, .. }) if end > last => break false,
                Some(Frame::Keepalive { .. } | Frame::StepEnd(..)) => {}
                Some(Frame::Data(_, bytes)) => {
                    if let Some(verdict) = self.judge(&Message::parse(&bytes).map_err(Error::from)?) {
                        break verdict;
                    }
                }
            }
        };
        if is_there {
            return Ok(());
        }
        let cause = format!(
            "the history of {} has forked: its log at {last} is not what was read from there, so its data folder was \
             restored from a copy",
            server.endpoint.host
        );
        Err(SourceError::fork(&server.endpoint.options.source.name, cause))
    }

    /// `None` for a message that comes before the fork probe.
    fn judge(&self, message: &Message) -> Option<bool> {
        match (self, message) {
            (
                Self::Transaction { commit, committed_at_us },
                Message::Begin { commit: found, committed_at_us: at, .. },
            ) => Some(found == commit && committed_at_us.is_none_or(|expected| expected == *at)),
            (Self::Transaction { .. }, _) => Some(false),
            (Self::Message(expected), Message::Logical { transactional: false, lsn, content, .. }) => {
                (*lsn >= expected.end).then(|| LoneMessage::new(*lsn, content) == *expected)
            }
            (Self::Message(expected), Message::Begin { commit, .. }) => (*commit >= expected.end).then_some(false),
            (Self::Message(_), _) => None,
        }
    }
}
