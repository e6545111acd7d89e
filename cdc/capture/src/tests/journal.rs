//! An output in memory that keeps a journal's rules: it commits only decisions and when asked, and a kill loses the
//! rest.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use change::state::State;
use change::{Origin, TableSchema};
use events::route::ColumnOptions;
use futures::{StreamExt, stream};
use parking_lot::{Mutex, MutexGuard};

use super::scripted::{PIN, describe};
use crate::{
    Appender, CaptureStep, CommitWatch, Comparison, Comparisons, Differences, LogBatches, LogId, Problem, Recovery,
    RowLogs, SourceError, TopicForm, TopicQueries,
};

#[derive(Clone, Default)]
pub struct Contents {
    /// Without their pins. A jump is the record `JUMP`, and a sweep of vanished keys is `SWEEP`.
    pub records: Vec<String>,
    pub state: State,
    pub row_logs: BTreeMap<LogId, Vec<RecordBatch>>,
    fingerprint: String,
}

#[derive(Default)]
pub struct Inner {
    pub appended: Contents,
    pub committed: Contents,
    pub is_replaying: bool,
    pub is_fenced: bool,
}

impl Inner {
    fn commit(&mut self) {
        self.committed = self.appended.clone();
    }
}

/// Clones are the same journal.
#[derive(Clone, Default)]
pub struct MemoryJournal {
    inner: Arc<Mutex<Inner>>,
    rules: ColumnOptions,
}

impl MemoryJournal {
    pub fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock()
    }

    pub fn lose_uncommitted(&self) {
        let mut inner = self.lock();
        inner.appended = inner.committed.clone();
        inner.is_replaying = true;
    }
}

#[async_trait]
impl Appender for MemoryJournal {
    async fn append(&mut self, step: CaptureStep) -> Result<(), SourceError> {
        let mut inner = self.lock();
        if inner.is_fenced {
            return Err(SourceError::Journal(Problem::new("another writer has the journal", "restart")));
        }
        assert!(!step.decision || step.batches.is_empty() || !inner.is_replaying, "a decision has rows in a replay");
        let records = step.batches.iter().flat_map(describe);
        inner.appended.records.extend(records.map(|record| record.replace(&format!(" {PIN}"), "")));
        for (log, batch) in step.kept_rows {
            inner.appended.row_logs.entry(log).or_default().push(batch);
        }
        inner.appended.row_logs.retain(|log, _| step.row_logs.as_ref().is_none_or(|logs| logs.contains(log)));
        for (key, value) in step.state {
            match value {
                Some(value) => inner.appended.state.insert(key, value),
                None => inner.appended.state.remove(&key),
            };
        }
        if step.decision {
            inner.commit();
        }
        Ok(())
    }

    async fn delete_keys(&mut self, _: &[TableSchema], _: Range<u64>, _: &Origin<'_>) -> Result<(), SourceError> {
        self.lock().appended.records.push("SWEEP".to_owned());
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), SourceError> {
        self.lock().commit();
        Ok(())
    }

    fn commit_soon(&mut self) {
        self.lock().commit();
    }

    fn watch_commits(&self, key: &'static str) -> CommitWatch {
        let journal = self.clone();
        Box::new(move || (journal.lock().committed.state.get(key).cloned(), Duration::ZERO))
    }
}

#[async_trait]
impl Recovery for MemoryJournal {
    fn state(&self) -> State {
        self.lock().appended.state.clone()
    }

    async fn bind(&mut self, fingerprint: &str) -> Result<(), SourceError> {
        let earlier = std::mem::replace(&mut self.lock().appended.fingerprint, fingerprint.to_owned());
        match (earlier == fingerprint, self.is_settled()) {
            (true, _) => Ok(()),
            (false, true) => self.commit().await,
            (false, false) => self.jump().await,
        }
    }

    fn is_settled(&self) -> bool {
        !self.lock().is_replaying
    }

    fn pass_horizon(&mut self) {
        let mut inner = self.lock();
        if std::mem::take(&mut inner.is_replaying) {
            inner.commit();
        }
    }

    async fn jump_far(&mut self) -> Result<(), SourceError> {
        self.jump().await
    }

    async fn jump(&mut self) -> Result<(), SourceError> {
        let mut inner = self.lock();
        inner.appended.records.push("JUMP".to_owned());
        inner.is_replaying = false;
        inner.commit();
        Ok(())
    }
}

#[async_trait]
impl TopicQueries for MemoryJournal {
    fn topic_of(&mut self, table: &TableSchema) -> Result<Option<Arc<str>>, SourceError> {
        Ok(Some(table.name.to_string().into()))
    }

    fn topic_form(&mut self, _: &TableSchema) -> Result<TopicForm, SourceError> {
        Ok(TopicForm::default())
    }

    fn column_rules(&self) -> &ColumnOptions {
        &self.rules
    }

    fn omissions(&self, _: &TableSchema) -> Option<String> {
        None
    }

    async fn records_since(&mut self, _: &TableSchema, _: u64) -> Result<LogBatches, SourceError> {
        Err(SourceError::environment("this journal keeps its records as text", "use another"))
    }

    async fn newest_definitions(&mut self) -> Result<Vec<TableSchema>, SourceError> {
        Ok(Vec::new())
    }
}

impl RowLogs for MemoryJournal {
    fn read_log(&self, log: LogId) -> LogBatches {
        match self.lock().committed.row_logs.get(&log).cloned() {
            Some(batches) => stream::iter(batches).map(Ok).boxed(),
            None => stream::iter([Err(SourceError::data("a log is missing", "nothing"))]).boxed(),
        }
    }

    fn key_seed(&self) -> u64 {
        7
    }
}

/// Its records are text, so the gateway's tests compare topics.
#[async_trait]
impl Comparisons for MemoryJournal {
    async fn begin_comparison(&mut self, _: Comparison) -> Result<(), SourceError> {
        Err(SourceError::environment("this journal cannot be folded", "use another"))
    }

    async fn is_folded(&mut self) -> Result<bool, SourceError> {
        Ok(false)
    }

    async fn compare(&mut self, _: RecordBatch) -> Result<(), SourceError> {
        Ok(())
    }

    async fn end_comparison(&mut self, _: &Origin<'_>) -> Result<Differences, SourceError> {
        Ok(Differences::default())
    }

    fn abandon_comparison(&mut self) {}
}
