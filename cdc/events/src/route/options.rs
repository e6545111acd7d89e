//! What a user can say about topic names and routes. The field names are the keys of the configuration file.

use change::Pattern;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::column_options::ColumnOptions;
use super::pattern::TopicPattern;
use crate::format::edit_options::{Edit, FieldEdit, HeaderEdit, Predicate, RecordEdit};
use crate::format::{Deletes, JsonNulls, NameMode, is_default};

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TopicNames {
    /// Default: a dot. Debezium: `topic.delimiter`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<String>,
    /// Follows the source's name. Default: transaction. Debezium: `topic.transaction`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transaction_suffix: Option<String>,
    /// Precedes the source's name. Default: `__debezium-heartbeat`. Debezium: `topic.heartbeat.prefix`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat_prefix: Option<String>,
    /// The heartbeat topic's whole name, in place of the prefix. Debezium: `topic.heartbeat.name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<String>,
    /// Writes a character that a name cannot have as `_uXXXX`, not as `_`. Debezium:
    /// `DefaultUnicodeTopicNamingStrategy`.
    #[serde(skip_serializing_if = "is_default")]
    pub unicode: bool,
}

/// One transform. In YAML, a map with one action's key, and `when` or `unless` beside it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "RouteKeys", into = "RouteKeys")]
pub struct Route {
    /// A `TopicNameMatches` predicate, on the topic that the earlier routes left.
    pub when: Option<TopicPattern>,
    /// The same with `negate=true`.
    pub unless: Option<TopicPattern>,
    /// For an edit: what a record must have, or with false must lack.
    pub conditions: Vec<(Predicate, bool)>,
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
    Edit(Edit),
}

/// Sends each change to the topic that a column's value names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Split {
    /// A column of text, whole numbers or booleans.
    pub column: String,
    /// A regular expression of the values that are sent elsewhere. Default: all but the empty one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<TopicPattern>,
    /// The topic, from the groups of `from`. Default: the topic so far, a dot and the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// The source's setting, for the deletes of rows that move.
    #[serde(skip)]
    pub tombstones: bool,
}

/// `RegexRouter`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rename {
    /// A regular expression of the whole name. Connect: `regex`.
    pub from: TopicPattern,
    /// What it becomes. `$1` and `$${name}` are groups of `from`, and `\$` is a dollar sign. Connect: `replacement`.
    pub to: String,
}

/// `ByLogicalTableRouter`, also named `ToLogicalTopicRouter`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Merge {
    /// A regular expression of the whole name. Debezium: `topic.regex`.
    pub from: TopicPattern,
    /// What it becomes. `$1` and `$${name}` are groups of `from`, and `\$` is a dollar sign. Debezium:
    /// `topic.replacement`.
    pub to: String,
    /// Adds the old topic's name to the key. Default: true. Debezium: `key.enforce.uniqueness`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unique_keys: Option<bool>,
    /// The key's field for it. Default: `__dbz__physicalTableIdentifier`. Debezium: `key.field.name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_field: Option<String>,
    /// Rewrites that field's value. Debezium: `key.field.regex` and `key.field.replacement`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_value: Option<Rename>,
    /// How schemas' names are adjusted. Debezium: the transform's own `schema.name.adjustment.mode`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schema_names: NameMode,
}

impl Merge {
    pub const KEY_FIELD: &str = "__dbz__physicalTableIdentifier";
}

/// `ExtractNewRecordState` and `ExtractNewDocumentState`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Flatten {
    /// What a delete becomes. Default: tombstone.
    pub deletes: Deletes,
    /// Keeps the tombstone that follows a delete. Debezium: `rewrite-with-tombstone`, or `drop.tombstones=false`.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_tombstones: bool,
    /// Parts of the envelope to add, such as `op` or `source.db:database`. Debezium: `add.fields`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// Precedes their names. Default: `__`. Debezium: `add.fields.prefix`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_prefix: Option<String>,
    /// Parts of the envelope to add as headers. Debezium: `add.headers`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<String>,
    /// Precedes their names. Default: `__`. Debezium: `add.headers.prefix`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header_prefix: Option<String>,
    /// A column whose value is the topic. Debezium: `route.by.field`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_column: Option<String>,
    /// Makes an array in a document a struct of `_0`, `_1` and so on. Debezium: `array.encoding=document`.
    #[serde(skip_serializing_if = "is_default")]
    pub arrays_as_documents: bool,
    /// Gives a rewritten delete of a document its `_id`. Debezium: `delete.tombstone.handling.mode.rewrite-with-id`.
    #[serde(skip_serializing_if = "is_default")]
    pub deletes_with_id: bool,
}

