use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use ids::Offset;
use rand::prelude::*;
use tokio::time::Instant;
use uuid::Uuid;

use super::deliveries::{Acknowledgement, Deliveries, Delivery, Lock};

const END: i64 = 200;
const IN_FLIGHT_MAX: i64 = 25;
const DELIVERIES_MAX: i16 = 3;
const MEMBERS: [&str; 3] = ["a", "b", "c"];

/// What should have become of one record.
#[derive(Clone, Copy, Debug, Default)]
struct Expected {
    deliveries: i16,
    holder: Option<usize>,
    is_done: bool,
}

impl Expected {
    fn give_back(&mut self) {
        self.holder = None;
        self.is_done = self.deliveries >= DELIVERIES_MAX;
    }
}

struct Model {
    deliveries: Deliveries,
    records: BTreeMap<i64, Expected>,
    now: Instant,
}

fn single(offset: i64) -> Range<Offset> {
    Offset(offset)..Offset(offset + 1)
}

impl Model {
    fn acquire(&mut self, member: usize, width: i64, count: i64) {
        let Some(from) = self.deliveries.wanted(IN_FLIGHT_MAX).filter(|from| from.0 < END) else { return };
        let span = from..Offset(END.min(from.0 + width));
        let mut runs = Vec::<Range<Offset>>::new();
        for (offset, _) in self.records.range(span.start.0..span.end.0) {
            match runs.last_mut().filter(|last| last.end.0 == *offset) {
                Some(last) => last.end.0 += 1,
                None => runs.push(single(*offset)),
            }
        }
        let until = self.now + Duration::from_secs(1);
        let lock =
            Lock { member: MEMBERS[member].into(), session: member as u64, until, deliveries_max: DELIVERIES_MAX };
        let mut left = count;
        for Delivery(offsets, deliveries) in self.deliveries.acquire(span, &runs, count, &lock, IN_FLIGHT_MAX) {
            for offset in offsets.start.0..offsets.end.0 {
                let record = self.records.get_mut(&offset).unwrap();
                assert!(record.holder.is_none() && !record.is_done && deliveries == record.deliveries + 1);
                *record = Expected { deliveries, holder: Some(member), is_done: false };
                left -= 1;
            }
        }
        assert!(left >= 0);
    }

    fn acknowledge(&mut self, member: usize, offsets: Range<i64>, kind: Acknowledgement) {
        let holds_all =
            offsets.clone().all(|offset| self.records.get(&offset).is_some_and(|it| it.holder == Some(member)));
        let all = [(Offset(offsets.start)..Offset(offsets.end), kind)];
        assert_eq!(self.deliveries.acknowledge(MEMBERS[member], &all, self.now).is_ok(), holds_all);
        for (_, record) in self.records.range_mut(offsets).filter(|_| holds_all) {
            match kind {
                Acknowledgement::Release => record.give_back(),
                Acknowledgement::Renew => {}
                _ => *record = Expected { holder: None, is_done: true, ..*record },
            }
        }
    }

    fn step(&mut self, rng: &mut StdRng) {
        let member = rng.random_range(0..MEMBERS.len());
        let near = self.deliveries.start().0 + rng.random_range(0..30);
        match rng.random_range(0..40) {
            0 => {
                self.deliveries = Deliveries::restore(self.deliveries.progress());
                self.records.values_mut().for_each(|record| record.holder = None);
            }
            1 | 2 => {
                self.deliveries.release_if(|lock| lock.session == member as u64);
                self.records.values_mut().filter(|record| record.holder == Some(member)).for_each(Expected::give_back);
            }
            // As compaction does.
            3 => self.records.retain(|offset, record| *offset != near || record.holder.is_some()),
            4..15 => self.acquire(member, rng.random_range(1..20), rng.random_range(1..10)),
            _ => {
                let kinds = [
                    Acknowledgement::Accept,
                    Acknowledgement::Release,
                    Acknowledgement::Reject,
                    Acknowledgement::Renew,
                ];
                self.acknowledge(member, near..near + rng.random_range(1..4), *kinds.choose(rng).unwrap());
            }
        }
    }
}

#[test]
fn every_record_has_one_holder_at_a_time_and_is_delivered_until_it_is_done_with() {
    for seed in 0..100 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let records = (0..END).filter(|_| rng.random_bool(0.8)).map(|offset| (offset, Expected::default())).collect();
        let mut model =
            Model { deliveries: Deliveries::starting_at(Uuid::nil(), Offset::ZERO), records, now: Instant::now() };
        for _ in 0..400 {
            model.step(rng);
            let unfinished = || model.records.iter().filter(|(_, record)| !record.is_done);
            assert!(unfinished().all(|(offset, _)| *offset >= model.deliveries.start().0), "seed {seed}");
            assert!(
                unfinished().filter(|(_, record)| record.deliveries > 0).count() as i64 <= IN_FLIGHT_MAX,
                "seed {seed}"
            );
        }
        for _ in 0..2 * END {
            model.acquire(0, 20, 10);
            for (offset, record) in model.records.clone() {
                record
                    .holder
                    .into_iter()
                    .for_each(|member| model.acknowledge(member, offset..offset + 1, Acknowledgement::Accept));
            }
            if model.deliveries.start().0 == END {
                break;
            }
        }
        assert!(
            model.deliveries.start().0 == END && model.records.values().all(|record| record.is_done),
            "seed {seed}"
        );
    }
}
