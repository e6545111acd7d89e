//! Batches to batches and bytes: what becomes of changes between a reader and a consumer.

pub mod filter;
pub mod format;
pub mod route;
pub mod transform;
