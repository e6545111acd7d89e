//! Writes an Avro datum as Connect's JSON converter would: a union as its branch, and bytes in base64.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;

use crate::registry::avro::{Body, Schema, Type};

const DEPTH_MAX: usize = 64;
/// Nulls and empty records take no bytes, so the datum's size alone does not bound the work.
const VALUES_PER_BYTE_MAX: usize = 64;

struct Transcoder<'a> {
    schema: &'a Schema,
    datum: &'a [u8],
    out: &'a mut Vec<u8>,
    values_left: usize,
}

/// `None` if the datum does not fit the schema.
pub(super) fn to_json(schema: &Schema, datum: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.clear();
    let mut transcoder = Transcoder { schema, datum, out, values_left: (datum.len() + 1) * VALUES_PER_BYTE_MAX };
    transcoder.value(&schema.root, 0)?;
    transcoder.datum.is_empty().then_some(())
}

impl<'a> Transcoder<'a> {
    fn value(&mut self, kind: &'a Type, depth: usize) -> Option<()> {
        self.values_left = self.values_left.checked_sub(1).filter(|_| depth < DEPTH_MAX)?;
        match kind {
            Type::Primitive(name) => self.primitive(name),
            Type::Union(branches) => {
                let branch = branches.get(self.count()?)?;
                self.value(branch, depth + 1)
            }
            Type::Array(items) => self.blocks(*b"[]", |this| this.value(items, depth + 1)),
            Type::Map(values) => self.blocks(*b"{}", |this| {
                this.primitive("string")?;
                this.out.push(b':');
                this.value(values, depth + 1)
            }),
            Type::Named(index) => match &self.schema.named.get(*index)?.body {
                Body::Record(fields) => {
                    self.out.push(b'{');
                    for field in fields {
                        self.write(&field.name)?;
                        self.out.push(b':');
                        self.value(&field.kind, depth + 1)?;
                        self.out.push(b',');
                    }
                    self.close(b'}');
                    Some(())
                }
                Body::Enum { symbols, .. } => {
                    let symbol = symbols.get_index(self.count()?)?;
                    self.write(symbol)
                }
                Body::Fixed(size) => {
                    let bytes = self.datum.split_off(..usize::try_from(*size).ok()?)?;
                    self.write(STANDARD.encode(bytes))
                }
            },
        }
    }

    fn primitive(&mut self, name: &str) -> Option<()> {
        match name {
            "null" => self.write(()),
            "boolean" => self.fixed().and_then(|[byte]| self.write(byte != 0)),
            "float" => self.fixed().map(f32::from_le_bytes).and_then(|number| self.float(number, number.is_finite())),
            "double" => self.fixed().map(f64::from_le_bytes).and_then(|number| self.float(number, number.is_finite())),
            "bytes" => self.bytes().and_then(|bytes| self.write(STANDARD.encode(bytes))),
            "string" => self.bytes().and_then(|bytes| self.write(str::from_utf8(bytes).ok()?)),
            _ => self.long().and_then(|number| self.write(number)),
        }
    }

    fn blocks(&mut self, [opening, closing]: [u8; 2], mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.out.push(opening);
        while let Some(count) = Some(self.long()?).filter(|count| *count != 0) {
            if count < 0 {
                let _size_bytes = self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
                self.out.push(b',');
            }
        }
        self.close(closing);
        Some(())
    }

    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    fn float(&mut self, number: impl Serialize + ToString, is_finite: bool) -> Option<()> {
        if is_finite { self.write(number) } else { self.write(number.to_string()) }
    }

    fn write(&mut self, value: impl Serialize) -> Option<()> {
        serde_json::to_writer(&mut *self.out, &value).ok()
    }

    fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.datum.split_off(..N)?.try_into().ok()
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.count()?;
        self.datum.split_off(..length)
    }

    fn count(&mut self) -> Option<usize> {
        self.long()?.try_into().ok()
    }

    fn long(&mut self) -> Option<i64> {
        wire::read_varint(&mut self.datum)
    }
}
