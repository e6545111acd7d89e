//! Keeps `docs/logweir.schema.json` true to the types that read the file: the same keys, choices and kinds of value.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::error::ConfigError;
use super::{FileKeys, yaml};

/// Too far from any key or choice for one to be suggested, so the mistake lists them all.
const STRANGER: &str = "zzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzz";
/// The type that reads it is shared with routes, and a view refuses the key afterwards.
const REFUSED_LATER: (&str, &str) = ("views.x.flatten", "topic_column");

/// `None` is an item of a list.
type Path<'a> = Vec<Option<&'a str>>;

struct Walk<'a> {
    root: &'a Value,
    keys: usize,
}

/// What is said of `value` at `path`, unless it is only that a key is missing above it.
fn objection(path: &Path, value: Value) -> Option<String> {
    let wrap = |value, step: &Option<&str>| match step {
        Some(key) => Value::Object(Map::from_iter([((*key).to_owned(), value)])),
        None => json!([value]),
    };
    let root = yaml::parse(&path.iter().rev().fold(value, wrap).to_string(), &|_| Ok(String::new()), None).unwrap();
    let error: ConfigError = FileKeys::deserialize(&root).err()?;
    (error.path.len() >= path.len()).then_some(error.message)
}

fn listed(objection: Option<String>, introduction: &str) -> Option<BTreeSet<String>> {
    Some(objection?.split_once(introduction)?.1.split(", ").map(str::to_owned).collect())
}

impl<'a> Walk<'a> {
    fn visit(&mut self, schema: &'a Value, path: &Path<'a>) {
        let place = path.iter().map(|step| step.unwrap_or("[]")).collect::<Vec<_>>().join(".");
        let accepts = |value: Value| assert_eq!(objection(path, value.clone()), None, "{place}: {value}");
        let below = |step| [path.as_slice(), &[step]].concat();
        match schema["$ref"].as_str().map(|name| name.trim_start_matches("#/$defs/")) {
            Some("reference" | "numberAsText") | None => {}
            Some("text") => accepts(json!("any text")),
            Some("boolean") => accepts(json!(true)),
            Some("duration") => accepts(json!("90s")),
            Some("size") => accepts(json!("3MiB")),
            Some(name) => self.visit(&self.root["$defs"][name], path),
        }
        schema["anyOf"].as_array().into_iter().flatten().for_each(|choice| self.visit(choice, path));
        schema.get("maximum").cloned().into_iter().for_each(accepts);
        if let Some(choices) = schema["enum"].as_array() {
            choices.iter().cloned().for_each(accepts);
            for known in listed(objection(path, json!(STRANGER)), "the choices are ").expect(&place) {
                let takes_keys = objection(path, json!(known)).is_some();
                assert!(takes_keys || choices.contains(&json!(known)), "the schema lacks `{known}` at {place}");
            }
        }
        if let Some(properties) = schema["properties"].as_object() {
            let answer = objection(path, json!({ STRANGER: 1 }));
            let known = listed(answer.clone(), "the keys here are ");
            let mut known = known.or_else(|| listed(answer, "the choices are ")).expect(&place);
            known.retain(|key| (place.as_str(), key.as_str()) != REFUSED_LATER);
            known.retain(|key| schema.get("minProperties").is_none() || objection(path, json!(key)).is_some());
            assert_eq!(known, properties.keys().cloned().collect(), "the binary's keys and the schema's at `{place}`");
            for (key, property) in properties {
                assert!(property["description"].is_string(), "{place}.{key} has no description");
                self.keys += 1;
                self.visit(property, &below(Some(key)));
            }
        }
        if schema["additionalProperties"].is_object() && place != "sources" {
            self.visit(&schema["additionalProperties"], &below(Some("x")));
        }
        if schema["items"].is_object() {
            self.visit(&schema["items"], &below(None));
        }
    }
}

#[test]
fn the_published_schema_has_exactly_the_keys_and_choices_that_the_file_takes() {
    let root: Value = serde_json::from_str(include_str!("../../../docs/logweir.schema.json")).unwrap();
    let mut walk = Walk { root: &root, keys: 0 };
    walk.visit(&root, &Vec::new());
    assert!(walk.keys > 100, "only {} keys were reached", walk.keys);
}
