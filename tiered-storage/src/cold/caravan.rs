//! Caravans: consumers near one another in a partition's history share one read-ahead. A state machine without I/O.
//!
//! A caravan is a window of offsets around its fastest member. Nobody joins or leaves explicitly: a read inside the
//! window is a member's, and a read outside every window starts a caravan. So a slow member splits off, a caravan that
//! runs into another merges with it, and one that reaches the tail dissolves.

use std::time::{Duration, Instant};

use ids::Offset;
use object_store::path::Path;

use crate::block::Extent;

/// A caravan that nobody has read from for this long gives up its place.
const IDLE_MAX: Duration = Duration::from_secs(2);

pub(super) struct Caravans {
    max: usize,
    all: Vec<Caravan>,
}

struct Caravan {
    partition: Path,
    /// From here to `head` was read recently enough to be in memory.
    rear: Offset,
    /// The end of what the fastest member has read.
    head: Offset,
    /// The end of what has been read ahead.
    ahead: Offset,
    used_at: Instant,
}

impl Caravan {
    fn is_idle(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.used_at) >= IDLE_MAX
    }

    fn covers(&self, partition: &Path, offset: Offset) -> bool {
        self.partition == *partition && (self.rear..=self.ahead).contains(&offset)
    }
}

impl Caravans {
    pub fn new(max: usize) -> Self {
        Self { max, all: Vec::new() }
    }

    /// How many are under way, and how many may be.
    pub fn count(&self, now: Instant) -> (usize, usize) {
        (self.all.iter().filter(|caravan| !caravan.is_idle(now)).count(), self.max)
    }

    /// Notes that `chunk` is read for `offset`. If that moves a caravan forward, `read_ahead` is called with the number
    /// of caravans, and returns how far it has read, or `None` if only the tail lies ahead.
    ///
    /// A caravan's first read is not read ahead of, so that a seek costs one chunk.
    pub fn visit(
        &mut self,
        partition: &Path,
        (offset, chunk): (Offset, Extent),
        now: Instant,
        read_ahead: impl FnOnce(usize) -> Option<Offset>,
    ) {
        self.all.retain(|caravan| !caravan.is_idle(now));
        let count = self.all.len();
        let covering = self.all.iter_mut().filter(|caravan| caravan.covers(partition, offset));
        let Some(caravan) = covering.max_by_key(|caravan| caravan.head) else {
            if count < self.max {
                let (partition, rear) = (partition.clone(), offset.min(chunk.first));
                self.all.push(Caravan { partition, rear, head: chunk.end, ahead: chunk.end, used_at: now });
            }
            return;
        };
        caravan.used_at = now;
        let leads = chunk.end > caravan.head;
        let ahead = if leads { read_ahead(count) } else { Some(caravan.ahead) };
        if let Some(ahead) = ahead.filter(|_| leads) {
            (caravan.rear, caravan.head, caravan.ahead) = (chunk.first - (ahead - chunk.end), chunk.end, ahead);
        }
        let (rear, head) = (caravan.rear, caravan.head);
        let merges = |other: &Caravan| (rear..head).contains(&other.head);
        let dissolves = |other: &Caravan| ahead.is_none() && other.head == head;
        self.all.retain(|other| other.partition != *partition || !(merges(other) || dissolves(other)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads the chunk of 10 offsets at `first`, in a history of 1,000. Returns whether that read ahead, by 20.
    fn read(caravans: &mut Caravans, first: i64, now: Instant) -> bool {
        let first = Offset(first);
        let chunk = Extent { first, end: first + 10, max_timestamp: 0, max_sequence: ids::Sequence(0) };
        let mut read_ahead = false;
        caravans.visit(&Path::from("p"), (first, chunk), now, |_| {
            read_ahead = true;
            (chunk.end < Offset(1000)).then_some(chunk.end + 20)
        });
        read_ahead
    }

    #[test]
    fn near_consumers_share_a_caravan_until_one_falls_behind_and_merge_when_it_catches_up() {
        let (mut caravans, now) = (Caravans::new(8), Instant::now());
        assert!(!read(&mut caravans, 0, now), "a seek reads nothing ahead");
        assert!(read(&mut caravans, 10, now));
        assert!(!read(&mut caravans, 0, now) && !read(&mut caravans, 10, now), "a follower reads nothing ahead");
        (20..100).step_by(10).for_each(|first| assert!(read(&mut caravans, first, now)));
        assert_eq!(caravans.all.len(), 1);

        read(&mut caravans, 20, now);
        assert!(read(&mut caravans, 30, now));
        assert_eq!(caravans.all.len(), 2);

        for first in (40..100).step_by(10) {
            read(&mut caravans, first, now);
        }
        assert_eq!(caravans.all.len(), 1);
    }

    #[test]
    fn a_caravan_dissolves_at_the_tail() {
        let (mut caravans, now) = (Caravans::new(8), Instant::now());
        for first in [970, 980, 990] {
            read(&mut caravans, first, now);
        }
        assert!(caravans.all.is_empty());
    }

    #[test]
    fn past_the_limit_a_consumer_reads_on_demand_until_a_caravan_is_idle() {
        let (mut caravans, now) = (Caravans::new(1), Instant::now());
        read(&mut caravans, 0, now);
        assert!(!read(&mut caravans, 500, now) && !read(&mut caravans, 510, now));
        read(&mut caravans, 520, now + IDLE_MAX);
        assert!(read(&mut caravans, 530, now + IDLE_MAX));
    }
}
