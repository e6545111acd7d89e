//! `logweir apply`.

use std::path::PathBuf;

use anyhow::Context;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::Value;

use super::admin::{Admin, Unconfirmed};
use super::{confirmation, say};
use crate::config;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The whole configuration; its references are resolved by the gateway
    file: PathBuf,
    /// Check the change and print the plan, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Agree, without being asked, to remove sources, views or stored records
    #[arg(long, short)]
    yes: bool,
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
    losses: Vec<String>,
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
    let answer = match send(&args, &text, args.yes, args.if_version).await.map_err(anyhow::Error::downcast) {
        Ok(answer) => Ok(answer),
        Err(Ok(Unconfirmed(mut body))) => {
            let plan: Plan = serde_json::from_value(body["plan"].take())?;
            confirm(&plan)?;
            // The yes is to this plan, and not to what the file would do to a later version.
            send(&args, &text, true, Some(plan.version)).await
        }
        Err(Err(error)) => Err(error),
    };
    let answer = answer.with_context(|| format!("cannot apply {}", args.file.display()))?;
    if args.json {
        return say(&format!("{answer:#}"));
    }
    let Plan { version, applied, changes, losses, warnings } = serde_json::from_value(answer)?;
    for Change { action, kind, name, keys, effects } in &changes {
        say(&format!("{action} {kind} {name}{}{}", if keys.is_empty() { "" } else { ": " }, keys.join(", ")))?;
        effects.iter().try_for_each(|effect| say(&format!("  {effect}")))?;
    }
    warnings.iter().try_for_each(|warning| say(&format!("warning: {warning}")))?;
    if !applied {
        losses.iter().try_for_each(|loss| say(&format!("needs a yes: {loss}")))?;
    }
    say(&match (applied, changes.is_empty()) {
        (true, _) => format!("applied: version {version} is in force"),
        (false, true) => format!("no changes: version {version} stays in force"),
        (false, false) => format!("dry run: nothing was changed, and version {version} stays in force"),
    })
}

async fn send(args: &Args, text: &str, yes: bool, if_version: Option<u64>) -> anyhow::Result<Value> {
    let mut query = vec![("dry_run", args.dry_run.to_string()), ("yes", yes.to_string())];
    query.extend(if_version.map(|number| ("if_version", number.to_string())));
    let request = |client: &reqwest::Client, url| {
        client.post(url).query(&query).header(CONTENT_TYPE, "application/yaml").body(text.to_owned())
    };
    args.admin.send(&["v1", "config"], request).await
}

fn confirm(plan: &Plan) -> anyhow::Result<()> {
    let losses: String = plan.losses.iter().map(|loss| format!("\n  {loss}")).collect();
    confirmation::ask(&format!("the file replaces the whole configuration, so{losses}"))
}
