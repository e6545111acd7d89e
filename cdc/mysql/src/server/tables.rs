//! The tables that a source would capture, as the server has them now.

use capture::{Host, SourceError};
use change::TableSchema;

use super::{Endpoint, Server, driver_error};
use crate::Options;
use crate::catalog::DefinitionCatalog;
use crate::reader::Scope;

/// Asks the first host that answers.
pub(crate) async fn tables(options: &Options) -> Result<Vec<TableSchema>, SourceError> {
    let mut outcome = Ok(Vec::new());
    for host in &options.url.hosts {
        outcome = tables_on(options, host).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

async fn tables_on(options: &Options, host: &Host) -> Result<Vec<TableSchema>, SourceError> {
    let (endpoint, mut conn) = Endpoint::open(options, host).await?;
    let server = Server::inspect(endpoint, &mut conn).await?;
    let scope = Scope::new(options, &server);
    let catalog = DefinitionCatalog::load(&mut conn, &server.dialect, &|database| scope.tracks(database))
        .await
        .map_err(driver_error)?;
    conn.disconnect().await.map_err(driver_error)?;
    let selected = catalog.tables().filter(|table| scope.selects(table));
    let defined = selected.filter_map(|table| Some((table, catalog.table(table)?.ok()?)));
    let tables = defined.filter(|(_, definition)| !definition.sequence);
    Ok(tables.map(|(name, definition)| definition.table_schema(server.flavor, &options.source.name, name)).collect())
}
