//! PostgreSQL, through logical replication with `pgoutput`.
//!
//! `wal` gives the messages that `pgoutput` decodes, streamed or by `catch_up`, and `reader` turns them into changes.
//! Values arrive as text, from the log and from `snapshot` alike, so `types` gives both the same stored value. `server`
//! keeps the slot and the publications, and `ownership` says which are the source's own. `dialect` says what the
//! changes are as events.

mod catch_up;
mod client;
mod connector;
mod contents;
mod definition;
mod dialect;
mod evidence;
mod format_1;
mod lsn;
mod options;
mod ownership;
mod pgoutput;
mod predecessor;
mod reader;
mod row_security;
mod server;
mod snapshot;
mod structure;
mod trigger;
mod types;
mod wal;

pub use connector::Postgres;
pub use lsn::Lsn;
pub use options::{OldRows, PostgresOptions, PublicationMode, PublicationOptions, SlotOptions};
pub use predecessor::{PostgresReadOptions, Predecessor};

type Options = capture::Options<Postgres>;
