//! Kafka Connect's schemas, and their JSON form.

use super::datum::Datum;
use super::json;

/// Starts the names of Connect's own logical types.
pub const CONNECT: &str = "org.apache.kafka.connect.data.";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Primitive {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Float,
    Double,
    String,
    Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Primitive(Primitive),
    Array(Box<Schema>),
    /// The schemas of its keys and its values.
    Map(Box<(Schema, Schema)>),
    Struct(Vec<(String, Schema)>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    pub kind: Kind,
    pub optional: bool,
    pub name: Option<String>,
    pub version: Option<i64>,
    pub doc: Option<&'static str>,
    pub parameters: Vec<(String, String)>,
    /// As JSON.
    pub default: Option<Vec<u8>>,
}

impl Primitive {
    pub fn required(self) -> Schema {
        Schema::new(Kind::Primitive(self))
    }

    pub fn optional(self) -> Schema {
        self.required().optional()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Int8 => "int8",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
        }
    }
}

impl Schema {
    fn new(kind: Kind) -> Self {
        Self { kind, optional: false, name: None, version: None, doc: None, parameters: Vec::new(), default: None }
    }

    pub fn structure(fields: impl IntoIterator<Item = (impl Into<String>, Self)>) -> Self {
        Self::new(Kind::Struct(fields.into_iter().map(|(name, schema)| (name.into(), schema)).collect()))
    }

    pub fn map(keys: Self, values: Self) -> Self {
        Self::new(Kind::Map(Box::new((keys, values))))
    }

    pub fn array(self) -> Self {
        Self::new(Kind::Array(Box::new(self)))
    }

    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Names a logical type or one of Debezium's own structs, all of which have version 1.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), version: Some(1), ..self }
    }

    pub fn is_connects(&self, logical_type: &str) -> bool {
        self.name.as_ref().and_then(|name| name.strip_prefix(CONNECT)) == Some(logical_type)
    }

    pub fn parameter(mut self, name: &str, value: impl ToString) -> Self {
        self.parameters.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn parameter_named(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn with_default(self, value: Datum<'_>) -> Self {
        let mut default = Vec::new();
        json::write(value, &mut default);
        Self { default: (!value.is_null()).then_some(default), ..self }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        self.write_field(None, out);
    }

    fn write_field(&self, field: Option<&str>, out: &mut Vec<u8>) {
        out.extend_from_slice(br#"{"type":"#);
        match &self.kind {
            Kind::Primitive(primitive) => json::string(primitive.name(), out),
            Kind::Array(items) => {
                out.extend_from_slice(br#""array","items":"#);
                items.write(out);
            }
            Kind::Map(pair) => {
                out.extend_from_slice(br#""map","keys":"#);
                pair.0.write(out);
                out.extend_from_slice(br#","values":"#);
                pair.1.write(out);
            }
            Kind::Struct(fields) => {
                out.extend_from_slice(br#""struct","fields":"#);
                json::array(fields, out, |(name, schema), out| schema.write_field(Some(name), out));
            }
        }
        attribute("optional", Some(Datum::Boolean(self.optional)), out);
        attribute("name", self.name.as_deref().map(Datum::Text), out);
        attribute("version", self.version.map(Datum::Integer), out);
        attribute("doc", self.doc.map(Datum::Text), out);
        if !self.parameters.is_empty() {
            out.extend_from_slice(br#","parameters":"#);
            json::object(
                self.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())),
                out,
                json::string,
            );
        }
        if let Some(default) = &self.default {
            out.extend_from_slice(br#","default":"#);
            out.extend_from_slice(default);
        }
        attribute("field", field.map(Datum::Text), out);
        out.push(b'}');
    }
}

fn attribute(name: &str, value: Option<Datum<'_>>, out: &mut Vec<u8>) {
    if let Some(value) = value {
        out.push(b',');
        json::string(name, out);
        out.push(b':');
        json::write(value, out);
    }
}
