//! Broker 1 among others.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{DescribeClusterRequest, FetchRequest, FindCoordinatorRequest, MetadataRequest};

use super::fetch::{offsets, request};
use super::*;

/// Brokers 1 to 3 in racks `a` to `c`, a fourth that drains, and a fifth that lacks the listener.
struct Roster;

impl Cluster for Roster {
    fn successor(&self, _: &str) -> Option<NodeId> {
        None
    }

    fn brokers(&self) -> Arc<[Member]> {
        let member = |(id, rack): (i32, &str)| Member {
            id: NodeId(id),
            rack: Some(rack.to_owned()),
            addresses: Vec::from_iter((id < 5).then(|| (format!("node-{id}"), 9092))),
            is_draining: id == 4,
        };
        (1..).zip(["a", "b", "c", "c", "c"]).map(member).collect()
    }

    fn coordinator(&self, group: &str) -> Option<NodeId> {
        group.parse().ok().map(NodeId)
    }

    fn leader(&self, _: &Participant) -> Option<NodeId> {
        None
    }

    fn call(&self, _: NodeId, _: PeerCall) -> BoxFuture<'_, Option<serde_json::Value>> {
        Box::pin(async { None })
    }
}

/// Partition 0 has a record and is led here, 1 is led by broker 2, and 2 by a broker that is gone.
fn fixture() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.broker = Arc::new(Arc::into_inner(fixture.broker).unwrap().join(Arc::new(Roster)));
    for (partition, leader) in [1, 2, 9].into_iter().enumerate() {
        *fixture.log(partition).leader.lock() = Some(NodeId(leader));
        fixture.log(partition).append(1, 10);
    }
    *fixture.log(0).followers.lock() = [2, 3, 4, 5].map(NodeId).into();
    fixture
}

async fn partitions(client: &mut Client, version: i16) -> Vec<MetadataResponsePartition> {
    client.call(&MetadataRequest::default().with_topics(None), version).await.topics.remove(0).partitions
}

fn fetch(rack: &'static str) -> FetchRequest {
    request(&[0], 1 << 20).with_rack_id(rack.into())
}

/// Where the client is sent, or 1 if it gets the record.
async fn source(client: &mut Client, fetch: &FetchRequest) -> i32 {
    let response = client.call(fetch, 12).await;
    let replica = response.responses[0].partitions[0].preferred_read_replica.0;
    assert_eq!(offsets(&response)[0].is_empty(), replica >= 0);
    if replica < 0 { 1 } else { replica }
}

#[tokio::test(start_paused = true)]
async fn clients_are_told_the_brokers_on_their_listener_the_true_leaders_and_the_coordinators() {
    let mut client = fixture().connect();
    let metadata = client.call(&MetadataRequest::default().with_topics(None), 12).await;
    let brokers =
        metadata.brokers.iter().map(|each| (each.node_id.0, each.host.as_str(), each.rack.as_deref().unwrap()));
    assert_eq!(
        Vec::from_iter(brokers),
        [(1, "localhost", "a"), (2, "node-2", "b"), (3, "node-3", "c"), (4, "node-4", "c")]
    );
    let described = client.call(&DescribeClusterRequest::default(), 1).await;
    assert_eq!((described.brokers.len(), described.controller_id), (4, metadata.controller_id));

    let leaders =
        metadata.topics[0].partitions.iter().map(|each| (each.leader_id.0, each.error_code, each.leader_epoch));
    let none = ResponseError::LeaderNotAvailable.code();
    assert_eq!(Vec::from_iter(leaders), [(1, 0, EPOCH.0), (2, 0, EPOCH.0), (-1, none, EPOCH.0)]);

    let keys = ["3", "9", "unled"].map(Into::into).to_vec();
    let found = client.call(&FindCoordinatorRequest::default().with_coordinator_keys(keys), 4).await;
    let found = found.coordinators.iter().map(|each| (each.host.as_str(), each.error_code));
    let none = ResponseError::CoordinatorNotAvailable.code();
    assert_eq!(Vec::from_iter(found), [("node-3", 0), ("", none), ("", none)]);
}

#[tokio::test(start_paused = true)]
async fn the_leader_sends_consumers_in_turn_to_the_followers_in_step_or_to_their_rack() {
    let fixture = fixture();
    for (rack, expected) in [("", vec![1, 2, 3]), ("elsewhere", vec![1, 2, 3]), ("a", vec![1]), ("c", vec![3])] {
        let mut sources = BTreeSet::new();
        for _ in 0..3 {
            sources.insert(source(&mut fixture.connect(), &fetch(rack)).await);
        }
        assert_eq!(Vec::from_iter(sources), expected, "rack {rack:?}");
    }
    fixture.log(0).followers.lock().clear();
    assert_eq!(source(&mut fixture.connect(), &fetch("c")).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_comes_back_without_its_records_is_served_and_is_sent_on_again_only_much_later() {
    let fixture = fixture();
    *fixture.log(0).followers.lock() = vec![NodeId(2)];
    for (rack, expected) in [("b", [2, 2, 2, 1, 1]), ("", [2, 1, 1, 1, 1])] {
        let mut client = fixture.connect();
        while source(&mut client, &fetch(rack)).await == 1 {
            client = fixture.connect();
        }
        tokio::time::sleep(Duration::from_secs(60)).await;
        for expected in expected {
            assert_eq!(source(&mut client, &fetch(rack)).await, expected, "rack {rack:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_comes_back_with_its_records_or_with_none_to_get_is_sent_to_its_rack_again() {
    let mut client = fixture().connect();
    for offset in [0, 1, 1, 1, 1, 1] {
        assert_eq!(source(&mut client, &request(&[offset], 1 << 20).with_rack_id("b".into())).await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_sends_on_only_a_client_without_epochs_that_is_in_another_rack() {
    let fixture = fixture();
    *fixture.log(0).leader.lock() = Some(NodeId(2));
    let mut with_epoch = fetch("c");
    with_epoch.topics[0].partitions[0].current_leader_epoch = EPOCH.0;
    for (fetch, expected) in [(with_epoch, 1), (fetch(""), 1), (fetch("a"), 1), (fetch("c"), 3)] {
        assert_eq!(source(&mut fixture.connect(), &fetch).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_leader_sends_an_older_client_on_only_to_its_rack() {
    let fixture = fixture();
    for (rack, replica) in [("", -1), ("elsewhere", -1), ("a", -1), ("c", 3)] {
        for _ in 0..3 {
            let response = fixture.connect().call(&fetch(rack), 11).await;
            assert_eq!(response.responses[0].partitions[0].preferred_read_replica, replica, "rack {rack:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn older_clients_are_given_any_serving_broker_as_the_leader_of_a_topic_that_cannot_be_written() {
    let fixture = fixture();
    let mut leaders = BTreeSet::new();
    for _ in 0..3 {
        let mut client = fixture.connect();
        let first = partitions(&mut client, 8).await;
        tokio::time::sleep(Duration::from_secs(5)).await;
        assert_eq!(partitions(&mut client, 8).await, first);
        assert_ne!(partitions(&mut client, 8).await[0].leader_id, first[0].leader_id, "asked again at once");
        leaders.insert(first[0].leader_id.0);
    }
    assert_eq!(Vec::from_iter(leaders), [1, 2, 3]);

    *fixture.inbox.is_open.lock() = true;
    for _ in 0..3 {
        assert_eq!(partitions(&mut fixture.connect(), 8).await[1].leader_id, 2);
    }
}
