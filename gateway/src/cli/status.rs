//! `logweir status`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::admin::Admin;
use super::table::{self, bytes, items, text};
use super::{group, say};

/// Without `--all`, of the topics and of the groups' topics.
const ROWS_MAX: usize = 100;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print the answers of /v1/sources, /v1/topics, /v1/views, /v1/groups and /v1/journals/unopened, as one object
    #[arg(long)]
    json: bool,
    /// Print every topic and group, not only the largest and those furthest behind
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    admin: Admin,
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let mut answer = Map::new();
    for list in ["sources", "topics", "views", "groups"] {
        let mut found = args.admin.get(&["v1", list], &[]).await?;
        answer.extend(found.get_mut(list).map(|found| (list.to_owned(), found.take())));
    }
    let mut unopened = args.admin.get(&["v1", "journals", "unopened"], &[]).await?;
    answer.extend(unopened.get_mut("journals").map(|found| ("unopened_journals".to_owned(), found.take())));
    let answer = Value::Object(answer);
    if args.json {
        return say(&format!("{answer:#}"));
    }
    let (sources, topics) = (items(&answer["sources"]), items(&answer["topics"]));
    let rows_max = if args.all { usize::MAX } else { ROWS_MAX };
    print_sources(sources)?;
    print_snapshots(sources)?;
    print_idle_slots(sources, rows_max)?;
    let rows = topics.iter().map(|topic| (offsets(topic), topic_row(topic))).collect();
    print_foremost(["TOPIC", "KIND", "FROM", "PARTITIONS ", "OFFSETS ", "STORED "], rows, rows_max)?;
    print_foremost(group::HEADINGS, group::rows(items(&answer["groups"])), rows_max)?;

    let configuration = args.admin.get(&["v1", "config"], &[]).await?;
    let named = sources.iter().chain(items(&answer["views"])).map(|each| (text(&each["name"]), each));
    let journals = items(&answer["unopened_journals"]).iter().map(|it| (format!("journal {}", text(&it["name"])), it));
    let notes: Vec<_> = (journals.chain(named).chain([("configuration".to_owned(), &configuration)]))
        .flat_map(|(name, each)| notes(each).into_iter().map(move |note| format!("{name}: {note}")))
        .collect();
    if notes.is_empty() { Ok(()) } else { say(&format!("\n{}", notes.join("\n"))) }
}

fn print_sources(sources: &[Value]) -> anyhow::Result<()> {
    let rows = sources.iter().map(|source| {
        let lag = source["lag_seconds"].as_f64().map_or_else(|| "-".to_owned(), |lag| format!("{lag:.1} s"));
        let [name, state, server, position] = ["name", "state", "server", "position"].map(|key| text(&source[key]));
        [name, state, server, lag, position, bytes(&source["lag_bytes"])]
    });
    table::print(["SOURCE", "STATE", "SERVER", "LAG ", "POSITION", "TO READ "], rows)
}

fn print_snapshots(sources: &[Value]) -> anyhow::Result<()> {
    let rows = sources.iter().filter(|source| source["snapshot"].is_object()).map(|source| {
        let snapshot = &source["snapshot"];
        let [table, tables, done, all, rate, left] =
            ["table", "tables_left", "rows_done", "rows_estimated", "rows_per_second", "seconds_left"]
                .map(|key| text(&snapshot[key]));
        let share = snapshot["rows_done"].as_f64().zip(snapshot["rows_estimated"].as_f64());
        let percent = share.map_or(0.0, |(done, all)| (100.0 * done / all.max(1.0)).floor());
        let rows = format!("{done} of about {all} rows");
        (
            0,
            [
                text(&source["name"]),
                table,
                tables,
                format!("{percent}%"),
                rows,
                format!("{rate} rows/s"),
                format!("{left} s left"),
            ],
        )
    });
    print_foremost(["SNAPSHOT OF", "AT", "TABLES LEFT ", "DONE ", "ROWS", "RATE ", "TIME "], rows.collect(), usize::MAX)
}

/// Sources on one server list the same slots.
fn print_idle_slots(sources: &[Value], rows_max: usize) -> anyhow::Result<()> {
    let mut rows = BTreeMap::new();
    for slot in sources.iter().flat_map(|source| items(&source["idle_slots"])) {
        let [name, database, server] = ["name", "database", "server"].map(|key| text(&slot[key]));
        let held = &slot["retained_wal_bytes"];
        rows.insert(
            (server.clone(), name.clone()),
            (held.as_i64().unwrap_or(0), [name, server, database, bytes(held)]),
        );
    }
    print_foremost(["IDLE SLOT", "SERVER", "DATABASE", "HOLDS WAL "], rows.into_values().collect(), rows_max)
}

fn offsets(topic: &Value) -> i64 {
    let [start, end] = ["start_offset", "end_offset"].map(|key| topic[key].as_i64().unwrap_or(0));
    end.saturating_sub(start)
}

fn topic_row(topic: &Value) -> [String; 6] {
    let (from, stored) =
        if topic["kind"] == "view" { ("base", &Value::Null) } else { ("source", &topic["stored_bytes"]) };
    let [name, kind, from, partitions] = ["name", "kind", from, "partitions"].map(|key| text(&topic[key]));
    [name, kind, from, partitions, offsets(topic).to_string(), bytes(stored)]
}

/// Prints a further table, unless it is empty. Of too many rows it keeps those with the greatest weight.
fn print_foremost<const N: usize>(
    headings: [&str; N],
    mut rows: Vec<(i64, [String; N])>,
    rows_max: usize,
) -> anyhow::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let omitted = rows.len().saturating_sub(rows_max);
    if omitted > 0 {
        rows.sort_by_key(|(weight, _)| std::cmp::Reverse(*weight));
    }
    say("")?;
    table::print(headings, rows.into_iter().take(rows_max).map(|(_, row)| row))?;
    if omitted > 0 { say(&format!("and {omitted} more, which --all prints")) } else { Ok(()) }
}

/// What is wrong with a journal, a source, a view or the configuration, and what operators have ordered.
fn notes(subject: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    match &subject["error"] {
        Value::Null => {}
        error @ Value::Object(_) => {
            lines.push(format!("error: {}\n  to fix it: {}", text(&error["cause"]), text(&error["remedy"])));
        }
        error => lines.push(format!("error: {}", text(error))),
    }
    lines.extend(subject.get("problem").filter(|why| !why.is_null()).map(|why| format!("error: {}", text(why))));
    let each = |key: &str| items(&subject[key]).iter();
    lines.extend(each("warnings").map(|warning| format!("warning: {}", text(warning))));
    lines.extend(each("set_aside").map(|table| format!("set aside: {}", text(table))));
    lines.extend(each("interventions").map(|item| format!("{}: {}", text(&item["at"]), text(&item["what"]))));
    lines
}
