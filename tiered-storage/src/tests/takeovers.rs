//! What the nodes of a cluster serve when the leader changes.

use std::time::{Duration, Instant};

use ids::{Epoch, NodeId, Offset};
use tokio::sync::watch;

use super::faulty::Fault;
use super::rig::{NEVER, Rig, dense, eventually};
use crate::{Bucket, BucketOptions, Error, Leader, Lease, Read, Replay, Unavailable};

#[tokio::test]
async fn a_follower_that_takes_over_replays_to_the_same_offsets_and_states_no_lower_end() {
    let rig = Rig::new().clustered();
    let (one, mut old, mut two, _link) = rig.pair().await;
    let partition = two.partition();
    old.append(0..2).await;
    old.commit().await;
    old.append(2..5).await;
    two.confirmed().await;
    assert_eq!(partition.end_offset(), Ok(Offset(5)));

    one.lose_lease();
    let mut new = two.lead(&rig).await;
    assert_eq!(new.writer.bind("primary").await, Ok(Replay::UntilHorizon));
    assert_eq!(partition.end_offset(), Err(Unavailable::BeforeHorizon));
    assert_eq!(partition.end_of_epoch(Epoch(1)).await, Err(Unavailable::BeforeHorizon));
    assert!(matches!(partition.read(Offset(5)).await.unwrap(), Read::Unavailable(_)));
    new.append(2..5).await;
    new.writer.pass_horizon();
    new.append(5..6).await;
    new.commit().await;
    assert_eq!(two.served().await, dense(0..6));
    assert_eq!(
        (partition.epoch_at(Offset(4)), partition.epoch_at(Offset(5)), partition.end_of_epoch(Epoch(1)).await),
        (Epoch(1), Epoch(2), Ok(Some(Offset(5))))
    );
    assert_eq!(two.journal().leader(), Leader { epoch: Epoch(2), node: Some(NodeId(2)) });
}

#[tokio::test]
async fn a_leader_that_wakes_after_its_lease_serves_nothing_new_and_then_follows_through_the_same_handles() {
    let rig = Rig::new().clustered();
    let (one, mut old, mut two, link) = rig.pair().await;
    let partition = one.partition();
    old.append(0..2).await;
    one.lose_lease();
    drop(link);
    let mut new = two.lead(&rig).await;
    assert_eq!(new.writer.bind("replica").await, Ok(Replay::Jumped));
    new.append(0..3).await;

    old.append(7..9).await;
    assert_eq!((one.served().await, partition.end_offset()), (dense(0..2), Err(Unavailable::LeaseExpired)));
    assert!(matches!(old.writer.committed().await, Err(Error::Fenced { .. })));
    let revision = partition.revision();
    drop(old);
    let _link = one.follow(&two).await;
    assert_eq!(one.served().await, new.served().await);
    assert_eq!(partition.end_offset(), Ok(Offset(3) + i64::from(rig.journal.reserve)));
    assert!(partition.revision() > revision);
}

#[tokio::test]
async fn without_the_coordinator_an_epochs_end_is_given_until_a_successor_has_sealed() {
    let rig = Rig::new().clustered();
    let (one, mut old, mut two, _link) = rig.pair().await;
    old.append(0..2).await;
    one.lose_lease();
    assert_eq!(one.partition().end_offset(), Err(Unavailable::LeaseExpired));
    assert_eq!(one.partition().end_of_epoch(Epoch(1)).await, Ok(Some(Offset(2))));
    let _new = two.lead(&rig).await;
    assert_eq!(one.partition().end_of_epoch(Epoch(1)).await, Err(Unavailable::LeaseExpired));
}

#[tokio::test]
async fn an_idle_leader_without_its_lease_notices_its_successor() {
    let mut rig = Rig::new().clustered();
    rig.bucket.lease = Duration::from_millis(200);
    let (mut one, mut two) = (rig.node(1).await, rig.node(2).await);
    let old = one.lead(&rig).await;
    one.lose_lease();
    let _new = two.lead(&rig).await;
    assert!(matches!(old.writer.journal().stopped().await, Error::Fenced { .. }));
}

#[tokio::test]
async fn a_handover_needs_no_replay_and_reads_only_what_the_follower_lacks() {
    let rig = Rig::new().clustered();
    let (one, mut old, mut two, _link) = rig.pair().await;
    for change in 0..10 {
        old.append(change..change + 1).await;
        old.commit().await;
    }
    old.writer.close().await.unwrap();
    let commits = one.journal().status().commits;
    two.journal().commits().wait_for(|number| *number == commits).await.unwrap();
    two.store.counts.lock().gets.clear();

    let mut new = two.lead(&rig).await;
    assert!(two.store.counts.lock().gets.len() <= 1, "at most its own seal");
    assert_eq!(new.writer.bind("primary").await, Ok(Replay::Settled));
    assert_eq!(two.partition().end_offset(), Ok(Offset(10)));
    let _link = one.follow(&two).await;
    assert_eq!((one.served().await, one.partition().leader_epoch()), (dense(0..10), Epoch(2)));
}

#[tokio::test]
async fn a_node_whose_lease_ends_while_it_seals_does_not_lead() {
    let rig = Rig::new().clustered();
    let node = rig.node(1).await;
    let deadline = watch::Sender::new(Instant::now() + NEVER);
    let puts = node.store.counts.lock().puts_begun;
    node.store.set(Fault::PutsFrozen);
    let leading = node.follower.lead(rig.journal.clone(), Lease { node: NodeId(1), deadline: deadline.subscribe() });
    let lapse = async {
        eventually("the seal", async || node.store.counts.lock().puts_begun > puts).await;
        deadline.send_replace(Instant::now());
        node.store.set(Fault::None);
    };
    assert!(matches!(tokio::join!(leading, lapse).0, Err(Error::Fenced { .. })));
    assert!(!node.journal().is_leading());
}

#[tokio::test]
async fn a_cluster_and_a_single_node_take_over_from_each_other_only_after_the_buckets_lease() {
    let mut rig = Rig::new();
    rig.remote = true;
    let mut single = rig.first().await;
    single.append(0..2).await;
    single.commit().await;

    let mut node = rig.node(1).await;
    let mut leader = node.lead(&rig).await;
    assert!(single.partition().end_offset().is_err());
    assert_eq!(leader.writer.bind("primary").await, Ok(Replay::UntilHorizon));
    leader.writer.pass_horizon();
    leader.commit().await;
    assert_eq!(node.served().await, dense(0..2));

    let again = rig.start().await;
    assert!(node.partition().end_offset().is_err());
    assert_eq!(again.writer.journal().leader(), Leader { epoch: Epoch(3), node: None });
}

#[tokio::test]
async fn a_folder_is_for_the_nodes_of_a_cluster_or_for_one_process() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_str().unwrap();
    let shared = async || Bucket::open_shared(path, BucketOptions::default()).await;
    let nodes = (shared().await.unwrap(), shared().await.unwrap());
    assert!(matches!(Bucket::open(path, BucketOptions::default()).await, Err(Error::Locked { .. })));
    drop(nodes);
    let _single = Bucket::open(path, BucketOptions::default()).await.unwrap();
    assert!(matches!(shared().await, Err(Error::Locked { .. })));
}
