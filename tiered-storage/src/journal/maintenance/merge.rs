//! Merges small files, so that their number follows a partition's size and not its age.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::partitions::MaintainedPartition;
use super::pass::Pass;
use super::rewrite::{Rewrite, scan};
use crate::Result;
use crate::index::Edit;
use crate::layout::parquet::FileEntry;

/// A run is merged once it has this many files, which bounds both the small files and how often a row is rewritten.
const RUN_MIN_FILES: usize = 4;
/// Below this, rewriting a file costs less than the request to read it.
const TINY_FILE_BYTES: u64 = 256 << 10;

pub(super) async fn merge(pass: &mut Pass) -> Result<()> {
    for partition in pass.partitions().iter() {
        let Some(run) = pass.inspect(partition, |history| Some(choose(partition, &history.files)?.to_vec())) else {
            continue;
        };
        let result = merge_run(pass, partition, &run).await;
        pass.tolerate(partition, result)?;
        pass.flush_if_due("merge").await?;
    }
    pass.flush("merge").await
}

fn fill(file: &FileEntry) -> u64 {
    MaintainedPartition::fill(file.stored_bytes(), file.decoded_bytes)
}

/// The first run of neighbouring small files that is worth merging.
fn choose<'a>(partition: &MaintainedPartition, files: &'a [FileEntry]) -> Option<&'a [FileEntry]> {
    let is_small = |file: &FileEntry| fill(file) < partition.file_max_bytes / 2 && !file.is_one_large_row();
    files.iter().enumerate().filter(|(_, first)| is_small(first)).find_map(|(start, first)| {
        let mut total = 0;
        let fits = |file: &&FileEntry| {
            let fits = is_small(file) && file.schema == first.schema && total + fill(file) <= partition.file_max_bytes;
            total += if fits { fill(file) } else { 0 };
            fits
        };
        let rest = files.get(start..)?;
        let run = rest.get(..rest.iter().take_while(fits).count())?;
        // A run that something else follows cannot grow, so there is nothing to wait for.
        let closed = run.len() < rest.len();
        // A large file is rewritten only to gain half its size again.
        let balanced = fill(first) <= TINY_FILE_BYTES.max(2 * (total - fill(first)));
        (run.len() >= 2 && (closed || (run.len() >= RUN_MIN_FILES && balanced))).then_some(run)
    })
}

async fn merge_run(pass: &mut Pass, partition: &MaintainedPartition, run: &[FileEntry]) -> Result<()> {
    let (Some(first), Some(last)) = (run.first(), run.last()) else { return Ok(()) };
    // The run fits one file. Estimates must not split it, or the same files would be merged for ever.
    let unbounded = MaintainedPartition { file_max_bytes: u64::MAX, ..partition.clone() };
    let (shared, mut rewrite) = (Arc::clone(&pass.shared), Rewrite::new(pass, &unbounded));
    let scans: Vec<_> = run.iter().map(|file| scan(&shared.bucket, partition, file)).collect();
    let mut scans = stream::iter(scans).buffered(RUN_MIN_FILES);
    while let Some(mut blocks) = scans.try_next().await? {
        while let Some(block) = blocks.next().await? {
            rewrite.push(first.schema, block).await?;
        }
    }
    rewrite.end_file().await?;
    pass.edit(
        partition,
        Edit::Replace { first: first.extent.first, end: last.extent.end, files: rewrite.written },
        run,
    );
    Ok(())
}
