//! The tables that the source has given `REPLICA IDENTITY FULL`, so that their updates and deletes can be published.
//!
//! Each is in the journal before it is altered, so that a teardown can undo all of them.

use std::collections::BTreeMap;

use capture::{ChangeBuffer, SourceError, TornDown, decode, put};
use change::state::{State, entries};
use serde::{Deserialize, Serialize};

use crate::client::{Client, Error, array, qualified};
use crate::server::Inventory;

const PREFIX: &str = "identities/";
/// The application's statements queue behind an `ALTER TABLE` that waits for its lock.
const SHORT_WAIT: &str = "SET LOCAL lock_timeout = '50ms'";
/// After so many tables that are in use, the others wait for the next attempt.
const FAILURES_MAX: usize = 10;

#[derive(Serialize, Deserialize)]
struct Given {
    oid: u32,
    /// Whether it had `REPLICA IDENTITY NOTHING`.
    had_none: bool,
}

pub(crate) struct FullIdentities {
    /// The start of their keys, which names the cluster.
    prefix: String,
    given: BTreeMap<u32, Given>,
}

#[derive(Default)]
pub(crate) struct Attempt {
    pub has_tried: bool,
    pub has_failed: bool,
}

impl FullIdentities {
    pub fn restore(state: &State, system: &str) -> Result<Self, SourceError> {
        let prefix = format!("{PREFIX}{system}/");
        let given = entries(state, &prefix).map(|(key, value)| decode(key, value).map(|it: Given| (it.oid, it)));
        let given = given.collect::<Result<_, _>>()?;
        Ok(Self { prefix, given })
    }

    pub fn has(&self, oid: u32) -> bool {
        self.given.contains_key(&oid)
    }

    /// Alters the tables that need it. All that the reader has read must have been emitted.
    pub async fn set(
        &mut self,
        buffer: &mut ChangeBuffer,
        client: &mut Client,
        inventory: &Inventory,
    ) -> Result<Attempt, SourceError> {
        let tables =
            || inventory.tables.iter().map(|table| &table.needs_full_identity).filter(|parts| !parts.is_empty());
        if tables().next().is_none() {
            return Ok(Attempt::default());
        }
        for part in tables().flatten() {
            let given = self.given.entry(part.oid).or_insert(Given { oid: part.oid, had_none: part.has_none });
            put(buffer.state_changes(), format!("{}{}", self.prefix, part.oid), given);
        }
        buffer.emit().await?;
        buffer.commit().await?;
        let mut failures = 0;
        for parts in tables() {
            let statements =
                parts.iter().map(|part| format!("; ALTER TABLE ONLY {} REPLICA IDENTITY FULL", qualified(&part.name)));
            match client.command(&format!("{SHORT_WAIT}{}", statements.collect::<String>())).await {
                Ok(_) => parts.iter().for_each(|part| tracing::info!("set REPLICA IDENTITY FULL on {}", part.name)),
                Err(Error::Server(_)) if failures < FAILURES_MAX => failures += 1,
                Err(Error::Server(_)) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Attempt { has_tried: true, has_failed: failures > 0 })
    }

    /// Undoes it where no publication but those that are `leaving` needs it.
    pub async fn undo(
        &self,
        client: &mut Client,
        leaving: &[u32],
        is_dry_run: bool,
        outcome: &mut TornDown,
    ) -> Result<(), SourceError> {
        #[derive(Deserialize)]
        struct Full {
            oid: u32,
            name: String,
            is_needed: bool,
        }
        const SQL: &str = "SELECT c.oid::int8, c.oid::regclass::text AS name, EXISTS (
              SELECT FROM pg_publication_tables JOIN pg_publication p USING (pubname)
                JOIN pg_namespace n ON nspname = schemaname JOIN pg_class t ON (t.relnamespace, t.relname) = (n.oid, tablename)
              WHERE (pubupdate OR pubdelete) AND p.oid <> ALL ($2::oid[])
                AND t.oid = ANY (c.oid || ARRAY(SELECT pg_partition_ancestors(c.oid)::oid))) AS is_needed
            FROM pg_class c WHERE c.oid = ANY ($1::oid[]) AND c.relreplident = 'f' ORDER BY 2";
        let tables: Vec<Full> =
            client.select(SQL, &[&array(self.given.keys().copied()), &array(leaving.iter().copied())]).await?;
        for Full { oid, name, is_needed } in tables {
            let what = format!("REPLICA IDENTITY FULL of {name}");
            let identity = if self.given.get(&oid).is_some_and(|given| given.had_none) { "NOTHING" } else { "DEFAULT" };
            let sql = format!("ALTER TABLE ONLY {name} REPLICA IDENTITY {identity}");
            if is_needed {
                outcome.kept.push(format!("{what}: another publication has its updates, which would fail without it"));
                continue;
            }
            match if is_dry_run { Ok(Vec::new()) } else { client.command(&sql).await } {
                Ok(_) => outcome.removed.push(what),
                Err(Error::Server(error)) => outcome.kept.push(format!("{what}: {error}. Run this again, or {sql}")),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
