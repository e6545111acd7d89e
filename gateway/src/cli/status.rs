//! `logweir status`.

use std::collections::BTreeMap;

use capture::shell_word;
use serde_json::{Map, Value};

use super::admin::Admin;
use super::table::{self, bytes, items, text};
use super::{group, group_sync, say};

/// Without `--all`, of the topics and of the groups' topics.
const ROWS_MAX: usize = 100;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print the answers of /v1/sources, /v1/topics, /v1/views, /v1/sinks, /v1/groups, /v1/syncs and /v1/journals/unopened, as one object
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
    for list in ["sources", "topics", "views", "sinks", "groups"] {
        let mut found = args.admin.get(&["v1", list], &[]).await?;
        answer.extend(found.get_mut(list).map(|found| (list.to_owned(), found.take())));
    }
    let mut syncs = args.admin.get(&["v1", "syncs"], &[]).await?;
    answer.insert("syncs".to_owned(), syncs["syncs"].take());
    answer.insert("sync_error".to_owned(), syncs["error"].take());
    let mut unopened = args.admin.get(&["v1", "journals", "unopened"], &[]).await?;
    answer.extend(unopened.get_mut("journals").map(|found| ("unopened_journals".to_owned(), found.take())));
    let answer = Value::Object(answer);
    if args.json {
        return say(&format!("{answer:#}"));
    }
    let rows_max = if args.all { usize::MAX } else { ROWS_MAX };
    print_tables(&answer, rows_max)?;
    print_notes(&answer, &args.admin.get(&["v1", "config"], &[]).await?)
}

fn print_tables(answer: &Value, rows_max: usize) -> anyhow::Result<()> {
    let sources = items(&answer["sources"]);
    print_sources(sources)?;
    print_snapshots(sources)?;
    print_repairs(sources, rows_max)?;
    print_idle_slots(sources, rows_max)?;
    let topics = items(&answer["topics"]).iter().map(|topic| (offsets(topic), topic_row(topic))).collect();
    print_largest(["TOPIC", "KIND", "FROM", "PARTITIONS ", "OFFSETS ", "STORED "], topics, rows_max)?;
    let sinks = items(&answer["sinks"]).iter();
    let sinks =
        sinks.map(|sink| (0, ["name", "state", "destination", "group", "records_sent"].map(|key| text(&sink[key]))));
    print_largest(["SINK", "STATE", "TO", "GROUP", "SENT "], sinks.collect(), usize::MAX)?;
    print_largest(group::HEADINGS, group::rows(items(&answer["groups"])), rows_max)?;
    let syncs = items(&answer["syncs"])
        .iter()
        .map(|sync| (sync["delay_seconds"].as_f64().unwrap_or(0.0) as i64, group_sync::row(sync)));
    print_largest(group_sync::HEADINGS, syncs.collect(), rows_max)
}

fn print_notes(answer: &Value, configuration: &Value) -> anyhow::Result<()> {
    let mut lines = Vec::new();
    let mut add = |name: &str, subject| lines.extend(notes(subject).iter().map(|note| format!("{name}: {note}")));
    for journal in items(&answer["unopened_journals"]) {
        add(&format!("journal {}", text(&journal["name"])), journal);
    }
    for subject in ["sources", "views", "sinks"].iter().flat_map(|list| items(&answer[list])) {
        add(&text(&subject["name"]), subject);
    }
    add("configuration", configuration);
    lines.extend(answer["sync_error"].as_str().map(|error| format!("group_sync: {error}")));
    if lines.is_empty() { Ok(()) } else { say(&format!("\n{}", lines.join("\n"))) }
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
    let under_way = sources.iter().filter(|source| source["snapshot"].is_object());
    let rows = under_way.map(|source| (0, snapshot_row(&source["name"], &source["snapshot"]))).collect();
    print_largest(["SNAPSHOT OF", "AT", "TABLES LEFT ", "DONE ", "ROWS", "RATE ", "TIME "], rows, usize::MAX)
}

fn snapshot_row(source: &Value, snapshot: &Value) -> [String; 7] {
    let field = |key: &str| text(&snapshot[key]);
    let share = snapshot["rows_done"].as_f64().zip(snapshot["rows_estimated"].as_f64());
    let percent = share.map_or(0.0, |(done, all)| (100.0 * done / all.max(1.0)).floor());
    [
        text(source),
        field("table"),
        field("tables_left"),
        format!("{percent}%"),
        format!("{} of about {} rows", field("rows_done"), field("rows_estimated")),
        format!("{} rows/s", field("rows_per_second")),
        format!("{} s left", field("seconds_left")),
    ]
}

fn print_repairs(sources: &[Value], rows_max: usize) -> anyhow::Result<()> {
    let rows = sources.iter().flat_map(|source| {
        items(&source["repairs"]).iter().map(|repair| {
            let kinds = items(&repair["kinds"]).iter().map(text).collect::<Vec<_>>().join(", ");
            let kinds = if kinds.is_empty() { "row store".to_owned() } else { kinds };
            let done = repair["rows_done"].as_i64();
            let state = done.map_or_else(|| "waiting".to_owned(), |rows| format!("{rows} rows read"));
            (done.unwrap_or(-1), [text(&source["name"]), text(&repair["table"]), kinds, state])
        })
    });
    print_largest(["REPAIR OF", "TABLE", "FOR", "STATE"], rows.collect(), rows_max)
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
    print_largest(["IDLE SLOT", "SERVER", "DATABASE", "HOLDS WAL "], rows.into_values().collect(), rows_max)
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
fn print_largest<const N: usize>(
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

/// What is wrong with a journal, a source, a view, a sink or the configuration, and operators' commands.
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
    lines.extend(each("held_deletes").map(|held| {
let [source, table] = [&subject["name"], &held["table"]].map(|name| shell_word(&text(name)));
format!(
"held back: deletes of {} keys that {table} no longer has\n  to emit them: logweir source agree {source} {table}\n  \
             to keep the keys: logweir source decline {source} {table}",
held["keys"]
)
}));
    lines.extend(subject.get("audit").filter(|audit| audit.is_object()).map(|audit| {
        let [different, done, total] = ["tables_different", "tables_done", "tables_total"].map(|key| text(&audit[key]));
        match audit["finished_at"].as_str() {
            Some(at) => format!("audit at {at}: {different} of {total} tables differed"),
            None => format!("audit: {done} of {total} tables done, of which {different} differ"),
        }
    }));
    lines.extend(each("interventions").map(|item| format!("{}: {}", text(&item["at"]), text(&item["what"]))));
    lines
}
