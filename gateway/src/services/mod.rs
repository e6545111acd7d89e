//! What a journal's leader runs: one [`Service`](crate::cluster::Service) for each kind of journal. The schema registry's
//! is in `registry`, since views need it.

pub mod groups;
pub mod produced;
mod shards;
pub mod sinks;
pub mod source;
