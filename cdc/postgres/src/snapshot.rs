//! Reads tables for snapshots. `capture::snapshot` says why the rows can be merged with the log.

use std::time::{Duration, Instant};

use capture::SourceError;
use capture::snapshot::{ChunkSender, ChunkSize, Cursor, Cut, Hold, Job, ScannedRows, SqlQuoting, WholeTable};
use change::{Column, RowBuilder, Rows, TableSchema};
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::Lsn;
use super::client::{Client, Error, Mode, ROLES_PATH, VALUES_PATH, array, identifier, qualified, values};
use super::definition::{SIGNATURE, TableFacts};
use super::row_security;
use super::server::{LOG_END, Server};
use super::types::TextDecoder;

const POLL: Duration = Duration::from_millis(5);
const WRITERS_POLL: Duration = Duration::from_millis(50);

/// Refuses a condition that could leave the parentheses that it is given.
pub(crate) fn check_condition(condition: &str) -> Result<(), String> {
    let quoting = SqlQuoting {
        has_backslash_escapes: false,
        has_backquotes: false,
        has_dollar_quotes: true,
        has_hash_comments: false,
    };
    capture::snapshot::check_condition(condition, quoting)
}

/// A job, with what it takes to read its table.
pub(super) struct Scan {
    pub job: Job,
    pub facts: TableFacts,
    pub schema: TableSchema,
    pub identity: Vec<usize>,
    /// The places of the columns that no event shows.
    pub excluded: Vec<usize>,
    pub keeps_shapes: bool,
}

impl Scan {
    pub fn needs(&self, column: usize) -> bool {
        !self.excluded.contains(&column) || self.identity.contains(&column)
    }

    /// Fails if row security may have hidden rows from a query that has the table locked, or had a moment ago.
    async fn require_all_rows(&self, server: &Server, apart: &mut Option<Client>) -> Result<(), SourceError> {
        let client = match apart {
            _ if !self.facts.has_row_security => return Ok(()),
            Some(client) => client,
            None => apart.insert(Server::open(server.endpoint.clone()).await?.1),
        };
        row_security::require_all_rows(client, &server.endpoint.options, self.facts.oid, &self.schema.name).await
    }
}

/// A connection that only reads.
pub(super) async fn connect(server: &Server) -> Result<Client, SourceError> {
    let mut client = server.endpoint.connect(Mode::Queries).await?;
    client.command("SET default_transaction_read_only = on").await?;
    Ok(client)
}

