//! The loop that takes turns between the log, snapshots, heartbeats, changes of the tables and commands.

use std::time::Duration;

use capture::snapshot::{Backfill, enqueue_returning, obey};
use capture::{HeartbeatTimer, Request, Session, SessionEnd, SourceError, now_us};
use futures::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::Capture;
use crate::Lsn;
use crate::catch_up::CatchUp;
use crate::client::{Error, Row};
use crate::pgoutput::Message;
use crate::wal::{Frame, Wal};

/// The server sends each row by itself, and is slowed by waking the reader for each. So once a transaction has shown
/// itself to be large, the reader lets rows gather.
const LARGE_TRANSACTION_CHANGES: u64 = 100;
const GATHER: Duration = Duration::from_millis(1);
/// When a table could not be published, as while it is locked.
const SYNC_RETRY: Duration = Duration::from_secs(2);
/// When the log has told of a table. A migration tells of many.
const SYNC_SOON: Duration = Duration::from_secs(1);

pub(super) struct Stream<'a> {
    pub capture: Capture<'a>,
    pub wal: Wal,
    pub backfill: Backfill<Lsn>,
    /// Where the log ended when this connection began.
    pub horizon: Lsn,
    pub suspect: &'a mut Option<Lsn>,
    pub catch_up: &'a mut CatchUp,
}

enum Then {
    GoOn,
    /// A step of catching up has ended, or one is due.
    Reconnect,
}

impl Stream<'_> {
    pub async fn run(
        mut self,
        requests: &mut mpsc::Receiver<Request>,
        mut tables_changed: watch::Receiver<Vec<Row>>,
    ) -> Result<SessionEnd, SourceError> {
        let (mut heartbeats, mut sync_at) = (HeartbeatTimer::new(&self.capture.buffer.options), None);
        let halt = self.capture.buffer.halt.clone();
        loop {
            let settled = self.settle().await?;
            let may_halt = settled && self.capture.checkpoint.open.is_none();
            if may_halt && halt.is_cancelled() {
                return self.capture.emit().await.map(|()| SessionEnd::Halted);
            }
            if settled {
                if !self.capture.buffer.capture_state.commands().returning.is_empty() {
                    enqueue_returning(&mut self.capture).await?;
                }
                self.backfill.advance(&mut self.capture).await?;
            }
            if self.capture.finish_if_done().await? {
                return Ok(SessionEnd::Done);
            }
            let held = self.backfill.holds_stream();
            // A batch stays open only while the socket has more to give.
            if !held {
                if let Some(frame) = self.wal.buffered()? {
                    match self.accept(frame).await {
                        Err(SourceError::Data(_)) if self.blame() => return Ok(SessionEnd::Again),
                        Ok(Then::Reconnect) => return self.capture.emit().await.map(|()| SessionEnd::Again),
                        Ok(Then::GoOn) => {}
                        Err(error) => return Err(error),
                    }
                    continue;
                }
                if self.wal.fill().now_or_never().transpose()?.is_some() {
                    continue;
                }
            }
            self.capture.emit().await?;
            if settled && self.capture.members.is_due(self.capture.checkpoint.next) {
                sync_at.get_or_insert_with(|| Instant::now() + SYNC_SOON);
            }
            let mut sync = false;
            tokio::select! {
                outcome = self.wal.fill(), if !held => outcome?,
                outcome = self.backfill.next() => if let Err(error) = outcome {
                    self.backfill.failed(&mut self.capture, &error);
                },
                () = halt.cancelled(), if may_halt => {}
                Ok(()) = tables_changed.changed(), if settled => sync = true,
                () = tokio::time::sleep_until(sync_at.unwrap_or_else(Instant::now)), if sync_at.is_some() => sync = true,
                () = heartbeats.next(), if settled => self.capture.beat().await?,
                Some(request) = requests.recv() => if let Some(request) = obey(&mut self.capture, request).await? {
                    return Ok(SessionEnd::Request(request));
                },
            }
            if sync {
                sync_at = (!self.capture.sync_members().await?).then(|| Instant::now() + SYNC_RETRY);
            }
        }
    }

    /// Passes the horizon once the stream has reached it.
    async fn settle(&mut self) -> Result<bool, SourceError> {
        let capture = &mut self.capture;
        if capture.buffer.is_settled() {
            return Ok(true);
        }
        if capture.checkpoint.next < self.horizon {
            return Ok(false);
        }
        capture.emit().await?;
        capture.buffer.pass_horizon();
        // The catalog was not asked about the tables so far.
        capture.relations.forget_targets(true);
        Ok(true)
    }

    /// Whether the open transaction fails for the first time, and so is to be read once more.
    fn blame(&mut self) -> bool {
        let commit = self.capture.open.as_ref().map(|open| open.progress.commit);
        commit.is_some() && std::mem::replace(self.suspect, commit) != commit
    }

    /// Takes a keepalive, or the whole of a transaction.
    async fn accept(&mut self, mut frame: Frame) -> Result<Then, SourceError> {
        let mut has_filled_a_batch = false;
        loop {
            let capture = &mut self.capture;
            match frame {
                Frame::Keepalive(end) if capture.open.is_none() => {
                    capture.advance_to(end);
                    if end >= self.horizon {
                        capture.buffer.shared.report.lock().current_as_of_us = Some(now_us());
                    }
                }
                Frame::Keepalive(_) => {}
                Frame::StepEnd(..) if capture.open.is_some() => return Err(Error::Closed.into()),
                Frame::StepEnd(step, received_bytes) => {
                    capture.advance_to(step.to);
                    self.catch_up.finish(step, received_bytes);
                    return Ok(Then::Reconnect);
                }
                Frame::Data(lsn, bytes) => {
                    let message = Message::parse(&bytes).map_err(|malformed| capture.malformed(malformed))?;
                    if matches!(message, Message::Begin { commit, .. } if Some(commit) == *self.suspect) {
                        capture.emit().await?;
                    }
                    capture.apply(lsn, message).await?;
                }
            }
            if capture.buffer.is_full() {
                capture.emit().await?;
                has_filled_a_batch = true;
                // Decoding never waits by itself, and consumers share the thread.
                tokio::task::yield_now().await;
            }
            if capture.open.is_none() {
                return Ok(if has_filled_a_batch && self.has_fallen_behind() { Then::Reconnect } else { Then::GoOn });
            }
            frame = self.next_in_transaction().await?;
        }
    }

    fn has_fallen_behind(&self) -> bool {
        let log_end = self.capture.buffer.shared.report.lock().backlog.ends.first().map(|(_, end)| Lsn(*end));
        !self.wal.is_catching_up() && log_end.is_some_and(|end| self.capture.next_step(self.catch_up, end).is_some())
    }

    async fn next_in_transaction(&mut self) -> Result<Frame, SourceError> {
        loop {
            if let Some(frame) = self.wal.buffered()? {
                return Ok(frame);
            }
            let open = self.capture.open.as_ref().ok_or(Error::Closed)?;
            if open.progress.changes > LARGE_TRANSACTION_CHANGES && self.wal.is_drained() {
                tokio::time::sleep(GATHER).await;
            }
            self.wal.fill().await?;
        }
    }
}
