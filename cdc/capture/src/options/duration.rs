//! Reads a key such as `10s` or `1h 30m`, for `#[serde(deserialize_with)]`.

use std::time::Duration;

use humantime_serde::re::humantime::parse_duration;
use serde::de::{Deserialize, Deserializer, Error};

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse(&String::deserialize(deserializer)?)
}

pub fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    Option::<String>::deserialize(deserializer)?.as_deref().map(parse).transpose()
}

fn parse<E: Error>(text: &str) -> Result<Duration, E> {
    parse_duration(text.trim()).map_err(|_| E::custom("expected a duration with its unit, such as 500ms, 30s or 10m"))
}
