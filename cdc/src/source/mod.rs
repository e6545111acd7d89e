//! What all sources share: their options, errors and status, the loop that keeps them running, and their interface
//! to the gateway.

mod backlog;
mod capturing;
mod command;
mod error;
mod feed;
mod ledger;
mod lineage;
mod options;
mod output;
mod pattern;
mod positions;
mod reader;
mod sink;
mod state;
mod status;
mod stop;
mod supervisor;
mod survey;
mod tally;
mod url;

pub use self::url::{DatabaseUrl, Host, Secret};
pub use crate::snapshot::holds_values;
pub use command::Command;
pub use error::{Finding, Problem, Severity, SourceError};
pub use lineage::{Lineage, Traced};
pub use options::{
    KeyRule, Operation, Selection, SnapshotFilter, SnapshotMode, SnapshotOptions, SourceOptions, TlsMode, TlsOptions,
};
pub use pattern::Pattern;
pub use positions::{LookupError, PositionIndex};
pub use reader::{check, check_standing, check_start};
pub use sink::{Emission, Sink};
pub use state::{State, StateChanges};
pub use status::{IdleSlot, SnapshotProgress, SourceState, SourceStatus};
pub use supervisor::{Attached, Source, SourceHandle};
pub use survey::{Survey, survey};

pub(crate) use capturing::{Capturing, End, Here, Pulse};
pub(crate) use command::{END_POSITION, Request, Restart, not_drained};
pub(crate) use error::{TLS_REMEDY, shell_word};
pub(crate) use feed::Feed;
pub(crate) use ledger::Orders;
pub(crate) use output::Slot;
pub(crate) use state::{decode, digest, entries, put};
pub(crate) use status::{Shared, now_us};
pub(crate) use tally::Tally;
