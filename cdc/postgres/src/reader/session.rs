//! One connection to a server, from choosing the host to the error that ends it.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use capture::snapshot::{Backfill, enqueue_initial};
use capture::{ChangeBuffer, Command, Reader, Request, Session, SessionEnd, SnapshotMode, SourceError, now_us};
use change::state::State;
use tokio::sync::mpsc;

use super::alterations::SeenContents;
use super::checkpoint::{self, Checkpoint};
use super::members::Members;
use super::relations::Relations;
use super::stream::Stream;
use super::{WalSession, start};
use crate::catch_up::{CatchUp, Step};
use crate::client::Client;
use crate::dialect::ENGINE;
use crate::ownership::{FullIdentities, OwnedObjects, SlotOrigin, as_stored};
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

impl Connection {
    /// A server that has restarted may have been restored, and then lacks changes that were served but not committed.
    fn identity(&self) -> String {
        let History { system, timeline, .. } = &self.history;
        let database = self.server.endpoint.options.url.database_or_user();
        format!("{system}/{timeline} {} {database}", self.server.settings.started)
    }
}

/// A connection, and where the source goes on from on it.
struct StartPoint {
    connection: Connection,
    checkpoint: Checkpoint,
    owned: OwnedObjects,
    /// The read in which a snapshot is to be taken, if one is.
    consistent_read: Option<Client>,
}

