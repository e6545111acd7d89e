//! The connectors in a file: Connect's REST JSON, Kubernetes resources, or Java's `.properties`.

use std::collections::BTreeMap;

use java_properties::{LineContent, PropertiesIter};
use serde_json::{Map, Value};

use super::connector::shown;
use super::server;

const MAX_PROPERTIES: usize = 20_000;
const CLASS: &str = "connector.class";

pub(super) type Properties = BTreeMap<String, String>;

/// One connector, as Connect would be given it.
#[derive(Debug, Default)]
pub struct Definition {
    /// For messages.
    pub(super) name: Option<String>,
    pub(super) properties: Properties,
    pub(super) notes: Vec<String>,
    pub(super) errors: Vec<String>,
}

pub fn parse(text: &str) -> Result<Vec<Definition>, String> {
    let mut lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let definitions = if lines.clone().next().is_some_and(|line| line.trim_start().starts_with(['{', '[', '/'])) {
        let document = serde_json::from_reader(json_comments::StripComments::new(text.as_bytes()));
        rest_answer(document.map_err(|error| format!("it is not valid JSON: {error}"))?)?
    } else if lines.any(|line| line.starts_with("kind:")) {
        // The library's own message quotes the text.
        let line = |error: serde_saphyr::Error| error.location().map_or(1, |location| location.line());
        resources(
            serde_saphyr::from_multiple(text).map_err(|error| format!("line {} is not valid YAML", line(error)))?,
        )?
    } else {
        vec![server::from_properties(java(text)?)]
    };
    match definitions.iter().map(|definition| definition.properties.len()).max() {
        None => Err("it has no connector; in Kubernetes that is a KafkaConnector or a DebeziumServer".to_owned()),
        Some(..=MAX_PROPERTIES) => Ok(definitions),
        Some(_) => Err(format!("it has more than {MAX_PROPERTIES} properties")),
    }
}

/// A connector, wrapped or bare, a list of them, or the listing of `GET /connectors?expand=info`.
fn rest_answer(document: Value) -> Result<Vec<Definition>, String> {
    const NAMES_ONLY: &str = "it lists connectors without their properties; use GET /connectors?expand=info";
    let mut object = match document {
        Value::Object(_) if document["kind"].is_string() && document["apiVersion"].is_string() => {
            return resources(vec![document]);
        }
        Value::Object(object) => object,
        Value::Array(list) => {
            return Ok(list
                .into_iter()
                .map(rest_answer)
                .collect::<Result<Vec<_>, _>>()?
                .into_iter()
                .flatten()
                .collect());
        }
        _ => return Err(NAMES_ONLY.to_owned()),
    };
    if !object.is_empty() && object.values().all(|entry| entry["info"].is_object() || entry["status"].is_object()) {
        return rest_answer(object.values_mut().map(|entry| entry["info"].take()).collect());
    }
    let name = object.get("name").and_then(Value::as_str).map(str::to_owned);
    if let Some(Value::Object(config)) = object.remove("config") {
        object = config;
    }
    Ok(vec![Definition { name, properties: properties(object)?, ..Definition::default() }])
}

/// Strimzi's connectors, with the converters of their workers, the Debezium operator's servers, and files in ConfigMaps.
fn resources(documents: Vec<Value>) -> Result<Vec<Definition>, String> {
    let all: Vec<_> = documents
        .iter()
        .flat_map(|it| it["items"].as_array().map_or(std::slice::from_ref(it), Vec::as_slice))
        .collect();
    let mut definitions = Vec::new();
    for resource in &all {
        let (metadata, spec) = (&resource["metadata"], &resource["spec"]);
        let mut definition = match resource["kind"].as_str() {
            Some("KafkaConnector") => {
                let is_its_worker = |other: &&&Value| {
                    other["kind"] == "KafkaConnect"
                        && other["metadata"]["name"] == metadata["labels"]["strimzi.io/cluster"]
                };
                strimzi(spec, all.iter().find(is_its_worker).map(|worker| &worker["spec"]["config"]))?
            }
            Some("DebeziumServer") => server::from_properties(properties(server::spelt_as_properties(spec))?),
            Some("ConfigMap") => {
                let files = resource["data"].as_object().into_iter().flatten().filter_map(|(_, file)| file.as_str());
                for file in files.filter(|file| file.contains(CLASS) && !file.contains("ConfigMap")) {
                    definitions.extend(parse(file)?);
                }
                continue;
            }
            _ => continue,
        };
        definition.name = metadata["name"].as_str().map(str::to_owned);
        definitions.push(definition);
    }
    Ok(definitions)
}

fn strimzi(spec: &Value, worker: Option<&Value>) -> Result<Definition, String> {
    let mut config = spec["config"].as_object().cloned().unwrap_or_default();
    config.insert(CLASS.to_owned(), spec["class"].clone());
    for converter in ["key.converter", "value.converter"] {
        if !config.contains_key(converter) {
            let inherited = worker.and_then(Value::as_object).into_iter().flatten();
            config.extend(
                inherited.filter(|(name, _)| name.starts_with(converter)).map(|(name, it)| (name.clone(), it.clone())),
            );
        }
    }
    Ok(Definition { properties: properties(config)?, ..Definition::default() })
}

fn properties(object: Map<String, Value>) -> Result<Properties, String> {
    let properties = object.into_iter().filter_map(|(name, value)| match value {
        Value::Null => None,
        Value::String(text) => Some(Ok((name.trim().to_owned(), text))),
        Value::Bool(_) | Value::Number(_) => Some(Ok((name.trim().to_owned(), value.to_string()))),
        Value::Array(_) | Value::Object(_) => Some(Err(format!(
            "`{}` holds a list or an object, where Connect takes text, a number or a boolean",
            shown(&name)
        ))),
    });
    properties.collect()
}

fn java(text: &str) -> Result<Properties, String> {
    let mut properties = BTreeMap::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        // The library's own message may quote the line.
        let line = line.map_err(|error| {
            format!("line {} has a bad escape; write a backslash as `\\\\`", error.line_number().unwrap_or(1))
        })?;
        let LineContent::KVPair(name, value) = line.content() else { continue };
        // Connect has only these names without a dot. Any other word may be a password that slipped onto its own line.
        let is_name = name.contains('.') || ["name", "transforms", "predicates", "converters"].contains(&name.as_str());
        if !is_name {
            return Err(format!(
                "line {} does not start with a property's name; expected Connect's JSON, or lines such as \
                 `database.hostname=db`",
                line.line_number()
            ));
        }
        if name == CLASS && value.starts_with(['"', '\'']) {
            return Err(format!(
                "line {}: in a .properties file quotes are part of a value; remove them",
                line.line_number()
            ));
        }
        properties.insert(name.clone(), value.clone());
    }
    Ok(properties)
}
