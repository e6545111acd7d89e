//! `logweir teardown`: through a running gateway by a source's name, or without one by its bucket.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use capture::{Teardown, TornDown};
use change::Secret;
use serde_json::json;
use tiered_storage::Series;

use super::admin::{Admin, TransientError};
use super::history::History;
use super::say;
use super::table::{items, text};
use crate::config::{self, Config, PastSource, SourceConfig};
use crate::connectors;

// URLs are checked later, because clap repeats a value that it refuses.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The source's name, for the running gateway; or the URL that it was run with
    #[arg(value_name = "NAME_OR_URL")]
    target: Option<Secret>,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Also drop a slot that the source adopted
    #[arg(long)]
    adopted: bool,
    /// Reach the database at this URL, as when a removed source's password is no longer known
    #[arg(long, value_name = "URL")]
    url: Option<Secret>,
    /// Ask no database, and take a removed source out of the status, as when its server is gone
    #[arg(long, conflicts_with_all = ["dry_run", "adopted", "url", "config", "storage"])]
    forget: bool,
    /// Work without a gateway, from this configuration file
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Work without a gateway, from this bucket [default: the file's, or ./logweir-data]
    #[arg(long, value_name = "URL_OR_FOLDER")]
    storage: Option<String>,
    /// The source's name, where it is not the first argument
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    #[command(flatten)]
    admin: Admin,
}

/// The source's history in the bucket stays.
pub async fn run(args: &Args) -> anyhow::Result<()> {
    let run_with = args.target.clone().filter(|target| config::check_name(target.reveal()).is_err());
    let named = args.target.as_ref().filter(|_| run_with.is_none()).map(Secret::reveal);
    ensure!(named.is_none() || args.source.is_none(), "name the source once");
    let name = named.or(args.source.as_deref());
    let (name, outcome) = if run_with.is_some() || args.config.is_some() || args.storage.is_some() {
        ensure!(!args.forget, "--forget takes the name of a source of a running gateway");
        let config = config::Args::for_storage(args.config.clone(), args.storage.clone());
        let config = config.with_url(run_with.clone().filter(|_| name.is_none())).load()?;
        let name = name.map_or_else(|| only_source(&config), Ok)?;
        let outcome = without_gateway(args, &config, name, args.url.as_ref().or(run_with.as_ref())).await?;
        (name.to_owned(), json!(outcome))
    } else {
        let name = name.context("give a source's name, the URL that it was run with, or --config FILE")?;
        let url = args.url.as_ref().map(Secret::reveal);
        let body = json!({ "dry_run": args.dry_run, "adopted": args.adopted, "forget": args.forget, "url": url });
        let outcome = args.admin.post(&["v1", "sources", name, "teardown"], &body).await;
        let advise = |error: anyhow::Error| match error.is::<TransientError>() {
            true => error.context("to do without a gateway, give --config FILE or --storage"),
            false => error,
        };
        (name.to_owned(), outcome.map_err(advise)?)
    };
    let [removed, kept] = ["removed", "kept"].map(|key| items(&outcome[key]));
    if removed.is_empty() && kept.is_empty() {
        say(&format!("{name}: the server has no slot or publication of this source"))?;
    }
    let verbs = if args.dry_run { ["would remove", "would keep"] } else { ["removed", "kept"] };
    for (verb, lines) in verbs.into_iter().zip([removed, kept]) {
        lines.iter().try_for_each(|what| say(&format!("{name}: {verb} {}", text(what))))?;
    }
    Ok(())
}

/// The kinds of source that keep something on their servers.
fn kinds_with_remains() -> String {
    connectors::names(|kind| kind.remains.is_some())
}

fn only_source(config: &Config) -> anyhow::Result<&str> {
    let candidates = config.sources.iter().filter(|source| source.options.kind().remains.is_some());
    match candidates.collect::<Vec<_>>()[..] {
        [only] => Ok(&only.options.name),
        [] => bail!("there is no {} source: give its URL, or the name of a removed one", kinds_with_remains()),
        _ => bail!("there are several {} sources: name one with --source", kinds_with_remains()),
    }
}

async fn without_gateway(args: &Args, config: &Config, name: &str, url: Option<&Secret>) -> anyhow::Result<TornDown> {
    let given = url.map(|url| SourceConfig::options_at(name, url.reveal())).transpose().map_err(anyhow::Error::msg)?;
    let history = History::read(config, name).await?;
    let past = match (config.sources.iter().find(|source| source.options.name == name), &history.bucket) {
        (Some(source), _) => Some(PastSource { options: source.options.clone(), can_log_in: true }),
        (None, Some(bucket)) => PastSource::find(&bucket.versions(Series::Configuration), name).await?,
        (None, None) => None,
    };
    let kinds = kinds_with_remains();
    let Some(options) = PastSource::reach(past, given) else {
        ensure!(
            !history.state.is_empty(),
            "there is no such {kinds} source in the configuration, or in {}",
            config.storage.url
        );
        bail!(
            "the login of {name} is not known here: give --url, or leave out --config and --storage to ask the running \
             gateway"
        );
    };
    ensure!(options.kind().remains.is_some(), "{name} is not a {kinds} source, and keeps nothing on its server");
    let how = Teardown { is_dry_run: args.dry_run, drops_adopted: args.adopted };
    Ok(options.tear_down(&history, how).await?)
}
