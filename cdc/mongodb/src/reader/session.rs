//! One connection to a deployment, from choosing the member to the error that ends it.

use std::sync::Arc;

use async_trait::async_trait;
use capture::snapshot::{Backfill, enqueue_initial};
use capture::{
    ChangeBuffer, Command, END_POSITION, Reader, Request, Restart, Session, SessionEnd, SnapshotMode, SourceError,
    not_drained, now_us,
};
use change::document::KEY;
use change::state::State;
use tokio::sync::mpsc;

use super::checkpoint::Checkpoint;
use super::collections::Collections;
use super::stream::Stream;
use super::{StreamSession, fork_probe};
use crate::change_stream::Watch;
use crate::client::{Connection, Hello, Server};
use crate::cluster_time::ClusterTime;
use crate::collection::Listing;
use crate::dialect::ENGINE;
use crate::scan::StreamTime;
use crate::{Options, check};

pub struct StreamReader {
    options: Arc<Options>,
    /// The process whose oplog is known to continue what was read.
    proved: Option<String>,
    has_tried_rules: bool,
}

impl StreamReader {
    pub fn new(options: Options) -> Self {
        Self { options: Arc::new(options), proved: None, has_tried_rules: false }
    }
}

#[async_trait]
impl Reader for StreamReader {
    async fn read(
        &mut self,
        buffer: &mut ChangeBuffer,
        requests: &mut mpsc::Receiver<Request>,
    ) -> Result<SessionEnd, SourceError> {
        let state = buffer.restore()?;
        self.show_stored(buffer, &state)?;
        // While commits are stalled the server is left alone.
        buffer.commit().await?;
        let options = self.options.clone();
        let earlier = Checkpoint::restore(&state)?;
        let restart = buffer.capture_state.commands().restart.clone();
        let stored = earlier.clone().filter(|_| restart.is_none());

        let (server, mut connection) = Server::find(&options).await?;
        let hello = Hello::ask(&mut connection).await?;
        let identity = format!("{} {:02x?} {:?}", server.host, hello.process(), options.url.database);
        // A router outlasts the restore of its shards.
        let is_proved = !server.is_sharded && self.proved.as_ref() == Some(&identity);
        if let Some(last) = stored.as_ref().and_then(|stored| stored.last_event.as_ref()).filter(|_| !is_proved) {
            fork_probe::require_event(&mut connection, last, &options.source.name).await?;
        }
        self.proved = Some(identity.clone());
        let listing = Listing::read(&options, &mut connection).await?;
        let watch = Watch::new(&options, &listing);

        let (given, takes_snapshot) = Restart::beginning(restart.as_ref(), &options.source);
        let given = given
            .map(str::parse::<ClusterTime>)
            .transpose()
            .map_err(|cause| SourceError::data(cause, "correct `start`"))?;
        let begins = stored.is_none();
        let checkpoint = stored
            .map_or_else(|| given.map_or(hello.time(), |start| Ok(start.previous())).map(Checkpoint::after), Ok)?;
        if begins {
            // A beginning is a decision, so nothing was served after the state that lacks it.
            buffer.pass_horizon();
        }
        buffer.bind(&identity).await?;
        let mut session = StreamSession::new(buffer, options, (server, connection), checkpoint, &state)?;
        drop(state);
        if begins {
            session.begin(&listing, takes_snapshot, earlier.is_some()).await?;
        }
        let changes = session.open_stream(&watch).await?;
        // Opening it has told a router the time of every shard.
        let horizon = session.log_time().await?;
        session.commit_start().await?;
        if !std::mem::replace(&mut self.has_tried_rules, true) {
            session.warn_of_omissions(&listing).await;
        }
        let mut backfill = Backfill::default();
        if begins && takes_snapshot {
            backfill.start(&mut session, Some(())).await?;
        }
        session.show_reading();
        let listing = Some(listing).filter(|_| !begins);
        Stream::new(session, watch, changes, backfill, horizon).run(listing, requests).await
    }

    fn show_stored(&mut self, buffer: &ChangeBuffer, state: &State) -> Result<(), SourceError> {
        Checkpoint::restore(state)?.inspect(|checkpoint| checkpoint.show(&buffer.shared));
        Ok(())
    }

