//! What a user can say about edits. These types are also stored in a batch's spec, so they only ever gain.

use change::Pattern;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::options::is_default;

/// An edit as it is stored, where its route applies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EditStep {
    pub edit: Edit,
    /// With whether it must hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<(Predicate, bool)>,
    /// The topic that the earlier routes left.
    pub topic: String,
    /// Whether the value is still to be flattened.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_before_flatten: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Key(FieldEdit),
    Value(FieldEdit),
    Headers(HeaderEdit),
    Record(RecordEdit),
}

impl Edit {
    /// Whether consumers can still tell a truncate by its `op`.
    pub(crate) fn keeps_envelope(&self) -> bool {
        !matches!(self, Self::Value(_) | Self::Record(RecordEdit::CloudEvents { .. }))
    }
}

/// Something that a record has or lacks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Predicate {
    /// Its value is null. Connect: `RecordIsTombstone`.
    Tombstone,
    /// It has a header of this name. Connect: `HasHeaderKey`.
    Header(String),
}

/// A change to a key or a value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum FieldEdit {
    /// Makes it this field alone, as `id` or `source.table`. Connect: `ExtractField`.
    Extract(String),
    /// Makes it a struct with this one field. Connect: `HoistField`.
    Hoist(String),
    /// Keeps only these fields. Connect: `ReplaceField`.
    Include(Vec<String>),
    /// Leaves these fields out. Connect: `ReplaceField`.
    Exclude(Vec<String>),
    /// From old names to new ones. Connect: `ReplaceField`.
    Rename(IndexMap<String, String>),
    /// Adds a field. Connect: `InsertField`.
    Insert {
        /// Its name.
        field: String,
        /// Its text, unless it has `from`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        value: Option<String>,
        /// What of the record it holds.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        from: Option<Inserted>,
        /// Its schema is not optional.
        #[serde(default, skip_serializing_if = "is_default")]
        required: bool,
    },
    /// Brings nested fields to the top, with this text between the parts of their names. Connect: `Flatten`.
    Unnest(String),
    /// From fields to their new types. Connect: `Cast`.
    Cast(IndexMap<String, CastType>),
    /// The same for a key or a value that is no struct.
    CastWhole(CastType),
    /// Replaces values that are not null. Connect: `MaskField`.
    Mask {
        /// The fields.
        fields: Vec<String>,
        /// Default: the zero of the field's type.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        replacement: Option<String>,
    },
    /// Gives a time another form. Connect: `TimestampConverter`.
    Timestamp {
        /// Default: the whole key or value.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        field: Option<String>,
        /// The new form.
        to: TimeForm,
        /// Of text that is read or written, as Java's `SimpleDateFormat` takes it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        format: Option<String>,
        /// Of a number that is read or written. Default: milliseconds.
        #[serde(default, skip_serializing_if = "is_default")]
        precision: Precision,
    },
    /// Names its schema. Connect: `SetSchemaMetadata`.
    Schema {
        /// Default: as it is.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<String>,
        /// Default: as it is.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        version: Option<i32>,
    },
    /// Makes it a struct of these fields of the value. Connect: `ValueToKey`.
    FromValue(Vec<String>),
    /// From headers to the fields that they become. Debezium: `HeaderToValue`.
    FromHeaders(Transfer),
    /// From fields to the headers that they become. Connect: `HeaderFrom`.
    ToHeaders(Transfer),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Transfer {
    /// From the names here to those there.
    pub names: IndexMap<String, String>,
    /// Removes the originals.
    #[serde(default, rename = "move", skip_serializing_if = "is_default")]
    pub moves: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Inserted {
    Topic,
    /// Always null, since a source's record has none yet.
    Partition,
    /// Always null, for the same reason. `flatten` can add `source.ts_ms`.
    Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CastType {
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Boolean,
    String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TimeForm {
    String,
    /// A number since 1970.
    Unix,
    Date,
    Time,
    Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Precision {
    Seconds,
    #[default]
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

/// A change to the headers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HeaderEdit {
    /// From names to texts. Connect: `InsertHeader`.
    Add(IndexMap<String, String>),
    /// Connect: `DropHeaders`.
    Drop(Vec<String>),
    /// A header that lists the fields which an update changed. Debezium: `ExtractChangedRecordState`.
    Changed(String),
    /// The same for those that it left alone.
    Unchanged(String),
}

/// A change to the record as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum RecordEdit {
    /// Connect: `Filter`.
    Drop,
    /// A snapshot's rows get the `op` of inserts. Debezium: `ReadToInsertEvent`.
    ReadsAsCreates,
    /// Spells the rows' zoned times in a zone, and takes the others to be in it. Debezium: `TimezoneConverter`.
    TimeZone {
        /// As `Europe/Paris` or `+05:30`.
        zone: String,
        /// Each is `table`, `source:table` or `topic:name`, perhaps with `:field`. Default: all.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        include: Vec<String>,
        /// The same for those that are left alone.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        exclude: Vec<String>,
    },
    /// Chooses the partition by fields of the envelope. Debezium: `PartitionRouting`.
    Partition {
        /// As `change.region`, which is of `after` or a delete's `before`, or `source.table`.
        fields: Vec<String>,
        /// At most the topic's partitions.
        #[schemars(range(min = 1))]
        count: u32,
        /// Debezium's Murmur3 in place of Java's `hashCode`.
        #[serde(default, skip_serializing_if = "is_default")]
        murmur: bool,
    },
    /// Takes the topic from a text column, or from `source.table` or `source.db`. Confluent: `ExtractTopic`.
    Topic(String),
    /// Makes `TINYINT(1)` columns booleans. Debezium: `TinyIntOneToBooleanConverter`.
    Booleans {
        /// Patterns of `table.column`. Default: all.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        columns: Vec<Pattern>,
        /// Also a `TINYINT` of another width, or of none.
        #[serde(default, skip_serializing_if = "is_default")]
        any_width: bool,
    },
    /// Gives a logical message's JSON as `after`. Debezium: `DecodeLogicalDecodingMessageContent`.
    DecodeMessages {
        /// Keeps members that are null.
        #[serde(default, skip_serializing_if = "is_default")]
        keep_nulls: bool,
    },
    /// Makes the envelope a CloudEvent, for the format `json`. Debezium: `CloudEventsConverter`.
    CloudEvents {
        /// Its `data` has `schema` and `payload`.
        #[serde(default, skip_serializing_if = "is_default")]
        schema: bool,
    },
}
