//! Views: what a filter, a sample, a choice of columns and another format make of stored changes.
//!
//! A [`CompiledView`] turns batches of a topic into batches of a view. These have a definition and a spec of their own,
//! so they are rendered like any other, and another view can take them in turn. Nothing here knows of tiers or clocks.

mod columns;
mod conflation;
mod fields;
mod keys;
mod options;
mod outcome;
mod rewrite;
#[cfg(test)]
mod tests;
mod view;

pub use conflation::Conflation;
pub use options::{Form, Mask, Shard, ViewOptions};
pub use view::{CompiledView, Preceding};
