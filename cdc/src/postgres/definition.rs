//! A table's definition: the columns that the log gives, with what only the catalog knows about them.
//!
//! Names, types and the replica identity come from the Relation message in force, so a row is always decoded as it
//! was written. Nullability, defaults and a key that is not the identity come from today's catalog, and are matched by
//! name and type; a column that the catalog no longer has is nullable, with no default.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::client::{Client, Error, array};
use super::pgoutput::{Relation, RelationColumn};
use super::server::Server;
use super::types::{self, Attribute, TypeCatalog};
use crate::change::{Content, Engine, TableId, TableName, TableSchema};
use crate::source::SourceOptions;

/// Changes when a table's columns do. `c` is its row of `pg_class`.
pub(super) const SIGNATURE: &str = "(SELECT coalesce(string_agg(concat_ws(':', attname, atttypid, atttypmod), ',' ORDER BY attnum), '') \
     FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Definition {
    pub relation: Relation,
    /// Before the options have chosen another key.
    pub schema: TableSchema,
}

/// What the catalog says of a table now.
#[derive(Debug, Deserialize)]
pub(super) struct Facts {
    pub oid: u32,
    namespace: String,
    name: String,
    pub partitioned: bool,
    identity: String,
    pub rows: f64,
    pub signature: String,
    columns: Vec<ColumnFacts>,
    /// The unique indexes that identify rows: the replica identity's, then the primary key, then others.
    keys: Vec<KeyFacts>,
    /// The publication's column list and row filter.
    published: Option<Vec<String>>,
    publishes_generated: bool,
    pub filter: Option<String>,
}

#[derive(Debug, Deserialize)]
struct ColumnFacts {
    name: String,
    type_oid: u32,
    modifier: i32,
    required: bool,
    default: Option<String>,
    generated: bool,
}

#[derive(Debug, Deserialize)]
struct KeyFacts {
    columns: Vec<String>,
    is_identity: bool,
    /// Where the operators that order it are, if not in `pg_catalog`.
    operator_schemas: Vec<String>,
}

impl Facts {
    /// Tables that no longer exist are left out. Asking how they are `published` waits for DDL on any published table.
    pub async fn load(
        server: &Server,
        client: &mut Client,
        oids: Vec<u32>,
        published: bool,
    ) -> Result<HashMap<u32, Self>, Error> {
        let details = match server.version >= 150_000 {
            true => "attnames AS published, rowfilter AS filter",
            false => "NULL::name[] AS published, NULL::text AS filter",
        };
        let publishes_generated = server.version >= 180_000;
        let sql = format!(
            "WITH published AS MATERIALIZED (
               SELECT DISTINCT ON (1, 2) schemaname, tablename, {details} FROM pg_publication_tables
               WHERE {published} AND pubname IN ($2, $3))
             SELECT c.oid::int8, n.nspname AS namespace, c.relname AS name, c.relkind = 'p' AS partitioned,
               c.relreplident AS identity, greatest(c.reltuples, 0) AS rows, {SIGNATURE} AS signature, p.published, p.filter,
               {publishes_generated} AS publishes_generated,
               ARRAY(SELECT json_build_object('name', attname, 'type_oid', atttypid::int8, 'modifier', atttypmod,
                       'required', attnotnull, 'generated', attgenerated <> '',
                       'default', CASE attgenerated WHEN '' THEN pg_get_expr(adbin, adrelid) END)
                     FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
                     WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS columns,
               ARRAY(SELECT json_build_object('columns', k.names, 'is_identity', k.is_identity, 'operator_schemas',
                       ARRAY(SELECT DISTINCT nspname FROM pg_opclass o JOIN pg_namespace s ON s.oid = o.opcnamespace
                             WHERE o.oid = ANY (i.indclass) AND nspname <> 'pg_catalog'))
                     FROM pg_index i, LATERAL (
                       SELECT array_agg(attname ORDER BY place) AS names, bool_and(attnotnull) AS required,
                         i.indimmediate AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident ELSE false END AS is_identity
                       FROM unnest(i.indkey) WITH ORDINALITY AS part (number, place)
                       JOIN pg_attribute ON attrelid = c.oid AND attnum = number WHERE place <= i.indnkeyatts) k
                     WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND NOT i.indisexclusion
                       AND i.indpred IS NULL AND i.indexprs IS NULL AND k.required
                     ORDER BY k.is_identity DESC, i.indisprimary DESC, i.indexrelid) AS keys
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             LEFT JOIN published p ON p.schemaname = n.nspname AND p.tablename = c.relname
             WHERE c.oid = ANY ($1::oid[])"
        );
        let [all, inserts] = server.endpoint.options.publication_names();
        let tables: Vec<Self> = client.select(&sql, &[&array(oids), &all, &inserts]).await?;
        Ok(tables.into_iter().map(|facts| (facts.oid, facts)).collect())
    }

