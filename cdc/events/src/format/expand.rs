//! An outbox's JSON payload as a struct, with the schema that Debezium infers from it.

use std::collections::HashMap;

use serde_json::{Number, Value};

use super::datum::Datum;
use super::json;
use super::options::JsonNulls;
use super::schema::{Kind, Primitive, Schema};

pub struct Expanded {
    pub schema: Schema,
    document: Value,
}

/// The elements of an array have no type in common.
struct Mixed;

impl Expanded {
    /// `None` where the payload stays text: it is not an object or an array, or no schema describes it.
    pub fn parse(payload: Datum<'_>, nulls: JsonNulls) -> Option<Self> {
        // An outbox's structs are named after their paths, and a logical message's have no root.
        let (text, root) = match payload {
            Datum::Text(text) => (text, "payload"),
            Datum::Bytes(bytes) => (str::from_utf8(bytes).ok()?, ""),
            _ => return None,
        };
        if !text.starts_with(['{', '[']) {
            return None;
        }
        // The parser's limit on nesting also bounds the recursion below.
        let document = serde_json::from_str(text).ok()?;
        Some(Self { schema: infer(root, &document, nulls).ok()??, document })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        write(&self.document, &self.schema, out);
    }
}

/// `None` for what says nothing about its type, and is left out: an empty array, and usually a null.
fn infer(path: &str, value: &Value, nulls: JsonNulls) -> Result<Option<Schema>, Mixed> {
    Ok(match value {
        Value::Null => (nulls == JsonNulls::OptionalBytes).then(|| Primitive::Bytes.optional()),
        Value::Bool(_) => Some(Primitive::Boolean.optional()),
        Value::String(_) => Some(Primitive::String.optional()),
        Value::Number(number) => Some(number_type(number).optional()),
        Value::Array(items) if items.is_empty() => None,
        Value::Array(items) => Some(item_schema(path, items, nulls)?.array().optional()),
        Value::Object(members) => {
            let mut fields = Vec::new();
            for (name, member) in members {
                fields.extend(
                    infer(format!("{path}.{name}").trim_start_matches('.'), member, nulls)?
                        .map(|schema| (name, schema)),
                );
            }
            Some(Schema { name: (!path.is_empty()).then(|| path.to_owned()), ..Schema::structure(fields).optional() })
        }
    })
}

fn number_type(number: &Number) -> Primitive {
    match number.as_i64().map(i32::try_from) {
        Some(Ok(_)) => Primitive::Int32,
        Some(Err(_)) => Primitive::Int64,
        None => Primitive::Double,
    }
}

fn item_schema(path: &str, items: &[Value], nulls: JsonNulls) -> Result<Schema, Mixed> {
    let mut schemas = Vec::new();
    for item in items.iter().filter(|item| !item.is_null()) {
        schemas.extend(infer(path, item, nulls)?);
    }
    let differ = |pair: &[Schema]| matches!(pair[0].kind, Kind::Primitive(_)) && pair[0] != pair[1];
    if schemas.windows(2).any(differ) {
        return Err(Mixed);
    }
    if schemas.is_empty() {
        return infer(path, &Value::Null, nulls)?.ok_or(Mixed);
    }
    // Debezium loses `optional` when it merges structs that differ.
    let optional = schemas.windows(2).all(|pair| pair[0] == pair[1]) || items.contains(&Value::Null);
    Ok(Schema { optional, ..merge(schemas)? })
}

/// The schema that holds all of several: every field of any, and the widest number.
fn merge(mut schemas: Vec<Schema>) -> Result<Schema, Mixed> {
    let is_null = |schema: &Schema| schema.kind == Kind::Primitive(Primitive::Bytes);
    if !schemas.iter().all(is_null) {
        schemas.retain(|schema| !is_null(schema));
    }
    let name = schemas.first().and_then(|first| first.name.clone());
    let mut primitives = Vec::new();
    let mut items = Vec::new();
    let mut structs = Vec::new();
    for schema in schemas {
        match schema.kind {
            Kind::Primitive(primitive) => primitives.push(primitive),
            Kind::Array(item) => items.push(*item),
            Kind::Struct(fields) => structs.push(fields),
            Kind::Map(_) => return Err(Mixed),
        }
    }
    let merged = match (primitives.is_empty(), items.is_empty(), structs.is_empty()) {
        (false, true, true) => widest(&primitives)?.required(),
        (true, false, true) => merge(items)?.array(),
        (true, true, false) => Schema { name, ..merge_fields(structs)? },
        _ => return Err(Mixed),
    };
    Ok(merged.optional())
}

fn widest(primitives: &[Primitive]) -> Result<Primitive, Mixed> {
    let numbers = [Primitive::Double, Primitive::Int64, Primitive::Int32];
    match primitives {
        [first, rest @ ..] if rest.iter().all(|other| other == first) => Ok(*first),
        _ if primitives.iter().all(|primitive| numbers.contains(primitive)) => {
            numbers.into_iter().find(|number| primitives.contains(number)).ok_or(Mixed)
        }
        _ => Err(Mixed),
    }
}

fn merge_fields(structs: Vec<Vec<(String, Schema)>>) -> Result<Schema, Mixed> {
    let mut by_name: HashMap<String, (usize, Vec<Schema>)> = HashMap::new();
    for (order, (name, schema)) in structs.into_iter().flatten().enumerate() {
        by_name.entry(name).or_insert((order, Vec::new())).1.push(schema);
    }
    let mut fields = Vec::from_iter(by_name);
    fields.sort_by_key(|(_, (order, _))| *order);
    let merged = fields.into_iter().map(|(name, (_, schemas))| Ok((name, merge(schemas)?)));
    Ok(Schema::structure(merged.collect::<Result<Vec<_>, _>>()?))
}

fn write(value: &Value, schema: &Schema, out: &mut Vec<u8>) {
    match (value, &schema.kind) {
        (Value::Object(members), Kind::Struct(fields)) => {
            let member = |name: &str| members.get(name).unwrap_or(&Value::Null);
            let fields = fields.iter().map(|(name, schema)| (name.as_str(), (member(name), schema)));
            json::object(fields, out, |(member, schema), out| write(member, schema, out));
        }
        (Value::Array(items), Kind::Array(schema)) => json::array(items, out, |item, out| write(item, schema, out)),
        (Value::Bool(value), _) => json::write(Datum::Boolean(*value), out),
        (Value::String(text), _) => json::string(text, out),
        (Value::Number(number), _) => {
            let datum = number.as_i64().map(Datum::Integer).or(number.as_f64().map(Datum::Float64));
            json::write(datum.unwrap_or(Datum::Null), out);
        }
        _ => json::write(Datum::Null, out),
    }
}
