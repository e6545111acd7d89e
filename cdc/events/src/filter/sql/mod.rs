//! The text of a filter, as a tree. What SQL databases agree on in a `WHERE` clause, less arithmetic.

pub(super) mod error;
mod lexer;
pub(super) mod parser;
pub(super) mod tree;
