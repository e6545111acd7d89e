//! The queries that read one table.

use std::collections::HashMap;
use std::sync::Arc;

use capture::SourceError;
use capture::snapshot::{ChunkSender, ChunkSize, Cursor, Cut, Job, ScannedRows, SqlQuoting, WholeTable};
use change::{RowBuilder, TableName, TableSchema};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use xxhash_rust::xxh3::xxh3_64;

use super::long_json::{Documents, row_is_gone};
use crate::catalog::{TableDef, quoted_table};
use crate::dialect::Flavor;
use crate::position::FilePosition;
use crate::server::{Server, driver_error};
use crate::values::{DecodeError, KeyOrder, SelectDecoder};

/// A job, with what it takes to read its table.
pub(crate) struct Scan {
    pub job: Job,
    pub definition: Arc<TableDef>,
    pub schema: TableSchema,
    pub identity: Vec<usize>,
    /// The places of the columns that are not read, and so need no grant.
    unread: Vec<usize>,
}

/// Refuses a condition that could leave the parentheses that it is given.
pub(crate) fn check_condition(condition: &str) -> Result<(), String> {
    let quoting = SqlQuoting {
        has_backslash_escapes: true,
        has_backquotes: true,
        has_dollar_quotes: false,
        has_hash_comments: true,
    };
    capture::snapshot::check_condition(condition, quoting)
}

/// The server's guess at each table's rows.
pub(crate) async fn estimate_rows(
    server: &Server,
    conn: &mut Conn,
    tables: &[TableName],
) -> Result<HashMap<TableName, u64>, SourceError> {
    const SQL: &str = "SELECT TABLE_NAME, TABLE_ROWS FROM information_schema.TABLES WHERE TABLE_SCHEMA = ?";
    if server.flavor == Flavor::Mysql && server.version >= (8, 0, 0) {
        conn.query_drop("SET information_schema_stats_expiry = 0").await.map_err(driver_error)?;
    }
    let mut estimates = HashMap::new();
    for database in tables.iter().map(|table| &table.namespace).collect::<std::collections::BTreeSet<_>>() {
        let rows: Vec<Row> = match tables {
            [only] => {
                conn.exec(format!("{SQL} AND TABLE_NAME = ?"), (database, &only.table)).await.map_err(driver_error)?
            }
            _ => conn.exec(SQL, (database,)).await.map_err(driver_error)?,
        };
        let pairs = rows.into_iter().filter_map(|row| mysql_async::from_row_opt::<(String, u64)>(row).ok());
        estimates.extend(pairs.map(|(table, rows)| (TableName::new(database, table), rows)));
    }
    Ok(estimates)
}

impl Scan {
    /// `excluded` are the places of the columns that no event shows. A table without a key needs them to tell its rows apart.
    pub fn new(job: Job, definition: Arc<TableDef>, mut excluded: Vec<usize>, schema: TableSchema) -> Self {
        let identity = definition.row_identity();
        let links = definition.cascading_keys().filter_map(|(_, reference)| definition.places_of(&reference.columns));
        let needed: Vec<_> = links.flatten().chain(identity.iter().copied()).collect();
        excluded.retain(|place| !identity.is_empty() && !needed.contains(place));
        Self { job, definition, schema, identity, unread: excluded }
    }

    pub fn query_of_no_rows(&self) -> Result<String, SourceError> {
        let reader = TableReader::new(self, 1)?;
        Ok(format!("{} LIMIT 0", reader.select(&reader.from(None))))
    }

    /// Has the server judge the job's condition, without reading a row.
    pub async fn try_out(&self, server: &Server) -> Result<(), SourceError> {
        let mut conn = super::consistent_read::connect(server).await?;
        // It names no column, since the tracked definition may be behind the server's.
        let table = quoted_table(&self.job.table);
        let condition = self.job.condition.as_deref().unwrap_or("TRUE");
        conn.exec_drop(format!("SELECT 1 FROM {table} WHERE ({condition}) LIMIT 0"), ()).await.map_err(driver_error)?;
        conn.disconnect().await.map_err(driver_error)
    }
}

pub(super) struct TableReader<'a> {
    scan: &'a Scan,
    decoder: SelectDecoder,
    documents: Documents<'a>,
    cursor: Cursor,
    size: ChunkSize,
    rows_max: usize,
}

fn undecodable(table: &TableName, error: &DecodeError) -> SourceError {
    SourceError::data(format!("a row of {table} cannot be read: {error}"), "correct the row, or leave the table out")
}

impl<'a> TableReader<'a> {
    pub fn new(scan: &'a Scan, rows_max: usize) -> Result<Self, SourceError> {
        let table = &scan.job.table;
        if let Some(Err(cause)) = scan.job.condition.as_deref().map(check_condition) {
            return Err(SourceError::data(cause, "correct the condition"));
        }
        let decoder = SelectDecoder::new(&scan.definition, &scan.unread).map_err(|error| undecodable(table, &error))?;
        let documents = Documents::new(table, &decoder);
        Ok(Self { scan, decoder, documents, cursor: scan.job.cursor.clone(), size: ChunkSize::new(rows_max), rows_max })
    }

