//! A table's definition, in terms that every database shares. It is stored with the data, so fields are only added.

use std::fmt;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::document::Documents;
use crate::engine::Engine;
use crate::lineage::ColumnLineage;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    /// The schema, or the database where there are no schemas.
    pub namespace: String,
    pub table: String,
}

impl TableName {
    pub fn new(namespace: impl Into<String>, table: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), table: table.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace, self.table)
    }
}

/// Names a table within its source, through renames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableId(pub u64);

/// Names a column within its table, through renames, moves and changes of type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

/// What a batch's rows are. All but the first have the fixed columns of a notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Rows,
    Transactions,
    SchemaChanges,
    Heartbeats,
    /// What an application writes straight into the log.
    Messages,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableSchema {
    pub engine: Engine,
    pub content: Content,
    /// The source's name, which is Debezium's `topic.prefix`.
    pub source: String,
    pub name: TableName,
    /// `None` in format 1, and for notices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<TableId>,
    pub columns: Vec<Column>,
    /// Indexes into `columns`, in the order of the key's fields. Empty for a table without a key.
    pub key: Vec<usize>,
    /// The database, where it is not the name's namespace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub database: String,
    /// Whether `before` holds only what identifies the row, and null in the other columns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial_before: bool,
    /// Set if its records are plain bytes, and not Debezium's events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plain: Option<PlainRecords>,
    /// Set if its rows are documents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub documents: Option<Documents>,
}

/// How a table's rows become records that have no envelope and no format. Numbers are indexes into its columns.
///
/// Text and bytes are served as they are, and numbers as digits. The table's key, if it has one, is a single column, and
/// a delete is a tombstone. The other columns are for filters and queries. They may be parsed from the value, which is
/// served whole, so no column of such a table can be hidden.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlainRecords {
    /// The value is the first of these columns that is not null.
    pub value: Vec<usize>,
    /// Each header's name and column. A null gives no header.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, usize)>,
    /// Follows the source's name in that of the topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_suffix: Option<String>,
    /// A column of JSON objects. The table's later columns hold some of their fields, as [`crate::json_line`] gives them,
    /// and a filter finds any other field in this one. Its own columns have names that start with `__`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub json_column: Option<usize>,
}

impl TableSchema {
    /// The fields of `before` and `after`. All are nullable: a tombstone holds only its key.
    pub fn row_fields(&self) -> Fields {
        self.columns.iter().map(|column| Field::new(&column.name, column.kind.data_type(), true)).collect()
    }

    /// The place here of a column of `other`, which is another version of the table. It goes by id where both have
    /// ids of one table, and else by name: in format 1, and for a table that has taken the place of another.
    pub fn place_of(&self, other: &Self, column: &Column) -> Option<usize> {
        let is_same_table = self.id.is_some() && self.id == other.id;
        let by_id = self.columns.iter().position(|own| is_same_table && own.id.is_some() && own.id == column.id);
        let has_no_id = |own: &Column| !is_same_table || own.id.is_none() || column.id.is_none();
        by_id.or_else(|| self.columns.iter().position(|own| has_no_id(own) && own.name == column.name))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// `None` in format 1, and where the database no longer tells.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<ColumnId>,
    /// Other names that it has had, or that the column had which it is a copy of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<String>,
    #[serde(rename = "heritage", default, skip_serializing_if = "ColumnLineage::is_empty")]
    pub lineage: ColumnLineage,
    pub kind: ColumnType,
    pub nullable: bool,
    /// `None` where there is no default, where it is `NULL`, and where it is an expression.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<DefaultValue>,
    /// The database's name for the type, in capitals and without its length: `INT UNSIGNED`, `VARCHAR`, `POINT`.
    pub type_name: String,
    /// The declared length or precision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub length: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale: Option<u32>,
    /// For text, where the dialect compares by it: as `utf8mb4_0900_ai_ci`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
}

impl Column {
    /// A nullable column of which nothing else is known.
    pub fn new(name: impl Into<String>, kind: ColumnType, type_name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            id: None,
            former_names: Vec::new(),
            lineage: ColumnLineage::default(),
            kind,
            nullable: true,
            default: None,
            type_name: type_name.into(),
            length: None,
            scale: None,
            collation: None,
        }
    }

    /// Takes out of the definition what it tells of the values: the default, and an enum's labels.
    pub fn conceal(&mut self) {
        self.default = None;
        let kind = if let ColumnType::List { element, .. } = &mut self.kind { element } else { &mut self.kind };
        if matches!(kind, ColumnType::Enum { .. } | ColumnType::Set { .. }) {
            (*kind, self.length) = (ColumnType::Text, None);
        }
    }
}

