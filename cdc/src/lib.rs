//! Reads database logs as typed changes, and renders them as Debezium's events.

pub mod change;
pub mod format;
pub mod mysql;
pub mod postgres;
pub mod route;
mod snapshot;
pub mod source;
pub mod view;
