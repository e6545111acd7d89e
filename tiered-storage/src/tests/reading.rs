//! Appending, reading back and seeking.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use ids::{Epoch, Offset, Sequence};

use super::faulty::Fault;
use super::rig::{JOURNAL, Rig, TOPIC, append, batch, dense, served, timed_batch};
use crate::{Append, Bucket, BucketOptions, Error, JournalOptions, NewTopic, Read};

#[tokio::test]
async fn a_folder_keeps_topics_offsets_and_state_and_refuses_a_second_process() {
    let folder = tempfile::tempdir().unwrap();
    let open = async || Bucket::open(folder.path().join("new").to_str().unwrap(), BucketOptions::default()).await;
    let bucket = open().await.unwrap();
    assert!(matches!(open().await, Err(Error::Locked { .. })));
    let mut writer = bucket.open_journal(JOURNAL, JournalOptions::default()).await.unwrap();
    assert!(writer.is_settled());
    assert!(bucket.open_journal(JOURNAL, JournalOptions::default()).await.is_err());

    let topic =
        NewTopic { name: TOPIC.into(), partitions: 2, start_offsets: vec![Offset(40)], attributes: "pinned".into() };
    writer.append(Append { topics: vec![topic], ..append(0..2) }).await.unwrap();
    let id = writer.topic(TOPIC).unwrap().id();
    writer.close().await.unwrap();

    assert_eq!(bucket.journals().await.unwrap(), [JOURNAL]);
    let writer = bucket.open_journal(JOURNAL, JournalOptions::default()).await.unwrap();
    let topic = writer.journal().topic(TOPIC).unwrap();
    assert_eq!((topic.id(), topic.attributes(), topic.partition_count()), (id, "pinned", 2));
    assert_eq!(served(&topic.partition(0).unwrap()).await.unwrap(), [(40, 0), (41, 1)]);
    assert!(matches!(topic.partition(0).unwrap().read(Offset(39)).await, Ok(Read::OutOfRange)));
    assert_eq!(writer.state()["position"], "2");
}

#[tokio::test]
async fn rows_that_left_the_tail_are_read_from_segments_in_which_small_batches_are_merged() {
    let mut rig = Rig::new();
    rig.journal.tail_max_bytes = 100_000;
    let mut process = rig.first().await;
    for change in 0..500 {
        process.append(change..change + 1).await;
        assert!(process.writer.journal().status().tail_bytes <= 100_000);
    }
    assert_eq!(process.served().await, dense(0..500));
    let Ok(Read::Block(block)) = process.partition().read(Offset(0)).await else { panic!("no block") };
    assert!(block.batch.num_rows() > 1);
}

#[tokio::test]
async fn an_append_wakes_the_waiters_of_its_partition_only() {
    let mut process = Rig::new().first().await;
    process.create("other", 1).await;
    let (ours, other) = (process.partition(), process.writer.topic("other").unwrap().partition(0).unwrap());
    let (mut ours, mut other) = (Box::pin(ours.served_past(Offset(0))), Box::pin(other.served_past(Offset(0))));
    assert!((&mut ours).now_or_never().is_none() && (&mut other).now_or_never().is_none());
    process.append(0..1).await;
    assert!(ours.now_or_never().is_some() && other.now_or_never().is_none());
}

#[tokio::test]
async fn a_refused_append_changes_nothing() {
    let mut process = Rig::new().first().await;
    let mut half_wrong = append(0..1);
    half_wrong.batches.push((TOPIC.into(), 1, batch(1..2)));
    assert!(matches!(process.writer.append(half_wrong).await, Err(Error::Refused { .. })));
    for (partitions, start_offsets) in [(0, vec![]), (u32::MAX, vec![]), (1, vec![Offset(-1)]), (1, vec![Offset::MAX])]
    {
        let topics = vec![NewTopic { name: "new".into(), partitions, start_offsets, attributes: String::new() }];
        assert!(process.writer.append(Append { topics, ..append(0..1) }).await.is_err());
    }
    assert!(process.writer.state().is_empty() && process.writer.topic("new").is_none());
    assert_eq!(process.partition().end_offset(), Ok(Offset(0)));
}

