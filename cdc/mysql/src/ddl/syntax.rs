//! What a statement says about tables, before the server's defaults are applied.

use std::ops::Range;

use change::TableName;

use crate::catalog::{Figures, Hidden, Index, Period, Reference, SqlType};

/// A statement that creates, changes or drops tables or databases.
pub struct Ddl(pub(crate) Box<Action>);

/// Stands for the enclosing default in `CHARACTER SET DEFAULT`.
pub const DEFAULT_CHARSET: &str = "default";

pub enum Action {
    CreateDatabase {
        name: String,
        existing: Existing,
        charset: Option<String>,
        collation: Option<String>,
    },
    AlterDatabase {
        name: String,
        charset: Option<String>,
        collation: Option<String>,
    },
    DropDatabase {
        name: String,
    },
    CreateTable {
        name: TableName,
        temporary: bool,
        existing: Existing,
        body: Result<Body, String>,
    },
    /// Also `CREATE INDEX` and `DROP INDEX`, which are `index_only`.
    AlterTable {
        name: TableName,
        clauses: Vec<Clause>,
        index_only: bool,
    },
    /// `opening` is the text before the first name.
    RenameTables {
        opening: Range<usize>,
        renames: Vec<Rename>,
    },
    DropTables {
        opening: Range<usize>,
        names: Vec<TableName>,
        temporary: bool,
    },
}

/// What `CREATE` does with an object of the same name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Keep,
    Replace,
}

pub struct Rename {
    pub from: TableName,
    pub to: TableName,
    pub span: Range<usize>,
}

pub enum Body {
    Like(TableName),
    /// A new table is an empty one with these clauses applied.
    Clauses(Vec<Clause>),
    Sequence,
}

pub enum Clause {
    AddColumn {
        column: ColumnSpec,
        if_missing: bool,
    },
    ChangeColumn {
        name: String,
        column: ColumnSpec,
        if_exists: bool,
    },
    DropColumn(String),
    RenameColumn {
        from: String,
        to: String,
    },
    SetDefault {
        column: String,
        default: Literal,
    },
    ShowColumn {
        column: String,
        visible: bool,
    },
    /// An empty name is the server's to choose.
    AddIndex {
        index: Index,
        if_missing: bool,
    },
    DropIndex(String),
    RenameIndex {
        from: String,
        to: String,
    },
    ShowIndex {
        name: String,
        visible: bool,
    },
    AddForeignKey {
        key: ForeignKeySpec,
        if_missing: bool,
    },
    DropForeignKey(String),
    /// A foreign key, a unique key or a check.
    DropConstraint(String),
    Period(Option<Period>),
    Versioning(bool),
    Charset(String),
    /// Without its character set, as all collations here are.
    Collation(String),
    /// A character set, and perhaps a collation.
    ConvertTo(String, Option<String>),
    Engine(String),
    Sequence(bool),
    RenameTo(TableName),
    /// Rows come or go without row events, here and in the table named.
    MoveRows(Option<TableName>),
    PartitionToTable(TableName),
    TableToPartition(TableName),
    /// Not understood, for this reason.
    Unknown(String),
}

#[derive(Clone)]
pub struct ForeignKeySpec {
    pub name: Option<String>,
    pub index_name: Option<String>,
    pub reference: Reference,
}

pub struct ColumnSpec {
    pub name: String,
    pub data_type: TypeSpec,
    pub nullable: Option<bool>,
    pub default: Option<Literal>,
    pub auto_increment: bool,
    pub on_update: bool,
    pub generated: bool,
    pub invisible: bool,
    pub compressed: bool,
    pub period_role: Option<Hidden>,
    pub primary: bool,
    pub unique: bool,
    /// MariaDB's `WITH SYSTEM VERSIONING` on a column, which versions a new table.
    pub versioned: bool,
    pub references: Option<ForeignKeySpec>,
    pub place: Option<Place>,
}

pub enum Place {
    First,
    After(String),
}

pub struct TypeSpec {
    /// `Text`, `Char` and `VarChar` may yet turn out binary or too long, and labels are still in `labels`.
    pub base: SqlType,
    pub labels: Vec<Literal>,
    pub charset: Option<String>,
    pub collation: Option<String>,
    /// The type's first word, in capitals.
    pub keyword: String,
    /// As typed. `width` also holds the length of `TEXT(n)` and `BLOB(n)`.
    pub figures: Figures,
}

#[derive(Clone)]
pub enum Literal {
    Null,
    Now,
    /// Computed for each row.
    Expression,
    Boolean(bool),
    Number(String),
    Text {
        bytes: Vec<u8>,
        charset: String,
    },
    /// Hexadecimal or bits: a number to a numeric column, and bytes to any other.
    Bytes(Vec<u8>),
}
