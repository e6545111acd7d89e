//! Reads tables for snapshots. `capture::snapshot` says why the rows can be merged with the log.

mod courtesy;
mod long_json;
mod scan;
mod scanner;
mod view;

pub(super) use scan::{Scan, check_condition, estimate_rows};
pub(super) use scanner::read;
pub(super) use view::View;
