//! `logweir diff`: compares the old Kafka's topics with the gateway's.
//!
//! The two have other offsets, began at other times and may repeat themselves, so they cannot be walked side by side.
//! Each record is boiled down to an entry with a hash for each field (`digest`), and the entries are sorted on disk by
//! key and position. One pass pairs them (`align`), and a second explains those that are left over (`leftovers`).

mod align;
mod columns;
mod digest;
mod entry;
mod leftovers;
mod read;
mod report;
mod shapes;
mod sorter;
mod topics;
mod unplaced;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use change::Secret;
use tokio::time::{Instant, sleep_until};

use self::entry::{NEW, OLD};
use self::read::{Reader, Registries};
use super::admin::Admin;
use super::broker::{Broker, OldBroker};
use super::credentials::DEFAULT_BROKER;
use super::progress;
use super::remote_registry::RemoteRegistry;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The topics [default: those that both have, and the old ones with the same prefix]
    #[arg(value_name = "TOPIC")]
    topics: Vec<String>,
    /// The gateway's Kafka address
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_BROKER)]
    broker: String,
    /// How far either side may be behind the other
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// The registry of the old records, as http[s]://[user:password@]host:port [default: the gateway's]
    #[arg(long, value_name = "URL", env = "LOGWEIR_IMPORT_REGISTRY_URL", hide_env_values = true)]
    old_registry: Option<Secret>,
    #[command(flatten)]
    admin: Admin,
    #[command(flatten)]
    old: OldBroker,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let old_registry = args.old_registry.as_ref().map(|url| RemoteRegistry::new(url.reveal())).transpose()?;
    let old = args.old.connect().await?;
    let (client, topics) = args.admin.credentials().connect_to_broker(&args.broker).await?;
    let brokers = [old, Broker::new(client, format!("the gateway {}", args.broker), topics)];
    let topics = topics::choose(&brokers, &args.topics).await?;
    let caught_up_at = Instant::now().checked_add(args.wait).context("--wait is too long")?;

    let bar = progress::bar("reading", topics.iter().map(topics::Pair::offset_count).sum());
    let shapes = Arc::default();
    let registries = [old_registry.as_ref(), None].map(|old| Registries { old, admin: &args.admin });
    let [mut old, mut new] = [OLD, NEW].map(|side| Reader::new(side, &brokers[side], registries[side], &shapes));
    tokio::try_join!(old.read(&topics, &bar), new.read(&topics, &bar))?;
    sleep_until(caught_up_at).await;
    tokio::try_join!(old.read_late(&topics), new.read_late(&topics))?;
    drop(bar);

    let digests = [old.take_digest(), new.take_digest()];
    let findings = tokio::task::block_in_place(|| align::run(digests, &topics, &shapes.lock()));
    let mut findings = findings.context(sorter::NO_ROOM)?;
    findings.excuse_ghosts(&topics, &old, &args.admin).await;
    report::print(&findings, &topics, [old, new]).await
}
