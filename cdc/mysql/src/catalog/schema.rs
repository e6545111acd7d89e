//! What the rest of the reader asks of a definition.

use std::borrow::Cow;

use change::{Alias, Column, ColumnLineage, ColumnType, Content, TableName, TableSchema};
use events::format::dialect::Dialect;

use super::{ColumnDef, Hidden, Index, IndexKind, SqlType, TableDef};
use crate::dialect::Flavor;

impl TableDef {
    /// Every column that is not hidden, in order, with Debezium's key.
    pub fn table_schema(&self, flavor: Flavor, source: &str, name: &TableName) -> TableSchema {
        let described = |column: &ColumnDef| column.column(self.aliases(name, column));
        TableSchema {
            engine: flavor.engine(),
            content: Content::Rows,
            database: String::new(),
            partial_before: false,
            plain: None,
            documents: None,
            source: source.to_owned(),
            name: name.clone(),
            id: self.identity.0.id,
            columns: self.columns.iter().filter(|column| column.hidden.is_none()).map(described).collect(),
            key: self.event_key().into_iter().map(|at| self.place_in_events(at)).collect(),
        }
    }

    /// The columns of a row image that has `count`. Which keys are still hashed is the one thing left to the log.
    pub fn logged_columns(&self, count: usize) -> Cow<'_, [ColumnDef]> {
        let certain = self.columns.iter().filter(|column| column.hidden != Some(Hidden::Index));
        let most_hashes = self.indexes.iter().filter(|index| index.once_hashed.0).count();
        match count.checked_sub(certain.clone().count()) {
            Some(hashes) if hashes <= most_hashes && count != self.columns.len() => {
                certain.cloned().chain((1..=hashes).map(ColumnDef::hash)).collect()
            }
            _ => Cow::Borrowed(&self.columns),
        }
    }

    /// An index that identifies rows and can be read in order, with its columns as positions in `columns`.
    pub fn scan_key(&self) -> Option<(String, Vec<usize>)> {
        let is_ordered =
            |index: &&Index| !index.hashed && !index.invisible && index.parts.iter().all(|part| part.prefix.is_none());
        self.indexes.iter().filter(is_ordered).find_map(|index| Some((index.name.clone(), self.identity(index)?)))
    }

    /// The places, in its events, of the columns of [`Self::scan_key`].
    pub fn row_identity(&self) -> Vec<usize> {
        self.scan_key().into_iter().flat_map(|(_, key)| key).map(|at| self.place_in_events(at)).collect()
    }

    pub(super) fn place_in_events(&self, position: usize) -> usize {
        self.columns.iter().take(position).filter(|column| column.hidden.is_none()).count()
    }

    pub fn is_transactional(&self) -> bool {
        matches!(self.engine.as_str(), "innodb" | "rocksdb" | "tokudb" | "ndbcluster")
    }

    /// The primary key, or else the first unique key without a nullable column.
    pub(super) fn event_key(&self) -> Vec<usize> {
        self.indexes.iter().find_map(|index| self.identity(index)).unwrap_or_default()
    }

    /// The columns of an index, if they tell every row from every other.
    fn identity(&self, index: &Index) -> Option<Vec<usize>> {
        let mut names = Vec::new();
        for part in &index.parts {
            let name = part.column.as_ref()?;
            match self.period.as_ref().filter(|_| self.position(name).is_none()) {
                // A key that is `WITHOUT OVERLAPS` holds the period's end and then its start.
                Some(period) => names.extend(period.columns.iter().rev()),
                None => names.push(name),
            }
        }
        let required = |name: &String| {
            self.position(name).filter(|&at| !self.columns[at].nullable && self.columns[at].hidden.is_none())
        };
        names
            .into_iter()
            .map(required)
            .collect::<Option<_>>()
            .filter(|_| index.kind != IndexKind::Plain && !index.parts.is_empty())
    }
}

impl ColumnDef {
    pub(super) fn hash(number: usize) -> Self {
        let column = Self::new(format!("DB_ROW_HASH_{number}"), SqlType::Integer { bytes: 8, unsigned: true });
        Self { hidden: Some(Hidden::Index), ..column }
    }

    fn column(&self, aliases: Vec<Alias>) -> Column {
        let (length, scale) = self.size();
        Column {
            name: self.name.clone(),
            id: self.identity.0.id,
            former_names: self.identity.0.former_names.clone(),
            lineage: ColumnLineage { aliases, keeps_clear_key: false },
            kind: self.sql_type.column_type(),
            nullable: self.nullable,
            default: self.default.clone(),
            type_name: self.type_name(self.sql_type.keyword()),
            collation: self
                .charset
                .as_ref()
                .zip(self.collation.as_ref())
                .map(|(charset, rules)| format!("{charset}_{rules}")),
            length,
            scale,
        }
    }

