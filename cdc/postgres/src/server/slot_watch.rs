//! Shows what the source's slot and idle ones hold, and whether standbys have a copy of the source's.

use std::sync::Arc;
use std::time::Duration;

use capture::{SharedStatus, SourceError, SourceState};

use super::{Server, Slot, idle_slots};
use crate::Options;
use crate::client::Client;

const STANDBY_INTERVAL: Duration = Duration::from_secs(3);
/// Without a limit on the server, this much retained log is worth a warning.
const RETAINED_WARNING_BYTES: i64 = 16 << 30;

/// `left` names the slots that the source has read before.
pub(crate) async fn show_slots(
    server: &Server,
    client: &mut Client,
    left: &[String],
    shared: &SharedStatus,
) -> Result<(), SourceError> {
    let mut idle = idle_slots(client, left).await?;
    idle.iter_mut().for_each(|slot| slot.server = server.endpoint.host.to_string());
    // A source that is refused the slot of its name has none.
    let slot = Slot::find(server, client).await?.filter(|_| shared.report.lock().status.slot.is_some());
    let retained = slot.as_ref().and_then(|slot| slot.retained_bytes);
    {
        let mut report = shared.report.lock();
        report.status.idle_slots = idle;
        report.status.retained_wal_bytes = retained.map(|bytes| bytes.max(0).unsigned_abs());
        report.backlog.ends = slot.iter().filter_map(|slot| Some((0, slot.log_end?.0))).collect();
    }
    let name = server.endpoint.options.records.slot_name();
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

pub(super) async fn watch_standbys(options: Arc<Options>, shared: Arc<SharedStatus>) {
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
async fn prepare_standby(server: &Server, client: &mut Client, shared: &SharedStatus) -> Result<(), SourceError> {
    let host = &server.endpoint.host;
    let subject = format!("standby/{host}");
    let slot = Slot::find(server, client).await?;
    if !server.settings.is_standby || slot.as_ref().is_some_and(|slot| slot.synced && !slot.temporary) {
        shared.clear_warning(&subject);
        return Ok(());
    }
    if slot.is_some_and(|slot| is_left_over(&slot, server, shared)) {
        Slot::remove(server, client).await?;
        tracing::info!("dropped the slot that {host} had as a primary, so that it can copy the present one");
    }
    let remedy = "on PostgreSQL 17 and later, set sync_replication_slots, hot_standby_feedback, primary_slot_name and \
                  a dbname in primary_conninfo";
    shared
        .warn(&subject, format!("the standby {host} has no copy of the slot, so promoting it leaves a gap: {remedy}"));
    Ok(())
}

/// Whether it is the source's own: that reads a slot of this name elsewhere, and has read past this one.
fn is_left_over(slot: &Slot, standby: &Server, shared: &SharedStatus) -> bool {
    let report = shared.report.lock();
    let endpoint = &standby.endpoint;
    let reads_elsewhere = matches!(report.status.state, SourceState::Streaming | SourceState::Snapshotting)
        && report.status.server.as_ref().is_some_and(|read| *read != endpoint.host.to_string());
    let is_behind = slot.confirmed_flush_lsn.zip(report.backlog.read).is_some_and(|(at, (_, read))| at.0 <= read);
    reads_elsewhere
        && is_behind
        && !slot.synced
        && slot.active_pid.is_none()
        && slot.is_for(endpoint.options.url.database_or_user())
}
