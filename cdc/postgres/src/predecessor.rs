//! Goes on where a Debezium connector has stopped, and leaves its slot and its publication as they are.
//!
//! The source's slot is a copy of the connector's. The log is decoded with the catalog of its time, so up to where the
//! source's own publications exist, it is read with the connector's.

use std::cmp::Ordering;
use std::sync::Arc;

use capture::{EventPlace, EventSyntax, SourceError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::client::Client;
use crate::server::{Server, Slot};
use crate::{Lsn, Options};

pub(crate) const EVENTS: EventSyntax = EventSyntax {
    place: |field| {
        // As `["7","9"]`, perhaps with its quotes escaped, and with null for a commit that is not known.
        let previous =
            field("sequence").and_then(|pair| pair.split(',').next()?.trim_matches(['[', '"', '\\']).parse().ok());
        let transaction = field("txId").and_then(|id| Some((id.parse().ok()?, previous.unwrap_or(0))));
        Some(EventPlace { offset: field("lsn")?.parse().ok()?, transaction, ..EventPlace::default() })
    },
    parse: |text| Some(EventPlace { offset: text.trim().parse().ok()?, ..EventPlace::default() }),
    compare: |change, event| {
        let Lsn(commit) = change.position()?.parse().ok()?;
        let within = change.number("lsn")?.cmp(&event.offset);
        Some(match event.transaction {
            Some((id, _)) if change.number("tx_id") == Some(id & u64::from(u32::MAX)) => within,
            None if within.is_eq() => within,
            known if commit < event.offset || known.is_some_and(|(_, previous)| commit <= previous) => Ordering::Less,
            _ => Ordering::Greater,
        })
    },
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PostgresReadOptions {
    /// The Debezium connector that `logweir import-kafka` goes on from.
    pub predecessor: Predecessor,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Predecessor {
    /// Default: debezium.
    pub slot: String,
    /// Default: dbz_publication.
    pub publication: String,
}

impl Default for Predecessor {
    fn default() -> Self {
        Self { slot: "debezium".to_owned(), publication: "dbz_publication".to_owned() }
    }
}

/// The publication with which the log is read before `until`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Borrowed {
    pub publication: String,
    pub until: Lsn,
}

impl Predecessor {
    /// Its slot's position, if a copy of that slot could be read.
    pub(crate) async fn confirmed(&self, options: &Options, client: &mut Client) -> Result<Option<Lsn>, SourceError> {
        let slot = Slot::named(&self.slot, client).await?;
        let usable = slot.filter(|slot| slot.is_for(options.url.database_or_user()) && slot.loss().is_none());
        let Some(confirmed) = usable.and_then(|slot| slot.confirmed_flush_lsn) else { return Ok(None) };
        if !client.holds("SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1)", &[&self.publication]).await? {
            let cause = format!("the slot {} exists, but the publication {} does not", self.slot, self.publication);
            return Err(SourceError::environment(cause, "name the connector's in `predecessor.publication`"));
        }
        Ok(Some(confirmed))
    }

    pub(crate) fn require_before(&self, confirmed: Option<Lsn>, start: Lsn) -> Result<(), SourceError> {
        if confirmed.is_some_and(|confirmed| confirmed <= start) {
            return Ok(());
        }
        let cause =
            format!("the connector's slot {} has moved on from {start}, where the source is to start", self.slot);
        Err(SourceError::environment(cause, "stop the connector and logweir, and run `logweir import-kafka` again"))
    }

    /// Puts a copy of its slot in the place of the source's, which has just been created at `until`.
    pub(crate) async fn lend(
        &self,
        server: &Server,
        client: &mut Client,
        start: Lsn,
        until: Lsn,
    ) -> Result<Borrowed, SourceError> {
        Slot::remove(server, client).await?;
        let own = server.endpoint.options.records.slot_name();
        client.query("SELECT pg_copy_logical_replication_slot($1, $2, false)", &[&self.slot, &own]).await?;
        let copy = Slot::find(server, client).await?;
        if let Err(error) = self.require_before(copy.as_ref().and_then(|copy| copy.confirmed_flush_lsn), start) {
            Slot::remove(server, client).await?;
            return Err(error);
        }
        if let Some(copy) = copy {
            copy.enable_failover(server).await?;
        }
        Ok(Borrowed { publication: self.publication.clone(), until })
    }
}

pub(crate) async fn start(options: &Arc<Options>) -> Result<Lsn, SourceError> {
    let predecessor = &options.reading.predecessor;
    for (_, mut client) in Server::readable(options).await? {
        if let Some(confirmed) = predecessor.confirmed(options, &mut client).await? {
            return Ok(confirmed);
        }
    }
    Err(SourceError::environment(
        format!("the database has no slot {} of the plugin pgoutput that can still be read", predecessor.slot),
        "name the connector's slot in `predecessor.slot`: only that has the log after its last change",
    ))
}
