//! Transactions, as their coordinator and their participants agree on them.
//!
//! A participant is a journal of produced topics, or a shard of groups. It stores that a transaction is open together with
//! the transaction's records or offsets. The coordinator stores only each decision, so a transaction waits for two commits.
//!
//! The invariant: all participants give a transaction the same outcome. It holds by these rules:
//!
//! | Rule | Kept in |
//! |---|---|
//! | The transactions of an id are numbered, and each write needs a [`Ticket`] for the one after the last [`Verdict`] | `producer` |
//! | No ticket and no verdict leaves the coordinator before that verdict is durable, nor while it may have a successor | `calls` |
//! | A transaction is decided only once all participants have stored the outcome of the one before | `producer` |
//! | A coordinator that has been restarted counts everyone as a participant | `producer` |
//!
//! So an open transaction that is older than the last verdict holds only writes that came after its end, and is aborted.
//! Participants ask about theirs every second, so none is left open by a lost message or a restart.

mod producer;

use std::cmp::Ordering;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

pub use self::producer::SavedProducer;
pub(crate) use self::producer::{Enlistment, STATE_NAMES, TransactionalProducer};

/// The field names of the types here are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerIdentity {
    pub id: i64,
    pub epoch: i16,
}

impl ProducerIdentity {
    /// In a refusal.
    pub(crate) const NONE: Self = Self { id: -1, epoch: -1 };
}

/// The outcome of a transactional id's last transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub number: u64,
    pub is_commit: bool,
}

impl Verdict {
    /// Whether an open transaction of the same id commits. `None` while it goes on.
    pub fn commits(self, open: &Transaction) -> Option<bool> {
        match open.number.cmp(&self.number) {
            Ordering::Less => Some(false),
            Ordering::Equal => Some(self.is_commit),
            Ordering::Greater => None,
        }
    }
}

/// What a participant stores of an open transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    pub transactional_id: Arc<str>,
    pub number: u64,
    pub producer: ProducerIdentity,
    pub started_ms: i64,
}

/// The coordinator's leave to write in a transaction. A participant first applies `last` to what it has open.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub transaction: Transaction,
    pub last: Verdict,
}

impl Ticket {
    /// Refuses a write that was overtaken by one of a later transaction.
    pub fn check_against(&self, open: Option<&Transaction>) -> Result<(), ResponseError> {
        let is_overtaken = open.is_some_and(|open| open.number != self.transaction.number);
        if is_overtaken { Err(ResponseError::InvalidTxnState) } else { Ok(()) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Participant {
    /// By its [journal](crate::Partition::journal).
    Topics(String),
    /// By its shard.
    Groups(usize),
}
