//! MongoDB's side of snapshots.

use std::collections::HashMap;

use bson::rawdoc;
use capture::snapshot::{Chunk, Hold, Job, Scanner, SnapshotSession};
use capture::{SourceError, StoredRow};
use change::document::KEY;
use change::{RowReader, Rows, TableName, TableSchema};

use super::StreamSession;
use crate::cluster_time::ClusterTime;
use crate::elements::Value;
use crate::options::Completion;
use crate::scan::{self, Scan};

impl SnapshotSession for StreamSession<'_> {
    type Place = ClusterTime;
    /// Every read is at the stream's position, which stays while the stream is held.
    type ConsistentRead = ();
    type Scan = Scan;

    fn has_reached(&self, place: &ClusterTime) -> bool {
        self.checkpoint.read_through >= *place
    }

    async fn log_end(&mut self) -> Result<ClusterTime, SourceError> {
        self.log_time().await
    }

    async fn describe_table(&mut self, name: &TableName) -> Result<(), SourceError> {
        self.table(name).map_or(Ok(()), |table| self.keep(&table, true).map(drop))
    }

    async fn keep_rows(&mut self, table: &TableSchema, rows: &Rows) -> Result<(), SourceError> {
        let Some(table) = self.table(&table.name) else { return Ok(()) };
        let Some(plan) = self.keep(&table, true)? else { return Ok(()) };
        let reader = RowReader::new(rows);
        for row in (0..rows.len()).map(|place| reader.row(place)) {
            if let Some(key) = self.buffer.rows.key_of(plan.id, &row) {
                self.buffer.rows.fill(plan.id, key, StoredRow::new(row, Vec::new())).await?;
            }
        }
        Ok(())
    }

    fn schema(&self, table: &TableName) -> Option<TableSchema> {
        Some(self.table(table)?.schema)
    }

    fn obstacle_to_folding(&self, _table: &TableName) -> Option<&'static str> {
        (Completion::of(&self.options) == Completion::None).then_some("its updates have only their descriptions")
    }

    fn identity(&self, _table: &TableName) -> Vec<usize> {
        vec![KEY]
    }

    async fn estimate(&mut self, tables: &[TableName]) -> Result<HashMap<TableName, u64>, SourceError> {
        let mut connection = self.take_connection().await?;
        let mut estimates = HashMap::new();
        for name in tables {
            let count = match connection.command(&name.namespace, rawdoc! {"count": name.table.as_str()}).await {
                Ok(reply) => reply.get("n").and_then(Value::integer),
                // The read of that one says why.
                Err(error) if error.code().is_some() => None,
                Err(error) => return Err(error.into()),
            };
            estimates.insert(name.clone(), count.unwrap_or(0).max(0).unsigned_abs());
        }
        self.connection = Some(connection);
        Ok(estimates)
    }

    fn check_condition(&self, condition: &str) -> Result<(), String> {
        scan::parse_document(condition).map(drop)
    }

    async fn try_out(&mut self, job: Job) -> Result<(), SourceError> {
        let Some(scan) = self.plan(job).await? else { return Ok(()) };
        scan.try_out(&mut self.server.connect().await?, self.stream_time.get()).await
    }

    async fn plan(&mut self, job: Job) -> Result<Option<Scan>, SourceError> {
        self.describe_table(&job.table).await?;
        Ok(self.table(&job.table).map(|table| Scan { job, table }))
    }

    fn scan(&self, scans: Vec<Scan>, hold: Hold<()>, ends_snapshot: bool) -> Scanner<ClusterTime> {
        let server = self.server.clone();
        let reading = (self.stream_time.clone(), self.options.source.reading.snapshots.chunk_rows as usize);
        let time_max = if let Hold::Since(_, most) = hold { Some(most) } else { None };
        Scanner::start(time_max.is_some(), |mut out| async move {
            let finished = scan::read(&server, scans, reading, time_max, &mut out).await;
            (out, finished.map(|finished| finished && ends_snapshot))
        })
    }

    async fn read_again(&mut self, job: Job, chunk: &Chunk<ClusterTime>) -> Result<Rows, SourceError> {
        let overtaken =
            || SourceError::environment("the collection changed while a chunk was read", "it is read again");
        let scan = self.plan(job).await?.ok_or_else(overtaken)?;
        let mut connection = self.take_connection().await?;
        let rows = scan.read_range(&mut connection, &chunk.cursor, self.stream_time.get()).await?;
        self.connection = Some(connection);
        Ok(rows)
    }
}
