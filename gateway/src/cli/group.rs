//! `logweir group`: the lag of consumer groups, and moving one.

use serde_json::{Value, json};

use super::admin::Admin;
use super::table::{self, items, text};
use super::{group_sync, say};
use crate::moment;

pub(super) const HEADINGS: [&str; 5] = ["GROUP", "STATE", "MEMBERS ", "TOPIC", "LAG "];

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Prints each group's lag in each of its topics
    List(Common),
    /// Prints a group's offset and lag in each partition
    Show {
        /// The group's name
        group: String,
        #[command(flatten)]
        common: Common,
    },
    /// Moves a group without members to a time, a position or an end of its topics
    Reset(Reset),
    /// Carries every group's place over from a deployment that reads a replica of the same database
    Sync(group_sync::Args),
}

#[derive(Debug, clap::Args)]
pub struct Common {
    /// Print the gateway's answer as it is
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: Admin,
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("to").required(true))]
pub struct Reset {
    /// The group's name
    group: String,
    /// Move it in this topic; may be repeated [default: those in which it has offsets]
    #[arg(long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// To the first record at or after a time: 2030-01-31T14:05:00Z, "15m ago", or milliseconds since 1970
    #[arg(long, value_name = "TIME", group = "to", value_parser = moment::parse, allow_hyphen_values = true)]
    to_time: Option<i64>,
    /// To the first record at or after a position in the source's log
    #[arg(long, value_name = "POSITION", group = "to")]
    to_position: Option<String>,
    /// To the oldest record
    #[arg(long, group = "to")]
    to_earliest: bool,
    /// Past the newest record
    #[arg(long, group = "to")]
    to_latest: bool,
    /// Print the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    common: Common,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::List(common) => {
            let answer = common.admin.get(&["v1", "groups"], &[]).await?;
            common.print(&answer, HEADINGS, rows(items(&answer["groups"])).into_iter().map(|(_, row)| row))
        }
        Command::Show { group, common } => {
            let answer = common.admin.get(&["v1", "groups", &group], &[]).await?;
            let rows = offsets(&answer, ["topic", "partition", "committed_offset", "end_offset", "lag"]);
            common.print(&answer, ["TOPIC", "PARTITION ", "COMMITTED ", "END ", "LAG "], rows)
        }
        Command::Reset(command) => reset(command).await,
        Command::Sync(args) => group_sync::run(args).await,
    }
}

async fn reset(command: Reset) -> anyhow::Result<()> {
    let Reset { group, topics, to_time, to_position, to_earliest, to_latest, dry_run, common } = command;
    let at = to_earliest.then_some("earliest").or(to_latest.then_some("latest"));
    let to = json!({ "time": to_time.map(moment::spell), "position": to_position, "at": at });
    let body = json!({ "to": to, "topics": topics, "dry_run": dry_run });
    let answer = common.admin.post(&["v1", "groups", &group, "reset"], &body).await?;
    let rows = offsets(&answer, ["topic", "partition", "previous_offset", "offset"]);
    common.print(&answer, ["TOPIC", "PARTITION ", "FROM ", "TO "], rows)?;
    if dry_run && !common.json { say("nothing was changed, because of --dry-run") } else { Ok(()) }
}

impl Common {
    fn print<const N: usize>(
        &self,
        answer: &Value,
        headings: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) -> anyhow::Result<()> {
        if self.json { say(&format!("{answer:#}")) } else { table::print(headings, rows) }
    }
}

fn offsets<const N: usize>(answer: &Value, keys: [&str; N]) -> impl Iterator<Item = [String; N]> {
    items(&answer["offsets"]).iter().map(move |each| keys.map(|key| text(&each[key])))
}

/// One row for each topic of each group, with its lag.
pub(super) fn rows(groups: &[Value]) -> Vec<(i64, [String; 5])> {
    let of_group = |group: &Value| {
        let topics = Some(items(&group["topics"])).filter(|topics| !topics.is_empty()).unwrap_or(&[Value::Null]);
        let row = |topic: &Value| {
            let cells = [&group["name"], &group["state"], &group["members"], &topic["topic"], &topic["lag"]];
            (topic["lag"].as_i64().unwrap_or(0), cells.map(text))
        };
        topics.iter().map(row).collect::<Vec<_>>()
    };
    groups.iter().flat_map(of_group).collect()
}
