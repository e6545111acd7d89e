//! Groups as an operator sees and resets them, apart from Kafka's protocol.

use kafka_protocol::ResponseError;

use super::Groups;
use super::entry::Entry;
use super::messages::Caller;
use super::store::CommittedOffset;

const NO_EPOCH: i32 = -1;

pub struct GroupOverview {
    pub name: String,
    /// In Kafka's words.
    pub state: &'static str,
    pub members: usize,
    /// Each topic, with the committed offsets of its partitions.
    pub offsets: Vec<(String, Vec<(i32, i64)>)>,
}

impl GroupOverview {
    pub(super) fn of(name: &str, entry: &Entry) -> Self {
        let offsets = entry.offsets.iter().map(|(topic, partitions)| {
            (topic.clone(), partitions.iter().map(|(number, committed)| (*number, committed.offset)).collect())
        });
        let members = entry.consumers.as_ref().map_or(entry.group.members.len(), |group| group.state.members.len());
        Self { name: name.to_owned(), state: entry.summary().state, members, offsets: offsets.collect() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ResetRefusal {
    #[error("it has members, which would overwrite the new offsets; stop its consumers first")]
    Active,
    #[error("groups hold all the memory that they may; delete some")]
    Full,
    #[error("its offsets cannot be stored now; try again")]
    Unavailable,
}

impl Groups {
    /// The groups that this broker coordinates, in the order of their names.
    pub fn overviews(&self) -> Vec<GroupOverview> {
        let mut all = Vec::new();
        for shard in self.open_shards() {
            let mut names = Vec::new();
            shard.list(|name, _| names.push(name.to_owned()));
            // One at a time, so that no heartbeat waits for all to be copied.
            all.extend(names.iter().filter_map(|name| shard.overview(name)));
        }
        all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        all
    }

    pub fn overview(&self, name: &str) -> Option<GroupOverview> {
        self.of(name).ok()?.overview(name)
    }

    /// Commits all of these offsets, each with its topic and partition, or none. It returns once they are durable.
    pub async fn reset(&self, name: &str, offsets: &[(&str, i32, i64)]) -> Result<(), ResetRefusal> {
        let committed = |offset| CommittedOffset { offset, leader_epoch: NO_EPOCH, metadata: String::new() };
        let offsets = offsets.iter().map(|&(topic, partition, offset)| ((topic, partition), committed(offset)));
        let shard = self.of(name).map_err(|_| ResetRefusal::Unavailable)?;
        // A group takes a commit from nobody in particular only while it has no members.
        match shard.commit(name, Caller::new("", None, NO_EPOCH), offsets.collect(), Vec::new()).await {
            Ok(()) => Ok(()),
            Err(ResponseError::InvalidCommitOffsetSize) => Err(ResetRefusal::Full),
            Err(error) if error.is_retriable() => Err(ResetRefusal::Unavailable),
            Err(_) => Err(ResetRefusal::Active),
        }
    }
}
