//! Fetches every group's places from the other deployment, round after round, and has them applied here.
//!
//! A replica is often further behind than a consumer. So places that have not been read here yet are held, and newer ones wait.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::{StreamExt, stream};
use serde::Serialize;
use utoipa::ToSchema;
use wire::client::Login;

use super::GroupSync;
use super::places::{GroupPlaces, Outcome, SourcePlaces, SyncState};
use crate::admin_client::AdminClient;
use crate::config::{GroupSyncConfig, SINK_GROUP_PREFIX};

const GROUPS_AT_ONCE: usize = 16;
/// A site that is lost may not refuse a request, but never answer it.
const FETCH_MAX: Duration = Duration::from_secs(15);
/// How often the places of a group that stands still are applied anyway, in case its offsets here were deleted.
const REFRESH: Duration = Duration::from_secs(600);

/// The deployment that follows.
pub trait Target: Sync {
    /// Whether this follower sees to the group.
    fn takes(&self, group: &str) -> bool;
    fn apply(&self, group: &str, places: GroupPlaces) -> impl Future<Output = anyhow::Result<Outcome>> + Send;
}

#[derive(Clone, Default)]
pub struct SyncStatus {
    /// Why the other deployment's groups cannot be listed.
    pub error: Option<String>,
    groups: BTreeMap<String, Followed>,
}

#[derive(Serialize, ToSchema)]
pub struct GroupStatus {
    pub name: String,
    pub state: SyncState,
    /// How long ago the group was there where it is here, or since it was first seen.
    pub delay_seconds: f64,
    pub notes: Vec<String>,
}

#[derive(Clone)]
struct Followed {
    outcome: Outcome,
    /// When the last places that took effect were fetched.
    current_at: Instant,
    /// Their version, and when they were applied.
    applied: Option<(String, Instant)>,
    /// By source, with when they were fetched.
    held: BTreeMap<String, (Instant, SourcePlaces)>,
    skips_held: bool,
    /// The last answer, without its places.
    last_seen: Option<GroupPlaces>,
    /// Its offsets there are only copies, or it has none.
    is_empty: bool,
}

impl SyncStatus {
    pub fn groups(&self) -> Vec<GroupStatus> {
        let describe = |(name, followed): (&String, &Followed)| {
            let Outcome { state, notes, .. } = followed.outcome.clone();
            GroupStatus { name: name.clone(), state, delay_seconds: followed.current_at.elapsed().as_secs_f64(), notes }
        };
        self.groups.iter().filter(|(_, followed)| !followed.is_empty).map(describe).collect()
    }
}

pub struct Follower<T> {
    origin: AdminClient,
    target: T,
    pub status: SyncStatus,
}

impl<T: Target> Follower<T> {
    pub fn new(origin: AdminClient, target: T) -> Self {
        Self { origin, target, status: SyncStatus::default() }
    }

    /// While the other deployment is away, the places that are held can still take effect.
    pub async fn round(&mut self) {
        let mut earlier = std::mem::take(&mut self.status.groups);
        let listed = self.get(&["v1", "groups"], &[]).await;
        self.status.error = listed.as_ref().err().map(|error| format!("{error:#}"));
        let names: Vec<_> = match &listed {
            Ok(list) => list["groups"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|group| Some(group["name"].as_str()?.to_owned()))
                .collect(),
            Err(_) => earlier.keys().cloned().collect(),
        };
        let this = &*self;
        let turns = names
            .into_iter()
            .filter(|name| !name.starts_with(SINK_GROUP_PREFIX) && this.target.takes(name))
            .map(|name| {
                let mut followed = earlier.remove(&name).unwrap_or_else(|| Followed {
                    outcome: Outcome::default(),
                    current_at: Instant::now(),
                    applied: None,
                    held: BTreeMap::new(),
                    skips_held: false,
                    last_seen: None,
                    is_empty: false,
                });
                async move {
                    if let Err(error) = this.turn(&name, &mut followed).await {
                        followed.outcome = Outcome::default();
                        followed.outcome.note(SyncState::Failed, format!("{error:#}"));
                        followed.applied = None;
                    }
                    (name, followed)
                }
            });
        let turns: Vec<_> = turns.collect();
        self.status.groups = stream::iter(turns).buffer_unordered(GROUPS_AT_ONCE).collect().await;
    }

