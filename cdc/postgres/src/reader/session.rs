//! One connection to a server, from choosing the host to the error that ends it.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use capture::snapshot::{Backfill, enqueue_initial};
use capture::{ChangeBuffer, Command, Reader, Request, Session, SessionEnd, SnapshotMode, SourceError, now_us};
use change::state::State;
use tokio::sync::mpsc;

use super::checkpoint::{self, Checkpoint};
use super::members::Members;
use super::relations::Relations;
use super::stream::Stream;
use super::{Capture, start};
use crate::catch_up::{CatchUp, Step};
use crate::client::Client;
use crate::dialect::ENGINE;
use crate::ownership::{Holdings, Origin, as_stored};
use crate::server::{History, Server, Watcher, require_settings};
use crate::wal::Wal;
use crate::{Lsn, Options};

/// What outlasts a connection.
pub(crate) struct WalReader {
    options: Arc<Options>,
    /// With the options, and so the names, that it watches.
    watcher: Option<(Arc<Options>, Watcher)>,
    /// The start time of the server whose connection has just ended as planned.
    proved: Option<String>,
    /// A transaction that could not be applied. An error spoils the open batches, so it is read once more with the
    /// changes before it emitted first.
    suspect: Option<Lsn>,
    catch_up: CatchUp,
}

struct Connection {
    server: Server,
    client: Client,
    history: History,
}

/// Of several primaries the one on the latest timeline is the true one.
async fn connect(options: &Arc<Options>, stored: Option<&Checkpoint>) -> Result<Connection, SourceError> {
    let mut chosen: Option<Connection> = None;
    for (server, mut client) in Server::primaries(options).await? {
        require_settings(&server, &mut client, stored.is_none()).await?;
        let history = server.history().await?;
        let rank = |history: &History| (stored.is_none_or(|stored| stored.system == history.system), history.timeline);
        if chosen.as_ref().is_none_or(|chosen| rank(&chosen.history) < rank(&history)) {
            chosen = Some(Connection { server, client, history });
        }
    }
    chosen.ok_or_else(|| SourceError::environment("the URL names no host", "add one"))
}

impl WalReader {
    pub fn new(options: Options) -> Self {
        Self { options: Arc::new(options), watcher: None, proved: None, suspect: None, catch_up: CatchUp::default() }
    }

    fn watch(&mut self, buffer: &ChangeBuffer, holdings: Option<&Holdings>) -> &Watcher {
        let slot = holdings.filter(|holdings| holdings.origin != Origin::Planned);
        buffer.shared.report.lock().status.slot = slot.map(|holdings| holdings.slot.actual.clone());
        let named = holdings.map_or_else(|| self.options.clone(), |holdings| holdings.name(&self.options));
        self.watcher.take_if(|(watched, _)| *watched != named);
        let left = holdings.map(|holdings| holdings.left.clone()).unwrap_or_default();
        &self.watcher.get_or_insert_with(|| (named.clone(), Watcher::start(named, left, buffer.shared.clone()))).1
    }
}

#[async_trait]
impl Reader for WalReader {
    /// The slot goes on holding the log, so it is still watched.
    fn show_stored(&mut self, buffer: &ChangeBuffer, state: &State) -> Result<(), SourceError> {
        self.watch(buffer, Holdings::restore(state, &self.options)?.as_ref());
        Checkpoint::restore(state)?.inspect(|checkpoint| checkpoint.show(&buffer.shared));
        Ok(())
    }

    fn transaction_to_skip(&self, state: &State, text: &str) -> Result<String, String> {
        start::transaction_to_skip(state, text)
    }

    fn check_command(&self, state: &State, command: &Command) -> Result<(), String> {
        if let Command::Rebind { position } = command { start::check_rebind(state, position) } else { Ok(()) }
    }

