//! Queues snapshots, and takes their chunks into the stream at the right places.

use std::time::Duration;

use mysql_async::Conn;
use tokio::time::Instant;

use super::Capture;
use super::start::catalog_in_view;
use crate::change::TableName;
use crate::mysql::catalog::Catalog;
use crate::mysql::position::FilePosition;
use crate::mysql::snapshot::{Hold, Scan, Scanner, View, check_condition, estimate_rows};
use crate::snapshot::{Chunk, JOBS_MAX, Job, Purpose};
use crate::source::{Sink, SnapshotMode, SourceError};

const RETRY_FIRST: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(10);
/// After this many failures in a row, a backfill with a condition is given up, so that later ones get their turn.
const CONDITION_FAILURES_MAX: u32 = 10;
const WARNING: &str = "snapshot";

/// The snapshot work of one connection.
#[derive(Default)]
pub(super) struct Backfill {
    scanner: Option<Scanner>,
    /// A chunk that waits for the stream to reach its place.
    chunk: Option<Chunk<FilePosition>>,
    /// Definitions read from the server, which replace the tracked ones when the stream reaches their place.
    definitions: Option<(FilePosition, Catalog)>,
    failures: u32,
    retry_at: Option<Instant>,
}

impl Backfill {
    pub fn holds_stream(&self) -> bool {
        self.chunk.is_none() && self.scanner.as_ref().is_some_and(|scanner| scanner.holds_stream)
    }

    /// Waits for the scanner, or for the time to start one again. Cancel-safe.
    pub async fn next(&mut self) -> Result<(), SourceError> {
        match (&mut self.scanner, self.retry_at) {
            (Some(scanner), _) if self.chunk.is_none() => match scanner.next().await {
                Some(chunk) => self.chunk = Some(chunk?),
                None => self.scanner = None,
            },
            (None, Some(retry_at)) => {
                tokio::time::sleep_until(retry_at).await;
                self.retry_at = None;
            }
            _ => std::future::pending().await,
        }
        Ok(())
    }
}

