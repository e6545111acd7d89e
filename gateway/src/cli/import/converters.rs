//! `key.converter` and `value.converter`, and Debezium's own plug-ins for values.

use super::Keys;
use super::classes::Class::{Carried, Combined, Obsolete, Unsupported};
use super::classes::Kind::Choice;
use super::classes::{Table, set};
use super::connector::{Connector, Property};
use super::properties::{KAFKA, NULLS, TUNING};
use crate::config::quotable;

/// The settings under `key.converter.` and `value.converter.`.
const SETTINGS: &Table = &[
    ("schemas.enable", Combined),
    ("decimal.format", Combined),
    ("delegate.converter.type", Combined),
    ("delegate.converter.type.schemas.enable", Combined),
    ("converter.encoding", Carried("", Choice(&[("UTF-8", ""), ("UTF8", "")]))),
    ("replace.null.with.default", Obsolete(NULLS)),
    ("schemas.cache.size", Obsolete(TUNING)),
    ("converter.type", Obsolete(KAFKA)),
    ("plugin.version", Obsolete(KAFKA)),
    ("schema.registry.url", Obsolete("this converter uses no registry")),
];

const BY_TOPIC: &[&str] = &["io.confluent.kafka.serializers.subject.TopicNameStrategy"];
const AVRO_SETTINGS: &Table = &[
    ("connect.meta.data", Unsupported(&["true"])),
    ("enhanced.avro.schema.support", Unsupported(&["false", "true"])),
    ("scrub.invalid.names", Unsupported(&["false"])),
    ("use.latest.version", Unsupported(&["false"])),
    ("key.subject.name.strategy", Unsupported(BY_TOPIC)),
    ("value.subject.name.strategy", Unsupported(BY_TOPIC)),
    ("ignore.default.for.nullables", Obsolete(NULLS)),
];

pub(super) fn carry(connector: &mut Connector, source: &mut Keys) {
    let [value, key] = ["value.converter", "key.converter"].map(|name| converter(connector, name));
    if let Some(value) = value {
        set(source, "format.type", value);
    }
    if let Some(key) = key.filter(|key| Some(*key) != value) {
        set(source, "format.key", key);
    }
    if connector.take_flag("value.converter.replace.null.with.default") == Some(false) {
        set(source, "format.null_snapshot", true);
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
        if let Some(delegate) = connector.take(&delegate).and_then(|class| classify(connector, &class)) {
            set(source, "format.delegate", delegate);
        }
        let prefix = format!("{name}.");
        connector.apply(&prefix, SETTINGS, source);
        connector.refuse_rest(&prefix, SETTINGS);
    }
    refuse_plug_ins(connector);
}

fn converter(connector: &mut Connector, name: &str) -> Option<&'static str> {
    let class = connector.take(name).unwrap_or_else(|| {
        connector.notes.push(format!(
            "{name} is not given, so the worker's applied; JsonConverter is assumed, with schemas unless \
             {name}.schemas.enable is false"
        ));
        Property { name: name.to_owned(), value: "JsonConverter".into() }
    });
    classify(connector, &class)
}

fn classify(connector: &mut Connector, class: &Property) -> Option<&'static str> {
    let prefix = format!("{}.", class.name);
    match class.class().trim_end_matches("Converter") {
        "Json" if connector.take_flag(&format!("{prefix}schemas.enable")) == Some(false) => Some("json"),
        "Json" => Some("connect-json"),
        "Avro" if !class.value.contains("apicurio") => {
            registry_settings(connector, &prefix);
            Some("avro")
        }
        "String" => Some("string"),
        "ByteArray" | "BinaryData" | "ByteBuffer" => Some("bytes"),
        _ => {
            connector.discard_under(&prefix);
            connector.need_value(class)?;
            let known =
                "JsonConverter, Confluent's AvroConverter, StringConverter, ByteArrayConverter and BinaryDataConverter";
            connector.unsupported(&class.name, &format!("this version has {known}, not {}", quotable(class.class())))
        }
    }
}

/// Takes the settings of Confluent's converter, but for those that would change its schemas or subjects.
fn registry_settings(connector: &mut Connector, prefix: &str) {
    for start in ["schema.registry.", "basic.auth.", "bearer.auth.", "auto.register.", "max.schemas.", "schemas."] {
        for name in connector.names_under(&format!("{prefix}{start}")) {
            connector.take(&name);
            connector.ignore(&name, "the schema registry is built in, and `logweir import-registry` copies yours");
        }
    }
    connector.apply(prefix, AVRO_SETTINGS, &mut Keys::new());
}

fn refuse_plug_ins(connector: &mut Connector) {
    for name in ["converters", "post.processors"] {
        let Some(list) = connector.take(name) else { continue };
        connector.unsupported::<()>(name, "logweir does not run Java plug-ins");
        for alias in list.entries() {
            connector.discard_under(&format!("{alias}."));
            connector.discard_under(&format!("{name}.{alias}."));
        }
    }
}