    /// A query's `FROM` and `WHERE`.
    fn from(&self, range: Option<String>) -> String {
        let primary = self.scan.definition.scan_key().is_some_and(|(index, _)| index == "PRIMARY");
        let hint = if primary { " FORCE INDEX (PRIMARY)" } else { "" };
        let conditions = [range, self.scan.job.condition.clone()].into_iter().flatten();
        let filter = conditions.map(|condition| format!("({condition})")).collect::<Vec<_>>().join(" AND ");
        let keyword = if filter.is_empty() { "" } else { " WHERE " };
        format!("FROM {}{hint}{keyword}{filter}", quoted_table(&self.scan.job.table))
    }

    fn select(&self, from: &str) -> String {
        format!("SELECT {} {from}", self.decoder.select_list())
    }

    fn push(&self, row: &Row, builder: &mut RowBuilder) -> Result<(), SourceError> {
        self.decoder.push(row, builder).map_err(|error| undecodable(&self.scan.job.table, &error))
    }

    /// The next rows in key order. The server makes every comparison, so collations need no model here. The query is
    /// over when this returns, so a slow journal never keeps a table locked.
    pub async fn next_by_key(&mut self, conn: &mut Conn, key: &[usize]) -> Result<ScannedRows, SourceError> {
        let key_order = KeyOrder::of(&self.scan.definition);
        let order = xxh3_64(&serde_json::to_vec(&key_order).unwrap_or_default());
        let after = match &self.cursor {
            Cursor::After { order: same, literals } if *same == order => literals.as_slice(),
            _ => &[],
        };
        let select = self.select(&self.from(key_order.rows_after(after)));
        let order_by = key_order.order_by(after);
        let sql = format!("{select} ORDER BY {order_by} LIMIT {}", self.size.rows);
        let statement = conn.prep(sql).await.map_err(driver_error)?;
        let mut result = conn.exec_iter(&statement, ()).await.map_err(driver_error)?;
        let mut builder = self.size.builder(&self.scan.schema);
        let mut last = None;
        // A row whose JSON takes further queries ends the chunk.
        let mut is_incomplete = false;
        while let Some(row) = result.next().await.map_err(driver_error)? {
            if !is_incomplete && ChunkSize::has_room(&builder) {
                is_incomplete = self.documents.is_incomplete(&row);
                if !is_incomplete {
                    self.push(&row, &mut builder)?;
                }
                last = Some(row);
            }
        }
        result.drop_result().await.map_err(driver_error)?;
        conn.close(statement).await.map_err(driver_error)?;
        if let Some(mut last) = last {
            let literals =
                self.decoder.key_literals(&last, key).map_err(|error| undecodable(&self.scan.job.table, &error))?;
            if is_incomplete {
                self.documents.complete(conn, &mut last, &self.from(Some(key_order.row_at(&literals)))).await?;
                self.push(&last, &mut builder)?;
            }
            self.cursor = Cursor::After { order, literals };
        }
        let piece = self.size.finish(builder, self.cursor.clone())?;
        Ok(ScannedRows { is_last: piece.is_last && !is_incomplete, ..piece })
    }

    /// Reads a table without a key.
    pub async fn read_whole(
        &mut self,
        conn: &mut Conn,
        out: &mut ChunkSender<FilePosition>,
    ) -> Result<(), SourceError> {
        let mut table = WholeTable::new(&self.scan.schema, &self.cursor, self.rows_max);
        while !self.read_once(conn, &mut table, out).await? {}
        Ok(())
    }

    /// Returns false if it must be read again. Rows whose JSON takes further queries come last.
    async fn read_once(
        &self,
        conn: &mut Conn,
        table: &mut WholeTable,
        out: &mut ChunkSender<FilePosition>,
    ) -> Result<bool, SourceError> {
        let mut result = conn.exec_iter(self.select(&self.from(None)), ()).await.map_err(driver_error)?;
        let mut incomplete = 0_u64;
        while let Some(row) = result.next().await.map_err(driver_error)? {
            if self.documents.is_incomplete(&row) {
                incomplete += 1;
            } else if !self.deliver(Some(&row), table, out).await? {
                result.drop_result().await.map_err(driver_error)?;
                return Ok(false);
            }
        }
        result.drop_result().await.map_err(driver_error)?;
        for place in 0..incomplete {
            let from = format!("{} LIMIT {place}, 1", self.from(Some(self.documents.incomplete_rows())));
            let row = conn.exec_first::<Row, _, _>(self.select(&from), ()).await.map_err(driver_error)?;
            let mut row = row.ok_or_else(|| row_is_gone(&self.scan.job.table))?;
            self.documents.complete(conn, &mut row, &from).await?;
            if !self.deliver(Some(&row), table, out).await? {
                return Ok(false);
            }
        }
        self.deliver(None, table, out).await
    }

    /// Takes a row, or notes the table's end. Returns false if the table must be read again.
    async fn deliver(
        &self,
        row: Option<&Row>,
        table: &mut WholeTable,
        out: &mut ChunkSender<FilePosition>,
    ) -> Result<bool, SourceError> {
        row.iter().try_for_each(|row| self.push(row, &mut table.builder))?;
        match table.cut(row.is_none())? {
            Cut::Nothing => {}
            Cut::ScannedRows(piece) => out.put(piece).await,
            Cut::Restart => return Ok(false),
        }
        Ok(true)
    }
}
