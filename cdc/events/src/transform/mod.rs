//! Views: what a filter, a sample, a choice of columns and another format make of stored changes.
//!
//! A [`Lens`] turns batches of a topic into batches of a view. These have a definition and a stamp of their own, so they
//! are rendered like any other, and another lens can take them in turn. Nothing here knows of tiers or clocks.

pub(crate) mod columns;
mod conflation;
mod fate;
mod identity;
mod lens;
mod options;
mod rewrite;
#[cfg(test)]
mod tests;

pub use conflation::Conflation;
pub use lens::{Lens, Past};
pub use options::{Form, Mask, ViewOptions};
