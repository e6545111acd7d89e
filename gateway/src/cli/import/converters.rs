//! `key.converter` and `value.converter`, and Debezium's own plug-ins for values.

use serde_json::json;

use super::Keys;
use super::classes::Class::{Carried, Combined, Obsolete, Unsupported};
use super::classes::Kind::{Choice, Patterns};
use super::classes::{Table, Words, set};
use super::connector::{Connector, Property};
use super::properties::{KAFKA, TUNING};
use super::transforms::add_routes;
use crate::config::quotable;

/// The settings under `key.converter.` and `value.converter.`.
const SETTINGS: &Table = &[
    ("schemas.enable", Combined),
    ("decimal.format", Combined),
    ("delegate.converter.type", Combined),
    ("delegate.converter.type.schemas.enable", Combined),
    ("converter.encoding", Carried("", Choice(&[("UTF-8", ""), ("UTF8", "")]))),
    ("replace.null.with.default", Combined),
    ("schemas.cache.size", Obsolete(TUNING)),
    ("converter.type", Obsolete(KAFKA)),
    ("plugin.version", Obsolete(KAFKA)),
    ("schema.registry.url", Obsolete("this converter uses no registry")),
];

const BY_TOPIC: &[&str] = &["io.confluent.kafka.serializers.subject.TopicNameStrategy"];
const ID_PLACES: &Words = &[
    ("io.confluent.kafka.serializers.schema.id.PrefixSchemaIdSerializer", "prefix"),
    ("io.confluent.kafka.serializers.schema.id.HeaderSchemaIdSerializer", "header"),
];
/// Of Confluent's three converters.
const REGISTRY_SETTINGS: &Table = &[
    ("connect.meta.data", Unsupported(&["true"])),
    ("enhanced.avro.schema.support", Unsupported(&["false", "true"])),
    ("enhanced.protobuf.schema.support", Unsupported(&["false", "true"])),
    ("generalized.sum.type.support", Unsupported(&["false", "true"])),
    ("scrub.invalid.names", Unsupported(&["false"])),
    ("use.latest.version", Unsupported(&["false"])),
    ("key.subject.name.strategy", Unsupported(BY_TOPIC)),
    ("value.subject.name.strategy", Unsupported(BY_TOPIC)),
    ("int.for.enums", Obsolete(READING)),
    ("wrapper.for.raw.primitives", Obsolete(READING)),
    ("use.optional.for.nonrequired", Obsolete(READING)),
];
const READING: &str = "the converter uses it only to read";

const CLOUD_EVENTS: &Table = &[
    ("serializer.type", Unsupported(&["json"])),
    ("data.serializer.type", Unsupported(&["json"])),
    ("extension.attributes.enable", Unsupported(&["true"])),
    ("metadata.source", Unsupported(&["value,id:generate,type:generate,traceparent:header,dataSchemaName:generate"])),
    ("schema.cloudevents.name", Obsolete("in JSON a CloudEvent has no schema")),
];

/// Call after the transforms, since a converter comes last.
pub(super) fn carry(connector: &mut Connector, source: &mut Keys) {
    let [value, key] = ["value.converter", "key.converter"].map(|name| converter(connector, name, source));
    if let Some(value) = value {
        set(source, "format.type", value);
    }
    if let Some(key) = key.filter(|key| Some(*key) != value) {
        set(source, "format.key", key);
    }
    match connector.take_flag("value.converter.replace.null.with.default") {
        Some(true) => set(source, "format.null_as_default", true),
        Some(false) => set(source, "format.null_snapshot", true),
        None => {}
    }
    for (name, numeric) in [("value.converter", "numeric_decimals"), ("key.converter", "numeric_key_decimals")] {
        let decimals = connector.take(&format!("{name}.decimal.format"));
        if decimals
            .and_then(|format| connector.convert(&format, Choice(&[("BASE64", ""), ("NUMERIC", "on")])))
            .is_some()
        {
            set(source, &format!("format.{numeric}"), true);
        }
        let delegate = format!("{name}.delegate.converter.type");
        if let Some(delegate) = connector.take(&delegate).and_then(|class| classify(connector, &class, source)) {
            set(source, "format.delegate", delegate);
        }
        let prefix = format!("{name}.");
        connector.apply(&prefix, SETTINGS, source);
        connector.note_rest(&prefix, SETTINGS);
    }
}

