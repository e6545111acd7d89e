//! A table's indexes and foreign keys after a statement.
//!
//! Events are keyed by the first unique index without a nullable column, and `DROP INDEX` names indexes that the
//! server named. So names and order must come out as the server's do.

use super::alter::Placed;
use super::column::Context;
use super::definition::{ForeignKey, Incidental, same_name};
use super::{ColumnDef, Hidden, Index, IndexKind, KeyPart, PRIMARY, SqlType, TableDef, charset};
use crate::ddl::syntax::{Clause, ForeignKeySpec};

/// Servers allow 64. MariaDB can be built for 128.
const MAX_INDEXES: usize = 1024;
/// Between a table's name and a number, in the names that InnoDB gives to foreign keys.
const GENERATED_INFIX: &str = "_ibfk_";
/// When MariaDB alters a table, it turns a hashed key on a geometry into a key on a prefix this long.
const HASH_BYTES: u32 = 8;

/// Fills in `table`, which is `old` after the clauses, given its columns.
pub fn rebuild(
    old: &TableDef,
    table: &mut TableDef,
    name: &str,
    placed: Vec<Placed<'_>>,
    clauses: &[Clause],
    context: &Context<'_>,
) -> Result<(), String> {
    table.indexes = old.indexes.iter().filter_map(|index| surviving(index, old, clauses, &placed)).collect();
    let old_count = table.indexes.len();
    for column in table.period.iter_mut().flat_map(|period| &mut period.columns) {
        *column = successor(&placed, column).map(|placed| placed.column.name.clone()).unwrap_or_default();
    }
    for column in table.references_mut().flat_map(|reference| &mut reference.columns) {
        successor(&placed, column).inspect(|placed| column.clone_from(&placed.column.name));
    }
    table.columns = placed.into_iter().map(|placed| placed.column).collect();
    table.foreign_keys.retain(|key| {
        !clauses.iter().any(|clause| {
            matches!(clause, Clause::DropForeignKey(name) | Clause::DropConstraint(name) if same_name(name, &key.name))
        })
    });
    let mut last_number =
        old.foreign_keys.iter().filter_map(|key| generated_number(&key.name, name)).max().unwrap_or(0);
    for clause in clauses {
        if let Some(key) = table.add_keys(old, clause) {
            let given = key.name.clone().or_else(|| key.index_name.clone().filter(|_| context.session.is_mariadb()));
            let name = given.unwrap_or_else(|| {
                last_number = last_number.saturating_add(1);
                format!("{name}{GENERATED_INFIX}{last_number}")
            });
            let reference = Incidental(Some(key.reference.clone()));
            table.foreign_keys.push(ForeignKey { name, cascades: key.reference.cascades(), reference });
        }
        if table.indexes.len() > MAX_INDEXES {
            return Err(format!("it has more than {MAX_INDEXES} indexes"));
        }
    }
    table.normalise_keys(old_count, context);
    Ok(())
}

fn generated_number(key: &str, table: &str) -> Option<u32> {
    key.strip_prefix(table)?.strip_prefix(GENERATED_INFIX)?.parse().ok()
}

/// What became of an old column. Its keys pass to a new column that takes its name when it is dropped.
fn successor<'p>(placed: &'p [Placed<'p>], name: &str) -> Option<&'p Placed<'p>> {
    placed.iter().find(|placed| same_name(placed.was.unwrap_or(&placed.column.name), name))
}