    fn transaction_to_skip(&self, state: &State, text: &str) -> Result<String, String> {
        let time = text.parse::<ClusterTime>()?;
        match Checkpoint::restore(state).map_err(|error| error.to_string())? {
            Some(checkpoint) if time <= checkpoint.read_through => {
                Err(format!("the source has already read past {time}"))
            }
            _ => Ok(time.to_string()),
        }
    }

    fn check_command(&self, state: &State, command: &Command) -> Result<(), String> {
        let Command::Rebind { position } = command else { return Ok(()) };
        if position != END_POSITION {
            position.parse::<ClusterTime>()?;
        }
        let checkpoint = Checkpoint::restore(state).map_err(|error| error.to_string())?;
        checkpoint.and_then(|checkpoint| checkpoint.open).map_or(Ok(()), |open| Err(not_drained(open.time)))
    }
}

impl<'a> StreamSession<'a> {
    fn new(
        buffer: &'a mut ChangeBuffer,
        options: Arc<Options>,
        (server, connection): (Server, Connection),
        checkpoint: Checkpoint,
        state: &State,
    ) -> Result<Self, SourceError> {
        buffer.declare_notices(ENGINE, options.url.database.as_deref().unwrap_or_default())?;
        for table in Vec::from_iter(buffer.capture_state.captured().iter().cloned()) {
            buffer.snapshots.set_key(&table, vec![KEY]);
        }
        let stream_time = StreamTime::default();
        stream_time.raise(checkpoint.latest());
        Ok(Self {
            buffer,
            options,
            server,
            connection: Some(connection),
            checkpoint,
            checkpoint_moved: true,
            stream_time,
            collections: Collections::restore(state)?,
            history: Default::default(),
            moves: Default::default(),
        })
    }

    async fn begin(&mut self, listing: &Listing, takes_snapshot: bool, again: bool) -> Result<(), SourceError> {
        self.buffer.begin(&self.checkpoint.position.to_string(), takes_snapshot);
        self.adopt(listing)?;
        if takes_snapshot {
            enqueue_initial(self, again).await?;
        }
        Ok(())
    }

    async fn commit_start(&mut self) -> Result<(), SourceError> {
        let is_snapshot_due =
            !self.buffer.has_connected && self.buffer.options.reading.snapshot == SnapshotMode::Always;
        if is_snapshot_due && self.buffer.snapshots.is_idle() {
            enqueue_initial(self, false).await?;
        }
        self.emit().await?;
        self.buffer.commit().await?;
        self.buffer.has_connected = true;
        Ok(())
    }

    /// A time after all that the server has written.
    pub(super) async fn log_time(&mut self) -> Result<ClusterTime, SourceError> {
        let mut connection = self.take_connection().await?;
        let time = Hello::ask(&mut connection).await?.time()?;
        self.connection = Some(connection);
        Ok(time)
    }

    async fn warn_of_omissions(&mut self, listing: &Listing) {
        let shared = self.buffer.shared.clone();
        check::unwatchable(listing).inspect(|problem| shared.warn("unwatchable", problem.to_string()));
        let rules = self.buffer.column_rules().clone();
        let collections = self.collections.with_former_names(&listing.selected);
        let Some(mut connection) = self.connection.take() else { return };
        // A failure shows in the reads that follow.
        let Ok(unmatched) = check::unmatched_rules(&rules, &collections, &mut connection).await else { return };
        self.connection = Some(connection);
        for pattern in unmatched.iter().map(|pattern| pattern.as_str()) {
            let text =
                format!("`{pattern}` under `columns` matches no database.collection.path in a sample of the documents");
            shared.warn(&format!("unmatched {pattern}"), text);
        }
    }

    fn show_reading(&mut self) {
        let host = &self.server.host;
        let kind = if self.server.is_sharded { "sharded cluster" } else { "replica set" };
        tracing::info!("reading {host} (a MongoDB {kind}) from {}", self.checkpoint.read_through.next());
        self.buffer.show_activity();
        let mut report = self.buffer.shared.report.lock();
        report.status.server = Some(host.to_string());
        report.current_as_of_us.get_or_insert_with(now_us);
    }
}
