//! Routes: everything between a reader and storage.
//!
//! A [`Router`] removes what must not be stored, drops the changes that will never be records, picks each change's
//! topic and writes the format into the batch's schema. A [`Partitioner`] then picks its partition. Both are functions of the
//! options and the change alone, and never of how changes were batched, because offsets depend on them.

mod cache;
mod chain;
mod column_options;
mod column_transform;
mod columns;
mod deletes;
mod digest;
mod distinct;
mod document_transform;
mod documents;
mod edited;
mod equality;
mod field_rules;
mod options;
mod outbox;
mod partition;
mod pattern;
mod plain;
mod plan;
mod redact;
mod replaced;
mod router;
mod split;
#[cfg(test)]
mod tests;

pub use cache::SchemaCache;
pub(crate) use chain::{flat, flat_for};
pub use column_options::{ColumnOptions, HashAlgorithm, HashRule, HashVersion, KeyMode, LengthRule, any_matches};
pub use column_transform::ColumnTransform;
pub use deletes::deletes_of;
pub(crate) use document_transform::DocumentTransform;
pub use equality::{differing_columns, digests_under};
pub use field_rules::{FieldPlace, FieldRules};
pub(crate) use field_rules::{Hiding, Verdict};
pub use options::{
    Action, ExtraField, Flatten, KeyRule, Merge, OnUpdate, Outbox, Placement, Rename, Route, RouteOptions, Split,
    TopicNames,
};
pub use partition::{Partitioner, compaction_keys, key_text, row_keys};
pub use pattern::TopicPattern;
pub(crate) use redact::{Redaction, without_source_fields};
pub use replaced::{Replaced, row_digests, with_replaced};
pub use router::{DryRun, Router, StoredForm, conceal};
