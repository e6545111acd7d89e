//! Watches the server for as long as the source exists, also while it is stopped: the slot still holds log then.

use std::sync::Arc;
use std::time::{Duration, Instant};

use capture::{SharedStatus, SourceError};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::slot_watch::{show_slots, watch_standbys};
use super::{Inventory, Server};
use crate::Options;
use crate::client::Row;

const INTERVAL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(2);
/// With very many tables the looks get rarer, so that they take at most this fraction of a server's core.
const PAUSE_PER_LOOK: u32 = 50;

pub(crate) struct Watcher {
    /// A digest of the tables, their identities and their publications.
    pub tables: watch::Receiver<Vec<Row>>,
    tasks: [JoinHandle<()>; 2],
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

impl Watcher {
    /// `left` names the slots that the source has read before.
    pub fn start(options: Arc<Options>, left: Vec<String>, shared: Arc<SharedStatus>) -> Self {
        let (sender, tables) = watch::channel(Vec::new());
        let standbys = tokio::spawn(watch_standbys(options.clone(), shared.clone()));
        let server = tokio::spawn(async move {
            loop {
                // The reader reports a server that cannot be reached.
                if let Err(error) = watch_server(&options, &left, &shared, &sender).await {
                    tracing::debug!("the server cannot be watched: {error}");
                }
                shared.report.lock().backlog.ends.clear();
                tokio::time::sleep(RETRY).await;
            }
        });
        Self { tables, tasks: [server, standbys] }
    }
}

/// Returns when the reader has moved to another host.
async fn watch_server(
    options: &Arc<Options>,
    left: &[String],
    shared: &SharedStatus,
    tables: &watch::Sender<Vec<Row>>,
) -> Result<(), SourceError> {
    let is_read = |server: &Server| {
        shared.report.lock().status.server.as_ref().is_none_or(|host| *host == server.endpoint.host.to_string())
    };
    let mut servers = Server::readable(options).await?.into_iter();
    let Some((server, mut client)) = servers.find(|(server, _)| is_read(server)) else { return Ok(()) };
    drop(servers);
    let sql = Inventory::digest_sql(&server);
    let [all, inserts] = options.records.publication_names();
    let mut tables_due = Instant::now();
    while is_read(&server) {
        // However rare the looks at the tables are: these also show a successor that this reader is alive.
        show_slots(&server, &mut client, left, shared).await?;
        let started = Instant::now();
        if started >= tables_due {
            let digest = client.query(&sql, &[&all, &inserts]).await?;
            tables.send_if_modified(|last| std::mem::replace(last, digest.clone()) != digest);
            tables_due = Instant::now() + (started.elapsed() * PAUSE_PER_LOOK).min(RETRY * 5);
        }
        tokio::time::sleep(INTERVAL).await;
    }
    Ok(())
}
