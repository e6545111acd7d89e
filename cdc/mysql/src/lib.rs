//! MySQL and MariaDB.
//!
//! `log` turns a connection's events into whole transactions, and `reader` turns those into changes, with the
//! definitions that `catalog` and `ddl` follow and the decoders of `rows` and `values`. `snapshot` reads tables.
//! `cascade` knows the foreign keys whose work the log leaves out. `dialect` says what the changes are as events.

mod cascade;
mod catalog;
mod connector;
mod ddl;
pub mod dialect;
mod log;
mod position;
mod reader;
mod rows;
mod server;
mod snapshot;
mod values;

pub use connector::{MySql, MySqlReadOptions, MySqlRecordOptions};

type Options = capture::Options<MySql>;
