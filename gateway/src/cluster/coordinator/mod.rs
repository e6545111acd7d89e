//! Membership and leases, from etcd or Kubernetes.
//!
//! **Invariant.** Before a [`Lease`]'s deadline, no other node holds its name.
//!
//! A node renews one session, however many leases it holds. A lease names a session, and can be taken from it only once
//! that session has ended, which is for good. A session ends when its node leaves, or a whole `cluster.lease` after the
//! last renewal *arrived*, as timed by etcd or by another node. The deadline is somewhat less than that after the last
//! confirmed renewal was *sent*. So clocks must run at nearly the same rate, and need not agree on the time.

mod backend;
mod etcd;
mod http;
mod kubernetes;
mod state;
mod tasks;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ids::NodeId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::backend::{Backend, Record, Session, Subject};
pub use self::backend::{Binding, Error, Revision};
use self::state::State;
use crate::config::{ClusterConfig, CoordinatorConfig};

const REQUEST_TIME_MAX: Duration = Duration::from_secs(10);

/// What a node tells the others about itself.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub node_id: NodeId,
    /// As advertised to Kafka clients, in the order of the configuration.
    pub listeners: Vec<(String, u16)>,
    pub admin: String,
    pub peer: String,
    pub rack: Option<String>,
    pub is_draining: bool,
    /// The journals that it should lead unless it is draining.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub pinned: BTreeSet<String>,
    /// Known only to those who can read the coordinator, and new in each process.
    pub token: String,
}

impl Member {
    pub fn new_token() -> String {
        format!("{:032x}", rand::random::<u128>())
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").field("node_id", &self.node_id).field("peer", &self.peer).finish_non_exhaustive()
    }
}

/// The cluster as last read from the coordinator.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roster {
    pub members: BTreeMap<NodeId, Member>,
    /// The member that holds each lease.
    pub holders: BTreeMap<String, NodeId>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum MembershipState {
    #[error("joining the cluster")]
    Joining,
    #[error("a member of the cluster")]
    Joined,
    #[error("{0}")]
    Unreachable(String),
    #[error("a running node of this cluster has the same id; give each its own with `node_id` or --node-id")]
    IdInUse,
}

/// This node's membership. It is kept up in the background until [`Self::leave`], or until the last clone is dropped.
#[derive(Clone)]
pub struct Coordinator {
    shared: Arc<Shared>,
    _stop_on_drop: Arc<DropGuard>,
}

struct Shared {
    backend: Box<dyn Backend>,
    node_id: NodeId,
    lease: Duration,
    member: watch::Sender<Member>,
    membership: watch::Sender<MembershipState>,
    roster: watch::Sender<Arc<Roster>>,
    state: Mutex<State>,
    /// There may be something to remove from the coordinator.
    untidy: Notify,
    stop: CancellationToken,
}

impl Shared {
    fn record(&self, session: Session, subject: Subject) -> Record {
        Record::new(self.node_id, session, self.lease, subject)
    }

    fn member_record(&self, session: Session) -> Record {
        self.record(session, Subject::Member(self.member.borrow().clone()))
    }
}

impl Coordinator {
    /// Nothing is sent yet.
    pub fn new(config: &ClusterConfig, node_id: NodeId) -> anyhow::Result<Self> {
        // Two fit into the time that a node counts on: one slow renewal after another, or one that gets no answer and
        // one at another address.
        let timeout = config.lease.mul_f64(tasks::TRUSTED_SHARE / 2.0).min(REQUEST_TIME_MAX);
        let backend: Box<dyn Backend> = match &config.coordinator {
            CoordinatorConfig::Etcd(etcd) => Box::new(etcd::Etcd::new(etcd, &config.name, timeout)?),
            CoordinatorConfig::Kubernetes(api) => Box::new(kubernetes::Kubernetes::new(api, &config.name, timeout)?),
        };
        Ok(Self::with_backend(backend, config.lease, node_id))
    }

