//! Avro's binary encoding of a tree.
//!
//! The schema alone decides what is written, so the bytes always decode: a null where the schema allows none is the
//! type's zero.

use serde_json::value::RawValue;

use super::schema::is_null_first;
use crate::format::batch::Batch;
use crate::format::datum::Datum;
use crate::format::node::Part;
use crate::format::number;
use crate::format::registered::json_values::{bytes_of, entries, items, members, spelt};
use crate::format::schema::{Kind, Primitive, Schema};

/// What the encoding needs of a schema.
pub struct Layout {
    /// The index of null in the union, if there is one.
    null_branch: Option<u8>,
    encoding: Encoding,
}

enum Encoding {
    Primitive(Primitive),
    Array(Box<Layout>),
    /// Of its keys and its values. An Avro map and an array of entries have the same bytes.
    Map(Box<[Layout; 2]>),
    Record(Vec<(String, Layout)>),
}

impl Layout {
    pub fn of(schema: &Schema) -> Self {
        let encoding = match &schema.kind {
            Kind::Primitive(primitive) => Encoding::Primitive(*primitive),
            Kind::Array(items) => Encoding::Array(Box::new(Self::of(items))),
            Kind::Map(pair) => Encoding::Map(Box::new([Self::of(&pair.0), Self::of(&pair.1)])),
            Kind::Struct(fields) => {
                Encoding::Record(fields.iter().map(|(name, field)| (name.clone(), Self::of(field))).collect())
            }
        };
        Self { null_branch: schema.optional.then(|| u8::from(!is_null_first(schema))), encoding }
    }

    pub fn write(&self, part: &Part, batch: &Batch<'_>, row: usize, out: &mut Vec<u8>) {
        let start = out.len();
        self.part(part, batch, row, out);
        // Confluent's format leaves out the length where the whole schema is `bytes`.
        if let Self { null_branch: None, encoding: Encoding::Primitive(Primitive::Bytes) } = self {
            let length_bytes = out[start..].iter().take_while(|byte| **byte >= 0x80).count() + 1;
            out.drain(start..start + length_bytes);
        }
    }

    /// Writes the union's branch, and says whether a value has to follow.
    #[inline]
    fn branch(&self, is_null: bool, out: &mut Vec<u8>) -> bool {
        let Some(null) = self.null_branch else { return true };
        out.push((null ^ u8::from(!is_null)) << 1);
        !is_null
    }

    fn part(&self, part: &Part, batch: &Batch<'_>, row: usize, out: &mut Vec<u8>) {
        match (part, &self.encoding) {
            (Part::When(when, inner), _) if batch.holds(*when, row) => self.part(inner, batch, row, out),
            (Part::Struct(parts), Encoding::Record(fields)) => {
                self.branch(false, out);
                fields.iter().zip(parts).for_each(|((_, field), (_, part))| field.part(part, batch, row, out));
            }
            _ => self.datum(part.datum(batch, row), out),
        }
    }

    fn datum(&self, datum: Datum<'_>, out: &mut Vec<u8>) {
        use Primitive::{Boolean, Bytes, Double, Float, Int8, Int16, Int32, Int64, String};
        if !self.branch(matches!(datum, Datum::Null), out) {
            return;
        }
        match (&self.encoding, datum) {
            (
                Encoding::Primitive(Int8 | Int16 | Int32 | Int64),
                Datum::Integer(value) | Datum::Days(value) | Datum::TimeMs(value) | Datum::TimestampMs(value),
            ) => long(value, out),
            (Encoding::Primitive(Int8 | Int16 | Int32 | Int64), Datum::Unsigned(value)) => {
                long(value.cast_signed(), out)
            }
            (Encoding::Primitive(Boolean), Datum::Boolean(value)) => out.push(value.into()),
            (Encoding::Primitive(Float), Datum::Float32(value)) => out.extend_from_slice(&value.to_le_bytes()),
            (Encoding::Primitive(Double), Datum::Float64(value)) => out.extend_from_slice(&value.to_le_bytes()),
            (Encoding::Primitive(String), Datum::Text(text)) => bytes(text.as_bytes(), out),
            (Encoding::Primitive(String), Datum::Formatted(text)) => {
                let start = out.len();
                text.write(out);
                let length = out.len() - start;
                long(length as i64, out);
                out[start..].rotate_left(length);
            }
            (Encoding::Primitive(Bytes), Datum::Bytes(value)) => bytes(value, out),
            (Encoding::Primitive(Bytes), Datum::Decimal { unscaled, .. }) => {
                bytes(number::shortest(&unscaled.to_be_bytes()), out);
            }
            // Rare and nested values go by way of their JSON, so that their structure is spelt in one place.
            _ => self.json_value(&spelt(datum), out),
        }
    }

    fn json(&self, value: Option<&RawValue>, out: &mut Vec<u8>) {
        let text = value.map_or("null", RawValue::get);
        if self.branch(text == "null", out) {
            self.json_value(text, out);
        }
    }

    fn json_value(&self, text: &str, out: &mut Vec<u8>) {
        // NaN and the infinities are quoted.
        let number = text.trim_matches('"');
        match &self.encoding {
            Encoding::Primitive(Primitive::Boolean) => out.push((text == "true").into()),
            Encoding::Primitive(Primitive::Float) => out.extend(number.parse().unwrap_or(0_f32).to_le_bytes()),
            Encoding::Primitive(Primitive::Double) => out.extend(number.parse().unwrap_or(0_f64).to_le_bytes()),
            Encoding::Primitive(Primitive::Bytes) => bytes(&bytes_of(text), out),
            Encoding::Primitive(Primitive::String) => {
                bytes(serde_json::from_str::<String>(text).unwrap_or_default().as_bytes(), out);
            }
            Encoding::Primitive(Primitive::Int8 | Primitive::Int16 | Primitive::Int32 | Primitive::Int64) => {
                long(number.parse().unwrap_or(0), out);
            }
            Encoding::Array(layout) => block(items(text).into_iter(), out, |item, out| layout.json(Some(item), out)),
            Encoding::Map(pair) => block(entries(text).into_iter(), out, |(key, value), out| {
                pair[0].json(Some(&key), out);
                pair[1].json(Some(value), out);
            }),
            Encoding::Record(fields) => {
                let values = members(text);
                fields.iter().for_each(|(name, field)| field.json(values.get(name).copied(), out));
            }
        }
    }
}

fn block<T>(items: impl ExactSizeIterator<Item = T>, out: &mut Vec<u8>, write: impl Fn(T, &mut Vec<u8>)) {
    if items.len() > 0 {
        long(items.len() as i64, out);
    }
    items.for_each(|item| write(item, out));
    out.push(0);
}

/// In zigzag.
#[inline]
fn long(value: i64, out: &mut Vec<u8>) {
    number::varint(((value << 1) ^ (value >> 63)).cast_unsigned(), out);
}

#[inline]
fn bytes(value: &[u8], out: &mut Vec<u8>) {
    long(value.len() as i64, out);
    out.extend_from_slice(value);
}
