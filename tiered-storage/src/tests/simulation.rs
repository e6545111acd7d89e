//! Seeded histories of appends, decisions, faults, crashes and failovers, with maintenance running throughout.

use std::collections::BTreeMap;

use super::faulty::Fault;
use super::rig::{Process, Rig, TOPIC, append, batch, served};
use super::schedules::{Simulation, assert_repeats, simulate};
use crate::{Append, Replay, Result};

const STEPS: u64 = 40;

/// A database whose log holds changes `0..head`, and the process that reads it.
struct World {
    simulation: Simulation,
    rig: Rig,
    process: Process,
    head: u64,
    server: u64,
    /// What each offset was served as, by any process.
    seen: BTreeMap<i64, u64>,
}

pub fn position(process: &Process) -> u64 {
    process.writer.state().get("position").map_or(0, |bytes| str::from_utf8(bytes).unwrap().parse().unwrap())
}

/// Each server logs a change as another number of rows, so a replay on the wrong one would shift offsets.
pub async fn read(process: &mut Process, server: u64) -> Result<()> {
    let change = position(process);
    let mut append = append(change..change + 1);
    append.batches.extend((0..server % 2).map(|_| (TOPIC.into(), 0, batch(change..change + 1))));
    process.writer.append(append).await
}

impl World {
    fn position(&self) -> u64 {
        position(&self.process)
    }

    async fn read(&mut self) {
        read(&mut self.process, self.server).await.unwrap();
    }

    async fn restart(&mut self) {
        // The old process may still be running: it is fenced, or abandons what it has.
        self.process.store.set(Fault::Down);
        self.process = self.rig.start().await;
        if self.process.writer.bind(&self.server.to_string()).await.unwrap() == Replay::UntilHorizon {
            while self.position() < self.head {
                self.read().await;
            }
            self.process.writer.pass_horizon();
        }
    }

    async fn step(&mut self) {
        match self.simulation.below(12) {
            0 => self.restart().await,
            1 => {
                self.server += 1;
                self.restart().await;
            }
            2 => {
                let chunk = vec![(TOPIC.into(), 0, batch(self.position()..self.position() + 1))];
                self.process
                    .writer
                    .append(Append { batches: chunk, decision: true, ..Append::default() })
                    .await
                    .unwrap();
            }
            3 | 4 => {
                self.process.store.set([Fault::None, Fault::LosesReplies][self.simulation.below(2) as usize]);
                self.process.commit().await;
            }
            5 => self.process.store.set(Fault::Throttled),
            _ => {
                self.read().await;
                self.head = self.head.max(self.position());
            }
        }
    }

    async fn observe(&mut self) {
        for (offset, change) in served(&self.process.partition()).await.unwrap() {
            self.simulation.record((offset, change));
            assert_eq!(*self.seen.entry(offset).or_insert(change), change, "offset {offset}");
        }
    }
}

#[test]
fn no_offset_ever_names_two_changes_and_no_change_is_lost() {
    simulate(schedule);
}

#[test]
fn a_seed_repeats_every_request_and_every_record_and_another_seed_does_not() {
    assert_repeats(schedule);
}

async fn schedule(simulation: Simulation) {
    let mut rig = Rig { simulation: Some(simulation.clone()), ..Rig::converting() };
    rig.journal.reserve = 3;
    let process = rig.first().await;
    let mut world = World { simulation, rig, process, head: 0, server: 0, seen: BTreeMap::new() };
    world.restart().await;
    for _ in 0..STEPS {
        world.step().await;
        world.observe().await;
    }

    world.restart().await;
    while world.position() < world.head {
        world.read().await;
    }
    world.process.commit().await;
    world.rig.converted().await;
    world.observe().await;
    let mut changes: Vec<_> = world.process.served().await.into_iter().map(|(_, change)| change).collect();
    changes.dedup();
    changes.retain(|&change| change < world.head);
    assert_eq!(changes, Vec::from_iter(0..world.head));
}
