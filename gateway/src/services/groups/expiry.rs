//! Expires the offsets that idle groups can no longer go on from.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ids::Offset;
use wire::{Groups, TopicStore};

use crate::config::SINK_GROUP_PREFIX;
use crate::topics::TopicCatalog;

const ROUND_MAX: Duration = Duration::from_secs(600);

pub async fn keep_expiring(groups: Groups, topics: TopicCatalog, store: Arc<dyn TopicStore>, retention: Duration) {
    loop {
        tokio::time::sleep(ROUND_MAX.min(retention / 2)).await;
        let mut found = HashMap::new();
        let is_void = |name: &str, number: i32, offset: Offset| {
            if !found.contains_key(name) {
                found.insert(name.to_owned(), topics.readable(name));
            }
            match &found[name] {
                Some(topic) => {
                    let partition = number.try_into().ok().and_then(|number| topic.partition(number));
                    partition.is_none_or(|partition| offset < partition.stored().start_offset())
                }
                None => store.knows_all_topics(),
            }
        };
        tokio::task::block_in_place(|| groups.expire_offsets(retention, SINK_GROUP_PREFIX, is_void));
    }
}
