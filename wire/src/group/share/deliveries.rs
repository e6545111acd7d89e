//! One partition in one share group: which records are out with a member, and which wait to be delivered again.
//!
//! The invariant: a record before `next` that is in no run is done with, and nothing else is. So a slow record holds back
//! no other, and the state is as large as what is in flight, however sparse the offsets are.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ids::Offset;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use uuid::Uuid;

/// All that is stored of a partition: locks end with their coordinator. The field names are part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShareProgress {
    topic_id: Uuid,
    next: Offset,
    runs: Vec<Delivery>,
}

/// Consecutive records, and how often they have been delivered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Delivery(pub Range<Offset>, pub i16);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Acknowledgement {
    /// The client found no record there.
    Gap,
    Accept,
    Release,
    Reject,
    Renew,
}

/// Who holds records, and on which terms.
#[derive(Clone, Debug)]
pub(crate) struct Lock {
    pub member: Arc<str>,
    pub session: u64,
    pub until: Instant,
    /// Records that come back after this many deliveries are given up.
    pub deliveries_max: i16,
}

/// Offsets that all hold a record.
#[derive(Clone, Debug)]
struct Run {
    end: Offset,
    deliveries: i16,
    lock: Option<Lock>,
}

#[derive(Debug)]
pub(in crate::group) struct Deliveries {
    pub topic_id: Uuid,
    next: Offset,
    /// By their first offsets.
    runs: BTreeMap<Offset, Run>,
    /// The records in `runs`.
    in_flight: i64,
    /// What has been given up since this was last taken.
    pub given_up: Vec<Range<Offset>>,
}

impl Deliveries {
    pub fn starting_at(topic_id: Uuid, next: Offset) -> Self {
        Self { topic_id, next, runs: BTreeMap::new(), in_flight: 0, given_up: Vec::new() }
    }

    pub fn restore(ShareProgress { topic_id, next, runs }: ShareProgress) -> Self {
        let mut restored = Self::starting_at(topic_id, next);
        for Delivery(offsets, deliveries) in runs {
            restored.insert(offsets.start, Run { end: offsets.end, deliveries, lock: None });
        }
        restored
    }

    pub fn progress(&self) -> ShareProgress {
        let runs = self.runs.iter().map(|(first, run)| Delivery(*first..run.end, run.deliveries)).collect();
        ShareProgress { topic_id: self.topic_id, next: self.next, runs }
    }

    /// All before this is done with.
    pub fn start(&self) -> Offset {
        self.runs.keys().next().copied().unwrap_or(self.next)
    }

    /// How many offsets after the start are done with.
    pub fn done_past_start(&self) -> i64 {
        self.next - self.start() - self.in_flight
    }

    pub fn run_count(&self) -> usize {
        self.runs.len()
    }

    pub fn first_expiry(&self) -> Option<Instant> {
        self.runs.values().filter_map(|run| Some(run.lock.as_ref()?.until)).min()
    }

    /// Where the next record to deliver is. `None` while as many as may be are out.
    pub fn wanted(&self, in_flight_max: i64) -> Option<Offset> {
        let waiting = self.runs.iter().find(|(_, run)| run.lock.is_none()).map(|(first, _)| *first);
        waiting.or((self.in_flight < in_flight_max).then_some(self.next))
    }

    /// Locks up to `count` of the `records`, which are all that the partition has within `span`.
    pub fn acquire(
        &mut self,
        span: Range<Offset>,
        records: &[Range<Offset>],
        mut count: i64,
        lock: &Lock,
        in_flight_max: i64,
    ) -> Vec<Delivery> {
        let mut acquired = Vec::new();
        for (first, run) in self.take_within(&span, |run| run.lock.is_none()) {
            // Compaction may have removed some since their last delivery.
            for offsets in overlaps(records, first..run.end) {
                let until = offsets.end.min(offsets.start + count);
                count -= until - offsets.start;
                acquired.push(Delivery(offsets.start..until, run.deliveries.saturating_add(1)));
                self.insert(until, Run { end: offsets.end, ..run.clone() });
            }
        }
        let again: i64 = acquired.iter().map(|Delivery(offsets, _)| offsets.end - offsets.start).sum();
        count = count.min(in_flight_max - self.in_flight - again).max(0);
        if span.contains(&self.next) {
            let mut next = span.end;
            for offsets in overlaps(records, self.next..span.end) {
                let until = offsets.end.min(offsets.start + count);
                count -= until - offsets.start;
                acquired.push(Delivery(offsets.start..until, 1));
                if until < offsets.end {
                    next = until;
                    break;
                }
            }
            self.next = next;
        }
        acquired.retain(|Delivery(offsets, _)| !offsets.is_empty());
        for Delivery(offsets, deliveries) in &acquired {
            self.insert(offsets.start, Run { end: offsets.end, deliveries: *deliveries, lock: Some(lock.clone()) });
        }
        acquired
    }

