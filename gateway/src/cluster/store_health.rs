//! A node that is cut from the bucket gives up its journals, if another node can do better.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tiered_storage::Bucket;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::coordinator::Coordinator;
use super::leaders::Leaders;
use super::rpc::{Rpc, RpcHandlers};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_WAIT: Duration = Duration::from_secs(2);
/// How long commits may stall although the bucket can be read, as it can with credentials that allow no writes.
const STALL_MAX: Duration = Duration::from_secs(30);
/// How long a node that gave up its journals takes none, at least.
const REST: Duration = Duration::from_secs(5);

/// Asks a node whether it reaches the bucket.
#[derive(Serialize, Deserialize)]
struct ProbeBucket;

impl Rpc for ProbeBucket {
    const METHOD: &str = "probe-bucket";
    type Response = bool;
}

pub fn add_handlers(bucket: &Bucket, handlers: &mut RpcHandlers) {
    handlers.add(bucket.clone(), |bucket, ProbeBucket| async move { reaches(&bucket).await });
}

async fn reaches(bucket: &Bucket) -> bool {
    matches!(timeout(PROBE_WAIT, bucket.journals()).await, Ok(Ok(_)))
}

pub async fn drain_while_cut_off(bucket: &Bucket, leaders: &Leaders, coordinator: &Coordinator) -> ! {
    loop {
        sleep(CHECK_INTERVAL).await;
        let waited = leaders.open_journals().borrow().values().map(|journal| journal.waited_for_store()).max();
        let waited = waited.unwrap_or_default();
        let is_cut = waited > STALL_MAX || (waited > CHECK_INTERVAL && !reaches(bucket).await);
        // With the bucket down for all, the writers that are open serve more than a successor could.
        if !is_cut || !leaders.ask_others(&ProbeBucket).await.contains(&true) {
            continue;
        }
        warn!("this node cannot write to the bucket, which others reach: giving up its journals");
        coordinator.update(|member| member.is_draining = true);
        sleep(REST).await;
        while !reaches(bucket).await {
            sleep(CHECK_INTERVAL).await;
        }
        info!("the bucket answers again: taking journals");
        coordinator.update(|member| member.is_draining = false);
    }
}
