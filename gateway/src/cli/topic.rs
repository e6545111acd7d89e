//! `logweir topic`: changes to a captured topic.

use reqwest::Method;

use super::admin::{Admin, Unconfirmed};
use super::table::text;
use super::{confirmation, say};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Adds partitions, after saying what that does to the order of keys
    Grow {
        #[command(flatten)]
        target: Target,
        /// How many it is to have
        #[arg(long, value_name = "N")]
        partitions: u32,
    },
    /// Deletes a topic whose table is gone, or is no longer captured
    Delete(Target),
}

#[derive(Debug, clap::Args)]
pub struct Target {
    /// The topic's name
    topic: String,
    /// Agree without being asked
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    admin: Admin,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Grow { target, partitions } => {
            let path = ["v1", "topics", &target.topic, "partitions"];
            target.change(Method::POST, &path, &[("count", partitions)]).await
        }
        Command::Delete(target) => target.change(Method::DELETE, &["v1", "topics", &target.topic], &[]).await,
    }
}

impl Target {
    async fn change(&self, method: Method, path: &[&str], query: &[(&str, u32)]) -> anyhow::Result<()> {
        let send = async |yes: bool| {
            let method = method.clone();
            self.admin.send(path, |client, url| client.request(method, url).query(query).query(&[("yes", yes)])).await
        };
        let answer = match send(self.yes).await {
            Ok(answer) => answer,
            Err(error) => {
                let Unconfirmed(body) = error.downcast()?;
                confirmation::ask(&text(&body["error"]))?;
                send(true).await?
            }
        };
        say(&text(&answer["done"]))
    }
}