/// Of several primaries the one on the latest timeline is the true one.
async fn connect(options: &Arc<Options>, stored: Option<&Checkpoint>) -> Result<Connection, SourceError> {
    let mut chosen: Option<Connection> = None;
    for (server, mut client) in Server::readable(options).await? {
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

    /// Connects, and goes on from `stored` or else begins anew. `proved` is as in the field of that name.
    async fn find_start(
        &self,
        buffer: &mut ChangeBuffer,
        state: &State,
        stored: Option<&Checkpoint>,
        proved: Option<String>,
    ) -> Result<StartPoint, SourceError> {
        let options = &self.options;
        match (stored, OwnedObjects::restore(state, options)?) {
            (Some(stored), Some(mut owned)) => {
                owned.continue_with(options)?;
                let mut connection = connect(&owned.name(options), Some(stored)).await?;
                let Connection { server, client, history } = &mut connection;
                let is_proved = proved.as_ref() == Some(&server.settings.started);
                let checkpoint = stored.continued_on((server, client, history), &mut owned, is_proved).await?;
                Ok(StartPoint { connection, checkpoint, owned, consistent_read: None })
            }
            (_, earlier) => {
                // A beginning is a decision, so nothing was served after the state that lacks it.
                buffer.pass_horizon();
                let mut connection = connect(&as_stored(options, state), None).await?;
                let Connection { server, client, history } = &mut connection;
                let (checkpoint, owned, consistent_read) =
                    start::begin(buffer, options, (server, client, history), earlier.as_ref()).await?;
                Ok(StartPoint { connection, checkpoint, owned, consistent_read })
            }
        }
    }

    fn watch(&mut self, buffer: &ChangeBuffer, owned: Option<&OwnedObjects>) -> &Watcher {
        let slot = owned.filter(|owned| owned.origin != SlotOrigin::Planned);
        buffer.shared.report.lock().status.slot = slot.map(|owned| owned.slot.actual.clone());
        let named = owned.map_or_else(|| self.options.clone(), |owned| owned.name(&self.options));
        self.watcher.take_if(|(watched, _)| *watched != named);
        let left = owned.map(|owned| owned.left.clone()).unwrap_or_default();
        &self.watcher.get_or_insert_with(|| (named.clone(), Watcher::start(named, left, buffer.shared.clone()))).1
    }
}

#[async_trait]
impl Reader for WalReader {
    /// The slot goes on holding the log, so it is still watched.
    fn show_stored(&mut self, buffer: &ChangeBuffer, state: &State) -> Result<(), SourceError> {
        self.watch(buffer, OwnedObjects::restore(state, &self.options)?.as_ref());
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
        let state = buffer.restore()?;
        let proved = self.proved.take();
        self.show_stored(buffer, &state)?;
        // While commits are stalled the server is left alone.
        buffer.commit().await?;
        let earlier = Checkpoint::restore(&state)?;
        let stored = earlier.as_ref().filter(|_| buffer.capture_state.commands().restart.is_none());
        let StartPoint { connection, checkpoint, owned, consistent_read } =
            self.find_start(buffer, &state, stored, proved).await?;
        let started = connection.server.settings.started.clone();
        let horizon = connection.history.end;
        buffer.bind(&connection.identity()).await?;
        owned.store(buffer.state_changes());
        let mut tables_changed = self.watch(buffer, Some(&owned)).tables.clone();

        let mut session = WalSession::new(buffer, self.options.clone(), connection, checkpoint, &state)?;
        drop(state);
        if stored.is_none() {
            session.begin(consistent_read.is_some(), earlier.is_some()).await?;
        } else if session.buffer.is_settled() {
            session.sync_members().await?;
        }
        session.commit_start().await?;

        let mut backfill = Backfill::default();
        if consistent_read.is_some() {
            backfill.start(&mut session, consistent_read).await?;
        }
        let step = session.next_step(&self.catch_up, horizon).inspect(|step| self.catch_up.begin(*step));
        let wal = session.open_wal(step).await?;
        session.buffer.show_activity();
        tables_changed.mark_changed();
        let hurried_at = session.checkpoint.next;
        let stream = Stream {
            borrowed_until: session.checkpoint.borrowing().map(|borrowed| borrowed.until),
            session,
            wal,
            backfill,
            horizon,
            hurried_at,
            suspect: &mut self.suspect,
            catch_up: &mut self.catch_up,
        };
        let ended = match stream.run(requests, tables_changed).await {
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

impl<'a> WalSession<'a> {
    fn new(
        buffer: &'a mut ChangeBuffer,
        options: Arc<Options>,
        connection: Connection,
        checkpoint: Checkpoint,
        state: &State,
    ) -> Result<Self, SourceError> {
        buffer.declare_notices(ENGINE, options.url.database_or_user())?;
        // A beginning may have added to them.
        let identities = FullIdentities::restore(&buffer.stored_state(), &checkpoint.system)?;
        Ok(Self {
            buffer,
            options,
            server: Arc::new(connection.server),
            client: connection.client,
            checkpoint,
            checkpoint_moved: true,
            open: None,
            recent: VecDeque::new(),
            relations: Relations::restore(state, connection.history.end)?,
            members: Members::restore(state)?,
            contents: SeenContents::restore(state)?,
            identities,
            described: Default::default(),
        })
    }

    /// From here on the server is told the committed position, which must be one of this slot and timeline.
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

    async fn begin(&mut self, snapshot: bool, again: bool) -> Result<(), SourceError> {
        self.buffer.begin(&self.checkpoint.position.to_string(), snapshot);
        // Object ids may be another cluster's.
        self.relations.clear(self.buffer.state_changes());
        self.contents.retain(|_| false, self.buffer.state_changes());
        self.adopt_members().await?;
        if snapshot {
            enqueue_initial(self, again).await?;
        }
        Ok(())
    }

    /// A step ends its connection, and would end the snapshots that are being read.
    pub(super) fn next_step(&self, catch_up: &CatchUp, log_end: Lsn) -> Option<Step> {
        catch_up
            .next_step(&self.options, self.checkpoint.next, log_end)
            .filter(|_| self.buffer.snapshots.is_idle() && self.checkpoint.borrowing().is_none())
    }

    async fn open_wal(&mut self, step: Option<Step>) -> Result<Wal, SourceError> {
        let committed = self.buffer.watch_commits(checkpoint::KEY);
        let position = move || {
            let (value, stalled_for) = committed();
            let checkpoint = Checkpoint::decode(value.as_ref()).ok().flatten();
            (checkpoint.map_or(Lsn(0), |checkpoint| checkpoint.next), stalled_for)
        };
        let publications: Vec<_> = match self.checkpoint.borrowing() {
            Some(borrowed) => vec![borrowed.publication.as_str()],
            None => self.checkpoint.publications.iter().map(|(name, _)| name.as_str()).collect(),
        };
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