/// `EventRouter`. The names of columns default to Debezium's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Outbox {
    /// Default: id, and in documents _id. Debezium: `table.field.event.id`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_column: Option<String>,
    /// Default: aggregateid. Debezium: `table.field.event.key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_column: Option<String>,
    /// Default: payload. Debezium: `table.field.event.payload`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_column: Option<String>,
    /// Default: aggregatetype. Debezium: `route.by.field`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_column: Option<String>,
    /// Gives the record's timestamp. Debezium: `table.field.event.timestamp`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp_column: Option<String>,
    /// Gives the schema's version. Debezium: `table.field.event.schema.version`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version_column: Option<String>,
    /// A regular expression of the topic column's value. Default: `(?<routedByValue>.*)`. Debezium:
    /// `route.topic.regex`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<TopicPattern>,
    /// The topic. Default: `outbox.event.$${routedByValue}`. Debezium: `route.topic.replacement`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Further columns. Debezium: `table.fields.additional.placement`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extra: Vec<ExtraField>,
    /// Goes on where such a column does not exist. Debezium: `table.field.additional.missing=ignore`, or
    /// `table.fields.additional.error.on.missing=false`.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_missing_extra: bool,
    /// Emits a JSON payload as a structure. Debezium: `table.expand.json.payload`.
    #[serde(skip_serializing_if = "is_default")]
    pub expand_json: bool,
    /// Default: ignore. Debezium: `table.json.payload.null.behavior`.
    #[serde(skip_serializing_if = "is_default")]
    pub json_nulls: JsonNulls,
    /// An empty payload is a tombstone. Debezium: `route.tombstone.on.empty.payload`.
    #[serde(skip_serializing_if = "is_default")]
    pub tombstone_on_empty: bool,
    /// What an update of an outbox row does. Default: warn. Debezium: `table.op.invalid.behavior`.
    #[serde(skip_serializing_if = "is_default")]
    pub on_update: OnUpdate,
}

impl Outbox {
    pub(super) fn id_column(&self, has_documents: bool) -> &str {
        self.id_column.as_deref().unwrap_or(if has_documents { change::document::ID_FIELD } else { "id" })
    }

    pub(super) fn key_column(&self) -> &str {
        self.key_column.as_deref().unwrap_or("aggregateid")
    }

    pub(super) fn payload_column(&self) -> &str {
        self.payload_column.as_deref().unwrap_or("payload")
    }

    pub(super) fn topic_column(&self) -> &str {
        self.topic_column.as_deref().unwrap_or("aggregatetype")
    }
}

/// `<column>:<place>:<name>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExtraField {
    /// The column.
    pub column: String,
    /// Where it goes.
    pub place: Placement,
    /// Its name there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Placement {
    Header,
    Envelope,
    Partition,
}

/// An update of an outbox row is never an event. It is logged at one of two levels, or it stops the source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnUpdate {
    #[default]
    Warn,
    Error,
    Fatal,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(inline, transform = one_action)]
