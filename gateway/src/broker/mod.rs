//! The Kafka broker: joins `wire` to the journals that hold the changes and to the formats that render them.

mod cache;
mod consumer_records;
mod group_records;
mod groups;
mod partition;
mod produced;
mod render;
mod renderings;
mod served;
#[cfg(test)]
mod tests;
mod topics;

use std::sync::Arc;

use tiered_storage::Writer;
use tokio_util::sync::CancellationToken;

use self::groups::JournalGroups;
pub use self::produced::Produced;
pub use self::render::Renderers;
pub use self::served::Served;
pub use self::topics::Topics;

pub struct BrokerOptions {
    pub node_id: i32,
    pub users: Arc<wire::Users>,
    pub limits: wire::Limits,
    pub cluster_id: String,
    pub shards: wire::Groups,
    pub traffic: Arc<wire::Traffic>,
}

/// Serves Kafka clients until `shutdown`, then closes `produced` and `groups`, the journal of consumer groups.
pub async fn serve(
    listeners: Vec<wire::Listener<Arc<wire::Endpoint>>>,
    options: BrokerOptions,
    topics: Topics,
    produced: Produced,
    groups: Writer,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let BrokerOptions { node_id: id, users, limits, cluster_id, shards, traffic } = options;
    let saved =
        groups.state().iter().map(|(key, value)| group_records::decode(key, value)).collect::<Result<_, _>>()?;
    let store = Arc::new(JournalGroups::default());
    let produced = Arc::new(produced);
    shards.open(0, store.clone(), saved);
    let broker = wire::Broker::new(wire::Node { id, cluster_id }, Arc::new(topics), produced.clone(), shards);
    let broker = broker.count_in(traffic).restrict(users, limits).write_history_on(tiered_storage::history_runtime()?);
    let serving = async {
        broker.serve(listeners, shutdown).await;
        store.finish();
        produced.close().await
    };
    let (closed, written) = tokio::join!(serving, store.write_to(groups));
    written.and(closed)
}
