//! Offsets that are copied from another deployment. Their metadata marks them, so that they are not copied back.

use ids::{Epoch, Offset};
use uuid::Uuid;

use super::store::CommittedOffset;
use super::{Groups, ResetError};

/// A group, as far as copying its offsets goes.
#[derive(Default)]
pub struct Standing {
    pub is_share: bool,
    pub has_members: bool,
    /// Since its last member left, or its last commit.
    pub idle_ms: u64,
    pub offsets: Vec<StandingOffset>,
}

pub struct StandingOffset {
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
    pub is_copy: bool,
}

impl CommittedOffset {
    /// The mark has the offset, since some clients keep the metadata that they find.
    pub(super) fn copy_of(offset: Offset) -> Self {
        Self { offset, leader_epoch: Epoch::UNKNOWN, metadata: format!("logweir.sync {offset}") }
    }

    pub(super) fn is_copy(&self) -> bool {
        self.metadata == Self::copy_of(self.offset).metadata
    }
}

impl Groups {
    /// `None` for a group that does not exist.
    pub fn standing(&self, name: &str) -> Result<Option<Standing>, ResetError> {
        let shard = self.of(name).map_err(|_| ResetError::Unavailable)?;
        let groups = shard.groups.lock();
        let Some(entry) = groups.by_id.get(name) else { return Ok(None) };
        let committed = entry.offsets.iter().flat_map(|(topic, partitions)| {
            partitions.iter().map(move |(partition, it)| (topic, *partition, it.offset, it.is_copy()))
        });
        let starts = entry.share.iter().flat_map(|group| group.starts());
        let all = committed.chain(starts.map(|((topic, partition), start, _)| (topic, *partition, start, false)));
        let offsets = all.map(|(topic, partition, offset, is_copy)| StandingOffset {
            topic: topic.clone(),
            partition,
            offset,
            is_copy,
        });
        Ok(Some(Standing {
            is_share: entry.share.is_some(),
            has_members: entry.has_members(),
            idle_ms: entry
                .idle_since_ms
                .map_or(0, |since| shard.clock.unix_ms().saturating_sub(since).try_into().unwrap_or(0)),
            offsets: offsets.collect(),
        }))
    }

    /// As [`Self::reset`].
    pub async fn store_copies(
        &self,
        name: &str,
        is_share: bool,
        offsets: &[(&str, Uuid, i32, Offset)],
    ) -> Result<(), ResetError> {
        self.store_offsets(name, is_share, offsets, CommittedOffset::copy_of).await
    }
}