fn converter(connector: &mut Connector, name: &str, source: &mut Keys) -> Option<&'static str> {
    let class = connector.take(name).unwrap_or_else(|| {
        connector.notes.push(format!(
            "{name} is not given, so the worker's applied; JsonConverter is assumed, with schemas unless \
             {name}.schemas.enable is false"
        ));
        Property { name: name.to_owned(), value: "JsonConverter".into() }
    });
    classify(connector, &class, source)
}

fn classify(connector: &mut Connector, class: &Property, source: &mut Keys) -> Option<&'static str> {
    let prefix = format!("{}.", class.name);
    match class.class().trim_end_matches("Converter") {
        "Json" if connector.take_flag(&format!("{prefix}schemas.enable")) == Some(false) => Some("json"),
        "Json" => Some("connect-json"),
        "Avro" if class.value.contains("apicurio") => {
            apicurio_framing(connector, &prefix, source);
            registry_settings(connector, &prefix, false, source);
            Some("avro")
        }
        "Avro" => {
            registry_settings(connector, &prefix, false, source);
            Some("avro")
        }
        "Protobuf" if !class.value.contains("apicurio") => {
            protobuf_nulls(connector, &prefix, source);
            // Its schemas have no defaults, so consumers have only ever seen the default in the place of the null.
            registry_settings(connector, &prefix, class.name.starts_with("value."), source);
            Some("protobuf")
        }
        "JsonSchema" if !class.value.contains("apicurio") => {
            if connector.take_flag(&format!("{prefix}object.additional.properties")) == Some(false) {
                set(source, "format.closed_objects", true);
            }
            registry_settings(connector, &prefix, false, source);
            Some("json-schema")
        }
        "CloudEvents" if class.name == "value.converter" => {
            let has_schema = connector.take_flag(&format!("{prefix}json.schemas.enable")).unwrap_or(true);
            connector.apply(&prefix, CLOUD_EVENTS, source);
            add_routes(source, [json!({ "record": { "cloud_events": { "schema": has_schema } } })]);
            Some("json")
        }
        "String" => Some("string"),
        "ByteArray" | "BinaryData" | "ByteBuffer" => Some("bytes"),
        _ => {
            connector.discard_under(&prefix);
            let known = "those for JSON, Avro, Protobuf, JSON Schema, CloudEvents, strings and bytes";
            connector.unsupported(&class.name, &format!("this version has {known}, not {}", quotable(class.class())))
        }
    }
}

/// Version 2 of Apicurio's converter puts the id in a header, or else in eight bytes. Version 3 puts it in four.
fn apicurio_framing(connector: &mut Connector, prefix: &str, source: &mut Keys) {
    let url = connector.properties.get(&format!("{prefix}apicurio.registry.url")).cloned().unwrap_or_default();
    let is_version_3 = url.trim().trim_end_matches('/').ends_with("/v3");
    let mut flag = |name: &str| connector.take_flag(&format!("{prefix}apicurio.registry.{name}"));
    match (flag("headers.enabled").unwrap_or(!is_version_3), flag("as-confluent") == Some(true)) {
        (true, false) => set(source, "format.avro_framing", "apicurio-headers"),
        (false, false) if !is_version_3 => set(source, "format.avro_framing", "apicurio"),
        _ => {}
    }
    let warning = "the registry has Confluent's API, not Apicurio's own: consumers must look ids up through that";
    if !connector.warnings.iter().any(|given| given == warning) {
        connector.warnings.push(warning.to_owned());
    }
}

