//! The work on one kind of journal.

use std::future::pending;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::select_all;
use tiered_storage::{Journal, JournalOptions, Writer};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::rpc::RpcHandlers;

/// Every node opens each of a service's journals and [attaches](Self::attach) it. One node at a time
/// [leads](Self::lead) it, for a term. A single node has one term, which lasts as long as the process.
///
/// A journal's name in the bucket is also that of its lease.
#[async_trait]
pub trait Service: Send + Sync {
    /// Whether a journal that is found in the bucket, or that another node leads, is of this kind.
    fn owns(&self, journal: &str) -> bool;

    /// The journals that must exist now.
    fn journals(&self) -> Vec<String>;

    /// The journals that this node should lead whenever it is in the cluster. While it is not, another node leads them,
    /// and the service decides what can be done there.
    fn pinned_here(&self) -> Vec<String> {
        Vec::new()
    }

    /// Announces changes to [`Self::journals`] and [`Self::pinned_here`], if they have any.
    fn changes(&self) -> Option<watch::Receiver<()>> {
        None
    }

    fn journal_options(&self, _journal: &str, defaults: JournalOptions) -> JournalOptions {
        defaults
    }

    /// Registers what the service answers to other nodes.
    fn add_handlers(self: Arc<Self>, _handlers: &mut RpcHandlers) {}

    /// Gives the service a journal's read side, once, and before this node leads it.
    fn attach(&self, journal: Journal);

    /// Runs in a cluster before each term, when the lease is held and the journal is not yet sealed.
    async fn before_takeover(&self) {}

    /// Closes the journal at `stop`, and ends sooner only with an error. Dropping it is an unclean stop.
    async fn lead(&self, writer: Writer, stop: CancellationToken) -> anyhow::Result<()>;
}

/// The [changes](Service::changes) of several services.
pub(super) struct ServiceChanges(Vec<watch::Receiver<()>>);

impl ServiceChanges {
    pub fn of(services: &[Arc<dyn Service>]) -> Self {
        Self(services.iter().filter_map(|service| service.changes()).collect())
    }

    pub async fn next(&mut self) {
        while !self.0.is_empty() {
            let (changed, index, _) = select_all(self.0.iter_mut().map(|each| Box::pin(each.changed()))).await;
            if changed.is_ok() {
                return;
            }
            self.0.swap_remove(index);
        }
        pending().await
    }
}
