//! `logweir locate`.

use serde_json::Value;

use super::admin::Admin;
use super::say;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("wanted").required(true))]
pub struct Args {
    /// The topic, such as shop.app.orders
    topic: String,
    /// Print the position of the record at this offset
    #[arg(long, value_name = "N", group = "wanted")]
    offset: Option<u64>,
    /// The partition of --offset
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "position")]
    partition: u32,
    /// Print each partition's first offset at or after this position in the source's log
    #[arg(long, value_name = "POSITION", group = "wanted")]
    position: Option<String>,
    #[command(flatten)]
    admin: Admin,
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let answer: Value = match &args.position {
        Some(position) => args.admin.get(&["v1", "topics", &args.topic, "offsets"], &[("position", position)]).await?,
        None => {
            let (partition, offset) = (args.partition.to_string(), args.offset.unwrap_or(0).to_string());
            args.admin.get(&["v1", "topics", &args.topic, "partitions", &partition, "offsets", &offset], &[]).await?
        }
    };
    say(&answer.to_string())
}
