//! The checkpoint keys of the journal of produced topics. Their names and fields are part of the stored format.
//!
//! | Key | Value, in JSON |
//! |---|---|
//! | `settings/<topic>` | The settings that a client gave |
//! | `producer/<topic id>/<partition>/<producer id>` | An idempotent producer's last batches |
//! | `transaction/<topic id>/<partition>/<transactional id>` | The transaction that is open there |

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use ids::Offset;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tiered_storage::Journal;
use uuid::Uuid;
use wire::{Sequences, Settings, Transaction};

const VERSION: u32 = 1;
const SETTINGS: &str = "settings/";
const PRODUCER: &str = "producer/";
const TRANSACTION: &str = "transaction/";

pub type Keys = BTreeMap<String, Bytes>;

pub fn settings_key(topic: &str) -> String {
    format!("{SETTINGS}{topic}")
}

/// A topic's id, a partition's number, and a producer's id.
pub type ProducerKey = (Uuid, u32, i64);

pub fn producer_key((topic, partition, producer): &ProducerKey) -> String {
    format!("{PRODUCER}{}/{partition}/{producer}", topic.simple())
}

fn parse_producer_key(key: &str) -> Option<ProducerKey> {
    let (topic, rest) = key.strip_prefix(PRODUCER)?.split_once('/')?;
    let (partition, producer) = rest.split_once('/')?;
    Some((topic.parse().ok()?, partition.parse().ok()?, producer.parse().ok()?))
}

/// A transaction that has records in one partition, and no marker after them.
#[derive(Clone, Serialize, Deserialize)]
pub struct OpenPartition {
    pub transaction: Transaction,
    pub topic: Arc<str>,
    pub topic_id: Uuid,
    pub partition: u32,
    pub first: Offset,
}

impl OpenPartition {
    pub fn key(&self) -> String {
        format!("{TRANSACTION}{}/{}/{}", self.topic_id.simple(), self.partition, self.transaction.transactional_id)
    }

    pub fn encode(&self) -> Bytes {
        json!({ "version": VERSION, "open": self }).to_string().into()
    }
}

pub fn open_partitions(keys: &Keys) -> impl Iterator<Item = anyhow::Result<OpenPartition>> {
    #[derive(Deserialize)]
    struct Stored {
        open: OpenPartition,
    }
    keys.iter()
        .filter(|(key, _)| key.starts_with(TRANSACTION))
        .map(|(key, value)| decode(key, value).map(|Stored { open }| open))
}

pub fn encode_settings(settings: &Settings) -> Bytes {
    json!({ "version": VERSION, "given": settings.given }).to_string().into()
}

pub fn encode_producer(Sequences { epoch, batches }: &Sequences, written_ms: u64) -> Bytes {
    json!({ "version": VERSION, "epoch": epoch, "batches": batches, "written_ms": written_ms }).to_string().into()
}

/// Each topic's name with its settings.
pub fn settings(keys: &Keys) -> impl Iterator<Item = anyhow::Result<(String, Settings)>> {
    keys.iter().filter_map(|(key, value)| {
        let topic = key.strip_prefix(SETTINGS)?.to_owned();
        Some(decode_settings(key, value).map(|settings| (topic, settings)))
    })
}

/// As of the journal's last commit.
pub fn settings_of(journal: &Journal, topic: &str) -> Option<Settings> {
    let key = settings_key(topic);
    decode_settings(&key, &journal.committed_state(&key)?).ok()
}

fn decode_settings(key: &str, value: &[u8]) -> anyhow::Result<Settings> {
    #[derive(Deserialize)]
    struct Stored {
        given: BTreeMap<String, String>,
    }
    decode(key, value).map(|Stored { given }| Settings::of(given))
}

/// Each producer's key with its batches and the time of the last.
pub fn producers(keys: &Keys) -> impl Iterator<Item = anyhow::Result<(ProducerKey, Sequences, u64)>> {
    #[derive(Deserialize)]
    struct Stored {
        epoch: i16,
        batches: Vec<(i32, i32, Offset)>,
        written_ms: u64,
    }
    keys.iter().filter_map(|(key, value)| Some((parse_producer_key(key)?, key, value))).map(|(producer, key, value)| {
        let Stored { epoch, batches, written_ms } = decode(key, value)?;
        Ok((producer, Sequences { epoch, batches }, written_ms))
    })
}

fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> anyhow::Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = || format!("{key} of the produced topics is damaged");
    let Versioned { version } = serde_json::from_slice(value).with_context(damaged)?;
    ensure!(version <= VERSION, "{key} of the produced topics was stored by a later release of logweir; upgrade");
    serde_json::from_slice(value).with_context(damaged)
}
