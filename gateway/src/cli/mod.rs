//! The commands.

pub mod import_debezium;
