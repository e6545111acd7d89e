//! A stream whose bytes are damaged.

use std::sync::Arc;

use ids::NodeId;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncReadExt, join, sink};

use super::rig::{JOURNAL, Rig, TOPIC, dense, served};

const HEADER_BYTES: usize = 8;
const ROUNDS: usize = 300;

/// Each message's body.
fn bodies(mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut bodies = Vec::new();
    while let Some(length) = bytes.first_chunk() {
        let (message, rest) = bytes.split_at(HEADER_BYTES + u32::from_be_bytes(*length) as usize);
        bodies.push(message[HEADER_BYTES..].to_vec());
        bytes = rest;
    }
    bodies
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), &crc32c::crc32c(body).to_be_bytes(), body].concat()
}

#[tokio::test]
async fn damaged_bytes_are_never_served_and_no_message_makes_a_follower_panic() {
    let mut rig = Rig::new().clustered();
    let mut one = rig.node(1).await;
    let mut leader = one.lead(&rig).await;
    leader.create(TOPIC, 1).await;
    let before = Arc::new(rig.objects.fork());
    let (mut near, far) = tokio::io::duplex(1 << 20);
    let journal = one.journal();
    tokio::spawn(async move { journal.stream_to(NodeId(2), far).await });
    let mut recorded = vec![near.read_u8().await.unwrap()];
    for first in [0, 3] {
        leader.append(first..first + 3).await;
        leader.commit().await;
    }
    drop(leader);
    near.read_to_end(&mut recorded).await.unwrap();

    rig.objects = before;
    let bucket = rig.bucket_on(&rig.connect()).await.unwrap();
    let mut random = StdRng::seed_from_u64(8);
    for round in 0..ROUNDS {
        let follower = bucket.follow_journal(JOURNAL, rig.journal.clone()).await.unwrap();
        let (mut bodies, mut bytes) = (bodies(&recorded), recorded.clone());
        let keeps_checksums = round % 4 != 0;
        let target = if keeps_checksums { &mut bodies[random.random_range(0..4)] } else { &mut bytes };
        let at = random.random_range(0..target.len());
        target[at] ^= random.random_range(1..=u8::MAX);
        if keeps_checksums {
            bytes = bodies.iter().flat_map(|body| framed(body)).collect();
        }
        assert!(follower.follow(join(bytes.as_slice(), sink())).await.is_err());
        if !keeps_checksums {
            let served = served(&follower.journal().topic(TOPIC).unwrap().partition(0).unwrap()).await;
            assert!(dense(0..6).starts_with(&served.unwrap()), "round {round}");
        }
    }
}
