//! Reads the statements that a binlog holds as text.
//!
//! The server has already accepted every statement that gets here, so the parser validates nothing. It finds what
//! bears on columns and keys, and steps over the rest. What it cannot place spoils one table, never the statement's
//! neighbours. It does not recurse, and reads each byte a bounded number of times.
//!
//! The parser is ours because a general SQL parser fails a whole statement on a clause that it does not know, and each
//! release of MySQL and MariaDB adds some. This one must also follow the session's `sql_mode`, its character set and
//! executable comments, on bytes that need not be UTF-8.
//!
//! A statement can hold a password. So no type here prints its text, and a reason quotes keywords but no literal.

mod alter;
mod column;
mod data_type;
mod key;
mod lexer;
mod literal;
mod literals;
mod parser;
mod query;
mod statement;
pub(super) mod syntax;
mod table;
#[cfg(test)]
pub(super) mod tests;
pub(super) mod text;
mod write;

pub use literals::Item;
pub use query::Query;
pub(super) use query::{Mode, Session};
pub use statement::{Statement, Xid};
pub use syntax::Ddl;
