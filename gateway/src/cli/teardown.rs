//! `logweir teardown`.

use anyhow::bail;
use cdc::change::Engine;

use super::say;
use crate::config;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    config: config::Args,
    /// The source, where the configuration has several on PostgreSQL
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
}

/// The gateway must have stopped reading the source. Its history in the bucket stays.
pub async fn run(args: &Args) -> anyhow::Result<()> {
    let config = args.config.load()?;
    let sources =
        config.sources.iter().map(|source| &source.options).filter(|options| options.url.engine == Engine::Postgres);
    let sources: Vec<_> =
        sources.filter(|options| args.source.as_ref().is_none_or(|name| *name == options.name)).collect();
    let options = match sources[..] {
        [only] => only,
        [] => bail!("there is no such PostgreSQL source: give its URL, or --config FILE"),
        _ => bail!("there are several PostgreSQL sources: name one with --source"),
    };
    let history = super::history::History::read(&config, &options.name).await?;
    let removed = cdc::postgres::tear_down(options, || history.latest(), Default::default()).await?.removed;
    if removed.is_empty() {
        say(&format!("{}: the server has no slot or publication of this source", options.name))?;
    }
    removed.iter().try_for_each(|what| say(&format!("{}: removed {what}", options.name)))
}
