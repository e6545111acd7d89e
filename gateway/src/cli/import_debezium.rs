//! `logweir import-debezium FILE...`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};

use super::{complain, import};
use crate::config;

const STANDARD_INPUT: &str = "-";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The connectors, as Kafka Connect's JSON, .properties or Kubernetes resources; - is standard input
    #[arg(value_name = "FILE", default_value = STANDARD_INPUT)]
    files: Vec<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut definitions = Vec::new();
    for file in &args.files {
        let text = match file == Path::new(STANDARD_INPUT) {
            true => config::read_text_from(Ok(std::io::stdin()), &name_of(file))?,
            false => config::read_text(file)?,
        };
        definitions.extend(import::parse(&text).map_err(|why| anyhow!("cannot import {}:\n  {why}", name_of(file)))?);
    }
    let import = import::debezium(definitions, &|name| std::env::var(name).ok()).map_err(|problems| {
        let names: Vec<_> = args.files.iter().map(|file| name_of(file)).collect();
        anyhow!("cannot import {}:\n  {}", names.join(", "), problems.join("\n  "))
    })?;
    import.remarks.iter().for_each(|remark| complain(remark));
    std::io::stdout().write_all(import.yaml.as_bytes()).context("cannot print the configuration")
}

fn name_of(file: &Path) -> String {
    if file == Path::new(STANDARD_INPUT) { "standard input".to_owned() } else { file.display().to_string() }
}
