//! What all sources share. It knows no database: each is a crate that implements [`Connector`].
//!
//! | Module | Job |
//! |---|---|
//! | `connector` | The traits that a database implements, and the same without their types, for the gateway |
//! | `options` | The keys that all sources have, and the URL of a server with a login |
//! | [`tls`] | Checks a server's certificate as the databases' own clients do |
//! | [`file_guard`] | The local files that no source may publish |
//! | `supervisor` | Keeps a [`Reader`] running: retries, stops and commands |
//! | `buffer` | Gathers a reader's changes and state, and emits them together to an [`Output`] |
//! | `output` | What the gateway implements on a journal |
//! | [`snapshot`] | Merges the rows of tables into the stream of their changes |
//! | `row_store` | Keeps the rows that a change needs and the log leaves out, on a [`disk_map`] |
//! | `repair` | The tables that wait to be compared with their topics, and what audits have found |
//! | `lineage` | Keeps hidden columns hidden through renames and copies |
//! | `state` | What is stored beside a reader's checkpoint |
//! | `status` | What a source tells its operator |

mod backoff;
mod buffer;
mod command;
mod connector;
pub mod disk_map;
mod error;
pub mod file_guard;
mod lineage;
mod memory;
mod options;
mod output;
mod repair;
mod row_store;
mod session;
pub mod snapshot;
mod state;
mod status;
mod supervisor;
#[cfg(test)]
mod tests;
pub mod tls;

// The scripted connector is written as another crate would write it.
#[cfg(test)]
extern crate self as capture;

pub use backoff::Backoff;
pub use buffer::{BuilderId, ChangeBuffer, TransactionMetadata};
pub use command::{BackfillControl, Command, END_POSITION, Request, Restart, not_drained};
pub use connector::{
    AnyOptions, Connector, ConnectorKind, EventPlace, EventSyntax, KeyError, NoOptions, OptionGroup, Options, Reader,
    SessionEnd, SourceFields, StateReader, StoredChange, Survey, Teardown, TornDown,
};
pub use error::{Finding, Problem, Severity, SourceError, shell_word};
pub use lineage::{Format1Table, Lineage, Traced};
pub use memory::{MemoryPool, MemoryShare};
pub use options::{
    DatabaseUrl, Host, Operation, ReadOptions, RecordOptions, Selection, SignalOptions, SnapshotFilter, SnapshotMode,
    SnapshotOptions, SourceOptions, TLS_REMEDY, TlsMode, TlsOptions, UrlParameter, duration,
};
pub use output::{
    Appender, CaptureStep, CommitWatch, Comparisons, LogBatches, Output, Recovery, RowLogs, TopicQueries,
};
pub use repair::{
    Absent, AuditOptions, AuditOutcome, AuditReport, AuditSummary, Cause, Comparison, Difference, DifferenceKind,
    Differences, EXAMPLES_MAX, Extra, HeldDeletes, RepairDeletes, RepairKind, RepairOptions, RepairStatus, TopicForm,
    Truncation,
};
pub use row_store::{LINKED_PER_LOOK_UP, LogId, RowKey, RowPlan, RowStore, StoredRow, Wanted, logged_entries};
pub use session::{HeartbeatTimer, LogPosition, Session};
pub use state::{
    CaptureState, Frontier, Intervention, LookupError, PositionIndex, PositionSyntax, Reading, StoredCommands, decode,
    digest, put,
};
pub use status::{
    FailingSnapshot, IdleSlot, LogRetention, SharedStatus, SnapshotProgress, SourceState, SourceStatus, now_us,
};
pub use supervisor::{AttachedSource, SourceHandle, Supervisor};
