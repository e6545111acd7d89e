//! One member of a group.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::consumer::classic_layout::read_subscription;
use super::messages::{JoinReply, SyncReply, reply};

/// What an entry of any kind costs in memory beyond its text.
pub(super) const ENTRY_BYTES: usize = 256;

/// What a member says of itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberProfile {
    /// Set for a static member.
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// In order of preference.
    pub protocols: Vec<Protocol>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

impl MemberProfile {
    pub(crate) fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|offered| offered.name == protocol).map(|offered| &offered.metadata)
    }

    /// The topics in a consumer's metadata, which lead it in every version.
    pub(crate) fn subscription(&self, protocol: &str) -> Option<BTreeSet<String>> {
        Some(read_subscription(self.metadata(protocol)?.clone())?.0)
    }

    pub(super) fn size_bytes(&self) -> usize {
        let protocols = self.protocols.iter().map(|each| ENTRY_BYTES + each.name.len() + each.metadata.len());
        let instance_id = self.instance_id.as_ref().map_or(0, String::len);
        2 * ENTRY_BYTES + 2 * instance_id + self.client_id.len() + protocols.sum::<usize>()
    }
}

pub(super) struct Member {
    pub profile: Arc<MemberProfile>,
    pub assignment: Bytes,
    pub heard_at: Instant,
    pub awaited_join: Option<JoinReply>,
    pub awaited_sync: Option<SyncReply>,
}

impl Member {
    pub fn new(profile: Arc<MemberProfile>, assignment: Bytes, now: Instant) -> Self {
        Self { profile, assignment, heard_at: now, awaited_join: None, awaited_sync: None }
    }

    /// A member sends no heartbeat while it waits for an answer.
    pub fn is_expired(&self, now: Instant) -> bool {
        let is_waiting = self.awaited_join.is_some() || self.awaited_sync.is_some();
        !is_waiting && now.duration_since(self.heard_at) >= self.profile.session_timeout
    }

    /// Answers whatever the member is waiting for.
    pub fn interrupt(&mut self, error: ResponseError) {
        if let Some(join) = self.awaited_join.take() {
            reply(join, Err(error.into()));
        }
        if let Some(sync) = self.awaited_sync.take() {
            reply(sync, Err(error));
        }
    }
}