    async fn read(
        &mut self,
        buffer: &mut ChangeBuffer,
        requests: &mut mpsc::Receiver<Request>,
    ) -> Result<SessionEnd, SourceError> {
        let (state, options, proved) = (buffer.restore()?, self.options.clone(), self.proved.take());
        self.show_stored(buffer, &state)?;
        // While commits are stalled the server is left alone.
        buffer.commit().await?;
        let (earlier, holdings) = (Checkpoint::restore(&state)?, Holdings::restore(&state, &options)?);
        let stored = earlier.as_ref().filter(|_| buffer.capture_state.commands().restart.is_none());
        let (Connection { server, client, history }, checkpoint, holdings, view) = match (stored, holdings) {
            (Some(stored), Some(mut holdings)) => {
                holdings.continue_with(&options)?;
                let mut to = connect(&holdings.name(&options), Some(stored)).await?;
                let is_proved = proved.as_ref() == Some(&to.server.settings.started);
                let on = (&to.server, &mut to.client, &to.history);
                let checkpoint = stored.continued_on(on, &mut holdings, is_proved).await?;
                (to, checkpoint, holdings, None)
            }
            (_, holdings) => {
                // A beginning is a decision, so nothing was served after the state that lacks it.
                buffer.pass_horizon();
                let mut to = connect(&as_stored(&options, &state), None).await?;
                let on = (&mut to.server, &mut to.client, &to.history);
                let (checkpoint, holdings, view) = start::begin(buffer, &options, on, holdings.as_ref()).await?;
                (to, checkpoint, holdings, view)
            }
        };
        // A server that has restarted may have been restored, and then lacks changes that were served but not committed.
        let started = server.settings.started.clone();
        let History { system, timeline, end: horizon } = history;
        let database = options.url.database_or_user();
        buffer.bind(&format!("{system}/{timeline} {started} {database}")).await?;
        holdings.store(buffer.state_changes());
        let mut tables_changed = self.watch(buffer, Some(&holdings)).tables.clone();

        let (relations, members) = (Relations::restore(&state, horizon)?, Members::restore(&state)?);
        drop(state);
        let (server, recent, described) = (Arc::new(server), VecDeque::new(), Default::default());
        let mut capture = Capture {
            buffer,
            options: options.clone(),
            server,
            client,
            checkpoint,
            checkpoint_moved: true,
            open: None,
            recent,
            relations,
            members,
            described,
        };
        capture.buffer.declare_notices(ENGINE, database)?;
        if stored.is_none() {
            capture.begin(view.is_some(), earlier.is_some()).await?;
        } else if capture.buffer.is_settled() {
            capture.sync_members().await?;
        }
        let again_at_start = !capture.buffer.has_connected && options.source.reading.snapshot == SnapshotMode::Always;
        if again_at_start && capture.buffer.snapshots.is_idle() {
            enqueue_initial(&mut capture, false).await?;
        }
        capture.emit().await?;
        // From here on the server is told the committed position, which must be one of this slot and timeline.
        capture.buffer.commit().await?;
        capture.buffer.has_connected = true;

        let mut backfill = Backfill::default();
        if view.is_some() {
            backfill.start(&mut capture, view).await?;
        }
        let step = capture.next_step(&self.catch_up, horizon).inspect(|step| self.catch_up.begin(*step));
        let wal = capture.open_wal(step).await?;
        capture.buffer.show_activity();
        tables_changed.mark_changed();
        let (suspect, catch_up) = (&mut self.suspect, &mut self.catch_up);
        let ended = match (Stream { capture, wal, backfill, horizon, suspect, catch_up })
            .run(requests, tables_changed)
            .await
        {
            Err(error) if step.is_some() && !matches!(error, SourceError::Journal(_)) => {
                tracing::info!("streaming the backlog, since a step of catching up failed: {}", error.problem().cause);
                Ok(SessionEnd::Again)
            }
            ended => ended,
        };
        self.proved = ended.is_ok().then_some(started);
        ended
    }
}

impl Capture<'_> {
    async fn begin(&mut self, snapshot: bool, again: bool) -> Result<(), SourceError> {
        self.buffer.begin(&self.checkpoint.position.to_string(), snapshot);
        // Object ids may be another cluster's.
        self.relations.clear(self.buffer.state_changes());
        self.adopt_members().await?;
        if snapshot {
            enqueue_initial(self, again).await?;
        }
        Ok(())
    }

    /// A step ends its connection, and would end the snapshots that are being read.
    pub(super) fn next_step(&self, catch_up: &CatchUp, log_end: Lsn) -> Option<Step> {
        catch_up.next_step(&self.options, self.checkpoint.next, log_end).filter(|_| self.buffer.snapshots.is_idle())
    }

    async fn open_wal(&mut self, step: Option<Step>) -> Result<Wal, SourceError> {
        let committed = self.buffer.watch_commits(checkpoint::KEY);
        let position = move || {
            let (value, stalled_for) = committed();
            (
                Checkpoint::decode(value.as_ref()).ok().flatten().map_or(Lsn(0), |checkpoint| checkpoint.next),
                stalled_for,
            )
        };
        let publications: Vec<_> = self.checkpoint.publications.iter().map(|(name, _)| name.as_str()).collect();
        let leaving = self.buffer.shared.leaving.subscribe();
        let wal = Wal::open(&self.server, &publications, (self.checkpoint.next, step), position, leaving).await?;
        let host = &self.server.endpoint.host;
        let how = step.map(|step| format!(", catching up to {}", step.to)).unwrap_or_default();
        tracing::info!(
            "reading {host} (PostgreSQL {}) from {}{how}",
            self.server.version / 10_000,
            self.checkpoint.next
        );
        let mut report = self.buffer.shared.report.lock();
        report.status.server = Some(host.to_string());
        report.current_as_of_us.get_or_insert_with(now_us);
        Ok(wal)
    }
}
