//! Deletes Parquet files that this journal's writers made and its index does not name.

use std::collections::HashSet;

use ids::Epoch;
use object_store::path::Path;

use crate::Result;
use crate::journal::Shared;
use crate::layout::paths::{self, FileName};

/// The caller has no file in the making, and no edit that is not committed.
pub(super) async fn collect(shared: &Shared, epoch: Epoch) -> Result<()> {
    if shared.index.read().next_partition() == 0 {
        return Ok(());
    }
    let objects = shared.bucket.inner.store.list(&Path::from(paths::TOPICS), None).await?;
    let orphans: Vec<Path> = {
        let index = shared.index.read();
        let topics: HashSet<_> =
            index.topics.iter().map(|topic| topic.id).chain(index.deleted.iter().copied()).collect();
        let files = index.partitions.values().flat_map(|history| &history.files);
        let named: HashSet<_> = files.map(|file| file.name.as_str()).collect();
        // A file of a later epoch is a successor's, which this index cannot know of.
        let is_ours = |file: FileName| topics.contains(&file.topic_id) && file.epoch <= epoch;
        let is_orphan = |name: &str| FileName::parse(name).is_some_and(is_ours) && !named.contains(name);
        objects
            .into_iter()
            .map(|object| object.location)
            .filter(|path| path.filename().is_some_and(is_orphan))
            .collect()
    };
    shared.delete(orphans, "orphans").await
}