    pub(super) fn type_name(&self, keyword: &str) -> String {
        let unsigned = self.figures.unsigned || matches!(self.sql_type, SqlType::Integer { unsigned: true, .. });
        [keyword, if unsigned { " UNSIGNED" } else { "" }, if self.figures.zerofill { " ZEROFILL" } else { "" }]
            .concat()
    }

    /// The length and scale that Debezium reports.
    pub(super) fn size(&self) -> (Option<u32>, Option<u32>) {
        let length = match self.sql_type {
            SqlType::Decimal { precision, scale } => return (Some(precision.into()), Some(scale.into())),
            SqlType::Bit { bits } => bits.into(),
            SqlType::Char { length }
            | SqlType::VarChar { length }
            | SqlType::Binary { length }
            | SqlType::VarBinary { length }
            | SqlType::Vector { dimensions: length } => length,
            SqlType::Enum { .. } => 1,
            // One for each label and each comma.
            SqlType::Set { ref labels } => (labels.len() * 2).saturating_sub(1) as u32,
            SqlType::Time { digits } | SqlType::DateTime { digits } | SqlType::Timestamp { digits } if digits > 0 => {
                digits.into()
            }
            _ => return (self.figures.width, self.figures.scale),
        };
        (Some(length), None)
    }
}

impl SqlType {
    pub fn column_type(&self) -> ColumnType {
        match self {
            Self::Integer { bytes: 1, unsigned: false } => ColumnType::Int8,
            Self::Integer { bytes: 1, unsigned: true } => ColumnType::UInt8,
            Self::Integer { bytes: 2, unsigned: false } => ColumnType::Int16,
            Self::Integer { bytes: 2, unsigned: true } => ColumnType::UInt16,
            Self::Integer { bytes: 3 | 4, unsigned: false } => ColumnType::Int32,
            Self::Integer { bytes: 3 | 4, unsigned: true } => ColumnType::UInt32,
            Self::Integer { unsigned: false, .. } => ColumnType::Int64,
            Self::Integer { unsigned: true, .. } => ColumnType::UInt64,
            &Self::Decimal { precision, scale } => ColumnType::Decimal { precision, scale: scale as i8 },
            Self::Float => ColumnType::Float32,
            Self::Double => ColumnType::Float64,
            &Self::Bit { bits } => ColumnType::Bits { count: bits },
            Self::Char { .. } | Self::VarChar { .. } | Self::Text { .. } | Self::Uuid | Self::Inet4 | Self::Inet6 => {
                ColumnType::Text
            }
            Self::Binary { .. } | Self::VarBinary { .. } | Self::Blob { .. } => ColumnType::Binary,
            Self::Enum { labels } => ColumnType::Enum { labels: labels.clone() },
            Self::Set { labels } => ColumnType::Set { labels: labels.clone() },
            Self::Json => ColumnType::Json,
            Self::Year => ColumnType::Year,
            Self::Date => ColumnType::Date,
            &Self::Time { digits } => ColumnType::Time { digits },
            &Self::DateTime { digits } => ColumnType::DateTime { digits },
            &Self::Timestamp { digits } => ColumnType::Timestamp { digits },
            Self::Geometry { .. } => ColumnType::Geometry,
            Self::Vector { .. } => ColumnType::Vector,
        }
    }

    /// The server's own name for the type, in capitals.
    pub fn keyword(&self) -> &str {
        let by_size = |bytes: &u8, names: [&'static str; 4]| names[usize::from(*bytes).clamp(1, 4) - 1];
        match self {
            Self::Integer { bytes: 5.., .. } => "BIGINT",
            Self::Integer { bytes, .. } => by_size(bytes, ["TINYINT", "SMALLINT", "MEDIUMINT", "INT"]),
            Self::Text { length_bytes } => by_size(length_bytes, ["TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT"]),
            Self::Blob { length_bytes } => by_size(length_bytes, ["TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB"]),
            Self::Decimal { .. } => "DECIMAL",
            Self::Float => "FLOAT",
            Self::Double => "DOUBLE",
            Self::Bit { .. } => "BIT",
            Self::Char { .. } => "CHAR",
            Self::VarChar { .. } => "VARCHAR",
            Self::Binary { .. } => "BINARY",
            Self::VarBinary { .. } => "VARBINARY",
            Self::Enum { .. } => "ENUM",
            Self::Set { .. } => "SET",
            Self::Json => "JSON",
            Self::Year => "YEAR",
            Self::Date => "DATE",
            Self::Time { .. } => "TIME",
            Self::DateTime { .. } => "DATETIME",
            Self::Timestamp { .. } => "TIMESTAMP",
            Self::Geometry { shape } => shape,
            Self::Vector { .. } => "VECTOR",
            Self::Uuid => "UUID",
            Self::Inet4 => "INET4",
            Self::Inet6 => "INET6",
        }
    }
}
