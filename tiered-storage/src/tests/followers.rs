//! What a follower serves while one leader lasts.

use std::sync::Arc;
use std::time::Duration;

use ids::{Epoch, NodeId, Offset};

use super::faulty::Fault;
use super::rig::{Rig, TOPIC, append, batch, changes, dense, eventually};
use crate::{Alteration, Append, Compaction, Leader, Read, Retention, Unavailable};

#[tokio::test]
async fn a_follower_serves_uncommitted_rows_without_asking_the_store() {
    let rig = Rig::new().clustered();
    let (_one, mut leader, two, _link) = rig.pair().await;
    two.store.set(Fault::Down);
    leader.append(0..3).await;
    two.partition().served_past(Offset(2)).await;
    leader.commit().await;
    leader.append(3..5).await;
    two.confirmed().await;

    assert_eq!(two.served().await, dense(0..5));
    assert_eq!(two.partition().end_offset(), Ok(Offset(5)));
    assert_eq!(two.journal().committed_state("position").unwrap(), "3");
    assert_eq!(two.journal().leader(), Leader { epoch: Epoch(1), node: Some(NodeId(1)) });
}

#[tokio::test]
async fn a_follower_is_sent_nothing_behind_a_barrier_or_read_without_the_lease() {
    let rig = Rig::new().clustered();
    let (one, mut leader, two, _link) = rig.pair().await;
    leader.append(0..2).await;
    one.lose_lease();
    leader.append(2..4).await;
    let lapsed = async || two.journal().confirm().await == Err(Unavailable::LeaseExpired);
    eventually("word of the lease", lapsed).await;
    two.partition().served_past(Offset(1)).await;
    assert_eq!(two.served().await, dense(0..2));
    assert_eq!(two.partition().end_offset(), Err(Unavailable::LeaseExpired));

    leader.commit().await;
    two.partition().served_past(Offset(3)).await;
    leader.store.set(Fault::Frozen);
    leader.writer.append(Append { decision: true, ..append(4..6) }).await.unwrap();
    eventually("another answer", lapsed).await;
    assert_eq!(two.served().await, dense(0..4));
    leader.store.set(Fault::None);
    two.partition().served_past(Offset(5)).await;
}

#[tokio::test]
async fn a_follower_calls_an_offset_out_of_range_only_on_its_leaders_word() {
    let rig = Rig::new().clustered();
    let (_one, mut leader, two, link) = rig.pair().await;
    // Nothing has run since, so the follower has yet to get these.
    leader.append(0..3).await;
    assert!(matches!(two.partition().read(Offset(2)).await.unwrap(), Read::Block(_)));
    assert!(matches!(two.partition().read(Offset(4)).await.unwrap(), Read::OutOfRange));

    drop(link);
    eventually("the loss", async || two.partition().end_offset() == Err(Unavailable::NoLeader)).await;
    assert!(matches!(two.partition().read(Offset(4)).await.unwrap(), Read::Unavailable(Unavailable::NoLeader)));
    assert_eq!(two.partition().end_of_epoch(Epoch(1)).await, Err(Unavailable::NoLeader));
    assert_eq!(two.served().await, dense(0..3));
}

#[tokio::test]
async fn a_follower_without_a_stream_finds_the_journal_and_its_commits_in_the_bucket() {
    let rig = Rig::new().clustered();
    let (mut one, two) = (rig.node(1).await, rig.node(2).await);
    assert_eq!(two.store.counts.lock().puts_begun, 1, "only the start-up probe");
    let mut leader = one.lead(&rig).await;
    leader.create(TOPIC, 1).await;
    leader.append(0..3).await;
    leader.commit().await;
    leader.append(3..5).await;

    let commits = leader.writer.journal().status().commits;
    two.journal().commits().wait_for(|number| *number == commits).await.unwrap();
    assert_eq!(two.served().await, dense(0..3));
    assert_eq!(two.partition().end_offset(), Err(Unavailable::NoLeader));
    assert_eq!(two.store.counts.lock().puts_begun, 1);
}

#[tokio::test]
async fn a_leader_states_no_end_while_another_node_may_serve_its_unanswered_commit() {
    let rig = Rig::new().clustered();
    let (one, mut leader, two, link) = rig.pair().await;
    drop(link);
    leader.store.set(Fault::DelaysReplies);
    leader.writer.append(Append { decision: true, ..append(0..3) }).await.unwrap();
    two.partition().served_past(Offset(2)).await;

    assert_eq!(one.partition().served_end(), Offset(0));
    assert_eq!(one.journal().confirm().await, Err(Unavailable::CommitInDoubt));
    leader.store.set(Fault::None);
    one.confirmed().await;
    assert_eq!(one.partition().end_offset(), Ok(Offset(3)));
}

