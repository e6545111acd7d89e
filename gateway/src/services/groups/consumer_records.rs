//! The stored form of a group under the consumer protocol. It changes only by gaining a version.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use wire::{Assignor, Consumer, Consumers, Partitions, Subscription};

use super::member_records::{StoredMember, load_member, store_member};

#[derive(Serialize, Deserialize)]
pub struct StoredConsumers {
    epoch: i32,
    subscriptions: Vec<StoredSubscription>,
    members: BTreeMap<Arc<str>, StoredConsumer>,
}

#[derive(Serialize, Deserialize)]
struct StoredSubscription {
    names: BTreeSet<String>,
    regex: String,
    topics: BTreeMap<Uuid, i32>,
}

/// Partition numbers by topic id.
type StoredPartitions = BTreeMap<Uuid, Vec<i32>>;

#[derive(Serialize, Deserialize)]
struct StoredConsumer {
    epoch: i32,
    previous_epoch: i32,
    instance_id: Option<String>,
    rack_id: Option<String>,
    client_id: String,
    client_host: String,
    rebalance_timeout_ms: u64,
    assignor: Option<String>,
    /// An index into the group's subscriptions.
    subscription: usize,
    target: StoredPartitions,
    assigned: StoredPartitions,
    revoking: StoredPartitions,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    classic: Option<StoredMember>,
}

pub fn store(group: &Consumers) -> anyhow::Result<StoredConsumers> {
    let mut subscriptions = Vec::new();
    let mut indexes = HashMap::new();
    let members = group.members.iter().map(|(id, member)| {
        let subscription = *indexes.entry(Arc::as_ptr(&member.subscription)).or_insert_with(|| {
            let Subscription { names, regex, topics } = member.subscription.as_ref().clone();
            subscriptions.push(StoredSubscription { names, regex, topics });
            subscriptions.len() - 1
        });
        let stored = StoredConsumer {
            epoch: member.epoch,
            previous_epoch: member.previous_epoch,
            instance_id: member.instance_id.clone(),
            rack_id: member.rack_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            rebalance_timeout_ms: member.rebalance_timeout.as_millis() as u64,
            assignor: member.assignor.map(|assignor| assignor.name().to_owned()),
            subscription,
            target: store_partitions(&member.target),
            assigned: store_partitions(&member.assigned),
            revoking: store_partitions(&member.revoking),
            classic: member.classic.clone().map(store_member).transpose()?,
        };
        Ok((id.clone(), stored))
    });
    Ok(StoredConsumers { epoch: group.epoch, members: members.collect::<anyhow::Result<_>>()?, subscriptions })
}

pub fn load(group: StoredConsumers) -> anyhow::Result<Consumers> {
    let share = |StoredSubscription { names, regex, topics }| Arc::new(Subscription { names, regex, topics });
    let subscriptions: Vec<_> = group.subscriptions.into_iter().map(share).collect();
    let members = group.members.into_iter().map(|(id, stored)| {
        let member = Consumer {
            epoch: stored.epoch,
            previous_epoch: stored.previous_epoch,
            instance_id: stored.instance_id,
            rack_id: stored.rack_id,
            client_id: stored.client_id,
            client_host: stored.client_host,
            rebalance_timeout: Duration::from_millis(stored.rebalance_timeout_ms),
            assignor: stored
                .assignor
                .map(|name| Assignor::named(&name).context("its assignor is unknown"))
                .transpose()?,
            subscription: subscriptions.get(stored.subscription).context("a subscription is missing")?.clone(),
            target: load_partitions(stored.target),
            assigned: load_partitions(stored.assigned),
            revoking: load_partitions(stored.revoking),
            classic: stored.classic.map(load_member).transpose()?,
        };
        Ok((id, Arc::new(member)))
    });
    Ok(Consumers { epoch: group.epoch, members: members.collect::<anyhow::Result<_>>()? })
}

fn store_partitions(partitions: &Partitions) -> StoredPartitions {
    let mut stored = StoredPartitions::new();
    partitions.iter().for_each(|(topic, number)| stored.entry(*topic).or_default().push(*number));
    stored
}

fn load_partitions(stored: StoredPartitions) -> Partitions {
    stored.into_iter().flat_map(|(topic, numbers)| numbers.into_iter().map(move |number| (topic, number))).collect()
}
