//! PostgreSQL as a source.

pub mod types;
