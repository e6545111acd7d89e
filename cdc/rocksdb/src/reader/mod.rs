//! One reading of a database, until it is opened again: the loop that takes turns between its log, snapshots and commands.

mod backfill;
mod checkpoint;
mod families;
mod known_keys;
mod writes;

use std::sync::Arc;

use async_trait::async_trait;
use capture::snapshot::{Backfill, enqueue_initial, enqueue_returning, handle_request};
use capture::{
    ChangeBuffer, Command, END_POSITION, LogPosition, Reader, Request, Restart, Session, SessionEnd, SnapshotMode,
    SourceError, now_us,
};
use change::state::State;
use tokio::sync::mpsc;
use tokio::task::block_in_place;

use self::backfill::Holding;
use self::checkpoint::{Checkpoint, Continuity};
use self::families::Families;
use crate::folder::{Folder, Manifest};
use crate::table::POSITIONS;
use crate::wal::{Batch, Wal};
use crate::{Options, check, contents};

pub const NO_CONDITIONS: &str = "RocksDB has no queries, so a column family is read whole";
/// How many writes are read from the log at once.
const READ_AHEAD_WRITES: usize = 2048;
const READ_AHEAD_BYTES: usize = 1 << 20;

pub fn sequence_of(position: &str) -> Result<u64, &'static str> {
    (POSITIONS.split)(position.trim()).map(|(_, sequence)| sequence).ok_or(POSITIONS.expected)
}

pub struct LogReader(Arc<Options>);

struct LogSession<'a> {
    buffer: &'a mut ChangeBuffer,
    options: Arc<Options>,
    folder: Folder,
    manifest: Manifest,
    /// Whether its edits are yet to be looked at.
    manifest_moved: bool,
    /// Whether the tables that it had at first have been looked at.
    has_checked_tables: bool,
    checkpoint: Checkpoint,
    checkpoint_moved: bool,
    is_beginning: bool,
    families: Families,
    holding: Holding,
}

impl LogReader {
    pub fn new(options: Options) -> Self {
        Self(Arc::new(options))
    }

    /// A checkpoint at a given position, or else at the end of the log.
    fn beginning(folder: &Folder, manifest: &mut Manifest, given: Option<&str>) -> Result<Checkpoint, SourceError> {
        let (next, last, first_log) = match given {
            Some(position) => {
                (sequence_of(position).map_err(|cause| SourceError::data(cause, "correct `start`"))?.max(1), None, 0)
            }
            None => {
                let end = contents::end_of(folder, manifest)?;
                (end.sequence + 1, end.last, manifest.version.first_log())
            }
        };
        let version = &manifest.version;
        let last_family = version.families.keys().next_back().copied().unwrap_or(0);
        Ok(Checkpoint {
            identity: folder.identity()?,
            next,
            last,
            first_log,
            first_new_table: version.next_file,
            last_family,
        })
    }
}

#[async_trait]
impl Reader for LogReader {
    async fn read(
        &mut self,
        buffer: &mut ChangeBuffer,
        requests: &mut mpsc::Receiver<Request>,
    ) -> Result<SessionEnd, SourceError> {
        let state = buffer.restore()?;
        self.show_stored(buffer, &state)?;
        let options = self.0.clone();
        let earlier = Checkpoint::restore(&state)?;
        let restart = buffer.capture_state.commands().restart.clone();
        let stored = earlier.clone().filter(|_| restart.is_none());
        let is_beginning = stored.is_none();
        let (given, takes_snapshot) = Restart::beginning(restart.as_ref(), &options.source);
        let folder = block_in_place(|| Folder::find(&options))?;
        let mut manifest = block_in_place(|| folder.manifest())?;
        let checkpoint =
            stored.map_or_else(|| block_in_place(|| Self::beginning(&folder, &mut manifest, given)), Ok)?;
        if checkpoint.identity != folder.identity()? {
            return Err(SourceError::fork(
                &options.source.name,
                "the folder holds another database than the one that was read, or a backup of it",
            ));
        }
        match check::lacking_archive(&folder) {
            Some(problem) => buffer.shared.warn("archive", problem.to_string()),
            None => buffer.shared.clear_warning("archive"),
        }
        buffer.bind("rocksdb").await?;

        let wal = block_in_place(|| Wal::open(&folder, checkpoint.start()))?;
        let families = Families::restore(&state)?;
        drop(state);
        let mut session = LogSession {
            buffer,
            options,
            folder,
            manifest,
            manifest_moved: true,
            has_checked_tables: false,
            checkpoint,
            checkpoint_moved: is_beginning,
            is_beginning,
            families,
            holding: Holding::default(),
        };
        let backfill = session.start(takes_snapshot, earlier.is_some()).await?;
        session.run(wal, backfill, requests).await
    }

