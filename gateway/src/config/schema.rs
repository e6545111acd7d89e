//! The JSON Schema of the file, generated from the types that decode it. A field's doc comment is its description.
//!
//! `schemars` describes what serde would take from JSON. `decode` takes more, so the result is loosened to match: a
//! variable for any scalar, any scalar for text, a lone scalar for a list, and nothing at all for a list or a map.

use std::collections::HashSet;

use capture::Connector;
use schemars::transform::{Transform, transform_subschemas};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::source::{MAX_NAME_BYTES, SourceKeys};
use super::{FileKeys, IGNORED_PREFIX, MAX_SOURCES};
use crate::connectors::{self, PerConnector};

const DEFINITIONS: &str = "#/$defs/";

type Keys = Map<String, Value>;

pub fn json_schema() -> Value {
    let mut root = SchemaGenerator::default().into_root_schema_for::<FileKeys>();
    let mut maps = HashSet::new();
    if let Some(Value::Object(definitions)) = root.get_mut("$defs") {
        for (name, definition) in definitions {
            // A type's own comment is for those who read the code.
            definition.as_object_mut().map(|definition| definition.shift_remove("description"));
            maps.extend((definition["type"] == "object").then(|| format!("{DEFINITIONS}{name}")));
        }
    }
    Loosen { maps }.transform(&mut root);
    let mut root = root.to_value();
    root["title"] = "logweir configuration".into();
    root["patternProperties"][format!("^{IGNORED_PREFIX}")]["description"] = "Ignored, so it can hold anchors.".into();
    for (name, definition) in scalars() {
        root["$defs"][name] = definition;
    }
    root
}

