//! What a user can say about a format. The defaults lose nothing; each comment gives Debezium's where it differs.

use std::fmt;

use change::{Engine, Pattern};
use serde::de::value::MapAccessDeserializer;
use serde::de::{IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The most `money_digits`. With more, an amount would not fit 128 bits.
pub const MONEY_MAX_DIGITS: u8 = 18;

/// In YAML, a [`Converter`]'s name or a map of these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub struct FormatOptions {
    /// `value.converter`, with its `schemas.enable`.
    #[serde(rename = "type")]
    pub value: Converter,
    /// `key.converter`, with its `schemas.enable`. By default the same as `type`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Converter>,
    /// `delegate.converter.type` of `BinaryDataConverter`: what `bytes` does with data that is not bytes.
    #[serde(skip_serializing_if = "is_default")]
    pub delegate: Converter,
    /// `decimal.handling.mode`. Debezium's default is `precise`.
    #[serde(skip_serializing_if = "is_default")]
    pub decimals: DecimalMode,
    /// `value.converter.decimal.format=NUMERIC`: `precise` decimals in values are JSON numbers, not base64.
    #[serde(skip_serializing_if = "is_default")]
    pub numeric_decimals: bool,
    /// `key.converter.decimal.format=NUMERIC`.
    #[serde(skip_serializing_if = "is_default")]
    pub numeric_key_decimals: bool,
    /// `value.converter.replace.null.with.default=false`: `source.snapshot` is null, not `"false"`, for a change from
    /// the log. A column's `NULL` is null either way.
    #[serde(skip_serializing_if = "is_default")]
    pub null_snapshot: bool,
    /// `time.precision.mode`. By default `adaptive` on PostgreSQL, and otherwise `adaptive-time-microseconds`.
    #[serde(skip_serializing_if = "is_default")]
    pub times: Option<TimeMode>,
    /// `binary.handling.mode`.
    #[serde(skip_serializing_if = "is_default")]
    pub binary: BinaryMode,
    /// `bigint.unsigned.handling.mode`. Debezium's default is `long`.
    #[serde(skip_serializing_if = "is_default")]
    pub unsigned_bigint: UnsignedMode,
    /// `interval.handling.mode`.
    #[serde(skip_serializing_if = "is_default")]
    pub intervals: IntervalMode,
    /// `hstore.handling.mode`.
    #[serde(skip_serializing_if = "is_default")]
    pub hstore: HstoreMode,
    /// `money.fraction.digits`: the scale of `precise` money. By default that of the currency; Debezium's is 2.
    #[serde(skip_serializing_if = "is_default")]
    pub money_digits: Option<u8>,
    /// `include.unknown.datatypes`. Debezium's default is `omit`.
    #[serde(skip_serializing_if = "is_default")]
    pub unknown_types: UnknownMode,
    /// What a `NOT NULL` column is in a `before` that holds only the key. Debezium's is `invented`.
    #[serde(skip_serializing_if = "is_default")]
    pub missing_values: MissingMode,
    /// `unavailable.value.placeholder`.
    #[serde(skip_serializing_if = "is_default")]
    pub unavailable: Option<String>,
    /// `schema.name.adjustment.mode`.
    #[serde(skip_serializing_if = "is_default")]
    pub schema_names: NameMode,
    /// `field.name.adjustment.mode`.
    #[serde(skip_serializing_if = "is_default")]
    pub field_names: NameMode,
    #[serde(skip_serializing_if = "is_default")]
    pub source_types: SourceTypes,
    /// `connector.class`: the name in `source.connector` and in schema names. By default the server's own kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connector: Option<Engine>,
}

/// How a key or a value becomes bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Converter {
    /// `JsonConverter` with `schemas.enable=false`.
    #[default]
    Json,
    /// `JsonConverter` with `schemas.enable=true`, which is Connect's default.
    ConnectJson,
    /// Confluent's `AvroConverter`.
    Avro,
    /// `StringConverter`.
    String,
    /// `ByteArrayConverter` and Debezium's `BinaryDataConverter`.
    Bytes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DecimalMode {
    #[default]
    String,
    Precise,
    Double,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BinaryMode {
    #[default]
    Bytes,
    Base64,
    Base64UrlSafe,
    Hex,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NameMode {
    /// `none`.
    #[default]
    Unchanged,
    Avro,
    /// `avro_unicode`.
    AvroUnicode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IntervalMode {
    /// Microseconds, with a month of 30.4375 days.
    #[default]
    Numeric,
    String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HstoreMode {
    #[default]
    Json,
    Map,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UnknownMode {
    /// The text that `SELECT` gives.
    #[default]
    Text,
    /// The bytes of that text.
    Binary,
    Omit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MissingMode {
    /// The column's schema is optional then.
    #[default]
    Optional,
    /// The column's default, or the zero of its type.
    Invented,
}

/// The columns whose schemas name the database's own type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SourceTypes {
    /// `column.propagate.source.type`: matched against `database.table.column`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<Pattern>,
    /// `datatype.propagate.source.type`: matched against `database.table.TYPE`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<Pattern>,
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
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

/// Unlike an untagged enum, this keeps the error that names a wrong key.
struct WordOrMap;

impl<'de> Visitor<'de> for WordOrMap {
    type Value = FormatOptions;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("`json`, `connect-json`, `avro`, or a map with `type` and handling modes")
    }

    fn visit_str<E: serde::de::Error>(self, word: &str) -> Result<FormatOptions, E> {
        Converter::deserialize(word.into_deserializer()).map(FormatOptions::from)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<FormatOptions, A::Error> {
        FormatOptions::deserialize(MapAccessDeserializer::new(map))
    }
}
