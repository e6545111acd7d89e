//! The loop that takes turns between the log, snapshots, heartbeats and commands.

use futures::FutureExt;
use tokio::sync::mpsc;

use super::Capture;
use super::sentinel::Sentinel;
use crate::mysql::log::{Item, Log};
use crate::mysql::position::{FilePosition, Gtid, Resume};
use crate::snapshot::{Backfill, obey};
use crate::{Capturing, End, Pulse, Request, Sink, SourceError, now_us};

pub(super) struct Stream<'a, S> {
    pub capture: Capture<'a, S>,
    pub log: Log<'a>,
    pub backfill: Backfill<FilePosition>,
    /// Where the log ended when this connection began.
    pub horizon: FilePosition,
    pub suspect: &'a mut Option<String>,
}

impl<S: Sink> Stream<'_, S> {
    pub async fn run(mut self, requests: &mut mpsc::Receiver<Request>) -> Result<End, SourceError> {
        let (mut pulse, mut definitions) = (Pulse::new(&self.capture.feed.options), None);
        let mut sentinel = Sentinel::start(self.capture.server.clone(), self.capture.feed.shared.clone());
        let halt = self.capture.feed.halt.clone();
        let mut has_caught_up = false;
        loop {
            let settled = self.capture.feed.sink.is_settled();
            let may_halt = settled && (self.capture.checkpoint.open.is_empty() || self.has_read_all());
            if may_halt && halt.is_cancelled() {
                return self.capture.emit().await.map(|()| End::Halted);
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
                return Ok(End::Done);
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
                    () = pulse.next(), if settled => self.capture.beat().await?,
                    Some(request) = requests.recv() => if let Some(request) = obey(&mut self.capture, request).await? {
                        return Ok(End::Request(request));
                    },
                }
            }
            if let Some(Ok(Some(Item::Between { heartbeat: true }))) = item {
                sentinel.note_heartbeat(self.log.boundary());
            }
            if let Some(item) = item
                && !self.accept(item).await?
            {
                return Ok(End::Again);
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
                    capture.feed.shared.report.lock().current_as_of_us = Some(now_us());
                }
            }
            Err(error) => return capture.emit().await.and(Err(error)),
        }
        capture.place.clone_from(self.log.boundary());
        capture.lookahead.take_if(|ahead| capture.place.has_reached(&ahead.end));
        let at_horizon = !capture.feed.sink.is_settled() && capture.place.has_reached(&self.horizon);
        if at_horizon || capture.feed.is_full() {
            capture.emit().await?;
            if at_horizon {
                capture.feed.sink.pass_horizon();
            }
            tokio::task::yield_now().await;
        }
        Ok(true)
    }
}
