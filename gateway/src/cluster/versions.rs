//! Keeps the nodes on one version of the configuration. The bucket holds it; calls only make the others look sooner.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::leaders::{Call, Leaders};
use crate::reload::Live;
use crate::services::source::Sources;

/// How often a node looks for a version that it was not told of.
const POLL: Duration = Duration::from_secs(5);
/// A look waits for a change that is being checked here, which can take as long as a database does.
const LOOK_MAX: Duration = Duration::from_secs(3);

/// Tells a node the number of a version that is stored.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored(u64);

impl Call for Stored {
    const METHOD: &str = "configuration";
    type Answer = ();
}

fn number(live: &Live) -> u64 {
    live.versions().borrow().number
}

pub(super) async fn look(live: &Live) {
    let _ = timeout(LOOK_MAX, live.refresh()).await;
}

pub(super) async fn take_up(live: &Live, sources: &Sources, Stored(stored): Stored) {
    if number(live) < stored {
        look(live).await;
    }
    let _ = timeout(LOOK_MAX, sources.adopted()).await;
}

/// Returns when the nodes that answer have this one's version, and their sources run under it.
pub async fn announce(live: &Live, leaders: &Leaders) {
    leaders.ask_others(&Stored(number(live))).await;
}

pub(super) async fn keep_in_step(live: &Live, leaders: &Leaders) -> ! {
    let mut versions = live.versions();
    loop {
        tokio::select! {
            Ok(()) = versions.changed() => announce(live, leaders).await,
            () = sleep(POLL) => look(live).await,
        }
    }
}
