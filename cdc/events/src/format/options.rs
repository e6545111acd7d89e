//! What a user can say about a format. The defaults lose nothing; each comment gives Debezium's where it differs.

use std::fmt;

use change::{Engine, Pattern};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use super::converter::{AvroFraming, Converter, ProtobufNulls, SchemaIdPlace};

/// The most `money_digits`. With more, an amount would not fit 128 bits.
pub const MONEY_MAX_DIGITS: u8 = 18;

/// In YAML, a [`Converter`]'s name or a map of these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, deny_unknown_fields)]
#[schemars(rename = "FormatOptions", transform = word_or_map)]
pub struct FormatOptions {
    /// The converter of values. Default: json. Connect: `value.converter`, with its `schemas.enable`.
    #[serde(rename = "type")]
    pub value: Converter,
    /// The converter of keys. Default: as `type`. Connect: `key.converter`, with its `schemas.enable`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Converter>,
    /// What `bytes` uses for data that is not bytes. Debezium: `delegate.converter.type` of `BinaryDataConverter`.
    #[serde(skip_serializing_if = "is_default")]
    pub delegate: Converter,
    /// Default: string. Debezium: `decimal.handling.mode`, by default `precise`.
    #[serde(skip_serializing_if = "is_default")]
    pub decimals: DecimalMode,
    /// Precise decimals in values are JSON numbers, not base64. Connect: `value.converter.decimal.format=NUMERIC`.
    #[serde(skip_serializing_if = "is_default")]
    pub numeric_decimals: bool,
    /// Precise decimals in keys are JSON numbers. Connect: `key.converter.decimal.format=NUMERIC`.
    #[serde(skip_serializing_if = "is_default")]
    pub numeric_key_decimals: bool,
    /// `source.snapshot` is null, not `"false"`, in changes from the log.
    /// Connect: `value.converter.replace.null.with.default=false`.
    #[serde(skip_serializing_if = "is_default")]
    pub null_snapshot: bool,
    /// A `NULL` in a column that has a default is served as that default. Connect: `replace.null.with.default=true`.
    #[serde(skip_serializing_if = "is_default")]
    pub null_as_default: bool,
    /// Where an Avro record has its schema's id. Default: confluent.
    #[serde(skip_serializing_if = "is_default")]
    pub avro_framing: AvroFraming,
    /// Where a record names its registered schema. Default: prefix. Connect: `value.schema.id.serializer`.
    #[serde(skip_serializing_if = "is_default")]
    pub schema_id: SchemaIdPlace,
    /// The same for keys. Default: as `schema_id`. Connect: `key.schema.id.serializer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_schema_id: Option<SchemaIdPlace>,
    /// How Protobuf tells `NULL` from zero and from what is empty. Default: exact. The converter's default is `zero`.
    #[serde(skip_serializing_if = "is_default")]
    pub protobuf_nulls: ProtobufNulls,
    /// A JSON Schema allows no other properties than its own. Connect: `object.additional.properties=false`.
    #[serde(skip_serializing_if = "is_default")]
    pub closed_objects: bool,
    /// How dates and times are encoded. Default: as Debezium's `time.precision.mode` for the database.
    #[serde(skip_serializing_if = "is_default")]
    pub times: Option<TimeMode>,
    /// Default: bytes. Debezium: `binary.handling.mode`.
    #[serde(skip_serializing_if = "is_default")]
    pub binary: BinaryMode,
    /// Default: exact. Debezium: `bigint.unsigned.handling.mode`, by default `long`.
    #[serde(skip_serializing_if = "is_default")]
    pub unsigned_bigint: UnsignedMode,
    /// Columns of the type `interval`. Default: numeric. Debezium: `interval.handling.mode`.
    #[serde(skip_serializing_if = "is_default")]
    pub intervals: IntervalMode,
    /// Columns of the type `hstore`. Default: json. Debezium: `hstore.handling.mode`.
    #[serde(skip_serializing_if = "is_default")]
    pub hstore: HstoreMode,
    /// The scale of precise `money`. Default: the currency's. Debezium: `money.fraction.digits`, by default 2.
    #[serde(skip_serializing_if = "is_default")]
    pub money_digits: Option<u8>,
    /// Columns of types that Debezium lacks. Default: text. Debezium: `include.unknown.datatypes`, by default `omit`.
    #[serde(skip_serializing_if = "is_default")]
    pub unknown_types: UnknownMode,
    /// Values of `NOT NULL` columns that the log leaves out of an old row. Default: optional. Debezium's are
    /// `invented`.
    #[serde(skip_serializing_if = "is_default")]
    pub missing_values: MissingMode,
    /// The placeholder of an unchanged large value that the log leaves out. Debezium: `unavailable.value.placeholder`.
    #[serde(skip_serializing_if = "is_default")]
    pub unavailable: Option<String>,
    /// How schemas' names are adjusted. Debezium: `schema.name.adjustment.mode`.
    #[serde(skip_serializing_if = "is_default")]
    pub schema_names: NameMode,
    /// How fields' names are adjusted. Debezium: `field.name.adjustment.mode`.
    #[serde(skip_serializing_if = "is_default")]
    pub field_names: NameMode,
    /// The columns whose schemas name the database's type.
    #[serde(skip_serializing_if = "is_default")]
    pub source_types: SourceTypes,
    /// The name in `source.connector` and in schemas' names. Default: the server's kind. Connect: `connector.class`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connector: Option<Engine>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DecimalMode {
    #[default]
    String,
    Precise,
    Double,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TimeMode {
    /// `adaptive_time_microseconds`.
    #[default]
    AdaptiveTimeMicroseconds,
    Adaptive,
    Connect,
    Isostring,
    Microseconds,
    Nanoseconds,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BinaryMode {
    #[default]
    Bytes,
    Base64,
    Base64UrlSafe,
    Hex,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UnsignedMode {
    /// A JSON number with all its digits.
    #[default]
    Exact,
    /// A signed number: from 2^63 on, values wrap.
    Long,
    /// Connect's `Decimal`.
    Precise,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NameMode {
    /// `none`.
    #[default]
    Unchanged,
    Avro,
    /// `avro_unicode`.
    AvroUnicode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IntervalMode {
    /// Microseconds, with a month of 30.4375 days.
    #[default]
    Numeric,
    String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HstoreMode {
    #[default]
    Json,
    Map,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UnknownMode {
    /// The text that `SELECT` gives.
    #[default]
    Text,
    /// The bytes of that text.
    Binary,
    Omit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MissingMode {
    /// The column's schema is optional then.
    #[default]
    Optional,
    /// The column's default, or the zero of its type.
    Invented,
}

/// `delete.tombstone.handling.mode`, or the older `delete.handling.mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Deletes {
    /// `delete-to-tombstone`: a record without a value.
    #[default]
    Tombstone,
    /// `tombstone`, which is Debezium's default, or the older `none`: the JSON converters write a null payload.
    NullPayload,
    /// `rewrite` and `rewrite-with-tombstone`: the old row, with `__deleted`.
    Rewrite,
    /// `drop`, which was the default of `delete.handling.mode`.
    Drop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum JsonNulls {
    #[default]
    Ignore,
    /// `optional_bytes`.
    OptionalBytes,
}

/// The columns whose schemas name the database's own type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SourceTypes {
    /// Patterns of `database.table.column`. Debezium: `column.propagate.source.type`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<Pattern>,
    /// Patterns of `database.table.TYPE`. Debezium: `datatype.propagate.source.type`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<Pattern>,
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl FormatOptions {
    /// Whether keys or values may name a schema in the registry.
    pub fn uses_registry(&self) -> bool {
        [self.value, self.delegate].into_iter().chain(self.key).any(Converter::is_registered)
    }

    pub(crate) fn key_id_place(&self) -> SchemaIdPlace {
        self.key_schema_id.unwrap_or(self.schema_id)
    }
}

impl From<Converter> for FormatOptions {
    fn from(value: Converter) -> Self {
        Self { value, ..Self::default() }
    }
}

impl Serialize for FormatOptions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if *self == Self::from(self.value) {
            self.value.serialize(serializer)
        } else {
            Self::serialize(self, serializer)
        }
    }
}

impl<'de> Deserialize<'de> for FormatOptions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WordOrMap)
    }
}

fn word_or_map(map: &mut Schema) {
    let word = Converter::json_schema(&mut SchemaGenerator::default());
    *map = json_schema!({ "anyOf": [word, map] });
}

/// Unlike an untagged enum, this keeps the error that names a wrong key.
struct WordOrMap;

impl<'de> Visitor<'de> for WordOrMap {
    type Value = FormatOptions;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "`json`, `connect-json`, `avro`, `protobuf`, `json-schema`, or a map with `type` and handling modes",
        )
    }

    fn visit_str<E: serde::de::Error>(self, word: &str) -> Result<FormatOptions, E> {
        Converter::deserialize(word.into_deserializer()).map(FormatOptions::from)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<FormatOptions, A::Error> {
        FormatOptions::deserialize(MapAccessDeserializer::new(map))
    }
}
