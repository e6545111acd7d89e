//! A table's definition: the columns that the log gives, with what only the catalog knows about them.
//!
//! Names, types and the replica identity come from the Relation message in force, so a row is always decoded as it
//! was written. Ids, nullability and a key that is not the identity come from the table's structure at that time.
//! Defaults and the labels of enums come from today's catalog, while that has the column.

use std::collections::{BTreeSet, HashMap};

use change::{Column, ColumnId, Content, TableId, TableName, TableSchema};
use serde::{Deserialize, Serialize};

use super::client::{Client, Error, Row, array};
use super::evidence::{Evidence, Number};
use super::pgoutput::{Relation, RelationColumn};
use super::server::Server;
use super::structure::{self, Structure};
use super::types::{self, Attribute, TypeCatalog};
use crate::dialect::ENGINE;
use crate::{OldRows, Options};

/// Changes when a table's columns do. `c` is its row of `pg_class`.
pub(super) const SIGNATURE: &str = "(SELECT coalesce(string_agg(concat_ws(':', attnum, attname, atttypid, atttypmod), ',' ORDER BY attnum), '') \
     FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Definition {
    pub relation: Relation,
    /// Before the options have chosen another key.
    pub schema: TableSchema,
    /// Whether several rows can have one key until their transaction ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_deferrable_key: bool,
}

/// Each column's type and default in today's catalog, by its number.
#[derive(Debug, Default, Deserialize)]
pub(super) struct Defaults(HashMap<u32, (u32, Option<String>)>);

const DEFAULTS: &str = "(SELECT coalesce(json_object_agg(attnum, json_build_array(atttypid::int8, \
       CASE attgenerated WHEN '' THEN pg_get_expr(adbin, adrelid) END)), '{}') \
     FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum \
     WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)";

impl Defaults {
    pub async fn load(client: &mut Client, oid: u32) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Answer {
            defaults: Defaults,
        }
        let sql = format!("SELECT {DEFAULTS} AS defaults FROM (SELECT $1::oid AS oid) c");
        Ok(client.select_one::<Answer>(&sql, &[&oid.to_string()]).await?.defaults)
    }

    /// `None` if the column is gone, or has another type now.
    fn of(&self, number: Option<u32>, column: &RelationColumn) -> Option<&Option<String>> {
        self.0.get(&number?).filter(|(type_oid, _)| *type_oid == column.type_oid).map(|(_, default)| default)
    }
}

/// What the catalog says of a table now.
#[derive(Debug, Deserialize)]
pub(super) struct TableFacts {
    pub oid: u32,
    namespace: String,
    name: String,
    pub partitioned: bool,
    identity: String,
    pub rows: f64,
    pub signature: String,
    structure: Structure,
    defaults: Defaults,
    /// Where the operators that order its keys are, if not in `pg_catalog`.
    pub operator_schemas: Vec<String>,
    /// The publication's column list and row filter.
    published: Option<Vec<String>>,
    publishes_generated: bool,
    pub filter: Option<String>,
    /// Whether its policies apply to the role.
    pub has_row_security: bool,
    /// The columns that the role may not read.
    pub unreadable: Vec<String>,
}

impl TableFacts {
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
        let structure = Structure::sql();
        let sql = format!(
            "WITH published AS MATERIALIZED (
               SELECT DISTINCT ON (1, 2) schemaname, tablename, {details} FROM pg_publication_tables
               WHERE {published} AND pubname IN ($2, $3))
             SELECT c.oid::int8, n.nspname AS namespace, c.relname AS name, c.relkind = 'p' AS partitioned,
               c.relreplident AS identity, greatest(c.reltuples, 0) AS rows, {SIGNATURE} AS signature, p.published, p.filter,
               {publishes_generated} AS publishes_generated, {structure} AS structure,
                              {DEFAULTS} AS defaults, coalesce(row_security_active(c.oid), false) AS has_row_security,
               ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                     AND NOT has_column_privilege(c.oid, attnum, 'SELECT')) AS unreadable,

               ARRAY(SELECT DISTINCT nspname FROM pg_index i JOIN pg_opclass o ON o.oid = ANY (i.indclass)
                     JOIN pg_namespace s ON s.oid = o.opcnamespace
                     WHERE i.indrelid = c.oid AND i.indisunique AND nspname <> 'pg_catalog') AS operator_schemas
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             LEFT JOIN published p ON p.schemaname = n.nspname AND p.tablename = c.relname
             WHERE c.oid = ANY ($1::oid[])"
        );
        let [all, inserts] = server.endpoint.options.records.publication_names();
        let tables: Vec<Self> = client.select(&sql, &[&array(oids), &all, &inserts]).await?;
        Ok(tables.into_iter().map(|facts| (facts.oid, facts)).collect())
    }

    pub fn generated_columns(&self) -> impl Iterator<Item = &str> {
        self.structure.columns.iter().filter(|column| column.generated).map(|column| column.name.as_str())
    }

    /// What the server would send for the table now.
    pub fn relation(&self) -> Relation {
        let is_published = |column: &&structure::Attribute| match &self.published {
            // Before version 18 the list can name a generated column that is not sent.
            Some(names) => names.contains(&column.name) && (!column.generated || self.publishes_generated),
            None => !column.generated,
        };
        self.structure.relation(
            self.oid,
            TableName::new(&self.namespace, &self.name),
            self.identity == "f",
            is_published,
        )
    }

    /// The table as a snapshot reads it. `relation` is [`Self::relation`].
    pub fn definition(&self, options: &Options, relation: Relation, types: &TypeCatalog) -> Definition {
        self.structure.definition(options, relation, &self.defaults, types)
    }
}