fn surviving(index: &Index, old: &TableDef, clauses: &[Clause], placed: &[Placed<'_>]) -> Option<Index> {
    let is_this = |name: &str| same_name(name, &index.name);
    let names_foreign_key = old.foreign_keys.iter().any(|key| is_this(&key.name));
    let mut kept = Index { hashed: false, ..index.clone() };
    for clause in clauses {
        match clause {
            Clause::DropIndex(name) if is_this(name) => return None,
            Clause::DropConstraint(name) if is_this(name) && index.kind != IndexKind::Plain && !names_foreign_key => {
                return None;
            }
            Clause::RenameIndex { from, to } if is_this(from) => {
                (kept.name, kept.implicit) = (to.clone(), Incidental(false))
            }
            Clause::ShowIndex { name, visible } if is_this(name) => kept.invisible = !visible,
            _ => {}
        }
    }
    kept.parts.retain_mut(|part| {
        let Some(was) = old.column_of(part) else { return true };
        let Some(now) = successor(placed, &was.name) else { return false };
        part.column = Some(now.column.name.clone());
        if index.hashed && matches!(was.sql_type, SqlType::Geometry { .. }) {
            part.prefix = part.prefix.or(Some(HASH_BYTES));
        }
        if now.was.is_none() {
            // The key keeps its length, which can be a prefix of the new column.
            let character = was.charset.as_deref().map_or(1, charset::max_character_bytes);
            part.prefix =
                u32::try_from(key_bytes(was, part.prefix) / character).ok().filter(|&length| length < u32::MAX);
        }
        true
    });
    (!kept.parts.is_empty()).then_some(kept)
}

fn whole_columns(columns: &[String]) -> Vec<KeyPart> {
    columns.iter().map(|column| KeyPart { column: Some(column.clone()), prefix: None, descending: false }).collect()
}

impl TableDef {
    /// The server renames the foreign keys that it named after their table.
    pub(super) fn renamed(&self, from: &str, to: &str) -> Self {
        let mut table = self.clone();
        for key in &mut table.foreign_keys {
            if let Some(suffix) = key.name.strip_prefix(from).filter(|suffix| suffix.starts_with(GENERATED_INFIX)) {
                key.name = format!("{to}{suffix}");
            }
        }
        table.foreign_keys.sort_by(|a, b| a.name.cmp(&b.name));
        table
    }

    /// Adds the indexes that a clause asks for, and gives the foreign key that it adds.
    fn add_keys<'c>(&mut self, old: &Self, clause: &'c Clause) -> Option<&'c ForeignKeySpec> {
        let key = match clause {
            Clause::AddColumn { column, .. } | Clause::ChangeColumn { column, .. } => {
                let kind = column.primary.then_some(IndexKind::Primary).or(column.unique.then_some(IndexKind::Unique));
                let parts = whole_columns(std::slice::from_ref(&column.name));
                let index = kind.map(|kind| Index::new(String::new(), kind, parts));
                // A column's key is added even if `IF [NOT] EXISTS` cancels the column, but only if its name is free.
                let is_conditional = matches!(
                    clause,
                    Clause::AddColumn { if_missing: true, .. } | Clause::ChangeColumn { if_exists: true, .. }
                );
                let exists = |index: &Index| self.indexes.iter().any(|other| same_name(&other.name, stem(index)));
                let index = index.filter(|index| !(is_conditional && exists(index)));
                self.indexes.extend(index);
                column.references.as_ref()
            }
            Clause::AddIndex { index, if_missing } => {
                let name =
                    if index.name.is_empty() || index.kind == IndexKind::Primary { stem(index) } else { &index.name };
                let exists = self.indexes.iter().any(|other| same_name(&other.name, name));
                self.indexes.extend((!(*if_missing && exists)).then(|| index.clone()));
                None
            }
            Clause::AddForeignKey { key, if_missing } => {
                let name = key.name.as_ref().or(key.index_name.as_ref());
                let exists = name.is_some_and(|name| old.foreign_keys.iter().any(|other| same_name(&other.name, name)));
                (!(*if_missing && exists)).then_some(key)
            }
            Clause::Period(period) => {
                self.period.clone_from(period);
                None
            }
            _ => None,
        }?;
        let name = key.name.clone().or_else(|| key.index_name.clone()).unwrap_or_default();
        self.indexes.push(Index {
            implicit: Incidental(true),
            ..Index::new(name, IndexKind::Plain, whole_columns(&key.reference.columns))
        });
        Some(key)
    }

    /// The first `old_count` indexes are those that the table had before.
    fn normalise_keys(&mut self, old_count: usize, context: &Context<'_>) {
        let mut indexes = std::mem::take(&mut self.indexes);
        for index in &mut indexes {
            index.parts.iter_mut().for_each(|part| self.normalise_part(part));
            // MariaDB ends each unique key of a versioned table with the row's end, and prints that only at times.
            let is_row_end =
                |part: &KeyPart| self.column_of(part).is_some_and(|column| column.hidden == Some(Hidden::RowEnd));
            index.parts.retain(|part| index.kind == IndexKind::Plain || !is_row_end(part));
        }
        drop_needless_implicit(&mut indexes, old_count);
        for at in 0..indexes.len() {
            if indexes[at].name.is_empty() || indexes[at].kind == IndexKind::Primary {
                indexes[at].name = free_name(&indexes[at], &indexes[..at]);
            }
        }
        let period = self.period.iter().flat_map(|period| &period.columns).cloned().collect::<Vec<_>>();
        self.require(&whole_columns(&period));
        if !context.session.is_mariadb() {
            indexes
                .iter()
                .filter(|index| index.kind == IndexKind::Primary)
                .for_each(|index| self.require(&index.parts));
        }
        for index in &mut indexes {
            if index.kind == IndexKind::Plain {
                // Servers cut these to what the engine allows, and nothing here depends on them.
                index.parts.iter_mut().for_each(|part| part.prefix = None);
            }
            index.hashed =
                context.session.is_mariadb() && self.needs_hash(index) && (index.hashed || !context.session.is_printed);
            index.once_hashed.0 |= index.hashed;
            index.parts.iter_mut().for_each(|part| part.descending &= !index.hashed);
        }
        self.set_in_order(indexes);
        if !matches!(self.engine.as_str(), "innodb" | "ndbcluster") {
            self.foreign_keys.clear();
        }
        self.foreign_keys.sort_by(|a, b| a.name.cmp(&b.name));
    }

    /// MariaDB ranks the keys that come before a new primary key while its columns are still nullable.
    fn set_in_order(&mut self, indexes: Vec<Index>) {
        let mut ranked = Vec::with_capacity(indexes.len());
        for index in indexes {
            if index.kind == IndexKind::Primary {
                self.require(&index.parts);
            }
            ranked.push((self.rank(&index), index));
        }
        ranked.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.indexes = ranked.into_iter().map(|(_, index)| index).collect();
    }

    fn require(&mut self, parts: &[KeyPart]) {
        for name in parts.iter().filter_map(|part| part.column.as_ref()) {
            if let Some(at) = self.position(name) {
                self.columns[at].nullable = false;
            }
        }
    }

    fn column_of(&self, part: &KeyPart) -> Option<&ColumnDef> {
        self.columns.get(self.position(part.column.as_ref()?)?)
    }

    fn normalise_part(&self, part: &mut KeyPart) {
        let Some(column) = self.column_of(part) else { return };
        part.column = Some(column.name.clone());
        part.prefix = part.prefix.filter(|&prefix| match column.sql_type {
            SqlType::Char { length }
            | SqlType::VarChar { length }
            | SqlType::Binary { length }
            | SqlType::VarBinary { length } => prefix < length,
            SqlType::Text { .. } | SqlType::Blob { .. } => true,
            SqlType::Geometry { ref shape } => shape != "POINT",
            _ => false,
        });
    }

    fn needs_hash(&self, index: &Index) -> bool {
        let max_key_bytes = match self.engine.as_str() {
            "memory" => return false,
            "myisam" => 1000,
            "aria" => 2300,
            _ => 3072,
        };
        let bytes = index.parts.iter().filter_map(|part| Some(key_bytes(self.column_of(part)?, part.prefix)));
        index.kind == IndexKind::Unique && (index.hashed || bytes.sum::<u64>() > max_key_bytes)
    }

    /// The server's order for unique keys. The order of the others matters to nothing, so they go by name.
    fn rank(&self, index: &Index) -> (u8, bool, bool, String) {
        let is_nullable = |part: &KeyPart| self.column_of(part).map_or(part.column.is_none(), |column| column.nullable);
        let nullable = index.parts.iter().any(is_nullable);
        let partial = index.parts.iter().any(|part| part.prefix.is_some());
        match index.kind {
            IndexKind::Primary => (0, false, false, String::new()),
            IndexKind::Unique if index.hashed => (2, nullable, false, String::new()),
            IndexKind::Unique if index.parts.iter().any(|part| part.column.is_none()) => (2, true, true, String::new()),
            IndexKind::Unique => (1, nullable, partial, String::new()),
            IndexKind::Plain => (3, false, false, index.name.to_lowercase()),
        }
    }
}

