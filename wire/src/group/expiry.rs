//! Drops the offsets of idle groups: those that are of no use any more, and any when newer ones need the room.

use std::time::Duration;

use ids::Offset;
use tracing::{info, warn};

use super::{Coordinator, Groups};

impl Groups {
    /// Of the groups that have been idle for `max_idle`, drops the offsets for which `is_void` holds. It is given each
    /// one's topic and partition. A group whose name starts with `kept` is left alone.
    pub fn expire_offsets(&self, max_idle: Duration, kept: &str, mut is_void: impl FnMut(&str, i32, Offset) -> bool) {
        self.open_shards().iter().for_each(|shard| shard.expire_offsets(max_idle, kept, &mut is_void));
    }
}

impl Coordinator {
    fn expire_offsets(&self, max_idle: Duration, kept: &str, mut is_void: impl FnMut(&str, i32, Offset) -> bool) {
        let latest_ms = self.clock.unix_ms().saturating_sub(max_idle.as_millis().try_into().unwrap_or(i64::MAX));
        let old: Vec<_> =
            self.groups.lock().idle.iter().take_while(|(since, _)| *since <= latest_ms).cloned().collect();
        for (since_ms, id) in old.into_iter().filter(|(_, id)| !id.starts_with(kept)) {
            self.update(&id, |mut update| {
                if update.entry.idle_since_ms == Some(since_ms)
                    && let count @ 1.. = update.delete_offsets_if(&mut is_void)
                {
                    info!(group = ?id, "expired {count} offsets of an idle group, whose records are gone");
                }
            });
        }
    }

    /// Call after the group `grown` has gained offsets.
    pub(super) fn make_room(&self, grown: &str) {
        loop {
            let Some(id) = self.groups.lock().next_to_give_way(grown) else { return };
            self.update(&id, |mut update| {
                if let Some(since_ms) = update.entry.idle_since_ms {
                    let idle_seconds = self.clock.unix_ms().saturating_sub(since_ms) / 1000;
                    let count = update.delete_offsets_if(|_, _, _| true);
                    warn!(group = ?id, idle_seconds, "dropped the {count} offsets of the longest idle group, for room");
                }
            });
        }
    }
}