/// A read transaction, which sees what an exported snapshot does, or else the present.
pub(super) async fn open_view(server: &Server, exported: Option<&str>) -> Result<Client, SourceError> {
    let mut client = connect(server).await?;
    let adopt =
        exported.map_or("SELECT".to_owned(), |name| format!("SET TRANSACTION SNAPSHOT '{}'", name.replace('\'', "''")));
    client.command(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {adopt}")).await?;
    Ok(client)
}

/// Returns whether every scan was finished.
pub(super) async fn read(
    server: &Server,
    scans: Vec<Scan>,
    hold: Hold<Client>,
    out: &mut ChunkSender<Lsn>,
) -> Result<bool, SourceError> {
    let (mut client, time_max) = match hold {
        Hold::Since(consistent_read, time_max) => (*consistent_read, Some(time_max)),
        Hold::ForOneRead | Hold::No => {
            let mut client = connect(server).await?;
            match server.settings.is_standby {
                true => await_primarys_writers(&mut client).await?,
                false => await_writers(&mut client, &scans).await?,
            }
            if matches!(hold, Hold::No) {
                (client, None)
            } else {
                let consistent_read = open_view(server, None).await?;
                out.after = Some(Visible::default().end(&mut client).await?);
                client.close().await;
                (consistent_read, Some(Duration::MAX))
            }
        }
    };
    // A query's lock would last as long as the consistent read, and an ALTER that waits for it blocks all writers.
    let release_locks = time_max.map(|_| "ROLLBACK TO SAVEPOINT unlocked");
    if time_max.is_some() {
        client.command("SAVEPOINT unlocked").await?;
    }
    let started = Instant::now();
    let mut visible = Visible::default();
    let mut finished = true;
    let mut apart = None;

    for scan in &scans {
        let mut table = TableReader::new(scan, server.endpoint.options.source.reading.snapshots.chunk_rows as usize)?;
        out.begin(scan.job.id, &scan.schema, scan.identity.clone())?;
        let mut is_last = false;
        // Past its time a consistent read still serves the tables without a key, since only it keeps their rows from
        // repeating.
        while !is_last && (scan.identity.is_empty() || time_max.is_none_or(|most| started.elapsed() < most)) {
            let piece = if scan.identity.is_empty() { None } else { Some(table.next_by_key(&mut client, None).await?) };
            if !table.is_as_planned(&mut client).await? {
                return Ok(false);
            }
            scan.require_all_rows(server, &mut apart).await?;
            is_last = piece.as_ref().is_none_or(|piece| piece.is_last);
            if piece.is_none() {
                table.read_whole(&mut client, out).await?;
            }
            match release_locks {
                Some(sql) => drop(client.command(sql).await?),
                None => out.after = Some(visible.end(&mut client).await?),
            }
            if let Some(piece) = piece {
                out.put(piece).await;
            }
        }
        finished &= is_last;
    }
    for client in apart.into_iter().chain([client]) {
        client.close().await;
    }
    Ok(finished)
}

/// Waits for the transactions that are writing to the tables now. One may be logged and not yet visible, or may have
/// made its changes before the table was published, so that the log will never give them.
async fn await_writers(client: &mut Client, scans: &[Scan]) -> Result<(), Error> {
    const SQL: &str = "SELECT DISTINCT virtualtransaction FROM pg_locks WHERE granted AND mode = 'RowExclusiveLock' \
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) \
        AND (relation = ANY ($1::oid[]) OR pg_partition_root(relation)::oid = ANY ($1::oid[]))";
    let tables = array(scans.iter().map(|scan| scan.facts.oid));
    let mut writers = client.query(SQL, &[&tables]).await?;
    while !writers.is_empty() {
        tokio::time::sleep(WRITERS_POLL).await;
        let still = client.query(SQL, &[&tables]).await?;
        writers.retain(|writer| still.contains(writer));
    }
    Ok(())
}

/// The same on a standby, which does not know the transactions' tables, and so waits for all that have an id.
async fn await_primarys_writers(client: &mut Client) -> Result<(), Error> {
    const NEXT_ID: &str = "SELECT id::text::int8 + age(id::xid) FROM pg_snapshot_xmax(pg_current_snapshot()) id";
    const HAVE_ENDED: &str = "SELECT pg_snapshot_xmin(pg_current_snapshot()) >= $1::xid8";
    let next_id = client.query(NEXT_ID, &[]).await?.into_iter().flatten().flatten().next().unwrap_or_default();
    while !client.holds(HAVE_ENDED, &[&next_id]).await? {
        tokio::time::sleep(WRITERS_POLL).await;
    }
    Ok(())
}

/// Finds a place in the log that is past every transaction visible so far, and that the stream will reach.
#[derive(Default)]
pub(super) struct Visible(Option<(String, Lsn)>);

impl Visible {
    pub async fn end(&mut self, client: &mut Client) -> Result<Lsn, Error> {
        #[derive(Deserialize)]
        struct Now {
            snapshot: String,
            inserted: Option<Lsn>,
            flushed: Lsn,
            flush_delay_ms: u64,
        }
        let sql = format!(
            "SELECT pg_current_snapshot()::text AS snapshot, {LOG_END} AS flushed, \
             CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_insert_lsn() END AS inserted, \
             (extract(epoch FROM current_setting('wal_writer_delay')::interval) * 1000)::int8 AS flush_delay_ms"
        );
        let (first, started): (Now, _) = (client.select_one(&sql, &[]).await?, Instant::now());
        let inserted = first.inserted.unwrap_or(first.flushed);
        if let Some((_, end)) = self.0.as_ref().filter(|(snapshot, _)| *snapshot == first.snapshot) {
            return Ok(*end);
        }
        // An asynchronous commit is visible before it is flushed, but is flushed within three delays. Other records
        // may wait much longer, so the inserted end itself is no place to wait for.
        let mut flushed = first.flushed;
        while flushed < inserted && started.elapsed() < Duration::from_millis(first.flush_delay_ms * 3) {
            tokio::time::sleep(POLL).await;
            flushed = client.select_one::<Now>(&sql, &[]).await?.flushed;
        }
        Ok(self.0.insert((first.snapshot, flushed.min(inserted))).1)
    }
}

/// Undoes [`TableReader::prepare`].
async fn reset(client: &mut Client) -> Result<(), Error> {
    client.command(&format!("{VALUES_PATH}; {}", row_security::REFUSE)).await.map(drop)
}

/// Compares a key with the parameters after the first `taken`.
///
/// A `CASE` gives both sides the column's base type, which an operator does not for a composite or a domain over an enum.
/// A cast would need a grant on the type's schema. The planner removes the `CASE`, and so still uses the index.
fn comparison(key: &[&Column], operator: &str, taken: usize) -> String {
    let side = |takes_column: bool| {
        let parts = key.iter().zip(taken + 1..).map(|(column, number)| {
            format!("CASE WHEN {takes_column} THEN {} ELSE ${number} END", identifier(&column.name))
        });
        parts.collect::<Vec<_>>().join(", ")
    };
    format!("({}) {operator} ({})", side(true), side(false))
}

pub(super) struct TableReader<'a> {
    scan: &'a Scan,
    decoder: TextDecoder,
    cursor: Cursor,
    size: ChunkSize,
    rows_max: usize,
}

