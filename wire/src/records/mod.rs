//! Records as they are on the wire: batches, the older message sets, and their compression.

pub(crate) mod batch;
pub(crate) mod codec;
pub(crate) mod message_set;
mod part;
pub(crate) mod reader;
