//! A source's first position, and a new one after a gap or a rebind.

use capture::snapshot::enqueue_initial;
use capture::{END_POSITION, Restart, Session, SnapshotMode, SourceError, not_drained};
use change::state::State;
use change::{Origin, SnapshotMark};
use mysql_async::Conn;

use super::checkpoint::Checkpoint;
use super::continuity::require_continuity;
use super::fork_probe::ProbeReader;
use super::handover::boundary_at;
use super::lookahead::Lookahead;
use super::{BinlogSession, Scope};
use crate::Options;
use crate::catalog::DefinitionCatalog;
use crate::dialect::Flavor;
use crate::position::{FilePosition, Resume};
use crate::server::{Server, driver_error, log_files, mysql_gtids};
use crate::snapshot::ConsistentRead;

const CATALOG_TRIES: usize = 10;

pub(crate) fn check_rebind(state: &State, position: &str) -> Result<(), String> {
    check_start(position)?;
    let checkpoint = Checkpoint::restore(state).map_err(|error| error.to_string())?;
    let open = checkpoint.iter().flat_map(|checkpoint| &checkpoint.open).next();
    open.map_or(Ok(()), |partial| Err(not_drained(&partial.probe.name)))
}

/// Where a connection starts.
pub(super) struct StartPoint {
    pub checkpoint: Checkpoint,
    pub place: FilePosition,
    /// The consistent read in which a snapshot is to be taken, if one is.
    pub consistent_read: Option<ConsistentRead>,
}

/// Definitions that were the same before and after a consistent read was opened are the ones of its place.
pub(super) async fn catalog_and_consistent_read(
    server: &Server,
    conn: &mut Conn,
    scope: Scope<'_>,
    exact: bool,
) -> Result<(DefinitionCatalog, ConsistentRead), SourceError> {
    let tracks = |database: &str| scope.tracks(database);
    let mut catalog = DefinitionCatalog::load(conn, &server.dialect, &tracks).await.map_err(driver_error)?;
    for _ in 0..CATALOG_TRIES {
        let tables: Vec<_> = catalog.tables().filter(|table| exact && scope.selects(table)).cloned().collect();
        let consistent_read = ConsistentRead::open(server, &tables).await?;
        let again = DefinitionCatalog::load(conn, &server.dialect, &tracks).await.map_err(driver_error)?;
        if again == catalog {
            return Ok((catalog, consistent_read));
        }
        catalog = again;
    }
    Err(SourceError::environment("table definitions keep changing while they are read", "pause the DDL for a moment"))
}

impl StartPoint {
    /// Chooses a place to begin, and gives `catalog` its definitions.
    pub async fn find(
        server: &Server,
        conn: &mut Conn,
        options: &Options,
        restart: Option<&Restart>,
        catalog: &mut DefinitionCatalog,
    ) -> Result<Self, SourceError> {
        let (given, snapshot) = Restart::beginning(restart, &options.source);
        let scope = Scope::new(options, server);
        let (mut loaded, consistent_read) = catalog_and_consistent_read(server, conn, scope, snapshot).await?;
        let chosen = match given {
            Some(text) => Some(given_position(server, conn, options, text).await?),
            None if restart.is_none() && options.source.reading.snapshot == SnapshotMode::WholeLog => {
                oldest(server, conn).await?
            }
            None => None,
        };
        let mut checkpoint = Checkpoint {
            resume: chosen.clone().unwrap_or_else(|| consistent_read.resume.clone()),
            server: server.identity(),
            position: String::new(),
            last: None,
            earlier: Vec::new(),
            file: None,
            open: Vec::new(),
            databases: scope.databases_digest,
        };
        if chosen.is_some() {
            if let Some(lack) = require_continuity(server, conn, options, &checkpoint).await? {
                return Err(SourceError::environment(lack, "give a position that the server has"));
            }
            let ahead = Lookahead::read(server, scope, &checkpoint.resume, consistent_read.end.clone(), loaded).await?;
            loaded = ahead.catalog_at(server, scope, &checkpoint.resume, None);
            // A file and offset become GTIDs, which can follow a failover.
            if let (Resume::File(_), Resume::Mysql(executed), Some(later)) =
                (&checkpoint.resume, &consistent_read.resume, ahead.gtids)
            {
                checkpoint.resume = Resume::Mysql(executed.without(&later));
            }
        }
        catalog.replace(loaded);
        let place = if let Resume::File(at) = &checkpoint.resume { at.clone() } else { consistent_read.end.clone() };
        add_probes(ProbeReader { server, conn, options }, &mut checkpoint, &place).await?;
        // With no GTID before it, the place before the first one stands for the start.
        let before_first = || format!("{}:{}", place.file, place.offset.saturating_sub(1));
        checkpoint.position = checkpoint.resume.latest(&checkpoint.server).unwrap_or_else(before_first);
        // Chunks wait for the stream to reach a place, so it must not seem to be at one that it has yet to read up to.
        let is_there = chosen.is_none() && consistent_read.exact || matches!(checkpoint.resume, Resume::File(_));
        let place = if is_there { place } else { FilePosition { offset: FilePosition::FIRST_OFFSET, ..place } };
        Ok(Self { checkpoint, place, consistent_read: snapshot.then_some(consistent_read) })
    }
}

