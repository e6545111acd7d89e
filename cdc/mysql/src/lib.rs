//! MySQL and MariaDB.
//!
//! `log` turns a connection's events into whole transactions, and `capture` turns those into changes, with the
//! definitions that `catalog` and `ddl` follow and the decoders of `rows` and `values`. `snapshot` reads tables.

mod capture;
pub mod catalog;
pub mod ddl;
mod log;
mod position;
pub mod rows;
mod server;
mod snapshot;
pub mod values;

pub(crate) use capture::{Reader, check_rebind, check_start, transaction_to_skip};
pub(crate) use server::{check, tables};
