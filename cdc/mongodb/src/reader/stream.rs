//! The loop that takes turns between the change stream, snapshots, heartbeats and commands.

use capture::snapshot::{Backfill, enqueue_returning, handle_request};
use capture::{HeartbeatTimer, Request, Session, SessionEnd, SourceError, now_us};
use tokio::sync::mpsc;

use super::StreamSession;
use crate::change_stream::{self, ChangeStream, Extras, Watch};
use crate::client::{Batch, Error};
use crate::cluster_time::ClusterTime;
use crate::collection::Listing;
use crate::elements::{Elements, Value};
use crate::event::{self, Event};
use crate::options::{Completion, OldDocuments};

/// An event has a few fields of up to 16 MB.
const FRAGMENTS_MAX: usize = 16;
/// A server writes every ten seconds, if only to show that it is there. One that does not is behind.
const QUIET_MAX_US: i64 = 15_000_000;

pub(super) struct Stream<'a> {
    session: StreamSession<'a>,
    watch: Watch,
    changes: ChangeStream,
    backfill: Backfill<ClusterTime>,
    /// Where the oplog ended when this connection began.
    horizon: ClusterTime,
    /// The batch that is being read, and how many of its bytes are left.
    batch: Option<(Batch, usize)>,
    fragments: Vec<Vec<u8>>,
}

impl StreamSession<'_> {
    fn extras(&self) -> Extras {
        let completion = Completion::of(&self.options);
        let post_images = completion == Completion::Exact && self.collections.has_images();
        let wants_old = completion != Completion::Exact && self.options.records.before == OldDocuments::Full;
        Extras { pre_images: post_images || wants_old, post_images, lookups: completion == Completion::Lookup }
    }

    pub(super) async fn open_stream(&mut self, watch: &Watch) -> Result<ChangeStream, SourceError> {
        let connection = self.take_connection().await?;
        let opened =
            ChangeStream::open(&self.server, connection, watch, (self.checkpoint.start(), self.extras())).await;
        opened.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: Error) -> SourceError {
        change_stream::explain(error, &self.options.source.name, self.checkpoint.read_through)
    }
}

impl<'a> Stream<'a> {
    pub fn new(
        session: StreamSession<'a>,
        watch: Watch,
        changes: ChangeStream,
        backfill: Backfill<ClusterTime>,
        horizon: ClusterTime,
    ) -> Self {
        Self { session, watch, changes, backfill, horizon, batch: None, fragments: Vec::new() }
    }

    /// `listing` has what is to be captured from the horizon on, unless the source has just begun.
    pub async fn run(
        mut self,
        mut listing: Option<Listing>,
        requests: &mut mpsc::Receiver<Request>,
    ) -> Result<SessionEnd, SourceError> {
        let mut heartbeats = HeartbeatTimer::new(&self.session.buffer.options);
        let halt = self.session.buffer.halt.clone();
        let mut is_heartbeat_due = false;
        let mut request = None;
        loop {
            let is_settled = self.settle().await?;
            let is_between = self.session.checkpoint.open.is_none();
            if let Some(asked) = request.take_if(|_| is_between)
                && let Some(asked) = handle_request(&mut self.session, asked).await?
            {
                return Ok(SessionEnd::Request(asked));
            }
            if is_settled && is_between {
                if halt.is_cancelled() {
                    return self.session.emit().await.map(|()| SessionEnd::Halted);
                }
                if let Some(listing) = listing.take() {
                    Box::pin(self.session.follow_selection(&listing)).await?;
                }
                if !self.session.buffer.capture_state.commands().returning.is_empty() {
                    self.session.collections.forget_targets();
                    enqueue_returning(&mut self.session).await?;
                }
                if std::mem::take(&mut is_heartbeat_due) {
                    self.session.emit_heartbeat().await?;
                }
                self.backfill.advance(&mut self.session).await?;
                if self.session.finish_if_done().await? {
                    return Ok(SessionEnd::Done);
                }
            }
            if self.session.extras().post_images && !self.changes.extras.post_images {
                self.changes = Box::pin(self.session.open_stream(&self.watch)).await?;
                self.batch = None;
                self.fragments.clear();
            }
            let is_held = is_between && self.backfill.holds_stream();
            if !is_held && self.take_event().await? {
                continue;
            }
            self.session.emit().await?;
            if is_settled && is_between && self.session.buffer.snapshots.has_signals() {
                continue;
            }
            tokio::select! {
                batch = self.changes.next(), if !is_held => match batch.transpose().map_err(|error| self.session.explain(error))? {
                    Some(batch) => self.batch = Some((batch, usize::MAX)),
                    None => return Ok(SessionEnd::Again),
                },
                outcome = self.backfill.next(), if is_between => if let Err(error) = outcome {
                    self.backfill.failed(&mut self.session, &error);
                },
                () = halt.cancelled(), if is_settled && is_between => {}
                () = heartbeats.next(), if !is_heartbeat_due => is_heartbeat_due = true,
                Some(asked) = requests.recv(), if request.is_none() => request = Some(asked),
            }
        }
    }

