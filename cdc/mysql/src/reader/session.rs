//! One connection to a server, from choosing the host to the error that ends it.

use std::sync::Arc;

use async_trait::async_trait;
use capture::snapshot::{Backfill, enqueue_initial};
use capture::{ChangeBuffer, Command, Reader, Request, Session, SessionEnd, SnapshotMode, SourceError, now_us};
use change::state::State;
use tokio::sync::mpsc;

use super::checkpoint::{Checkpoint, transaction_to_skip};
use super::continuity::Hosts;
use super::prepared::Prepared;
use super::start::{StartPoint, check_rebind};
use super::stream::Stream;
use super::{BinlogSession, Scope};
use crate::Options;
use crate::catalog::DefinitionCatalog;
use crate::log::Log;
use crate::position::FilePosition;
use crate::server::{driver_error, require_database};

/// What outlasts a connection.
pub(crate) struct BinlogReader {
    options: Options,
    hosts: Hosts,
    /// A transaction that could not be applied. An error spoils the open batches, so it is read once more with the
    /// changes before it emitted first.
    suspect: Option<String>,
}

impl BinlogReader {
    pub fn new(options: Options) -> Self {
        Self { options, hosts: Hosts::default(), suspect: None }
    }
}

#[async_trait]
impl Reader for BinlogReader {
    fn show_stored(&mut self, buffer: &ChangeBuffer, state: &State) -> Result<(), SourceError> {
        Checkpoint::restore(state)?.inspect(|checkpoint| checkpoint.show(&buffer.shared));
        Ok(())
    }

    fn transaction_to_skip(&self, state: &State, text: &str) -> Result<String, String> {
        transaction_to_skip(state, text)
    }

    fn check_command(&self, state: &State, command: &Command) -> Result<(), String> {
        if let Command::Rebind { position } = command { check_rebind(state, position) } else { Ok(()) }
    }

    async fn read(
        &mut self,
        buffer: &mut ChangeBuffer,
        requests: &mut mpsc::Receiver<Request>,
    ) -> Result<SessionEnd, SourceError> {
        let state = buffer.restore()?;
        let options = &self.options;
        let restart = buffer.capture_state.commands().restart.clone();
        let stored = Checkpoint::restore(&state)?.inspect(|checkpoint| checkpoint.show(&buffer.shared));
        let has_history = stored.is_some();
        let stored = stored.filter(|_| restart.is_none());
        if stored.is_none() {
            // A beginning is a decision, so nothing was served after the state that lacks it.
            buffer.pass_horizon();
        }
        let needs_log = options.source.reading.snapshot != SnapshotMode::InitialOnly || !buffer.snapshots.is_idle();
        let (server, mut conn) = self.hosts.connect(options, stored.as_ref().filter(|_| needs_log)).await?;
        let server = &Arc::new(server);
        let scope = Scope::new(options, server);
        let identity = format!("{} databases {:016x}", server.incarnation(&mut conn).await?, scope.databases_digest);

        let is_new = stored.is_none();
        let mut catalog = DefinitionCatalog::restore(&state)
            .map_err(|error| SourceError::data(error.to_string(), "run that release"))?;
        let StartPoint { checkpoint, place, consistent_read } = match stored {
            Some(checkpoint) => StartPoint { checkpoint, place: FilePosition::default(), consistent_read: None },
            None => {
                require_database(&mut conn, options).await?;
                StartPoint::find(server, &mut conn, options, restart.as_ref(), &mut catalog).await?
            }
        };
        let horizon = server.log_end(&mut conn).await?.position;
        buffer.bind(&identity).await?;
        let prepared = Prepared::restore(&state);
        drop(state);
        let mut session = BinlogSession {
            buffer,
            server,
            scope,
            checkpoint,
            checkpoint_moved: false,
            place,
            wants_definitions: options.source.is_exact() && catalog.lacks_references(),
            catalog,
            cascades: Default::default(),
            weights: Default::default(),
            lookahead: None,
            maps: Default::default(),
            prepared,
            heartbeat_conn: None,
        };
        if is_new {
            session.begin(&mut conn, consistent_read.is_some(), has_history).await?;
            session.emit().await?;
            session.buffer.commit().await?;
        } else {
            session.resume().await?;
            session.emit().await?;
        }
        session.buffer.has_connected = true;
        conn.disconnect().await.map_err(driver_error)?;
        session.show_server();

        let mut backfill = Backfill::default();
        if consistent_read.is_some() {
            backfill.start(&mut session, consistent_read).await?;
        }
        let log = Log::follow(server, options, &session.checkpoint.resume).await?;
        session.buffer.show_activity();
        Stream { session, log, backfill, horizon, suspect: &mut self.suspect }.run(requests).await
    }
}

impl BinlogSession<'_> {
    async fn resume(&mut self) -> Result<(), SourceError> {
        let identity = self.server.identity();
        if self.checkpoint.server != identity {
            tracing::warn!(
                "going on from another server, {}, after {}",
                self.server.endpoint.host,
                self.checkpoint.resume
            );
            self.checkpoint.move_to(identity);
            self.checkpoint_moved = true;
        }
        // DDL that passes under other settings is not followed, so going back to the old ones must renew the catalog
        // too.
        if self.checkpoint.databases != self.scope.databases_digest {
            self.checkpoint.databases = 0;
            self.checkpoint_moved = true;
        }
        let added = self.reconcile()?;
        self.backfill_added(added).await?;
        let idle = self.buffer.snapshots.jobs().len() == 0;
        if !self.buffer.has_connected && idle && self.buffer.options.reading.snapshot == SnapshotMode::Always {
            enqueue_initial(self, false).await?;
        }
        Ok(())
    }

    fn show_server(&self) {
        let host = &self.server.endpoint.host;
        tracing::info!("reading {host} ({}) after {}", self.server.variable("version"), self.checkpoint.resume);
        let mut report = self.buffer.shared.report.lock();
        report.status.server = Some(host.to_string());
        report.log_retention = self.server.log_retention();
        report.current_as_of_us.get_or_insert_with(now_us);
    }
}
