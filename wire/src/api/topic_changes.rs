//! What the APIs that change topics have in common. A request's changes share one commit.

use std::collections::BTreeSet;
use std::time::Duration;

use ids::NodeId;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use tokio::time::{Instant, timeout_at};

use super::Request;
use crate::broker::Broker;
use crate::clock;
use crate::produce::{Commits, Mode, TopicChange, TopicError};

/// The wait of a request that states none.
const WAIT: Duration = Duration::from_secs(30);

pub(super) fn deadline(timeout_ms: i32) -> Instant {
    clock::now() + if timeout_ms > 0 { Duration::from_millis(timeout_ms as u64) } else { WAIT }
}

impl Request {
    /// Makes a change, and logs who did.
    pub(super) async fn change_topic(
        &self,
        broker: &Broker,
        name: &str,
        change: TopicChange,
        mode: Mode,
        commits: &mut Commits,
    ) -> Result<(), TopicError> {
        let what = match &change {
            TopicChange::Create { partitions, .. } => {
                format!("created the topic {name:?} with {partitions} partitions")
            }
            TopicChange::Delete => format!("deleted the topic {name:?}"),
            TopicChange::Grow { partitions } => format!("grew the topic {name:?} to {partitions} partitions"),
            TopicChange::Trim { partition, start } => {
                format!("deleted the records before {start} in partition {partition} of {name:?}")
            }
            TopicChange::Configure(_) => format!("changed the settings of the topic {name:?}"),
        };
        broker.topics.change(name, change, mode, commits).await?;
        if mode == Mode::Apply {
            self.principal.log_change(format_args!("{what}"));
        }
        Ok(())
    }
}

/// After a timeout the commit may still happen, as in Kafka.
pub(super) async fn committed_by(commits: Commits, deadline: Instant) -> Result<(), TopicError> {
    let late = || TopicError::new(ResponseError::RequestTimedOut, "The broker's storage has not committed in time.");
    timeout_at(deadline, commits.done()).await.unwrap_or_else(|_| Err(late()))
}

/// Waits until the changes that were accepted are committed, and refuses them if they are not.
pub(super) async fn commit<T>(commits: Commits, timeout_ms: i32, outcomes: &mut [Result<T, TopicError>]) {
    if let Err(refusal) = committed_by(commits, deadline(timeout_ms)).await {
        outcomes.iter_mut().filter(|outcome| outcome.is_ok()).for_each(|outcome| *outcome = Err(refusal.clone()));
    }
}

/// Checks that each partition is placed on brokers that exist. Where it is led does not depend on that.
pub(super) fn check_placement<'a>(
    broker: &Broker,
    mut replicas: impl Iterator<Item = &'a Vec<BrokerId>>,
) -> Result<(), TopicError> {
    let members = broker.cluster.as_ref().map(|cluster| cluster.brokers()).unwrap_or_default();
    let ids: BTreeSet<_> = members.iter().map(|member| member.id).chain([broker.node.id]).collect();
    let is_valid = |replicas: &Vec<BrokerId>| {
        let known: BTreeSet<_> = replicas.iter().filter(|id| ids.contains(&NodeId(id.0))).collect();
        !known.is_empty() && known.len() == replicas.len()
    };
    if replicas.all(is_valid) {
        return Ok(());
    }
    Err(TopicError::new(
        ResponseError::InvalidReplicaAssignment,
        format!("Name each of the brokers {ids:?} at most once."),
    ))
}
