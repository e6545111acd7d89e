//! Runs a database's table reads in a task of their own, a chunk or two ahead of the stream that takes them in.

use std::sync::Arc;

use arrow_schema::ArrowError;
use change::{Rows, TableSchema, layout};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::job::ChunkSchema;
use super::{Chunk, Cursor, JobId};
use crate::SourceError;

const CHUNKS_AHEAD: usize = 2;

type Message<P> = Result<Chunk<P>, SourceError>;

/// Rows of the table being read.
pub struct ScannedRows {
    pub rows: Rows,
    pub cursor: Cursor,
    pub is_last: bool,
}

/// It may end early without an error, as when it has to give up a consistent read. The jobs that are left then get a
/// new one.
pub struct Scanner<P> {
    pub holds_stream: bool,
    chunks: mpsc::Receiver<Message<P>>,
    task: JoinHandle<()>,
}

impl<P: Clone + Send + 'static> Scanner<P> {
    /// `read` gives its outbox back, and says whether it has read the last rows of the whole snapshot.
    pub fn start<F>(holds_stream: bool, read: impl FnOnce(ChunkSender<P>) -> F) -> Self
    where
        F: Future<Output = (ChunkSender<P>, Result<bool, SourceError>)> + Send + 'static,
    {
        let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
        let reading = read(ChunkSender { sender, waiting: Vec::new(), table: None, after: None });
        let task = tokio::spawn(async move {
            let (mut out, outcome) = reading.await;
            if let Some(first) = out.waiting.first_mut() {
                first.last_of_all = matches!(outcome, Ok(true));
            }
            out.release().await;
            if let Err(error) = outcome {
                // Nobody listens once the scanner is dropped.
                let _ = out.sender.send(Err(error)).await;
            }
        });
        Self { holds_stream, chunks, task }
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Option<Message<P>> {
        self.chunks.recv().await
    }
}

impl<P> Drop for Scanner<P> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Keeps back the latest rows, and the empty chunks after them, until it is known whether they are the last.
pub struct ChunkSender<P> {
    sender: mpsc::Sender<Message<P>>,
    waiting: Vec<Chunk<P>>,
    table: Option<(JobId, Arc<ChunkSchema>)>,
    /// How far the stream must have come before it takes the next pieces.
    pub after: Option<P>,
}

impl<P: Clone> ChunkSender<P> {
    /// Says whose the next pieces are. `key` is the columns that identify a row.
    pub fn begin(&mut self, job: JobId, table: &TableSchema, key: Vec<usize>) -> Result<(), ArrowError> {
        self.table =
            Some((job, Arc::new(ChunkSchema { table: table.clone(), schema: layout::batch_schema(table)?, key })));
        Ok(())
    }

    pub async fn put(&mut self, ScannedRows { rows, cursor, is_last }: ScannedRows) {
        let Some((job, shape)) = self.table.clone() else { return };
        match self.waiting.first_mut() {
            Some(first) if rows.is_empty() && !first.rows.is_empty() => {
                first.last_of_table |= first.job == job && is_last
            }
            _ => self.release().await,
        }
        let after = self.after.clone();
        let ends_job = is_last;
        let last_of_table = is_last;
        self.waiting.push(Chunk { job, shape, rows, cursor, after, ends_job, last_of_table, last_of_all: false });
    }

    async fn release(&mut self) {
        for chunk in self.waiting.drain(..) {
            let _ = self.sender.send(Ok(chunk)).await;
        }
    }
}