    fn with_backend(backend: Box<dyn Backend>, lease: Duration, node_id: NodeId) -> Self {
        let shared = Arc::new(Shared {
            backend,
            node_id,
            lease,
            member: watch::Sender::new(Member { node_id, ..Member::default() }),
            membership: watch::Sender::new(MembershipState::Joining),
            roster: watch::Sender::default(),
            state: Mutex::default(),
            untidy: Notify::new(),
            stop: CancellationToken::new(),
        });
        Self { _stop_on_drop: Arc::new(shared.stop.clone().drop_guard()), shared }
    }

    /// Becomes a member in the background. Call it once.
    pub fn join(&self) {
        tokio::spawn(self.shared.stop.clone().run_until_cancelled_owned(tasks::run(self.shared.clone())));
    }

    pub fn place(&self) -> String {
        self.shared.backend.place()
    }

    pub async fn binding(&self) -> Result<Option<(Binding, Revision)>, Error> {
        self.shared.backend.binding().await
    }

    /// False if the binding is no longer as it was read.
    pub async fn bind(&self, binding: &Binding, over: Option<Revision>) -> Result<bool, Error> {
        self.shared.backend.bind(binding, over).await
    }

    /// Shows why a node cannot join yet.
    pub fn note_unreachable(&self, error: &Error) {
        let state = MembershipState::Unreachable(error.to_string());
        // An outage is logged once, and the address that answers with a refusal may not be the first.
        if matches!(error, Error::Refused(_)) && *self.shared.membership.borrow() != state {
            self.shared.membership.send_replace(MembershipState::Joining);
        }
        tasks::set_membership(&self.shared, state);
    }

    /// Empty until it is first read, and unchanged while the coordinator is down.
    pub fn roster(&self) -> watch::Receiver<Arc<Roster>> {
        self.shared.roster.subscribe()
    }

    pub fn membership(&self) -> watch::Receiver<MembershipState> {
        self.shared.membership.subscribe()
    }

    /// The change is published in the background.
    pub fn update(&self, change: impl FnOnce(&mut Member)) {
        self.shared.member.send_if_modified(|member| {
            let before = member.clone();
            change(member);
            *member != before
        });
    }

    /// `None` if a member holds the lease, be it this one.
    pub async fn acquire(&self, name: &str) -> Result<Option<Lease>, Error> {
        let Some((session, deadline)) = self.shared.state.lock().claim(name)? else { return Ok(None) };
        // Made first, so that whatever a failed or abandoned request has done is undone.
        let lease = Lease { shared: self.shared.clone(), name: name.to_owned(), session, deadline };
        let record = self.shared.record(session, Subject::Lease(name.to_owned()));
        let Some(revision) = self.shared.backend.acquire(name, &record).await? else { return Ok(None) };
        self.shared.state.lock().confirm(name, session, revision)?;
        Ok(Some(lease))
    }

    /// Gives up the membership and every lease at once. If the coordinator does not answer, they expire.
    pub async fn leave(&self) {
        self.shared.stop.cancel();
        let Some(session) = self.shared.state.lock().end_session() else { return };
        if let Err(error) = self.shared.backend.leave(&self.shared.member_record(session)).await {
            tracing::warn!("the other nodes must wait for this one's lease to expire: {error}");
        }
    }
}

/// The sole hold on a name. Dropping it releases it.
pub struct Lease {
    shared: Arc<Shared>,
    name: String,
    session: Session,
    deadline: watch::Receiver<Instant>,
}

impl Lease {
    /// It may pass and then move on again, if nobody took over meanwhile. Once the lease is lost or dropped, it lies in
    /// the past and the channel is closed.
    pub fn deadline(&self) -> watch::Receiver<Instant> {
        self.deadline.clone()
    }

    /// Returns when the lease is gone for good.
    pub async fn lost(&self) {
        let mut deadline = self.deadline();
        while deadline.changed().await.is_ok() {}
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shared.state.lock().unclaim(&self.name, self.session);
        self.shared.untidy.notify_one();
    }
}
