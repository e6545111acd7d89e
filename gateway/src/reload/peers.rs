//! Keeps the nodes on one version of the configuration. The bucket holds it; calls only make the others look sooner.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::LiveConfig;
use crate::cluster::{Rpc, RpcHandlers};

/// How often a node looks for a version that it was not told of.
const POLL: Duration = Duration::from_secs(5);
/// A look waits for a change that is being checked here, which can take as long as a database does.
const LOOK_MAX: Duration = Duration::from_secs(3);

/// Tells a node the number of a version that is stored.
#[derive(Serialize, Deserialize)]
struct VersionStored(u64);

impl Rpc for VersionStored {
    const METHOD: &str = "configuration";
    type Response = ();
}

impl LiveConfig {
    pub fn add_handlers(&self, handlers: &mut RpcHandlers) {
        handlers.add(self.clone(), Self::take_up);
    }

    /// Takes up what another node has stored, unless that would take long.
    pub async fn refresh_briefly(self) {
        let _ = timeout(LOOK_MAX, self.refresh()).await;
    }

    /// Returns when the nodes that answer have this one's version, and their sources run under it.
    pub async fn announce(&self) {
        self.0.leaders.ask_others(&VersionStored(self.current().number)).await;
    }

    async fn take_up(self, VersionStored(stored): VersionStored) {
        if self.current().number < stored {
            self.clone().refresh_briefly().await;
        }
        let _ = timeout(LOOK_MAX, self.0.components.sources.adopted()).await;
    }

    pub(super) async fn follow_peers(&self) {
        let mut versions = self.0.current.subscribe();
        while self.0.leaders.is_clustered() {
            tokio::select! {
                Ok(()) = versions.changed() => self.announce().await,
                () = sleep(POLL) => self.clone().refresh_briefly().await,
            }
        }
    }
}
