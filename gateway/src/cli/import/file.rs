//! A connector's file as properties: Connect's REST JSON, wrapped or bare, or Java's `.properties`.

use std::collections::BTreeMap;

use java_properties::{LineContent, PropertiesIter};
use serde_json::Value;

const MAX_PROPERTIES: usize = 20_000;

pub(super) fn parse(text: &str) -> Result<BTreeMap<String, String>, String> {
    let properties = if text.trim_start().starts_with(['{', '[']) { json(text)? } else { java(text)? };
    if properties.len() > MAX_PROPERTIES {
        return Err(format!("it has more than {MAX_PROPERTIES} properties"));
    }
    Ok(properties)
}

fn json(text: &str) -> Result<BTreeMap<String, String>, String> {
    let document = serde_json::from_str(text).map_err(|error| format!("it is not valid JSON: {error}"))?;
    let Value::Object(mut object) = document else {
        return Err("it holds a list; give one connector, as GET /connectors/<name> returns it".into());
    };
    if let Some(Value::Object(config)) = object.remove("config") {
        object = config;
    }
    let properties = object.into_iter().filter_map(|(name, value)| match value {
        Value::Null => None,
        Value::String(text) => Some(Ok((name.trim().to_owned(), text))),
        Value::Bool(_) | Value::Number(_) => Some(Ok((name.trim().to_owned(), value.to_string()))),
        Value::Array(_) | Value::Object(_) => Some(Err(format!(
            "`{}` holds a list or an object, where Connect takes text, a number or a boolean; give one connector, as \
             GET /connectors/<name> returns it",
            super::connector::shown(&name)
        ))),
    });
    properties.collect()
}

fn java(text: &str) -> Result<BTreeMap<String, String>, String> {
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
        if name == "connector.class" && value.starts_with(['"', '\'']) {
            return Err(format!(
                "line {}: in a .properties file quotes are part of a value; remove them",
                line.line_number()
            ));
        }
        properties.insert(name.clone(), value.clone());
    }
    Ok(properties)
}
