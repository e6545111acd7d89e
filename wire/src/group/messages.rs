//! What members ask of a group, and its answers, free of protocol versions.

use std::collections::HashMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::sync::oneshot;

use super::member::MemberProfile;

/// Who a request claims to come from.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub generation: i32,
}

impl<'a> Caller<'a> {
    pub fn new(member_id: &'a str, instance_id: Option<&'a str>, generation: i32) -> Self {
        Self { member_id, instance_id, generation }
    }
}

pub(crate) struct Join {
    /// Empty for a newcomer, and for a static member that has restarted.
    pub member_id: String,
    /// The id to give the member if it needs one.
    pub fresh_id: String,
    pub protocol_type: String,
    /// The client can join again with the id that it is given, so a retried join need not leave a ghost behind.
    pub must_confirm_id: bool,
    /// The client can lead without assigning.
    pub can_skip_assignment: bool,
    /// If it is a consumer, its user may describe all that it follows. That matters only where the broker assigns.
    pub sees_its_topics: bool,
    pub profile: MemberProfile,
}

#[derive(Debug)]
pub(crate) struct Joined {
    pub generation: i32,
    pub protocol: String,
    pub leader: String,
    pub member_id: String,
    pub skips_assignment: bool,
    /// Only for the leader.
    pub members: Vec<JoinedMember>,
}

#[derive(Debug)]
pub(crate) struct JoinedMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub metadata: Bytes,
}

#[derive(Debug)]
pub(crate) struct JoinError {
    pub error: ResponseError,
    /// The id to join again with.
    pub assigned_id: Option<String>,
}

impl From<ResponseError> for JoinError {
    fn from(error: ResponseError) -> Self {
        Self { error, assigned_id: None }
    }
}

pub(crate) struct Sync<'a> {
    pub caller: Caller<'a>,
    pub protocol_type: Option<&'a str>,
    pub protocol: Option<&'a str>,
    /// By member id. Only the leader's count.
    pub assignments: HashMap<&'a str, &'a [u8]>,
}

#[derive(Debug)]
pub(crate) struct Synced {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}

pub(super) type JoinReply = oneshot::Sender<Result<Joined, JoinError>>;
pub(super) type SyncReply = oneshot::Sender<Result<Synced, ResponseError>>;

/// Sends a reply. A client that has gone is dealt with by its session's timeout.
pub(super) fn reply<T>(to: oneshot::Sender<T>, answer: T) {
    let _ = to.send(answer);
}
