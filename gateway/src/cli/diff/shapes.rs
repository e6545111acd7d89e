//! What many records have in common, numbered once for both sides: lists of fields, schemas and sources.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

/// Ends each name in a layout.
pub(super) const NAME_END: char = '\0';
pub(super) const NO_SCHEMA: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Shapes {
    layouts: IndexSet<String>,
    sources: IndexSet<String>,
    schemas: IndexMap<u64, Arc<Schema>>,
}

#[derive(Default)]
pub(super) struct Schema {
    /// What it says of each field itself, by the field's path. The root's is empty.
    pub parts: BTreeMap<String, String>,
    /// As JSON, by the column's name.
    pub defaults: HashMap<String, String>,
}

impl Shapes {
    pub fn number_layout(&mut self, names: &str) -> u32 {
        self.layouts.insert_full(names.to_owned()).0 as u32
    }

    pub fn number_source(&mut self, name: &str) -> u32 {
        self.sources.insert_full(name.to_owned()).0 as u32
    }

    pub fn number_schema(&mut self, json: &[u8]) -> (u32, Arc<Schema>) {
        let entry = self.schemas.entry(xxh3_64(json));
        (entry.index() as u32, entry.or_insert_with(|| Arc::new(Schema::of(json))).clone())
    }

    pub fn names(&self, layout: u32) -> impl Iterator<Item = &str> {
        self.layouts[layout as usize].split_terminator(NAME_END)
    }

    pub fn schema(&self, number: u32) -> Option<&Schema> {
        self.schemas.get_index(number as usize).map(|(_, schema)| &**schema)
    }
}

impl Schema {
    pub fn of(json: &[u8]) -> Self {
        let mut schema = Self::default();
        schema.add(String::new(), serde_json::from_slice(json).unwrap_or_default());
        schema
    }

    fn add(&mut self, path: String, mut json: Value) {
        self.take_fields(&path, &mut json);
        json.sort_all_objects();
        self.parts.insert(path, json.to_string());
    }

    fn add_field(&mut self, path: &str, name: &str, field: Value) {
        // An optional field of a JSON Schema has its default in its second branch.
        let default = [&field["default"], &field["oneOf"][1]["default"]].into_iter().find(|it| !it.is_null());
        if let Some(default) = default.filter(|_| matches!(path, "" | "before" | "after")) {
            self.defaults.insert(name.to_owned(), default.to_string());
        }
        self.add(if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }, field);
    }

    /// Leaves only their names. Connect has a name in `field` and Avro in `name`, and JSON Schema has `properties`.
    fn take_fields(&mut self, path: &str, json: &mut Value) {
        match json {
            Value::Array(branches) => branches.iter_mut().for_each(|branch| self.take_fields(path, branch)),
            Value::Object(object) => {
                for field in object.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten() {
                    let name = field["field"].as_str().or(field["name"].as_str()).unwrap_or_default().to_owned();
                    self.add_field(path, &name, std::mem::replace(field, name.clone().into()));
                }
                for (name, field) in object.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
                    self.add_field(path, name, field.take());
                }
                for inner in ["type", "oneOf"] {
                    object.get_mut(inner).into_iter().for_each(|kind| self.take_fields(path, kind));
                }
            }
            _ => {}
        }
    }
}