impl<S: Sink> Capture<'_, S> {
    /// Returns how many jobs were queued.
    pub(super) async fn enqueue(
        &mut self,
        conn: &mut Conn,
        mut tables: Vec<TableName>,
        purpose: Purpose,
        condition: Option<String>,
        deletes: bool,
    ) -> Result<usize, SourceError> {
        tables.retain(|table| self.reads(table));
        tables.sort();
        let estimates = estimate_rows(self.server, conn, &tables).await?;
        let sequence = self.feed.shared.positions.lock().last();
        // Changes from before a job must not count as having delivered its rows.
        self.feed.gather()?;
        for table in &tables {
            let mut job = Job::new(table.clone(), purpose);
            job.condition.clone_from(&condition);
            job.rows_estimated = estimates.get(table).copied().unwrap_or(0);
            job.sweep_since = (deletes && self.condition_of(&job).is_none()).then_some(sequence);
            self.feed.snapshots.enqueue(job);
            if let Some(Ok(definition)) = self.catalog.table(table) {
                self.watch_key(table, &definition.clone());
            }
        }
        Ok(tables.len())
    }

    /// The first snapshot follows the configuration, so that a mistake in a filter can be mended there.
    fn condition_of(&self, job: &Job) -> Option<String> {
        let filters = self.feed.options.snapshots.filters.iter();
        let mut matching = filters.filter(|filter| filter.tables.matches(&job.table.to_string()));
        job.condition
            .clone()
            .or(matching.next().filter(|_| job.purpose == Purpose::Initial).map(|f| f.condition.clone()))
    }

    pub(super) async fn backfill_added(
        &mut self,
        conn: &mut Conn,
        mut added: Vec<TableName>,
    ) -> Result<(), SourceError> {
        if !added.is_empty() {
            self.forget_prepared();
        }
        added.retain(|table| self.feed.options.snapshots.tables.selects(&table.to_string()));
        if !matches!(self.feed.options.snapshot, SnapshotMode::Never | SnapshotMode::WholeLog) {
            // A table that is captured again has missed its deletes.
            self.enqueue(conn, added, Purpose::Backfill, None, true).await?;
        }
        Ok(())
    }

    /// Carries out `logweir snapshot`. The inner error is a refusal.
    pub(super) async fn request_snapshot(
        &mut self,
        table: Option<&str>,
        condition: Option<&str>,
        deletes: bool,
    ) -> Result<Result<String, String>, SourceError> {
        let mut tables = match table.map(|table| self.feed.ledger.find(table)) {
            Some(Ok(table)) => vec![table],
            Some(Err(refusal)) => return Ok(Err(refusal)),
            None => self.feed.ledger.captured().iter().cloned().collect(),
        };
        let set_aside = &self.feed.ledger.orders().set_aside;
        let returning: Vec<_> = tables.extract_if(.., |table| set_aside.contains(table)).collect();
        if self.feed.snapshots.jobs().len() + tables.len() > JOBS_MAX {
            return Ok(Err(format!("at most {JOBS_MAX} tables can wait for a snapshot; try later")));
        }
        if let Some(condition) = condition
            && let Err(refusal) = self.try_condition(&tables, condition, deletes || !returning.is_empty()).await
        {
            return Ok(Err(refusal));
        }
        let mut conn = self.server.endpoint.connect().await?;
        let queued = self.enqueue(&mut conn, tables, Purpose::Backfill, condition.map(str::to_owned), deletes).await?;
        conn.disconnect().await?;
        let count = queued + returning.len();
        if !returning.is_empty() {
            self.feed.ledger.amend(|orders| orders.returning.extend(returning));
        }
        self.emit().await?;
        self.feed.sink.commit().await?;
        Ok(Ok(format!("queued a snapshot of {count} table{}", if count == 1 { "" } else { "s" })))
    }

    async fn try_condition(&mut self, tables: &[TableName], condition: &str, whole: bool) -> Result<(), String> {
        if whole {
            return Err(
                "with --deletes, and for a table that was set aside, all rows are read: drop --where".to_owned()
            );
        }
        check_condition(condition)?;
        for table in tables {
            if let Some(Ok(definition)) = self.catalog.table(table) {
                let job = Job { condition: Some(condition.to_owned()), ..Job::new(table.clone(), Purpose::Backfill) };
                let outcome = Scan { job, definition: definition.clone() }.try_out(self.server).await;
                outcome.map_err(|error| format!("the condition fails on {table}: {}", error.problem().cause))?;
            }
        }
        Ok(())
    }

    /// Does what the snapshots need done here, between two transactions and past the horizon.
    pub(super) async fn advance_backfill(&mut self, backfill: &mut Backfill) -> Result<(), SourceError> {
        if self.checkpoint.databases != self.scope.databases_digest || !self.feed.ledger.orders().returning.is_empty() {
            self.renew_definitions(backfill).await?;
        }
        let reached =
            |chunk: &mut Chunk<FilePosition>| chunk.after.as_ref().is_none_or(|at| self.place.has_reached(at));
        let chunk = backfill.chunk.take_if(reached);
        if chunk.is_some() {
            self.feed.gather()?;
        }
        if self.feed.snapshots.take_stale() {
            (backfill.scanner, backfill.chunk) = (None, None);
        } else if let Some(chunk) = chunk {
            backfill.failures = 0;
            self.accept_chunk(chunk).await?;
        }
        if backfill.scanner.is_none() && backfill.retry_at.is_none() && self.feed.snapshots.jobs().len() > 0 {
            self.start_scanner(backfill, None).await?;
        }
        while let Some((tables, since)) = self.feed.snapshots.next_sweep() {
            self.emit().await?;
            let (position, place) = (self.checkpoint.position.clone(), self.place.clone());
            let origin = self.origin_here(&position, &place);
            let schema = |table| Some(self.scope.schema(table, self.catalog.table(table)?.ok()?));
            let tables: Vec<_> = tables.iter().filter(|table| self.reads(table)).filter_map(schema).collect();
            self.feed.sink.delete_vanished(&tables, since, &origin, self.feed.options.tombstones).await?;
            self.feed.snapshots.end_sweep(since);
            self.emit().await?;
            self.feed.show_activity();
        }
        Ok(())
    }

    async fn renew_definitions(&mut self, backfill: &mut Backfill) -> Result<(), SourceError> {
        if backfill.definitions.is_none() {
            let mut conn = self.server.endpoint.connect().await?;
            let (catalog, view) = catalog_in_view(self.server, &mut conn, self.scope, false).await?;
            backfill.definitions = Some((view.end, catalog));
        }
        let Some((_, catalog)) = backfill.definitions.take_if(|(at, _)| self.place.has_reached(at)) else {
            return Ok(());
        };
        self.emit().await?;
        self.feed.decide();
        self.forget_prepared();
        self.catalog.replace(catalog);
        (self.checkpoint.databases, self.checkpoint_moved) = (self.scope.databases_digest, true);
        let returning: Vec<_> = self.feed.ledger.orders().returning.iter().cloned().collect();
        self.feed.ledger.amend(|orders| orders.set_aside = &orders.set_aside - &std::mem::take(&mut orders.returning));
        for table in &returning {
            self.feed.ledger.record(format!("took the table {table} back in, with a backfill"));
        }
        let (added, mut conn) = (self.reconcile()?, self.server.endpoint.connect().await?);
        self.backfill_added(&mut conn, added).await?;
        self.enqueue(&mut conn, returning, Purpose::Backfill, None, true).await?;
        conn.disconnect().await?;
        self.emit().await?;
        self.feed.show_activity();
        Ok(())
    }

    async fn accept_chunk(&mut self, chunk: Chunk<FilePosition>) -> Result<(), SourceError> {
        let table = self.feed.snapshots.job(chunk.job).map(|job| job.table.clone());
        let Some((table, Ok(definition))) =
            table.and_then(|table| self.catalog.table(&table).map(|entry| (table, entry)))
        else {
            return Ok(());
        };
        let slot = self.feed.slot(&self.scope.schema(&table, definition))?;
        let schema = self.feed.builder(slot)?.schema().clone();
        let (position, place) = (self.checkpoint.position.clone(), self.place.clone());
        let origin = self.origin_here(&position, &place);
        if let Some(batch) = self.feed.snapshots.accept(chunk, &schema, &origin)? {
            self.feed.push_reads(batch);
        }
        self.feed.decide();
        self.emit().await?;
        self.feed.shared.clear_warning(WARNING);
        self.feed.show_activity();
        Ok(())
    }

    /// Reads all jobs in the given view; or else the next table without a key, or the tables up to it.
    pub(super) async fn start_scanner(
        &mut self,
        backfill: &mut Backfill,
        view: Option<View>,
    ) -> Result<(), SourceError> {
        let (mut scans, mut next) = (Vec::<Scan>::new(), 0);
        while let Some(mut job) = self.feed.snapshots.job_from(next).cloned() {
            next = job.id + 1;
            if !self.reads(&job.table) {
                self.feed.snapshots.remove(job.id);
                continue;
            }
            let definition = self.definition(&job.table).await?.map_err(|cause| self.unreadable(&job.table, &cause))?;
            job.condition = self.condition_of(&job);
            let scan = Scan { job, definition };
            if view.is_none() && scans.first().is_some_and(|first| !first.has_key() || !scan.has_key()) {
                next = scan.job.id;
                break;
            }
            scans.push(scan);
        }
        self.feed.snapshots.take_stale();
        self.feed.show_activity();
        let options = &self.feed.options.snapshots;
        let hold = match (view, scans.first()) {
            (_, None) => return Ok(()),
            (Some(view), _) => Hold::Since(Box::new(view), options.hold),
            (None, Some(first)) if first.has_key() => Hold::No,
            (None, Some(_)) => Hold::ForOneView,
        };
        let (streamed, is_last) = (self.checkpoint.resume.clone(), self.feed.snapshots.job_from(next).is_none());
        backfill.scanner =
            Some(Scanner::start(self.server.clone(), scans, hold, streamed, options.chunk_rows as usize, is_last));
        Ok(())
    }

    fn unreadable(&self, table: &TableName, cause: &str) -> SourceError {
        let [source, name] = [self.feed.options.name.as_str(), &table.to_string()].map(crate::source::shell_word);
        let remedy = format!("run `logweir source set-aside {source} {name}` to go on without it");
        SourceError::data(format!("the table {table} cannot be read, because {cause}"), remedy)
    }

    /// A snapshot that fails, as it does when DDL overtakes it, is tried again while the stream goes on.
    pub(super) fn scan_failed(&mut self, backfill: &mut Backfill, error: &SourceError) {
        backfill.scanner = None;
        backfill.retry_at = Some(Instant::now() + RETRY_MAX.min(RETRY_FIRST * 2_u32.pow(backfill.failures.min(10))));
        backfill.failures += 1;
        let Some(job) = self.feed.snapshots.jobs().next().cloned() else { return };
        if job.condition.is_some() && backfill.failures >= CONDITION_FAILURES_MAX {
            self.feed.snapshots.remove(job.id);
            self.feed.ledger.record(format!("gave up a backfill of {}: {}", job.table, error.problem().cause));
            self.feed.shared.clear_warning(WARNING);
            self.feed.show_activity();
        } else if backfill.failures > 1 {
            self.feed.shared.warn(WARNING, format!("the snapshot of {} is being retried: {error}", job.table));
        }
    }
}
