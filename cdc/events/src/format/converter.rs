//! The converters, and the options that only some of them have.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a key or a value becomes bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Converter {
    /// `JsonConverter` with `schemas.enable=false`.
    #[default]
    Json,
    /// `JsonConverter` with `schemas.enable=true`, which is Connect's default.
    ConnectJson,
    /// Confluent's `AvroConverter`.
    Avro,
    /// Confluent's `ProtobufConverter`.
    Protobuf,
    /// Confluent's `JsonSchemaConverter`.
    JsonSchema,
    /// `StringConverter`.
    String,
    /// `ByteArrayConverter` and Debezium's `BinaryDataConverter`.
    Bytes,
}

impl Converter {
    /// Whether its records name a schema in the registry.
    pub fn is_registered(self) -> bool {
        matches!(self, Self::Avro | Self::Protobuf | Self::JsonSchema)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AvroFraming {
    /// A zero byte and four more, as also from Apicurio's converter 3, or with `as-confluent`.
    #[default]
    Confluent,
    /// A zero byte and eight more, as from Apicurio's converter 2 without headers.
    Apicurio,
    /// In the headers `apicurio.key.globalId` and `apicurio.value.globalId`.
    ApicurioHeaders,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SchemaIdPlace {
    /// The id, before the data.
    #[default]
    Prefix,
    /// The GUID, in the header `__key_schema_id` or `__value_schema_id`.
    Header,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ProtobufNulls {
    /// As `optional`, and a list, a map or an item that may be null is inside a message.
    #[default]
    Exact,
    /// `optional.for.nullables=true`. A null list or map is empty, and a null item is zero.
    Optional,
    /// `wrapper.for.nullables=true`. A null list or map is empty, and a null item is zero.
    Wrappers,
    /// A null is zero, or empty.
    Zero,
}