impl<'a> TableReader<'a> {
    pub fn new(scan: &'a Scan, rows_max: usize) -> Result<Self, SourceError> {
        if let Some(Err(cause)) = scan.job.condition.as_deref().map(check_condition) {
            return Err(SourceError::data(cause, "correct the condition"));
        }
        let decoder = TextDecoder::new(&scan.schema.columns, scan.keeps_shapes);
        let cursor = scan.job.cursor.clone();
        Ok(Self { scan, decoder, cursor, size: ChunkSize::new(rows_max), rows_max })
    }

    /// Exactly the rows and columns that the publication gives.
    fn select(&self, ranges: Vec<String>) -> String {
        let Scan { job, facts, schema, .. } = self.scan;
        // An excluded column is read if it may be, since its size tells whether the row store needs its row.
        let columns = schema.columns.iter().enumerate().map(|(place, column)| {
            let is_read = self.scan.needs(place) || !facts.unreadable.contains(&column.name);
            if is_read { identifier(&column.name) } else { "NULL".to_owned() }
        });
        let columns = columns.collect::<Vec<_>>().join(", ");
        let conditions = ranges.into_iter().chain(facts.filter.clone()).chain(job.condition.clone());
        let filter = conditions.map(|condition| format!(" AND ({condition})")).collect::<String>();
        let only = if facts.partitioned { "" } else { "ONLY " };
        format!("SELECT {columns} FROM {only}{} WHERE true{filter}", qualified(&schema.name))
    }

    /// Sets what the table's queries need, and returns whether that was anything. A condition is written for the role's
    /// search path. Off the path, a type such as citext would be compared as text and sorted as itself.
    async fn prepare(&self, client: &mut Client) -> Result<bool, Error> {
        const APPEND: &str = "SELECT set_config('search_path', \
            concat(nullif(current_setting('search_path'), '') || ',', 'pg_catalog', $1::text), false)";
        let Scan { job, facts, .. } = self.scan;
        if job.condition.is_some() {
            client.command(ROLES_PATH).await?;
        }
        let schemas: String = facts.operator_schemas.iter().map(|schema| format!(", {}", identifier(schema))).collect();
        if !schemas.is_empty() {
            client.query(APPEND, &[&schemas]).await?;
        }
        if facts.has_row_security {
            client.command(row_security::APPLY).await?;
        }
        Ok(job.condition.is_some() || !schemas.is_empty() || facts.has_row_security)
    }

    /// Has the server judge the query and lock the table, without reading a row.
    pub async fn try_out(&self, client: &mut Client) -> Result<(), Error> {
        self.prepare(client).await?;
        let outcome = client.query(&format!("{} LIMIT 0", self.select(Vec::new())), &[]).await;
        let reset = reset(client).await;
        outcome.and(reset)
    }

