//! `logweir status`.

use serde_json::Value;

use super::admin::Admin;
use super::say;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print the answer of /v1/sources as it is
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: Admin,
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let answer = args.admin.get(&["v1", "sources"], &[]).await?;
    if args.json {
        return say(&format!("{answer:#}"));
    }
    let sources: Vec<_> = items(&answer["sources"]).collect();
    let mut rows = vec![["SOURCE", "STATE", "SERVER", "LAG", "POSITION"].map(str::to_owned)];
    rows.extend(sources.iter().map(|source| {
        let lag = source["lag_seconds"].as_f64().map_or_else(|| "-".to_owned(), |lag| format!("{lag:.1} s"));
        [text(&source["name"]), text(&source["state"]), text(&source["server"]), lag, text(&source["position"])]
    }));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    for row in &rows {
        let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column)));
        say(cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    for source in sources {
        details(source).iter().try_for_each(|line| say(&format!("{}: {line}", text(&source["name"]))))?;
    }
    Ok(())
}

fn details(source: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    if let error @ Value::Object(_) = &source["error"] {
        lines.push(format!("error: {}\n  to mend it: {}", text(&error["cause"]), text(&error["remedy"])));
    }
    if let snapshot @ Value::Object(_) = &source["snapshot"] {
        let [table, done, all, rate, left] =
            ["table", "rows_done", "rows_estimated", "rows_per_second", "seconds_left"].map(|key| text(&snapshot[key]));
        lines.push(format!("snapshot at {table}: {done} of about {all} rows, {rate} rows/s, {left} s left"));
    }
    lines.extend(items(&source["warnings"]).map(|warning| format!("warning: {}", text(warning))));
    lines.extend(items(&source["set_aside"]).map(|table| format!("set aside: {}", text(table))));
    lines.extend(items(&source["interventions"]).map(|item| format!("{}: {}", text(&item["at"]), text(&item["what"]))));
    lines
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        // Table names come from the database, and must not steer the terminal.
        Value::String(text) => text.replace(char::is_control, "\u{fffd}"),
        other => other.to_string(),
    }
}
