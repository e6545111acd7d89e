//! What all sources share: their options, errors and status, the loop that keeps them running, and their interface
//! to the gateway.

mod backlog;
mod backoff;
mod capturing;
mod command;
mod error;
mod feed;
mod ledger;
mod lineage;
mod memory;
#[path = "../../mysql/src/lib.rs"]
pub mod mysql;
mod options;
mod output;
mod positions;
#[path = "../../postgres/src/lib.rs"]
pub mod postgres;
mod reader;
mod sink;
mod snapshot;
mod state;
mod status;
mod stop;
mod supervisor;
mod survey;
mod tally;
mod url;

pub(crate) use capturing::{Capturing, End, Here, Pulse};
pub use command::Command;
pub(crate) use command::{END_POSITION, Request, Restart, not_drained};
pub use error::{Finding, Problem, Severity, SourceError};
pub(crate) use error::{TLS_REMEDY, shell_word};
pub(crate) use feed::Feed;
pub(crate) use ledger::Orders;
pub use lineage::{Lineage, Traced};
pub use memory::{MemoryPool, MemoryShare};
pub use options::{
    Operation, Selection, SnapshotFilter, SnapshotMode, SnapshotOptions, SourceOptions, TlsMode, TlsOptions,
};
pub(crate) use output::Slot;
pub use positions::{LookupError, PositionIndex};
pub use reader::{check, check_standing, check_start};
pub use sink::{Emission, Sink};
pub(crate) use state::{decode, digest, put};
pub use status::{IdleSlot, SnapshotProgress, SourceState, SourceStatus};
pub(crate) use status::{Shared, now_us};
pub use supervisor::{Attached, Source, SourceHandle};
pub use survey::{Survey, survey};
pub(crate) use tally::Tally;

pub use self::backoff::Backoff;
pub use self::url::{DatabaseUrl, Host, Secret};
pub use crate::snapshot::holds_values;
