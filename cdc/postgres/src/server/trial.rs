//! Tries each table's snapshot as the source's role, without reading a row.

use capture::snapshot::{Job, Purpose};
use capture::{Finding, Problem, Severity, SourceError};

use super::{Publication, Server};
use crate::client::{Client, identifier, qualified};
use crate::definition::{TableFacts, load_types};
use crate::row_security;
use crate::snapshot::{self, Scan, TableReader};

/// Beyond these, a lack shows when the snapshot meets it.
const TABLES_TRIED_MAX: usize = 10_000;
const INSUFFICIENT_PRIVILEGE: &str = "42501";

pub(super) async fn try_tables(
    server: &Server,
    client: &mut Client,
    mut oids: Vec<u32>,
    publication: Option<&Publication>,
) -> Result<Vec<Finding>, SourceError> {
    let options = &server.endpoint.options;
    oids.truncate(TABLES_TRIED_MAX);
    let facts = TableFacts::load(server, client, oids, true).await?;
    let mut described: Vec<_> = facts.into_values().map(|facts| (facts.relation(), facts)).collect();
    described.sort_by(|(one, _), (other, _)| one.name.cmp(&other.name));
    let types = load_types(client, described.iter().map(|(relation, _)| relation).collect()).await?;
    let mut reading = snapshot::connect(server).await?;
    reading.command("SET lock_timeout = '100ms'").await?;
    let mut findings = Vec::new();
    for (relation, facts) in described {
        let schema = facts.definition(options, relation, &types).schema;
        let identity = schema.key.clone();
        let schema = options.source.with_key(schema);
        let table = schema.name.clone();
        let job =
            Job { condition: options.source.snapshot_filter(&table), ..Job::new(table.clone(), Purpose::Initial) };
        let excluded = options.source.excluded_columns(&schema);
        let scan = Scan { job, facts, schema, identity, excluded, keeps_shapes: false };
        let severity = if options.source.snapshots_table(&table) { Severity::Error } else { Severity::Warning };
        let obstacle = obstacle(server, &mut reading, &scan).await?;
        findings.extend(obstacle.map(|problem| Finding { severity, problem }));
        let lacking = lacking_generated_columns(server, &scan, publication);
        findings.extend(lacking.map(|problem| Finding { severity: Severity::Warning, problem }));
    }
    reading.close().await;
    Ok(findings)
}

async fn obstacle(server: &Server, client: &mut Client, scan: &Scan) -> Result<Option<Problem>, SourceError> {
    let options = &server.endpoint.options;
    let table = &scan.schema.name;
    let reader = match TableReader::new(scan, 1) {
        Ok(reader) => reader,
        Err(error) => return Ok(Some(error.problem().clone())),
    };
    match reader.try_out(client).await {
        Ok(()) if scan.facts.has_row_security => {
            let verdict = row_security::require_all_rows(client, options, scan.facts.oid, table).await;
            Ok(verdict.err().map(|error| error.problem().clone()))
        }
        Ok(()) => Ok(None),
        Err(error) if error.is_lock_timeout() => Ok(None),
        Err(error) if error.code() == Some(INSUFFICIENT_PRIVILEGE) => {
            let role = identifier(&options.url.user);
            let columns = scan.schema.columns.iter().enumerate().filter(|(place, _)| scan.needs(*place));
            let columns: Vec<_> = columns.map(|(_, column)| identifier(&column.name)).collect();
            let columns = if scan.excluded.is_empty() { String::new() } else { format!(" ({})", columns.join(", ")) };
            let schema = identifier(&table.namespace);
            let remedy = format!(
                "GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT SELECT{columns} ON {} TO {role}",
                qualified(table)
            );
            Ok(Some(Problem::new(
                format!("the user may not read {table}, so it can have no snapshot: {error}"),
                remedy,
            )))
        }
        Err(error) if error.code().is_some() => {
            let remedy = "correct its condition under `snapshots.filters`, or leave the table out with `tables`";
            Ok(Some(Problem::new(format!("the snapshot of {table} would fail: {error}"), remedy)))
        }
        Err(error) => Err(error.into()),
    }
}

fn lacking_generated_columns(server: &Server, scan: &Scan, publication: Option<&Publication>) -> Option<Problem> {
    let table = &scan.schema.name;
    let is_wanted = |name: &&str| {
        scan.schema.columns.iter().all(|column| column.name != **name)
            && server.endpoint.options.source.kept_columns.selects(&format!("{table}.{name}"))
    };
    let lacking = scan.facts.generated_columns().filter(is_wanted).collect::<Vec<_>>().join(", ");
    let remedy = match publication {
        _ if server.version < 180_000 => "upgrade to PostgreSQL 18, which can publish stored ones".to_owned(),
        // One that is yet to be created will have them.
        None => return None,
        Some(publication) if publication.publishes_generated => {
            "make them STORED, and add them to the table's column list in the publication if it has one".to_owned()
        }
        Some(publication) => {
            format!("ALTER PUBLICATION {} SET (publish_generated_columns = stored)", identifier(&publication.name))
        }
    };
    let cause = format!("the events of {table} lack its generated columns {lacking}");
    (!lacking.is_empty()).then(|| Problem::new(cause, format!("{remedy}; or list them under `columns.exclude`")))
}