async fn given_position(
    server: &Server,
    conn: &mut Conn,
    options: &Options,
    text: &str,
) -> Result<Resume, SourceError> {
    match Resume::parse(text).map_err(|cause| SourceError::data(cause, "correct `start`"))? {
        Resume::File(at) => {
            // An event's own place is inside its transaction. A file that cannot be read is refused later.
            let is_kept = log_files(conn).await?.iter().any(|end| end.file == at.file && end.has_reached(&at));
            let at = if is_kept { boundary_at(server, options, &at).await?.at } else { at };
            server.resume_at(conn, &at, None).await
        }
        gtids => Ok(gtids),
    }
}

/// Gives a first checkpoint what it takes to notice a fork before any transaction has been read.
async fn add_probes(
    mut probe_reader: ProbeReader<'_>,
    checkpoint: &mut Checkpoint,
    place: &FilePosition,
) -> Result<(), SourceError> {
    for probe in probe_reader.probes_before(&checkpoint.resume, place).await? {
        checkpoint.add_probe(probe);
    }
    if let Resume::File(at) = &checkpoint.resume {
        checkpoint.file = probe_reader.file(&at.file).await?;
    }
    Ok(())
}

async fn oldest(server: &Server, conn: &mut Conn) -> Result<Option<Resume>, SourceError> {
    let Some(file) = log_files(conn).await?.into_iter().next() else { return Ok(None) };
    let purged = if server.flavor == Flavor::Mysql { Some(mysql_gtids(conn, "gtid_purged").await?) } else { None };
    server.resume_at(conn, &FilePosition::new(&file.file, FilePosition::FIRST_OFFSET), purged).await.map(Some)
}

impl BinlogSession<'_> {
    /// Makes a beginning the source's state. `again` says that the journal has changes from before it.
    pub(super) async fn begin(&mut self, conn: &mut Conn, snapshot: bool, again: bool) -> Result<(), SourceError> {
        self.buffer.begin(&self.checkpoint.position, snapshot);
        self.checkpoint_moved = true;
        self.forget_prepared();
        let added = self.reconcile()?;
        if snapshot {
            self.announce_definitions(conn).await?;
            enqueue_initial(self, again).await?;
        } else if again {
            self.backfill_added(added).await?;
        } else {
            self.announce_definitions(conn).await?;
        }
        Ok(())
    }

    async fn announce_definitions(&mut self, conn: &mut Conn) -> Result<(), SourceError> {
        if !self.scope.options.records.schema_change_topic {
            return Ok(());
        }
        let here = self.log_position();
        let origin = Origin { snapshot: Some(SnapshotMark::Inside), ..self.buffer.origin(&here) };
        for notice in self.catalog.snapshot_notices(conn, &self.server.dialect).await.map_err(driver_error)? {
            self.announce(&notice, &origin)?;
        }
        Ok(())
    }
}

/// Whether `text` has the form of a source's `start`. Only the server can say whether it has that position.
pub(crate) fn check_start(text: &str) -> Result<(), String> {
    if text == END_POSITION { Ok(()) } else { Resume::parse(text).map(drop) }
}
