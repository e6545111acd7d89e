//! One PostgreSQL server, and what logweir keeps on it: a slot and publications.

mod check;
mod inventory;
mod provider;
mod publication;
mod slot;
mod slot_watch;
mod standby;
mod tables;
mod trial;
mod watch;

use std::sync::Arc;

use capture::SourceError;
pub(crate) use check::check;
pub(super) use check::require_settings;
pub(super) use inventory::{Coverage, Inventory, Table};
pub(super) use publication::{Publication, missing_publications, publish};
use serde::Deserialize;
pub(super) use slot::{Slot, idle_slots};
pub(super) use slot_watch::show_slots;
pub(super) use standby::{LOG_END, VISIBLE_END};
pub(crate) use tables::survey;
pub(super) use watch::Watcher;

use super::Lsn;
use super::client::{CATALOG_PATH, Client, Endpoint, Error, Mode};
use crate::Options;

pub(super) struct Server {
    pub endpoint: Endpoint,
    /// As `server_version_num`: 180001 is 18.1.
    pub version: u32,
    pub settings: Settings,
}

#[derive(Deserialize)]
pub(super) struct Settings {
    version: u32,
    pub is_standby: bool,
    wal_level: String,
    pub started: String,
}

/// A server's log: the cluster that it descends from, and how far it is flushed.
pub(super) struct History {
    pub system: String,
    pub timeline: u32,
    pub end: Lsn,
}

impl Server {
    pub async fn open(endpoint: Endpoint) -> Result<(Self, Client), SourceError> {
        const SQL: &str = "SELECT current_setting('server_version_num')::int AS version, pg_is_in_recovery() AS is_standby, \
            current_setting('wal_level') AS wal_level, pg_postmaster_start_time()::text AS started";
        let mut client = endpoint.connect(Mode::Queries).await?;
        // DDL must neither queue for long nor wait for a synchronous standby.
        client.command(&format!("{CATALOG_PATH}; SET lock_timeout = '1s'; SET synchronous_commit = local")).await?;
        let settings: Settings = client.select_one(SQL, &[]).await?;
        Ok((Self { endpoint, version: settings.version, settings }, client))
    }

    pub fn endpoints(options: &Arc<Options>) -> impl Iterator<Item = Endpoint> {
        options.url.hosts.iter().map(|host| Endpoint { options: options.clone(), host: host.clone() })
    }

    /// The hosts that take writes, or the one standby that is named. An old primary that was not fenced can be among them.
    pub async fn readable(options: &Arc<Options>) -> Result<Vec<(Self, Client)>, SourceError> {
        let mut readable = Vec::new();
        let mut causes = Vec::new();
        let mut remedy = String::new();
        let endpoints: Vec<_> = Self::endpoints(options).collect();
        for outcome in futures::future::join_all(endpoints.into_iter().map(Self::open)).await {
            match outcome {
                Ok((server, client)) if server.settings.is_standby && !standby::is_allowed(options) => {
                    causes.push(format!("{} is a standby", server.endpoint.host));
                    remedy = "name the primary in the URL, or promote a standby. To read a standby, name it alone"
                        .to_owned();
                    client.close().await;
                }
                Ok(opened) => readable.push(opened),
                Err(error) => {
                    causes.push(error.problem().cause.clone());
                    remedy.clone_from(&error.problem().remedy);
                }
            }
        }
        if readable.is_empty() { Err(SourceError::environment(causes.join("; "), remedy)) } else { Ok(readable) }
    }

    pub async fn history(&self) -> Result<History, SourceError> {
        let mut client = self.endpoint.connect(Mode::Replication).await?;
        let mut row = client.command("IDENTIFY_SYSTEM").await?.pop().unwrap_or_default();
        // A standby counts what it has only received.
        if let Some(end) = row.get_mut(2).filter(|_| self.settings.is_standby) {
            *end = client.command(&format!("SELECT {LOG_END}")).await?.into_iter().flatten().next().flatten();
        }
        client.close().await;
        let history = || match &row[..] {
            [Some(system), Some(timeline), Some(end), ..] => {
                Some(History { system: system.clone(), timeline: timeline.parse().ok()?, end: end.parse().ok()? })
            }
            _ => None,
        };
        Ok(history().ok_or(Error::Malformed(super::pgoutput::Malformed("an unexpected identity")))?)
    }

    /// Where the server's timeline branched off an earlier one, if it descends from that.
    pub async fn branch_point(&self, timeline: u32, earlier: u32) -> Result<Option<Lsn>, SourceError> {
        if timeline <= earlier {
            return Ok(None);
        }
        let mut client = self.endpoint.connect(Mode::Replication).await?;
        let row = client.command(&format!("TIMELINE_HISTORY {timeline}")).await?.pop().unwrap_or_default();
        client.close().await;
        let lines = row.get(1).into_iter().flatten().flat_map(|file| file.lines());
        Ok(lines.map(str::split_whitespace).find_map(|mut fields| {
            fields.next().filter(|parent| parent.parse() == Ok(earlier)).and_then(|_| fields.next()?.parse().ok())
        }))
    }
}
