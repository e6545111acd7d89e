//! The row store on local disk. It is made from the logs at each start, in the background, and takes writes meanwhile.
//!
//! A link is only a hint at a key. The row's own links say whether it holds, so a stale one does no harm.

use std::collections::BTreeSet;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use futures::StreamExt;
use parking_lot::RwLock;
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::xxh3_128;

use super::entry::Input;
use super::log::{LogId, logged_entries};
use crate::disk_map::{DiskMap, rest_of_group};
use crate::{LogBatches, SourceError};

/// Each value starts with the log that it is from.
const LOG_BYTES: usize = size_of::<LogId>();

/// Why the index cannot be used.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// The logs are sound, so it is made again.
    Index(SourceError),
    /// A log is damaged or missing.
    Log(String),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        let cause = format!("the row store's index cannot be kept on disk: {error}");
        Self::Index(SourceError::environment(cause, "free space in the cache folder, or set `storage.cache.dir`"))
    }
}

type LiveLogs = Arc<RwLock<BTreeSet<LogId>>>;

pub(super) struct Index {
    map: DiskMap,
    loading: Option<AbortOnDropHandle<Result<DiskMap, Fault>>>,
    live: LiveLogs,
}

fn row_place(log: LogId, key: u128) -> u128 {
    key ^ xxh3_128(&log.to_le_bytes())
}

/// The keys under one link are in the order of their lower halves.
fn link_place(link: u128, key: u128) -> u128 {
    link >> 64 << 64 | u128::from(key as u64)
}

fn put(map: &mut DiskMap, log: LogId, key: u128, entry: &[u8], links: &[u128]) {
    map.put(row_place(log, key), &[&log.to_le_bytes(), entry]);
    for link in links {
        map.put(link_place(*link, key), &[&log.to_le_bytes(), &((key >> 64) as u64).to_le_bytes()]);
    }
}

impl Index {
    /// `logs` has the oldest first.
    pub fn load(folder: &Path, logs: Vec<(LogId, LogBatches)>) -> Self {
        let live = LiveLogs::new(RwLock::new(logs.iter().map(|(log, _)| *log).collect()));
        let mut map = if logs.is_empty() { DiskMap::new(folder) } else { DiskMap::above_a_base(folder) };
        let wanted = live.clone();
        map.set_filter(Arc::new(move |value| {
            value.first_chunk().is_some_and(|log| wanted.read().contains(&LogId::from_le_bytes(*log)))
        }));
        let spawn =
            |logs| AbortOnDropHandle::new(tokio::spawn(read_logs(DiskMap::as_a_base(folder), logs, live.clone())));
        let loading = Some(logs).filter(|logs| !logs.is_empty()).map(spawn);
        Self { map, loading, live }
    }

    /// The rows of all other logs may go.
    pub fn set_live(&self, logs: BTreeSet<LogId>) {
        *self.live.write() = logs;
    }

    pub fn is_loading(&self) -> bool {
        self.loading.as_ref().is_some_and(|loading| !loading.is_finished())
    }

    pub fn has_base(&self) -> bool {
        self.loading.is_none()
    }

    /// Cancel-safe.
    pub async fn loaded(&mut self) -> Result<(), Fault> {
        let Some(loading) = &mut self.loading else { return Ok(()) };
        let base = loading.await;
        self.loading = None;
        Ok(self.map.put_under(base.map_err(io::Error::other)??)?)
    }

    pub fn put(&mut self, log: LogId, key: u128, entry: &[u8], links: &[u128]) {
        put(&mut self.map, log, key, entry, links);
    }

    /// Returns false if the log is known not to have the key.
    pub fn remove(&mut self, log: LogId, key: u128) -> bool {
        let may_have = self.may_have(log, key);
        if may_have {
            self.map.delete(row_place(log, key));
        }
        may_have
    }

    pub fn unlink(&mut self, link: u128, key: u128) {
        self.map.delete(link_place(link, key));
    }

    pub fn may_have(&self, log: LogId, key: u128) -> bool {
        self.map.may_have(row_place(log, key))
    }

    pub fn get<T>(&self, log: LogId, key: u128, read: impl FnOnce(&[u8]) -> T) -> io::Result<Option<T>> {
        self.map.get(row_place(log, key), |value| read(value.get(LOG_BYTES..).unwrap_or_default()))
    }

    /// The first `count` keys under a link that come after the key `after`.
    pub fn linked(&self, link: u128, after: Option<u128>, count: usize) -> io::Result<Vec<u128>> {
        let mut keys = Vec::new();
        let Some(first) = after.map_or(Some(0), |key| (key as u64).checked_add(1)) else { return Ok(keys) };
        self.map.scan(rest_of_group(link_place(link, first.into())), |place, value| {
            let upper = value.last_chunk().map(|upper| u128::from(u64::from_le_bytes(*upper)));
            keys.extend(upper.map(|upper| upper << 64 | u128::from(place as u64)));
            if keys.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(keys)
    }

    pub fn map(&mut self) -> &mut DiskMap {
        &mut self.map
    }
}

async fn read_logs(mut map: DiskMap, logs: Vec<(LogId, LogBatches)>, live: LiveLogs) -> Result<DiskMap, Fault> {
    let malformed = || Fault::Log("it holds something that is not a row".to_owned());
    for (log, mut batches) in logs {
        // A log that was dropped meanwhile may have lost its files.
        while let Some(batch) = batches.next().await.filter(|_| live.read().contains(&log)) {
            let batch = batch.map_err(|error| match error {
                SourceError::Data(problem) => Fault::Log(problem.cause),
                passing => Fault::Index(passing),
            })?;
            for (key, entry) in logged_entries(&batch).ok_or_else(malformed)? {
                match entry {
                    Some(entry) => put(&mut map, log, key, entry, &Input(entry).head().ok_or_else(malformed)?.0.links),
                    None => map.delete(row_place(log, key)),
                }
            }
            map.settle()?;
            tokio::task::yield_now().await;
        }
    }
    Ok(map)
}