    fn show_stored(&mut self, buffer: &ChangeBuffer, state: &State) -> Result<(), SourceError> {
        buffer.shared.report.lock().status.server = Some(self.0.url.display().to_string());
        Checkpoint::restore(state)?.inspect(|checkpoint| show(buffer, checkpoint));
        Ok(())
    }

    fn transaction_to_skip(&self, state: &State, text: &str) -> Result<String, String> {
        let sequence = sequence_of(text)?;
        match Checkpoint::restore(state).map_err(|error| error.to_string())? {
            Some(checkpoint) if sequence < checkpoint.next => {
                Err(format!("the source has already read past {sequence}"))
            }
            _ => Ok(sequence.to_string()),
        }
    }

    fn check_command(&self, _state: &State, command: &Command) -> Result<(), String> {
        match command {
            Command::Rebind { position } if position != END_POSITION => Ok(sequence_of(position).map(drop)?),
            _ => Ok(()),
        }
    }
}

fn show(buffer: &ChangeBuffer, checkpoint: &Checkpoint) {
    let status = &mut buffer.shared.report.lock().status;
    status.position = Some(checkpoint.position());
    status.checkpoint = Some(checkpoint.next.to_string());
}

/// Some batches, or none at the end of the log.
fn read_ahead(wal: &mut Wal) -> Result<Vec<Batch>, SourceError> {
    let mut batches = Vec::new();
    let mut writes = 0;
    let mut bytes = 0;
    while writes < READ_AHEAD_WRITES
        && bytes < READ_AHEAD_BYTES
        && let Some(batch) = wal.next()?
    {
        writes += batch.writes.len().max(1);
        bytes += batch.writes.iter().map(|(_, entry)| entry.key.len() + entry.value.len()).sum::<usize>();
        batches.push(batch);
    }
    Ok(batches)
}

