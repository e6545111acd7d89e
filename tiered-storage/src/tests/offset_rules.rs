//! For each offset rule, the shortest history in which an offset would name two changes without it.

use std::time::Duration;

use futures::future::try_join_all;
use ids::{Epoch, Offset};

use super::faulty::Fault;
use super::rig::{Process, Rig, append, dense, eventually, served};
use crate::{Append, Error, Read, Replay, Unavailable};

const CHUNK: u64 = 900;
const RESERVE: u32 = 2;

fn rig() -> Rig {
    let mut rig = Rig::new();
    rig.journal.reserve = RESERVE;
    rig
}

async fn add_snapshot_chunk(leader: &mut Process) -> Result<(), Error> {
    leader.writer.append(Append { decision: true, ..append(CHUNK..CHUNK + 1) }).await
}

/// Leader 1 serves change 1 at offset 0 from memory, and crashes.
async fn crash_after_serving_one(rig: &Rig) {
    let mut first = rig.first().await;
    first.append(1..2).await;
    assert_eq!(first.served().await, [(0, 1)]);
}

#[tokio::test]
async fn barrier_a_chunk_lost_in_a_crash_was_never_served() {
    let rig = rig();
    let mut first = rig.first().await;
    first.store.set(Fault::Down);
    add_snapshot_chunk(&mut first).await.unwrap();
    first.append(1..2).await;
    assert_eq!(first.served().await, []);
    drop(first);

    let mut second = rig.start().await;
    assert_eq!(second.writer.bind("primary").await, Ok(Replay::UntilHorizon));
    second.append(1..2).await;
    assert_eq!(second.served().await, [(0, 1)]);
}

#[tokio::test]
async fn ceiling_a_jump_lands_past_all_that_was_served() {
    let rig = rig();
    let mut first = rig.first().await;
    first.store.set(Fault::Down);
    first.append(1..4).await;
    assert_eq!(first.served().await, [(0, 1), (1, 2)]);
    drop(first);

    let mut second = rig.start().await;
    assert_eq!(second.writer.bind("replica").await, Ok(Replay::Jumped));
    second.append(1..2).await;
    assert_eq!(second.served().await, [(2, 1)]);
}

#[tokio::test]
async fn ceiling_once_reached_is_raised_at_once_and_outlasts_writers_that_never_pass_the_horizon() {
    let mut rig = rig();
    let mut first = rig.first().await;
    first.append(0..5).await;
    first.partition().served_past(Offset(4)).await;
    first.store.set(Fault::Down);
    first.append(5..40).await;
    assert_eq!(first.served().await, dense(0..25));
    drop(first);

    rig.journal.commit_interval = Duration::from_micros(1);
    let mut second = rig.start().await;
    second.append(5..6).await;
    second.writer.close().await.unwrap();
    let mut third = rig.start().await;
    third.writer.jump().await.unwrap();
    assert_eq!(third.partition().end_offset(), Ok(Offset(25)));
}

#[tokio::test]
async fn ceiling_the_larger_reserve_of_an_earlier_writer_counts_in_a_jump() {
    let mut rig = rig();
    crash_after_serving_one(&rig).await;
    rig.journal.reserve = 1;
    drop(rig.start().await);
    let mut third = rig.start().await;
    third.writer.jump().await.unwrap();
    assert_eq!(third.partition().end_offset(), Ok(Offset::ZERO + i64::from(RESERVE)));
}

#[tokio::test]
async fn ceiling_of_a_partition_that_has_gone_quiet_is_the_reserve_again() {
    let mut rig = rig();
    rig.journal.commit_interval = Duration::from_millis(20);
    let mut first = rig.first().await;
    let commits = first.writer.journal().status().commits;
    first.append(0..5).await;
    eventually("the commit that drops it", async || first.writer.journal().status().commits == commits + 2).await;
    first.store.set(Fault::Down);
    first.append(5..40).await;
    assert_eq!(first.served().await, dense(0..7));
    drop(first);

    let mut second = rig.start().await;
    second.writer.jump().await.unwrap();
    assert_eq!(second.partition().end_offset(), Ok(Offset(7)));
    second.writer.jump_far().await.unwrap();
    assert_eq!(second.partition().end_offset(), Ok(Offset(7 + (1 << 22))));
}

#[tokio::test]
async fn lease_a_leader_that_was_cut_off_serves_nothing_that_it_reads_after_a_takeover() {
    let rig = Rig { remote: true, ..rig() };
    let mut first = rig.first().await;
    first.store.set(Fault::Down);

    let mut second = rig.start().await;
    second.writer.pass_horizon();
    add_snapshot_chunk(&mut second).await.unwrap();
    first.append(1..2).await;
    second.commit().await;
    assert_eq!(first.served().await, []);
    assert_eq!(first.partition().end_offset(), Err(Unavailable::LeaseExpired));
    assert_eq!(second.served().await, [(0, CHUNK)]);

    first.store.set(Fault::None);
    assert!(matches!(first.writer.journal().stopped().await, Error::Fenced { .. }));
    assert_eq!(first.served().await, []);
}

