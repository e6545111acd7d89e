//! From Connect's schemas to Avro's, byte for byte as Confluent's `AvroConverter` registers them.

use std::collections::HashSet;

use crate::error::{Error, Result};
use crate::format::registered::json_values::bytes_of;
use crate::format::schema::{Kind, Primitive, Schema};
use crate::format::{json, number};

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
/// What the converter says of a decimal that has no precision.
const DEFAULT_PRECISION: &str = "64";
const LOGICAL_TYPES: [(&str, &str); 4] = [
    (DECIMAL, "decimal"),
    ("org.apache.kafka.connect.data.Date", "date"),
    ("org.apache.kafka.connect.data.Time", "time-millis"),
    ("org.apache.kafka.connect.data.Timestamp", "timestamp-millis"),
];
const MAP_ENTRY: &str = "io.confluent.connect.avro.MapEntry";
const UNNAMED_RECORD: &str = "io.confluent.connect.avro.ConnectDefault";

pub fn text(schema: &Schema) -> Result<String> {
    let mut writer = Writer::default();
    writer.union(schema, "")?;
    Ok(String::from_utf8_lossy(&writer.out).into_owned())
}

/// A union's default is of its first branch, so an optional type with a default has null second.
pub fn is_null_first(schema: &Schema) -> bool {
    default_of(schema).is_none()
}

/// The default as Avro's JSON, in which each byte of `bytes` is one character.
fn default_of(schema: &Schema) -> Option<Vec<u8>> {
    let default = schema.default.as_ref()?;
    match schema.kind {
        Kind::Primitive(Primitive::Bytes) => {
            let bytes = bytes_of(str::from_utf8(default).ok()?);
            Some(quoted(&bytes.into_iter().map(char::from).collect::<String>()))
        }
        Kind::Primitive(_) => Some(default.clone()),
        _ => None,
    }
}

/// A field's default, where a float has the digits of the double that it widens to.
fn field_default(schema: &Schema) -> Option<Vec<u8>> {
    let Some(mut default) = default_of(schema) else { return schema.optional.then(|| b"null".to_vec()) };
    if schema.kind == Kind::Primitive(Primitive::Float)
        && let Some(value) = str::from_utf8(&default).ok().and_then(|text| text.parse::<f32>().ok())
    {
        default.clear();
        number::float(f64::from(value), &mut default);
    }
    Some(default)
}

fn quoted(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    json::string(text, &mut out);
    out
}

/// A name that Avro's Java parser accepts. The converter fails on any other.
fn legal(name: &str) -> String {
    let is_letter = |c: char| c.is_alphabetic() && c.len_utf16() == 1;
    let mut legal: String = name.chars().map(|c| if is_letter(c) || c.is_ascii_digit() { c } else { '_' }).collect();
    if legal.chars().next().is_none_or(|first| first.is_ascii_digit()) {
        legal.insert(0, '_');
    }
    legal
}

/// What follows a type's own attributes, each with its leading comma.
fn properties(schema: &Schema) -> Vec<u8> {
    let mut out = Vec::new();
    let mut add = |name: &str, value: Option<Vec<u8>>| {
        out.extend(value.into_iter().flat_map(|value| [b",", &quoted(name)[..], b":", &value].concat()));
    };
    let name = schema.name.as_deref();
    if name == Some(DECIMAL) {
        add("scale", Some(schema.parameter_named("scale").unwrap_or("0").into()));
        add("precision", Some(schema.parameter_named("connect.decimal.precision").unwrap_or(DEFAULT_PRECISION).into()));
    }
    add("connect.doc", schema.doc.map(quoted));
    add("connect.version", schema.version.map(|version| version.to_string().into_bytes()));
    if !schema.parameters.is_empty() {
        let mut object = Vec::new();
        json::object(schema.parameters.iter().map(|(key, value)| (&**key, &**value)), &mut object, json::string);
        add("connect.parameters", Some(object));
    }
    add("connect.default", default_of(schema));
    add("connect.name", name.map(quoted));
    add(
        "connect.type",
        match schema.kind {
            Kind::Primitive(narrow @ (Primitive::Int8 | Primitive::Int16)) => Some(quoted(narrow.name())),
            _ => None,
        },
    );
    add("logicalType", LOGICAL_TYPES.iter().find(|(connect, _)| name == Some(connect)).map(|(_, avro)| quoted(avro)));
    out
}

