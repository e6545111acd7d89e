//! The checkpoint keys of the journal of produced topics. Their names and fields are part of the stored format.
//!
//! | Key | Value, in JSON |
//! |---|---|
//! | `settings/<topic>` | The settings that a client gave |
//! | `producer/<topic id>/<partition>/<producer id>` | An idempotent producer's last batches |

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use bytes::Bytes;
use ids::Offset;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tiered_storage::Journal;
use uuid::Uuid;
use wire::{Sequences, Settings};

const VERSION: u32 = 1;
const SETTINGS: &str = "settings/";
const PRODUCER: &str = "producer/";

pub type Keys = BTreeMap<String, Bytes>;

pub fn settings_key(topic: &str) -> String {
    format!("{SETTINGS}{topic}")
}

pub fn producer_key(topic: Uuid, partition: u32, producer: i64) -> String {
    format!("{PRODUCER}{}/{partition}/{producer}", topic.simple())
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
    decode(key, value).map(|Stored { given }| Settings { given, is_read_only: false })
}

/// Each producer's key with its batches and the time of the last.
pub fn producers(keys: &Keys) -> impl Iterator<Item = anyhow::Result<(String, Sequences, u64)>> {
    #[derive(Deserialize)]
    struct Stored {
        epoch: i16,
        batches: Vec<(i32, i32, Offset)>,
        written_ms: u64,
    }
    keys.iter().filter(|(key, _)| key.starts_with(PRODUCER)).map(|(key, value)| {
        let Stored { epoch, batches, written_ms } = decode(key, value)?;
        Ok((key.clone(), Sequences { epoch, batches }, written_ms))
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
