//! How groups are stored: one key for a group's members and one for each of its offsets, with JSON values.
//!
//! | Key | Holds |
//! |---|---|
//! | `members/<group>`, `idle/<group>` | Its members, and since when it has had none |
//! | `offset/<topic>/<partition>/<group>` | A committed offset |
//! | `share/<topic>/<partition>/<group>` | A share group's progress |
//! | `pending/<length of the id>/<transactional id><group>` | The offsets of an open transaction |
//! | `producer/<transactional id>` | Its producer, and its last verdict |
//!
//! A name comes last because it can be any text. The types here are the stored format: they change only by gaining a version.

use std::sync::Arc;

use anyhow::{Context, bail};

use bytes::Bytes;
use ids::{Epoch, Offset};
use serde::{Deserialize, Serialize};
use wire::{CommittedOffset, GroupChange, Membership, PendingOffsets, SavedProducer, ShareProgress, Transaction};

use super::consumer_records::{self, StoredConsumers};
use super::member_records::{StoredMember, load_member, store_member};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Value {
    OffsetV1 {
        offset: Offset,
        leader_epoch: Epoch,
        metadata: String,
    },
    MembersV1(StoredMembers),
    IdleV1 {
        since_ms: i64,
    },
    ConsumersV1(StoredConsumers),
    ShareV1(ShareProgress),
    /// Each offset with its topic, partition, leader epoch and metadata.
    PendingV1 {
        group: Arc<str>,
        transaction: Transaction,
        offsets: Vec<(String, i32, Offset, Epoch, String)>,
    },
    ProducerV1(SavedProducer),
}

#[derive(Serialize, Deserialize)]
struct StoredMembers {
    generation: i32,
    is_stable: bool,
    protocol_type: String,
    protocol: String,
    leader: String,
    members: Vec<StoredMember>,
}

pub fn key(change: &GroupChange) -> String {
    match change {
        GroupChange::Membership { group, .. } | GroupChange::Consumers { group, .. } => format!("members/{group}"),
        GroupChange::Idle { group, .. } => format!("idle/{group}"),
        GroupChange::Share { group, topic, partition, .. } => format!("share/{topic}/{partition}/{group}"),
        GroupChange::Pending { group, transactional_id: id, .. } => format!("pending/{}/{id}{group}", id.len()),
        GroupChange::Producer { id, .. } => format!("producer/{id}"),
        GroupChange::Offset { group, topic, partition, .. }
        | GroupChange::OffsetDeleted { group, topic, partition } => format!("offset/{topic}/{partition}/{group}"),
    }
}

/// `None` removes the key.
pub fn encode(change: GroupChange) -> anyhow::Result<Option<Bytes>> {
    let value = match change {
        GroupChange::Offset { offset: CommittedOffset { offset, leader_epoch, metadata }, .. } => {
            Value::OffsetV1 { offset, leader_epoch, metadata }
        }
        GroupChange::Membership { membership: None, .. }
        | GroupChange::Idle { since_ms: None, .. }
        | GroupChange::Share { progress: None, .. }
        | GroupChange::Pending { pending: None, .. }
        | GroupChange::Producer { producer: None, .. }
        | GroupChange::OffsetDeleted { .. } => return Ok(None),
        GroupChange::Share { progress: Some(progress), .. } => Value::ShareV1(progress),
        GroupChange::Producer { producer: Some(producer), .. } => Value::ProducerV1(producer),
        GroupChange::Pending { group, pending: Some(PendingOffsets { transaction, offsets }), .. } => {
            let offsets = offsets
                .into_iter()
                .map(|((topic, partition), it)| (topic, partition, it.offset, it.leader_epoch, it.metadata));
            Value::PendingV1 { group, transaction, offsets: offsets.collect() }
        }
        GroupChange::Idle { since_ms: Some(since_ms), .. } => Value::IdleV1 { since_ms },
        GroupChange::Consumers { consumers, .. } => Value::ConsumersV1(consumer_records::store(&consumers)?),
        GroupChange::Membership { membership: Some(membership), .. } => {
            let Membership { generation, is_stable, protocol_type, protocol, leader, members } = membership;
            let members = members.into_iter().map(store_member).collect::<Result<_, _>>()?;
            Value::MembersV1(StoredMembers { generation, is_stable, protocol_type, protocol, leader, members })
        }
    };
    Ok(Some(serde_json::to_vec(&value)?.into()))
}

pub fn decode(key: &str, value: &[u8]) -> anyhow::Result<GroupChange> {
    parse(key, value).with_context(|| {
        format!("cannot read {key:?} in the journal of consumer groups; if a newer logweir wrote it, upgrade")
    })
}

