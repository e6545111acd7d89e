//! A document as a struct of Connect, whose schema follows from its values: Debezium's `ExtractNewDocumentState`.
//!
//! Where that transform stops, as at an array of mixed types, the items here become text.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bumpalo::Bump;
use indexmap::IndexMap;

use super::datum::Datum;
use super::options::NameMode;
use super::schema::{CONNECT, Kind, Primitive, Schema};
use super::{json, names};
use crate::document::{DEPTH_MAX, Value, items, members, unquoted};

#[derive(Clone, Debug)]
pub struct Conventions {
    pub field_names: NameMode,
    /// An array is a struct with the fields `_0`, `_1` and so on.
    pub arrays_as_documents: bool,
    /// The name of the schema of a regular expression.
    pub regex_schema: &'static str,
}

/// What edits do to a document's fields, which are not known until it is read.
#[derive(Clone, Debug)]
pub enum Reshaping {
    Include(Vec<String>),
    Exclude(Vec<String>),
    Rename(IndexMap<String, String>),
    Unnest(String),
    /// Makes it the value at this path.
    Member(String),
}

pub type Members<'a> = Vec<(Cow<'a, str>, Typed<'a>)>;

pub enum Typed<'a> {
    Null,
    /// A value with its schema.
    Known(Datum<'a>, &'a Schema),
    Scalar(Datum<'a>, Primitive),
    Time(i64),
    Array(Vec<Self>),
    Struct(Members<'a>),
    /// An array as a struct.
    Items(Members<'a>),
    Regex(Members<'a>),
}

impl<'a> Typed<'a> {
    pub fn of(json: &'a str, conventions: &Conventions, scratch: &'a Bump) -> Self {
        Self::nested(json, conventions, scratch, 0)
    }

    fn nested(json: &'a str, conventions: &Conventions, scratch: &'a Bump, depth: usize) -> Self {
        let inner = |json| Self::nested(json, conventions, scratch, depth + 1);
        let text = |text: Cow<'a, str>| {
            let text = if let Cow::Borrowed(text) = text { text } else { scratch.alloc_str(&text) };
            Self::Scalar(Datum::Text(text), Primitive::String)
        };
        match Value::of(json) {
            Value::Null => Self::Null,
            Value::Boolean(value) => Self::Scalar(Datum::Boolean(value), Primitive::Boolean),
            Value::Int32(value) => Self::Scalar(Datum::Integer(value.into()), Primitive::Int32),
            Value::Int64(value) => Self::Scalar(Datum::Integer(value), Primitive::Int64),
            Value::Double(value) => Self::Scalar(Datum::Float64(value), Primitive::Double),
            Value::Text(value) | Value::ObjectId(value) | Value::Decimal(value) => text(value),
            Value::Date(millis) => Self::Time(millis),
            Value::Timestamp { seconds, .. } => Self::Time(i64::from(seconds) * 1000),
            Value::Binary { base64, .. } => {
                let bytes = STANDARD.decode(&*base64).unwrap_or_default();
                Self::Scalar(Datum::Bytes(scratch.alloc_slice_copy(&bytes)), Primitive::Bytes)
            }
            Value::Regex { pattern, options } => {
                Self::Regex(vec![("regex".into(), text(pattern)), ("options".into(), text(options))])
            }
            Value::Array(_) | Value::Object(_) if depth >= DEPTH_MAX => text(json.into()),
            Value::Array(_) if conventions.arrays_as_documents => Self::Items(
                items(json).enumerate().map(|(index, item)| (format!("_{index}").into(), inner(item))).collect(),
            ),
            Value::Array(_) => Self::Array(items(json).map(inner).collect()),
            Value::Object(_) => {
                let name = |quoted| match conventions.field_names {
                    NameMode::Unchanged => unquoted(quoted),
                    mode => names::field(&unquoted(quoted), mode).into(),
                };
                Self::Struct(members(json).map(|(quoted, value)| (name(quoted), inner(value))).collect())
            }
        }
    }

    /// Sets a field of a struct.
    pub fn put(&mut self, name: &'a str, value: Self) {
        let Self::Struct(members) = self else { return };
        match members.iter_mut().find(|(own, _)| own == name) {
            Some((_, old)) => *old = value,
            None => members.push((name.into(), value)),
        }
    }

    pub fn reshaped(self, how: &'a Reshaping) -> Self {
        let Self::Struct(mut members) = self else {
            return if let Reshaping::Member(_) = how { Self::Null } else { self };
        };
        match how {
            Reshaping::Include(names) => members.retain(|(name, _)| names.iter().any(|kept| kept == name)),
            Reshaping::Exclude(names) => members.retain(|(name, _)| names.iter().all(|dropped| dropped != name)),
            Reshaping::Rename(names) => {
                let is_replaced = |name: &str| !names.contains_key(name) && names.values().any(|new| new == name);
                let has_renamed = members.iter().any(|(name, _)| names.contains_key(&**name));
                members.retain(|(name, _)| !(has_renamed && is_replaced(name)));
                for (name, _) in &mut members {
                    names.get(&**name).inspect(|new| *name = new.as_str().into());
                }
            }
            Reshaping::Unnest(delimiter) => {
                let mut leaves = Vec::new();
                unnest(members, "", delimiter, &mut leaves);
                members = leaves;
            }
            Reshaping::Member(path) => return member(members, path),
        }
        Self::Struct(members)
    }

    /// `None` if nothing tells its type. A struct's is named `name`, and those in it after their paths.
    fn infer(&self, name: &str, conventions: &Conventions) -> Option<Schema> {
        let structure = |members: &Members<'a>, name: &str| {
            let field = |(field, value): &(Cow<'_, str>, Self)| {
                let schema = value.infer(&format!("{name}.{field}"), conventions);
                (field.to_string(), schema.unwrap_or_else(unknown))
            };
            Schema {
                name: (!members.is_empty() || matches!(self, Self::Items(_))).then(|| name.to_owned()),
                ..Schema::structure(members.iter().map(field))
            }
        };
        Some(match self {
            Self::Null => return None,
            Self::Known(_, schema) => (*schema).clone(),
            Self::Scalar(_, primitive) => primitive.optional(),
            Self::Time(_) => Primitive::Int64.optional().named(format!("{CONNECT}Timestamp")),
            Self::Regex(members) => structure(members, conventions.regex_schema).optional(),
            Self::Struct(members) | Self::Items(members) => structure(members, name).optional(),
            Self::Array(items) => {
                let schemas = items.iter().filter_map(|item| item.infer(name, conventions));
                schemas.reduce(merged).unwrap_or_else(unknown).array().optional()
            }
        })
    }

    pub fn schema(&self, name: &str, conventions: &Conventions) -> Schema {
        let mut schema = self.infer(name, conventions).unwrap_or_else(unknown);
        settle(&mut schema);
        schema
    }

    /// A struct or an array is its JSON.
    pub fn datum(&self, conventions: &Conventions, scratch: &'a Bump) -> Datum<'a> {
        match self {
            Self::Null => Datum::Null,
            Self::Known(datum, _) | Self::Scalar(datum, _) => *datum,
            Self::Time(millis) => Datum::TimestampMs(*millis),
            Self::Array(_) | Self::Struct(_) | Self::Items(_) | Self::Regex(_) => {
                let mut out = Vec::new();
                self.write(None, conventions, &mut out);
                Datum::Json(scratch.alloc_str(&String::from_utf8_lossy(&out)))
            }
        }
    }

    /// Inside an array, `common` is the schema that it shares with the other items.
    fn write(&self, common: Option<&Schema>, conventions: &Conventions, out: &mut Vec<u8>) {
        match (self, common.map(|schema| &schema.kind)) {
            (Self::Null, _) => json::write(Datum::Null, out),
            (Self::Scalar(Datum::Text(text), _), _) => json::string(text, out),
            (_, Some(Kind::Primitive(Primitive::String))) => {
                let mut text = Vec::new();
                self.write(None, conventions, &mut text);
                json::string(&unquoted(&String::from_utf8_lossy(&text)), out);
            }
            (Self::Known(datum, _) | Self::Scalar(datum, _), _) => json::write(*datum, out),
            (Self::Time(millis), _) => json::write(Datum::Integer(*millis), out),
            (Self::Array(items), Some(Kind::Array(schema))) => {
                json::array(items, out, |item, out| item.write(Some(schema), conventions, out));
            }
            (Self::Array(_), _) => self.write(self.infer("", conventions).as_ref(), conventions, out),
            (Self::Struct(members) | Self::Items(members) | Self::Regex(members), Some(Kind::Struct(fields))) => {
                let own: IndexMap<_, _> = members.iter().map(|(name, value)| (&**name, value)).collect();
                let fields = fields.iter().map(|(name, schema)| (name.as_str(), (own.get(name.as_str()), schema)));
                json::object(fields, out, |(value, schema), out| {
                    value.unwrap_or(&&Self::Null).write(Some(schema), conventions, out);
                });
            }
            (Self::Struct(members) | Self::Items(members) | Self::Regex(members), _) => {
                let members = members.iter().map(|(name, value)| (&**name, value));
                json::object(members, out, |value, out| value.write(None, conventions, out));
            }
        }
    }
}

/// That of a null, which gives way to any other. Its empty `doc` tells it from a string's, until it is settled.
fn unknown() -> Schema {
    Schema { doc: Some(""), ..Primitive::String.optional() }
}

fn settle(schema: &mut Schema) {
    schema.doc.take_if(|doc| doc.is_empty());
    match &mut schema.kind {
        Kind::Array(items) => settle(items),
        Kind::Struct(fields) => fields.iter_mut().for_each(|(_, field)| settle(field)),
        Kind::Primitive(_) | Kind::Map(_) => {}
    }
}

/// The schema that holds the values of both.
fn merged(one: Schema, other: Schema) -> Schema {
    use Primitive::{Double, Int32, Int64};
    if one == other || other == unknown() {
        return one;
    } else if one == unknown() {
        return other;
    }
    let name = one.name.or(other.name);
    match (one.kind, other.kind) {
        (Kind::Primitive(Int32 | Int64), Kind::Primitive(Int32 | Int64)) if name.is_none() => Int64.optional(),
        (Kind::Primitive(Int32 | Double), Kind::Primitive(Int32 | Double)) => Double.optional(),
        (Kind::Array(one), Kind::Array(other)) => merged(*one, *other).array().optional(),
        (Kind::Struct(one), Kind::Struct(other)) => {
            let mut fields = IndexMap::<_, _>::from_iter(one);
            for (name, schema) in other {
                let field = fields.entry(name).or_insert_with(unknown);
                *field = merged(std::mem::replace(field, unknown()), schema);
            }
            Schema { name, ..Schema::structure(fields).optional() }
        }
        _ => Primitive::String.optional(),
    }
}

fn unnest<'a>(members: Members<'a>, prefix: &str, delimiter: &str, leaves: &mut Members<'a>) {
    for (name, value) in members {
        match value {
            Typed::Struct(inner) | Typed::Items(inner) | Typed::Regex(inner) => {
                unnest(inner, &format!("{prefix}{name}{delimiter}"), delimiter, leaves);
            }
            leaf => leaves.push((format!("{prefix}{name}").into(), leaf)),
        }
    }
}

/// A name with dots is a path, unless a field has it whole.
fn member<'a>(mut members: Members<'a>, path: &str) -> Typed<'a> {
    let mut take = |wanted| Some(members.swap_remove(members.iter().position(|(name, _)| name == wanted)?).1);
    match (take(path), path.split_once('.')) {
        (Some(whole), _) => whole,
        (None, Some((outer, inner))) => match take(outer) {
            Some(Typed::Struct(members) | Typed::Items(members)) => member(members, inner),
            _ => Typed::Null,
        },
        (None, None) => Typed::Null,
    }
}
