//! The loop that takes turns between the log, snapshots, heartbeats and commands.

use futures::FutureExt;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tokio::sync::mpsc;
use tokio::time::Interval;

use super::Capture;
use super::backfill::Backfill;
use crate::change::Content;
use crate::mysql::log::{Item, Log};
use crate::mysql::position::{FilePosition, Gtid, Resume};
use crate::source::{Command, Request, Sink, SnapshotMode, SourceError, now_us};

/// Why a connection ended without an error.
pub(super) enum End {
    /// A command that is obeyed between connections.
    Request(Request),
    /// There is nothing more to read.
    Done,
    Again,
}

pub(super) struct Stream<'a, S> {
    pub capture: Capture<'a, S>,
    pub log: Log<'a>,
    pub backfill: Backfill,
    /// Where the log ended when this connection began.
    pub horizon: FilePosition,
    pub heartbeat: Option<Interval>,
    pub heartbeat_conn: Option<Conn>,
    pub suspect: &'a mut Option<String>,
}

impl<S: Sink> Stream<'_, S> {
    pub async fn run(mut self, requests: &mut mpsc::Receiver<Request>) -> Result<End, SourceError> {
        loop {
            let settled = self.capture.feed.sink.is_settled();
            if settled {
                self.capture.advance_backfill(&mut self.backfill).await?;
            }
            if self.capture.feed.options.snapshot == SnapshotMode::InitialOnly && self.capture.feed.snapshots.is_idle()
            {
                // The last chunk was a decision, and nothing is served after it.
                self.capture.feed.sink.pass_horizon();
                self.capture.emit().await?;
                self.capture.feed.sink.commit().await?;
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
                        self.capture.scan_failed(&mut self.backfill, &error);
                    },
                    () = tick(&mut self.heartbeat), if settled => self.beat().await?,
                    Some(request) = requests.recv() => if let Some(request) = self.obey(request).await? {
                        return Ok(End::Request(request));
                    },
                }
            }
            if let Some(item) = item
                && !self.accept(item).await?
            {
                return Ok(End::Again);
            }
        }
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
                if let Resume::File(next) = &mut capture.checkpoint.resume
                    && !next.has_reached(self.log.boundary())
                {
                    next.clone_from(self.log.boundary());
                    capture.checkpoint_moved = true;
                }
                if heartbeat && self.log.boundary().has_reached(&self.horizon) {
                    capture.feed.shared.report.lock().current_as_of_us = Some(now_us());
                }
            }
            Err(error) => return capture.emit().await.and(Err(error)),
        }
        capture.place.clone_from(self.log.boundary());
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

    /// Gives back a request that cannot be met on this connection.
    async fn obey(&mut self, request: Request) -> Result<Option<Request>, SourceError> {
        let Command::Snapshot { table, condition, deletes } = &request.command else { return Ok(Some(request)) };
        let outcome = self.capture.request_snapshot(table.as_deref(), condition.as_deref(), *deletes).await?;
        self.capture.feed.show_activity();
        request.answer(outcome);
        Ok(None)
    }

    async fn beat(&mut self) -> Result<(), SourceError> {
        let capture = &mut self.capture;
        let (position, place) = (capture.checkpoint.position.clone(), capture.place.clone());
        let origin = capture.origin_here(&position, &place);
        capture.feed.notice(Content::Heartbeats, &origin, &[Some(&capture.feed.options.name)])?;
        capture.feed.decide();
        capture.emit().await?;
        if let Some(sql) = &capture.feed.options.heartbeat_query {
            let mut conn = match self.heartbeat_conn.take() {
                Some(conn) => conn,
                None => capture.server.endpoint.connect().await?,
            };
            match conn.query_drop(sql).await.map_err(SourceError::from) {
                Ok(()) => {
                    self.heartbeat_conn = Some(conn);
                    capture.feed.shared.clear_warning("heartbeat");
                }
                Err(error) => {
                    capture.feed.shared.warn("heartbeat", format!("`heartbeat_query` fails: {}", error.problem().cause))
                }
            }
        }
        Ok(())
    }
}

async fn tick(interval: &mut Option<Interval>) {
    match interval {
        Some(interval) => drop(interval.tick().await),
        None => std::future::pending().await,
    }
}
