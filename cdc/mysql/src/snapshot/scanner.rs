//! Reads a run of tables on a connection of its own, in a view or as they are.

use std::time::{Duration, Instant};

use capture::SourceError;
use capture::snapshot::{ChunkSender, Hold};
use futures::TryFutureExt;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::courtesy::giving_way;
use super::scan::{Scan, TableReader};
use super::view::{self, View};
use crate::catalog::quoted_table;
use crate::position::{FilePosition, Resume};
use crate::server::{Server, driver_error};

/// How long past the hold a chunk that is under way may take.
const CHUNK_GRACE: Duration = Duration::from_secs(1);

/// Returns whether every scan was finished.
pub(crate) async fn read(
    server: &Server,
    scans: Vec<Scan>,
    hold: Hold<View>,
    streamed: &Resume,
    chunk_rows: usize,
    out: &mut ChunkSender<FilePosition>,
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
            conn.disconnect().await.map_err(driver_error)?;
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
    out: &mut ChunkSender<FilePosition>,
) -> Result<bool, SourceError> {
    // A chunk can take several queries, which must see the same rows.
    conn.query_drop("SET autocommit = 0").await.map_err(driver_error)?;
    for scan in &scans {
        let Some((_, key)) = scan.definition.scan_key() else { return Ok(false) };
        let mut table = TableReader::new(scan, chunk_rows)?;
        out.begin(scan.job.id, &scan.schema, scan.identity.clone())?;
        loop {
            let piece = giving_way(server, scan, conn.id(), table.next_by_key(&mut conn, &key)).await?;
            conn.query_drop("COMMIT").await.map_err(driver_error)?;
            let is_last = piece.is_last;
            out.after = Some(server.log_end(&mut conn).await?.position);
            out.put(piece).await;
            if is_last {
                break;
            }
        }
    }
    conn.disconnect().await.map_err(driver_error)?;
    Ok(true)
}

/// Past `time_max` it still reads the tables without a key, since only the view keeps their rows from repeating.
async fn read_in_view(
    server: &Server,
    View { mut conn, swaps, .. }: View,
    scans: Vec<Scan>,
    time_max: Duration,
    chunk_rows: usize,
    out: &mut ChunkSender<FilePosition>,
) -> Result<bool, SourceError> {
    // A query's metadata lock would last as long as the view, and an ALTER that waits for it blocks all writers.
    const RELEASE_LOCKS: &str = "ROLLBACK TO SAVEPOINT unlocked";
    conn.query_drop("SAVEPOINT unlocked").await.map_err(driver_error)?;
    let (started, mut finished) = (Instant::now(), true);
    for scan in &scans {
        let mut table = TableReader::new(scan, chunk_rows)?;
        out.begin(scan.job.id, &scan.schema, scan.identity.clone())?;
        let Some((_, key)) = scan.definition.scan_key() else {
            let lock = format!("SELECT 1 FROM {} LIMIT 0", quoted_table(&scan.job.table));
            giving_way(server, scan, conn.id(), conn.query_drop(lock).map_err(driver_error)).await?;
            if view::table_swaps(&mut conn).await? != swaps {
                return Ok(false);
            }
            giving_way(server, scan, conn.id(), table.read_whole(&mut conn, out)).await?;
            conn.query_drop(RELEASE_LOCKS).await.map_err(driver_error)?;
            continue;
        };
        // A view does not cover a table without transactions, such as MyISAM's.
        let mut is_last = false;
        while !is_last && started.elapsed() < time_max && scan.definition.is_transactional() {
            let reading = giving_way(server, scan, conn.id(), table.next_by_key(&mut conn, &key));
            let left = time_max.saturating_sub(started.elapsed()).saturating_add(CHUNK_GRACE);
            let Ok(piece) = tokio::time::timeout(left, reading).await else { return Ok(false) };
            let piece = piece?;
            if view::table_swaps(&mut conn).await? != swaps {
                return Ok(false);
            }
            conn.query_drop(RELEASE_LOCKS).await.map_err(driver_error)?;
            is_last = piece.is_last;
            out.put(piece).await;
        }
        finished &= is_last;
    }
    conn.disconnect().await.map_err(driver_error)?;
    Ok(finished)
}
