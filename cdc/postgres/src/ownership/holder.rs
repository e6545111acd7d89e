//! Frees the source's own slot from the backend that an earlier reader left holding it.
//!
//! A holder whose reader is alive is never ended: that may be a gateway on another copy of this bucket. It is given
//! some log to confirm instead, and if it does, the slot is past this source's position and so proves not to be its
//! own.

use std::time::Duration;

use capture::SourceError;
use serde::Deserialize;
use tokio::time::Instant;

use super::{OwnedObjects, SlotOwnership};
use crate::client::Client;
use crate::server::Slot;

const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// How long a backend whose connection was just closed is given to end by itself.
const LEAVING: Duration = Duration::from_millis(200);
const WAIT_MAX: Duration = Duration::from_secs(5);
/// A reader looks at its slot twice a second, on another connection with the same application name.
const SILENCE: &str = "3 s";
const TERMINATE_WAIT_MS: &str = "5000";

#[derive(Deserialize)]
struct Holder {
    is_this_reader: bool,
    is_abandoned: bool,
}

/// The slot's ownership, once it is idle or not the source's own.
pub(crate) async fn take_over(
    owned: &OwnedObjects,
    client: &mut Client,
    system: &str,
) -> Result<SlotOwnership, SourceError> {
    const SQL: &str = "SELECT application_name = current_setting('application_name') AS is_this_reader, \
        application_name LIKE 'logweir%' AND usesysid IS NOT NULL AND pg_has_role(usesysid, 'USAGE') AND NOT EXISTS ( \
          SELECT FROM pg_stat_activity other WHERE other.pid <> holder.pid AND other.datid = holder.datid \
          AND other.application_name = holder.application_name AND (other.state_change > now() - $2::interval \
            OR other.state = 'active' AND other.wait_event_type IS DISTINCT FROM 'Client')) AS is_abandoned \
        FROM pg_stat_activity holder WHERE pid = $1";
    let name = &owned.slot.actual;
    let started = Instant::now();
    let mut has_written = false;
    loop {
        let pid = match owned.slot_ownership(client, system).await? {
            SlotOwnership::Own(Slot { active_pid: Some(pid), .. }) => pid.to_string(),
            slot_ownership => return Ok(slot_ownership),
        };
        if started.elapsed() > WAIT_MAX {
            let cause = format!("the slot {name} is in use by the process {pid}, which another reader keeps alive");
            return Err(SourceError::environment(
                cause,
                "stop that connector or gateway; logweir tries again by itself",
            ));
        }
        if started.elapsed() > LEAVING {
            match client.select::<Holder>(SQL, &[&pid, SILENCE]).await?.pop() {
                Some(holder) if holder.is_this_reader || holder.is_abandoned => {
                    tracing::info!("ending the backend {pid}, which still holds the slot");
                    client.query("SELECT pg_terminate_backend($1, $2)", &[&pid, TERMINATE_WAIT_MS]).await?;
                    continue;
                }
                Some(_) if !std::mem::replace(&mut has_written, true) => {
                    // Taking a transaction id logs a commit, and nothing else.
                    client.query("SELECT pg_current_xact_id() WHERE NOT pg_is_in_recovery()", &[]).await?;
                }
                Some(_) | None => {}
            }
        }
        tokio::time::sleep(LOOK_INTERVAL.max(started.elapsed() / 10)).await;
    }
}
