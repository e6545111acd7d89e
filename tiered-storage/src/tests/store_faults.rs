//! A store that fails, and objects that are not as they were written.

use futures::FutureExt;
use ids::Offset;
use object_store::ObjectStoreExt;

use super::faulty::Fault;
use super::rig::{Rig, append, dense, eventually, served};
use crate::{Append, Bucket, BucketOptions, Error};

/// The last three of six commits hold one change each.
async fn three_commits() -> Rig {
    let rig = Rig::new();
    let mut process = rig.first().await;
    for change in 0..3 {
        process.append(change..change + 1).await;
        process.commit().await;
    }
    rig
}

#[tokio::test]
async fn a_put_that_lands_but_reports_failure_is_committed_once() {
    let rig = Rig::converting();
    let mut process = rig.first().await;
    process.store.set(Fault::LosesReplies);
    process.append(0..3).await;
    process.commit().await;
    assert_eq!(rig.converted().await.parquet_files, 1);
    process.writer.close().await.unwrap();
    assert_eq!(rig.start().await.served().await, dense(0..3));
}

#[tokio::test]
async fn while_the_store_is_down_the_tail_is_served_then_appends_wait_and_status_says_why() {
    let mut rig = Rig::new();
    rig.journal.tail_max_bytes = 50_000;
    let mut process = rig.first().await;
    process.store.set(Fault::Down);
    let mut appended = 0;
    while process.writer.append(append(appended..appended + 1)).now_or_never().is_some() {
        appended += 1;
    }
    assert_eq!(process.served().await, dense(0..appended));
    let journal = process.writer.journal();
    eventually("the stall is reported", async || journal.status().stalled.is_some()).await;
    assert!(journal.status().tail_full);

    process.store.set(Fault::None);
    process.append(appended..appended + 1).await;
    process.commit().await;
    assert_eq!(process.served().await, dense(0..appended + 1));
    assert_eq!(journal.status().stalled, None);
}

#[tokio::test]
async fn rows_behind_an_uncommitted_decision_fill_half_the_tail() {
    let appends_until_full = async |decision| {
        let mut rig = Rig::new();
        rig.journal.tail_max_bytes = 50_000;
        let mut process = rig.first().await;
        process.store.set(Fault::Down);
        let mut count = 0;
        while process.writer.append(Append { decision, ..append(count..count + 1) }).now_or_never().is_some() {
            count += 1;
        }
        count
    };
    assert_eq!(appends_until_full(true).await, appends_until_full(false).await / 2);
}

#[tokio::test]
async fn a_store_that_refuses_puts_but_answers_reads_keeps_the_lease_alive() {
    let rig = Rig { remote: true, ..Rig::new() };
    let mut process = rig.first().await;
    process.store.set(Fault::Down);
    eventually("the lease runs out", async || process.partition().end_offset().is_err()).await;
    process.append(0..1).await;
    assert_eq!(process.served().await, []);
    process.store.set(Fault::Throttled);
    process.partition().served_past(Offset(0)).await;
}

#[tokio::test]
async fn a_file_that_could_not_be_put_replaces_nothing() {
    let rig = Rig::converting();
    let mut process = rig.first().await;
    process.store.set(Fault::RefusesFiles);
    process.append(0..3).await;
    process.commit().await;
    eventually("the failure is reported", async || process.writer.journal().status().history_error.is_some()).await;
    let report = rig.verify().await;
    assert_eq!((report.segments, report.problems), (1, vec![]));

    process.store.set(Fault::None);
    assert_eq!(rig.converted().await.records, 3);
}

#[tokio::test]
async fn an_idle_journal_keeps_its_lease_without_a_put() {
    let rig = Rig { remote: true, ..Rig::new() };
    let process = rig.first().await;
    let before = process.store.counts.lock().clone();
    eventually("many renewals", async || process.store.counts.lock().heads > before.heads + 8).await;
    assert_eq!(process.store.counts.lock().puts_begun, before.puts_begun);
}

#[tokio::test]
async fn a_store_without_create_if_absent_is_refused() {
    let rig = Rig::new();
    let store = rig.connect();
    store.set(Fault::IgnoresCreateIfAbsent);
    assert!(matches!(rig.open_on(&store).await, Err(Error::NoCreateIfAbsent { .. })));
}

#[tokio::test]
async fn a_location_that_cannot_work_is_refused_without_repeating_its_secret() {
    for location in ["", "ftp://127.0.0.1/data", "s3://key:hunter2@bucket/data", "az://data?sig=hunter2"] {
        let Err(error @ Error::Location { .. }) = Bucket::open(location, BucketOptions::default()).await else {
            panic!("{location} was accepted")
        };
        assert!(!error.to_string().contains("hunter2"));
    }
}

#[tokio::test]
async fn a_missing_commit_in_the_middle_is_named() {
    let rig = three_commits().await;
    let path = rig.paths(".commit").await.remove(3);
    rig.objects.delete(&path).await.unwrap();
    assert_eq!(rig.try_start().await.err(), Some(Error::Missing { object: path.to_string() }));
}

#[tokio::test]
async fn a_commit_of_a_newer_format_is_named() {
    let rig = three_commits().await;
    let path = rig.paths(".commit").await.remove(4);
    rig.alter(&path, |bytes| bytes[4] = 99).await;
    assert_eq!(rig.try_start().await.err(), Some(Error::NewerFormat { object: path.to_string(), version: 99 }));
}

#[tokio::test]
async fn a_commit_altered_or_cut_anywhere_is_named_and_never_served() {
    let mut length = 0;
    let rig = three_commits().await;
    rig.alter(&rig.paths(".commit").await[4], |bytes| length = bytes.len()).await;
    for (at, cut) in (0..length - 20).step_by(23).flat_map(|at| [(at, false), (at, true)]) {
        let rig = three_commits().await;
        let path = rig.paths(".commit").await.remove(4);
        rig.alter(&path, |bytes| if cut { bytes.truncate(at) } else { bytes[at] ^= 0x10 }).await;
        let error = match rig.try_start().await {
            Ok(process) => served(&process.partition()).await.unwrap_err(),
            Err(error) => error,
        };
        assert!(matches!(&error, Error::Damaged { object, .. } if object == path.as_ref()), "byte {at}: {error}");
    }
}
