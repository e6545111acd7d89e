//! What an operator can ask of a running source.

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

#[derive(Clone, Debug)]
pub enum Command {
    /// Backfills one table, or all, while streaming. It also takes a table that was set aside back in. With
    /// `deletes`, keys that the topic has and the table lacks are deleted.
    Snapshot {
        table: Option<String>,
        condition: Option<String>,
        deletes: bool,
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

/// A command, and where to say what was done or why not.
pub(crate) struct Request {
    pub command: Command,
    pub reply: oneshot::Sender<Result<String, String>>,
}

impl Request {
    pub fn answer(self, outcome: Result<String, String>) {
        // The operator may have stopped waiting.
        let _ = self.reply.send(outcome);
    }
}

/// An order to leave the checkpoint, kept until the source has carried it out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Restart {
    Resnapshot,
    At(String),
}
