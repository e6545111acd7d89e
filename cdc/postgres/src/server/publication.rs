//! The source's publications.
//!
//! PostgreSQL refuses an update or a delete of a table that publishes them and has no replica identity. So there are
//! two publications, one of everything and one of inserts and truncates, and each table is kept in the one that is
//! safe.

use capture::Problem;
use change::TableName;
use serde::Deserialize;

use super::{Coverage, Inventory, Server};
use crate::PublicationMode;
use crate::client::{Client, Error, identifier, qualified};

/// The set-up in which the source's role can only read.
pub(super) const LEAST_PRIVILEGE: &str = "have the tables' owner run CREATE PUBLICATION logweir FOR TABLE ..., grant SELECT on \
    them, and set `publication: {name: logweir, mode: existing}`";

/// How many tables are moved in one transaction, which locks them all.
const TABLES_PER_TRANSACTION: usize = 50;

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Publication {
    pub oid: u32,
    pub name: String,
    pub all_tables: bool,
    pub via_root: bool,
    pub all_changes: bool,
    pub publishes_generated: bool,
}

impl Publication {
    /// Those that exist, the one of everything first.
    pub async fn find(server: &Server, client: &mut Client) -> Result<Vec<Self>, Error> {
        const SQL: &str = "SELECT oid::int8, pubname AS name, puballtables AS all_tables, pubviaroot AS via_root, \
            pubinsert AND pubupdate AND pubdelete AS all_changes, \
            coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false) AS publishes_generated \
            FROM pg_publication p WHERE pubname = $1 OR pubname = $2 AND $3 ORDER BY pubname";
        let options = &server.endpoint.options;
        let [all, inserts] = options.records.publication_names();
        let managed = options.records.publication.mode == PublicationMode::Managed;
        client.select(SQL, &[&all, &inserts, &managed.to_string()]).await
    }

    /// What is amiss with it as the publication of everything.
    pub fn problem(&self) -> Option<Problem> {
        (!self.all_changes).then(|| {
            let remedy = format!(
                "ALTER PUBLICATION {} SET (publish = 'insert, update, delete, truncate')",
                identifier(&self.name)
            );
            Problem::new(format!("the publication {} leaves out inserts, updates or deletes", self.name), remedy)
        })
    }
}

/// What the mode calls for and the server lacks, each with the statement that creates it.
pub(crate) async fn missing_publications(server: &Server, client: &mut Client) -> Result<Vec<(String, String)>, Error> {
    let options = &server.endpoint.options;
    let existing = Publication::find(server, client).await?;
    let [all, inserts] = options.records.publication_names();
    let generated = if server.version >= 180_000 { ", publish_generated_columns = stored" } else { "" };
    let settings =
        format!("publish_via_partition_root = {}{generated}", options.records.publication.via_root.unwrap_or(true));
    let wanted = match options.records.publication.mode {
        PublicationMode::Managed => {
            vec![
                (all, format!("WITH ({settings})")),
                (inserts, format!("WITH ({settings}, publish = 'insert, truncate')")),
            ]
        }
        PublicationMode::AllTables => vec![(all, format!("FOR ALL TABLES WITH ({settings})"))],
        PublicationMode::Existing => Vec::new(),
    };
    let missing = wanted.iter().filter(|(name, _)| existing.iter().all(|other| other.name != *name));
    Ok(missing
        .map(|(name, clauses)| (name.clone(), format!("CREATE PUBLICATION {} {clauses}", identifier(name))))
        .collect())
}

/// Puts each table into the publication that is right for it now. Returns the tables that could not be moved, and why.
pub(crate) async fn publish(client: &mut Client, inventory: &Inventory) -> Result<Vec<(TableName, String)>, Error> {
    let statement = |verb: &str, coverage: Coverage, table: &TableName| {
        let publication = inventory.publication(coverage);
        publication
            .map(|p| format!("ALTER PUBLICATION {} {verb} TABLE ONLY {};", identifier(&p.name), qualified(table)))
    };
    let moves = inventory.tables.iter().filter(|table| table.wanted != table.coverage).map(|table| {
        let steps = [statement("DROP", table.coverage, &table.name), statement("ADD", table.wanted, &table.name)];
        (&table.name, steps.into_iter().flatten().collect::<String>())
    });
    let (moves, mut failures): (Vec<_>, _) = (moves.collect(), Vec::new());
    for batch in moves.chunks(TABLES_PER_TRANSACTION) {
        if batch.len() > 1
            && client.command(&batch.iter().map(|(_, sql)| sql.as_str()).collect::<String>()).await.is_ok()
        {
            continue;
        }
        for (table, sql) in batch {
            match client.command(sql).await {
                Ok(_) => {}
                Err(Error::Server(error)) => failures.push(((*table).clone(), error.to_string())),
                Err(error) => return Err(error),
            }
        }
    }
    Ok(failures)
}
