//! Whether a node belongs to its bucket. A deployment is one single node, or one cluster.
//!
//! The bucket names its deployment in a series of records, and a cluster's coordinator names the bucket and that record.
//! A node is let in where the two agree with it and with each other. The coordinator is written first, so any node of
//! the cluster can finish what another began.

use serde::{Deserialize, Serialize};
use tiered_storage::LastWriter;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::coordinator::Binding;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Deployment {
    /// `None` for a single node.
    pub cluster: Option<Cluster>,
    pub token: Uuid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Cluster {
    pub name: String,
    pub coordinator: String,
}

/// What a node that starts finds.
#[derive(Clone, Default)]
pub(super) struct BucketFindings {
    pub binding: Option<Binding>,
    pub bucket: Option<Uuid>,
    pub location: String,
    /// That of `owner`, or 0. A bucket of format 1 has none.
    pub number: u64,
    pub owner: Option<Deployment>,
    /// Unless it has closed its journals.
    pub last_writer: Option<LastWriter>,
    /// A folder's lock keeps a single node apart from any other that runs.
    pub is_folder: bool,
    /// The node's file would replace every source that the bucket has.
    pub shares_no_source: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// The bucket is this deployment's.
    Enter,
    /// The coordinator names a record that the bucket lacks yet.
    Finish(Uuid),
    /// The bucket is nobody's, or is taken over.
    Begin,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum DeploymentMismatch {
    #[error("the bucket belongs to the cluster `{}`, which uses {}", .0.name, .0.coordinator)]
    OtherCluster(Cluster),
    #[error("the bucket belongs to a cluster that may still be running")]
    RunningCluster,
    #[error("the bucket belongs to a single node")]
    SingleNode,
    #[error("the bucket belongs to a node that may still be running, and has none of this node's sources")]
    RunningNode,
    #[error("this node's cluster has the bucket {0}, and this is another, or one that was emptied or copied")]
    OtherBucket(String),
}

impl BucketFindings {
    /// `own` is the node's cluster, and `code` what its operator gave to take the bucket over.
    pub fn step(&self, own: Option<&Cluster>, code: Option<&str>) -> Result<Step, DeploymentMismatch> {
        let step = own.map_or_else(|| self.step_alone(), |own| self.step_in(own));
        let is_meant = code.is_some_and(|code| code.trim().eq_ignore_ascii_case(&self.code()));
        step.or_else(|mismatch| if is_meant { Ok(Step::Begin) } else { Err(mismatch) })
    }

    /// It is void once the bucket or the cluster has moved, so one that is left in a file takes nothing again. It begins
    /// with a letter, so that no YAML tool makes a number of it.
    pub fn code(&self) -> String {
        let owner = self.owner.as_ref().map(|it| it.token);
        let bound = self.binding.as_ref().map(|it| it.token);
        let tokens = [owner, bound].map(Option::unwrap_or_default);
        format!("t{:08x}", xxh3_64(format!("{} {} {}", tokens[0], tokens[1], self.location).as_bytes()) as u32)
    }

    pub fn cluster(&self) -> Option<&Cluster> {
        self.owner.as_ref()?.cluster.as_ref()
    }

    fn step_alone(&self) -> Result<Step, DeploymentMismatch> {
        match (self.cluster(), self.last_writer.filter(|_| !self.is_folder)) {
            (Some(cluster), _) => Err(DeploymentMismatch::OtherCluster(cluster.clone())),
            (None, Some(writer)) if writer.is_clustered && self.owner.is_none() => {
                Err(DeploymentMismatch::RunningCluster)
            }
            (None, Some(_)) if self.shares_no_source => Err(DeploymentMismatch::RunningNode),
            _ => Ok(if self.owner.is_some() { Step::Enter } else { Step::Begin }),
        }
    }

    fn step_in(&self, own: &Cluster) -> Result<Step, DeploymentMismatch> {
        let mismatch =
            || self.cluster().cloned().map_or(DeploymentMismatch::SingleNode, DeploymentMismatch::OtherCluster);
        match (&self.binding, &self.owner) {
            (Some(bound), _) if Some(bound.bucket) != self.bucket || bound.location != self.location => {
                Err(DeploymentMismatch::OtherBucket(bound.location.clone()))
            }
            (Some(bound), _) if bound.deployment == self.number + 1 => Ok(Step::Finish(bound.token)),
            (Some(bound), Some(owner)) if bound.token == owner.token => Ok(Step::Enter),
            (None, None) if self.is_folder || self.last_writer.is_none_or(|writer| writer.is_clustered) => {
                Ok(Step::Begin)
            }
            // The coordinator has lost its data while the cluster was stopped.
            (None, Some(_)) if self.cluster() == Some(own) && self.last_writer.is_none() => Ok(Step::Begin),
            _ => Err(mismatch()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster(coordinator: &str) -> Cluster {
        Cluster { name: "logweir".into(), coordinator: coordinator.into() }
    }

    fn running_cluster() -> BucketFindings {
        let (bucket, token, location) = (Uuid::from_u128(1), Uuid::from_u128(2), "s3://changes/prod".to_owned());
        BucketFindings {
            binding: Some(Binding { bucket, location: location.clone(), deployment: 1, token }),
            bucket: Some(bucket),
            location,
            number: 1,
            owner: Some(Deployment { cluster: Some(cluster("here")), token }),
            last_writer: Some(LastWriter { is_clustered: true, has_closed: false }),
            ..BucketFindings::default()
        }
    }

    #[test]
    fn a_cluster_lets_in_its_own_nodes_and_finishes_what_one_began() {
        let (found, own) = (running_cluster(), cluster("here by another address"));
        assert_eq!(found.step(Some(&own), None), Ok(Step::Enter));
        let begun = BucketFindings { number: 0, owner: None, ..found.clone() };
        assert_eq!(begun.step(Some(&own), None), Ok(Step::Finish(Uuid::from_u128(2))));
        let copy = BucketFindings { location: "s3://changes/copy".into(), ..found };
        assert!(matches!(copy.step(Some(&own), None), Err(DeploymentMismatch::OtherBucket(_))));
    }

    #[test]
    fn an_empty_coordinator_is_the_same_only_at_the_same_address_and_after_a_stop() {
        let running = BucketFindings { binding: None, ..running_cluster() };
        let stopped = BucketFindings { last_writer: None, ..running.clone() };
        assert_eq!(stopped.step(Some(&cluster("here")), None), Ok(Step::Begin));
        for (found, own) in [(&running, Some(cluster("here"))), (&stopped, Some(cluster("there"))), (&stopped, None)] {
            assert_eq!(found.step(own.as_ref(), None), Err(DeploymentMismatch::OtherCluster(cluster("here"))));
            assert_eq!(found.step(own.as_ref(), Some(&found.code().to_uppercase())), Ok(Step::Begin));
        }
    }

    #[test]
    fn a_bucket_of_format_1_is_refused_only_to_the_other_kind_while_its_writer_may_run() {
        for (is_clustered, own) in [(true, None), (false, Some(cluster("here")))] {
            let found = |is_clustered| BucketFindings {
                last_writer: Some(LastWriter { is_clustered, has_closed: false }),
                ..BucketFindings::default()
            };
            assert!(found(is_clustered).step(own.as_ref(), None).is_err());
            assert_eq!(found(!is_clustered).step(own.as_ref(), None), Ok(Step::Begin));
            assert_eq!(BucketFindings::default().step(own.as_ref(), None), Ok(Step::Begin));
        }
    }
}