#[tokio::test]
async fn lease_an_idle_leader_that_shares_its_renewals_learns_of_a_takeover_before_its_successor_serves() {
    let rig = Rig { remote: true, ..rig() };
    let mut first = rig.first().await;
    let heads = first.store.counts.lock().heads;
    eventually("shared renewals", async || first.store.counts.lock().heads > heads + 3).await;

    let _second = rig.start().await;
    let _ = first.writer.append(append(1..2)).await;
    assert_eq!(first.served().await, []);
    assert!(matches!(first.writer.journal().stopped().await, Error::Fenced { .. }));
}

#[tokio::test]
async fn seal_an_older_leader_cannot_commit_after_a_newer_one_starts() {
    let rig = rig();
    let mut first = rig.first().await;
    let mut second = rig.start().await;
    second.append(1..2).await;
    add_snapshot_chunk(&mut first).await.unwrap();

    assert!(matches!(first.writer.committed().await, Err(Error::Fenced { .. })));
    assert!(matches!(first.writer.append(append(1..2)).await, Err(Error::Fenced { .. })));
    assert_eq!(first.served().await, []);
    assert_eq!(second.served().await, [(0, 1)]);
}

#[tokio::test]
async fn horizon_a_chunk_waits_until_the_replay_has_given_the_served_offsets_again() {
    let rig = rig();
    crash_after_serving_one(&rig).await;

    let mut second = rig.start().await;
    assert_eq!(second.writer.bind("primary").await, Ok(Replay::UntilHorizon));
    assert!(matches!(add_snapshot_chunk(&mut second).await, Err(Error::Refused { .. })));
    assert_eq!(second.partition().end_offset(), Err(Unavailable::BeforeHorizon));
    assert!(matches!(second.partition().read(Offset(1)).await, Ok(Read::Unavailable(Unavailable::BeforeHorizon))));

    second.append(1..2).await;
    second.writer.pass_horizon();
    add_snapshot_chunk(&mut second).await.unwrap();
    second.commit().await;
    assert_eq!(second.served().await, [(0, 1), (1, CHUNK)]);
    assert_eq!(second.partition().end_offset(), Ok(Offset(2)));
    assert!(matches!(second.partition().read(Offset(3)).await, Ok(Read::OutOfRange)));
}

#[tokio::test]
async fn same_server_a_replica_that_is_one_short_gives_no_horizon() {
    let rig = rig();
    crash_after_serving_one(&rig).await;

    let mut second = rig.start().await;
    assert_eq!(second.writer.bind("replica").await, Ok(Replay::Jumped));
    assert!(matches!(second.partition().read(Offset(1)).await, Ok(Read::Gap { end: Offset(2) })));
    add_snapshot_chunk(&mut second).await.unwrap();
    second.commit().await;
    assert_eq!(second.served().await, [(2, CHUNK)]);
}

#[tokio::test]
async fn jump_a_failover_before_the_horizon_skips_to_the_ceiling() {
    let rig = rig();
    crash_after_serving_one(&rig).await;

    let mut second = rig.start().await;
    assert_eq!(second.writer.bind("primary").await, Ok(Replay::UntilHorizon));
    assert_eq!(second.writer.bind("replica").await, Ok(Replay::Jumped));
    second.append(2..3).await;
    second.writer.close().await.unwrap();

    let third = rig.start().await;
    assert_eq!(third.served().await, [(2, 2)]);
    assert_eq!(third.writer.journal().status().jumps, 1);
}

#[tokio::test]
async fn clean_a_stop_before_the_horizon_leaves_the_next_leader_to_replay() {
    let rig = rig();
    crash_after_serving_one(&rig).await;
    rig.start().await.writer.close().await.unwrap();

    let mut third = rig.start().await;
    assert_eq!(third.writer.bind("primary").await, Ok(Replay::UntilHorizon));
    assert!(add_snapshot_chunk(&mut third).await.is_err());
}

#[tokio::test]
async fn a_failover_or_a_clean_stop_alone_gives_no_jump() {
    let rig = rig();
    let mut first = rig.first().await;
    first.append(0..1).await;
    assert_eq!(first.writer.bind("replica").await, Ok(Replay::Settled));
    first.append(1..2).await;
    let partition = first.partition();
    first.writer.close().await.unwrap();
    assert_eq!(served(&partition).await.unwrap(), dense(0..2));

    let mut second = rig.start().await;
    assert_eq!(second.writer.bind("new settings").await, Ok(Replay::Settled));
    second.append(2..3).await;
    assert_eq!(second.served().await, dense(0..3));
}

#[tokio::test]
async fn a_leader_epoch_ends_at_the_horizon_and_replayed_records_keep_theirs() {
    let rig = rig();
    crash_after_serving_one(&rig).await;

    let mut second = rig.start().await;
    let partition = second.partition();
    assert_eq!(partition.leader_epoch(), Epoch(2));
    assert_eq!(partition.end_of_epoch(Epoch(1)).await, Err(Unavailable::BeforeHorizon));
    second.append(1..2).await;
    second.writer.pass_horizon();
    second.append(2..3).await;
    eventually("the journal is settled", async || second.writer.journal().status().settled).await;
    second.writer.close().await.unwrap();

    let third = rig.start().await;
    let partition = third.partition();
    assert_eq!([0, 1, 2].map(|offset| partition.epoch_at(Offset(offset))), [1, 2, 3].map(Epoch));
    assert_eq!(
        try_join_all([1, 2, 3, 4].map(|epoch| partition.end_of_epoch(Epoch(epoch)))).await.unwrap(),
        [Some(1), Some(2), Some(2), None].map(|end| end.map(Offset))
    );
}
