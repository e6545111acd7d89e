//! Routes: everything between a reader and storage.

mod options;
mod pattern;

pub use options::{
    Action, ColumnOptions, Deletes, ExtraField, Flatten, HashAlgorithm, HashRule, HashVersion, JsonNulls, LengthRule,
    Merge, OnUpdate, Outbox, Placement, Rename, Route, RouteOptions, TopicNames,
};
pub use pattern::TopicPattern;
