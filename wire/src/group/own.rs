//! Groups whose offsets the broker's own readers keep, without being members.

use super::Groups;
use super::admin::ResetError;
use super::store::CommittedOffset;

impl Groups {
    /// Whether this broker coordinates the group, and no other can have taken it over.
    pub fn coordinates(&self, name: &str) -> bool {
        self.of(name).is_ok_and(|shard| shard.is_leased())
    }

    pub fn offset(&self, name: &str, topic: &str, partition: i32) -> Result<Option<CommittedOffset>, ResetError> {
        let shard = self.of(name).map_err(|_| ResetError::Unavailable)?;
        Ok(shard.offsets(name, |offsets| offsets.get(topic)?.get(&partition).cloned()))
    }

    /// Commits `new` if the group still has `old`, and returns whether it had. It is durable soon after.
    pub fn swap_offset(
        &self,
        name: &str,
        place: (&str, i32),
        old: Option<&CommittedOffset>,
        new: CommittedOffset,
    ) -> bool {
        let Ok(shard) = self.of(name) else { return false };
        shard.update(name, |mut update| {
            let is_unchanged = update.entry.offset(place.0, place.1) == old;
            if is_unchanged && old != Some(&new) {
                update.entry.idle_since_ms = None;
                update.set_offset(place.0, place.1, new);
            }
            is_unchanged
        })
    }

    /// Waits until the group's offsets are durable.
    pub async fn saved(&self, name: &str) -> Result<(), ResetError> {
        let shard = self.of(name).map_err(|_| ResetError::Unavailable)?;
        shard.saved().await.map_err(|_| ResetError::Unavailable)
    }
}
