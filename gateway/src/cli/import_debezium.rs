//! `logweir import-debezium FILE`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, anyhow};

use super::import;
use crate::config;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The connector, as Kafka Connect's REST JSON or as a .properties file
    file: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let import = import::debezium(&config::read_text(&args.file)?)
        .map_err(|problems| anyhow!("cannot import {}:\n  {}", args.file.display(), problems.join("\n  ")))?;
    for remark in &import.remarks {
        writeln!(std::io::stderr(), "{remark}")?;
    }
    std::io::stdout().write_all(import.yaml.as_bytes()).context("cannot print the configuration")
}
