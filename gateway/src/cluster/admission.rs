//! Opens the bucket for a node that belongs to it, and refuses any other before it has written anything.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use tiered_storage::{Bucket, Inspector, Series};
use tokio::time::sleep;
use uuid::Uuid;

use super::coordinator::{self, Binding, Coordinator};
use super::deployment::{Cluster, Deployment, Findings, Step, Stranger};
use super::names::Name;
use crate::config::Config;
use crate::reload::{FileEffect, file_effect};

/// How many of a coordinator's addresses must fail, in turn, for it to count as down.
const ADDRESSES_TRIED: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How often a member makes sure that its cluster and its bucket still name each other.
const POLL: Duration = Duration::from_secs(2);

pub struct Admission {
    config: Config,
    pub(super) coordinator: Option<Coordinator>,
    pub bucket: Bucket,
    /// `None` for a node that was let in only to read.
    binding: Option<Binding>,
}

/// A node that asks to be let in.
struct Applicant<'a> {
    config: &'a Config,
    coordinator: Option<&'a Coordinator>,
    bucket: Option<Bucket>,
}

impl Admission {
    /// While the coordinator is down, a node that would change nothing is let in to read, and serves what is committed.
    pub async fn open(config: &Config) -> anyhow::Result<Self> {
        let coordinator = config.cluster.as_ref().map(|it| Coordinator::new(it, config.node_id)).transpose()?;
        let mut applicant = Applicant { config, coordinator: coordinator.as_ref(), bucket: None };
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
        Ok(Self { config: config.clone(), coordinator, bucket, binding })
    }

    pub(super) fn is_complete(&self) -> bool {
        self.binding.is_some()
    }

    /// Joins the cluster when its coordinator first answers.
    async fn complete(&self, coordinator: &Coordinator) -> anyhow::Result<Binding> {
        let bucket = Some(self.bucket.clone());
        let mut applicant = Applicant { config: &self.config, coordinator: Some(coordinator), bucket };
        loop {
            match applicant.enter().await {
                Err(error) if applicant.is_outage(&error) || is_passing(&error) => sleep(RETRY_PAUSE).await,
                outcome => return outcome.inspect(|_| coordinator.join()),
            }
        }
    }

    /// Gives the binding back to a coordinator that has lost it. Ends when the node does not belong, or no longer does.
    pub(super) async fn keep(&self, coordinator: &Coordinator) -> anyhow::Error {
        let own = &match self.binding.clone() {
            Some(own) => own,
            None => match self.complete(coordinator).await {
                Ok(own) => own,
                Err(refusal) => return refusal,
            },
        };
        let look = async || {
            let successor = self.bucket.versions(Series::Deployment).newer::<Deployment>(own.deployment).await?;
            ensure!(successor.is_none(), tiered_storage::Error::TakenOver);
            match coordinator.binding().await? {
                None => drop(coordinator.bind(own, None).await?),
                Some((bound, _)) => ensure!(bound == *own, Stranger::WithOtherBucket(bound.location)),
            }
            Ok(())
        };
        loop {
            sleep(POLL).await;
            if let Some(error) = look().await.err().filter(|it| !it.is::<coordinator::Error>() && !is_passing(it)) {
                return error;
            }
        }
    }
}

fn is_passing(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(tiered_storage::Error::is_retriable)
}

impl Applicant<'_> {
    fn cluster(&self) -> Option<Cluster> {
        Some(Cluster { name: self.config.cluster.as_ref()?.name.clone(), coordinator: self.coordinator?.place() })
    }

    fn inspect(&self) -> tiered_storage::Result<Option<Inspector>> {
        Bucket::inspect(&self.config.storage.url, &self.config.storage.bucket_options())
    }

    /// The first step that writes.
    async fn open(&mut self) -> tiered_storage::Result<Bucket> {
        let (url, options) = (&self.config.storage.url, self.config.storage.bucket_options());
        let bucket = match (self.bucket.take(), self.coordinator) {
            (Some(bucket), _) => bucket,
            (None, Some(_)) => Bucket::open_shared(url, options).await?,
            (None, None) => Bucket::open(url, options).await?,
        };
        Ok(self.bucket.insert(bucket).clone())
    }

    async fn binding(&self) -> Result<Option<(Binding, coordinator::Revision)>, coordinator::Error> {
        let Some(coordinator) = self.coordinator else { return Ok(None) };
        coordinator.binding().await
    }

    /// Whether the error is the coordinator's, which the node's standing then shows.
    fn is_outage(&self, error: &anyhow::Error) -> bool {
        self.coordinator.zip(error.downcast_ref()).map(|(it, error)| it.note_unreachable(error)).is_some()
    }

    async fn may_read(&self) -> tiered_storage::Result<bool> {
        let (found, effect) = self.look().await?;
        let is_of_our_name = found.cluster().map(|it| &it.name) == self.config.cluster.as_ref().map(|it| &it.name);
        Ok((found.owner.is_none() || is_of_our_name) && effect == FileEffect::Harmless)
    }

    async fn look(&self) -> tiered_storage::Result<(Findings, FileEffect)> {
        let Some(bucket) = self.inspect()? else { return Ok((Findings::default(), FileEffect::Harmless)) };
        if bucket.is_new().await? {
            return Ok((
                Findings { location: bucket.location().to_owned(), ..Findings::default() },
                FileEffect::Harmless,
            ));
        }
        let (number, owner) = bucket.versions(Series::Deployment).newer(0).await?.unzip();
        let effect = file_effect(self.config, &bucket).await?;
        let last_writer = match bucket.last_writer(&Name::Registry.to_string()).await {
            // Any journal would do, and this one must not keep the others from opening.
            Err(error) if !error.is_retriable() => bucket.last_writer(&Name::Groups(0).to_string()).await,
            found => found,
        }?;
        let found = Findings {
            binding: None,
            bucket: bucket.id().await?,
            location: bucket.location().to_owned(),
            number: number.unwrap_or(0),
            owner,
            last_writer: last_writer.filter(|it| !it.has_closed),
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
            let found = Findings { binding, ..self.look().await?.0 };
            let step = match found.step(cluster.as_ref(), self.config.storage.take_over.as_deref()) {
                Ok(step) => step,
                Err(_) if self.binding().await?.map(|(_, now)| now) != revision => continue,
                Err(stranger) => return Err(refusal(&stranger, &found, self.config)),
            };
            let bucket = self.open().await?;
            let (deployment, token) = match (&step, &found.owner) {
                (Step::Enter, Some(owner)) => (found.number, owner.token),
                (Step::Finish(token), _) => (found.number + 1, *token),
                _ => (found.number + 1, Uuid::new_v4()),
            };
            let location = self.inspect()?.map(|it| it.location().to_owned()).unwrap_or_default();
            let own = Binding { bucket: bucket.id(), location, deployment, token };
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

fn refusal(stranger: &Stranger, found: &Findings, config: &Config) -> anyhow::Error {
    let (remedy, moving) = match stranger {
        Stranger::WithOtherBucket(_) => {
            ("Correct `storage.url`, or `cluster.name`", "To move the cluster here, stop its nodes")
        }
        _ => (
            "Give this node another `storage.url`, or the same `cluster` as the others",
            "To move the bucket here, stop all that use it",
        ),
    };
    let (url, code) = (&config.storage.url, found.code());
    anyhow!(
        "cannot use {url}: {stranger}. {remedy}. {moving}, and start with --take-over {code} (`storage.take_over` in a file)"
    )
}
