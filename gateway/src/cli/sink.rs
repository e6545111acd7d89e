//! `logweir sink`: commands to a running sink.

use serde_json::json;

use super::admin::Admin;
use super::say;
use super::table::text;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Goes on from where it stopped
    Retry {
        /// The sink's name
        sink: String,
        #[command(flatten)]
        admin: Admin,
    },
}

pub async fn run(Command::Retry { sink, admin }: Command) -> anyhow::Result<()> {
    let answer = admin.post(&["v1", "sinks", &sink, "retry"], &json!({})).await?;
    say(&format!("{sink}: {}", text(&answer["done"])))
}
