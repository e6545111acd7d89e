//! Reads tables for snapshots. `capture::snapshot` says why the rows can be merged with the log.

mod consistent_read;
mod long_json;
mod metadata_lock_guard;
mod scan;
mod scanner;

pub(super) use consistent_read::ConsistentRead;
pub(super) use scan::{Scan, check_condition, estimate_rows};
pub(super) use scanner::read;
