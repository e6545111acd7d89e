//! Seeded histories of three nodes: appends, decisions, cut streams, leases that lapse or are lost, faults of
//! the store and database failovers.

use std::collections::BTreeMap;
use std::time::Duration;

use ids::{Epoch, Offset};
use object_store::ObjectStoreExt;

use super::faulty::Fault;
use super::nodes::{Link, Node};
use super::rig::{JOURNAL, Process, Rig, TOPIC, batch, dense, eventually, served};
use super::schedules::{Simulation, assert_repeats, simulate};
use super::simulation::{position, read};
use crate::layout::paths::JournalPaths;
use crate::{Append, Error, Replay};

const STEPS: u64 = 40;

struct World {
    simulation: Simulation,
    rig: Rig,
    nodes: Vec<Node>,
    /// Each node's stream, which may be from an earlier leader.
    links: [Option<Link>; 3],
    leader: usize,
    process: Process,
    /// An earlier leader that has lost its lease, and goes on reading the database.
    deposed: Option<(usize, Process)>,
    head: u64,
    server: u64,
    /// What each offset was served as, by any node, and under which epoch.
    seen: BTreeMap<i64, (u64, Epoch)>,
    /// The last end that each node stated.
    ends: [Offset; 3],
}

impl World {
    async fn take_over(&mut self) {
        let next = (self.leader + 1) % self.nodes.len();
        self.deposed = None;
        self.nodes[self.leader].lose_lease();
        let successor = loop {
            match self.nodes[next].try_lead(&self.rig).await {
                // The seal may have landed.
                Err(Error::Store { .. }) => self.nodes[next].store.set(Fault::None),
                outcome => break outcome.unwrap(),
            }
        };
        let old = std::mem::replace(&mut self.process, successor);
        self.deposed = Some((self.leader, old));
        self.leader = next;
        if self.process.writer.bind(&self.server.to_string()).await.unwrap() == Replay::UntilHorizon {
            while position(&self.process) < self.head {
                read(&mut self.process, self.server).await.unwrap();
                self.observe(false).await;
            }
            self.process.writer.pass_horizon();
        }
    }

    async fn reconnect(&mut self, node: usize) {
        self.links[node] = None;
        // The old stream's tasks end first.
        tokio::task::yield_now().await;
        if node != self.leader {
            self.deposed.take_if(|(deposed, _)| *deposed == node);
            self.links[node] = Some(self.nodes[node].connect(&self.nodes[self.leader]));
        }
    }

    async fn step(&mut self) {
        let some_node = self.simulation.below(3) as usize;
        match self.simulation.below(20) {
            0 => self.take_over().await,
            1 => {
                self.server += 1;
                self.take_over().await;
            }
            2 => {
                let change = position(&self.process);
                let batches = vec![(TOPIC.into(), 0, batch(change..change + 1))];
                self.process.writer.append(Append { batches, decision: true, ..Append::default() }).await.unwrap();
            }
            3 | 4 => self.process.commit().await,
            5 => self.links[some_node] = None,
            6..=8 => self.reconnect(some_node).await,
            9 => {
                if let Some((_, process)) = &mut self.deposed {
                    // It fails once the writer has noticed its successor.
                    let _ = read(process, self.server + 1).await;
                }
            }
            10 => self.nodes[self.leader].lose_lease(),
            11 => self.nodes[self.leader].renew_lease(),
            12 | 13 => self.simulation.disturb(&self.nodes[some_node].store),
            _ => {
                read(&mut self.process, self.server).await.unwrap();
                self.head = self.head.max(position(&self.process));
            }
        }
        tokio::task::yield_now().await;
    }

    /// With `asks`, followers too must state the true end. That lets them catch up, so it is not done every time.
    async fn observe(&mut self, asks: bool) {
        for (node, last_end) in self.nodes.iter().zip(&mut self.ends) {
            let (partition, seen_end) = (node.partition(), self.seen.last_key_value().map_or(0, |(last, _)| last + 1));
            if (node.journal().is_leading() || asks)
                && node.journal().confirm().await.is_ok()
                && let Ok(end) = partition.end_offset()
            {
                assert!(end >= Offset(seen_end), "node {} states {end}, and {seen_end} was served", node.id);
            }
            if let Ok(end) = partition.end_offset() {
                assert!(end >= std::mem::replace(last_end, end), "the end fell on node {}", node.id);
            }
            let revision = partition.revision();
            let is_deposed = self.deposed.as_ref().is_some_and(|(deposed, _)| self.nodes[*deposed].id == node.id);
            let mut served = match served(&partition).await {
                // Its index stays as it was until it stops leading, and may name what its successor has converted.
                Err(Error::Missing { .. }) if is_deposed => continue,
                outcome => outcome.unwrap(),
            };
            served.retain(|_| partition.revision() == revision);
            for (offset, change) in served {
                let record = (change, partition.epoch_at(Offset(offset)));
                self.simulation.record((node.id, offset, record));
                assert_eq!(*self.seen.entry(offset).or_insert(record), record, "node {}, offset {offset}", node.id);
            }
        }
    }
}

#[test]
fn no_offset_names_two_changes_on_any_node_no_end_falls_and_all_nodes_come_to_serve_everything() {
    simulate(schedule);
}

#[test]
fn a_seed_repeats_every_request_and_every_record_on_every_node_and_another_seed_does_not() {
    assert_repeats(schedule);
}

#[tokio::test]
async fn a_deposed_leader_lacks_what_its_successor_has_converted_only_until_it_follows() {
    let mut rig = Rig::new().clustered();
    rig.journal.tail_max_bytes = 0;
    let (one, mut deposed, mut two, _link) = rig.pair().await;
    deposed.append(0..3).await;
    deposed.commit().await;
    let holder = JournalPaths::new(JOURNAL).unwrap().commits.path(one.journal().status().commits);
    one.lose_lease();
    rig.journal.parquet_after = Duration::ZERO;
    let _successor = two.lead(&rig).await;
    eventually("the converted commit is collected", async || rig.objects.head(&holder).await.is_err()).await;

    assert!(matches!(served(&one.partition()).await, Err(Error::Missing { .. })));
    drop(deposed);
    assert_eq!(one.served().await, dense(0..3));
}

async fn schedule(simulation: Simulation) {
    let mut rig = Rig { simulation: Some(simulation.clone()), ..Rig::converting().clustered() };
    (rig.journal.reserve, rig.journal.tail_max_bytes) = (3, 16 << 10);
    let (one, process, two, link) = rig.pair().await;
    let (nodes, links) = (vec![one, two, rig.node(3).await], [None, Some(link), None]);
    let (seen, ends) = Default::default();
    let mut world =
        World { simulation, rig, nodes, links, leader: 0, process, deposed: None, head: 0, server: 0, seen, ends };
    for _ in 0..STEPS {
        world.step().await;
        let asks = world.simulation.below(4) == 0;
        world.observe(asks).await;
    }

    world.nodes[world.leader].renew_lease();
    while position(&world.process) < world.head {
        read(&mut world.process, world.server).await.unwrap();
    }
    world.process.commit().await;
    let all = world.process.served().await;
    for node in 0..world.nodes.len() {
        world.reconnect(node).await;
        world.nodes[node].confirmed().await;
        assert_eq!(world.nodes[node].served().await, all);
    }
    world.observe(true).await;
    let mut changes: Vec<_> = all.into_iter().map(|(_, change)| change).collect();
    changes.dedup();
    changes.retain(|&change| change < world.head);
    assert_eq!(changes, Vec::from_iter(0..world.head));
}
