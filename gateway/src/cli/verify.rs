//! `logweir verify`: checks a bucket's checksums and offsets.

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;
use serde_json::json;
use tiered_storage::Report;

use crate::config;

#[derive(clap::Args)]
pub struct Args {
    /// The bucket: a folder, or an s3://, gs:// or az:// URL [default: ./logweir-data]
    #[arg(long, value_name = "URL_OR_FOLDER")]
    storage: Option<String>,
    /// A configuration file, whose `storage` section names the bucket
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let storage = config::Args::for_storage(args.config, args.storage).load()?.storage;
    let report = tiered_storage::verify(&storage.url, &storage.bucket_options()).await?;
    let text = if args.json { as_json(&report) } else { as_text(&report) };
    writeln!(std::io::stdout(), "{text}")?;
    ensure!(report.problems.is_empty(), "{} is not sound: the report names each problem", storage.url);
    Ok(())
}

fn as_json(report: &Report) -> String {
    let Report { journals, topics, commits, segments, parquet_files, records, problems, unlisted } = report;
    let problems: Vec<_> = problems.iter().map(ToString::to_string).collect();
    let report = json!({
        "journals": journals, "topics": topics, "commits": commits, "segments": segments,
        "parquet_files": parquet_files, "records": records, "problems": problems, "unlisted": unlisted,
    });
    format!("{report:#}")
}

fn as_text(report: &Report) -> String {
    let Report { journals, topics, commits, segments, parquet_files, records, problems, unlisted } = report;
    let mut lines: Vec<_> = problems.iter().map(|problem| format!("problem: {problem}")).collect();
    lines.extend(unlisted.iter().map(|object| format!("note: no journal names {object}, so it is never served")));
    let verdict = if problems.is_empty() { "ok".to_owned() } else { format!("{} problems", problems.len()) };
    lines.push(format!(
        "{verdict}: checked {records} records of {topics} topics, in {parquet_files} Parquet files and {segments} \
         segments, and {commits} commits of {journals} journals"
    ));
    lines.join("\n")
}
