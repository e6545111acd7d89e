//! The loop that takes turns between the log, snapshots, heartbeats and commands.

use capture::snapshot::{Backfill, handle_request};
use capture::{HeartbeatTimer, Request, Session, SessionEnd, SourceError, now_us};
use futures::FutureExt;
use tokio::sync::mpsc;

use super::BinlogSession;
use super::watchdog::Watchdog;
use crate::log::{Item, Log};
use crate::position::{FilePosition, Gtid, Resume};

pub(super) struct Stream<'a> {
    pub session: BinlogSession<'a>,
    pub log: Log<'a>,
    pub backfill: Backfill<FilePosition>,
    /// Where the log ended when this connection began.
    pub horizon: FilePosition,
    pub suspect: &'a mut Option<String>,
}

impl Stream<'_> {
    pub async fn run(mut self, requests: &mut mpsc::Receiver<Request>) -> Result<SessionEnd, SourceError> {
        let mut heartbeats = HeartbeatTimer::new(&self.session.buffer.options);
        let mut definitions = None;
        let mut watchdog = Watchdog::start(self.session.server.clone(), self.session.buffer.shared.clone());
        let halt = self.session.buffer.halt.clone();
        let mut has_caught_up = false;
        loop {
            let settled = self.session.buffer.is_settled();
            let may_halt = settled && (self.session.checkpoint.open.is_empty() || self.has_read_all());
            if may_halt && halt.is_cancelled() {
                return self.session.emit().await.map(|()| SessionEnd::Halted);
            }
            if settled && !has_caught_up && self.has_read_all() {
                has_caught_up = true;
                self.session.learn_passed_definitions().await?;
            }
            if settled {
                self.session.renew_definitions(&mut definitions).await?;
                self.backfill.advance(&mut self.session).await?;
            }
            if self.session.finish_if_done().await? {
                return Ok(SessionEnd::Done);
            }
            let held = self.backfill.holds_stream();
            // A batch stays open only while the socket has more to give.
            let mut item = if held { None } else { self.log.next().now_or_never() };
            if item.is_none() {
                self.session.emit().await?;
                if settled && self.session.buffer.snapshots.has_signals() {
                    continue;
                }
                tokio::select! {
                    next = self.log.next(), if !held => item = Some(next),
                    outcome = self.backfill.next() => if let Err(error) = outcome {
                        self.backfill.failed(&mut self.session, &error);
                    },
                    () = halt.cancelled(), if may_halt => {}
                    error = watchdog.alarm() => return Err(error),
                    () = heartbeats.next(), if settled => self.session.emit_heartbeat().await?,
                    Some(request) = requests.recv() => if let Some(request) = handle_request(&mut self.session, request).await? {
                        return Ok(SessionEnd::Request(request));
                    },
                }
            }
            if let Some(Ok(Some(Item::Between { heartbeat: true }))) = item {
                watchdog.note_heartbeat(self.log.boundary());
            }
            if let Some(item) = item
                && !self.accept(item).await?
            {
                return Ok(SessionEnd::Again);
            }
        }
    }

    /// After a failover, the rest of an open transaction may never come.
    fn has_read_all(&self) -> bool {
        self.session.place.has_reached(&self.horizon)
    }

    /// Returns false if the connection must start over.
    async fn accept(&mut self, item: Result<Option<Item>, SourceError>) -> Result<bool, SourceError> {
        let session = &mut self.session;
        let closed =
            || SourceError::environment("the server closed the binlog stream", "logweir connects again by itself");
        match item.and_then(|item| item.ok_or_else(closed)) {
            Ok(Item::Transaction(mut transaction)) => {
                if let (Resume::Mysql(read), Some(Gtid::Mysql(gtid))) = (&session.checkpoint.resume, &transaction.gtid)
                    && read.contains(gtid)
                {
                    let cause = format!("the server sent {gtid} a second time, so it may have been reset");
                    return Err(SourceError::environment(cause, "logweir connects again and checks its history"));
                }
                let is_suspect = self.suspect.as_ref() == Some(&transaction.name);
                if is_suspect {
                    session.emit().await?;
                }
                match session.apply(&mut transaction).await {
                    Err(SourceError::Data(_)) if !is_suspect => {
                        *self.suspect = Some(transaction.name);
                        return Ok(false);
                    }
                    outcome => outcome?,
                }
                session.maps.trim();
                session.wants_definitions |= transaction.is_own_grant;
            }
            Ok(Item::Between { heartbeat }) => {
                if let Resume::File(next) = &mut session.checkpoint.resume {
                    if !next.has_reached(self.log.boundary()) {
                        next.clone_from(self.log.boundary());
                        session.checkpoint_moved = true;
                    }
                    if self.log.file().is_some() && self.log.file() != session.checkpoint.file.as_ref() {
                        session.checkpoint.file = self.log.file().cloned();
                        session.checkpoint_moved = true;
                    }
                }
                if heartbeat && self.log.boundary().has_reached(&self.horizon) {
                    session.buffer.shared.report.lock().current_as_of_us = Some(now_us());
                }
            }
            Err(error) => return session.emit().await.and(Err(error)),
        }
        session.place.clone_from(self.log.boundary());
        session.lookahead.take_if(|ahead| session.place.has_reached(&ahead.end));
        let at_horizon = !session.buffer.is_settled() && session.place.has_reached(&self.horizon);
        // The next transaction may have to wait for the row store, which must not hold up this one.
        if at_horizon || session.buffer.is_full() || session.buffer.rows.is_loading() {
            session.emit().await?;
            if at_horizon {
                session.buffer.pass_horizon();
            }
            tokio::task::yield_now().await;
        }
        Ok(true)
    }
}
