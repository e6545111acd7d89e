//! Opens the bucket for a node that belongs to it, and refuses any other before it has written anything.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use tiered_storage::{Bucket, Inspector, LastWriter, Series};
use tokio::time::sleep;
use uuid::Uuid;

use super::coordinator::{self, Binding, Coordinator, Revision};
use super::deployment::{BucketFindings, Cluster, Deployment, DeploymentMismatch, Step};
use crate::config::Config;

/// How many of a coordinator's addresses must fail, in turn, for it to count as down.
const ADDRESSES_TRIED: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How often a member makes sure that its cluster and its bucket still name each other.
const POLL: Duration = Duration::from_secs(2);

/// What a start with the node's file would do to the bucket's configuration.
#[derive(Clone, Copy, PartialEq)]
pub enum FileEffect {
    /// Nothing, or it would store the first version.
    Harmless,
    Replaces,
    ReplacesEverySource,
}

pub struct Admission {
    config: Config,
    pub(super) coordinator: Option<Coordinator>,
    pub bucket: Bucket,
    /// `None` for a node that was let in only to read.
    binding: Option<Binding>,
}

/// A node that asks to be let in.
struct Applicant<'a, F> {
    config: &'a Config,
    coordinator: Option<&'a Coordinator>,
    file_effect: F,
    /// `None` until the bucket's folder exists.
    inspector: Option<Inspector>,
    bucket: Option<Bucket>,
}

