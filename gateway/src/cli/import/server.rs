//! Debezium Server's properties, and those of other programs that embed Debezium, as a connector's.

use serde_json::{Map, Value};

use super::classes::may_hide;
use super::connector::shown;
use super::file::{Definition, Properties};

const FORMAT: &str = "debezium.format.";
const CONVERTERS: [(&str, &str); 7] = [
    ("json", "JsonConverter"),
    ("jsonbytearray", "JsonConverter"),
    ("avro", "AvroConverter"),
    ("cloudevents", "CloudEventsConverter"),
    ("simplestring", "StringConverter"),
    ("binary", "ByteArrayConverter"),
    ("protobuf", "ProtobufConverter"),
];

/// A connector's own properties stay as they are.
pub(super) fn from_properties(all: Properties) -> Definition {
    let mut prefixes = all.keys().filter_map(|name| name.strip_suffix(".connector.class"));
    let prefix = prefixes.find(|prefix| !prefix.starts_with('%')).filter(|_| !all.contains_key("connector.class"));
    let Some(prefix) = prefix.map(|prefix| format!("{prefix}.")) else {
        return Definition { properties: all, ..Definition::default() };
    };
    let mut definition = Definition::default();
    for (name, value) in &all {
        let of_transform =
            name.strip_prefix("debezium.").filter(|it| it.starts_with("transforms") || it.starts_with("predicates"));
        if let Some(own) = name.strip_prefix(&prefix).or(of_transform) {
            definition.properties.insert(own.to_owned(), with_shell_defaults(value));
        } else if is_misplaced(name) {
            let remark = format!("{}: Debezium passes over it, since it does not start with {prefix}", shown(name));
            match may_hide(name) {
                true => definition.errors.push(format!("{remark}; correct it, or remove it")),
                false => definition.notes.push(remark),
            }
        }
    }
    for side in ["key", "value"] {
        add_converter(&all, side, &mut definition.properties);
    }
    if all.contains_key("debezium.sink.type") {
        let note = "debezium.sink is left out: consumers read from logweir, and `sinks` pushes to Kafka or over HTTP";
        definition.notes.push(note.to_owned());
    }
    if all.keys().any(|name| name.starts_with('%') && name.contains(".debezium.")) {
        definition.notes.push("the properties of profiles, as in `%prod.`, are left out".to_owned());
    }
    definition
}

/// Whether it looks like a connector's property, although the server never gives it to the connector.
fn is_misplaced(name: &str) -> bool {
    let name = name.strip_prefix("debezium.").unwrap_or(name);
    ["table.", "column.", "database.", "schema.", "topic.", "snapshot.", "key.", "value."]
        .iter()
        .any(|start| name.starts_with(start))
}

fn add_converter(all: &Properties, side: &str, properties: &mut Properties) {
    let format = all.get(&format!("{FORMAT}{side}")).map_or("json", |format| format.trim());
    let mut class =
        CONVERTERS.iter().find(|(name, _)| format.eq_ignore_ascii_case(name)).map_or(format, |(_, class)| class);
    let settings = || all.iter().filter_map(|(name, value)| Some((name.strip_prefix(FORMAT)?, value)));
    if class == "AvroConverter" && settings().any(|(name, _)| name.contains("apicurio.")) {
        class = "io.apicurio.registry.utils.converter.AvroConverter";
    }
    properties.entry(format!("{side}.converter")).or_insert_with(|| class.to_owned());
    let shared = settings().filter(|(name, _)| !["key", "value", "header"].iter().any(|own| name.starts_with(own)));
    let own = settings().filter_map(|(name, value)| Some((name.strip_prefix(side)?.strip_prefix('.')?, value)));
    properties.extend(
        shared.chain(own).map(|(name, value)| (format!("{side}.converter.{name}"), with_shell_defaults(value))),
    );
}

/// Quarkus writes a variable's default as `${NAME:default}`.
fn with_shell_defaults(value: &str) -> String {
    let respelt = |piece: &str| match piece.rsplit_once("${").map(|(before, inside)| (before, inside.split_once(':'))) {
        Some((before, Some((name, default)))) if !default.starts_with('-') => format!("{before}${{{name}:-{default}"),
        _ => piece.to_owned(),
    };
    value.split_inclusive('}').map(respelt).collect()
}

/// The `spec` of the operator's `DebeziumServer`.
pub(super) fn spelt_as_properties(spec: &Value) -> Map<String, Value> {
    let mut all = Map::new();
    let mut add = |name: String, class: (&str, &Value), part: &Value| {
        all.insert(format!("debezium.{name}{}", class.0), class.1.clone());
        let settings = part["config"].as_object().into_iter().flatten();
        let conditions =
            part.as_object().into_iter().flatten().filter(|(key, _)| ["predicate", "negate"].contains(&key.as_str()));
        all.extend(settings.chain(conditions).map(|(key, value)| (format!("debezium.{name}.{key}"), value.clone())));
    };
    add("source".to_owned(), (".connector.class", &spec["source"]["class"]), &spec["source"]);
    add("sink".to_owned(), (".type", &spec["sink"]["type"]), &Value::Null);
    for side in ["key", "value"] {
        add(format!("format.{side}"), ("", &spec["format"][side]["type"]), &spec["format"][side]);
    }
    for (name, predicate) in spec["predicates"].as_object().into_iter().flatten() {
        add(format!("predicates.{name}"), (".type", &predicate["type"]), predicate);
    }
    let mut aliases = Vec::new();
    for (index, transform) in spec["transforms"].as_array().into_iter().flatten().enumerate() {
        add(format!("transforms.t{index}"), (".type", &transform["type"]), transform);
        aliases.push(format!("t{index}"));
    }
    all.extend((!aliases.is_empty()).then(|| ("debezium.transforms".to_owned(), aliases.join(",").into())));
    all
}
