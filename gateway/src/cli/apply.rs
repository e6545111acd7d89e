//! `logweir apply`.

use std::path::PathBuf;

use anyhow::Context;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;

use super::admin::Admin;
use super::say;
use crate::config;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The whole configuration; its references are resolved by the gateway
    file: PathBuf,
    /// Check the change and print the plan, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Change nothing unless this is still the current version
    #[arg(long, value_name = "N")]
    if_version: Option<u64>,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: Admin,
}

#[derive(Deserialize)]
struct Plan {
    version: u64,
    applied: bool,
    changes: Vec<Change>,
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Change {
    action: String,
    kind: String,
    name: String,
    keys: Vec<String>,
    effects: Vec<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let text = config::read_text(&args.file)?;
    let mut query = vec![("dry_run", args.dry_run.to_string())];
    query.extend(args.if_version.map(|number| ("if_version", number.to_string())));
    let request = |client: &reqwest::Client, url| {
        client.post(url).query(&query).header(CONTENT_TYPE, "application/yaml").body(text)
    };
    let answer = args.admin.send(&["v1", "config"], request).await;
    let answer = answer.with_context(|| format!("cannot apply {}", args.file.display()))?;
    if args.json {
        return say(&format!("{answer:#}"));
    }
    let Plan { version, applied, changes, warnings } = serde_json::from_value(answer)?;
    for Change { action, kind, name, keys, effects } in &changes {
        say(&format!("{action} {kind} {name}{}{}", if keys.is_empty() { "" } else { ": " }, keys.join(", ")))?;
        effects.iter().try_for_each(|effect| say(&format!("  {effect}")))?;
    }
    warnings.iter().try_for_each(|warning| say(&format!("warning: {warning}")))?;
    say(&match (applied, changes.is_empty()) {
        (true, _) => format!("applied: version {version} is in force"),
        (false, true) => format!("no changes: version {version} stays in force"),
        (false, false) => format!("dry run: nothing was changed, and version {version} stays in force"),
    })
}
