//! Carries the groups' offsets over. They stay the same numbers, since the records keep theirs.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;
use futures::future::try_join_all;
use tiered_storage::Bucket;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use wire::CommittedOffset;

use super::plan::Plan;
use crate::cli::broker::Broker;
use crate::cli::complain;
use crate::cluster::Service;
use crate::config::{Config, SINK_GROUP_PREFIX};
use crate::services::groups::GroupService;

const POLL: Duration = Duration::from_millis(10);

/// Each group's, with their topics and partitions.
pub(super) type GroupOffsets = BTreeMap<String, Vec<(String, i32, CommittedOffset)>>;

pub(super) async fn read(old: &Broker, plan: &Plan) -> anyhow::Result<GroupOffsets> {
    let mut all = GroupOffsets::new();
    let Some(names) = old.ask_if_able(async |client| client.groups().await).await? else {
        complain(&format!("warning: {} cannot list its groups, so none is copied", old.name));
        return Ok(all);
    };
    for group in names.into_iter().filter(|name| !name.starts_with(SINK_GROUP_PREFIX)) {
        let Some(mut offsets) = old.ask_if_able(async |client| client.group_offsets(&group).await).await? else {
            complain(&format!("warning: {} does not show this user the offsets of the group {group:?}", old.name));
            continue;
        };
        offsets.retain(|(name, ..)| plan.topics.binary_search_by(|topic| topic.name.cmp(name)).is_ok());
        all.extend((!offsets.is_empty()).then_some((group, offsets)));
    }
    Ok(all)
}

/// Leads the journals of groups for as long as that takes.
pub(super) async fn write(config: &Config, bucket: &Bucket, all: &GroupOffsets) -> anyhow::Result<()> {
    if all.is_empty() {
        return Ok(());
    }
    let service = GroupService::new(config, &bucket.journals().await?, watch::Sender::default().subscribe());
    let mut writers = Vec::new();
    for name in service.journals() {
        let writer = bucket.open_journal(&name, config.storage.journal_options()).await?;
        service.attach(writer.journal());
        writers.push(writer);
    }
    let stop = CancellationToken::new();
    let leading = try_join_all(writers.into_iter().map(|writer| service.lead(writer, stop.clone())));
    let committing = async {
        let groups = &service.groups;
        for (group, offsets) in all {
            while !groups.coordinates(group) {
                tokio::time::sleep(POLL).await;
            }
            for (topic, partition, offset) in offsets {
                let old = groups.offset(group, topic, *partition).ok().flatten();
                let is_stored = groups.swap_offset(group, (topic, *partition), old.as_ref(), offset.clone());
                ensure!(
                    is_stored,
                    "cannot store the offsets of the group {group}; is another process using the bucket?"
                );
            }
        }
        stop.cancel();
        Ok(())
    };
    tokio::try_join!(leading, committing).map(drop)
}
