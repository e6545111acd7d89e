//! A share consumer's session, which lists the partitions that it fetches. It lasts no longer than its connection.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use crate::group::Taker;
use crate::random;

pub(crate) const OPEN: i32 = 0;
pub(crate) const CLOSE: i32 = -1;
const PARTITIONS_MAX: usize = 50_000;

pub(crate) struct ShareSession {
    pub taker: Taker,
    pub partitions: BTreeSet<(Uuid, i32)>,
    next_epoch: i32,
}

impl ShareSession {
    /// Takes a request's turn in the connection's session. A session that is opened again keeps what its member holds.
    pub fn enter<'a>(
        slot: &'a mut Option<Self>,
        group: &str,
        member: &str,
        epoch: i32,
    ) -> Result<&'a mut Self, ResponseError> {
        let is_theirs = |session: &Self| *session.taker.group == *group && *session.taker.member == *member;
        if epoch == OPEN {
            let new =
                || Taker { group: group.into(), member: member.into(), session: u64::from_le_bytes(random::bytes()) };
            let taker = slot.take().filter(is_theirs).map_or_else(new, |earlier| earlier.taker);
            return Ok(slot.insert(Self { taker, partitions: BTreeSet::new(), next_epoch: 1 }));
        }
        let session = slot.as_mut().filter(|session| is_theirs(session)).ok_or(ResponseError::ShareSessionNotFound)?;
        if epoch != CLOSE && epoch != session.next_epoch {
            return Err(ResponseError::InvalidShareSessionEpoch);
        }
        session.next_epoch = epoch.checked_add(1).unwrap_or(1);
        Ok(session)
    }

    pub fn add(&mut self, partitions: impl Iterator<Item = (Uuid, i32)>) -> Result<(), ResponseError> {
        self.partitions.extend(partitions);
        if self.partitions.len() > PARTITIONS_MAX {
            self.partitions.clear();
            return Err(ResponseError::InvalidRequest);
        }
        Ok(())
    }
}
