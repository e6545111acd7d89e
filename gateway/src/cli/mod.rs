//! The commands other than `run`.

mod admin;
pub mod apply;
pub mod audit;
mod broker;
pub mod check;
mod confirmation;
mod credentials;
pub mod demo;
pub mod diff;
pub mod group;
mod group_sync;
mod history;
mod import;
pub mod import_debezium;
pub mod import_kafka;
pub mod import_registry;

pub mod locate;

mod pages;
mod payload;
mod progress;
mod remote_registry;

pub mod sink;
pub mod source;
pub mod status;
mod table;
pub mod tail;
pub mod teardown;
pub mod topic;
pub mod verify;

use std::io::{ErrorKind, Write};

/// Prints a line. A reader that has gone, as `head` does, is no error.
fn say(line: &str) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Prints a line on standard error, where a failure has nowhere to be reported.
pub fn complain(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

pub fn print_completions(shell: clap_complete::Shell, mut command: clap::Command) -> anyhow::Result<()> {
    // Into memory, since the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, env!("CARGO_BIN_NAME"), &mut script);
    say(String::from_utf8_lossy(&script).trim_end())
}