impl Admission {
    /// While the coordinator is down, a node that would change nothing is let in to read, and serves what is committed.
    /// `file_effect` is asked at each look at a bucket that has been used.
    pub async fn open(
        config: &Config,
        file_effect: impl AsyncFnMut(&Inspector) -> tiered_storage::Result<FileEffect>,
    ) -> anyhow::Result<Self> {
        let coordinator = config.cluster.as_ref().map(|it| Coordinator::new(it, config.node_id)).transpose()?;
        let mut applicant =
            Applicant { config, coordinator: coordinator.as_ref(), file_effect, inspector: None, bucket: None };
        let mut failures = 0;
        let binding = loop {
            match applicant.enter().await {
                Ok(binding) => break Some(binding),
                Err(error) if !applicant.is_outage(&error) => return Err(error),
                Err(_) if failures < ADDRESSES_TRIED - 1 => failures += 1,
                Err(_) if applicant.may_read().await? => break None,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        };
        let bucket = applicant.open().await?;
        drop(applicant);
        Ok(Self { config: config.clone(), coordinator, bucket, binding })
    }

    /// For a node that was let in only to read, this waits for the coordinator to answer.
    pub(super) async fn complete(&self) -> anyhow::Result<Binding> {
        if let Some(binding) = &self.binding {
            return Ok(binding.clone());
        }
        let mut applicant = Applicant {
            config: &self.config,
            coordinator: self.coordinator.as_ref(),
            // Or it would not have been let in.
            file_effect: async |_: &Inspector| tiered_storage::Result::Ok(FileEffect::Harmless),
            inspector: None,
            bucket: Some(self.bucket.clone()),
        };
        loop {
            match applicant.enter().await {
                Err(error) if applicant.is_outage(&error) || is_transient(&error) => sleep(RETRY_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    /// Ends when the node no longer belongs to the bucket.
    pub(super) async fn keep_checking(&self, coordinator: &Coordinator, own: &Binding) -> anyhow::Error {
        loop {
            sleep(POLL).await;
            match self.check(coordinator, own).await {
                Err(error) if !error.is::<coordinator::Error>() && !is_transient(&error) => return error,
                Ok(()) | Err(_) => {}
            }
        }
    }

    /// Gives the binding back to a coordinator that has lost it.
    async fn check(&self, coordinator: &Coordinator, own: &Binding) -> anyhow::Result<()> {
        let successor = self.bucket.versions(Series::Deployment).newer::<Deployment>(own.deployment).await?;
        ensure!(successor.is_none(), tiered_storage::Error::TakenOver);
        match coordinator.binding().await? {
            None => drop(coordinator.bind(own, None).await?),
            Some((bound, _)) => ensure!(bound == *own, DeploymentMismatch::OtherBucket(bound.location)),
        }
        Ok(())
    }
}

fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(tiered_storage::Error::is_retriable)
}

impl<F: AsyncFnMut(&Inspector) -> tiered_storage::Result<FileEffect>> Applicant<'_, F> {
    fn cluster(&self) -> Option<Cluster> {
        Some(Cluster { name: self.config.cluster.as_ref()?.name.clone(), coordinator: self.coordinator?.place() })
    }

    fn connect(&mut self) -> tiered_storage::Result<()> {
        if self.inspector.is_none() {
            self.inspector = Bucket::inspect(&self.config.storage.url, &self.config.storage.bucket_options())?;
        }
        Ok(())
    }

    /// The first step that writes.
    async fn open(&mut self) -> tiered_storage::Result<Bucket> {
        let storage = &self.config.storage;
        let bucket = match (self.bucket.take(), self.coordinator) {
            (Some(bucket), _) => bucket,
            (None, Some(_)) => Bucket::open_shared(&storage.url, storage.bucket_options()).await?,
            (None, None) => Bucket::open(&storage.url, storage.bucket_options()).await?,
        };
        // Its folder may be new.
        self.connect()?;
        Ok(self.bucket.insert(bucket).clone())
    }

    fn location(&self) -> String {
        self.inspector.as_ref().map(|inspector| inspector.location().to_owned()).unwrap_or_default()
    }

    async fn binding(&self) -> Result<Option<(Binding, Revision)>, coordinator::Error> {
        let Some(coordinator) = self.coordinator else { return Ok(None) };
        coordinator.binding().await
    }

    /// Whether the error is the coordinator's, which the state of the node's membership then shows.
    fn is_outage(&self, error: &anyhow::Error) -> bool {
        let (Some(coordinator), Some(error)) = (self.coordinator, error.downcast_ref()) else { return false };
        coordinator.note_unreachable(error);
        true
    }

    async fn may_read(&mut self) -> tiered_storage::Result<bool> {
        let (found, effect) = self.look().await?;
        let is_of_our_name = found.cluster().map(|it| &it.name) == self.config.cluster.as_ref().map(|it| &it.name);
        Ok((found.owner.is_none() || is_of_our_name) && effect == FileEffect::Harmless)
    }

    async fn look(&mut self) -> tiered_storage::Result<(BucketFindings, FileEffect)> {
        self.connect()?;
        let location = self.location();
        let bucket = match &self.inspector {
            Some(bucket) if !bucket.is_new().await? => bucket,
            _ => return Ok((BucketFindings { location, ..BucketFindings::default() }, FileEffect::Harmless)),
        };
        let (number, owner) = bucket.versions(Series::Deployment).newer(0).await?.unzip();
        let effect = (self.file_effect)(bucket).await?;
        let last_writer = last_writer(bucket).await?;
        let found = BucketFindings {
            binding: None,
            bucket: bucket.id().await?,
            location,
            number: number.unwrap_or(0),
            owner,
            last_writer: last_writer.filter(|writer| !writer.has_closed),
            is_folder: bucket.is_folder(),
            shares_no_source: effect == FileEffect::ReplacesEverySource,
        };
        Ok((found, effect))
    }

    /// Each turn after the first follows a write, by this node or by another that starts with it.
    async fn enter(&mut self) -> anyhow::Result<Binding> {
        let cluster = self.cluster();
        loop {
            let (binding, revision) = self.binding().await?.unzip();
            let found = BucketFindings { binding, ..self.look().await?.0 };
            let step = match found.step(cluster.as_ref(), self.config.storage.take_over.as_deref()) {
                Ok(step) => step,
                Err(_) if self.binding().await?.map(|(_, now)| now) != revision => continue,
                Err(mismatch) => return Err(refusal(&mismatch, &found, self.config)),
            };
            let bucket = self.open().await?;
            let (deployment, token) = match (&step, &found.owner) {
                (Step::Enter, Some(owner)) => (found.number, owner.token),
                (Step::Finish(token), _) => (found.number + 1, *token),
                _ => (found.number + 1, Uuid::new_v4()),
            };
            let own = Binding { bucket: bucket.id(), location: self.location(), deployment, token };
            if let Some(coordinator) = self.coordinator.filter(|_| step == Step::Begin)
                && !coordinator.bind(&own, revision).await?
            {
                continue;
            }
            let record = Deployment { cluster: cluster.clone(), token };
            if step == Step::Enter || bucket.versions(Series::Deployment).add(deployment, &record).await? {
                bucket.write_as(deployment);
                return Ok(own);
            }
        }
    }
}

/// A deployment leads every journal, so any would do. A damaged one must not keep the others from opening.
async fn last_writer(bucket: &Inspector) -> tiered_storage::Result<Option<LastWriter>> {
    for journal in bucket.journals().await? {
        match bucket.last_writer(&journal).await {
            Ok(None) => {}
            Err(error) if error.is_damage() => {}
            found => return found,
        }
    }
    Ok(None)
}

fn refusal(mismatch: &DeploymentMismatch, found: &BucketFindings, config: &Config) -> anyhow::Error {
    let (remedy, moving) = match mismatch {
        DeploymentMismatch::OtherBucket(_) => {
            ("Correct `storage.url`, or `cluster.name`", "To move the cluster here, stop its nodes")
        }
        _ => (
            "Give this node another `storage.url`, or the same `cluster` as the others",
            "To move the bucket here, stop all that use it",
        ),
    };
    let url = &config.storage.url;
    let code = found.code();
    anyhow!(
        "cannot use {url}: {mismatch}. {remedy}. {moving}, and start with --take-over {code} (`storage.take_over` in a file)"
    )
}
