//! Adds the partitions of new shards to their views, so that groups read them from the start.

use std::time::Duration;

use wire::Groups;

use super::StartPartitions;
use crate::cluster::Leaders;
use crate::topics::TopicCatalog;

const ROUND: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub async fn keep_placing_shards(topics: TopicCatalog, groups: Groups, leaders: Leaders) {
    loop {
        let (groups, leaders) = (groups.clone(), leaders.clone());
        let announce = move |topics, partitions| {
            let (groups, leaders) = (groups.clone(), leaders.clone());
            async move { StartPartitions { topics, partitions }.everywhere(&groups, &leaders).await }
        };
        let outcome = topics.place_shards(announce).await;
        let outcome =
            outcome.inspect_err(|error| tracing::warn!("new shards cannot be added to their views yet: {error}"));
        tokio::time::sleep(if outcome.is_ok() { ROUND } else { PAUSE_AFTER_FAILURE }).await;
    }
}
