//! The tables that a source would capture, as the server has them now.

use capture::{Host, SourceError, Survey};

use super::{Endpoint, Server, driver_error};
use crate::Options;
use crate::catalog::DefinitionCatalog;
use crate::reader::Scope;

/// Asks the first host that answers.
pub(crate) async fn survey(options: &Options) -> Result<Survey, SourceError> {
    let mut outcome = Ok(Survey::default());
    for host in &options.url.hosts {
        outcome = tables_on(options, host).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

async fn tables_on(options: &Options, host: &Host) -> Result<Survey, SourceError> {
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
    let tables = tables.map(|(name, definition)| definition.table_schema(server.flavor, &options.source.name, name));
    let left_out = catalog.tables().filter(|table| !scope.selects(table)).cloned().collect();
    Ok(Survey { tables: tables.collect(), left_out, warnings: Vec::new() })
}
