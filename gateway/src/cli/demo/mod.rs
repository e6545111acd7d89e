//! `logweir demo`: a throwaway database with a small shop, a gateway on it, and the changes as they happen.

mod server;
mod shop;

use std::convert::Infallible;
use std::fs::Permissions;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use self::server::Server;
use super::admin::Admin;
use super::credentials::Credentials;
use super::pages::Pages;
use super::say;
use super::table::{items, text};
use crate::{config, node};

const VIEW: &str = "large-orders";
const POLL: Duration = Duration::from_millis(100);
const REMINDER_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The mysqld or mariadbd to start [default: the first on PATH]
    #[arg(long, value_name = "PROGRAM")]
    server: Option<PathBuf>,
    /// Where to listen for Kafka clients [default: 127.0.0.1:9092, or else any free port]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Where to serve the console [default: 127.0.0.1:9644, or else any free port]
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let program = args.server.clone().map_or_else(server::find, Ok)?;
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let mut signals = kinds.into_iter().map(signal).collect::<Result<Vec<_>, _>>()?;
    let folder =
        tempfile::Builder::new().prefix("logweir-demo-").permissions(Permissions::from_mode(0o700)).tempdir()?;
    tokio::select! {
        biased;
        _ = futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))) => {}
        outcome = show(args, &program, folder.path()) => outcome?,
    }
    // The gateway's tasks end only as they are next polled, and may write until then.
    while std::fs::remove_dir_all(folder.path())
        .is_err_and(|error| error.kind() == std::io::ErrorKind::DirectoryNotEmpty)
    {
        tokio::time::sleep(POLL).await;
    }
    say("\nStopped. The database and the gateway's data are gone.")
}

async fn show(args: Args, program: &Path, folder: &Path) -> anyhow::Result<()> {
    say("Starting a throwaway database...")?;
    let (port, password) = (free_port(0)?, uuid::Uuid::new_v4().simple().to_string());
    let (server, mut root) = Server::start(program, folder, port).await?;
    shop::open(&mut root, &password).await.context("cannot create the shop")?;

    let address =
        |given: Option<String>, port| given.map_or_else(|| Ok(format!("127.0.0.1:{}", free_port(port)?)), anyhow::Ok);
    let (broker, admin) = (address(args.listen, 9092)?, address(args.admin, 9644)?);
    let file = folder.join("logweir.yaml");
    let url = format!("mysql://cdc:{password}@127.0.0.1:{port}/app");
    std::fs::write(&file, configuration(&broker, &admin, folder, &url))?;
    let reminder = reminder(&broker, &admin, &file, &server.socket);
    let admin = Admin::new(Some(admin), Credentials::default());
    let trading = async {
        say(&format!("\nAn event, as a Kafka client gets it:\n{}", first_event(&admin).await))?;
        tokio::try_join!(narrate(&admin, &reminder), async {
            shop::trade(&mut root).await.context("the shop cannot trade")
        })
    };
    tokio::select! {
        stopped = node::run(config::Args::for_file(file)) => stopped,
        Err(error) = trading => Err(error),
    }
}

/// `wanted` if it is free, and else any.
fn free_port(wanted: u16) -> std::io::Result<u16> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    Ok(bind(wanted).or_else(|_| bind(0))?.local_addr()?.port())
}

fn configuration(broker: &str, admin: &str, folder: &Path, url: &str) -> String {
    let [broker, admin, bucket] = [broker, admin, &folder.join("bucket").to_string_lossy()].map(|text| json!(text));
    format!(
        "listen: {broker}
admin: {admin}
storage:
  url: {bucket}
sources:
  shop:
    url: {url}
views:
  {VIEW}:
    from: shop.app.orders
    where: total >= 100
    columns: [id, country, total, status]
"
    )
}

fn reminder(broker: &str, admin: &str, file: &Path, socket: &Path) -> String {
    let program = std::env::current_exe().unwrap_or_else(|_| "logweir".into());
    let [program, file, socket] = [&program, file, socket].map(Path::display);
    format!(
        "
The console is at http://{admin}/

In another terminal:
  kcat -b {broker} -G billing shop.app.orders
  kcat -b {broker} -t {VIEW} -C    # a view: the orders of 100 or more
  {program} status --admin {admin}
  {program} tail shop.app.orders --admin {admin} --where \"country = 'DE'\"
  mysql --socket {socket} --user root app
Edit {file} to change the view or add one, with no restart.
Ctrl-C stops the demo and removes its data.
"
    )
}

async fn first_event(admin: &Admin) -> String {
    loop {
        let page = admin.get(&["v1", "topics", "shop.app.orders", "records"], &[("limit", "1")]).await;
        match page.ok().as_ref().and_then(|page| items(&page["records"]).first()) {
            Some(record) => return text(&record["value"]),
            None => tokio::time::sleep(POLL).await,
        }
    }
}

async fn narrate(admin: &Admin, reminder: &str) -> anyhow::Result<Infallible> {
    let topics: Vec<_> =
        shop::TABLES.map(|table| format!("shop.app.{table}")).into_iter().chain([VIEW.into()]).collect();
    let mut printing = std::pin::pin!(try_join_all(topics.iter().map(|topic| print_changes(admin, topic))));
    loop {
        say(reminder)?;
        if let Ok(Err(error)) = tokio::time::timeout(REMINDER_INTERVAL, &mut printing).await {
            return Err(error);
        }
    }
}

/// Waits out a topic that is not there: the configuration is the user's to play with.
async fn print_changes(admin: &Admin, topic: &str) -> anyhow::Result<Infallible> {
    let mut start = "earliest";
    loop {
        if let Ok(mut pages) = Pages::start(admin, topic, ("at", start), Vec::new()).await {
            start = "latest";
            while let Ok(page) = pages.next().await {
                items(&page["records"])
                    .iter()
                    .try_for_each(|record| say(&describe(topic, record, &page["schemas"])))?;
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

fn describe(topic: &str, record: &Value, schemas: &Value) -> String {
    let columns = items(&schemas[record["schema"].as_u64().unwrap_or(0) as usize]["columns"]);
    let cells = columns.iter().zip(items(&record["after"])).enumerate().filter_map(|(at, (column, after))| {
        let name = text(&column["name"]);
        match record["before"].get(at) {
            Some(before) => (before != after).then(|| format!("{name}: {} -> {}", text(before), text(after))),
            None => (column["key"] != true).then(|| format!("{name}: {}", text(after))),
        }
    });
    let [offset, op, key] = ["offset", "op", "key"].map(|field| text(&record[field]));
    format!("{topic:<18} {offset:>4}  {op:<9} {key}  {}", cells.collect::<Vec<_>>().join(", "))
}
