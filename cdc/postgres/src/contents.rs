//! Tells from two looks at a table's files and columns which values DDL may have changed. The log has no rows for those.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::client::{Client, Error, array};
use crate::structure::VERSION;

/// Changes with the labels of any enum, and the attributes of any composite type.
pub(crate) const TYPES_VERSION: &str =
    "(SELECT coalesce(sum(written::text::int8), 0)::int8 FROM (SELECT xmin FROM pg_enum
    UNION ALL SELECT a.xmin FROM pg_class JOIN pg_attribute a ON attrelid = oid WHERE relkind = 'c') parts (written))";
/// `text` and `varchar`, which spell their values alike.
const TEXT_TYPES: [u32; 2] = [25, 1043];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub oid: u32,
    /// That of its structure, and that of the types.
    pub versions: (i64, i64),
    /// By partition, or for itself. A new table's file has the table's number, and a rewrite or a truncate gives another.
    pub files: BTreeMap<u32, u32>,
    columns: BTreeMap<u32, ColumnContents>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct ColumnContents {
    /// The last transaction that altered it.
    altered_by: u32,
    type_oid: u32,
    /// Whether the rows from before it was added take a value from the catalog.
    has_initial_value: bool,
    /// A hash of each label of the enums in its type, and of the attributes of each composite.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    labels: BTreeSet<i32>,
}

/// What has happened to a table between two looks. Columns are given by their numbers.
#[derive(Default)]
pub(crate) struct Alterations {
    pub changed_columns: Vec<u32>,
    /// Added, and null in every row.
    pub null_columns: Vec<u32>,
    /// A partition may have lost its rows.
    pub has_lost_rows: bool,
}

/// The partitions of `c`, or else `c` itself, as `l`. It takes no locks.
const LEAVES: &str = "(WITH RECURSIVE tree (id) AS (
    SELECT c.oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = id WHERE c.relkind = 'p')
  SELECT id FROM tree) tree JOIN pg_class l ON l.oid = tree.id AND l.relkind = 'r'";

impl Contents {
    /// Tables that no longer exist are left out.
    pub async fn load(client: &mut Client, oids: &[u32]) -> Result<Vec<Self>, Error> {
        let sql = format!(
            "SELECT c.oid::int8, json_build_array({VERSION}, {TYPES_VERSION}) AS versions, coalesce(f.files, '{{}}') AS files,
               (SELECT coalesce(json_object_agg(a.attnum, json_build_object(
                   'altered_by', a.xmin::text::int8, 'type_oid', a.atttypid::int8,
                   'has_initial_value', EXISTS (
                     SELECT FROM pg_attribute WHERE attrelid = ANY (f.leaves) AND attname = a.attname AND atthasmissing),
                   'labels', ARRAY(
                     WITH RECURSIVE types (id) AS (SELECT a.atttypid WHERE a.atttypid >= 16384 UNION
                       SELECT part FROM types JOIN pg_type ON oid = id, unnest(ARRAY[typelem, typbasetype]
                         || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0)) part)
                     SELECT hashtext(e.oid || ':' || enumlabel) FROM types JOIN pg_enum e ON enumtypid = id UNION ALL
                     SELECT hashtext(id || ':' || ARRAY(SELECT attnum FROM pg_attribute
                         WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY 1)::text)
                       FROM types JOIN pg_type ON oid = id WHERE typrelid <> 0))), '{{}}')
                FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped) AS columns
             FROM pg_class c, LATERAL (
               SELECT array_agg(l.oid) AS leaves, json_object_agg(l.oid, l.relfilenode::int8) AS files FROM {LEAVES}) f
             WHERE c.oid = ANY ($1::oid[])"
        );
        client.select(&sql, &[&array(oids.iter().copied())]).await
    }

    /// Those of the tables that may have a value which is stored out of line.
    pub async fn with_large_values(client: &mut Client, oids: Vec<u32>) -> Result<Vec<u32>, Error> {
        let sql = format!(
            "SELECT c.oid FROM pg_class c WHERE c.oid = ANY ($1::oid[])
               AND EXISTS (SELECT FROM {LEAVES} WHERE pg_relation_size(nullif(l.reltoastrelid, 0)) > 0)"
        );
        match client.query(&sql, &[&array(oids.iter().copied())]).await {
            Err(error) if error.is_lock_timeout() => Ok(oids),
            rows => Ok(rows?.into_iter().flatten().flatten().filter_map(|oid| oid.parse().ok()).collect()),
        }
    }

    /// Whether DDL or a truncate can have changed rows since the table was created.
    pub fn has_history(&self) -> bool {
        self.files.iter().any(|(oid, file)| oid != file) || self.columns.values().any(|column| column.has_initial_value)
    }

    pub fn since(&self, earlier: &Self) -> Alterations {
        let was_rewritten = self.files.iter().any(|(oid, file)| earlier.files.get(oid).unwrap_or(oid) != file);
        let mut alterations = Alterations::default();
        for (number, column) in &self.columns {
            match earlier.columns.get(number) {
                None if column.has_initial_value || was_rewritten => alterations.changed_columns.push(*number),
                None => alterations.null_columns.push(*number),
                Some(old) if column.keeps_values_of(old, was_rewritten) => {}
                Some(_) => alterations.changed_columns.push(*number),
            }
        }
        // The truncate of a whole table is in the log.
        let is_partitioned = !self.files.contains_key(&self.oid);
        let has_new_file = earlier.files.iter().any(|(oid, file)| self.files.get(oid) != Some(file));
        alterations.has_lost_rows = is_partitioned && (has_new_file || was_rewritten);
        alterations
    }
}

impl ColumnContents {
    fn keeps_values_of(&self, old: &Self, was_rewritten: bool) -> bool {
        let is_text = |column: &Self| TEXT_TYPES.contains(&column.type_oid);
        // `USING` can give any value, also in the same type.
        let was_converted = was_rewritten && self.altered_by != old.altered_by;
        !was_converted
            && (self.type_oid == old.type_oid || is_text(self) && is_text(old))
            && old.labels.is_subset(&self.labels)
    }
}
