//! One connection to a server, from choosing the host to the error that ends it.

use std::sync::Arc;

use change::state::State;
use tokio::sync::mpsc;

use super::checkpoint::Checkpoint;
use super::continuity::Hosts;
use super::prepared::Prepared;
use super::start::Beginning;
use super::stream::Stream;
use super::{Capture, Scope};
use crate::mysql::catalog::Catalog;
use crate::mysql::log::Log;
use crate::mysql::position::FilePosition;
use crate::mysql::server::require_database;
use crate::snapshot::{Backfill, enqueue_initial};
use crate::{Capturing, End, Feed, Request, Sink, SnapshotMode, SourceError, now_us};

/// What outlasts a connection.
#[derive(Default)]
pub(crate) struct Reader {
    hosts: Hosts,
    /// A transaction that could not be applied. An error spoils the open batches, so it is read once more with the
    /// changes before it emitted first.
    suspect: Option<String>,
}

impl Reader {
    pub fn rest<S>(feed: &Feed<S>, state: &State) -> Result<(), SourceError> {
        Checkpoint::restore(state)?.inspect(|checkpoint| checkpoint.show(&feed.shared));
        Ok(())
    }

    pub async fn read<S: Sink>(
        &mut self,
        feed: &mut Feed<S>,
        requests: &mut mpsc::Receiver<Request>,
    ) -> Result<End, SourceError> {
        let (state, options) = (feed.restore()?, &*feed.options.clone());
        let restart = feed.ledger.orders().restart.clone();
        let stored = Checkpoint::restore(&state)?.inspect(|checkpoint| checkpoint.show(&feed.shared));
        let again = stored.is_some();
        let stored = stored.filter(|_| restart.is_none());
        if stored.is_none() {
            // A beginning is a decision, so nothing was served after the state that lacks it.
            feed.sink.pass_horizon();
        }
        let needs_log = options.snapshot != SnapshotMode::InitialOnly || !feed.snapshots.is_idle();
        let (server, mut conn) = self.hosts.connect(options, stored.as_ref().filter(|_| needs_log)).await?;
        let server = &Arc::new(server);
        let scope = Scope::new(options, server);
        let fingerprint =
            format!("{} settings {:016x}", server.incarnation(&mut conn).await?, options.settings_digest());

        let is_new = stored.is_none();
        let mut catalog =
            Catalog::restore(&state).map_err(|error| SourceError::data(error.to_string(), "run that release"))?;
        let Beginning { checkpoint, place, view } = match stored {
            Some(checkpoint) => Beginning { checkpoint, place: FilePosition::default(), view: None },
            None => {
                require_database(&mut conn, options).await?;
                Beginning::find(server, &mut conn, options, restart.as_ref(), &mut catalog).await?
            }
        };
        let horizon = server.log_end(&mut conn).await?.position;
        feed.sink.bind(&fingerprint).await?;
        feed.engine = server.engine;
        let prepared = Prepared::restore(&state);
        drop(state);
        let maps = Default::default();
        let mut capture = Capture {
            feed,
            server,
            scope,
            checkpoint,
            checkpoint_moved: false,
            place,
            catalog,
            lookahead: None,
            maps,
            prepared,
            heartbeat_conn: None,
        };
        if is_new {
            capture.begin(&mut conn, view.is_some(), again).await?;
        } else {
            capture.resume().await?;
        }
        capture.emit().await?;
        if is_new {
            capture.feed.sink.commit().await?;
        }
        capture.feed.has_connected = true;
        conn.disconnect().await?;
        capture.show_server();

        let mut backfill = Backfill::new();
        if view.is_some() {
            backfill.start(&mut capture, view).await?;
        }
        let log = Log::follow(server, options, &capture.checkpoint.resume).await?;
        capture.feed.show_activity();
        Stream { capture, log, backfill, horizon, suspect: &mut self.suspect }.run(requests).await
    }
}

impl<S: Sink> Capture<'_, S> {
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
        // DDL that passes under other settings is not followed, so going back to the old ones must renew the catalog too.
        if self.checkpoint.databases != self.scope.databases_digest {
            (self.checkpoint.databases, self.checkpoint_moved) = (0, true);
        }
        let added = self.reconcile()?;
        self.backfill_added(added).await?;
        let idle = self.feed.snapshots.jobs().len() == 0;
        if !self.feed.has_connected && idle && self.feed.options.snapshot == SnapshotMode::Always {
            enqueue_initial(self, false).await?;
        }
        Ok(())
    }

    fn show_server(&self) {
        let host = &self.server.endpoint.host;
        tracing::info!("reading {host} ({}) after {}", self.server.variable("version"), self.checkpoint.resume);
        let mut report = self.feed.shared.report.lock();
        report.status.server = Some(host.to_string());
        report.log_retention = self.server.log_retention();
        report.current_as_of_us.get_or_insert_with(now_us);
    }
}