/// A column's true type. [`ColumnType::data_type`] gives its Arrow form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float32,
    Float64,
    Decimal {
        precision: u8,
        scale: i8,
    },
    Text,
    /// The text that `SELECT` gives.
    Json,
    /// Stored as its label.
    Enum {
        labels: Vec<String>,
    },
    /// Stored as its labels, joined by commas.
    Set {
        labels: Vec<String>,
    },
    Binary,
    /// Up to 64 bits, as a number.
    Bits {
        count: u8,
    },
    Year,
    /// Days since 1970-01-01, in the proleptic Gregorian calendar.
    Date,
    /// Microseconds, which may be negative or above a day.
    Time {
        digits: u8,
    },
    /// A wall-clock time, as microseconds since 1970-01-01 00:00.
    DateTime {
        digits: u8,
    },
    /// An instant, as microseconds since the epoch.
    Timestamp {
        digits: u8,
    },
    /// A four-byte little-endian SRID, then well-known binary.
    Geometry,
    /// Little-endian 32-bit floats.
    Vector,
    /// A decimal that Parquet has no type for, as its digits. It may have no precision and scale.
    Numeric {
        declared: Option<(u16, i16)>,
    },
    /// A decimal with the scale of the database's currency.
    Money {
        scale: i8,
    },
    /// Any number of bits, as the characters `0` and `1`.
    BitString,
    /// Microseconds since midnight, up to 24:00.
    TimeOfDay {
        digits: u8,
    },
    /// A time and its offset, as `13:14:15.5+05:30`.
    ZonedTime,
    /// As `1 year 2 mons -3 days +04:05:06.7`. Parquet's own type has neither signs nor microseconds.
    Interval,
    Uuid,
    Xml,
    Ltree,
    TsVector,
    /// A JSON object of strings and nulls.
    Hstore,
    /// Stored as [`Self::Geometry`] is.
    Point,
    /// Stored as [`Self::Geometry`] is.
    Geography,
    /// A vector of single or half precision, as a list of floats.
    Embedding {
        half: bool,
    },
    /// A sparse vector, as `{1:0.5,3:2}/5`.
    SparseEmbedding,
    /// An array's elements in row-major order. They are not lists themselves.
    List {
        element: Box<ColumnType>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        of_domain: bool,
    },
    /// A type that only the database understands, as the text that `SELECT` gives.
    Other,
}

const DECIMAL128_MAX_PRECISION: u8 = 38;
/// Money is a 64-bit integer.
const MONEY_PRECISION: u8 = 19;

impl ColumnType {
    /// The same for two types in which equal values give the same event, as they do once an integer is widened.
    pub fn family(&self) -> String {
        match self {
            _ if self.data_type().is_integer() && !matches!(self, Self::Bits { .. } | Self::Year) => "integer".into(),
            Self::Text | Self::Json | Self::Enum { .. } | Self::Set { .. } | Self::Xml => "text".into(),
            Self::Decimal { scale, .. } => format!("decimal {scale}"),
            Self::DateTime { digits } => format!("datetime {}", *digits > 3),
            Self::TimeOfDay { digits } => format!("time of day {}", *digits > 3),
            Self::Time { .. } => "time".into(),
            Self::Timestamp { .. } => "timestamp".into(),
            Self::List { element, .. } => format!("list of {}", element.family()),
            other => serde_json::to_string(other).unwrap_or_default(),
        }
    }

    pub fn data_type(&self) -> DataType {
        match *self {
            Self::Boolean => DataType::Boolean,
            Self::Int8 => DataType::Int8,
            Self::Int16 | Self::Year => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::UInt8 => DataType::UInt8,
            Self::UInt16 => DataType::UInt16,
            Self::UInt32 => DataType::UInt32,
            Self::UInt64 | Self::Bits { .. } => DataType::UInt64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Decimal { precision, scale } if precision <= DECIMAL128_MAX_PRECISION => {
                DataType::Decimal128(precision, scale)
            }
            Self::Decimal { precision, scale } => DataType::Decimal256(precision, scale),
            Self::Text | Self::Json | Self::Enum { .. } | Self::Set { .. } => DataType::Utf8,
            Self::Numeric { .. } | Self::BitString | Self::ZonedTime | Self::Interval | Self::Uuid => DataType::Utf8,
            Self::Xml | Self::Ltree | Self::TsVector | Self::Hstore | Self::SparseEmbedding => DataType::Utf8,
            Self::Other => DataType::Utf8,
            Self::Binary | Self::Geometry | Self::Vector | Self::Point | Self::Geography => DataType::Binary,
            Self::Money { scale } => DataType::Decimal128(MONEY_PRECISION, scale),
            Self::TimeOfDay { .. } => DataType::Time64(TimeUnit::Microsecond),
            Self::Embedding { .. } => DataType::new_list(DataType::Float32, true),
            Self::List { ref element, .. } => DataType::new_list(element.data_type(), true),
            Self::Date => DataType::Date32,
            Self::Time { .. } => DataType::Duration(TimeUnit::Microsecond),
            Self::DateTime { .. } => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamp { .. } => DataType::Timestamp(TimeUnit::Microsecond, Some(Arc::from("UTC"))),
        }
    }
}

/// A default, in the units in which its column is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DefaultValue {
    /// Also days and microseconds, and the value of `Bits`.
    Integer(i128),
    Float(#[serde(with = "as_text")] f64),
    /// Plain digits at the column's scale, as `-12.50`.
    Decimal(String),
    Text(String),
    Bytes(Vec<u8>),
    /// A date with a zero year, month or day.
    ZeroDate,
    /// `CURRENT_TIMESTAMP` and its synonyms.
    Now,
    /// A call of a function.
    Computed,
}

/// Read back as a JSON number, a double can be off in its last bit, and the same table would get a second schema.
mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{value:e}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
