//! What etcd and Kubernetes must each provide, and the records that both keep.

use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use ids::NodeId;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Member;

const FORMAT: u32 = 1;

/// Whatever failed may yet have taken effect. Every error is worth a retry, since an operator can fix its cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this node is not a member of the cluster at present")]
    NotJoined,
    #[error("the coordinator at {address} does not answer: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("the coordinator refuses: {0}")]
    Refused(String),
    #[error("the coordinator's answer is not understood ({0}); check `cluster.coordinator`")]
    Malformed(String),
    #[error("the coordinator's credentials cannot be read: {0:#}")]
    Credentials(anyhow::Error),
}

impl From<serde_json::Error> for Error {
    /// The error's own text can quote a member's token.
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(format!("not the expected JSON at line {}, column {}", error.line(), error.column()))
    }
}

/// One unbroken membership of one node. It is also the id of etcd's lease, so it is positive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Session(pub i64);

/// Rises with every write to the coordinator.
pub type Revision = u64;

/// What is stored, as JSON, for a member or a lease.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    format: u32,
    pub node_id: NodeId,
    pub session: Session,
    pub lease_seconds: u32,
    #[serde(flatten)]
    pub subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Subject {
    Member(Member),
    Lease(String),
}

impl Record {
    pub fn new(node_id: NodeId, session: Session, lease: Duration, subject: Subject) -> Self {
        let lease_seconds = lease.as_secs().try_into().unwrap_or(u32::MAX);
        Self { format: FORMAT, node_id, session, lease_seconds, subject }
    }

    pub fn decode(key: &str, json: &[u8]) -> Result<Self, Error> {
        let record = serde_json::from_slice(json).ok().filter(|record: &Self| record.format == FORMAT);
        record.ok_or_else(|| Error::Refused(format!("{key} is not of this version of logweir; upgrade, or delete it")))
    }

    pub fn lease(&self) -> Duration {
        Duration::from_secs(self.lease_seconds.into())
    }
}

/// The bucket of a cluster. Unlike a [`Record`], it outlasts every session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub bucket: Uuid,
    pub location: String,
    /// The number and the token of the bucket's record of this deployment.
    pub deployment: u64,
    pub token: Uuid,
}

pub(super) struct Change {
    pub key: String,
    pub revision: Revision,
    /// `None` if the key is gone, or holds something else.
    pub record: Option<Record>,
}

#[async_trait]
pub(super) trait Backend: Send + Sync {
    /// One that no node has had.
    fn new_session(&self) -> Session {
        Session(rand::random_range(1..=i64::MAX))
    }

    /// Begins the member's session, or returns the member that has its node id.
    async fn join(&self, member: &Record) -> Result<Option<Record>, Error>;

    /// Extends the session and stores the record. False if the session has ended.
    async fn renew(&self, member: &Record) -> Result<bool, Error>;

    async fn leave(&self, member: &Record) -> Result<(), Error>;

    /// Stores the record, unless another session that has not ended holds the name. It writes even if this session
    /// holds it, so that an earlier `remove` that is still on its way finds another revision.
    async fn acquire(&self, name: &str, record: &Record) -> Result<Option<Revision>, Error>;

    /// Does nothing if the key has been written since `revision`.
    async fn remove(&self, key: &str, revision: Revision) -> Result<(), Error>;

    /// Every record of the cluster, as of one revision.
    async fn list(&self) -> Result<(Vec<Change>, Revision), Error>;

    /// The changes after a revision, in order. The stream may end at any time.
    async fn watch(&self, after: Revision) -> Result<BoxStream<'static, Result<Vec<Change>, Error>>, Error>;

    async fn binding(&self) -> Result<Option<(Binding, Revision)>, Error>;

    /// False if the binding has been written since `over`, or exists although that is `None`.
    async fn bind(&self, binding: &Binding, over: Option<Revision>) -> Result<bool, Error>;

    /// Where the cluster's records are, for people.
    fn place(&self) -> String;

    /// If not, each renewal is a write, and the nodes remove a member whose record stays unchanged for its lease.
    fn expires_sessions(&self) -> bool;
}
