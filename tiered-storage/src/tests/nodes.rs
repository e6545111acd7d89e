//! The nodes of a cluster on the rig's bucket, with the test as their coordinator and their network.

use std::sync::Arc;
use std::time::Instant;

use ids::NodeId;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::faulty::Faulty;
use super::rig::{JOURNAL, NEVER, Process, Rig, TOPIC, eventually, served};
use super::schedules::now;
use crate::{Follower, Journal, Lease, Partition, Result};

pub struct Node {
    pub id: NodeId,
    pub follower: Follower,
    pub store: Arc<Faulty>,
    /// That of its last lease.
    pub deadline: watch::Sender<Instant>,
}

/// Both ends of a stream, which is cut when this is dropped.
pub struct Link {
    _ends: [AbortOnDropHandle<Result<()>>; 2],
}

impl Rig {
    /// The bucket's lease never runs out, so a takeover that waited for it would hang.
    pub fn clustered(mut self) -> Self {
        (self.remote, self.bucket.lease) = (true, NEVER);
        self
    }

    pub async fn node(&self, id: i32) -> Node {
        let store = self.connect();
        let bucket = self.bucket_on(&store).await.unwrap();
        let follower = bucket.follow_journal(JOURNAL, self.journal.clone()).await.unwrap();
        Node { id: NodeId(id), follower, store, deadline: watch::Sender::new(now()) }
    }

    /// Node 1, which leads and has committed the topic, and node 2, which follows it.
    pub async fn pair(&self) -> (Node, Process, Node, Link) {
        let (mut one, two) = (self.node(1).await, self.node(2).await);
        let mut leader = one.lead(self).await;
        leader.writer.bind("primary").await.unwrap();
        leader.create(TOPIC, 1).await;
        let link = two.follow(&one).await;
        (one, leader, two, link)
    }
}

impl Node {
    pub async fn lead(&mut self, rig: &Rig) -> Process {
        self.try_lead(rig).await.unwrap()
    }

    pub async fn try_lead(&mut self, rig: &Rig) -> Result<Process> {
        self.deadline = watch::Sender::new(now() + NEVER);
        let lease = Lease { node: self.id, deadline: self.deadline.subscribe() };
        let writer = self.follower.lead(rig.journal.clone(), lease).await?;
        Ok(Process { writer, store: Arc::clone(&self.store) })
    }

    pub fn lose_lease(&self) {
        self.deadline.send_replace(now());
    }

    pub fn renew_lease(&self) {
        self.deadline.send_replace(now() + NEVER);
    }

    pub fn connect(&self, leader: &Self) -> Link {
        let (near, far) = tokio::io::duplex(4 << 10);
        let (follower, journal, id) = (self.follower.clone(), leader.journal(), self.id);
        let following = tokio::spawn(async move { follower.follow(near).await });
        let sending = tokio::spawn(async move { journal.stream_to(id, far).await });
        Link { _ends: [following, sending].map(AbortOnDropHandle::new) }
    }

    pub async fn follow(&self, leader: &Self) -> Link {
        let link = self.connect(leader);
        self.confirmed().await;
        link
    }

    pub async fn confirmed(&self) {
        eventually("an answer from the leader", async || self.journal().confirm().await.is_ok()).await;
    }

    pub fn journal(&self) -> Journal {
        self.follower.journal()
    }

    pub fn partition(&self) -> Partition {
        self.journal().topic(TOPIC).unwrap().partition(0).unwrap()
    }

    pub async fn served(&self) -> Vec<(i64, u64)> {
        served(&self.partition()).await.unwrap()
    }
}
