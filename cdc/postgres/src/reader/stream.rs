//! The loop that takes turns between the log, snapshots, heartbeats, changes of the tables and commands.

use std::time::Duration;

use capture::snapshot::{Backfill, enqueue_returning, handle_request};
use capture::{HeartbeatTimer, Request, Session, SessionEnd, SourceError, now_us};
use futures::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::WalSession;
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
/// Others' writes are confirmed at leisure, but the slot never holds more of them than this for that.
const UNCONFIRMED_MAX_BYTES: u64 = 128 << 20;

pub(super) struct Stream<'a> {
    pub session: WalSession<'a>,
    pub wal: Wal,
    pub backfill: Backfill<Lsn>,
    /// Where the log ended when this connection began.
    pub horizon: Lsn,
    /// Where a commit was last asked for.
    pub hurried_at: Lsn,
    /// Set if this connection reads with the publication of a predecessor, which ends there.
    pub borrowed_until: Option<Lsn>,
    pub suspect: &'a mut Option<Lsn>,
    pub catch_up: &'a mut CatchUp,
}

enum NextAction {
    GoOn,
    /// A step of catching up has ended or is due, or a borrowed publication has served its time.
    Reconnect,
}

impl Stream<'_> {
    pub async fn run(
        mut self,
        requests: &mut mpsc::Receiver<Request>,
        mut tables_changed: watch::Receiver<Vec<Row>>,
    ) -> Result<SessionEnd, SourceError> {
        let mut heartbeats = HeartbeatTimer::new(&self.session.buffer.options);
        let mut sync_at = None;
        let halt = self.session.buffer.halt.clone();
        loop {
            let settled = self.settle().await?;
            let may_halt = settled && self.session.checkpoint.open.is_none();
            if may_halt && halt.is_cancelled() {
                return self.session.emit().await.map(|()| SessionEnd::Halted);
            }
            if settled {
                if !self.session.buffer.capture_state.commands().returning.is_empty() {
                    enqueue_returning(&mut self.session).await?;
                }
                self.backfill.advance(&mut self.session).await?;
            }
            if self.session.finish_if_done().await? {
                return Ok(SessionEnd::Done);
            }
            let held = self.backfill.holds_stream();
            // A batch stays open only while the socket has more to give.
            if !held {
                if let Some(frame) = self.wal.buffered()? {
                    match self.accept(frame).await {
                        Err(SourceError::Data(_)) if self.blame() => return Ok(SessionEnd::Again),
                        Ok(NextAction::Reconnect) => return self.session.emit().await.map(|()| SessionEnd::Again),
                        Ok(NextAction::GoOn) => {}
                        Err(error) => return Err(error),
                    }
                    continue;
                }
                if self.wal.fill().now_or_never().transpose()?.is_some() {
                    continue;
                }
            }
            self.session.emit().await?;
            if settled && self.session.buffer.snapshots.has_signals() {
                continue;
            }
            if settled && self.session.members.is_due(self.session.checkpoint.next) {
                sync_at.get_or_insert_with(|| Instant::now() + SYNC_SOON);
            }
            let mut sync = false;
            tokio::select! {
                outcome = self.wal.fill(), if !held => outcome?,
                outcome = self.backfill.next() => if let Err(error) = outcome {
                    self.backfill.failed(&mut self.session, &error);
                },
                () = halt.cancelled(), if may_halt => {}
                Ok(()) = tables_changed.changed(), if settled => sync = true,
                () = tokio::time::sleep_until(sync_at.unwrap_or_else(Instant::now)), if sync_at.is_some() => sync = true,
                () = heartbeats.next(), if settled => self.session.emit_heartbeat().await?,
                Some(request) = requests.recv() => if let Some(request) = handle_request(&mut self.session, request).await? {
                    return Ok(SessionEnd::Request(request));
                },
            }
            if sync {
                sync_at = (!self.session.sync_members().await?).then(|| Instant::now() + SYNC_RETRY);
            }
        }
    }

    /// Passes the horizon once the stream has reached it.
    async fn settle(&mut self) -> Result<bool, SourceError> {
        let session = &mut self.session;
        if session.buffer.is_settled() {
            return Ok(true);
        }
        if session.checkpoint.next < self.horizon {
            return Ok(false);
        }
        session.emit().await?;
        session.buffer.pass_horizon();
        // The catalog was not asked about the tables so far.
        session.relations.forget_targets(true);
        Ok(true)
    }

    /// Whether the open transaction fails for the first time, and so is to be read once more.
    fn blame(&mut self) -> bool {
        let commit = self.session.open.as_ref().map(|open| open.progress.commit);
        commit.is_some() && std::mem::replace(self.suspect, commit) != commit
    }

    /// Takes a keepalive, or the whole of a transaction.
    async fn accept(&mut self, mut frame: Frame) -> Result<NextAction, SourceError> {
        let mut has_filled_a_batch = false;
        loop {
            let session = &mut self.session;
            if let Some(until) = self.borrowed_until.filter(|until| session.open.is_none() && frame.reaches(*until)) {
                session.advance_to(until);
                return Ok(NextAction::Reconnect);
            }
            match frame {
                Frame::Keepalive { end, is_waiting } if session.open.is_none() => {
                    session.advance_to(end);
                    if is_waiting || end.0.saturating_sub(self.hurried_at.0) >= UNCONFIRMED_MAX_BYTES {
                        session.emit().await?;
                        session.buffer.commit_soon();
                        self.hurried_at = end;
                    }
                    if end >= self.horizon {
                        session.buffer.shared.report.lock().current_as_of_us = Some(now_us());
                    }
                }
                Frame::Keepalive { .. } => {}
                Frame::StepEnd(..) if session.open.is_some() => return Err(Error::Closed.into()),
                Frame::StepEnd(step, received_bytes) => {
                    session.advance_to(step.to);
                    self.catch_up.finish(step, received_bytes);
                    return Ok(NextAction::Reconnect);
                }
                Frame::Data(lsn, bytes) => {
                    let message = Message::parse(&bytes).map_err(|malformed| session.malformed(malformed))?;
                    if matches!(message, Message::Begin { commit, .. } if Some(commit) == *self.suspect) {
                        session.emit().await?;
                    }
                    session.apply(lsn, message).await?;
                }
            }
            // The next transaction may have to wait for the row store, which must not hold up this one.
            if session.buffer.is_full() || session.open.is_none() && session.buffer.rows.is_loading() {
                session.emit().await?;
                has_filled_a_batch = true;
                // Decoding never waits by itself, and consumers share the thread.
                tokio::task::yield_now().await;
            }
            if session.open.is_none() {
                return Ok(if has_filled_a_batch && self.has_fallen_behind() {
                    NextAction::Reconnect
                } else {
                    NextAction::GoOn
                });
            }
            frame = self.next_in_transaction().await?;
        }
    }

    fn has_fallen_behind(&self) -> bool {
        let log_end = self.session.buffer.shared.report.lock().backlog.ends.first().map(|(_, end)| Lsn(*end));
        !self.wal.is_catching_up() && log_end.is_some_and(|end| self.session.next_step(self.catch_up, end).is_some())
    }

    async fn next_in_transaction(&mut self) -> Result<Frame, SourceError> {
        loop {
            if let Some(frame) = self.wal.buffered()? {
                return Ok(frame);
            }
            let open = self.session.open.as_ref().ok_or(Error::Closed)?;
            if open.progress.changes > LARGE_TRANSACTION_CHANGES && self.wal.is_drained() {
                tokio::time::sleep(GATHER).await;
            }
            self.wal.fill().await?;
        }
    }
}
