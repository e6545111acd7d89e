//! PostgreSQL, through logical replication with `pgoutput`.
//!
//! `wal` gives the messages that `pgoutput` decodes, streamed or by `catch_up`, and `capture` turns them into changes.
//! Values arrive as text, from the log and from `snapshot` alike, so `types` gives both the same stored value. `server`
//! keeps the slot and the publications, and `ownership` says which are the source's own.

mod capture;
mod catch_up;
mod client;
mod definition;
mod evidence;
mod format_1;
mod lsn;
mod options;
mod ownership;
mod pgoutput;
mod server;
mod snapshot;
mod structure;
mod trigger;
pub mod types;
mod wal;

pub(crate) use capture::{Reader, check_rebind, transaction_to_skip};
pub(crate) use format_1::tables as format_1_tables;
pub use lsn::Lsn;
pub use options::{PostgresOptions, PublicationMode, PublicationOptions, SlotOptions};
pub use ownership::{Teardown, TornDown, tear_down};
pub(crate) use ownership::{check_holdings, show_remains, watch_remains};
pub(crate) use server::{check, tables};