    async fn turn(&self, group: &str, followed: &mut Followed) -> anyhow::Result<()> {
        let fetched_at = Instant::now();
        let unless =
            followed.applied.as_ref().filter(|(_, at)| at.elapsed() < REFRESH).map(|(version, _)| version.as_str());
        let fetching = async {
            self.status.error.iter().try_for_each(|error| Err(anyhow::anyhow!(error.clone())))?;
            let answer =
                self.get(&["v1", "groups", group, "places"], &Vec::from_iter(unless.map(|it| ("unless", it)))).await?;
            anyhow::Ok(serde_json::from_value::<GroupPlaces>(answer)?)
        };
        let (mut places, failure) = match fetching.await {
            Ok(places) if Some(places.version.as_str()) == unless => {
                followed.current_at = fetched_at;
                return Ok(());
            }
            Ok(places) => (places, None),
            Err(error) => (
                followed
                    .last_seen
                    .clone()
                    .filter(|_| !followed.held.is_empty())
                    .ok_or_else(|| anyhow::anyhow!("{error:#}"))?,
                Some(error),
            ),
        };
        let fresh =
            std::mem::take(&mut places.sources).into_iter().map(|(source, places)| (source, (fetched_at, places)));
        followed.last_seen = Some(places.clone());
        // A held place may be in a part of the log that a failover has lost, so every other turn tries the fresh one.
        followed.skips_held = !followed.skips_held && failure.is_none();
        let held = Vec::from_iter(followed.held.clone().into_iter().filter(|_| !followed.skips_held));
        let is_fresh = held.is_empty();
        let mut sent: BTreeMap<_, _> = fresh.chain(held).collect();
        places.sources = sent.iter().map(|(source, (_, places))| (source.clone(), places.clone())).collect();
        followed.is_empty = sent.is_empty() && places.left_out.is_empty();

        let version = places.version.clone();
        followed.outcome = self.target.apply(group, places).await?;
        if followed.outcome.state < SyncState::Waiting {
            followed.current_at = sent.values().map(|(at, _)| *at).min().unwrap_or(fetched_at);
        }
        followed.applied = (is_fresh && followed.outcome.state == SyncState::Synced).then_some((version, fetched_at));
        sent.append(&mut followed.held);
        sent.retain(|source, _| followed.outcome.behind.contains(source));
        followed.held = sent;
        failure.map_or(Ok(()), Err)
    }

    async fn get(&self, path: &[&str], query: &[(&str, &str)]) -> anyhow::Result<serde_json::Value> {
        let answer = self.origin.send(path, |client, url| client.get(url).query(query).timeout(FETCH_MAX)).await;
        answer.with_context(|| format!("cannot ask {}", self.origin.address()))
    }

    /// Whether a round has ended with places that can take effect later.
    pub fn is_waiting(&self) -> bool {
        self.status.groups.values().any(|followed| followed.outcome.state == SyncState::Waiting)
    }
}

impl Target for GroupSync {
    fn takes(&self, group: &str) -> bool {
        self.groups.coordinates(group)
    }

    async fn apply(&self, group: &str, places: GroupPlaces) -> anyhow::Result<Outcome> {
        Ok(GroupSync::apply(self, group, places, &|_| true).await?)
    }
}

/// Each node follows the groups that it coordinates, for ever.
pub fn keep_following(config: &GroupSyncConfig, sync: GroupSync) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let login = config.login.clone().map(|(user, password)| Login {
        user,
        password: password.reveal().to_owned(),
        mechanism: None,
    });
    let origin = AdminClient::new(config.from.clone(), || config.tls.load(), login).context("group_sync.tls")?;
    let (mut follower, every) = (Follower::new(origin, sync), config.every);
    Ok(async move {
        loop {
            follower.round().await;
            let earlier = std::mem::replace(&mut *follower.target.status.lock(), follower.status.clone());
            match (earlier.error, &follower.status.error) {
                (None, Some(error)) => tracing::warn!("groups are not being synced: {error}; check `group_sync`"),
                (Some(_), None) => tracing::info!("groups are being synced again"),
                _ => {}
            }
            tokio::time::sleep(every).await;
        }
    })
}
