//! MySQL and MariaDB.
//!
//! `log` turns a connection's events into whole transactions, and `reader` turns those into changes, with the
//! definitions that `catalog` and `ddl` follow and the decoders of `rows` and `values`. `snapshot` reads tables.
//! `dialect` says what the changes are as events.

pub mod catalog;
mod connector;
pub mod ddl;
pub mod dialect;
mod log;
mod position;
mod reader;
pub mod rows;
mod server;
mod snapshot;
pub mod values;

pub use connector::{MySql, MySqlReadOptions, MySqlRecordOptions};

type Options = capture::Options<MySql>;
