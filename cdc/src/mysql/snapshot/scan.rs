//! The queries that read one table.

use std::collections::HashMap;
use std::sync::Arc;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::check_condition;
use super::scanner::Outbox;
use crate::change::{Engine, RowBuilder, Rows, TableName, TableSchema, key_hashes};
use crate::mysql::catalog::{TableDef, quoted, quoted_table};
use crate::mysql::server::Server;
use crate::mysql::values::{DecodeError, SelectDecoder};
use crate::snapshot::{Cursor, Job};
use crate::source::SourceError;

const CHUNK_TARGET_BYTES: usize = 2 << 20;
/// Where rows turn out far larger than the ones before, a chunk is cut here and its rest is read again.
const CHUNK_MAX_BYTES: usize = 16 << 20;
/// Rows may be huge, so the first chunk is small, and chunks grow by this factor at most.
const FIRST_CHUNK_ROWS: usize = 256;
const CHUNK_GROWTH: usize = 8;

/// A job, with what it takes to read its table.
pub(in crate::mysql) struct Scan {
    pub job: Job,
    pub definition: Arc<TableDef>,
}

pub(super) struct Piece {
    pub rows: Rows,
    pub cursor: Cursor,
    pub is_last: bool,
}

/// The server's guess at each table's rows.
pub(in crate::mysql) async fn estimate_rows(
    server: &Server,
    conn: &mut Conn,
    tables: &[TableName],
) -> Result<HashMap<TableName, u64>, SourceError> {
    const SQL: &str = "SELECT TABLE_NAME, TABLE_ROWS FROM information_schema.TABLES WHERE TABLE_SCHEMA = ?";
    if server.engine == Engine::Mysql && server.version >= (8, 0, 0) {
        conn.query_drop("SET information_schema_stats_expiry = 0").await?;
    }
    let mut estimates = HashMap::new();
    for database in tables.iter().map(|table| &table.namespace).collect::<std::collections::BTreeSet<_>>() {
        let rows: Vec<Row> = match tables {
            [only] => conn.exec(format!("{SQL} AND TABLE_NAME = ?"), (database, &only.table)).await?,
            _ => conn.exec(SQL, (database,)).await?,
        };
        let pairs = rows.into_iter().filter_map(|row| mysql_async::from_row_opt::<(String, u64)>(row).ok());
        estimates.extend(pairs.map(|(table, rows)| (TableName::new(database, table), rows)));
    }
    Ok(estimates)
}

impl Scan {
    pub fn has_key(&self) -> bool {
        self.definition.scan_key().is_some()
    }

    /// Has the server judge the query, without reading a row.
    pub async fn try_out(&self, server: &Server) -> Result<(), SourceError> {
        let mut conn = super::view::connect(server).await?;
        let table = TableReader::new(self, server.engine, 1)?;
        conn.exec_drop(format!("{} LIMIT 0", table.select(None)), ()).await?;
        Ok(conn.disconnect().await?)
    }
}

pub(super) struct TableReader<'a> {
    scan: &'a Scan,
    decoder: SelectDecoder,
    schema: TableSchema,
    cursor: Cursor,
    limit: usize,
    limit_max: usize,
}

fn undecodable(table: &TableName, error: &DecodeError) -> SourceError {
    SourceError::data(format!("a row of {table} cannot be read: {error}"), "correct the row, or leave the table out")
}

impl<'a> TableReader<'a> {
    pub fn new(scan: &'a Scan, engine: Engine, limit_max: usize) -> Result<Self, SourceError> {
        let table = &scan.job.table;
        if let Some(Err(cause)) = scan.job.condition.as_deref().map(check_condition) {
            return Err(SourceError::data(cause, "correct the condition"));
        }
        let decoder = SelectDecoder::new(&scan.definition).map_err(|error| undecodable(table, &error))?;
        let (schema, limit_max) = (scan.definition.table_schema(engine, "", table), limit_max.max(1));
        Ok(Self {
            scan,
            decoder,
            schema,
            cursor: scan.job.cursor.clone(),
            limit: FIRST_CHUNK_ROWS.min(limit_max),
            limit_max,
        })
    }

    fn select(&self, range: Option<String>) -> String {
        let primary = self.scan.definition.scan_key().is_some_and(|(index, _)| index == "PRIMARY");
        let hint = if primary { " FORCE INDEX (PRIMARY)" } else { "" };
        let conditions = [range, self.scan.job.condition.clone()].into_iter().flatten();
        let filter = conditions.map(|condition| format!("({condition})")).collect::<Vec<_>>().join(" AND ");
        let keyword = if filter.is_empty() { "" } else { " WHERE " };
        format!(
            "SELECT {} FROM {}{hint}{keyword}{filter}",
            self.decoder.select_list(),
            quoted_table(&self.scan.job.table)
        )
    }