fn scalars() -> [(&'static str, Value); 4] {
    let forms = "${NAME}, ${NAME:-default} or ${secret:NAME}.";
    let digits = json!({ "type": "string", "pattern": r"^\s*[0-9]+\s*$" });
    let words = json!({ "enum": ["true", "false", "yes", "no", "on", "off"] });
    [
        ("Reference", json!({ "description": forms, "type": "string", "pattern": r"\$\{" })),
        ("Text", json!({ "type": ["string", "number", "boolean", "null"] })),
        ("NumberAsText", json!({ "anyOf": [digits, named("Reference")] })),
        ("Boolean", json!({ "anyOf": [{ "type": "boolean" }, words, named("Reference")] })),
    ]
}

fn named(name: &str) -> Value {
    json!({ "$ref": format!("{DEFINITIONS}{name}") })
}

/// A source has the keys that all share, and those of every connector.
pub(super) fn sources(generator: &mut SchemaGenerator) -> Schema {
    // First, since it registers the engines that `format.connector` lists.
    let connectors = connectors::all::<ConnectorSchema>();
    let mut keys = keys_of::<SourceKeys>(generator);
    keys.extend(keys_of::<capture::RecordOptions>(generator));
    keys.extend(keys_of::<capture::ReadOptions>(generator));
    for connector in &connectors {
        for (key, mut schema) in (connector.keys)(generator) {
            let about = schema["description"].as_str().unwrap_or_default();
            schema["description"] = format!("{} only. {about}", connector.name).into();
            if let Some(other) = keys.shift_remove(&key) {
                let about = [&other, &schema].map(|each| each["description"].as_str().unwrap_or_default()).join(" ");
                schema = json!({ "description": about, "anyOf": [other, schema] });
            }
            keys.insert(key, schema);
        }
    }
    if let Some(url) = keys.get_mut("url") {
        url["examples"] = connectors.iter().map(|connector| connector.example_url).collect();
    }
    let source = json!({ "type": "object", "properties": keys, "additionalProperties": false, "required": ["url"] });
    generator.definitions_mut().insert("Source".to_owned(), source);
    json_schema!({
        "type": "object",
        "additionalProperties": named("Source"),
        "maxProperties": MAX_SOURCES,
        "propertyNames": { "pattern": format!("^[A-Za-z0-9_-][A-Za-z0-9_.-]{{0,{}}}$", MAX_NAME_BYTES - 1) },
    })
}

struct ConnectorSchema {
    name: &'static str,
    example_url: &'static str,
    keys: fn(&mut SchemaGenerator) -> Keys,
}

impl PerConnector for ConnectorSchema {
    fn of<C: Connector>() -> Self {
        let keys = |generator: &mut SchemaGenerator| {
            let mut keys = keys_of::<C::RecordOptions>(generator);
            keys.extend(keys_of::<C::ReadOptions>(generator));
            keys
        };
        Self { name: C::NAME, example_url: C::EXAMPLE_URL, keys }
    }
}

fn keys_of<T: JsonSchema>(generator: &mut SchemaGenerator) -> Keys {
    match T::json_schema(generator).remove("properties") {
        Some(Value::Object(keys)) => keys,
        _ => Keys::new(),
    }
}

struct Loosen {
    /// The references to the types that are maps.
    maps: HashSet<String>,
}

impl Transform for Loosen {
    fn transform(&mut self, schema: &mut Schema) {
        if let Some(keywords) = schema.as_object_mut() {
            tidy(keywords);
            join_words(keywords);
        }
        transform_subschemas(self, schema);
        let Some(keywords) = schema.as_object_mut() else { return };
        let (notes, strict): (Keys, Keys) = std::mem::take(keywords)
            .into_iter()
            .partition(|(keyword, _)| matches!(keyword.as_str(), "description" | "default" | "examples"));
        *keywords = notes;
        if let Value::Object(loose) = self.loosen(strict.into()) {
            keywords.extend(loose);
        }
    }
}

impl Loosen {
    fn loosen(&self, mut schema: Value) -> Value {
        // An `Option` has `null` as its second type.
        let kind = schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or_default().to_owned();
        let or_else = |schema: Value, name: &str| json!({ "anyOf": [schema, named(name)] });
        match kind.as_str() {
            "string" if schema["enum"].is_array() || schema["pattern"].is_string() => or_else(schema, "Reference"),
            "string" => named("Text"),
            "boolean" => named("Boolean"),
            "integer" | "number" => or_else(schema, "NumberAsText"),
            "array" => {
                schema["type"] = json!(["array", "null"]);
                let item = schema["items"].clone();
                let is_named_map = item["$ref"].as_str().is_some_and(|name| self.maps.contains(name));
                if is_named_map || item["properties"].is_object() { schema } else { json!({ "anyOf": [schema, item] }) }
            }
            "object" if schema["required"].is_null() && schema["oneOf"].is_null() => {
                schema["type"] = json!(["object", "null"]);
                schema
            }
            _ => schema,
        }
    }
}

/// Leaves out what says nothing to a user, and states the limit that a Rust type implies.
fn tidy(keywords: &mut Keys) {
    if let Some(Value::String(description)) = keywords.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if keywords.get("default").is_some_and(|value| value.is_null() || value.is_object() || value.is_array()) {
        keywords.shift_remove("default");
    }
    keywords.shift_remove("writeOnly");
    if keywords.shift_remove("format").is_some_and(|format| format == "uint32") {
        keywords.entry("maximum").or_insert(u32::MAX.into());
    }
}

/// An enum whose variants have comments is a `oneOf`, in which a variable would fit every word.
fn join_words(keywords: &mut Keys) {
    let Some(Value::Array(variants)) = keywords.get("oneOf") else { return };
    let mut words = Vec::new();
    let mut others = Vec::new();
    for variant in variants {
        match (&variant["const"], &variant["enum"]) {
            (word @ Value::String(_), _) => words.push(word.clone()),
            (_, Value::Array(more)) => words.extend(more.iter().cloned()),
            _ => others.push(described_at_its_key(variant.clone())),
        }
    }
    if words.is_empty() {
        keywords.insert("oneOf".to_owned(), others.into());
        return;
    }
    keywords.shift_remove("oneOf");
    if others.is_empty() {
        keywords.insert("type".to_owned(), "string".into());
        keywords.insert("enum".to_owned(), words.into());
    } else {
        others.insert(0, json!({ "type": "string", "enum": words }));
        keywords.insert("anyOf".to_owned(), others.into());
    }
}

/// A variant with a value is a map of one key, and an editor shows the description of that key.
fn described_at_its_key(mut variant: Value) -> Value {
    let description = variant.as_object_mut().and_then(|keywords| keywords.shift_remove("description"));
    if let Some(description) = description
        && let Some(key) = variant["required"][0].as_str().map(str::to_owned)
    {
        variant["properties"][key]["description"] = description;
    }
    variant
}

/// Fails if the copy of `generated` under `docs/` is stale. With `LOGWEIR_REWRITE_DOCS` set, it rewrites the copy.
#[cfg(test)]
pub fn assert_published(name: &str, generated: &Value) {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(name);
    let text = format!("{generated:#}\n");
    if std::env::var_os("LOGWEIR_REWRITE_DOCS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let remedy = "LOGWEIR_REWRITE_DOCS=1 cargo test --bin logweir generated";
    assert!(std::fs::read_to_string(&path).unwrap() == text, "docs/{name} is stale; rewrite it with: {remedy}");
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_generated_json_schema_is_the_one_in_the_docs() {
        super::assert_published("logweir.schema.json", &super::json_schema());
    }
}
