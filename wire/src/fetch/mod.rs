//! What outlasts one fetch: its session, the broker that a consumer is sent to, and the tail's precedence over history.

pub(crate) mod precedence;
pub(crate) mod sessions;
pub(crate) mod spread;
