//! What a user can say about topic names and routes. The field names are the keys of the configuration file.

use change::Pattern;
use serde::{Deserialize, Serialize};

use super::{ColumnOptions, TopicPattern};
use crate::format::{NameMode, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RouteOptions {
    #[serde(skip_serializing_if = "is_default")]
    pub columns: ColumnOptions,
    #[serde(skip_serializing_if = "is_default")]
    pub topic_names: TopicNames,
    /// `transforms`, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TopicNames {
    /// `topic.delimiter`: `.` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<String>,
    /// `topic.transaction`: follows the source's name, and is `transaction` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transaction_suffix: Option<String>,
    /// `topic.heartbeat.prefix`: precedes the source's name, and is `__debezium-heartbeat` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat_prefix: Option<String>,
    /// `topic.heartbeat.name`: the whole name, in place of the prefix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<String>,
    /// `topic.naming.strategy=io.debezium.schema.DefaultUnicodeTopicNamingStrategy`: `_uXXXX` for a character that a
    /// topic's name cannot have, in place of `_`.
    #[serde(skip_serializing_if = "is_default")]
    pub unicode: bool,
}

/// One transform. In YAML, a map with one action's key, and `when` or `unless` beside it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "RouteKeys", into = "RouteKeys")]
pub struct Route {
    /// A `TopicNameMatches` predicate, on the topic that the earlier routes left.
    pub when: Option<TopicPattern>,
    /// The same with `negate=true`.
    pub unless: Option<TopicPattern>,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Rename(Rename),
    Merge(Merge),
    Flatten(Flatten),
    Outbox(Outbox),
    Split(Split),
    /// The reader carries it out, since an update that changes the key is two changes.
    Rekey(KeyRule),
}

/// Sends each change to the topic that a column's value names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Split {
    pub column: String,
    /// The values that are sent elsewhere: by default all but the empty one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<TopicPattern>,
    /// Made from the groups of `from`. By default it is the topic so far, a dot and the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// The source's setting, for the deletes of rows that move.
    #[serde(skip)]
    pub tombstones: bool,
}

/// `RegexRouter`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rename {
    /// `regex`.
    pub from: TopicPattern,
    /// `replacement`, in Java's syntax: `$1` or `${name}` is a group, and `\$` a dollar sign.
    pub to: String,
}

/// `ByLogicalTableRouter`, also named `ToLogicalTopicRouter`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Merge {
    /// `topic.regex`.
    pub from: TopicPattern,
    /// `topic.replacement`.
    pub to: String,
    /// `key.enforce.uniqueness`: true by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unique_keys: Option<bool>,
    /// `key.field.name`: `__dbz__physicalTableIdentifier` by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_field: Option<String>,
    /// `key.field.regex` and `key.field.replacement`: make that field's value from the old topic's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_value: Option<Rename>,
    /// The transform's own `schema.name.adjustment.mode`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schema_names: NameMode,
}

/// `ExtractNewRecordState`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Flatten {
    pub deletes: Deletes,
    /// Keeps the tombstone that follows a delete: `rewrite-with-tombstone`, or the older `drop.tombstones=false`.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_tombstones: bool,
    /// `add.fields`, an entry each: `op`, `source.ts_ms`, `source.db:database`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// `add.fields.prefix`: `__` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_prefix: Option<String>,
    /// `add.headers`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<String>,
    /// `add.headers.prefix`: `__` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header_prefix: Option<String>,
    /// `route.by.field`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_column: Option<String>,
}

/// `delete.tombstone.handling.mode`, or the older `delete.handling.mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

