//! How far the queued snapshots are, for the log and the status.

use std::time::{Duration, Instant};

use change::TableName;

use super::Job;
use crate::SnapshotProgress;

const LOG_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Progress {
    rows_done: u64,
    rows_estimated: u64,
    /// When this process began reading, and the rows since.
    started: Option<Instant>,
    rows_timed: u64,
    logged: Option<Instant>,
}

impl Progress {
    pub fn add(&mut self, job: &Job) {
        self.started.get_or_insert_with(Instant::now);
        self.rows_done += job.rows_done;
        self.rows_estimated = self.rows_estimated.saturating_add(job.rows_estimated);
    }

    pub fn advance(&mut self, rows: u64) {
        self.rows_done += rows;
        self.rows_timed += rows;
    }

    /// Replaces a job's estimate by what it turned out to have.
    pub fn remove(&mut self, job: &Job) {
        self.rows_estimated = self.rows_estimated.saturating_sub(job.rows_estimated).saturating_add(job.rows_done);
    }

    fn rows_per_second(&self) -> u64 {
        self.started.map_or(0, |started| (self.rows_timed as f64 / started.elapsed().as_secs_f64().max(0.001)) as u64)
    }

    pub fn finish(&mut self) {
        tracing::info!("snapshot done: {} rows, {} rows/s", self.rows_done, self.rows_per_second());
        *self = Self::default();
    }

    pub fn report(&mut self, table: &TableName, tables_left: usize) -> SnapshotProgress {
        let rows_done = self.rows_done;
        let rows_per_second = self.rows_per_second();
        let rows_estimated = self.rows_estimated.max(rows_done);
        let seconds_left = (rows_per_second > 0).then(|| (rows_estimated - rows_done).div_ceil(rows_per_second));
        if let Some(seconds_left) = seconds_left
            && self.logged.is_none_or(|logged| logged.elapsed() >= LOG_INTERVAL)
        {
            self.logged = Some(Instant::now());
            tracing::info!(
                "snapshot at {table}: {rows_done} of about {rows_estimated} rows, {rows_per_second} rows/s, \
                 {tables_left} tables and about {seconds_left} s left"
            );
        }
        let table = table.to_string();
        SnapshotProgress { table, tables_left, rows_done, rows_estimated, rows_per_second, seconds_left }
    }
}