#[tokio::test]
async fn a_follower_that_reads_nothing_delays_no_append_and_then_catches_up_in_bounded_memory() {
    let mut rig = Rig::new().clustered();
    rig.journal.tail_max_bytes = 16 << 10;
    let (one, mut leader, two, link) = rig.pair().await;
    drop(link);
    let (near, far) = tokio::io::duplex(64);
    let journal = one.journal();
    tokio::spawn(async move { journal.stream_to(NodeId(2), far).await });
    for change in 0..300 {
        leader.append(change..change + 1).await;
        leader.commit().await;
    }
    leader.append(300..302).await;

    let follower = two.follower.clone();
    tokio::spawn(async move { follower.follow(near).await });
    two.confirmed().await;
    assert_eq!(two.served().await, dense(0..302));
    for change in 302..350 {
        leader.append(change..change + 1).await;
        two.partition().served_past(Offset(change as i64)).await;
    }
    leader.commit().await;
    two.confirmed().await;
    assert!((1..=16 << 10).contains(&two.journal().status().tail_bytes));
    assert_eq!(two.served().await, dense(0..350));
}

#[tokio::test]
async fn followers_keep_up_as_history_is_converted_merged_compacted_and_collected() {
    let mut rig = Rig::converting().clustered();
    let compaction = Some(Compaction { tombstone_retention: Duration::ZERO, ..Compaction::default() });
    rig.journal.retention = Arc::new(move |_| Retention { compaction, ..Retention::default() });
    rig.journal.row_keys =
        Arc::new(|batch| Ok(changes(batch).iter().map(|change| (Some(u128::from(change % 10)), false)).collect()));
    let (_one, mut leader, two, _link) = rig.pair().await;
    leader.append(0..5).await;
    leader.commit().await;
    let stale = rig.node(3).await;
    stale.store.set(Fault::Frozen);
    let revisions = [&two, &stale].map(|node| node.partition().revision());
    for first in (5..40).step_by(5) {
        leader.append(first..first + 5).await;
        leader.commit().await;
        rig.converted().await;
    }
    eventually("compaction", async || leader.served().await == dense(30..40)).await;

    two.confirmed().await;
    stale.store.set(Fault::None);
    // Its index names an object that is gone.
    assert!(matches!(stale.partition().read(Offset(0)).await.unwrap(), Read::Block(_) | Read::Gap { .. }));
    stale.follower.refresh().await.unwrap();
    for (node, revision) in [&two, &stale].into_iter().zip(revisions) {
        assert_eq!(node.served().await, dense(30..40));
        assert!(node.partition().revision() > revision);
    }
}

#[tokio::test]
async fn a_follower_sees_topics_come_grow_lose_their_start_and_go() {
    let rig = Rig::new().clustered();
    let (_one, mut leader, two, _link) = rig.pair().await;
    let held = two.partition();
    leader.append(0..4).await;
    leader.create("other", 2).await;
    leader.writer.alter(TOPIC, Alteration::Grow { partitions: 2 }, Vec::new()).unwrap();
    leader.writer.alter(TOPIC, Alteration::Trim { partition: 0, start: Offset(2) }, Vec::new()).unwrap();
    let batches = vec![(TOPIC.into(), 1, batch(7..9)), (TOPIC.into(), 0, batch(4..5))];
    leader.writer.append(Append { batches, ..Append::default() }).await.unwrap();
    leader.commit().await;
    two.confirmed().await;
    assert_eq!((held.start_offset(), held.end_offset()), (Offset(2), Ok(Offset(5))));
    assert_eq!(two.journal().topic(TOPIC).unwrap().partition(1).unwrap().end_offset(), Ok(Offset(2)));
    assert_eq!(two.journal().topic("other").unwrap().id(), leader.writer.topic("other").unwrap().id());

    leader.writer.alter(TOPIC, Alteration::Delete, Vec::new()).unwrap();
    leader.commit().await;
    two.confirmed().await;
    assert!(two.journal().topic(TOPIC).is_none());
    assert_eq!(two.journal().status().tail_bytes, 0);
}