/// `EventRouter`. The names of columns default to Debezium's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Outbox {
    /// `table.field.event.id`: `id`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_column: Option<String>,
    /// `table.field.event.key`: `aggregateid`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_column: Option<String>,
    /// `table.field.event.payload`: `payload`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_column: Option<String>,
    /// `route.by.field`: `aggregatetype`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_column: Option<String>,
    /// `table.field.event.timestamp`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp_column: Option<String>,
    /// `table.field.event.schema.version`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version_column: Option<String>,
    /// `route.topic.regex`: `(?<routedByValue>.*)`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<TopicPattern>,
    /// `route.topic.replacement`: `outbox.event.${routedByValue}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// `table.fields.additional.placement`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extra: Vec<ExtraField>,
    /// `table.field.additional.missing=ignore`, or the older `table.fields.additional.error.on.missing=false`.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_missing_extra: bool,
    /// `table.expand.json.payload`.
    #[serde(skip_serializing_if = "is_default")]
    pub expand_json: bool,
    /// `table.json.payload.null.behavior`.
    #[serde(skip_serializing_if = "is_default")]
    pub json_nulls: JsonNulls,
    /// `route.tombstone.on.empty.payload`.
    #[serde(skip_serializing_if = "is_default")]
    pub tombstone_on_empty: bool,
    /// `table.op.invalid.behavior`.
    #[serde(skip_serializing_if = "is_default")]
    pub on_update: OnUpdate,
}

/// `<column>:<place>:<name>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExtraField {
    pub column: String,
    pub place: Placement,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Placement {
    Header,
    Envelope,
    Partition,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JsonNulls {
    #[default]
    Ignore,
    /// `optional_bytes`.
    OptionalBytes,
}

/// An update of an outbox row is never an event. It is logged at one of two levels, or it stops the source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnUpdate {
    #[default]
    Warn,
    Error,
    Fatal,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RouteKeys {
    #[serde(skip_serializing_if = "Option::is_none")]
    when: Option<TopicPattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unless: Option<TopicPattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rename: Option<Rename>,
    #[serde(skip_serializing_if = "Option::is_none")]
    merge: Option<Merge>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flatten: Option<Flatten>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outbox: Option<Outbox>,
    #[serde(skip_serializing_if = "Option::is_none")]
    split: Option<Split>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rekey: Option<KeyRule>,
}

impl TryFrom<RouteKeys> for Route {
    type Error = &'static str;

    fn try_from(keys: RouteKeys) -> Result<Self, Self::Error> {
        let actions = [
            keys.rename.map(Action::Rename),
            keys.merge.map(Action::Merge),
            keys.split.map(Action::Split),
            keys.rekey.map(Action::Rekey),
            keys.flatten.map(Action::Flatten),
            keys.outbox.map(Action::Outbox),
        ];
        let mut actions = actions.into_iter().flatten();
        let (Some(action), None) = (actions.next(), actions.next()) else {
            return Err(
                "a route has one of `rename`, `merge`, `split`, `rekey`, `flatten` and `outbox`, as in `- flatten: {}`",
            );
        };
        match &action {
            Action::Rekey(rule) if rule.columns.is_empty() => return Err("a key needs at least one column"),
            Action::Rekey(_) if keys.when.is_some() || keys.unless.is_some() => {
                return Err("`rekey` acts before there are topics; choose its tables with `tables`");
            }
            _ => {}
        }
        Ok(Self { when: keys.when, unless: keys.unless, action })
    }
}

impl From<Route> for RouteKeys {
    fn from(route: Route) -> Self {
        let mut keys = Self { when: route.when, unless: route.unless, ..Self::default() };
        match route.action {
            Action::Rename(rename) => keys.rename = Some(rename),
            Action::Merge(merge) => keys.merge = Some(merge),
            Action::Flatten(flatten) => keys.flatten = Some(flatten),
            Action::Outbox(outbox) => keys.outbox = Some(outbox),
            Action::Split(split) => keys.split = Some(split),
            Action::Rekey(rule) => keys.rekey = Some(rule),
        }
        keys
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyRule {
    /// Matched against `database.table`.
    pub tables: Pattern,
    /// Matched against a column's name.
    pub columns: Vec<Pattern>,
}
