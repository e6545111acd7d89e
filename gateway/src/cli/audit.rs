//! `logweir audit`: has a running gateway compare tables with their topics, and waits for the result.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use serde_json::{Value, json};

use super::admin::Admin;
use super::table::{self, items, text};
use super::{complain, say};

const POLL_FIRST: Duration = Duration::from_millis(20);
const POLL_MAX: Duration = Duration::from_millis(250);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// With 1 it says that tables differ.
pub const FAILURE: u8 = 2;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The source's name
    source: String,
    /// The table, as database.table or by its name alone [default: every captured table]
    table: Option<String>,
    /// Emit the rows that are missing or changed, and deletes for the keys that are gone
    #[arg(long)]
    repair: bool,
    /// Print the result as the answer of /v1/sources/SOURCE/audit
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: Admin,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let report = finished_report(args).await?;
    if args.json {
        say(&format!("{report:#}"))?;
    } else {
        print(&report, args)?;
    }
    ensure!(report["tables_failed"] == 0, "{} of the tables could not be compared", report["tables_failed"]);
    Ok(ExitCode::from(u8::from(report["tables_different"] != 0)))
}

async fn finished_report(args: &Args) -> anyhow::Result<Value> {
    let path = ["v1", "sources", &args.source, "audit"];
    let started = args.admin.post(&path, &json!({ "table": args.table, "repair": args.repair })).await?;
    let mut wait = POLL_FIRST;
    let mut shown_at = Instant::now();
    loop {
        tokio::time::sleep(wait).await;
        wait = POLL_MAX.min(wait * 2);
        let report = args.admin.get(&path, &[]).await?;
        ensure!(report["id"] == started["id"], "the source has restarted, or another audit has begun; run it again");
        if !report["finished_at"].is_null() {
            return Ok(report);
        }
        if shown_at.elapsed() >= PROGRESS_INTERVAL {
            shown_at = Instant::now();
            show_progress(&report, &args.admin.get(&path[..3], &[]).await?)?;
        }
    }
}

fn show_progress(report: &Value, source: &Value) -> anyhow::Result<()> {
    let state = text(&source["state"]);
    if matches!(state.as_str(), "failed" | "paused" | "removed") {
        bail!("the source is {state}, so its audit does not go on; see `logweir status`");
    }
    let at = report["table"].as_str().map_or_else(|| format!("waiting while {state}"), |table| format!("at {table}"));
    let [done, total, rows] = ["tables_done", "tables_total", "rows_done"].map(|key| text(&report[key]));
    complain(&format!("{done} of {total} tables, {rows} rows, {at}"));
    Ok(())
}

fn print(report: &Value, args: &Args) -> anyhow::Result<()> {
    let tables = items(&report["tables"]);
    let rows =
        tables.iter().map(|it| ["table", "outcome", "rows", "missing", "changed", "extra"].map(|key| text(&it[key])));
    table::print(["TABLE", "OUTCOME", "ROWS ", "MISSING ", "CHANGED ", "EXTRA "], rows)?;
    say("")?;
    for table in tables {
        let differences = items(&table["differences"]).iter().map(describe);
        for line in differences.chain(items(&table["notes"]).iter().map(text)) {
            say(&format!("{}: {line}", text(&table["table"])))?;
        }
    }
    let [different, total] = ["tables_different", "tables_total"].map(|key| text(&report[key]));
    say(&match (report["tables_different"] != 0, args.repair) {
        (false, _) => "No table differs from its topic.".to_owned(),
        (true, true) => format!("{different} of {total} tables differed, and the differences were emitted."),
        (true, false) => format!("{different} of {total} tables differ. With --repair, the differences are emitted."),
    })
}

fn describe(difference: &Value) -> String {
    let columns = items(&difference["columns"]).iter().map(text).collect::<Vec<_>>().join(", ");
    let columns = if columns.is_empty() { columns } else { format!(" in {columns}") };
    format!("{} {}{columns}", text(&difference["kind"]), difference["key"])
}