    fn push(&self, row: &Row, builder: &mut RowBuilder) -> Result<(), SourceError> {
        self.decoder.push(row, builder).map_err(|error| undecodable(&self.scan.job.table, &error))
    }

    /// The next rows in key order. The server makes every comparison, so collations need no model here. The query is
    /// over when this returns, so a slow journal never keeps a table locked.
    pub async fn next_by_key(&mut self, conn: &mut Conn, key: &[usize]) -> Result<Piece, SourceError> {
        let columns: Vec<_> = key.iter().filter_map(|index| self.scan.definition.columns.get(*index)).collect();
        let names: Vec<_> = columns.iter().map(|column| quoted(&column.name)).collect();
        let order = xxh3_64(&serde_json::to_vec(&columns).unwrap_or_default());
        let range = match &self.cursor {
            Cursor::After { order: same, literals } if *same == order => Some(after(&names, literals)),
            _ => None,
        };
        let sql = format!("{} ORDER BY {} LIMIT {}", self.select(range), names.join(", "), self.limit);
        let statement = conn.prep(sql).await?;
        let mut result = conn.exec_iter(&statement, ()).await?;
        let (mut builder, mut last, mut cut) = (RowBuilder::new(&self.schema), None, false);
        while let Some(row) = result.next().await? {
            cut = cut || builder.size_bytes() > CHUNK_MAX_BYTES;
            if !cut {
                self.push(&row, &mut builder)?;
                last = Some(row);
            }
        }
        result.drop_result().await?;
        conn.close(statement).await?;
        if let Some(last) = &last {
            let literals =
                self.decoder.key_literals(last, key).map_err(|error| undecodable(&self.scan.job.table, &error))?;
            self.cursor = Cursor::After { order, literals };
        }
        let is_last = !cut && builder.len() < self.limit;
        let fitting = CHUNK_TARGET_BYTES * builder.len() / builder.size_bytes().max(1);
        self.limit = fitting.min(self.limit * CHUNK_GROWTH).clamp(1, self.limit_max);
        Ok(Piece { rows: builder.finish()?, cursor: self.cursor.clone(), is_last })
    }

    /// Reads a table without a key in one query. After an interruption it passes over the rows that were delivered,
    /// if they are still the first ones, and else delivers every row again.
    pub async fn read_whole(&mut self, conn: &mut Conn, out: &mut Outbox) -> Result<(), SourceError> {
        if let Cursor::Prefix { rows, digest } = self.cursor {
            if self.read_after_prefix(conn, rows, digest, out).await? {
                return Ok(());
            }
            tracing::warn!(
                "{} has no key and changed during its snapshot, so its rows are sent again",
                self.scan.job.table
            );
        }
        self.read_after_prefix(conn, 0, 0, out).await.map(drop)
    }

    async fn read_after_prefix(
        &mut self,
        conn: &mut Conn,
        prefix_rows: u64,
        prefix_digest: u64,
        out: &mut Outbox,
    ) -> Result<bool, SourceError> {
        let all_columns: Vec<_> = (0..self.schema.columns.len()).collect();
        let mut result = conn.exec_iter(self.select(None), ()).await?;
        let (mut builder, mut count, mut digest) = (RowBuilder::new(&self.schema), 0, 0);
        loop {
            let row = result.next().await?;
            if let Some(row) = &row {
                self.push(row, &mut builder)?;
                count += 1;
            }
            let full = builder.len() >= self.limit_max || builder.size_bytes() >= CHUNK_TARGET_BYTES;
            if row.is_some() && !full && count != prefix_rows {
                continue;
            }
            let rows = builder.finish()?;
            let in_prefix = count - (rows.len() as u64) < prefix_rows;
            digest = key_hashes(&rows, &all_columns)
                .iter()
                .fold(digest, |all, hash| xxh3_64_with_seed(&hash.to_le_bytes(), all));
            if in_prefix && (row.is_none() || count == prefix_rows && digest != prefix_digest) {
                result.drop_result().await?;
                return Ok(false);
            }
            if !in_prefix {
                out.put(Piece { rows, cursor: Cursor::Prefix { rows: count, digest }, is_last: row.is_none() }).await;
            }
            if row.is_none() {
                result.drop_result().await?;
                return Ok(true);
            }
        }
    }
}

/// `a > 1 OR a = 1 AND b > 2`: unlike a row comparison, both servers turn this into an index range.
fn after(names: &[String], literals: &[String]) -> String {
    let pairs: Vec<_> = names.iter().zip(literals).collect();
    let term = |greater: usize| {
        let compare = |(index, (name, literal)): (usize, &(&String, &String))| {
            format!("{name} {} {literal}", if index == greater { ">" } else { "=" })
        };
        pairs.iter().take(greater + 1).enumerate().map(compare).collect::<Vec<_>>().join(" AND ")
    };
    (0..pairs.len()).map(term).collect::<Vec<_>>().join(" OR ")
}
