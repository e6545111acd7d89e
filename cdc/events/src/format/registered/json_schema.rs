//! JSON Schema, as Confluent's `JsonSchemaConverter` writes it. The data is Connect's JSON, but for some maps.

use super::json_values::{entries, items, members, spelt};
use crate::format::batch::{Batch, SourceColumn};
use crate::format::datum::Datum;
use crate::format::json;
use crate::format::node::Node;
use crate::format::program::{Program, RunCache};
use crate::format::schema::{Kind, Primitive, Schema};

/// Keywords, each with its JSON.
type Keywords<'a> = Vec<(&'a str, String)>;

pub struct Writer {
    program: Program,
    has_pairs: bool,
    is_closed: bool,
}

impl Writer {
    pub fn new(node: &Node, repeated: &[SourceColumn], is_closed: bool) -> Self {
        Self { program: Program::new(b"", &node.part, b"", repeated), has_pairs: has_pairs(&node.schema), is_closed }
    }

    pub fn write(&self, schema: &Schema, batch: &Batch<'_>, row: usize, cache: &mut RunCache, out: &mut Vec<u8>) {
        let start = out.len();
        self.program.write(batch, row, cache, out);
        if self.has_pairs {
            let plain = out.split_off(start);
            name_pairs(schema, &String::from_utf8_lossy(&plain), out);
        }
    }

    pub fn text(&self, schema: &Schema) -> String {
        self.describe(schema, None)
    }

    /// `index` is its place among a struct's fields.
    fn describe(&self, schema: &Schema, index: Option<usize>) -> String {
        let mut keywords = self.shape(schema);
        keywords.extend(annotations(schema));
        if schema.optional {
            keywords = vec![("oneOf", format!(r#"[{{"type":"null"}},{}]"#, object(keywords)))];
        }
        keywords.extend(index.map(|index| ("connect.index", index.to_string())));
        object(keywords)
    }

    fn shape(&self, schema: &Schema) -> Keywords<'static> {
        let of_type = |name| ("type", quoted(name));
        let in_connect = |name| ("connect.type", quoted(name));
        match &schema.kind {
            Kind::Primitive(plain @ (Primitive::Boolean | Primitive::String)) => vec![of_type(plain.name())],
            Kind::Primitive(Primitive::Float) => vec![of_type("number"), in_connect("float32")],
            Kind::Primitive(Primitive::Double) => vec![of_type("number"), in_connect("float64")],
            Kind::Primitive(Primitive::Bytes) => {
                vec![of_type(if schema.is_connects("Decimal") { "number" } else { "string" }), in_connect("bytes")]
            }
            Kind::Primitive(integer) => vec![of_type("integer"), in_connect(integer.name())],
            Kind::Array(items) => vec![of_type("array"), ("items", self.describe(items, None))],
            Kind::Map(pair) if is_object(&pair.0) => {
                vec![of_type("object"), in_connect("map"), ("additionalProperties", self.describe(&pair.1, None))]
            }
            Kind::Map(pair) => {
                let sides = vec![("key", self.describe(&pair.0, Some(0))), ("value", self.describe(&pair.1, Some(1)))];
                let entry = vec![of_type("object"), ("properties", object(sides))];
                vec![of_type("array"), in_connect("map"), ("items", object(entry))]
            }
            Kind::Struct(fields) => {
                let described = |(index, (name, field)): (usize, &'_ (String, Schema))| {
                    (name.clone(), self.describe(field, Some(index)))
                };
                let mut keywords = vec![of_type("object")];
                keywords.extend(self.is_closed.then(|| ("additionalProperties", "false".to_owned())));
                keywords.extend(
                    (!fields.is_empty()).then(|| ("properties", object(fields.iter().enumerate().map(described)))),
                );
                keywords
            }
        }
    }
}

fn annotations(schema: &Schema) -> impl Iterator<Item = (&'static str, String)> {
    let parameters = || object(schema.parameters.iter().map(|(name, value)| (name, quoted(value))));
    let all = [
        ("title", schema.name.as_deref().map(quoted)),
        ("description", schema.doc.map(quoted)),
        ("default", schema.default.as_deref().map(|json| String::from_utf8_lossy(json).into_owned())),
        ("connect.version", schema.version.map(|version| version.to_string())),
        ("connect.parameters", (!schema.parameters.is_empty()).then(parameters)),
    ];
    all.into_iter().filter_map(|(keyword, json)| Some((keyword, json?)))
}

fn quoted(text: &str) -> String {
    spelt(Datum::Text(text))
}

fn object(members: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> String {
    let members: Vec<_> = members.into_iter().map(|(name, json)| format!("{}:{json}", quoted(name.as_ref()))).collect();
    format!("{{{}}}", members.join(","))
}

/// Whether a map with such keys is an object.
fn is_object(keys: &Schema) -> bool {
    keys.kind == Kind::Primitive(Primitive::String) && !keys.optional
}

fn has_pairs(schema: &Schema) -> bool {
    match &schema.kind {
        Kind::Primitive(_) => false,
        Kind::Array(items) => has_pairs(items),
        Kind::Map(pair) => !is_object(&pair.0),
        Kind::Struct(fields) => fields.iter().any(|(_, field)| has_pairs(field)),
    }
}

/// Copies Connect's JSON, with `{"key":1,"value":2}` for each `[1,2]` of a map.
fn name_pairs(schema: &Schema, text: &str, out: &mut Vec<u8>) {
    match &schema.kind {
        Kind::Array(item) if text.starts_with('[') => {
            json::array(items(text), out, |it, out| name_pairs(item, it.get(), out))
        }
        Kind::Map(pair) if text != "null" && !is_object(&pair.0) => {
            json::array(entries(text), out, |(key, value), out| {
                out.extend_from_slice(format!(r#"{{"key":{key},"value":{value}}}"#).as_bytes());
            })
        }
        Kind::Struct(fields) if text.starts_with('{') => {
            let values = members(text);
            let present = fields.iter().filter_map(|(name, field)| Some((name.as_str(), (field, *values.get(name)?))));
            json::object(present, out, |(field, value), out| name_pairs(field, value.get(), out));
        }
        _ => out.extend_from_slice(text.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_whose_keys_are_numbers_is_a_list_of_objects() {
        let map = Schema::map(Primitive::Int16.required(), Primitive::Double.required());
        let schema = Schema::structure([("n", Primitive::Int32.required()), ("maps", map.optional().array())]);
        let mut out = Vec::new();
        name_pairs(&schema, r#"{"n":1,"maps":[[[1,0.5]],null]}"#, &mut out);
        assert!(has_pairs(&schema));
        assert_eq!(str::from_utf8(&out), Ok(r#"{"n":1,"maps":[[{"key":1,"value":0.5}],null]}"#));
    }
}
