//! What all sources share: their options, errors, status and interface to the gateway.

mod options;
mod pattern;
mod url;

pub use self::url::{DatabaseUrl, Host, Secret};
pub use options::{
    KeyRule, Operation, Selection, SnapshotFilter, SnapshotMode, SnapshotOptions, SourceOptions, TlsMode, TlsOptions,
};
pub use pattern::Pattern;
