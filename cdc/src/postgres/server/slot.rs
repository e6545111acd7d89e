//! The source's replication slot.

use std::sync::Arc;

use serde::Deserialize;

use super::{Publication, Server};
use crate::postgres::client::{Client, Error, Mode, identifier};
use crate::postgres::pgoutput::Malformed;
use crate::postgres::{Lsn, PublicationMode, snapshot};
use crate::source::{Problem, SourceError, SourceOptions};

const FAILOVER_SINCE: u32 = 170_000;
const TERMINATE_WAIT_MS: &str = "5000";

/// A row of `pg_replication_slots`. Older servers lack the fields that have defaults.
#[derive(Deserialize)]
pub(in crate::postgres) struct Slot {
    pub database: Option<String>,
    plugin: Option<String>,
    pub active_pid: Option<i32>,
    pub confirmed_flush_lsn: Option<Lsn>,
    wal_status: Option<String>,
    /// How much more can be written before the slot is lost, where the server sets a limit.
    pub safe_wal_size: Option<i64>,
    pub retained_bytes: Option<i64>,
    /// How far the server could send its log.
    pub log_end: Option<Lsn>,
    #[serde(default)]
    invalidation_reason: Option<String>,
    #[serde(default)]
    failover: bool,
    #[serde(default)]
    pub synced: bool,
    pub temporary: bool,
}

impl Slot {
    pub async fn find(server: &Server, client: &mut Client) -> Result<Option<Self>, Error> {
        const SQL: &str = "SELECT *, CASE WHEN NOT pg_is_in_recovery() THEN (pg_current_wal_lsn() - restart_lsn)::int8 END \
            AS retained_bytes, CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END AS log_end \
            FROM pg_replication_slots WHERE slot_name = $1";
        Ok(client.select(SQL, &[&server.endpoint.options.slot_name()]).await?.pop())
    }

    /// Why the server has given up the slot's log.
    pub fn loss(&self) -> Option<&str> {
        let too_much =
            (self.wal_status.as_deref() == Some("lost")).then_some("it held more log than max_slot_wal_keep_size");
        too_much.or(self.invalidation_reason.as_deref())
    }

    /// Why a source that has never used this slot must leave it alone.
    pub fn foreign(&self, options: &SourceOptions) -> Option<Problem> {
        let name = options.slot_name();
        if self.database.as_deref() != Some(options.database()) || self.plugin.as_deref() != Some("pgoutput") {
            let cause = format!("the slot {name} exists, but for another database or another plugin than pgoutput");
            return Some(Problem::new(cause, "choose another name with `slot.name`"));
        }
        let remedy = "stop the connector or the gateway that reads it, or choose another name with `slot.name`";
        self.active_pid.map(|pid| Problem::new(format!("the slot {name} is in use by the process {pid}"), remedy))
    }

    /// Ends the backend that an earlier reader left holding the slot.
    pub async fn take_over(&self, client: &mut Client) -> Result<(), Error> {
        if let Some(pid) = self.active_pid {
            tracing::info!("ending the backend {pid}, which still holds the slot");
            client.query("SELECT pg_terminate_backend($1, $2)", &[&pid.to_string(), TERMINATE_WAIT_MS]).await?;
        }
        Ok(())
    }

    fn wants_failover(server: &Server) -> bool {
        server.version >= FAILOVER_SINCE && server.endpoint.options.postgres.slot.failover != Some(false)
    }

    /// An adopted slot, or one from before an upgrade, may not be copied to standbys yet.
    pub async fn enable_failover(&self, server: &Server) -> Result<(), SourceError> {
        if Self::wants_failover(server) && !self.failover {
            let (name, mut client) =
                (server.endpoint.options.slot_name(), server.endpoint.connect(Mode::Replication).await?);
            client.command(&format!("ALTER_REPLICATION_SLOT {} (FAILOVER true)", identifier(&name))).await?;
            client.close().await;
        }
        Ok(())
    }

    /// Returns where the slot starts and, if asked, a view of exactly that place.
    pub async fn create(server: &Server, with_view: bool) -> Result<(Lsn, Option<Client>), SourceError> {
        let settings = match (server.version >= 150_000, with_view) {
            (true, _) => {
                let failover = if Self::wants_failover(server) { ", FAILOVER true" } else { "" };
                format!("(SNAPSHOT '{}'{failover})", if with_view { "export" } else { "nothing" })
            }
            (false, true) => "EXPORT_SNAPSHOT".to_owned(),
            (false, false) => "NOEXPORT_SNAPSHOT".to_owned(),
        };
        let name = server.endpoint.options.slot_name();
        tracing::info!("creating the slot {name}, which waits for the transactions that are open now");
        let mut client = server.endpoint.connect(Mode::Replication).await?;
        let sql = format!("CREATE_REPLICATION_SLOT {} LOGICAL pgoutput {settings}", identifier(&name));
        let row = client.command(&sql).await?.pop().unwrap_or_default();
        let start =
            row.get(1).and_then(|start| start.as_ref()?.parse().ok()).ok_or(Error::from(Malformed("no slot")))?;
        // The exported snapshot lasts only until this connection's next command.
        let view = match row.get(2).and_then(Option::as_deref) {
            Some(exported) => Some(snapshot::open_view(server, Some(exported)).await?),
            None => None,
        };
        client.close().await;
        Ok((start, view))
    }

    pub async fn remove(server: &Server, client: &mut Client) -> Result<(), Error> {
        client.query("SELECT pg_drop_replication_slot($1)", &[&server.endpoint.options.slot_name()]).await.map(drop)
    }
}

/// Removes a source's slot and publications from its server, and says what was removed.
pub async fn tear_down(options: &SourceOptions) -> Result<Vec<String>, SourceError> {
    let mut removed = Vec::new();
    for (server, mut client) in Server::primaries(&Arc::new(options.clone())).await? {
        let host = &server.endpoint.host;
        if let Some(slot) = Slot::find(&server, &mut client).await? {
            if let Some(problem) = slot.foreign(options) {
                return Err(SourceError::Environment(problem));
            }
            Slot::remove(&server, &mut client).await?;
            removed.push(format!("the slot {} on {host}", options.slot_name()));
        }
        // One that logweir was told not to change is not its own.
        if options.postgres.publication.mode != PublicationMode::Existing {
            for publication in Publication::find(&server, &mut client).await? {
                client.command(&format!("DROP PUBLICATION {}", identifier(&publication.name))).await?;
                removed.push(format!("the publication {} on {host}", publication.name));
            }
        }
        client.close().await;
    }
    Ok(removed)
}
