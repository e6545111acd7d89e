//! Protobuf's binary encoding of a tree. A null field is left out, and a null item is its type's zero.

use super::logical;
use super::message::{Field, Label, Message, Purpose, Root, Type};
use crate::format::batch::Batch;
use crate::format::datum::Datum;
use crate::format::node::Part;
use crate::format::number::{self, varint};
use crate::format::registered::json_values::{bytes_of, entries, items, members, spelt};
use crate::format::schema::Primitive;

/// Wire types.
const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

impl Root {
    pub fn write(&self, part: &Part, batch: &Batch<'_>, row: usize, out: &mut Vec<u8>) {
        match (self, reached(part, batch, row)) {
            (Self::Message(message), Part::Struct(parts)) => message.parts(parts, batch, row, out),
            (Self::Message(message), part) => message.json(&spelt(part.datum(batch, row)), out),
            (Self::Wrapper(primitive), part) => scalar(1, *primitive, part.datum(batch, row), Label::Implicit, out),
        }
    }
}

/// What is inside the conditions that hold.
fn reached<'a>(mut part: &'a Part, batch: &Batch<'_>, row: usize) -> &'a Part {
    while let Part::When(when, inner) = part
        && batch.holds(*when, row)
    {
        part = inner;
    }
    part
}

impl Message {
    fn parts(&self, parts: &[(String, Part)], batch: &Batch<'_>, row: usize, out: &mut Vec<u8>) {
        for ((number, field), (_, part)) in (1..).zip(&self.fields).zip(parts) {
            match (&field.kind, reached(part, batch, row)) {
                (Type::Message(message), Part::Struct(parts)) => {
                    delimited(number, out, |out| message.parts(parts, batch, row, out))
                }
                (_, part) => field.write(number, part.datum(batch, row), out),
            }
        }
    }

    fn json(&self, text: &str, out: &mut Vec<u8>) {
        let values = (self.purpose != Purpose::Holder).then(|| members(text));
        for (number, field) in (1..).zip(&self.fields) {
            let value = values.as_ref().map_or(text, |values| values.get(&field.name).map_or("null", |it| it.get()));
            field.write(number, Datum::Json(value), out);
        }
    }
}

impl Field {
    #[inline]
    fn write(&self, number: u64, datum: Datum<'_>, out: &mut Vec<u8>) {
        match datum {
            Datum::Null | Datum::Json("null") => {}
            _ if self.label == Label::Repeated => self.repeat(number, &spelt(datum), out),
            _ => self.value(number, datum, out),
        }
    }

    fn repeat(&self, number: u64, text: &str, out: &mut Vec<u8>) {
        match &self.kind {
            Type::Message(entry @ Message { purpose: Purpose::Entry, .. }) => {
                for (key, value) in entries(text) {
                    let sides = (1..).zip(&entry.fields).zip([key.get(), value.get()]);
                    delimited(number, out, |out| {
                        sides.for_each(|((number, field), json)| field.write(number, Datum::Json(json), out))
                    });
                }
            }
            Type::Scalar(primitive) if wire_type(*primitive) != DELIMITED => {
                let items = items(text);
                if !items.is_empty() {
                    delimited(number, out, |out| {
                        items.iter().for_each(|item| untagged_json(*primitive, item.get(), out))
                    });
                }
            }
            _ => items(text).iter().for_each(|item| self.value(number, Datum::Json(item.get()), out)),
        }
    }

    #[inline]
    fn value(&self, number: u64, datum: Datum<'_>, out: &mut Vec<u8>) {
        match &self.kind {
            Type::Scalar(primitive) => scalar(number, *primitive, datum, self.label, out),
            Type::Wrapper(primitive) => {
                delimited(number, out, |out| scalar(1, *primitive, datum, Label::Implicit, out))
            }
            Type::Decimal { scale } => delimited(number, out, |out| match datum {
                Datum::Decimal { unscaled, .. } => decimal(number::shortest(&unscaled.to_be_bytes()), *scale, out),
                Datum::Json("null") => decimal(&[0], *scale, out),
                _ => decimal(&bytes_of(&spelt(datum)), *scale, out),
            }),
            Type::Date => delimited(number, out, |out| integers(1, logical::date(integer_of(datum)), out)),
            Type::Time => delimited(number, out, |out| integers(1, logical::time(integer_of(datum)), out)),
            Type::Timestamp => delimited(number, out, |out| integers(1, logical::timestamp(integer_of(datum)), out)),
            Type::Message(message) => delimited(number, out, |out| message.json(&spelt(datum), out)),
        }
    }
}