/// The bytes that a column takes in a key.
fn key_bytes(column: &ColumnDef, prefix: Option<u32>) -> u64 {
    let character = column.charset.as_deref().map_or(1, charset::max_character_bytes);
    let fraction = |digits: u8| u64::from(digits.div_ceil(2));
    let packed = |digits: u8| u64::from(digits / 9 * 4 + (digits % 9).div_ceil(2));
    match column.sql_type {
        SqlType::Char { length }
        | SqlType::VarChar { length }
        | SqlType::Binary { length }
        | SqlType::VarBinary { length } => u64::from(prefix.unwrap_or(length)) * character,
        SqlType::Integer { bytes, .. } => bytes.into(),
        SqlType::Decimal { precision, scale } => packed(precision.saturating_sub(scale)) + packed(scale),
        SqlType::Bit { bits } => bits.div_ceil(8).into(),
        SqlType::Enum { ref labels } => 1 + u64::from(labels.len() > 255),
        SqlType::Set { ref labels } if labels.len() <= 32 => labels.len().div_ceil(8) as u64,
        SqlType::Geometry { ref shape } if shape == "POINT" => 25,
        SqlType::Year => 1,
        SqlType::Date => 3,
        SqlType::Float | SqlType::Inet4 => 4,
        SqlType::Double | SqlType::Set { .. } => 8,
        SqlType::Uuid | SqlType::Inet6 => 16,
        SqlType::Time { digits } => 3 + fraction(digits),
        SqlType::Timestamp { digits } => 4 + fraction(digits),
        SqlType::DateTime { digits } => 5 + fraction(digits),
        SqlType::Text { .. }
        | SqlType::Blob { .. }
        | SqlType::Json
        | SqlType::Geometry { .. }
        | SqlType::Vector { .. } => u64::from(prefix.unwrap_or(u32::MAX)) * character,
    }
}

