//! What outlasts one fetch: its session, the broker that a consumer is sent to, and the throttle on replays of history.

pub(crate) mod replay_throttle;
pub(crate) mod replica_selector;
pub(crate) mod sessions;
pub(crate) mod share_session;