impl Structure {
    pub fn relation(
        &self,
        oid: u32,
        name: TableName,
        full_identity: bool,
        is_published: impl Fn(&&structure::Attribute) -> bool,
    ) -> Relation {
        let identity = self.keys.first().filter(|key| key.is_identity);
        let columns = self.columns.iter().filter(is_published).map(|column| RelationColumn {
            name: column.name.clone(),
            type_oid: column.type_oid,
            modifier: column.modifier,
            in_identity: full_identity || identity.is_some_and(|key| key.columns.contains(&column.number)),
        });
        Relation { oid, name, full_identity, columns: columns.collect() }
    }

    pub fn definition(
        &self,
        options: &Options,
        relation: Relation,
        defaults: &Defaults,
        types: &TypeCatalog,
    ) -> Definition {
        let evidence = Evidence::exactly(self);
        let numbers = evidence.numbers(&relation);
        let key = evidence.key(&relation, &numbers, None).unwrap_or_default();
        Definition::new(options, relation, (&numbers, key), evidence, defaults, types)
    }
}

/// The types of these tables' columns.
pub(super) async fn load_types(client: &mut Client, relations: Vec<&Relation>) -> Result<TypeCatalog, Error> {
    Ok(TypeCatalog::from_rows(&load_type_rows(client, relations).await?))
}

pub(super) async fn load_type_rows(client: &mut Client, relations: Vec<&Relation>) -> Result<Vec<Row>, Error> {
    let oids = relations.iter().flat_map(|relation| &relation.columns).map(|column| column.type_oid);
    let oids: BTreeSet<_> = oids.filter(|oid| !types::is_builtin(*oid)).collect();
    if oids.is_empty() { Ok(Vec::new()) } else { client.query(TypeCatalog::QUERY, &[&array(oids)]).await }
}

impl Definition {
    pub fn new(
        options: &Options,
        relation: Relation,
        (numbers, key): (&[Number], Vec<usize>),
        evidence: Evidence,
        defaults: &Defaults,
        types: &TypeCatalog,
    ) -> Self {
        let column = |(place, (column, number)): (usize, (&RelationColumn, &Number))| {
            let name = column.name.clone();
            let type_oid = column.type_oid;
            let id = number.known();
            let same = id.and_then(|id| evidence.attributes(id).find(|known| known.type_oid == type_oid));
            let nullable = !same.is_some_and(|known| known.required) && !key.contains(&place);
            let default = defaults.of(id, column).cloned().flatten();
            Column {
                id: id.map(ColumnId),
                collation: same.and_then(|known| known.locale.clone()),
                former_names: if let Number::Unknown(names) = number { names.clone() } else { Vec::new() },
                ..types::column(&Attribute { name, type_oid, modifier: column.modifier, nullable, default }, types)
            }
        };
        let key_numbers: Vec<_> = key.iter().filter_map(|place| numbers.get(*place)?.known()).collect();
        let mut keys = evidence.structures().flat_map(|structure| &structure.keys);
        let has_deferrable_key = keys.find(|key| key.columns == key_numbers).is_some_and(|key| key.is_deferrable);
        let schema = TableSchema {
            engine: ENGINE,
            content: Content::Rows,
            source: options.source.name.clone(),
            database: options.url.database_or_user().to_owned(),
            name: relation.name.clone(),
            id: Some(TableId(relation.oid.into())),
            columns: relation.columns.iter().zip(numbers).enumerate().map(column).collect(),
            partial_before: !relation.full_identity && options.records.before == OldRows::Logged,
            plain: None,
            documents: None,
            key,
        };
        Self { relation, schema, has_deferrable_key }
    }

    /// Gives each column that the catalog no longer has the type and the default of the table's last definition.
    /// An error names a column whose type nothing describes.
    pub fn complete_from(&mut self, last: Option<&Self>, defaults: &Defaults, types: &[Row]) -> Result<(), String> {
        let is_known =
            |oid: u32| types::is_builtin(oid) || types.iter().any(|row| row.first() == Some(&Some(oid.to_string())));
        for (sent, column) in self.relation.columns.iter().zip(&mut self.schema.columns) {
            if defaults.of(column.id.map(|id| id.0), sent).is_some() {
                continue;
            }
            let mut earlier = last.iter().flat_map(|last| last.relation.columns.iter().zip(&last.schema.columns));
            let is_same = |(old, _): &(&RelationColumn, &Column)| {
                (&old.name, old.type_oid, old.modifier) == (&sent.name, sent.type_oid, sent.modifier)
            };
            match earlier.find(is_same) {
                Some((_, old)) => {
                    let former_names = std::mem::take(&mut column.former_names);
                    *column = Column { id: column.id, former_names, nullable: column.nullable, ..old.clone() };
                }
                None if is_known(sent.type_oid) => {}
                None => return Err(sent.name.clone()),
            }
        }
        Ok(())
    }

    /// Whether it has the ids of this structure, and requires no column that the structure does not.
    pub fn agrees_with(&self, structure: &Structure) -> bool {
        self.schema.columns.iter().enumerate().all(|(place, column)| {
            let own = column.id.and_then(|id| structure.column(id.0)).filter(|own| own.name == column.name);
            own.is_some_and(|own| own.required || column.nullable || self.schema.key.contains(&place))
        })
    }
}
