//! Rebuilds the index from the newest snapshot and the commits after it. It only reads, so it is safe beside a writer.

use std::pin::pin;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use object_store::path::Path;

use super::{Commit, Index};
use crate::layout::envelope;
use crate::layout::paths::{JournalPaths, Numbered};
use crate::store::Store;
use crate::{Error, Result};

/// One request of this size gets the envelope of most commits.
const HEAD_BYTES: u64 = 64 << 10;
const CONCURRENT_READS: usize = 16;

/// The snapshot that an index was built from, or last saved in.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Snapshot {
    /// Zero if there is none.
    pub number: u64,
    pub stored_bytes: u64,
}

pub(crate) async fn recover(store: &Store, paths: &JournalPaths) -> Result<(Index, Snapshot)> {
    let mut snapshot = newest_snapshot(store, paths).await?;
    loop {
        let result = recover_from(store, paths, snapshot).await;
        // A running writer deletes what a newer snapshot covers, so then an absence proves nothing.
        let newest = newest_snapshot(store, paths).await?;
        if newest.number == snapshot.number {
            return Ok((result?, snapshot));
        }
        match result {
            Ok(index) if index.number >= newest.number => return Ok((index, newest)),
            Ok(_) | Err(Error::Missing { .. }) => snapshot = newest,
            Err(error) => return Err(error),
        }
    }
}

pub(crate) async fn newest_snapshot(store: &Store, paths: &JournalPaths) -> Result<Snapshot> {
    let newest = list(store, &paths.snapshots, 0).await?.pop();
    Ok(newest.map(|(number, stored_bytes)| Snapshot { number, stored_bytes }).unwrap_or_default())
}

/// The numbers after `after`, in order, each with its object's size.
pub(crate) async fn list(store: &Store, folder: &Numbered, after: u64) -> Result<Vec<(u64, u64)>> {
    let objects = store.list(&folder.folder, Some(&folder.path(after))).await?;
    let mut numbers: Vec<_> =
        objects.iter().filter_map(|object| Some((folder.number(&object.location)?, object.size))).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

async fn recover_from(store: &Store, paths: &JournalPaths, snapshot: Snapshot) -> Result<Index> {
    let mut index = Index::default();
    if snapshot.number > 0 {
        let path = paths.snapshots.path(snapshot.number);
        let bytes = store.get(&path).await?;
        index = store
            .platform
            .blocking(move || match envelope::decode::<Index>(&path, &bytes)? {
                index if index.number == snapshot.number => Ok(index),
                index => Err(Error::damaged(path, format!("it holds the index of commit {}", index.number))),
            })
            .await?;
    }
    let mut commits = pin!(commits_after(store, paths, index.number).await?);
    while let Some((commit, envelope_bytes)) = commits.try_next().await? {
        let path = paths.commits.path(index.number + 1);
        index.apply(commit, envelope_bytes).map_err(|reason| Error::damaged(path, reason))?;
    }
    Ok(index)
}

/// The commits after a number, as [`read_commit`] gives them. A number that is missing before the last is an error.
pub(crate) async fn commits_after(
    store: &Store,
    paths: &JournalPaths,
    after: u64,
) -> Result<impl Stream<Item = Result<(Commit, u64)>>> {
    let listed = list(store, &paths.commits, after).await?;
    let last = listed.last().map_or(after, |&(number, _)| number);
    // A listing made beside a writer can skip a number that exists, so each one is asked for.
    let reads = stream::iter(after + 1..=last).map(move |number| {
        let size = listed.binary_search_by_key(&number, |&(number, _)| number).ok().and_then(|at| listed.get(at));
        let (path, size) = (paths.commits.path(number), size.map(|&(_, size)| size));
        async move { read_commit(store, &path, size).await }
    });
    Ok(reads.buffered(CONCURRENT_READS))
}

/// A commit without its segments, and the length of its envelope. `size` saves a request.
pub(crate) async fn read_commit(store: &Store, path: &Path, size: Option<u64>) -> Result<(Commit, u64)> {
    let size = match size {
        Some(size) => size,
        None => store.size(path).await?.ok_or_else(|| Error::Missing { object: path.to_string() })?,
    };
    if size == 0 {
        return Err(Error::damaged(path, "it is empty"));
    }
    let mut head = store.get_range(path, 0..size.min(HEAD_BYTES)).await?;
    let length = envelope::length(path, &head)?;
    if length > head.len() as u64 && length <= size {
        head = store.get_range(path, 0..length).await?;
    }
    Ok((envelope::decode(path, &head)?, length))
}
