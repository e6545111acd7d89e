//! `transforms` and `predicates`, as routes. Those that become edits are in `edits`.

use serde_json::{Value, json};

use super::classes::Class::{Carried, Combined, Obsolete, Unsupported};
use super::classes::Kind::{Choice, Flag, List, Prefix, Regex, Replacement, Text};
use super::classes::{Table, Words, set};
use super::connector::{Connector, Property};
use super::properties::{KAFKA, MONITORING, NAME_MODES, TUNING};
use super::references::literal;
use super::{Keys, edits};
use crate::config::quotable;

const TRACING: &str = "logweir does not take part in distributed tracing";
const PLACES: &Words = &[("header", "header"), ("envelope", "envelope"), ("partition", "partition")];

const REGEX_ROUTER: &Table = &[("regex", Carried("from", Regex)), ("replacement", Carried("to", Replacement))];

const LOGICAL_ROUTER: &Table = &[
    ("topic.regex", Carried("from", Regex)),
    ("topic.replacement", Carried("to", Replacement)),
    ("key.enforce.uniqueness", Carried("unique_keys", Flag(true))),
    ("key.field.name", Carried("key_field", Text)),
    ("key.field.regex", Carried("key_value.from", Regex)),
    ("key.field.replacement", Carried("key_value.to", Replacement)),
    ("schema.name.adjustment.mode", Carried("schema_names", Choice(NAME_MODES))),
    ("logical.table.cache.size", Obsolete(TUNING)),
    ("logical.destination.cache.size", Obsolete(TUNING)),
];

const NEW_RECORD_STATE: &Table = &[
    ("delete.tombstone.handling.mode", Combined),
    ("delete.handling.mode", Combined),
    ("drop.tombstones", Combined),
    ("add.fields", Carried("fields", List)),
    ("add.fields.prefix", Carried("field_prefix", Prefix)),
    ("add.headers", Carried("headers", List)),
    ("add.headers.prefix", Carried("header_prefix", Prefix)),
    ("route.by.field", Carried("topic_column", Text)),
    ("drop.fields.header.name", Unsupported(&[])),
    ("drop.fields.from.key", Unsupported(&["false"])),
    ("drop.fields.keep.schema.compatible", Unsupported(&["true"])),
    ("add.source.fields", Unsupported(&[])),
    ("operation.header", Unsupported(&["false"])),
];

const NEW_DOCUMENT_STATE: &Table = &[
    ("array.encoding", Carried("arrays_as_documents", Choice(&[("array", ""), ("document", "true")]))),
    ("delete.tombstone.handling.mode.rewrite-with-id", Carried("deletes_with_id", Flag(false))),
    ("flatten.struct", Combined),
    ("flatten.struct.delimiter", Combined),
    ("field.name.adjustment.mode", Combined),
    ("sanitize.field.names", Combined),
];

const ON_UPDATE: &Words = &[("warn", ""), ("error", "error"), ("fatal", "fatal")];
const JSON_NULLS: &Words = &[("ignore", ""), ("optional_bytes", "optional-bytes")];

const EVENT_ROUTER: &Table = &[
    ("table.field.event.id", Carried("id_column", Text)),
    ("table.field.event.key", Carried("key_column", Text)),
    ("table.field.event.payload", Carried("payload_column", Text)),
    ("table.field.event.timestamp", Carried("timestamp_column", Text)),
    ("table.field.event.schema.version", Carried("version_column", Text)),
    ("table.field.event.type", Obsolete("today's Debezium does not read it; the outbox's `extra` can add the type")),
    ("table.field.event.payload.id", Combined),
    ("route.by.field", Carried("topic_column", Text)),
    ("route.topic.regex", Carried("from", Regex)),
    ("route.topic.replacement", Carried("to", Replacement)),
    ("route.tombstone.on.empty.payload", Carried("tombstone_on_empty", Flag(false))),
    ("table.fields.additional.placement", Combined),
    ("table.fields.additional.error.on.missing", Combined),
    ("table.field.additional.missing", Combined),
    ("table.expand.json.payload", Carried("expand_json", Flag(false))),
    ("table.json.payload.null.behavior", Carried("json_nulls", Choice(JSON_NULLS))),
    ("table.json.payload.empty.array.behavior", Unsupported(&["ignore"])),
    ("table.op.invalid.behavior", Carried("on_update", Choice(ON_UPDATE))),
    ("debezium.op.invalid.behavior", Carried("on_update", Choice(ON_UPDATE))),
    ("tracing.span.context.field", Obsolete(TRACING)),
    ("tracing.operation.name", Obsolete(TRACING)),
    ("tracing.with.context.field.only", Obsolete(TRACING)),
];