/// Of two indexes of which one was made for a foreign key and starts the other, the server keeps one.
fn drop_needless_implicit(indexes: &mut Vec<Index>, old_count: usize) {
    let serves = |other: &Index, implicit: &Index| implicit.implicit.0 && other.parts.starts_with(&implicit.parts);
    for index in indexes.split_off(old_count) {
        match indexes.iter().position(|earlier| serves(&index, earlier) || serves(earlier, &index)) {
            Some(at) if serves(&index, &indexes[at]) => drop(indexes.remove(at)),
            Some(_) => continue,
            None => {}
        }
        indexes.push(index);
    }
}

/// What the server names an index after.
fn stem(index: &Index) -> &str {
    match index.kind {
        IndexKind::Primary => PRIMARY,
        _ if index.parts.iter().any(|part| part.column.is_none()) => "functional_index",
        _ => index.parts.first().and_then(|part| part.column.as_deref()).unwrap_or_default(),
    }
}

fn free_name(index: &Index, earlier: &[Index]) -> String {
    let is_free =
        |name: &String| !same_name(name, PRIMARY) && !earlier.iter().any(|other| same_name(&other.name, name));
    let stem = stem(index);
    let mut names = std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}_{number}")));
    if index.kind == IndexKind::Primary { PRIMARY.to_owned() } else { names.find(is_free).unwrap_or_default() }
}
