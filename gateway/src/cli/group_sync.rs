//! `logweir group sync`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use wire::client::Login;

use super::admin::Admin;
use super::table::{self, items, text};
use super::{complain, say};
use crate::admin_client::AdminClient;
use crate::config::SYNC_EVERY;
use crate::sync::{Follower, GroupPlaces, Outcome, SyncState, Target};

pub(super) const HEADINGS: [&str; 4] = ["GROUP", "SYNC", "DELAY ", "NOTES"];
const PASSWORD_VARIABLE: &str = "LOGWEIR_FROM_PASSWORD";
const WAIT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The other deployment's HTTP address
    #[arg(long, value_name = "ADMIN")]
    from: String,
    /// The user to log in as there, with the password in LOGWEIR_FROM_PASSWORD [default: the same as here]
    #[arg(long, value_name = "NAME")]
    from_user: Option<String>,
    /// Keep the groups in step, and print each change of state
    #[arg(long)]
    follow: bool,
    /// How long to wait for places that cannot be found yet
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration, conflicts_with = "follow")]
    wait: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: Admin,
}

impl Target for AdminClient {
    fn takes(&self, _: &str) -> bool {
        true
    }

    async fn apply(&self, group: &str, places: GroupPlaces) -> anyhow::Result<Outcome> {
        let answer = self.send(&["v1", "groups", group, "places"], |client, url| client.post(url).json(&places)).await;
        Ok(serde_json::from_value(answer.with_context(|| format!("cannot tell {}", self.address()))?)?)
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let credentials = args.admin.credentials();
    let login = match args.from_user.clone() {
        Some(user) => {
            let password = std::env::var(PASSWORD_VARIABLE)
                .with_context(|| format!("--from-user needs its password in {PASSWORD_VARIABLE}"))?;
            Some(Login { user, password, mechanism: None })
        }
        None => credentials.login()?,
    };
    let (origin, target) = (credentials.admin_client("--from", &args.from, login)?, args.admin.client()?);
    ensure!(
        origin.address() != target.address(),
        "--from and --admin name the same gateway; give this deployment's address with --admin"
    );
    let follower = Follower::new(origin, target);
    if args.follow { follow(follower, args.json).await } else { once(follower, &args).await }
}

async fn once(mut follower: Follower<AdminClient>, args: &Args) -> anyhow::Result<()> {
    let began = Instant::now();
    follower.round().await;
    while follower.is_waiting() && began.elapsed() < args.wait {
        tokio::time::sleep(WAIT_PAUSE).await;
        follower.round().await;
    }
    if let Some(error) = &follower.status.error {
        bail!("{error}");
    }
    let groups = follower.status.groups();
    match args.json {
        true => say(&format!("{:#}", json!({ "syncs": groups })))?,
        false => table::print(HEADINGS, groups.iter().map(|group| row(&json!(group))))?,
    }
    let unfinished = groups.iter().filter(|group| group.state >= SyncState::Waiting).count();
    ensure!(
        unfinished == 0,
        "{unfinished} of {} groups are not synced; run this again, or with --follow",
        groups.len()
    );
    Ok(())
}

async fn follow(mut follower: Follower<AdminClient>, is_json: bool) -> anyhow::Result<()> {
    let mut states = BTreeMap::new();
    let mut was_failing = false;
    loop {
        follower.round().await;
        follower
            .status
            .error
            .iter()
            .filter(|_| !was_failing)
            .for_each(|error| complain(&format!("{error}; trying again")));
        was_failing = follower.status.error.is_some();
        let earlier = std::mem::take(&mut states);
        for group in follower.status.groups() {
            if earlier.get(&group.name) != Some(&group.state) {
                say(&if is_json { json!(group).to_string() } else { row(&json!(group)).join("  ") })?;
            }
            states.insert(group.name, group.state);
        }
        tokio::time::sleep(SYNC_EVERY).await;
    }
}

/// Of an entry of `/v1/syncs`.
pub(super) fn row(group: &Value) -> [String; 4] {
    let notes = Vec::from_iter(items(&group["notes"]).iter().map(text)).join("; ");
    let delay = format!("{:.1} s", group["delay_seconds"].as_f64().unwrap_or(0.0));
    [text(&group["name"]), text(&group["state"]), delay, notes]
}
