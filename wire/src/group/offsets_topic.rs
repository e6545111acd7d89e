//! Groups' changes as the records of Kafka's `__consumer_offsets`, which lag monitors read.

use bytes::BufMut;

use super::{GroupChange, Membership};
use crate::strings::put_string;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
const OFFSET_KEY_VERSION: i16 = 1;
const GROUP_KEY_VERSION: i16 = 2;
const VALUE_VERSION: i16 = 3;

/// A key, and a value unless it is a tombstone.
pub type OffsetsRecord = (Vec<u8>, Option<Vec<u8>>);

impl GroupChange {
    /// Only offsets, and the members of classic groups, have a record.
    pub fn offsets_record(&self, now_ms: i64) -> Option<OffsetsRecord> {
        let offset_key = |topic: &str, partition: i32| {
            let mut key = self.key(OFFSET_KEY_VERSION);
            put_string(&mut key, Some(topic));
            key.put_i32(partition);
            key
        };
        match self {
            Self::Offset { topic, partition, offset, .. } => {
                let mut value = VALUE_VERSION.to_be_bytes().to_vec();
                value.put_i64(offset.offset.0);
                value.put_i32(offset.leader_epoch.0);
                put_string(&mut value, Some(&offset.metadata));
                value.put_i64(now_ms);
                Some((offset_key(topic, *partition), Some(value)))
            }
            Self::OffsetDeleted { topic, partition, .. } => Some((offset_key(topic, *partition), None)),
            Self::Membership { membership, .. } => Some((
                self.key(GROUP_KEY_VERSION),
                membership.as_ref().map(|membership| members_value(membership, now_ms)),
            )),
            Self::Consumers { .. }
            | Self::Idle { .. }
            | Self::Share { .. }
            | Self::Pending { .. }
            | Self::Producer { .. } => None,
        }
    }

    fn key(&self, version: i16) -> Vec<u8> {
        let mut key = version.to_be_bytes().to_vec();
        put_string(&mut key, Some(self.name()));
        key
    }
}

fn members_value(group: &Membership, now_ms: i64) -> Vec<u8> {
    let mut out = VALUE_VERSION.to_be_bytes().to_vec();
    put_string(&mut out, Some(&group.protocol_type));
    out.put_i32(group.generation);
    for name in [&group.protocol, &group.leader] {
        put_string(&mut out, Some(name.as_str()).filter(|name| !name.is_empty()));
    }
    out.put_i64(now_ms);
    out.put_i32(group.members.len() as i32);
    for member in &group.members {
        let profile = &member.profile;
        for text in
            [Some(&member.id), profile.instance_id.as_ref(), Some(&profile.client_id), Some(&profile.client_host)]
        {
            put_string(&mut out, text.map(String::as_str));
        }
        out.put_i32(profile.rebalance_timeout.as_millis() as i32);
        out.put_i32(profile.session_timeout.as_millis() as i32);
        for bytes in [&profile.metadata(&group.protocol).cloned().unwrap_or_default(), &member.assignment] {
            out.put_i32(bytes.len() as i32);
            out.put_slice(bytes);
        }
    }
    out
}