    /// Applies all or none. The ranges rise and do not overlap. A lock that is renewed lasts `until`.
    pub fn acknowledge(
        &mut self,
        member: &str,
        all: &[(Range<Offset>, Acknowledgement)],
        until: Instant,
    ) -> Result<(), ResponseError> {
        let is_held = |run: &Run| run.lock.as_ref().is_some_and(|lock| *lock.member == *member);
        for (offsets, _) in all.iter().filter(|(_, kind)| *kind != Acknowledgement::Gap) {
            let held = self.overlapping(offsets).filter(|(_, run)| is_held(run));
            let held: i64 = held.map(|(first, run)| run.end.min(offsets.end) - offsets.start.max(*first)).sum();
            if held != offsets.end - offsets.start {
                return Err(ResponseError::InvalidRecordState);
            }
        }
        for (offsets, kind) in all {
            for (first, mut run) in self.take_within(offsets, is_held) {
                match kind {
                    Acknowledgement::Accept | Acknowledgement::Reject => {}
                    // Only records are locked. One that is really gone is dropped when it is next looked for.
                    Acknowledgement::Release | Acknowledgement::Gap => self.give_back(first, run),
                    Acknowledgement::Renew => {
                        run.lock.iter_mut().for_each(|lock| lock.until = until);
                        self.insert(first, run);
                    }
                }
            }
        }
        Ok(())
    }

    pub fn release_if(&mut self, is_over: impl Fn(&Lock) -> bool) {
        let all = Offset::ZERO..self.next;
        for (first, run) in self.take_within(&all, |run| run.lock.as_ref().is_some_and(&is_over)) {
            self.give_back(first, run);
        }
    }

    /// Retention has dropped the records before `start`. Those that are out may still be acknowledged.
    pub fn skip_to(&mut self, start: Offset) {
        self.take_within(&(Offset::ZERO..start), |run| run.lock.is_none());
        self.next = self.next.max(start);
    }

    fn give_back(&mut self, first: Offset, run: Run) {
        if run.lock.is_some_and(|lock| run.deliveries >= lock.deliveries_max) {
            self.given_up.push(first..run.end);
        } else {
            self.insert(first, Run { lock: None, end: run.end, deliveries: run.deliveries });
        }
    }

    fn overlapping(&self, offsets: &Range<Offset>) -> impl Iterator<Item = (&Offset, &Run)> {
        let before = self.runs.range(..offsets.start).next_back().filter(|(_, run)| run.end > offsets.start);
        before.into_iter().chain(self.runs.range(offsets.start..offsets.end.max(offsets.start)))
    }

    /// Removes the parts of the chosen runs that lie within `offsets`.
    fn take_within(&mut self, offsets: &Range<Offset>, is_chosen: impl Fn(&Run) -> bool) -> Vec<(Offset, Run)> {
        let chosen: Vec<_> =
            self.overlapping(offsets).filter(|(_, run)| is_chosen(run)).map(|(first, _)| *first).collect();
        let mut taken = Vec::with_capacity(chosen.len());
        for first in chosen {
            let Some(run) = self.runs.remove(&first) else { continue };
            self.in_flight -= run.end - first;
            self.insert(first, Run { end: offsets.start, ..run.clone() });
            self.insert(offsets.end, run.clone());
            taken.push((first.max(offsets.start), Run { end: run.end.min(offsets.end), ..run }));
        }
        taken
    }

    /// An empty run is left out.
    fn insert(&mut self, first: Offset, run: Run) {
        if first < run.end {
            self.in_flight += run.end - first;
            self.runs.insert(first, run);
        }
    }
}

/// The parts of the rising `runs` that lie within `bounds`.
fn overlaps(runs: &[Range<Offset>], bounds: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
    let from = runs[runs.partition_point(|run| run.end <= bounds.start)..].iter();
    from.take_while(move |run| run.start < bounds.end)
        .map(move |run| run.start.max(bounds.start)..run.end.min(bounds.end))
}
