//! A table as the server keeps it, whichever way it was spelt. It is stored in checkpoints, so fields are only added.

use serde::{Deserialize, Serialize};

use crate::change::DefaultValue;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableDef {
    /// Every column of a row image, in order, hidden ones included.
    pub columns: Vec<ColumnDef>,
    /// The character set that new text columns get.
    pub charset: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnDef {
    pub name: String,
    pub sql_type: SqlType,
    /// For text, `ENUM` and `SET`: the server's lower-case name, with `utf8` as `utf8mb3`.
    pub charset: Option<String>,
    pub nullable: bool,
    pub default: Option<DefaultValue>,
    pub hidden: Option<Hidden>,
}

/// A column that row images carry and events do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hidden {
    /// MariaDB's hash for a long unique key, or MySQL's column for a functional index.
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
