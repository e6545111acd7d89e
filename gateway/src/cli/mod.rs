//! The commands other than `run`.

mod admin;
pub mod apply;
pub mod check;
mod credentials;
pub mod import_debezium;
pub mod import_registry;
mod kafka_client;
pub mod locate;
pub mod source;
pub mod status;
pub mod tail;
pub mod teardown;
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
