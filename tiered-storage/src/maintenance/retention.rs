//! Drops a partition's oldest files and segments, by age, by size, and once the start has passed them.

use super::pass::Pass;
use crate::index::{Edit, History, now_ms};
use crate::{Result, Retention};

pub(super) async fn trim(pass: &mut Pass) -> Result<()> {
    let now_micros = i128::from(now_ms()) * 1000;
    for subject in pass.subjects().iter() {
        let trimmed = pass.inspect(subject, |history| {
            let start = new_start(history, subject.retention, now_micros)?;
            let files = history.files.iter().take_while(|file| file.extent.first < start);
            Some((start, files.cloned().collect::<Vec<_>>()))
        });
        if let Some((start, files)) = trimmed {
            pass.edit(subject, Edit::Trim { start }, &files);
        }
    }
    pass.flush("retention").await
}

/// Where the partition should start, if that has moved. Only a prefix goes, so an old record behind a new one stays.
fn new_start(history: &History, retention: Retention, now_micros: i128) -> Option<i64> {
    let is_limited = retention.max_age.is_some() || retention.max_bytes.is_some();
    history.extents().next().filter(|first| is_limited || first.end <= history.start)?;
    let files = history.files.iter().map(|file| (file.extent, file.stored_bytes()));
    let parts = files.chain(history.segments.iter().map(|segment| (segment.extent, segment.span.length)));
    let mut remaining_bytes: u64 = parts.clone().map(|(_, bytes)| bytes).sum();
    let dropped = parts.take_while(|(extent, bytes)| {
        remaining_bytes -= bytes;
        let age_micros = now_micros - i128::from(extent.max_timestamp);
        extent.end <= history.start
            || retention.max_age.is_some_and(|max| age_micros > max.as_micros() as i128)
            || retention.max_bytes.is_some_and(|max| remaining_bytes >= max)
    });
    dropped.last().map(|(extent, _)| extent.end)
}