    /// Locks the table, and tells whether it is the one that was planned for. A consistent read shows a table that was
    /// truncated or rewritten after it began as empty.
    async fn is_as_planned(&self, client: &mut Client) -> Result<bool, Error> {
        let Scan { facts, schema, .. } = self.scan;
        if self.scan.identity.is_empty() {
            self.try_out(client).await?;
        }
        let sql = format!(
            "SELECT c.oid = to_regclass($2) AND {SIGNATURE} = $3 AND NOT EXISTS (SELECT FROM pg_class part \
               WHERE part.oid = ANY (c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid))) \
               AND part.relfilenode <> coalesce(pg_relation_filenode(part.oid), 0)) FROM pg_class c WHERE c.oid = $1"
        );
        client.holds(&sql, &[&facts.oid.to_string(), &qualified(&schema.name), &facts.signature]).await
    }

    fn push(&self, row: &[u8], builder: &mut RowBuilder) -> Result<(), SourceError> {
        for (column, value) in values(row).enumerate() {
            match value.map_err(Error::from)? {
                Some(text) => self.decoder.push(column, text, builder).map_err(|error| {
                    SourceError::data(
                        format!("a row of {} cannot be read: {error}", self.scan.schema.name),
                        "correct the row",
                    )
                })?,
                None => builder.push_null(column),
            }
        }
        builder.end_row();
        Ok(())
    }

    /// The next rows in key order, or all of them up to `last`. The server makes every comparison.
    async fn next_by_key(&mut self, client: &mut Client, last: Option<&Cursor>) -> Result<ScannedRows, SourceError> {
        let Scan { schema, identity, .. } = self.scan;
        let columns: Vec<_> = identity.iter().filter_map(|place| schema.columns.get(*place)).collect();
        let names = columns.iter().map(|column| identifier(&column.name)).collect::<Vec<_>>().join(", ");
        let order = xxh3_64(&serde_json::to_vec(&columns).unwrap_or_default());
        let mut ranges = Vec::new();
        let mut parameters = Vec::new();
        for (cursor, operator) in [(Some(&self.cursor), ">"), (last, "<=")] {
            if let Some(Cursor::After { order: same, literals }) = cursor
                && *same == order
            {
                ranges.push(comparison(&columns, operator, parameters.len()));
                parameters.extend(literals.iter().map(String::as_str));
            }
        }
        let was_prepared = self.prepare(client).await?;
        let limit = if last.is_some() { "ALL".to_owned() } else { self.size.rows.to_string() };
        client.start_query(&format!("{} ORDER BY {names} LIMIT {limit}", self.select(ranges)), &parameters).await?;
        let mut builder = self.size.builder(schema);
        let mut latest = None;
        while let Some(row) = client.next_row().await? {
            if last.is_some() || ChunkSize::has_room(&builder) {
                self.push(&row, &mut builder)?;
                latest = Some(row);
            }
        }
        if was_prepared {
            reset(client).await?;
        }
        if let Some(row) = latest {
            let text = |place: &usize| Some(String::from_utf8_lossy(values(&row).nth(*place)?.ok()??).into_owned());
            self.cursor = Cursor::After { order, literals: identity.iter().filter_map(text).collect() };
        }
        Ok(self.size.finish(builder, self.cursor.clone())?)
    }

    /// The rows after the job's cursor, up to `last`.
    pub async fn read_range(&mut self, client: &mut Client, last: &Cursor) -> Result<Rows, SourceError> {
        Ok(self.next_by_key(client, Some(last)).await?.rows)
    }

    async fn read_whole(&self, client: &mut Client, out: &mut ChunkSender<Lsn>) -> Result<(), SourceError> {
        let mut table = WholeTable::new(&self.scan.schema, &self.cursor, self.rows_max);
        let sql = self.select(Vec::new());
        self.prepare(client).await?;
        client.start_query(&sql, &[]).await?;
        loop {
            let row = client.next_row().await?;
            row.iter().try_for_each(|row| self.push(row, &mut table.builder))?;
            match table.cut(row.is_none())? {
                Cut::Nothing => {}
                Cut::ScannedRows(piece) => out.put(piece).await,
                Cut::Restart => {
                    while row.is_some() && client.next_row().await?.is_some() {}
                    client.start_query(&sql, &[]).await?;
                    continue;
                }
            }
            if row.is_none() {
                return Ok(reset(client).await?);
            }
        }
    }
}