#[tokio::test]
async fn commits_carry_only_the_state_that_changed_and_concurrent_waits_share_one() {
    let rig = Rig::new();
    let mut process = rig.start().await;
    let set = |key: &str, value: Option<Bytes>| Append { state: vec![(key.to_owned(), value)], ..Append::default() };
    let large: Bytes = (0..100_000_u32).flat_map(|n| crc32c::crc32c(&n.to_le_bytes()).to_le_bytes()).collect();
    process.writer.append(set("large", Some(large.clone()))).await.unwrap();
    process.writer.append(set("gone", Some("soon".into()))).await.unwrap();
    process.commit().await;

    let mut waits = Vec::new();
    for change in [set("large", Some(large)), set("gone", None), set("small", Some("1".into()))] {
        process.writer.append(change).await.unwrap();
        waits.push(process.writer.committed());
    }
    futures::future::try_join_all(waits).await.unwrap();
    let commits = rig.paths(".commit").await;
    assert_eq!(commits.len(), 3);
    rig.alter(&commits[2], |bytes| assert!(bytes.len() < 1000)).await;

    let state = process.writer.state();
    drop(process);
    assert_eq!(rig.start().await.writer.state(), state);
}

#[tokio::test]
async fn seeks_find_the_first_record_at_or_after_a_time_or_sequence_in_segments_and_tail() {
    let rig = Rig::new();
    let mut first = rig.first().await;
    first.append_batch(timed_batch([(10, 500), (10, 100)])).await;
    first.append_batch(timed_batch([(20, 200), (30, 900)])).await;
    first.writer.close().await.unwrap();
    let mut second = rig.start().await;
    second.append_batch(timed_batch([(40, 300), (50, 950), (50, 950)])).await;

    let partition = second.partition();
    for (timestamp, offset) in [(0, Some(0)), (200, Some(0)), (501, Some(3)), (901, Some(5)), (951, None)] {
        assert_eq!(partition.offset_for_timestamp(timestamp).await.unwrap().map(|found| found.offset.0), offset);
    }
    for (sequence, offset) in [(10, Some(0)), (11, Some(2)), (30, Some(3)), (50, Some(5)), (51, None)] {
        assert_eq!(
            partition.offset_for_sequence(Sequence(sequence)).await.unwrap().map(|found| found.offset.0),
            offset
        );
    }
    let newest = partition.offset_of_max_timestamp().await.unwrap().unwrap();
    assert_eq!((newest.offset, newest.timestamp, newest.leader_epoch), (Offset(5), 950, Epoch(2)));
}

#[tokio::test]
async fn a_reader_that_gives_up_on_many_partitions_leaves_few_loads_behind() {
    let rig = Rig::new();
    let mut first = rig.first().await;
    first.create("wide", 500).await;
    let batches = (0..500).map(|partition| ("wide".into(), partition, batch(0..1))).collect();
    first.writer.append(Append { batches, ..Append::default() }).await.unwrap();
    first.writer.close().await.unwrap();

    let second = rig.start().await;
    second.store.counts.lock().gets.clear();
    let topic = second.writer.topic("wide").unwrap();
    let partitions: Vec<_> = (0..500).map(|number| topic.partition(number).unwrap()).collect();
    assert!(partitions.iter().all(|partition| partition.read(Offset(0)).now_or_never().is_none()));
    assert_eq!(served(&partitions[499]).await.unwrap(), dense(0..1));
    assert!(second.store.counts.lock().gets.len() <= 65);
}

#[tokio::test]
async fn a_load_goes_on_after_its_reader_gives_up_and_is_shared() {
    let rig = Rig::new();
    let mut first = rig.first().await;
    first.append(0..10).await;
    first.writer.close().await.unwrap();

    let second = rig.start().await;
    second.store.counts.lock().gets.clear();
    second.store.set(Fault::Frozen);
    let partition = second.partition();
    assert!((0..20).all(|_| partition.read(Offset(0)).now_or_never().is_none()));
    second.store.set(Fault::None);
    let (Ok(Read::Block(one)), Ok(Read::Block(other))) =
        (partition.read(Offset(0)).await, partition.read(Offset(5)).await)
    else {
        panic!("no block")
    };
    assert!(Arc::ptr_eq(one.batch.schema_ref(), other.batch.schema_ref()));
    assert_eq!(second.store.counts.lock().gets.len(), 1);
}
