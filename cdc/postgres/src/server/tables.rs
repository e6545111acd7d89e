//! The tables that a source would capture, as the server has them now.

use change::TableSchema;
use change::state::State;

use super::{Inventory, Server};
use crate::postgres::definition::{Facts, load_types};
use crate::{SourceError, SourceOptions};

pub(crate) async fn tables(options: &SourceOptions) -> Result<Vec<TableSchema>, SourceError> {
    let primary = Server::primaries(&options.as_stored(&State::new())).await?.into_iter().next();
    let Some((server, mut client)) = primary else { return Ok(Vec::new()) };
    let inventory = Inventory::load(&server, &mut client).await?;
    let oids = inventory.tables.iter().filter(|table| table.selected).map(|table| table.oid).collect();
    let facts = Facts::load(&server, &mut client, oids, false).await?;
    let described: Vec<_> = facts.into_values().map(|facts| (facts.relation(), facts)).collect();
    let types = load_types(&mut client, described.iter().map(|(relation, _)| relation).collect()).await?;
    client.close().await;
    Ok(described.into_iter().map(|(relation, facts)| facts.schema(options, relation, &types)).collect())
}