    /// Passes the horizon once the stream has reached it.
    async fn settle(&mut self) -> Result<bool, SourceError> {
        let session = &mut self.session;
        if !session.buffer.is_settled() && session.checkpoint.read_through >= self.horizon {
            session.emit().await?;
            session.buffer.pass_horizon();
        }
        Ok(session.buffer.is_settled())
    }

    /// Takes one step through the batch. Returns false if there is none.
    async fn take_event(&mut self) -> Result<bool, SourceError> {
        let Some((batch, left)) = &mut self.batch else { return Ok(false) };
        let session = &mut self.session;
        let mut rest = batch.documents().last_bytes(*left);
        let Some((_, next)) = rest.read().map_err(Error::from)? else {
            let batch = batch.clone();
            self.batch = None;
            return self.end_batch(&batch).map(|()| true);
        };
        let joined;
        let mut event = Event::read(next).map_err(Error::from)?;
        if let Some(is_last) = event.is_last_fragment {
            self.fragments.push(next.bytes.to_vec());
            *left = rest.left();
            if !is_last {
                return if self.fragments.len() < FRAGMENTS_MAX { Ok(true) } else { Err(Error::Malformed.into()) };
            }
            joined = event::joined(&std::mem::take(&mut self.fragments));
            event = Event::read(Value::document(&joined)).map_err(Error::from)?;
            session.end_transaction_before(&event)?;
        } else if session.end_transaction_before(&event)? {
            return Ok(true);
        }
        *left = rest.left();
        take(session, &event, rest).await.map(|()| true)
    }

    /// Notes how far the server had read when it sent the batch.
    fn end_batch(&mut self, batch: &Batch) -> Result<(), SourceError> {
        let session = &mut self.session;
        session.history.forget_fetched();
        if !self.fragments.is_empty() {
            return Ok(());
        }
        let (token, time) = change_stream::token_after(batch)?;
        session.checkpoint_moved |= token.store_in(&mut session.checkpoint.token);
        // Only an empty batch shows that no more events have its time, and not while that is only where it was opened.
        // A router may be waiting for a shard.
        let is_empty = batch.documents().next().is_none();
        let has_read_it = time > self.changes.opened_at
            || session.checkpoint.last_event.as_ref().is_some_and(|last| last.time == time);
        let is_complete = is_empty && has_read_it && !session.server.is_sharded;
        session.advance_to(if is_complete { time } else { time.previous() })?;
        if is_empty {
            let written_us = i64::from(time.seconds()) * 1_000_000;
            session.buffer.shared.report.lock().current_as_of_us = Some(now_us().min(written_us + QUIET_MAX_US));
        }
        Ok(())
    }
}

async fn take(session: &mut StreamSession<'_>, event: &Event<'_>, upcoming: Elements<'_>) -> Result<(), SourceError> {
    session.apply(event, upcoming).await?;
    if session.buffer.is_full() {
        session.emit().await?;
        // Decoding never waits by itself, and consumers share the thread.
        tokio::task::yield_now().await;
    }
    Ok(())
}