fn parse(key: &str, value: &[u8]) -> anyhow::Result<GroupChange> {
    match (key.split_once('/'), serde_json::from_slice(value)?) {
        (Some(("offset", rest)), Value::OffsetV1 { offset, leader_epoch, metadata }) => {
            let (topic, partition, group) = place(rest)?;
            Ok(GroupChange::Offset {
                group,
                topic,
                partition,
                offset: CommittedOffset { offset, leader_epoch, metadata },
            })
        }
        (Some(("share", rest)), Value::ShareV1(progress)) => {
            let (topic, partition, group) = place(rest)?;
            Ok(GroupChange::Share { group, topic, partition, progress: Some(progress) })
        }
        (Some(("pending", _)), Value::PendingV1 { group, transaction, offsets }) => {
            let offsets = offsets.into_iter().map(|(topic, partition, offset, leader_epoch, metadata)| {
                ((topic, partition), CommittedOffset { offset, leader_epoch, metadata })
            });
            let transactional_id = transaction.transactional_id.clone();
            Ok(GroupChange::Pending {
                group,
                transactional_id,
                pending: Some(PendingOffsets { transaction, offsets: offsets.collect() }),
            })
        }
        (Some(("producer", id)), Value::ProducerV1(producer)) => {
            Ok(GroupChange::Producer { id: id.into(), producer: Some(producer) })
        }
        (Some(("members", group)), Value::MembersV1(stored)) => {
            let StoredMembers { generation, is_stable, protocol_type, protocol, leader, members } = stored;
            let members = members.into_iter().map(load_member).collect::<Result<_, _>>()?;
            let membership = Membership { generation, is_stable, protocol_type, protocol, leader, members };
            Ok(GroupChange::Membership { group: group.into(), membership: Some(membership) })
        }
        (Some(("members", group)), Value::ConsumersV1(stored)) => {
            Ok(GroupChange::Consumers { group: group.into(), consumers: consumer_records::load(stored)? })
        }
        (Some(("idle", group)), Value::IdleV1 { since_ms }) => {
            Ok(GroupChange::Idle { group: group.into(), since_ms: Some(since_ms) })
        }
        _ => bail!("its value is of another kind"),
    }
}

/// The topic, the partition and the group in what follows a key's kind.
fn place(rest: &str) -> anyhow::Result<(String, i32, Arc<str>)> {
    let (topic, rest) = rest.split_once('/').context("it names no partition")?;
    let (partition, group) = rest.split_once('/').context("it names no group")?;
    Ok((topic.into(), partition.parse()?, group.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_the_first_format_are_read_and_written_unchanged() {
        let members = concat!(
            r#"{"members_v1":{"generation":3,"is_stable":true,"protocol_type":"consumer","protocol":"range","#,
            r#""leader":"m","members":[{"id":"m","instance_id":"i","client_id":"c","client_host":"/::1","#,
            r#""session_timeout_ms":45000,"rebalance_timeout_ms":300000,"protocols":[["range","AP8="]],"#,
            r#""assignment":"AQI="}]}}"#
        );
        let consumers = concat!(
            r#"{"consumers_v1":{"epoch":4,"subscriptions":[{"names":["t"],"regex":"u.*","topics":{"ID":3}}],"#,
            r#""members":{"m":{"epoch":3,"previous_epoch":2,"instance_id":"i","rack_id":null,"client_id":"c","#,
            r#""client_host":"/::1","rebalance_timeout_ms":300000,"assignor":"range","subscription":0,"#,
            r#""target":{"ID":[0,1]},"assigned":{"ID":[0]},"revoking":{"ID":[2]}}}}}"#
        )
        .replace("ID", "00000000-0000-0000-0000-000000000007");
        let offset = r#"{"offset_v1":{"offset":17,"leader_epoch":2,"metadata":"é"}}"#;
        for (stored_key, value) in
            [("members/a/b", members), ("members/a/b", &consumers), ("offset/shop.orders/4/a/b", offset)]
        {
            let change = decode(stored_key, value.as_bytes()).unwrap();
            assert_eq!((&**change.name(), &*key(&change)), ("a/b", stored_key));
            assert_eq!(encode(change).unwrap().unwrap(), value);
        }
    }

    #[test]
    fn a_record_of_a_newer_format_is_an_error_that_names_it() {
        let error = decode("offset/t/0/billing", br#"{"offset_v2":{}}"#).unwrap_err();
        assert!(error.to_string().contains("offset/t/0/billing"));
    }
}
