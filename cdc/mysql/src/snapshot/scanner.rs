//! Reads a run of tables on a connection of its own, in a consistent read or as they are.

use std::time::{Duration, Instant};

use capture::SourceError;
use capture::snapshot::{ChunkSender, Hold};
use futures::TryFutureExt;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::consistent_read::{self, ConsistentRead};
use super::metadata_lock_guard::with_lock_guard;
use super::scan::{Scan, TableReader};
use crate::catalog::quoted_table;
use crate::position::{FilePosition, Resume};
use crate::server::{Server, driver_error};

/// How long past the hold a chunk that is under way may take.
const CHUNK_GRACE: Duration = Duration::from_secs(1);

/// Returns whether every scan was finished.
pub(crate) async fn read(
    server: &Server,
    scans: Vec<Scan>,
    hold: Hold<ConsistentRead>,
    streamed: &Resume,
    chunk_rows: usize,
    out: &mut ChunkSender<FilePosition>,
) -> Result<bool, SourceError> {
    let (consistent_read, time_max) = match hold {
        Hold::Since(consistent_read, time_max) => {
            out.after = (!consistent_read.exact).then(|| consistent_read.end.clone());
            (*consistent_read, time_max)
        }
        Hold::ForOneRead | Hold::No => {
            let tables: Vec<_> = scans.iter().map(|scan| scan.job.table.clone()).collect();
            let mut conn = consistent_read::connect(server).await?;
            consistent_read::await_visible(server, &mut conn, streamed, &tables).await?;
            if matches!(hold, Hold::No) {
                return read_live(server, conn, scans, chunk_rows, out).await;
            }
            conn.disconnect().await.map_err(driver_error)?;
            let consistent_read = ConsistentRead::open(server, &tables).await?;
            out.after = Some(consistent_read.end.clone());
            (consistent_read, Duration::MAX)
        }
    };
    read_at_one_instant(server, consistent_read, scans, time_max, chunk_rows, out).await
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
            let piece = with_lock_guard(server, scan, conn.id(), table.next_by_key(&mut conn, &key)).await?;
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

/// Past `time_max` it still reads the tables without a key, since only the consistent read keeps their rows from
/// repeating.
async fn read_at_one_instant(
    server: &Server,
    ConsistentRead { mut conn, swaps, .. }: ConsistentRead,
    scans: Vec<Scan>,
    time_max: Duration,
    chunk_rows: usize,
    out: &mut ChunkSender<FilePosition>,
) -> Result<bool, SourceError> {
    // A query's metadata lock would last as long as the consistent read, and an ALTER that waits for it blocks all
    // writers.
    const RELEASE_LOCKS: &str = "ROLLBACK TO SAVEPOINT unlocked";
    conn.query_drop("SAVEPOINT unlocked").await.map_err(driver_error)?;
    let started = Instant::now();
    let mut finished = true;
    for scan in &scans {
        let mut table = TableReader::new(scan, chunk_rows)?;
        out.begin(scan.job.id, &scan.schema, scan.identity.clone())?;
        let Some((_, key)) = scan.definition.scan_key() else {
            let lock = format!("SELECT 1 FROM {} LIMIT 0", quoted_table(&scan.job.table));
            with_lock_guard(server, scan, conn.id(), conn.query_drop(lock).map_err(driver_error)).await?;
            if consistent_read::table_swaps(&mut conn).await? != swaps {
                return Ok(false);
            }
            with_lock_guard(server, scan, conn.id(), table.read_whole(&mut conn, out)).await?;
            conn.query_drop(RELEASE_LOCKS).await.map_err(driver_error)?;
            continue;
        };
        // A consistent read does not cover a table without transactions, such as MyISAM's.
        let mut is_last = false;
        while !is_last && started.elapsed() < time_max && scan.definition.is_transactional() {
            let reading = with_lock_guard(server, scan, conn.id(), table.next_by_key(&mut conn, &key));
            let left = time_max.saturating_sub(started.elapsed()).saturating_add(CHUNK_GRACE);
            let Ok(piece) = tokio::time::timeout(left, reading).await else { return Ok(false) };
            let piece = piece?;
            if consistent_read::table_swaps(&mut conn).await? != swaps {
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
