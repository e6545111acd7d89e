//! What the types of options need to describe themselves in the JSON Schema of the configuration.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::de::value::StrDeserializer;

/// For `#[schemars(with = ...)]` on a duration that is written as `1h 30m`.
pub struct Duration;

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let (pattern, examples) = (r"^\s*([0-9.]+\s*[A-Za-zµ]+\s*)+$", ["500ms", "30s", "1h 30m", "7d"]);
        json_schema!({"anyOf": [{"type": "string", "pattern": pattern, "examples": examples}, {"const": 0}]})
    }
}

/// For `#[schemars(with = ...)]` on a number of bytes that may be written as `64MiB`.
pub struct Size;

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let with_unit = json_schema!({
            "type": "string",
            "pattern": r"^\s*[0-9.]+\s*[A-Za-z]*\s*$",
            "examples": ["64MiB", "10GB"],
        });
        json_schema!({"anyOf": [with_unit, {"type": "integer", "minimum": 0}]})
    }
}

/// For `#[schemars(transform = with_aliases::<Self>)]` on an enum of words: the derive leaves out serde's aliases.
pub fn with_aliases<T: DeserializeOwned>(schema: &mut Schema) {
    if let Err(Choices(words)) = T::deserialize(StrDeserializer::new("")) {
        *schema = json_schema!({"type": "string", "enum": words});
    }
}

/// The words that an enum takes, as it lists them when it refuses another.
#[derive(Debug)]
struct Choices(&'static [&'static str]);

impl serde::de::Error for Choices {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self(&[])
    }

    fn unknown_variant(_: &str, words: &'static [&'static str]) -> Self {
        Self(words)
    }
}

impl std::error::Error for Choices {}

impl fmt::Display for Choices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expected one of {}", self.0.join(", "))
    }
}
