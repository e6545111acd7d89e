//! What capture needs of a server, and how to fix each lack. `logweir check` and the reader give the same advice.

use std::sync::Arc;

use capture::{Finding, Problem, Severity, SourceError};
use serde::Deserialize;

use super::provider::Provider;
use super::publication::LEAST_PRIVILEGE;
use super::trial::try_tables;
use super::{Inventory, Publication, Server, Slot, standby};
use crate::client::{Client, Mode, identifier};
use crate::trigger::Trigger;
use crate::{Options, PublicationMode};

const NARROWER_REMEDY: &str =
    "set `publication.mode: managed`, or name a publication that exists, with `mode: existing`";

#[derive(Deserialize)]
struct Capabilities {
    superuser: bool,
    may_create: bool,
    may_replicate: bool,
    is_unencoded: bool,

    free_slots: i64,
    retention_unlimited: bool,
    waits_for_standbys: bool,
}

pub(crate) async fn check(options: &Arc<Options>) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Err(error) = check_servers(options, &mut findings).await {
        findings.push(Finding::from(&error));
    }
    findings
}

async fn check_servers(options: &Arc<Options>, findings: &mut Vec<Finding>) -> Result<(), SourceError> {
    for (server, mut client) in Server::readable(options).await? {
        let [mut obstacles, mut risks] = judge(&server, &mut client, true).await?;
        let inventory = Inventory::load(&server, &mut client).await?;
        let captured: Vec<_> = inventory.to_capture(options).map(|table| table.oid).collect();
        let is_managed = options.records.publication.mode == PublicationMode::Managed;
        if captured.is_empty() && is_managed && inventory.tables.iter().any(|table| table.selected && !table.is_owned) {
            obstacles.push(Problem::new("the user may publish none of the selected tables", LEAST_PRIVILEGE));
        } else if captured.is_empty() {
            risks.push(Problem::new("no table is captured yet", "check `schemas` and `tables`"));
        }
        let tried = try_tables(&server, &mut client, captured, inventory.publications.first()).await?;
        // A publication that is still to be created for all tables will have them all.
        if !inventory.publications.is_empty() || is_managed {
            risks.extend(inventory.tables.into_iter().flat_map(|table| table.problems));
        }
        risks.extend(Trigger::problems(&server, &mut client).await?);
        for (severity, problems) in [(Severity::Error, obstacles), (Severity::Warning, risks)] {
            findings.extend(problems.into_iter().map(|problem| Finding { severity, problem }));
        }
        findings.extend(tried);
        client.close().await;
    }
    Ok(())
}

/// `begins` says that the slot and the publications may have to be created.
pub(crate) async fn require_settings(server: &Server, client: &mut Client, begins: bool) -> Result<(), SourceError> {
    let [obstacles, _] = judge(server, client, begins).await?;
    SourceError::unless_none(obstacles)
}

/// What stops capture, and what puts it at risk.
async fn judge(server: &Server, client: &mut Client, begins: bool) -> Result<[Vec<Problem>; 2], SourceError> {
    const SQL: &str = "SELECT rolsuper AS superuser, has_database_privilege(current_database(), 'CREATE') AS may_create, \
        rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' \
          AND pg_has_role(oid, 'USAGE')) AS may_replicate, current_setting('server_encoding') = 'SQL_ASCII' AS is_unencoded, \
        current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots) AS free_slots, \
        current_setting('max_slot_wal_keep_size') = '-1' AS retention_unlimited, \
        coalesce(current_setting('synchronized_standby_slots', true), '') <> '' AS waits_for_standbys \
        FROM pg_roles WHERE rolname = current_user";
    let host = &server.endpoint.host;
    let options = &server.endpoint.options;
    let (capabilities, mut obstacles): (Capabilities, _) = (client.select_one(SQL, &[]).await?, Vec::new());
    let provider = Provider::find(client).await?;
    if server.settings.wal_level != "logical" {
        let cause = format!("wal_level is {} on {host}, so the log lacks whole rows", server.settings.wal_level);
        obstacles.push(Problem::new(cause, provider.logical_decoding()));
    }
    match server.endpoint.connect(Mode::Replication).await {
        Ok(replication) => replication.close().await,
        Err(error) if !capabilities.may_replicate => {
            obstacles.push(Problem::new(&error.problem().cause, provider.replication(&identifier(&options.url.user))));
        }
        Err(error) => obstacles.push(error.problem().clone()),
    }
    if begins && capabilities.free_slots <= 0 && Slot::find(server, client).await?.is_none() {
        let raise = provider.setting("max_replication_slots", "a higher number");
        let remedy = format!("{raise} and restart; or drop one that is unused with pg_drop_replication_slot()");
        obstacles.push(Problem::new(format!("{host} has no free replication slot"), remedy));
    }
    let publications = Publication::find(server, client).await?;
    let [as_standby, risks_as_standby] = match server.settings.is_standby {
        true => standby::judge(server, client).await?,
        false => Default::default(),
    };
    if !as_standby.is_empty() {
        return Ok([as_standby, risks_as_standby]);
    }
    obstacles.extend(publication_obstacle(options, &capabilities).filter(|_| begins && publications.is_empty()));
    let mut risks = risks(server, provider, &capabilities, &publications);
    risks.extend(risks_as_standby);
    if begins && publications.is_empty() && options.records.publication.mode == PublicationMode::AllTables {
        obstacles.extend(widening_obstacle(client).await?);
        risks.extend((!capabilities.superuser && capabilities.may_create).then(|| {
            let cause = "only a superuser, or the admin of a managed service, may create a publication of all tables";
            Problem::new(cause, NARROWER_REMEDY)
        }));
    }
    Ok([obstacles, risks])
}