    /// What the server would send for the table now.
    pub fn relation(&self) -> Relation {
        let (full_identity, identity) = (self.identity == "f", self.keys.first().filter(|key| key.is_identity));
        let is_published = |column: &&ColumnFacts| match &self.published {
            // Before version 18 the list can name a generated column that is not sent.
            Some(names) => names.contains(&column.name) && (!column.generated || self.publishes_generated),
            None => !column.generated,
        };
        let columns = self.columns.iter().filter(is_published).map(|column| RelationColumn {
            name: column.name.clone(),
            type_oid: column.type_oid,
            modifier: column.modifier,
            in_identity: full_identity || identity.is_some_and(|key| key.columns.contains(&column.name)),
        });
        Relation {
            oid: self.oid,
            name: TableName::new(&self.namespace, &self.name),
            full_identity,
            columns: columns.collect(),
        }
    }

    pub fn operator_schemas(&self) -> BTreeSet<&str> {
        self.keys.iter().flat_map(|key| &key.operator_schemas).map(String::as_str).collect()
    }
}

/// The types of these tables' columns.
pub(super) async fn load_types(client: &mut Client, relations: Vec<&Relation>) -> Result<TypeCatalog, Error> {
    let oids = relations.iter().flat_map(|relation| &relation.columns).map(|column| column.type_oid);
    let oids: BTreeSet<_> = oids.filter(|oid| !types::is_builtin(*oid)).collect();
    let rows = if oids.is_empty() { Vec::new() } else { client.query(TypeCatalog::QUERY, &[&array(oids)]).await? };
    Ok(TypeCatalog::from_rows(&rows))
}

impl Definition {
    pub fn new(options: &SourceOptions, relation: Relation, facts: Option<&Facts>, types: &TypeCatalog) -> Self {
        let known: HashMap<_, _> =
            facts.iter().flat_map(|facts| &facts.columns).map(|c| (c.name.as_str(), c)).collect();
        let key = key(&relation, facts);
        let column = |(place, column): (usize, &RelationColumn)| {
            let same = known.get(column.name.as_str()).filter(|known| known.type_oid == column.type_oid);
            let nullable = !same.is_some_and(|known| known.required) && !key.contains(&place);
            let (name, default) = (column.name.clone(), same.and_then(|known| known.default.clone()));
            types::column(
                &Attribute { name, type_oid: column.type_oid, modifier: column.modifier, nullable, default },
                types,
            )
        };
        let schema = TableSchema {
            engine: Engine::Postgres,
            content: Content::Rows,
            source: options.name.clone(),
            database: options.database().to_owned(),
            name: relation.name.clone(),
            id: Some(TableId(relation.oid.into())),
            columns: relation.columns.iter().enumerate().map(column).collect(),
            partial_before: !relation.full_identity,
            key,
        };
        Self { relation, schema }
    }
}

/// The replica identity, so that every delete finds its row. Without one, or with whole old rows, the catalog's key.
fn key(relation: &Relation, facts: Option<&Facts>) -> Vec<usize> {
    let place = |name: &String| relation.columns.iter().position(|column| column.name == *name);
    let mut keys = facts
        .iter()
        .flat_map(|facts| &facts.keys)
        .filter_map(|key| key.columns.iter().map(place).collect::<Option<Vec<_>>>());
    let flagged =
        relation.columns.iter().enumerate().filter(|(_, column)| column.in_identity && !relation.full_identity);
    let identity: Vec<_> = flagged.map(|(place, _)| place).collect();
    if identity.is_empty() {
        return keys.next().unwrap_or_default();
    }
    // The message does not say in which order the key has its columns.
    keys.find(|key| key.len() == identity.len() && key.iter().all(|place| identity.contains(place))).unwrap_or(identity)
}
