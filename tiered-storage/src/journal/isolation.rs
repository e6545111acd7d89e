//! Reading a partition whose rows may be in transactions.
//!
//! An aborted transaction is forgotten when its rows are dropped, which raises the revision or the start. So what the index
//! says of rows that were read before holds only if neither has passed them.

use ids::Offset;

use super::{Partition, Read};
use crate::Result;

impl Partition {
    /// The same partition with the rows of open and aborted transactions, and with their markers.
    pub fn uncommitted(&self) -> Self {
        Self { hides_transactions: false, ..self.clone() }
    }

    pub fn has_transactions(&self) -> bool {
        self.shared.has_transactions
    }

    /// No served row before this offset is in an open transaction.
    pub fn stable_end(&self) -> Offset {
        let served_end = self.live.served_end();
        if !self.has_transactions() {
            return served_end;
        }
        // A follower gets rows just before their commit, so only the index can tell.
        let stable_end = self.shared.index.read().partitions.get(&self.live.id).map(|history| history.stable_end());
        stable_end.unwrap_or(Offset::ZERO).max(self.start_offset()).min(served_end)
    }

    /// Waits until the stable end is greater than `offset`, which the served end is already.
    pub async fn stable_past(&self, offset: Offset) {
        let mut commits = self.shared.commits.subscribe();
        while self.stable_end() <= offset && commits.changed().await.is_ok() {}
    }

    /// The first offset of the aborted transaction that holds a producer's row, if one does.
    pub fn aborted_from(&self, producer: i64, offset: Offset) -> Option<Offset> {
        self.shared.index.read().partitions.get(&self.live.id)?.transactions.aborted_from(producer, offset)
    }

    pub(super) async fn read_committed(&self, offset: Offset) -> Result<Read> {
        let all = self.uncommitted();
        let end = self.stable_end();
        let mut next = offset;
        loop {
            if (end..=all.served_end()).contains(&next) {
                return Ok(if offset < end { Read::Gap { end } } else { Read::AtEnd });
            }
            let revision = self.revision();
            let block = match all.read_any(next).await? {
                Read::Block(block) => block.within(next, end),
                Read::Gap { .. } => None,
                other => return Ok(other),
            };
            let Some(block) = block else { return Ok(if offset < end { Read::Gap { end } } else { Read::AtEnd }) };
            let after = block.last_offset() + 1;
            let committed = match self.shared.index.read().partitions.get(&self.live.id) {
                Some(history) => history.transactions.committed_rows(block)?,
                None => return Ok(Read::OutOfRange),
            };
            if self.revision() == revision && next >= self.start_offset() {
                if committed.batch.num_rows() > 0 {
                    return Ok(Read::Block(committed));
                }
                next = after;
            }
        }
    }
}