struct RouteKeys {
    /// Applies only to topics that match.
    #[serde(skip_serializing_if = "Option::is_none")]
    when: Option<TopicPattern>,
    /// Applies only to topics that do not match.
    #[serde(skip_serializing_if = "Option::is_none")]
    unless: Option<TopicPattern>,
    /// An edit applies only to records for which this holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    only: Option<Predicate>,
    /// An edit applies only to records for which this does not hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    except: Option<Predicate>,
    /// Renames the topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    rename: Option<Rename>,
    /// Sends several tables to one topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    merge: Option<Merge>,
    /// Makes the value the new row alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    flatten: Option<Flatten>,
    /// Turns each inserted row into an event.
    #[serde(skip_serializing_if = "Option::is_none")]
    outbox: Option<Outbox>,
    /// Sends each change to the topic that a column's value names.
    #[serde(skip_serializing_if = "Option::is_none")]
    split: Option<Split>,
    /// Keys a table's records by other columns.
    #[serde(skip_serializing_if = "Option::is_none")]
    rekey: Option<KeyRule>,
    /// Edits the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<FieldEdit>,
    /// Edits the value.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<FieldEdit>,
    /// Edits the headers.
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<HeaderEdit>,
    /// Edits the record as a whole, or drops it.
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<RecordEdit>,
}

/// Every key of a route but its conditions is an action, and it has exactly one of those.
fn one_action(schema: &mut Schema) {
    let keys = schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::keys);
    let actions = keys.filter(|key| !matches!(key.as_str(), "when" | "unless" | "only" | "except"));
    let choices = actions.map(|key| json!({ "required": [key] })).collect();
    schema.insert("oneOf".into(), choices);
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
            keys.key.map(Edit::Key).map(Action::Edit),
            keys.value.map(Edit::Value).map(Action::Edit),
            keys.headers.map(Edit::Headers).map(Action::Edit),
            keys.record.map(Edit::Record).map(Action::Edit),
        ];
        let mut actions = actions.into_iter().flatten();
        let (Some(action), None) = (actions.next(), actions.next()) else {
            return Err(
                "a route has one of `rename`, `merge`, `split`, `rekey`, `flatten`, `outbox`, `key`, `value`, `headers` and \
                 `record`, as in `- flatten: {}`",
            );
        };
        let conditions: Vec<_> =
            keys.only.map(|it| (it, true)).into_iter().chain(keys.except.map(|it| (it, false))).collect();
        let is_by_record = match &action {
            Action::Edit(edit) => !matches!(edit, Edit::Record(RecordEdit::Topic(_) | RecordEdit::Booleans { .. })),
            _ => false,
        };
        match &action {
            _ if !is_by_record && !conditions.is_empty() => {
                return Err("this route acts on all of a topic's records, so it takes neither `only` nor `except`");
            }
            Action::Rekey(rule) if rule.columns.is_empty() => return Err("a key needs at least one column"),
            Action::Rekey(_) if keys.when.is_some() || keys.unless.is_some() => {
                return Err("`rekey` acts before there are topics; choose its tables with `tables`");
            }
            _ => {}
        }
        Ok(Self { when: keys.when, unless: keys.unless, conditions, action })
    }
}

impl From<Route> for RouteKeys {
    fn from(route: Route) -> Self {
        let mut keys = Self { when: route.when, unless: route.unless, ..Self::default() };
        for (predicate, must_hold) in route.conditions {
            *(if must_hold { &mut keys.only } else { &mut keys.except }) = Some(predicate);
        }
        match route.action {
            Action::Rename(rename) => keys.rename = Some(rename),
            Action::Merge(merge) => keys.merge = Some(merge),
            Action::Flatten(flatten) => keys.flatten = Some(flatten),
            Action::Outbox(outbox) => keys.outbox = Some(outbox),
            Action::Split(split) => keys.split = Some(split),
            Action::Rekey(rule) => keys.rekey = Some(rule),
            Action::Edit(Edit::Key(edit)) => keys.key = Some(edit),
            Action::Edit(Edit::Value(edit)) => keys.value = Some(edit),
            Action::Edit(Edit::Headers(edit)) => keys.headers = Some(edit),
            Action::Edit(Edit::Record(edit)) => keys.record = Some(edit),
        }
        keys
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRule {
    /// A pattern of `database.table`.
    pub tables: Pattern,
    /// Patterns of the key's columns, in order.
    pub columns: Vec<Pattern>,
}