impl LogSession<'_> {
    async fn start(&mut self, takes_snapshot: bool, has_begun_before: bool) -> Result<Backfill<u64>, SourceError> {
        if self.is_beginning {
            self.buffer.begin(&self.checkpoint.position(), takes_snapshot);
        }
        self.adopt_families().await?;
        let is_first = std::mem::take(&mut self.is_beginning) && takes_snapshot;
        let is_due = !self.buffer.has_connected && self.buffer.options.reading.snapshot == SnapshotMode::Always;
        if is_first || is_due && self.buffer.snapshots.is_idle() {
            enqueue_initial(self, is_first && has_begun_before).await?;
        }
        self.emit().await?;
        self.buffer.commit().await?;
        self.buffer.has_connected = true;
        let mut backfill = Backfill::default();
        if is_first {
            backfill.start(self, Some(())).await?;
        }
        tracing::info!("reading {} from the sequence number {}", self.folder.path.display(), self.checkpoint.next);
        self.buffer.show_activity();
        self.buffer.shared.report.lock().current_as_of_us.get_or_insert_with(now_us);
        Ok(backfill)
    }

    async fn run(
        mut self,
        mut wal: Wal,
        mut backfill: Backfill<u64>,
        requests: &mut mpsc::Receiver<Request>,
    ) -> Result<SessionEnd, SourceError> {
        let halt = self.buffer.halt.clone();
        let mut continuity = Continuity::default();
        let mut unread = Vec::new().into_iter();
        loop {
            if halt.is_cancelled() {
                return self.emit().await.map(|()| SessionEnd::Halted);
            }
            if !self.buffer.capture_state.commands().returning.is_empty() {
                self.families.targets.clear();
                enqueue_returning(&mut self).await?;
            }
            self.holding.end_unless(!self.buffer.snapshots.is_idle());
            backfill.advance(&mut self).await?;
            if self.finish_if_done().await? {
                return Ok(SessionEnd::Done);
            }
            let is_held = backfill.holds_stream();
            if !is_held && let Some(batch) = unread.next() {
                if continuity.admits(&self.checkpoint, &batch, &self.options.source.name)? {
                    self.apply(batch).await?;
                }
                continue;
            }
            if !is_held {
                let looked_at_us = now_us();
                self.manifest_moved |= block_in_place(|| self.manifest.catch_up())?;
                unread = block_in_place(|| read_ahead(&mut wal))?.into_iter();
                if unread.len() == 0 && !self.reach_end(&continuity, looked_at_us).await? {
                    return self.emit().await.map(|()| SessionEnd::Again);
                }
            }
            let is_behind = !is_held && unread.len() > 0;
            if !is_behind {
                self.emit().await?;
            }
            tokio::select! {
                biased;
                Some(asked) = requests.recv() => if let Some(asked) = handle_request(&mut self, asked).await? {
                    return Ok(SessionEnd::Request(asked));
                },
                outcome = backfill.next() => if let Err(error) = outcome {
                    backfill.failed(&mut self, &error);
                },
                () = halt.cancelled() => {}
                () = tokio::task::yield_now(), if is_behind => {}
                () = tokio::time::sleep(self.options.reading.poll_interval), if !is_held => {}
            }
        }
    }

    /// The log has nothing more. Returns false if the database has been opened again, or replaced.
    async fn reach_end(&mut self, continuity: &Continuity, looked_at_us: i64) -> Result<bool, SourceError> {
        if !block_in_place(|| self.folder.has_manifest(&self.manifest))? {
            return Ok(false);
        }
        if std::mem::take(&mut self.manifest_moved) {
            self.emit().await?;
            block_in_place(|| self.require_no_ingestion())?;
            continuity.require_all_read(&self.checkpoint, &self.manifest.version, &self.options.source.name)?;
            self.follow_families().await?;
        }
        self.buffer.shared.report.lock().current_as_of_us = Some(looked_at_us);
        Ok(true)
    }

    /// A file that overlaps no key is ingested without a sequence number. A new manifest lists it as any other.
    fn require_no_ingestion(&mut self) -> Result<(), SourceError> {
        let first_new = self.checkpoint.first_new_table;
        let mut ingested = std::mem::take(&mut self.manifest.version.ingested);
        for (id, family) in self.manifest.version.live_families().filter(|_| !self.has_checked_tables) {
            for (number, _) in
                family.tables.range(first_new..).filter(|(_, file)| file.first_sequence == file.last_sequence)
            {
                ingested.extend(self.folder.table(*number)?.filter(|table| table.is_external()).map(|_| (id, *number)));
            }
        }
        self.has_checked_tables = true;
        let captured = |(id, number): &(u32, u64)| {
            self.families.with_id(*id).and_then(|it| self.family(&it.name)).filter(|_| *number >= first_new)
        };
        match ingested.iter().find_map(captured) {
            Some(family) => Err(SourceError::gap(
                &self.options.source.name,
                format!("a file was ingested into {}, which goes round the log", family.name),
            )),
            None => Ok(()),
        }
    }
}

impl Session for LogSession<'_> {
    fn buffer(&mut self) -> &mut ChangeBuffer {
        self.buffer
    }

    fn log_position(&self) -> LogPosition {
        LogPosition { position: self.checkpoint.position(), source: Box::new(()) }
    }

    async fn emit(&mut self) -> Result<(), SourceError> {
        if std::mem::take(&mut self.checkpoint_moved) {
            self.checkpoint.store(self.buffer.state_changes());
        }
        self.buffer.emit().await?;
        show(self.buffer, &self.checkpoint);
        Ok(())
    }

    async fn execute(&mut self, _command: &str) -> Result<(), SourceError> {
        Err(SourceError::data("a RocksDB source never writes", "remove `heartbeat_query`"))
    }
}
