//! A table as the server keeps it, whichever way it was spelt. It is stored in checkpoints, so fields are only added.

use change::DefaultValue;
use serde::{Deserialize, Serialize};

use super::identity::{ColumnIdentity, TableIdentity};
use super::references::Reference;

/// The name of every primary key.
pub const PRIMARY: &str = "PRIMARY";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableDef {
    /// Every column of a row image, in order, hidden ones included.
    pub columns: Vec<ColumnDef>,
    /// The character set that new text columns get.
    pub charset: String,
    /// Their collation: see [`ColumnDef::collation`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// In lower case.
    pub engine: String,
    /// Unique ones first, in the server's order. Then the others, by name.
    pub indexes: Vec<Index>,
    /// By name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<ForeignKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<Period>,
    /// A MariaDB sequence, whose one row is logged like a table's.
    #[serde(skip_serializing_if = "is_default")]
    pub sequence: bool,
    /// The log may have misspelt a label, so the definition must be read from the server before it is used.
    #[serde(skip_serializing_if = "is_default")]
    pub has_doubtful_labels: bool,
    pub identity: Incidental<TableIdentity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnDef {
    pub name: String,
    pub sql_type: SqlType,
    /// For text, `ENUM` and `SET`: the server's lower-case name, with `utf8` as `utf8mb3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charset: Option<String>,
    /// What follows the character set in its collation's name, as `0900_ai_ci`. `None` where that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    pub nullable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<DefaultValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hidden: Option<Hidden>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub figures: Figures,
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_increment: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub generated: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_update: bool,
    /// `SELECT *` leaves it out. Row images and events do not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub invisible: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub compressed: bool,
    #[serde(default)]
    pub spelling: Incidental<Spelling>,
    #[serde(default)]
    pub identity: Incidental<ColumnIdentity>,
}

impl ColumnDef {
    /// A nullable column with no default and no character set.
    pub fn new(name: impl Into<String>, sql_type: SqlType) -> Self {
        Self {
            name: name.into(),
            sql_type,
            charset: None,
            collation: None,
            nullable: true,
            default: None,
            hidden: None,
            figures: Figures::default(),
            auto_increment: false,
            generated: false,
            on_update: false,
            invisible: false,
            compressed: false,
            spelling: Incidental::default(),
            identity: Incidental::default(),
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Servers ignore case in the names of columns, indexes and constraints.
pub(super) fn same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// What a number's type says that does not change how it is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Figures {
    /// The display width of an integer, or the `M` of `FLOAT(M,D)`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub width: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub unsigned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub zerofill: bool,
}

/// A fact about how a definition came about, which the server does not tell. It takes no part in comparisons.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Incidental<T>(pub T);

impl<T> PartialEq for Incidental<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// A column as its statement typed it, which is how Debezium's schema-change topic describes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spelling {
    pub keyword: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub length: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    pub kind: IndexKind,
    pub parts: Vec<KeyPart>,
    /// A MariaDB unique key that is kept as a hidden column of hashes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hashed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub invisible: bool,
    /// The server made it for a foreign key, and drops it once another index serves.
    #[serde(default)]
    pub implicit: Incidental<bool>,
    /// It has been hashed, and so may be still. MariaDB forgets a needless `USING HASH` at most alterations only.
    #[serde(default)]
    pub once_hashed: Incidental<bool>,
}

impl Index {
    pub fn new(name: String, kind: IndexKind, parts: Vec<KeyPart>) -> Self {
        Self {
            name,
            kind,
            parts,
            hashed: false,
            invisible: false,
            implicit: Incidental(false),
            once_hashed: Incidental(false),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexKind {
    Primary,
    Unique,
    Plain,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyPart {
    /// A column or a period. `None` for an expression.
    pub column: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub descending: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    /// It changes this table's rows when the parent's change, which the log does not show.
    pub cascades: bool,
    /// `None` in format 1.
    #[serde(default)]
    pub reference: Incidental<Option<Reference>>,
}

/// A MariaDB application-time period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Period {
    pub name: String,
    /// Its start and its end.
    pub columns: Vec<String>,
}

/// A column that row images carry and events do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hidden {
    /// MariaDB's hash for a long unique key. MySQL leaves the columns of functional indexes out of its log.
    Index,
    /// The period of a MariaDB system-versioned table.
    RowStart,
    RowEnd,
}

/// A type after the server has resolved its synonyms: `BOOLEAN` is a one-byte `Integer`, `REAL` a `Double`, and text
/// in the `binary` character set is `Binary`, `VarBinary` or `Blob`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SqlType {
    Integer {
        bytes: u8,
        unsigned: bool,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    Float,
    Double,
    Bit {
        bits: u8,
    },
    Char {
        length: u32,
    },
    VarChar {
        length: u32,
    },
    /// `TINYTEXT` to `LONGTEXT`, by the bytes of their length prefix.
    Text {
        length_bytes: u8,
    },
    Binary {
        length: u32,
    },
    VarBinary {
        length: u32,
    },
    Blob {
        length_bytes: u8,
    },
    Enum {
        labels: Vec<String>,
    },
    Set {
        labels: Vec<String>,
    },
    /// MySQL's binary JSON. MariaDB's `JSON` is `LONGTEXT`.
    Json,
    Year,
    Date,
    Time {
        digits: u8,
    },
    DateTime {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    /// `shape` is the type's name in capitals, as `POINT`.
    Geometry {
        shape: String,
    },
    Vector {
        dimensions: u32,
    },
    /// MariaDB's, which events carry as text.
    Uuid,
    Inet4,
    Inet6,
}