/// An imported connector may have read a narrower publication than its settings say, which an admin made for it.
async fn widening_obstacle(client: &mut Client) -> Result<Option<Problem>, SourceError> {
    const SQL: &str = "SELECT c.oid::regclass FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
        WHERE c.relkind = 'r' AND c.relpersistence = 'p' AND c.oid >= 16384 AND c.relreplident <> 'f' \
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid \
          AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) \
        AND (SELECT bool_and(NOT puballtables) FROM pg_publication WHERE puballtables OR pubname !~ '^logweir_') \
        AND (n.nspname, c.relname) NOT IN (SELECT schemaname, tablename FROM pg_publication_tables) LIMIT 1";
    let table = client.query(SQL, &[]).await?.into_iter().flatten().flatten().next();
    Ok(table.map(|table| {
        let cause = format!(
            "a publication of all tables would make updates and deletes of {table} fail, which has no replica identity \
             and is left out of the database's publications"
        );
        Problem::new(cause, NARROWER_REMEDY)
    }))
}

fn publication_obstacle(options: &Options, capabilities: &Capabilities) -> Option<Problem> {
    let [name, _] = options.records.publication_names();
    let create = format!("have a superuser run CREATE PUBLICATION {} FOR ALL TABLES", identifier(&name));
    let create = format!("{create} and name it in `publication.name`");
    match options.records.publication.mode {
        PublicationMode::Managed => (!capabilities.may_create).then(|| {
            let grant = format!(
                "GRANT CREATE ON DATABASE {} TO {}",
                identifier(options.url.database_or_user()),
                identifier(&options.url.user)
            );
            Problem::new("the user may not create a publication", format!("{LEAST_PRIVILEGE}; or {grant}"))
        }),
        // Managed services let a role that is not quite a superuser do it, so the server is left to refuse.
        PublicationMode::AllTables if capabilities.superuser || capabilities.may_create => None,
        PublicationMode::AllTables | PublicationMode::Existing => Some(Problem::new(
            format!("the publication {name} does not exist"),
            format!("{create}, or set `publication.mode: managed`"),
        )),
    }
}

fn risks(
    server: &Server,
    provider: Provider,
    capabilities: &Capabilities,
    publications: &[Publication],
) -> Vec<Problem> {
    let host = &server.endpoint.host;
    let mut risks = Vec::new();
    if capabilities.retention_unlimited {
        let cause =
            format!("max_slot_wal_keep_size is not set on {host}, so a stopped source can fill its disk with WAL");
        risks.push(Problem::new(cause, provider.setting("max_slot_wal_keep_size", "what the disk can spare")));
    }
    if provider == Provider::Neon {
        let cause = "Neon removes a slot that has not been read for about 40 hours, which leaves a gap";
        risks.push(Problem::new(cause, "never leave the source stopped or paused for that long"));
    }
    if capabilities.is_unencoded {
        let cause = "the database's encoding is SQL_ASCII, so it takes any bytes as text, and a captured value that is not \
                     UTF-8 stops the source";
        risks.push(Problem::new(cause, "convert the database to UTF8, or see that its applications write UTF-8"));
    }

    if server.endpoint.options.url.hosts.len() > 1 && !capabilities.waits_for_standbys {
        let cause = format!("{host} may send changes that its standby lacks, which a failover then turns into a gap");
        risks.push(Problem::new(
            cause,
            "on PostgreSQL 17 and later, name the standby's slot in synchronized_standby_slots",
        ));
    }
    risks.extend(publications.first().and_then(Publication::problem));
    risks
}
