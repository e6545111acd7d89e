//! Retention by age and size, and compaction.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ids::Offset;

use super::faulty::Fault;
use super::rig::{NEVER, Process, Rig, TOPIC, append, changes, dense, eventually, served};
use crate::{Append, Compaction, Read, Retention};

const KEYS: u64 = 37;

fn keeping(mut rig: Rig, retention: Retention) -> Rig {
    rig.journal.retention = Arc::new(move |_| retention);
    rig.journal.row_keys = Arc::new(|batch| Ok(changes(batch).into_iter().map(key).collect()));
    rig
}

/// Every eleventh change has no key, and every fifth is a tombstone.
fn key(change: u64) -> (Option<u128>, bool) {
    ((!change.is_multiple_of(11)).then_some(u128::from(change % KEYS)), change.is_multiple_of(5))
}

fn compacted(count: u64, keep_tombstones: bool) -> Vec<(i64, u64)> {
    let last: BTreeMap<_, _> = (0..count).map(|change| (key(change).0, change)).collect();
    let stays = |&(_, change): &(i64, u64)| match key(change) {
        (None, _) => true,
        (key, is_tombstone) => last[&key] == change && (keep_tombstones || !is_tombstone),
    };
    dense(0..count).into_iter().filter(stays).collect()
}

async fn fill(process: &mut Process, count: u64, per_commit: u64) {
    for first in (0..count).step_by(per_commit as usize) {
        process.append(first..(first + per_commit).min(count)).await;
        process.commit().await;
    }
}

#[tokio::test]
async fn a_later_limit_drops_the_old_records_of_a_file_or_of_segments_and_offsets_stay() {
    for rig in [Rig::converting(), Rig::new()] {
        let mut first = rig.first().await;
        first.append(0..10).await;
        first.commit().await;
        let postponed = vec![(TOPIC.into(), 0, NEVER)];
        first.writer.append(Append { postponed, ..append(10..11) }).await.unwrap();
        first.commit().await;
        for change in 11..14 {
            first.append(change..change + 1).await;
            first.commit().await;
            if rig.journal.parquet_after.is_zero() {
                rig.converted().await;
            }
        }
        first.writer.close().await.unwrap();

        let rig = keeping(rig, Retention { max_age: Some(Duration::from_millis(1)), ..Retention::default() });
        let second = rig.start().await;
        let partition = second.partition();
        eventually("the records are deleted", async || rig.verify().await.records == 4).await;
        assert!(matches!(partition.read(Offset(9)).await, Ok(Read::OutOfRange)));
        assert_eq!(partition.offset_for_timestamp(0).await.unwrap().unwrap().offset, Offset(10));
        second.writer.close().await.unwrap();
        assert_eq!(rig.start().await.served().await, dense(10..14));
        assert_eq!(rig.verify().await.problems, []);
    }
}

#[tokio::test]
async fn a_record_whose_commit_was_held_up_ages_from_when_that_landed() {
    const AGE: Duration = Duration::from_millis(300);
    let rig = keeping(Rig::new(), Retention { max_age: Some(AGE), ..Retention::default() });
    let mut process = rig.first().await;
    process.store.set(Fault::PutsFrozen);
    process.append(0..1).await;
    assert!(tokio::time::timeout(AGE, process.writer.committed()).await.is_err());
    let thawed_at = Instant::now();
    process.store.set(Fault::None);
    eventually("expiry", async || process.partition().start_offset() == Offset(1)).await;
    assert!(thawed_at.elapsed() >= AGE - Duration::from_millis(1));
}

#[tokio::test]
async fn an_idle_journal_that_crashes_again_and_again_still_ages() {
    let rig = keeping(Rig::new(), Retention { max_age: Some(Duration::from_millis(400)), ..Retention::default() });
    fill(&mut rig.first().await, 1, 1).await;
    let has_expired = async || {
        let process = rig.start().await;
        let mut commits = process.writer.journal().commits();
        let sealed = *commits.borrow();
        process.partition().start_offset() == Offset(1) || commits.wait_for(|number| *number > sealed).await.is_err()
    };
    eventually("expiry", has_expired).await;
}

#[tokio::test]
async fn records_that_expire_while_in_the_tail_are_not_served_or_found() {
    let rig = keeping(Rig::converting(), Retention { max_age: Some(Duration::ZERO), ..Retention::default() });
    let mut process = rig.first().await;
    fill(&mut process, 10, 10).await;
    let partition = process.partition();
    eventually("everything expires", async || partition.start_offset() == Offset(10)).await;
    assert!(matches!(partition.read(Offset(0)).await, Ok(Read::OutOfRange)));
    assert_eq!(partition.offset_for_timestamp(0).await, Ok(None));
    assert_eq!(partition.end_offset(), Ok(Offset(10)));
}

#[tokio::test]
async fn a_size_limit_keeps_the_newest_records_and_at_least_that_many_bytes() {
    const LIMIT: u64 = 100_000;
    let rig = keeping(Rig::converting(), Retention { max_bytes: Some(LIMIT), ..Retention::default() });
    let mut process = rig.first().await;
    fill(&mut process, 30_000, 30_000).await;
    rig.converted().await;
    let partition = process.partition();
    eventually("the start moves", async || partition.start_offset() > Offset(0)).await;
    rig.converted().await;

    let mut stored = 0;
    for path in rig.paths(".parquet").await {
        rig.alter(&path, |bytes| stored += bytes.len() as u64).await;
    }
    assert!((LIMIT..LIMIT * 3 / 2).contains(&stored), "{stored} bytes");
    assert_eq!(process.served().await, dense(partition.start_offset().0 as u64..30_000));
}

#[tokio::test]
async fn compaction_keeps_each_keys_last_record_at_its_offset_however_few_keys_fit_in_memory() {
    for max_keys in [1000, 10] {
        let compaction = Some(Compaction { tombstone_retention: NEVER, ..Compaction::default() });
        let mut rig = keeping(Rig::converting(), Retention { compaction, ..Retention::default() });
        (rig.journal.compaction_max_keys, rig.journal.parquet_file_bytes) = (max_keys, 4000);
        let mut process = rig.first().await;
        fill(&mut process, 200, 50).await;
        eventually("compaction", async || process.served().await == compacted(200, true)).await;
        assert_eq!(rig.converted().await.records, compacted(200, true).len() as u64);
    }
}

#[tokio::test]
async fn tombstones_expire_without_new_writes_and_the_end_stays() {
    let compaction = Some(Compaction { tombstone_retention: Duration::from_millis(100), ..Compaction::default() });
    let rig = keeping(Rig::converting(), Retention { compaction, ..Retention::default() });
    let mut process = rig.first().await;
    fill(&mut process, 201, 201).await;
    let partition = process.partition();
    eventually("expiry", async || served(&partition).await.unwrap() == compacted(201, false)).await;
    assert!(matches!(partition.read(Offset(200)).await, Ok(Read::Gap { end: Offset(201) })));
    rig.converted().await;
}
