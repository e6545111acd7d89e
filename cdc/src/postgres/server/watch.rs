//! Watches the server for as long as the source exists, also while it is stopped: the slot still holds log then.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::inventory::TABLES;
use super::{Server, Slot};
use crate::postgres::client::{Client, Row};
use crate::source::{Shared, SourceError, SourceOptions};

const INTERVAL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(2);
/// With very many tables the looks get rarer, so that they take at most this fraction of a server's core.
const PAUSE_PER_LOOK: u32 = 50;
const STANDBY_INTERVAL: Duration = Duration::from_secs(3);
/// Without a limit on the server, this much retained log is worth a warning.
const RETAINED_WARNING_BYTES: i64 = 16 << 30;

pub(in crate::postgres) struct Watcher {
    /// A digest of the tables, their identities and their publications.
    pub tables: watch::Receiver<Vec<Row>>,
    tasks: [JoinHandle<()>; 2],
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

impl Watcher {
    pub fn start(options: Arc<SourceOptions>, shared: Arc<Shared>) -> Self {
        let (sender, tables) = watch::channel(Vec::new());
        let standbys = tokio::spawn(watch_standbys(options.clone(), shared.clone()));
        let primary = tokio::spawn(async move {
            loop {
                // The reader reports a server that cannot be reached.
                if let Err(error) = watch_primary(&options, &shared, &sender).await {
                    tracing::debug!("the server cannot be watched: {error}");
                }
                shared.report.lock().backlog.ends.clear();
                tokio::time::sleep(RETRY).await;
            }
        });
        Self { tables, tasks: [primary, standbys] }
    }
}

/// Returns when the reader has moved to another host.
async fn watch_primary(
    options: &Arc<SourceOptions>,
    shared: &Shared,
    tables: &watch::Sender<Vec<Row>>,
) -> Result<(), SourceError> {
    let is_read = |server: &Server| {
        shared.report.lock().status.server.as_ref().is_none_or(|host| *host == server.endpoint.host.to_string())
    };
    let mut primaries = Server::primaries(options).await?.into_iter();
    let Some((server, mut client)) = primaries.find(|(server, _)| is_read(server)) else { return Ok(()) };
    drop(primaries);
    let sql = format!("SELECT sha256(convert_to(string_agg(t::text, ''), 'UTF8')) FROM ({TABLES}) t");
    let [all, inserts] = options.publication_names();
    while is_read(&server) {
        show_retained(&server, &mut client, shared).await?;
        let started = Instant::now();
        let digest = client.query(&sql, &[&all, &inserts]).await?;
        tables.send_if_modified(|last| std::mem::replace(last, digest.clone()) != digest);
        tokio::time::sleep(INTERVAL.max(started.elapsed() * PAUSE_PER_LOOK).min(RETRY * 5)).await;
    }
    Ok(())
}

async fn show_retained(server: &Server, client: &mut Client, shared: &Shared) -> Result<(), SourceError> {
    let slot = Slot::find(server, client).await?;
    let retained = slot.as_ref().and_then(|slot| slot.retained_bytes);
    shared.report.lock().status.retained_wal_bytes = retained.map(|bytes| bytes.max(0).unsigned_abs());
    shared.report.lock().backlog.ends = slot.iter().filter_map(|slot| Some((0, slot.log_end?.0))).collect();
    let name = server.endpoint.options.slot_name();
    match (retained, slot.and_then(|slot| slot.safe_wal_size)) {
        (Some(retained), Some(left)) if left < retained => shared.warn(
            "retained",
            format!(
                "the slot {name} retains over half of the WAL that max_slot_wal_keep_size allows, and is lost at that \
                 limit. Get the source going, or raise the limit"
            ),
        ),
        (Some(RETAINED_WARNING_BYTES..), None) => shared.warn(
            "retained",
            format!("the slot {name} retains over 16 GiB of WAL, and the server sets no limit. Get the source going, or run `logweir teardown`"),
        ),
        _ => shared.clear_warning("retained"),
    }
    Ok(())
}

async fn watch_standbys(options: Arc<SourceOptions>, shared: Arc<Shared>) {
    while options.url.hosts.len() > 1 {
        for endpoint in Server::endpoints(&options).collect::<Vec<_>>() {
            if let Ok((server, mut client)) = Server::open(endpoint).await {
                if let Err(error) = prepare_standby(&server, &mut client, &shared).await {
                    tracing::debug!("{} cannot be watched: {error}", server.endpoint.host);
                }
                client.close().await;
            }
        }
        tokio::time::sleep(STANDBY_INTERVAL).await;
    }
}

/// A primary that has become a standby keeps the slot that it had, and that stops the new primary's from being copied.
async fn prepare_standby(server: &Server, client: &mut Client, shared: &Shared) -> Result<(), SourceError> {
    let (host, options) = (&server.endpoint.host, &server.endpoint.options);
    let (subject, slot) = (format!("standby/{host}"), Slot::find(server, client).await?);
    if !server.settings.is_standby || slot.as_ref().is_some_and(|slot| slot.synced && !slot.temporary) {
        shared.clear_warning(&subject);
        return Ok(());
    }
    let reads_elsewhere = shared.report.lock().status.server.as_ref().is_some_and(|read| *read != host.to_string());
    if reads_elsewhere && slot.is_some_and(|slot| !slot.synced && slot.foreign(options).is_none()) {
        Slot::remove(server, client).await?;
        tracing::info!("dropped the slot that {host} had as a primary, so that it can copy the present one");
    }
    let remedy = "on PostgreSQL 17 and later, set sync_replication_slots, hot_standby_feedback, primary_slot_name and \
                  a dbname in primary_conninfo";
    shared
        .warn(&subject, format!("the standby {host} has no copy of the slot, so promoting it leaves a gap: {remedy}"));
    Ok(())
}
