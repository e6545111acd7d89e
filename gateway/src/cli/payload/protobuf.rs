//! Writes a Protobuf message as JSON: every field under its own name, a wrapper as its value, and bytes in base64.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost_reflect::{DynamicMessage, FieldDescriptor, MessageDescriptor, ReflectMessage, Value};
use serde_json::{Value as Json, json};

use crate::registry::framing::Framed;
use crate::registry::protobuf::Schema;

/// An envelope, a row and a struct in a column.
const OUTLINE_LEVELS: usize = 3;
const OUTLINE_MAX_FIELDS: usize = 100_000;

/// `None` if the data does not fit the schema. Decoding bounds its depth.
pub(super) fn to_json(schema: &Schema, framed: &Framed<'_>, out: &mut Vec<u8>) -> Option<()> {
    let mut data = framed.data;
    let descriptor = match framed.rest_of_header {
        Some(mut indexes) => indexed(schema, &mut indexes)?,
        None => indexed(schema, &mut data)?,
    };
    out.clear();
    serde_json::to_writer(out, &message(schema, &DynamicMessage::decode(descriptor, data).ok()?)).ok()
}

/// Takes the message indexes off the front of `bytes`. A count of zero stands for the first message.
fn indexed(schema: &Schema, bytes: &mut &[u8]) -> Option<MessageDescriptor> {
    let mut next = || usize::try_from(wire::read_varint(bytes)?).ok();
    let count = next()?;
    let outermost = schema.file.messages().nth(if count == 0 { 0 } else { next()? })?;
    (1..count).try_fold(outermost, |outer, _| outer.child_messages().nth(next()?))
}

fn message(schema: &Schema, message: &DynamicMessage) -> Json {
    let descriptor = message.descriptor();
    let of = |field: &FieldDescriptor| {
        let has_zero =
            field.is_list() || field.is_map() || schema.is_implicit(field) && field.kind().as_message().is_none();
        if has_zero || message.has_field(field) { value(schema, &message.get_field(field)) } else { Json::Null }
    };
    let is_wrapper = descriptor.package_name() == "google.protobuf" && descriptor.fields().len() == 1;
    match descriptor.get_field_by_name("value").filter(|_| is_wrapper) {
        Some(only) => of(&only),
        None => descriptor.fields().map(|field| (field.name().to_owned(), of(&field))).collect(),
    }
}

fn value(schema: &Schema, it: &Value) -> Json {
    match it {
        Value::Bool(value) => json!(value),
        Value::I32(value) | Value::EnumNumber(value) => json!(value),
        Value::I64(value) => json!(value),
        Value::U32(value) => json!(value),
        Value::U64(value) => json!(value),
        // By way of its digits, since widening would add others.
        Value::F32(value) => float(value.to_string().parse().unwrap_or(f64::NAN)),
        Value::F64(value) => float(*value),
        Value::String(text) => json!(text),
        Value::Bytes(bytes) => json!(STANDARD.encode(bytes)),
        Value::Message(inner) => message(schema, inner),
        Value::List(items) => items.iter().map(|item| value(schema, item)).collect(),
        Value::Map(entries) => {
            let name = |key: Json| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
            entries.iter().map(|(key, it)| (name(value(schema, &key.clone().into())), value(schema, it))).collect()
        }
    }
}

fn float(number: f64) -> Json {
    if number.is_finite() { json!(number) } else { json!(number.to_string()) }
}

/// The first message, with `fields` that each have a `name`, as in an Avro schema.
pub(super) fn outline(schema: &Schema) -> Json {
    let mut room = OUTLINE_MAX_FIELDS;
    schema.file.messages().next().map_or(Json::Null, |first| outline_of(&first, OUTLINE_LEVELS, &mut room))
}

fn outline_of(message: &MessageDescriptor, levels: usize, room: &mut usize) -> Json {
    let count = if levels == 0 { 0 } else { message.fields().len().min(*room) };
    *room -= count;
    let describe = |field: FieldDescriptor| {
        let proto = field.field_descriptor_proto();
        let scalar = || json!(format!("{:?}", field.kind()));
        json!({
            "name": field.name(),
            "number": field.number(),
            "optional": proto.proto3_optional(),
            "repeated": field.is_list(),
            "type": field.kind().as_message().map_or_else(scalar, |inner| outline_of(inner, levels - 1, room)),
        })
    };
    json!({ "message": message.full_name(), "fields": message.fields().take(count).map(describe).collect::<Json>() })
}