pub(super) fn carry(connector: &mut Connector, source: &mut Keys) {
    connector.take("predicates");
    let Some(aliases) = connector.take("transforms") else { return };
    let mut predicates = Keys::new();
    let mut routes = Vec::new();
    let mut tables = Vec::new();
    for alias in aliases.entries() {
        let prefix = format!("transforms.{alias}.");
        let condition = condition(connector, &prefix, &mut predicates).unwrap_or_default();
        if connector.take_flag(&format!("{prefix}replace.null.with.default")) == Some(true) {
            set(source, "format.null_as_default", true);
        }
        connector.apply(&prefix, &[("plugin.version", Obsolete(KAFKA))], source);
        let Some((actions, table)) = actions(connector, &prefix, source) else {
            connector.discard_under(&prefix);
            continue;
        };
        for mut action in actions.into_iter().filter_map(|action| action.as_object().cloned()) {
            let mut route = condition.clone();
            route.append(&mut action);
            routes.extend(fitted(connector, &prefix, route));
        }
        tables.push((prefix, table));
    }
    // Only now, since one alias may start with another and a dot.
    for (prefix, table) in tables {
        connector.note_rest(&prefix, table);
    }
    add_routes(source, routes.into_iter().map(Value::from));
}

pub(super) fn add_routes(source: &mut Keys, routes: impl IntoIterator<Item = Value>) {
    let mut all = source.get("routes").and_then(Value::as_array).cloned().unwrap_or_default();
    all.extend(routes);
    if !all.is_empty() {
        set(source, "routes", all);
    }
}

/// Only edits act on single records. `flatten` unless a tombstone is the same as keeping tombstones.
fn fitted(connector: &mut Connector, prefix: &str, mut route: Keys) -> Option<Keys> {
    if route.contains_key("flatten") && route.get("except").is_some_and(|predicate| predicate == "tombstone") {
        route.shift_remove("except");
        set(&mut route, "flatten.keep_tombstones", true);
    }
    let is_by_record = ["only", "except"].iter().any(|key| route.contains_key(*key));
    if is_by_record && ["rename", "merge", "flatten", "outbox"].iter().any(|key| route.contains_key(*key)) {
        return connector.unsupported(&format!("{prefix}predicate"), "this transform takes only TopicNameMatches");
    }
    Some(route)
}

/// The actions of the transform under `prefix`, each a route's one key, and the table of its properties.
fn actions(connector: &mut Connector, prefix: &str, source: &mut Keys) -> Option<(Vec<Value>, &'static Table)> {
    let class = connector.require(&format!("{prefix}type"))?;
    let mut keys = Keys::new();
    let mut further = None;
    let (key, table, required): (_, _, &[&str]) = match class.class() {
        "RegexRouter" => ("rename", REGEX_ROUTER, &["regex", "replacement"]),
        "ByLogicalTableRouter" | "ToLogicalTopicRouter" => {
            ("merge", LOGICAL_ROUTER, &["topic.regex", "topic.replacement"])
        }
        "ExtractNewRecordState" | "UnwrapFromEnvelope" => {
            deletes(connector, prefix, &mut keys);
            ("flatten", NEW_RECORD_STATE, &[])
        }
        "ExtractNewDocumentState" => {
            deletes(connector, prefix, &mut keys);
            further = document_shape(connector, prefix, source);
            connector.apply(prefix, NEW_DOCUMENT_STATE, &mut keys);
            ("flatten", NEW_RECORD_STATE, &[])
        }
        "EventRouter" | "MongoEventRouter" => {
            respell_for_tables(connector, prefix);
            outbox_columns(connector, prefix, &mut keys);
            ("outbox", EVENT_ROUTER, &[])
        }
        watcher @ ("OpenLineage" | "ActivateTracingSpan") => {
            connector.discard_under(prefix);
            connector.ignore(&class.name, if watcher == "OpenLineage" { MONITORING } else { TRACING });
            return None;
        }
        _ => return edits::of(connector, prefix, &class),
    };
    for name in required.iter().map(|suffix| format!("{prefix}{suffix}")) {
        if connector.properties.get(&name).is_none_or(|value| value.trim().is_empty()) {
            connector.fail::<()>(&name, "is missing");
        }
    }
    connector.apply(prefix, table, &mut keys);
    Some(([json!({ key: keys })].into_iter().chain(further).collect(), table))
}

/// A route's condition. `known` holds the predicates read so far, since transforms may share one.
fn condition(connector: &mut Connector, prefix: &str, known: &mut Keys) -> Option<Keys> {
    let is_negated = connector.take_flag(&format!("{prefix}negate")).unwrap_or(false);
    let alias = connector.take(&format!("{prefix}predicate"))?.value;
    let predicate = known.entry(&alias).or_insert_with(|| predicate(connector, &alias).unwrap_or_default());
    let (key, value) = predicate.as_object()?.iter().next()?;
    let opposite = if key == "when" { "unless" } else { "except" };
    Some(Keys::from_iter([((if is_negated { opposite } else { key }).to_owned(), value.clone())]))
}

