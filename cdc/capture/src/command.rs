//! What an operator can ask of a running source.

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::{SnapshotMode, SourceOptions};

/// The position that stands for the end of the log.
pub const END_POSITION: &str = "end";

#[derive(Clone, Debug)]
pub enum Command {
    /// Backfills one table, or all, while streaming. It also takes a table that was set aside back in. With
    /// `deletes`, keys that the topic has and the table lacks are deleted.
    Snapshot {
        table: Option<String>,
        condition: Option<String>,
        deletes: bool,
    },
    /// Acts on the backfills that were asked for.
    Backfills(BackfillControl),
    /// A message of the topic of signals. One that was taken before is passed over.
    Signal {
        partition: String,
        offset: i64,
        message: String,
    },
    /// Starts to compare one table, or all, with its topic. With `repair`, the differences are emitted.
    Audit {
        table: Option<String>,
        repair: bool,
    },
    /// Agrees to the deletes that are held back for one table, or for all, or declines them.
    HeldDeletes {
        table: Option<String>,
        agrees: bool,
    },
    /// Starts again from a new snapshot, at later offsets.
    Resnapshot,
    /// Goes on from a position of the configured server, keeping the offsets.
    Rebind {
        position: String,
    },
    /// Leaves out the rows of one transaction.
    Skip {
        position: String,
    },
    /// Leaves out a table until it is backfilled.
    SetAside {
        table: String,
    },
    /// Gives up replaying to the horizon.
    Jump,
    Retry,
}

#[derive(Clone, Debug)]
pub enum BackfillControl {
    /// Those of one table, or all.
    Stop(Option<String>),
    Pause,
    Resume,
}

impl Command {
    /// Whether it is carried out while the log is read, and not between connections.
    pub(crate) fn needs_connection(&self) -> bool {
        matches!(
            self,
            Self::Snapshot { .. }
                | Self::Backfills(_)
                | Self::Signal { .. }
                | Self::Audit { .. }
                | Self::HeldDeletes { .. }
        )
    }
}

/// A command, and where to say what was done or why not.
pub struct Request {
    pub command: Command,
    pub reply: oneshot::Sender<Result<String, String>>,
}

impl Request {
    pub fn answer(self, outcome: Result<String, String>) {
        // The operator may have stopped waiting.
        let _ = self.reply.send(outcome);
    }
}

/// A command to leave the checkpoint, kept until the source has carried it out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Restart {
    Resnapshot,
    At(String),
}

impl Restart {
    /// For a source with no checkpoint to go on from: the position that it was given, and whether it takes a snapshot.
    pub fn beginning<'a>(restart: Option<&'a Self>, options: &'a SourceOptions) -> (Option<&'a str>, bool) {
        match (restart, &options.reading.start) {
            (Some(Self::Resnapshot), _) => (None, true),
            (Some(Self::At(position)), _) | (None, Some(position)) => {
                (Some(position.as_str()).filter(|p| *p != END_POSITION), false)
            }
            (None, None) => (None, !matches!(options.reading.snapshot, SnapshotMode::Never | SnapshotMode::WholeLog)),
        }
    }
}

/// Why a rebind is refused.
pub fn not_drained(transaction: impl std::fmt::Display) -> String {
    format!(
        "the source is not drained: it stands inside the transaction {transaction}. Let it finish on the old server, or \
         run `logweir source resnapshot`"
    )
}
