//! A bar on standard error, where that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const TEMPLATE: &str = "{msg} {wide_bar} {percent:>3}%, {eta} left";

/// It is wiped when it is dropped.
pub(super) fn bar(doing: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length).with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}
