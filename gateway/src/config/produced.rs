//! `produced_topics`: the topics that clients create.

use schemars::JsonSchema;
use serde::Deserialize;
use wire::TopicDefaults;

use super::error::{ConfigError, Under};
use super::quantity;
use super::topics::MAX_PARTITIONS;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ProducedKeys {
    /// Whether a producer creates a topic by using it. Default: true.
    auto_create: Option<bool>,
    /// Default: 1.
    #[schemars(range(min = 1, max = MAX_PARTITIONS))]
    partitions: Option<u32>,
}

impl ProducedKeys {
    pub fn build(self) -> Result<TopicDefaults, ConfigError> {
        Ok(TopicDefaults {
            auto_create: self.auto_create.unwrap_or(true),
            partitions: quantity::number(self.partitions, 1..=MAX_PARTITIONS).under("partitions")?.unwrap_or(1),
        })
    }
}
