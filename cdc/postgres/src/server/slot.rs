//! The source's replication slot.

use capture::{IdleSlot, SourceError};
use serde::Deserialize;

use super::{LOG_END, Server};
use crate::client::{Client, Error, Mode, identifier};
use crate::pgoutput::Malformed;
use crate::{Lsn, snapshot};

const DUPLICATE_OBJECT: &str = "42710";
const FAILOVER_SINCE: u32 = 170_000;
/// Of more idle slots, those that hold the most WAL are listed.
const IDLE_SLOTS_MAX: &str = "100";

/// A row of `pg_replication_slots`. Older servers lack the fields that have defaults.
#[derive(Deserialize)]
pub(crate) struct Slot {
    database: Option<String>,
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
        Self::named(&server.endpoint.options.records.slot_name(), client).await
    }

    pub async fn named(name: &str, client: &mut Client) -> Result<Option<Self>, Error> {
        let sql = format!(
            "SELECT *, (log_end - restart_lsn)::int8 AS retained_bytes \
             FROM pg_replication_slots, (SELECT {LOG_END} AS log_end) log WHERE slot_name = $1"
        );
        Ok(client.select(&sql, &[name]).await?.pop())
    }

    /// Why the server has given up the slot's log.
    pub fn loss(&self) -> Option<&str> {
        let too_much =
            (self.wal_status.as_deref() == Some("lost")).then_some("it held more log than max_slot_wal_keep_size");
        too_much.or(self.invalidation_reason.as_deref())
    }

    /// Whether a source of this database could read it.
    pub fn is_for(&self, database: &str) -> bool {
        self.database.as_deref() == Some(database) && self.plugin.as_deref() == Some("pgoutput")
    }

    fn wants_failover(server: &Server) -> bool {
        server.version >= FAILOVER_SINCE
            && !server.settings.is_standby
            && server.endpoint.options.records.slot.failover != Some(false)
    }

    /// An adopted slot, or one from before an upgrade, may not be copied to standbys yet.
    pub async fn enable_failover(&self, server: &Server) -> Result<(), SourceError> {
        if Self::wants_failover(server) && !self.failover {
            let name = server.endpoint.options.records.slot_name();
            let mut client = server.endpoint.connect(Mode::Replication).await?;
            client.command(&format!("ALTER_REPLICATION_SLOT {} (FAILOVER true)", identifier(&name))).await?;
            client.close().await;
        }
        Ok(())
    }

    /// Returns where the slot starts and, if asked, a consistent read of exactly that place. `None` if the name is
    /// taken.
    pub async fn create(
        server: &Server,
        with_consistent_read: bool,
    ) -> Result<Option<(Lsn, Option<Client>)>, SourceError> {
        let settings = match (server.version >= 150_000, with_consistent_read) {
            (true, _) => {
                let failover = if Self::wants_failover(server) { ", FAILOVER true" } else { "" };
                format!("(SNAPSHOT '{}'{failover})", if with_consistent_read { "export" } else { "nothing" })
            }
            (false, true) => "EXPORT_SNAPSHOT".to_owned(),
            (false, false) => "NOEXPORT_SNAPSHOT".to_owned(),
        };
        let name = server.endpoint.options.records.slot_name();
        tracing::info!("creating the slot {name}, which waits for the transactions that are open now");
        if server.settings.is_standby {
            tracing::info!(
                "on a standby that can take until the primary's next write; SELECT pg_log_standby_snapshot() there ends the wait"
            );
        }
        let mut client = server.endpoint.connect(Mode::Replication).await?;
        let sql = format!("CREATE_REPLICATION_SLOT {} LOGICAL pgoutput {settings}", identifier(&name));
        let row = match client.command(&sql).await {
            Err(error) if error.code() == Some(DUPLICATE_OBJECT) => return Ok(None),
            rows => rows?.pop().unwrap_or_default(),
        };
        let start =
            row.get(1).and_then(|start| start.as_ref()?.parse().ok()).ok_or(Error::from(Malformed("no slot")))?;
        // The exported snapshot lasts only until this connection's next command.
        let consistent_read = match row.get(2).and_then(Option::as_deref) {
            Some(exported) => Some(snapshot::open_view(server, Some(exported)).await?),
            None => None,
        };
        client.close().await;
        Ok(Some((start, consistent_read)))
    }

    pub async fn remove(server: &Server, client: &mut Client) -> Result<(), Error> {
        client
            .query("SELECT pg_drop_replication_slot($1)", &[&server.endpoint.options.records.slot_name()])
            .await
            .map(drop)
    }
}

/// The slots that nothing reads, apart from copies: those with logweir's default names, and those of `others`.
pub(crate) async fn idle_slots(client: &mut Client, others: &[String]) -> Result<Vec<IdleSlot>, Error> {
    let sql = format!(
        "SELECT slot_name AS name, database, greatest({LOG_END} - restart_lsn, 0)::int8 AS retained_wal_bytes \
         FROM pg_replication_slots s WHERE NOT active AND NOT (pg_is_in_recovery() AND to_jsonb(s) @> '{{\"synced\": true}}') \
           AND (starts_with(slot_name, 'logweir_') OR slot_name = ANY (string_to_array($1, ','))) \
         ORDER BY 3 DESC, 1 LIMIT $2"
    );
    client.select(&sql, &[&others.join(","), IDLE_SLOTS_MAX]).await
}
