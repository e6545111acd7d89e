//! The stored form of a member that speaks the classic protocol. It changes only by gaining a version.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use wire::{MemberProfile, Protocol, SavedMember};

/// Bytes are in base64.
#[derive(Serialize, Deserialize)]
pub struct StoredMember {
    id: String,
    instance_id: Option<String>,
    client_id: String,
    client_host: String,
    session_timeout_ms: u32,
    rebalance_timeout_ms: u32,
    /// Each protocol's name and metadata.
    protocols: Vec<(String, String)>,
    assignment: String,
}

pub fn store_member(SavedMember { id, profile, assignment }: SavedMember) -> anyhow::Result<StoredMember> {
    let protocols = profile.protocols.iter().map(|each| (each.name.clone(), BASE64_STANDARD.encode(&each.metadata)));
    Ok(StoredMember {
        id,
        instance_id: profile.instance_id.clone(),
        client_id: profile.client_id.clone(),
        client_host: profile.client_host.clone(),
        session_timeout_ms: profile.session_timeout.as_millis().try_into()?,
        rebalance_timeout_ms: profile.rebalance_timeout.as_millis().try_into()?,
        protocols: protocols.collect(),
        assignment: BASE64_STANDARD.encode(assignment),
    })
}

pub fn load_member(stored: StoredMember) -> anyhow::Result<SavedMember> {
    let load_protocol = |(name, metadata)| Ok(Protocol { name, metadata: BASE64_STANDARD.decode(metadata)?.into() });
    let profile = MemberProfile {
        instance_id: stored.instance_id,
        client_id: stored.client_id,
        client_host: stored.client_host,
        session_timeout: Duration::from_millis(stored.session_timeout_ms.into()),
        rebalance_timeout: Duration::from_millis(stored.rebalance_timeout_ms.into()),
        protocols: stored.protocols.into_iter().map(load_protocol).collect::<anyhow::Result<_>>()?,
    };
    let assignment = BASE64_STANDARD.decode(stored.assignment)?.into();
    Ok(SavedMember { id: stored.id, profile: Arc::new(profile), assignment })
}
