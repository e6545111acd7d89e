//! Batches to batches and bytes: what becomes of changes between a reader and a consumer.
//!
//! `transform` (views) uses `filter` and `route`, and all three use `format` and `document`. Nothing here names a database: what
//! differs between them comes from a [`format::dialect::Dialect`].

pub mod comparison;
pub mod document;
mod error;
pub mod filter;
pub mod format;
pub mod route;
#[cfg(test)]
mod tests;
pub mod transform;

pub use error::{Error, Result};
