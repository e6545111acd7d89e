//! What a source's options say about databases, tables and keys.

use capture::digest;
use change::{TableName, TableSchema};

use crate::Options;
use crate::catalog::TableDef;
use crate::dialect::Flavor;
use crate::server::Server;

const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub options: &'a Options,
    flavor: Flavor,
    ignores_case: bool,
    /// Changes when other databases may be tracked.
    pub databases_digest: u64,
}

impl<'a> Scope<'a> {
    pub fn new(options: &'a Options, server: &Server) -> Self {
        let ignores_case = server.variable("lower_case_table_names") != "0";
        let databases_digest = digest(&(&options.url.database, &options.records.databases));
        Self { options, flavor: server.flavor, ignores_case, databases_digest }
    }

    /// Whether the definitions of a database's tables are followed. An uncaptured one may be renamed to a captured.
    pub fn tracks(&self, database: &str) -> bool {
        match self.options.url.database.as_ref().filter(|_| self.options.records.databases.is_empty()) {
            Some(only) => only == database || self.ignores_case && only.to_lowercase() == database.to_lowercase(),
            None => !SYSTEM_DATABASES.contains(&database) && self.options.records.databases.selects(database),
        }
    }

    pub fn selects(&self, table: &TableName) -> bool {
        self.tracks(&table.namespace) && self.options.source.records.tables.selects(&table.to_string())
    }

    /// The table as its events describe it.
    pub fn schema(&self, table: &TableName, definition: &TableDef) -> TableSchema {
        self.options.source.with_key(definition.table_schema(self.flavor, &self.options.source.name, table))
    }
}