fn integer_of(datum: Datum<'_>) -> i64 {
    match datum {
        Datum::Integer(value) | Datum::Days(value) | Datum::TimeMs(value) | Datum::TimestampMs(value) => value,
        Datum::Unsigned(value) => value.cast_signed(),
        _ => spelt(datum).parse().unwrap_or(0),
    }
}

fn decimal(unscaled: &[u8], scale: i64, out: &mut Vec<u8>) {
    scalar(1, Primitive::Bytes, Datum::Bytes(unscaled), Label::Implicit, out);
    integers(2, [logical::precision(unscaled), scale], out);
}

fn integers<const N: usize>(first_number: u64, values: [i64; N], out: &mut Vec<u8>) {
    for (number, value) in (first_number..).zip(values) {
        scalar(number, Primitive::Int64, Datum::Integer(value), Label::Implicit, out);
    }
}

#[inline]
fn scalar(number: u64, primitive: Primitive, datum: Datum<'_>, label: Label, out: &mut Vec<u8>) {
    let start = out.len();
    varint(number << 3 | wire_type(primitive), out);
    let value_start = out.len();
    untagged(primitive, datum, out);
    // Every type's zero is zero bytes, and no other value is.
    if label == Label::Implicit && out[value_start..].iter().all(|byte| *byte == 0) {
        out.truncate(start);
    }
}

#[inline]
fn untagged(primitive: Primitive, datum: Datum<'_>, out: &mut Vec<u8>) {
    match (primitive, datum) {
        (Primitive::Int8 | Primitive::Int16 | Primitive::Int32 | Primitive::Int64, _) => {
            varint(integer_of(datum).cast_unsigned(), out)
        }
        (Primitive::Boolean, Datum::Boolean(value)) => out.push(value.into()),
        (Primitive::Float, Datum::Float32(value)) => out.extend_from_slice(&value.to_le_bytes()),
        (Primitive::Double, Datum::Float64(value)) => out.extend_from_slice(&value.to_le_bytes()),
        (Primitive::String, Datum::Text(text)) => bytes(text.as_bytes(), out),
        (Primitive::String, Datum::Formatted(text)) => with_length(out, |out| text.write(out)),
        (Primitive::Bytes, Datum::Bytes(value)) => bytes(value, out),
        _ => untagged_json(primitive, &spelt(datum), out),
    }
}

fn untagged_json(primitive: Primitive, text: &str, out: &mut Vec<u8>) {
    // NaN and the infinities are quoted.
    let number = text.trim_matches('"');
    match primitive {
        Primitive::Boolean => out.push((text == "true").into()),
        Primitive::Float => out.extend(number.parse().unwrap_or(0_f32).to_le_bytes()),
        Primitive::Double => out.extend(number.parse().unwrap_or(0_f64).to_le_bytes()),
        Primitive::Bytes => bytes(&bytes_of(text), out),
        Primitive::String => bytes(serde_json::from_str::<String>(text).unwrap_or_default().as_bytes(), out),
        Primitive::Int8 | Primitive::Int16 | Primitive::Int32 | Primitive::Int64 => {
            varint(number.parse().unwrap_or(0_i64).cast_unsigned(), out)
        }
    }
}

fn wire_type(primitive: Primitive) -> u64 {
    match primitive {
        Primitive::Boolean | Primitive::Int8 | Primitive::Int16 | Primitive::Int32 | Primitive::Int64 => VARINT,
        Primitive::Float => FIXED_32,
        Primitive::Double => FIXED_64,
        Primitive::String | Primitive::Bytes => DELIMITED,
    }
}

#[inline]
fn delimited(number: u64, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    varint(number << 3 | DELIMITED, out);
    with_length(out, write);
}

/// Leaves room for a length of one byte, which most have.
#[inline]
fn with_length(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(0);
    let start = out.len();
    write(out);
    let length = out.len() - start;
    out[start - 1] = length as u8;
    if length >= 0x80 {
        out[start - 1] |= 0x80;
        varint(length as u64 >> 7, out);
        out[start..].rotate_left(length);
    }
}

#[inline]
fn bytes(value: &[u8], out: &mut Vec<u8>) {
    varint(value.len() as u64, out);
    out.extend_from_slice(value);
}