/// A format has one mode, so that of values wins. It matters to a key only if that has a column that may be null.
fn protobuf_nulls(connector: &mut Connector, prefix: &str, source: &mut Keys) {
    let mut flag = |name: &str| connector.take_flag(&format!("{prefix}{name}.for.nullables")) == Some(true);
    let mode = match (flag("optional"), flag("wrapper")) {
        (true, true) => {
            let cause = "logweir has it or `optional.for.nullables`, not both at once";
            connector.unsupported::<()>(&format!("{prefix}wrapper.for.nullables"), cause);
            return;
        }
        (true, false) => "optional",
        (false, true) => "wrappers",
        (false, false) => "zero",
    };
    if source.get("format").and_then(|format| format.get("protobuf_nulls")).is_none() {
        set(source, "format.protobuf_nulls", mode);
    }
}

/// Takes the settings of Confluent's converters, but for those that would change their schemas or subjects.
fn registry_settings(connector: &mut Connector, prefix: &str, has_null_as_default: bool, source: &mut Keys) {
    if connector.take_flag(&format!("{prefix}ignore.default.for.nullables")).map_or(has_null_as_default, |keeps| !keeps)
    {
        set(source, "format.null_as_default", true);
    }
    for (side, key) in [("value", "format.schema_id"), ("key", "format.key_schema_id")] {
        let serializer = connector.take(&format!("{prefix}{side}.schema.id.serializer"));
        let place = serializer.and_then(|class| connector.convert(&class, Choice(ID_PLACES)));
        // Keys have a converter of their own, and do not follow the values.
        let values_have_header = source.get("format").is_some_and(|format| format["schema_id"] == "header");
        if let Some(place) = place.or(values_have_header.then(|| "prefix".into())).filter(|_| prefix.starts_with(side))
        {
            set(source, key, place);
        }
    }
    for start in [
        "schema.registry.",
        "basic.auth.",
        "bearer.auth.",
        "auto.register.",
        "max.schemas.",
        "schemas.",
        "apicurio.",
        "schema.name.",
    ] {
        for name in connector.names_under(&format!("{prefix}{start}")) {
            connector.take(&name);
            connector.ignore(&name, "the schema registry is built in, and `logweir import-registry` copies yours");
        }
    }
    connector.apply(prefix, REGISTRY_SETTINGS, &mut Keys::new());
}

/// Call before the transforms, since Debezium's own plug-ins come first.
pub(super) fn carry_plug_ins(connector: &mut Connector, source: &mut Keys) {
    for name in ["converters", "post.processors"] {
        let Some(list) = connector.take(name) else { continue };
        for alias in list.entries() {
            let prefixes = [format!("{name}.{alias}."), format!("{alias}.")];
            let prefix = &prefixes[usize::from(connector.names_under(&prefixes[0]).is_empty())];
            plug_in(connector, prefix, source);
            prefixes.iter().for_each(|prefix| connector.discard_under(prefix));
        }
    }
}

fn plug_in(connector: &mut Connector, prefix: &str, source: &mut Keys) -> Option<()> {
    let class = connector.require(&format!("{prefix}type"))?;
    match class.class() {
        "TinyIntOneToBooleanConverter" => {
            let mut keys = Keys::new();
            connector.apply(prefix, &[("selector", Carried("columns", Patterns))], &mut keys);
            if connector.take_flag(&format!("{prefix}length.checker")) == Some(false) {
                set(&mut keys, "any_width", true);
            }
            add_routes(source, [json!({ "record": { "booleans": keys } })]);
        }
        "ReselectColumnsPostProcessor" => {
            connector.ignore(&class.name, "large values are filled in as they were at the change, without a query");
        }
        other => return connector.unsupported(&class.name, &format!("logweir cannot run {}", quotable(other))),
    }
    Some(())
}
