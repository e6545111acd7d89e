//! What a source's options say about databases, tables and keys.

use xxhash_rust::xxh3::xxh3_64;

use crate::change::{Engine, TableName, TableSchema};
use crate::mysql::catalog::TableDef;
use crate::mysql::server::Server;
use crate::source::SourceOptions;

const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];
/// Raised by a release that would give the same log other offsets.
const MAPPING_VERSION: u32 = 1;

#[derive(Clone, Copy)]
pub(in crate::mysql) struct Scope<'a> {
    options: &'a SourceOptions,
    engine: Engine,
    ignores_case: bool,
    /// Changes when other databases may be tracked.
    pub databases_digest: u64,
}

impl<'a> Scope<'a> {
    pub fn new(options: &'a SourceOptions, server: &Server) -> Self {
        let ignores_case = server.variable("lower_case_table_names") != "0";
        let databases_digest = digest(&(&options.url.database, &options.databases));
        Self { options, engine: server.engine, ignores_case, databases_digest }
    }

    /// Whether the definitions of a database's tables are followed. An uncaptured one may be renamed to a captured.
    pub fn tracks(&self, database: &str) -> bool {
        match self.options.url.database.as_ref().filter(|_| self.options.databases.is_empty()) {
            Some(only) => only == database || self.ignores_case && only.to_lowercase() == database.to_lowercase(),
            None => !SYSTEM_DATABASES.contains(&database) && self.options.databases.selects(database),
        }
    }

    pub fn selects(&self, table: &TableName) -> bool {
        self.tracks(&table.namespace) && self.options.tables.selects(&table.to_string())
    }

    /// The table as its events describe it.
    pub fn schema(&self, table: &TableName, definition: &TableDef) -> TableSchema {
        let mut schema = definition.table_schema(self.engine, &self.options.name, table);
        let (name, mut key) = (table.to_string(), Vec::new());
        for pattern in self.options.keys.iter().filter(|rule| rule.tables.matches(&name)).flat_map(|rule| &rule.columns)
        {
            let matching = schema.columns.iter().enumerate().filter(|(_, column)| pattern.matches(&column.name));
            key.extend(matching.map(|(index, _)| index).filter(|index| !key.contains(index)).collect::<Vec<_>>());
        }
        if !key.is_empty() {
            schema.key = key;
        }
        schema
    }

    /// The places of the columns that `skip_unchanged` does not compare, since no event shows them.
    pub fn unseen_columns(&self, table: &TableName, schema: &TableSchema) -> Vec<usize> {
        let columns = schema.columns.iter().enumerate().filter(|_| self.options.skip_unchanged);
        let dropped =
            columns.filter(|(_, column)| !self.options.kept_columns.selects(&format!("{table}.{}", column.name)));
        dropped.map(|(place, _)| place).filter(|place| !schema.key.contains(place)).collect()
    }

    /// Changes when the same log could give other records.
    pub fn settings_digest(&self) -> u64 {
        let o = self.options;
        let notices = (o.transaction_topic, o.schema_change_topic);
        let events = (o.tombstones, &o.skip_operations, o.skip_unchanged.then_some(&o.kept_columns), o.include_query);
        digest(&(MAPPING_VERSION, self.databases_digest, &o.tables, &o.keys, notices, events))
    }
}

fn digest(settings: &impl serde::Serialize) -> u64 {
    xxh3_64(&serde_json::to_vec(settings).unwrap_or_default())
}
