mod cli;
#[allow(dead_code, unused_imports, reason = "the commands that load a configuration are not here yet")]
mod config;
mod import;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Prints the configuration that behaves as a Debezium connector does
    ImportDebezium(cli::import_debezium::Args),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::ImportDebezium(args) => cli::import_debezium::run(&args),
    }
}
