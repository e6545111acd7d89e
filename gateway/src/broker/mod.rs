//! The Kafka broker: joins `wire` to the journals that hold the changes and to the formats that render them.

mod cache;
mod claims;
mod consumer_records;
mod group_records;
mod groups;
mod owners;
mod partition;
mod produced;
mod render;
mod renderings;
mod served;
#[cfg(test)]
mod tests;
mod topics;

pub use self::claims::Claim;
pub use self::groups::GroupShards;
pub use self::owners::{ClaimError, Owner, Owners};
pub use self::produced::{ChangeTopic, ForgetTopic, Produced};
pub use self::render::Renderers;
pub use self::served::Served;
pub use self::topics::Topics;