#[derive(Default)]
struct Writer {
    out: Vec<u8>,
    /// A record is written out once, and by its name from then on.
    defined: HashSet<String>,
    unnamed: usize,
}

impl Writer {
    fn put(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    fn union(&mut self, schema: &Schema, namespace: &str) -> Result<()> {
        let (opening, closing) = match schema.optional {
            false => ("", ""),
            true if is_null_first(schema) => (r#"["null","#, "]"),
            true => ("[", r#","null"]"#),
        };
        self.put(opening);
        self.required(schema, namespace)?;
        self.put(closing);
        Ok(())
    }

    fn required(&mut self, schema: &Schema, namespace: &str) -> Result<()> {
        let properties = properties(schema);
        match &schema.kind {
            Kind::Primitive(primitive) => {
                let name = match primitive {
                    Primitive::Int8 | Primitive::Int16 | Primitive::Int32 => "int",
                    Primitive::Int64 => "long",
                    other => other.name(),
                };
                self.put(if properties.is_empty() { "" } else { r#"{"type":"# });
                json::string(name, &mut self.out);
                if properties.is_empty() {
                    return Ok(());
                }
            }
            Kind::Array(items) => {
                self.put(r#"{"type":"array","items":"#);
                self.union(items, namespace)?;
            }
            Kind::Map(pair) if pair.0.kind == Kind::Primitive(Primitive::String) && !pair.0.optional => {
                self.put(r#"{"type":"map","values":"#);
                self.union(&pair.1, namespace)?;
            }
            Kind::Map(pair) => {
                self.put(r#"{"type":"array","items":"#);
                let fields = [("key".to_owned(), pair.0.clone()), ("value".to_owned(), pair.1.clone())];
                if self.open_record(MAP_ENTRY, &fields, namespace)? {
                    self.put("}");
                }
            }
            Kind::Struct(fields) => {
                let name = self.record_name(schema);
                if !self.open_record(&name, fields, namespace)? {
                    return Ok(());
                }
            }
        }
        self.out.extend(properties);
        self.put("}");
        Ok(())
    }

    /// Returns false if the record was defined earlier, so that its name is all there is to write.
    fn open_record(&mut self, full: &str, fields: &[(String, Schema)], namespace: &str) -> Result<bool> {
        let (own, name) = full.rsplit_once('.').unwrap_or(("", full));
        if !self.defined.insert(full.to_owned()) {
            json::string(if own == namespace { name } else { full }, &mut self.out);
            return Ok(false);
        }
        self.put(&format!(r#"{{"type":"record","name":"{name}""#));
        if own != namespace {
            self.put(&format!(r#","namespace":"{own}""#));
        }
        self.fields(fields, full, own).map(|()| true)
    }

    fn record_name(&mut self, schema: &Schema) -> String {
        if let Some(name) = &schema.name {
            return name.split('.').map(legal).collect::<Vec<_>>().join(".");
        }
        self.unnamed += 1;
        if self.unnamed == 1 { UNNAMED_RECORD.to_owned() } else { format!("{UNNAMED_RECORD}{}", self.unnamed) }
    }

    fn fields(&mut self, fields: &[(String, Schema)], record: &str, namespace: &str) -> Result<()> {
        let mut seen = HashSet::new();
        self.put(r#","fields":["#);
        for (name, field) in fields {
            let name = legal(name);
            self.put(if seen.is_empty() { "" } else { "," });
            if !seen.insert(name.clone()) {
                return Err(Error::Options(format!(
                    "the Avro record {record} would have two fields named `{name}`: set the format's `field_names` to \
                     `avro-unicode`, or exclude a column"
                )));
            }
            self.put(&format!(r#"{{"name":"{name}","type":"#));
            self.union(field, namespace)?;
            if let Some(default) = field_default(field) {
                self.put(r#","default":"#);
                self.out.extend(default);
            }
            self.put("}");
        }
        self.put("]");
        Ok(())
    }
}
