//! Which broker a consumer reads a partition from.
//!
//! Every broker can serve every partition. A client that acts on leader epochs must be told one leader for an epoch,
//! so it is told the true one, which then names a preferred read replica. An older client knows of neither, and is
//! told that the broker chosen for it leads.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ids::{NodeId, Offset};
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use crate::clock;
use crate::cluster::Reachable;

/// A consumer that comes back this often without its records cannot reach its replica,
const IN_VAIN_MAX: u8 = 3;
/// and is served here until this long after it was first sent for them.
const REDIRECT_INTERVAL: Duration = Duration::from_secs(60);

/// An older client that asks for its leaders twice within this time is not getting its records.
const ASKED_AGAIN: Duration = Duration::from_secs(5);

/// Connections take the brokers in turn.
pub(crate) struct RoundRobin(AtomicUsize);

impl RoundRobin {
    /// Brokers start at different turns, or the first client of each would go to the same one.
    pub fn of(node: NodeId) -> Self {
        Self(AtomicUsize::new(node.0.unsigned_abs() as usize))
    }
}

/// One connection's part in the spreading.
#[derive(Default)]
pub(crate) struct ReplicaSelector {
    turn: OnceLock<usize>,
    /// How often it has moved on from its first turn.
    moves: AtomicUsize,
    asked_at: Mutex<Option<Instant>>,
    redirects: Mutex<HashMap<(Uuid, i32), Redirect>>,
}

struct Redirect {
    at: Instant,
    offset: Offset,
    in_vain: u8,
}

impl ReplicaSelector {
    /// Notes that an older client asks for its leaders. If it has just done so, it gets others: librdkafka before 2.1
    /// stays with a dead replica for five minutes, unless it is told of a new leader.
    pub fn note_metadata_request(&self) {
        if self.asked_at.lock().replace(clock::now()).is_some_and(|last| clock::since(last) < ASKED_AGAIN) {
            self.moves.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// One of the candidates, in the client's rack if any is. It stays the same until they change or the client moves.
    pub fn choose<'a>(
        &self,
        round_robin: &RoundRobin,
        (topic, partition): (Uuid, i32),
        rack: &str,
        candidates: impl Iterator<Item = &'a Reachable>,
    ) -> Option<&'a Reachable> {
        let serving = candidates.filter(|broker| !broker.is_draining);
        let (near, far): (Vec<_>, Vec<_>) = serving.partition(|broker| broker.is_in(rack));
        let candidates = if near.is_empty() { far } else { near };
        let count = NonZeroUsize::new(candidates.len())?;
        let turn = *self.turn.get_or_init(|| round_robin.0.fetch_add(1, Ordering::Relaxed));
        let turn = turn.wrapping_add(self.moves.load(Ordering::Relaxed));
        let place = turn.wrapping_add(topic.as_fields().0 as usize).wrapping_add(partition as usize);
        candidates.get(place % count).copied()
    }

    /// Whether a client that fetches at `offset` may be sent elsewhere for this partition. If so, it counts as sent.
    ///
    /// kafka-python comes back after each answer from its replica, so coming back is not always a failure.
    pub fn claim_redirect(&self, partition: (Uuid, i32), offset: Offset, is_at_end: bool, is_to_rack: bool) -> bool {
        let (mut redirects, fresh) = (self.redirects.lock(), Redirect { at: clock::now(), offset, in_vain: 0 });
        let Some(last) = redirects.get_mut(&partition).filter(|last| clock::since(last.at) < REDIRECT_INTERVAL) else {
            redirects.insert(partition, fresh);
            return true;
        };
        if last.in_vain < IN_VAIN_MAX {
            match (offset != last.offset, is_to_rack) {
                (true, _) => *last = fresh,
                (false, true) => last.in_vain += u8::from(!is_at_end),
                // It may know nothing of replicas.
                (false, false) => last.in_vain = IN_VAIN_MAX,
            }
        }
        last.in_vain < IN_VAIN_MAX
    }
}