fn predicate(connector: &mut Connector, alias: &str) -> Option<Value> {
    let class = connector.require(&format!("predicates.{alias}.type"))?;
    let mut setting = |name, kind| {
        let property = connector.require_template(&format!("predicates.{alias}.{name}"))?;
        connector.convert(&property, kind)
    };
    match class.class() {
        "TopicNameMatches" => Some(json!({ "when": setting("pattern", Regex)? })),
        "HasHeaderKey" => Some(json!({ "only": { "header": setting("name", Text)? } })),
        "RecordIsTombstone" => Some(json!({ "only": "tombstone" })),
        other => {
            let known = "TopicNameMatches, HasHeaderKey and RecordIsTombstone";
            connector.unsupported(&class.name, &format!("logweir has {known}, not {}", quotable(other)))
        }
    }
}

fn deletes(connector: &mut Connector, prefix: &str, keys: &mut Keys) -> Option<()> {
    const MODES: &Words = &[
        ("tombstone", "null-payload"),
        ("drop", "drop"),
        ("rewrite", "rewrite"),
        ("rewrite-with-tombstone", "rewrite"),
        ("delete-to-tombstone", "tombstone"),
    ];
    const OLDER_MODES: &Words = &[("drop", "drop"), ("rewrite", "rewrite"), ("none", "null-payload")];
    let (deletes, keeps_tombstones) = match connector.take(&format!("{prefix}delete.tombstone.handling.mode")) {
        Some(mode) => (connector.choice(&mode, MODES)?, mode.is("rewrite-with-tombstone")),
        None => {
            let drops_tombstones = connector.take_flag(&format!("{prefix}drop.tombstones"));
            let deletes = match connector.take(&format!("{prefix}delete.handling.mode")) {
                Some(mode) => connector.choice(&mode, OLDER_MODES)?,
                None if drops_tombstones.is_some() || connector.is_version_1 => "drop",
                None => "null-payload",
            };
            (deletes, drops_tombstones == Some(false))
        }
    };
    set(keys, "deletes", deletes);
    if keeps_tombstones {
        set(keys, "keep_tombstones", true);
    }
    Some(())
}

/// Gives the edit that follows `flatten`, if any.
fn document_shape(connector: &mut Connector, prefix: &str, source: &mut Keys) -> Option<Value> {
    connector.apply(
        prefix,
        &[("field.name.adjustment.mode", Carried("format.field_names", Choice(NAME_MODES)))],
        source,
    );
    if connector.take_flag(&format!("{prefix}sanitize.field.names")) == Some(true) {
        set(source, "format.field_names", "avro");
    }
    connector.take_flag(&format!("{prefix}flatten.struct")).filter(|flattens| *flattens)?;
    let delimiter = connector.take(&format!("{prefix}flatten.struct.delimiter"));
    Some(
        json!({ "value": { "unnest": delimiter.map_or_else(|| "_".to_owned(), |delimiter| literal(&delimiter.value)) } }),
    )
}

/// The outbox of documents has the same settings, with `collection` for `table`.
fn respell_for_tables(connector: &mut Connector, prefix: &str) {
    for setting in EVENT_ROUTER.iter().filter_map(|(name, _)| name.strip_prefix("table.")) {
        if let Some(value) = connector.properties.remove(&format!("{prefix}collection.{setting}")) {
            connector.properties.insert(format!("{prefix}table.{setting}"), value);
        }
    }
}

fn outbox_columns(connector: &mut Connector, prefix: &str, keys: &mut Keys) {
    // Debezium 1 took the key from this column, unless `table.field.event.key` named another.
    let older_key = connector.take(&format!("{prefix}table.field.event.payload.id"));
    if let Some(column) = older_key.and_then(|column| connector.convert(&column, Text)) {
        set(keys, "key_column", column);
    }
    if let Some(list) = connector.take(&format!("{prefix}table.fields.additional.placement")) {
        let extra: Vec<_> = list.entries().filter_map(|entry| extra_field(connector, &list, entry)).collect();
        set(keys, "extra", extra);
    }
    let is_strict = connector.take_flag(&format!("{prefix}table.fields.additional.error.on.missing"));
    let missing = connector.take(&format!("{prefix}table.field.additional.missing"));
    let missing = missing.and_then(|mode| connector.choice(&mode, &[("error", "error"), ("ignore", "ignore")]));
    if missing.map_or(is_strict == Some(false), |mode| mode == "ignore") {
        set(keys, "ignore_missing_extra", true);
    }
}

fn extra_field(connector: &mut Connector, list: &Property, entry: &str) -> Option<Value> {
    let parts: Vec<_> = entry.split(':').map(str::trim).collect();
    let (column, place, name) = match parts[..] {
        [column, place] => (column, place, None),
        [column, place, name] => (column, place, Some(name)),
        _ => return connector.fail(&list.name, "expected column:place or column:place:name, with commas between"),
    };
    let place = connector.choice(&Property { name: list.name.clone(), value: place.to_owned() }, PLACES)?;
    Some(match name {
        Some(name) => json!({ "column": literal(column), "place": place, "name": literal(name) }),
        None => json!({ "column": literal(column), "place": place }),
    })
}
