//! Reads tables for snapshots. `crate::snapshot` says why the rows can be merged with the log.

mod condition;
mod scan;
mod scanner;
mod view;

pub(super) use condition::check_condition;
pub(super) use scan::{Scan, estimate_rows};
pub(super) use scanner::{Hold, Scanner};
pub(super) use view::View;
