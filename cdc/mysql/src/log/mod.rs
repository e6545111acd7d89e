//! The binlog as a stream of whole transactions.
//!
//! Invariant: nothing leaves this module before its outcome is known. The log can hold work that was rolled back,
//! so a transaction's events wait, on disk if they are many, until its last one is read.

mod binlog;
mod buffered;
mod event;
mod transaction;

pub(super) use binlog::Binlog;
pub(super) use buffered::{BufferedEvent, BufferedEvents};
pub(super) use event::{Kind, query_body};
pub(super) use transaction::{Item, Log, Outcome, Transaction};
