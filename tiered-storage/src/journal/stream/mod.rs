//! The stream from a journal's leader to one follower.
//!
//! The leader sends its commits and the rows that it has released, in the order of their tickets. It reads them from
//! its own tail, so it keeps nothing for a follower and never waits for one: a follower that falls behind the tail is
//! sent to the bucket. The follower sends numbered questions. An answer follows everything that the leader had when the
//! question arrived, and says whether its ends were then the true ends.

mod message;
mod probe;
mod receive;
mod rows;
mod send;

use std::time::Duration;

pub(super) use self::probe::LeaderProbe;
pub(super) use self::receive::receive;
pub(super) use self::send::{Followers, send};

/// How long after a question its answer vouches for the follower.
const ANSWER_LIFETIME: Duration = Duration::from_secs(2);
