//! `logweir snapshot` and `logweir source`: commands to a running source.

use serde_json::{Value, json};

use super::admin::Admin;
use super::say;

#[derive(Debug, clap::Args)]
pub struct Target {
    /// The source's name
    source: String,
    #[command(flatten)]
    admin: Admin,
}

#[derive(Debug, clap::Args)]
pub struct SnapshotArgs {
    #[command(flatten)]
    target: Target,
    /// The table, as database.table or by its name alone [default: every captured table]
    table: Option<String>,
    /// Only the rows for which this SQL condition holds
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Afterwards, delete the keys that the topic has and the table lacks
    #[arg(long, conflicts_with = "condition")]
    deletes: bool,
    /// Instead, end the backfills that were asked for
    #[arg(long, conflicts_with_all = ["condition", "deletes"])]
    stop: bool,
    /// Instead, hold all of them, and later ones, where they are
    #[arg(long, conflicts_with_all = ["table", "condition", "deletes", "stop"])]
    pause: bool,
    /// Instead, let them go on
    #[arg(long, conflicts_with_all = ["table", "condition", "deletes", "stop", "pause"])]
    resume: bool,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Stops reading between two transactions, until it is resumed; its topics are still served
    Pause(Target),
    /// Goes on from where it was paused
    Resume(Target),
    /// Starts again from a new snapshot, at later offsets, and deletes the keys that have vanished
    Resnapshot(Target),
    /// Leaves out the rows of one transaction
    Skip {
        #[command(flatten)]
        target: Target,
        /// The transaction's position, as the error gives it
        position: String,
    },
    /// Goes on without one table, until `logweir snapshot` backfills it
    SetAside {
        #[command(flatten)]
        target: Target,
        /// The table, as database.table
        table: String,
    },
    /// Goes on from a position of the configured server, keeping the offsets
    Rebind {
        #[command(flatten)]
        target: Target,
        /// The position up to which changes are already delivered, as in `start`, or `end`
        #[arg(long, value_name = "POSITION")]
        position: String,
    },
    /// Skips every partition past all offsets that may have been served, when the log cannot be replayed
    Jump(Target),
    /// Connects again now
    Retry(Target),
    /// Deletes the keys that a repair has found to be gone, and has held back
    Agree(Held),
    /// Keeps those keys in the topic
    Decline(Held),
}

#[derive(Debug, clap::Args)]
pub struct Held {
    #[command(flatten)]
    target: Target,
    /// The table, as database.table [default: all whose deletes are held back]
    table: Option<String>,
}

impl Target {
    async fn send(&self, command: &str, body: Value) -> anyhow::Result<()> {
        let answer = self.admin.post(&["v1", "sources", &self.source, command], &body).await?;
        say(&format!("{}: {}", self.source, answer.get("done").and_then(Value::as_str).unwrap_or("done")))
    }
}

pub async fn snapshot(args: SnapshotArgs) -> anyhow::Result<()> {
    let others = [(args.stop, "stop-snapshot"), (args.pause, "pause-snapshot"), (args.resume, "resume-snapshot")];
    let command = others.into_iter().find_map(|(is_given, command)| is_given.then_some(command)).unwrap_or("snapshot");
    args.target.send(command, json!({ "table": args.table, "where": args.condition, "deletes": args.deletes })).await
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Pause(target) => target.send("pause", json!({})).await,
        Command::Resume(target) => target.send("resume", json!({})).await,
        Command::Resnapshot(target) => target.send("resnapshot", json!({})).await,
        Command::Skip { target, position } => target.send("skip", json!({ "position": position })).await,
        Command::SetAside { target, table } => target.send("set-aside", json!({ "table": table })).await,
        Command::Rebind { target, position } => target.send("rebind", json!({ "position": position })).await,
        Command::Jump(target) => target.send("jump", json!({})).await,
        Command::Retry(target) => target.send("retry", json!({})).await,
        Command::Agree(Held { target, table }) => target.send("agree", json!({ "table": table })).await,
        Command::Decline(Held { target, table }) => target.send("decline", json!({ "table": table })).await,
    }
}
