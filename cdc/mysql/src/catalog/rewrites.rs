//! Tells which values an `ALTER TABLE` may have changed. The log has no rows for those.

use change::{ColumnId, TableName};

use super::definition::same_name;
use super::{ColumnDef, SqlType, TableDef};
use crate::ddl::syntax::{Clause, Literal};

#[derive(Debug)]
pub struct Rewrite {
    pub table: TableName,
    /// Columns that were added with values, or whose values may be others now.
    pub changed: Vec<ColumnId>,
    /// Those that were added, and are null in every row.
    pub null: Vec<ColumnId>,
}

impl TableDef {
    /// Each of its columns that a later version still has, with what it is there.
    pub(super) fn successions<'a>(&'a self, later: &'a Self) -> impl Iterator<Item = (&'a ColumnDef, &'a ColumnDef)> {
        let kept = self.columns.iter().filter(|old| old.identity.0.id.is_some());
        kept.filter_map(|old| Some((old, later.columns.iter().find(|new| new.identity.0.id == old.identity.0.id)?)))
    }
}

impl Rewrite {
    pub(super) fn of(table: &TableName, before: &TableDef, after: &TableDef, clauses: &[Clause]) -> Self {
        let mut rewrite = Self { table: table.clone(), changed: Vec::new(), null: Vec::new() };
        for column in &after.columns {
            let Some(id) = column.identity.0.id else { continue };
            let spec = clauses.iter().filter_map(Clause::column).find(|spec| same_name(&spec.name, &column.name));
            let has_default = spec.is_none_or(|spec| !matches!(spec.default, None | Some(Literal::Null)));
            match before.columns.iter().find(|old| old.identity.0.id == Some(id)) {
                Some(old) if column.keeps_values_of(old) && !(column.generated && spec.is_some()) => {}
                None if column.nullable && !has_default && !column.auto_increment && !column.generated => {
                    rewrite.null.push(id);
                }
                Some(_) | None => rewrite.changed.push(id),
            }
        }
        if before.columns.iter().any(|old| old.identity.0.id.is_some_and(|id| rewrite.changed.contains(&id))) {
            let generated = after.columns.iter().filter(|column| column.generated);
            rewrite.changed.extend(generated.filter_map(|column| column.identity.0.id));
        }
        rewrite
    }
}

impl ColumnDef {
    fn keeps_values_of(&self, old: &Self) -> bool {
        let keeps_text = self.charset == old.charset || self.charset.as_deref() == Some("utf8mb4");
        // Outside strict mode, a null that is no longer allowed becomes a zero.
        let keeps_nulls = self.nullable || !old.nullable;
        let keeps_zeros = old.auto_increment || !self.auto_increment;
        keeps_text
            && keeps_nulls
            && keeps_zeros
            && self.figures.scale == old.figures.scale
            && self.sql_type.holds(&old.sql_type)
    }
}

impl SqlType {
    /// Whether every value of the old type is the same value in this one, and in its events.
    fn holds(&self, old: &Self) -> bool {
        let capacity = |length_bytes: &u8| (1_u64 << (8 * length_bytes.min(&4))) - 1;
        match (old, self) {
            (Self::Integer { bytes, unsigned }, Self::Integer { bytes: wider, unsigned: still }) => {
                wider >= bytes && unsigned == still || wider > bytes && !still
            }
            (Self::Decimal { precision, scale }, Self::Decimal { precision: wider, scale: same }) => {
                wider >= precision && scale == same
            }
            (Self::Char { length }, Self::Char { length: longer })
            | (Self::Char { length } | Self::VarChar { length }, Self::VarChar { length: longer })
            | (Self::VarBinary { length }, Self::VarBinary { length: longer }) => longer >= length,
            (Self::Char { length } | Self::VarChar { length }, Self::Text { length_bytes }) => {
                capacity(length_bytes) >= u64::from(*length) * 4
            }
            (Self::VarBinary { length }, Self::Blob { length_bytes }) => capacity(length_bytes) >= u64::from(*length),
            (Self::Text { length_bytes }, Self::Text { length_bytes: longer })
            | (Self::Blob { length_bytes }, Self::Blob { length_bytes: longer }) => longer >= length_bytes,
            (Self::Enum { labels }, Self::Enum { labels: more })
            | (Self::Set { labels }, Self::Set { labels: more }) => more.starts_with(labels),
            _ => old == self,
        }
    }
}
