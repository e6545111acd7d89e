//! The tables that a source would capture, as the server has them now.

use std::sync::Arc;

use capture::{Problem, SourceError, Survey};
use change::{TableName, TableSchema};

use super::{Inventory, Server};
use crate::Options;
use crate::definition::{TableFacts, load_types};

pub(crate) async fn survey(options: &Arc<Options>) -> Result<Survey, SourceError> {
    let (mut tables, left_out) = tables(options).await?;
    tables.sort_by(|one, other| one.name.cmp(&other.name));
    let warnings = tables.iter().filter_map(|table| unlogged_key(options, table)).collect();
    Ok(Survey { tables, left_out, warnings })
}

/// A warning, if `keys` gives a table a key that is not within its replica identity.
fn unlogged_key(options: &Options, table: &TableSchema) -> Option<Problem> {
    let chosen = options.source.with_key(table.clone()).key;
    if !table.partial_before || chosen.iter().all(|column| table.key.contains(column)) {
        return None;
    }
    let cause =
        format!("the log lacks the old values of the key chosen for {}, so its deletes have no key", table.name);
    Some(Problem::new(
        cause,
        format!("give the source `before: full`, or ALTER TABLE {} REPLICA IDENTITY FULL", table.name),
    ))
}

/// With the names of the others.
async fn tables(options: &Arc<Options>) -> Result<(Vec<TableSchema>, Vec<TableName>), SourceError> {
    let first = Server::readable(options).await?.into_iter().next();
    let Some((server, mut client)) = first else { return Ok(Default::default()) };
    let inventory = Inventory::load(&server, &mut client).await?;
    let oids = inventory.to_capture(options).map(|table| table.oid).collect();
    let facts = TableFacts::load(&server, &mut client, oids, false).await?;
    let left_out = inventory.tables.into_iter().filter(|table| !facts.contains_key(&table.oid));
    let left_out = left_out.map(|table| table.name).collect();
    let described: Vec<_> = facts.into_values().map(|facts| (facts.relation(), facts)).collect();
    let types = load_types(&mut client, described.iter().map(|(relation, _)| relation).collect()).await?;
    client.close().await;
    let tables = described.into_iter().map(|(relation, facts)| facts.definition(options, relation, &types).schema);
    Ok((tables.collect(), left_out))
}
