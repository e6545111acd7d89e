//! Nodes on loopback, with the test as their coordinator.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{ArrayRef, BinaryArray, RecordBatch, TimestampMicrosecondArray, UInt64Array};
use bytes::Bytes;
use change::Secret;
use futures::future::join_all;
use ids::{NodeId, Offset};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tiered_storage::{Append, Bucket, BucketOptions, Follower, JournalOptions, Lease, NewTopic, Read, Writer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::*;
use crate::config::{CoordinatorConfig, EtcdConfig};

const SECRET: Option<&str> = Some("0123456789abcdef");
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Network(watch::Sender<Arc<Roster>>);

impl Network {
    /// Its handler answers with the method and the body, except that `hang` is never answered.
    async fn node(&self, node_id: NodeId, secret: Option<&str>) -> Peers {
        let config = ClusterConfig {
            coordinator: CoordinatorConfig::Etcd(EtcdConfig { endpoints: Vec::new(), tls: None, login: None }),
            name: "test".into(),
            rack: None,
            listen: None,
            advertise: None,
            secret: secret.map(Secret::new),
            tls: None,
            lease: HOUR,
        };
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer = socket.local_addr().unwrap().to_string();
        let member = Member { node_id, peer, token: Member::new_token(), ..Member::default() };
        let handler: Handler = Arc::new(|method, body| match method.as_str() {
            "hang" => Box::pin(std::future::pending()),
            _ => Box::pin(async move { [method.as_bytes(), &body].concat().into() }),
        });
        let peers = Peers::start(&config, socket, &member, self.0.subscribe(), handler).unwrap();
        self.0.send_modify(|roster| drop(Arc::make_mut(roster).members.insert(node_id, member)));
        peers
    }

    fn address(&self, node: NodeId) -> String {
        self.0.borrow().members[&node].peer.clone()
    }
}

#[tokio::test]
async fn calls_of_any_size_up_to_the_limit_overtake_one_that_hangs_which_fails_with_its_node() {
    let network = Network::default();
    let (one, two) = (network.node(NodeId(1), None).await, network.node(NodeId(2), None).await);
    let hanging = tokio::spawn({
        let one = one.clone();
        async move { one.call(NodeId(2), "hang", Bytes::new()).await }
    });
    let bodies = [0, 1, 3 * channel::WINDOW_BYTES as usize].map(|size| Bytes::from(vec![7; size]));
    let answers = join_all(bodies.iter().map(|body| one.call(NodeId(2), "a/b ü?", body.clone()))).await;
    for (answer, body) in answers.into_iter().zip(bodies) {
        assert!(answer.unwrap() == ["a/b ü?".as_bytes(), &body].concat());
    }
    for size in [CALL_MAX_BYTES, CALL_MAX_BYTES + 1] {
        assert_eq!(one.call(NodeId(2), "grows", vec![0; size].into()).await, Err(PeerError::TooLarge));
    }
    assert_eq!(one.call(NodeId(3), "", Bytes::new()).await, Err(PeerError::Unknown(NodeId(3))));

    drop(two);
    assert!(matches!(hanging.await.unwrap(), Err(PeerError::Connection(_))));
    let _restarted = network.node(NodeId(2), None).await;
    assert_eq!(one.call(NodeId(2), "again", Bytes::new()).await.unwrap(), "again");
}

#[tokio::test]
async fn a_node_needs_both_the_secret_and_the_token_in_the_coordinator() {
    let network = Network::default();
    let _one = network.node(NodeId(1), SECRET).await;
    for secret in [None, Some("fedcba9876543210")] {
        assert_eq!(
            network.node(NodeId(2), secret).await.call(NodeId(1), "", Bytes::new()).await,
            Err(PeerError::Untrusted)
        );
    }
    assert!(network.node(NodeId(2), SECRET).await.call(NodeId(1), "", Bytes::new()).await.is_ok());
    network
        .0
        .send_modify(|roster| Arc::make_mut(roster).members.get_mut(&NodeId(1)).unwrap().token = Member::new_token());
    assert_eq!(
        network.node(NodeId(2), SECRET).await.call(NodeId(1), "", Bytes::new()).await,
        Err(PeerError::Untrusted)
    );
}

#[tokio::test]
async fn a_release_with_no_version_in_common_is_named() {
    let (mut near, mut far) = tokio::io::duplex(1024);
    far.write_all(&[b"LWPEER\0\x09\0\x08".as_slice(), &[0; 36]].concat()).await.unwrap();
    assert_eq!(Credentials::new(None).call(&mut near, NodeId(1), "").await, Err(PeerError::Version(8)));
}

#[tokio::test]
async fn stray_bytes_before_or_after_the_handshake_end_only_their_own_connection() {
    let network = Network::default();
    let (_one, two) = (network.node(NodeId(1), None).await, network.node(NodeId(2), None).await);
    let (mut random, token) = (StdRng::seed_from_u64(8), network.0.borrow().members[&NodeId(1)].token.clone());
    let starts: [&[u8]; 4] = [b"", b"LWPEER\0\x01\0\x01", b"", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0"];
    for round in 0..100 {
        let mut stream = TcpStream::connect(network.address(NodeId(1))).await.unwrap();
        if round % 4 >= 2 {
            Credentials::new(None).call(&mut stream, NodeId(2), &token).await.unwrap();
        }
        let noise: Vec<u8> = (0..random.random_range(0..300)).map(|_| random.random()).collect();
        // The node may close the connection at any point.
        let _ = stream.write_all(&[starts[round % 4], &noise].concat()).await.and(stream.shutdown().await);
        let _ = stream.read_to_end(&mut Vec::new()).await;
    }
    assert!(two.call(NodeId(1), "", Bytes::new()).await.is_ok());
}

async fn append(writer: &mut Writer, value: &[u8]) {
    let columns: [(&str, ArrayRef); 3] = [
        ("timestamp", Arc::new(TimestampMicrosecondArray::from(vec![0]))),
        ("sequence", Arc::new(UInt64Array::from(vec![0]))),
        ("value", Arc::new(BinaryArray::from(vec![value]))),
    ];
    let topics = vec![NewTopic { name: "orders".into(), partitions: 1, ..NewTopic::default() }];
    let batches = vec![("orders".into(), 0, RecordBatch::try_from_iter(columns).unwrap())];
    writer.append(Append { topics, batches, ..Append::default() }).await.unwrap();
}

#[tokio::test]
async fn a_journal_follows_whichever_node_leads_it_with_rows_larger_than_the_window() {
    let (network, folder) = (Network::default(), tempfile::tempdir().unwrap());
    let options = JournalOptions { commit_interval: HOUR, ..JournalOptions::default() };
    let mut nodes: Vec<(NodeId, Peers, Follower)> = Vec::new();
    for id in [1, 2] {
        let bucket = Bucket::open_shared(folder.path().to_str().unwrap(), BucketOptions::default()).await.unwrap();
        let follower = bucket.follow_journal("sources/a b", options.clone()).await.unwrap();
        nodes.push((NodeId(id), network.node(NodeId(id), SECRET).await, follower));
    }
    nodes.iter().for_each(|(_, peers, follower)| peers.add(follower.clone()));

    let (large, deadline) = (vec![7; 3 * channel::WINDOW_BYTES as usize], watch::Sender::new(Instant::now() + HOUR));
    for (((node, _, leader), (.., follower)), offset) in nodes.iter().zip(nodes.iter().rev()).zip([1, 3]) {
        let lease = Lease { node: *node, deadline: deadline.subscribe() };
        let mut writer = leader.lead(options.clone(), lease).await.unwrap();
        append(&mut writer, b"small").await;
        writer.committed().await.unwrap();
        append(&mut writer, &large).await;

        let commits = writer.journal().status().commits;
        follower.journal().commits().wait_for(|number| *number == commits).await.unwrap();
        let partition = follower.journal().topic("orders").unwrap().partition(0).unwrap();
        partition.served_past(Offset(offset)).await;
        let Read::Block(block) = partition.read(Offset(offset)).await.unwrap() else {
            panic!("offset {offset} is served")
        };
        assert!(block.batch["value"].as_ref() == &BinaryArray::from(vec![large.as_slice()]));
        writer.close().await.unwrap();
    }
}
