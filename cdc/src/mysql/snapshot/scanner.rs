//! Reads queued snapshots on a connection of its own, a chunk or two ahead of the stream that takes them in.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::scan::{Piece, Scan, TableReader};
use super::view::{self, View};
use crate::mysql::catalog::quoted_table;
use crate::mysql::position::{FilePosition, Resume};
use crate::mysql::server::Server;
use crate::snapshot::{Chunk, JobId};
use crate::source::SourceError;

const CHUNKS_AHEAD: usize = 2;

type Message = Result<Chunk<FilePosition>, SourceError>;

/// Whether the stream waits while the tables are read.
pub(in crate::mysql) enum Hold {
    /// It waits at the place of a view that is open already, for a limited time.
    Since(Box<View>, Duration),
    /// It waits at the place of a new view.
    ForOneView,
    /// It goes on, and each chunk is read as the table then is.
    No,
}

/// Ends early, without an error, when it has to give up a view. The jobs that are left then need a new scanner.
pub(in crate::mysql) struct Scanner {
    pub holds_stream: bool,
    chunks: mpsc::Receiver<Message>,
    task: JoinHandle<()>,
}

impl Scanner {
    /// `ends_snapshot` says that no other scan of the first snapshot follows these.
    pub fn start(
        server: Arc<Server>,
        scans: Vec<Scan>,
        hold: Hold,
        streamed: Resume,
        chunk_rows: usize,
        ends_snapshot: bool,
    ) -> Self {
        let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
        let holds_stream = !matches!(hold, Hold::No);
        let task = tokio::spawn(async move {
            let mut out = Outbox { sender, waiting: Vec::new(), job: 0, after: None };
            let outcome = read(&server, scans, hold, &streamed, chunk_rows, &mut out).await;
            if let Some(first) = out.waiting.first_mut() {
                first.last_of_all = ends_snapshot && matches!(outcome, Ok(true));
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
    pub async fn next(&mut self) -> Option<Message> {
        self.chunks.recv().await
    }
}

impl Drop for Scanner {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Keeps back the latest rows, and the empty chunks after them, until it is known whether they are the last.
pub(super) struct Outbox {
    sender: mpsc::Sender<Message>,
    waiting: Vec<Chunk<FilePosition>>,
    job: JobId,
    after: Option<FilePosition>,
}

impl Outbox {
    pub async fn put(&mut self, piece: Piece) {
        match self.waiting.first_mut() {
            Some(first) if piece.rows.is_empty() && !first.rows.is_empty() => {
                first.last_of_table |= first.job == self.job && piece.is_last;
            }
            _ => self.release().await,
        }
        let Piece { rows, cursor, is_last } = piece;
        let (job, after) = (self.job, self.after.clone());
        self.waiting.push(Chunk {
            job,
            rows,
            cursor,
            after,
            ends_job: is_last,
            last_of_table: is_last,
            last_of_all: false,
        });
    }

    async fn release(&mut self) {
        for chunk in self.waiting.drain(..) {
            let _ = self.sender.send(Ok(chunk)).await;
        }
    }
}

/// Returns whether every scan was finished.
async fn read(
    server: &Server,
    scans: Vec<Scan>,
    hold: Hold,
    streamed: &Resume,
    chunk_rows: usize,
    out: &mut Outbox,
) -> Result<bool, SourceError> {
    let (view, time_max) = match hold {
        Hold::Since(view, time_max) => {
            out.after = (!view.exact).then(|| view.end.clone());
            (*view, time_max)
        }
        Hold::ForOneView | Hold::No => {
            let tables: Vec<_> = scans.iter().map(|scan| scan.job.table.clone()).collect();
            let mut conn = view::connect(server).await?;
            view::await_visible(server, &mut conn, streamed, &tables).await?;
            if matches!(hold, Hold::No) {
                return read_live(server, conn, scans, chunk_rows, out).await;
            }
            conn.disconnect().await?;
            let view = View::open(server, &tables).await?;
            out.after = Some(view.end.clone());
            (view, Duration::MAX)
        }
    };
    read_in_view(server, view, scans, time_max, chunk_rows, out).await
}

async fn read_live(
    server: &Server,
    mut conn: Conn,
    scans: Vec<Scan>,
    chunk_rows: usize,
    out: &mut Outbox,
) -> Result<bool, SourceError> {
    for scan in &scans {
        let Some((_, key)) = scan.definition.scan_key() else { return Ok(false) };
        let mut table = TableReader::new(scan, server.engine, chunk_rows)?;
        out.job = scan.job.id;
        loop {
            let piece = table.next_by_key(&mut conn, &key).await?;
            let is_last = piece.is_last;
            out.after = Some(server.log_end(&mut conn).await?.position);
            out.put(piece).await;
            if is_last {
                break;
            }
        }
    }
    conn.disconnect().await?;
    Ok(true)
}

/// Past `time_max` it still reads the tables without a key, since only the view keeps their rows from repeating.
async fn read_in_view(
    server: &Server,
    View { mut conn, swaps, .. }: View,
    scans: Vec<Scan>,
    time_max: Duration,
    chunk_rows: usize,
    out: &mut Outbox,
) -> Result<bool, SourceError> {
    // A query's metadata lock would last as long as the view, and an ALTER that waits for it blocks all writers.
    const RELEASE_LOCKS: &str = "ROLLBACK TO SAVEPOINT unlocked";
    conn.query_drop("SAVEPOINT unlocked").await?;
    let (started, mut finished) = (Instant::now(), true);
    for scan in &scans {
        let mut table = TableReader::new(scan, server.engine, chunk_rows)?;
        out.job = scan.job.id;
        let Some((_, key)) = scan.definition.scan_key() else {
            conn.query_drop(format!("SELECT 1 FROM {} LIMIT 0", quoted_table(&scan.job.table))).await?;
            if view::table_swaps(&mut conn).await? != swaps {
                return Ok(false);
            }
            table.read_whole(&mut conn, out).await?;
            conn.query_drop(RELEASE_LOCKS).await?;
            continue;
        };
        // A view does not cover a table without transactions, such as MyISAM's.
        let mut is_last = false;
        while !is_last && started.elapsed() < time_max && scan.definition.is_transactional() {
            let piece = table.next_by_key(&mut conn, &key).await?;
            if view::table_swaps(&mut conn).await? != swaps {
                return Ok(false);
            }
            conn.query_drop(RELEASE_LOCKS).await?;
            is_last = piece.is_last;
            out.put(piece).await;
        }
        finished &= is_last;
    }
    conn.disconnect().await?;
    Ok(finished)
}
