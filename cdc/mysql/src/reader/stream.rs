//! The loop that takes turns between the log, snapshots, heartbeats and commands.

use capture::snapshot::{Backfill, obey};
use capture::{HeartbeatTimer, Request, Session, SessionEnd, SourceError, now_us};
use futures::FutureExt;
use tokio::sync::mpsc;

use super::Capture;
use super::sentinel::Sentinel;
use crate::log::{Item, Log};
use crate::position::{FilePosition, Gtid, Resume};

pub(super) struct Stream<'a> {
    pub capture: Capture<'a>,
    pub log: Log<'a>,
    pub backfill: Backfill<FilePosition>,
    /// Where the log ended when this connection began.
    pub horizon: FilePosition,
    pub suspect: &'a mut Option<String>,
}

impl Stream<'_> {
    pub async fn run(mut self, requests: &mut mpsc::Receiver<Request>) -> Result<SessionEnd, SourceError> {
        let (mut heartbeats, mut definitions) = (HeartbeatTimer::new(&self.capture.buffer.options), None);
        let mut sentinel = Sentinel::start(self.capture.server.clone(), self.capture.buffer.shared.clone());
        let halt = self.capture.buffer.halt.clone();
        let mut has_caught_up = false;
        loop {
            let settled = self.capture.buffer.is_settled();
            let may_halt = settled && (self.capture.checkpoint.open.is_empty() || self.has_read_all());
            if may_halt && halt.is_cancelled() {
                return self.capture.emit().await.map(|()| SessionEnd::Halted);
            }
            if settled && !has_caught_up && self.has_read_all() {
                has_caught_up = true;
                self.capture.learn_passed_definitions().await?;
            }
            if settled {
                self.capture.renew_definitions(&mut definitions).await?;
                self.backfill.advance(&mut self.capture).await?;
            }
            if self.capture.finish_if_done().await? {
                return Ok(SessionEnd::Done);
            }
            let held = self.backfill.holds_stream();
            // A batch stays open only while the socket has more to give.
            let mut item = if held { None } else { self.log.next().now_or_never() };
            if item.is_none() {
                self.capture.emit().await?;
                tokio::select! {
                    next = self.log.next(), if !held => item = Some(next),
                    outcome = self.backfill.next() => if let Err(error) = outcome {
                        self.backfill.failed(&mut self.capture, &error);
                    },
                    () = halt.cancelled(), if may_halt => {}
                    error = sentinel.alarm() => return Err(error),
                    () = heartbeats.next(), if settled => self.capture.beat().await?,
                    Some(request) = requests.recv() => if let Some(request) = obey(&mut self.capture, request).await? {
                        return Ok(SessionEnd::Request(request));
                    },
                }
            }
            if let Some(Ok(Some(Item::Between { heartbeat: true }))) = item {
                sentinel.note_heartbeat(self.log.boundary());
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
        self.capture.place.has_reached(&self.horizon)
    }

    /// Returns false if the connection must start over.
    async fn accept(&mut self, item: Result<Option<Item>, SourceError>) -> Result<bool, SourceError> {
        let capture = &mut self.capture;
        let closed =
            || SourceError::environment("the server closed the binlog stream", "logweir connects again by itself");
        match item.and_then(|item| item.ok_or_else(closed)) {
            Ok(Item::Transaction(mut transaction)) => {
                if let (Resume::Mysql(read), Some(Gtid::Mysql(gtid))) = (&capture.checkpoint.resume, &transaction.gtid)
                    && read.contains(gtid)
                {
                    let cause = format!("the server sent {gtid} a second time, so it may have been reset");
                    return Err(SourceError::environment(cause, "logweir connects again and checks its history"));
                }
                let is_suspect = self.suspect.as_ref() == Some(&transaction.name);
                if is_suspect {
                    capture.emit().await?;
                }
                match capture.apply(&mut transaction).await {
                    Err(SourceError::Data(_)) if !is_suspect => {
                        *self.suspect = Some(transaction.name);
                        return Ok(false);
                    }
                    outcome => outcome?,
                }
                capture.maps.trim();
            }
            Ok(Item::Between { heartbeat }) => {
                if let Resume::File(next) = &mut capture.checkpoint.resume {
                    if !next.has_reached(self.log.boundary()) {
                        next.clone_from(self.log.boundary());
                        capture.checkpoint_moved = true;
                    }
                    if self.log.file().is_some() && self.log.file() != capture.checkpoint.file.as_ref() {
                        (capture.checkpoint.file, capture.checkpoint_moved) = (self.log.file().cloned(), true);
                    }
                }
                if heartbeat && self.log.boundary().has_reached(&self.horizon) {
                    capture.buffer.shared.report.lock().current_as_of_us = Some(now_us());
                }
            }
            Err(error) => return capture.emit().await.and(Err(error)),
        }
        capture.place.clone_from(self.log.boundary());
        capture.lookahead.take_if(|ahead| capture.place.has_reached(&ahead.end));
        let at_horizon = !capture.buffer.is_settled() && capture.place.has_reached(&self.horizon);
        if at_horizon || capture.buffer.is_full() {
            capture.emit().await?;
            if at_horizon {
                capture.buffer.pass_horizon();
            }
            tokio::task::yield_now().await;
        }
        Ok(true)
    }
}
