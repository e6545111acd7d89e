//! Routes: everything between a reader and storage.
//!
//! A [`Router`] removes what must not be stored, drops the changes that will never be records, picks each change's
//! topic and stamps the batch with its format. A [`Partitioner`] then picks its partition. Both are functions of the
//! options and the change alone, and never of how changes were batched, because offsets depend on them.

mod cache;
mod column_options;
mod course;
mod digest;
mod distinct;
mod options;
mod outbox;
mod partition;
mod pattern;
mod plan;
mod redact;
mod replaced;
mod router;
mod split;
#[cfg(test)]
mod tests;
mod treatment;
mod vanished;

pub use cache::SchemaCache;
pub use column_options::{ColumnOptions, HashAlgorithm, HashRule, HashVersion, KeyMode, LengthRule, any_matches};
pub(crate) use course::flat;
pub use options::{
    Action, Deletes, ExtraField, Flatten, JsonNulls, KeyRule, Merge, OnUpdate, Outbox, Placement, Rename, Route,
    RouteOptions, Split, TopicNames,
};
pub use partition::{Partitioner, row_keys};
pub use pattern::TopicPattern;
pub(crate) use redact::{Redaction, without_query};
pub use replaced::{Replaced, row_digests, with_replaced};
pub use router::{Router, Trial};
pub use treatment::Treatment;
pub use vanished::deletes_of;

pub use crate::format::{Error, Result};
