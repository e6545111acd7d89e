//! What a Relation message leaves out about a table: its columns' numbers, its keys, and what its types are.
//!
//! One query gives it, to the reader and inside the event trigger. It takes no lock on the table, and has no defaults,
//! since those can hold secrets.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::Lsn;
use super::client::{Client, Error, Row, array};
use super::server::VISIBLE_END;
use super::trigger::Trigger;
use super::types::TypeCatalog;

/// Changes with a table's columns, unique indexes and replica identity. `c` is its row of `pg_class`.
pub(super) const VERSION: &str =
    "(SELECT ascii(c.relreplident::text) + coalesce(sum(written::text::int8), 0)::int8 FROM (
      SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
      UNION ALL SELECT xmin FROM pg_index WHERE indrelid = c.oid AND indisunique) parts (written))";

/// Follows the name of a collation under which texts with other bytes can be equal.
pub(super) const NONDETERMINISTIC: &str = " nondeterministic";

/// The name of an attribute's collation, or null if that goes by code points. The database's own is the 100th.
fn locale_sql() -> String {
    let by_code_points = "('C', 'POSIX', 'C.UTF-8', 'C.utf8')";
    format!(
        "CASE attcollation WHEN 0 THEN NULL
           WHEN 100 THEN (SELECT 'default' FROM pg_database d WHERE datname = current_database()
             AND CASE to_jsonb(d) ->> 'datlocprovider' WHEN 'b' THEN false WHEN 'i' THEN true
               ELSE datcollate NOT IN {by_code_points} END)
           ELSE (SELECT collname || CASE WHEN collisdeterministic THEN '' ELSE '{NONDETERMINISTIC}' END FROM pg_collation
             WHERE oid = attcollation AND collprovider <> 'b' AND (collprovider = 'i' OR collcollate NOT IN {by_code_points})) END"
    )
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Structure {
    pub version: i64,
    pub columns: Vec<Attribute>,
    /// The highest number that a column has had.
    pub last_number: u32,
    /// The unique indexes that identify rows: the replica identity's, then the primary key, then others.
    pub keys: Vec<Key>,
    /// The columns' types that can be dropped, as rows of [`TypeCatalog::QUERY`].
    pub types: Vec<Row>,
    /// Whether some publication has only some of its columns.
    pub has_column_list: bool,
    /// The last transactions that changed a column, and a unique index that the table was not created with.
    pub columns_xid: Option<u32>,
    pub keys_xid: Option<u32>,
    /// The stamp of the event trigger, if that was there to log the next change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trigger: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Attribute {
    pub number: u32,
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    pub required: bool,
    pub generated: bool,
    /// Its collation's name, unless that goes by code points. See [`NONDETERMINISTIC`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub locale: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Key {
    pub columns: Vec<u32>,
    pub is_identity: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_deferrable: bool,
}

impl Structure {
    /// An expression that gives it as JSON. `c` is the table's row of `pg_class`.
    pub fn sql() -> String {
        // Objects below 16384 are the system's.
        let own_types = "ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND atttypid >= 16384)";
        let types = TypeCatalog::QUERY.replace("$1", own_types);
        let locale = locale_sql();
        format!(
            "json_build_object('version', {VERSION},
    'last_number', c.relnatts,
    'columns', ARRAY(
      SELECT json_build_object('number', attnum, 'name', attname, 'type_oid', atttypid::int8, 'modifier', atttypmod,
        'required', attnotnull, 'generated', attgenerated <> '', 'locale', {locale})
      FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    'keys', ARRAY(
      SELECT json_build_object('columns', k.numbers, 'is_identity', k.is_identity, 'is_deferrable', NOT i.indimmediate)
                 FROM pg_index i, LATERAL (
        SELECT array_agg(attnum ORDER BY place) AS numbers, bool_and(attnotnull) AS required, i.indimmediate AND
          CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident ELSE false END AS is_identity
        FROM unnest(i.indkey) WITH ORDINALITY AS part (number, place)
        JOIN pg_attribute ON attrelid = c.oid AND attnum = number WHERE place <= i.indnkeyatts) k
      WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
        AND k.required
      ORDER BY k.is_identity DESC, i.indisprimary DESC, i.indexrelid),
    'has_column_list', EXISTS (
      SELECT FROM pg_publication_rel r WHERE prrelid = c.oid AND to_jsonb(r) ->> 'prattrs' IS NOT NULL),
    'columns_xid', (SELECT xmin::text::int8 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
      AND age(xmin) >= 0 ORDER BY age(xmin) LIMIT 1),
    'keys_xid', (SELECT i.xmin::text::int8 FROM pg_index i, pg_type t WHERE i.indrelid = c.oid AND i.indisunique
      AND t.oid = c.reltype AND NOT i.xmin = t.xmin AND age(i.xmin) >= 0 ORDER BY age(i.xmin) LIMIT 1),
    'types', ARRAY(SELECT json_build_array(id, name, form, base, detail)
      FROM ({types}) types (id, name, form, base, detail)))"
        )
    }

    /// The tables that still exist, and a place in the log that is after all that the answer shows.
    pub async fn load(client: &mut Client, oids: Vec<u32>) -> Result<(HashMap<u32, Self>, Lsn), Error> {
        #[derive(Deserialize)]
        struct Answer {
            tables: HashMap<u32, Structure>,
            end: Lsn,
        }
        let sql = format!(
            "SELECT coalesce(json_object_agg(c.oid, {}), '{{}}') AS tables, {VISIBLE_END} AS end \
             FROM pg_class c WHERE c.oid = ANY ($1::oid[])",
            Self::sql()
        );
        let Answer { tables, end } = client.select_one(&sql, &[&array(oids)]).await?;
        Ok((tables, end))
    }

    /// Much cheaper than [`Self::load`]: the version of a table that still exists, and the event trigger's stamp.
    pub async fn version(client: &mut Client, oid: u32) -> Result<(Option<i64>, Option<String>), Error> {
        #[derive(Deserialize)]
        struct Answer {
            version: Option<i64>,
            stamp: Option<String>,
        }
        let stamp = Trigger::stamp_sql();
        let sql = format!("SELECT (SELECT {VERSION} FROM pg_class c WHERE c.oid = $1) AS version, {stamp} AS stamp");
        let Answer { version, stamp } = client.select_one(&sql, &[&oid.to_string()]).await?;
        Ok((version, stamp))
    }

    pub fn column(&self, number: u32) -> Option<&Attribute> {
        self.columns.binary_search_by_key(&number, |column| column.number).ok().and_then(|at| self.columns.get(at))
    }
}
