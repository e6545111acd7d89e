//! From Connect's schemas to messages. A field's number is its place, from 1.

use crate::format::options::ProtobufNulls;
use crate::format::schema::{Kind, Primitive, Schema};

/// The types of `google/protobuf/wrappers.proto` in their order, each with the scalar inside it.
pub const WRAPPERS: [(&str, &str); 9] = [
    ("DoubleValue", "double"),
    ("FloatValue", "float"),
    ("Int64Value", "int64"),
    ("UInt64Value", "uint64"),
    ("Int32Value", "int32"),
    ("UInt32Value", "uint32"),
    ("BoolValue", "bool"),
    ("StringValue", "string"),
    ("BytesValue", "bytes"),
];

pub enum Root {
    Message(Message),
    /// A key or a value that is no struct is one of the [`WRAPPERS`].
    Wrapper(Primitive),
}

#[derive(PartialEq)]
pub struct Message {
    /// Connect's, with its namespace.
    pub name: Option<String>,
    pub purpose: Purpose,
    pub fields: Vec<Field>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Struct,
    /// A map's key and value.
    Entry,
    /// Its one field has the whole value, which could not be null without it.
    Holder,
}

#[derive(PartialEq)]
pub struct Field {
    /// Connect's.
    pub name: String,
    pub label: Label,
    pub kind: Type,
    /// What `confluent.field_meta` says of it.
    pub parameters: Vec<(&'static str, String)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Label {
    /// A zero is left out.
    Implicit,
    Optional,
    Repeated,
}

#[derive(PartialEq)]
pub enum Type {
    Scalar(Primitive),
    Wrapper(Primitive),
    Decimal { scale: i64 },
    Date,
    Time,
    Timestamp,
    Message(Message),
}

/// An index into [`WRAPPERS`].
pub fn wrapper_index(primitive: Primitive) -> usize {
    match primitive {
        Primitive::Double => 0,
        Primitive::Float => 1,
        Primitive::Int64 => 2,
        Primitive::Int8 | Primitive::Int16 | Primitive::Int32 => 4,
        Primitive::Boolean => 6,
        Primitive::String => 7,
        Primitive::Bytes => 8,
    }
}

impl Root {
    pub fn of(schema: &Schema, nulls: ProtobufNulls) -> Self {
        match &schema.kind {
            Kind::Primitive(primitive) => Self::Wrapper(*primitive),
            Kind::Struct(fields) => Self::Message(Message::structure(schema, fields, nulls)),
            Kind::Array(_) | Kind::Map(_) => {
                Self::Message(Message::holder(None, Field::repeated("items", schema, nulls)))
            }
        }
    }

    /// Which message of its file it is: a count and the indexes in zigzag, or a zero for the first.
    pub fn message_indexes(&self) -> Vec<u8> {
        match self {
            Self::Wrapper(primitive) if wrapper_index(*primitive) > 0 => vec![2, 2 * wrapper_index(*primitive) as u8],
            _ => vec![0],
        }
    }
}

impl Message {
    fn structure(schema: &Schema, fields: &[(String, Schema)], nulls: ProtobufNulls) -> Self {
        let fields = fields.iter().map(|(name, field)| Field::of(name, field, nulls)).collect();
        Self { name: schema.name.clone(), purpose: Purpose::Struct, fields }
    }

    fn holder(name: Option<String>, field: Field) -> Self {
        Self { name, purpose: Purpose::Holder, fields: vec![field] }
    }
}

impl Field {
    fn of(name: &str, schema: &Schema, nulls: ProtobufNulls) -> Self {
        let is_optional = schema.optional && matches!(nulls, ProtobufNulls::Exact | ProtobufNulls::Optional);
        let label = if is_optional { Label::Optional } else { Label::Implicit };
        match &schema.kind {
            Kind::Array(_) | Kind::Map(_) if !schema.optional || nulls != ProtobufNulls::Exact => {
                Self::repeated(name, schema, nulls)
            }
            _ => Self { name: name.to_owned(), label, kind: Type::of(schema, nulls), parameters: parameters(schema) },
        }
    }

    /// Of an array or a map.
    fn repeated(name: &str, schema: &Schema, nulls: ProtobufNulls) -> Self {
        let field = |kind, parameters| Self { name: name.to_owned(), label: Label::Repeated, kind, parameters };
        match &schema.kind {
            Kind::Array(items) if items.optional && nulls == ProtobufNulls::Exact => {
                let holder =
                    Message::holder(Some(format!("Nullable{}", title(items))), Self::of("value", items, nulls));
                field(Type::Message(holder), Vec::new())
            }
            Kind::Array(items) => field(Type::of(items, nulls), parameters(items)),
            Kind::Map(pair) => {
                // The converter gives an entry's fields neither parameters nor `optional`.
                let nulls = if nulls == ProtobufNulls::Optional { ProtobufNulls::Zero } else { nulls };
                let side = |(name, schema)| Self { parameters: Vec::new(), ..Self::of(name, schema, nulls) };
                let fields = [("key", &pair.0), ("value", &pair.1)].map(side).into();
                field(Type::Message(Message { name: schema.name.clone(), purpose: Purpose::Entry, fields }), Vec::new())
            }
            Kind::Primitive(_) | Kind::Struct(_) => field(Type::of(schema, nulls), parameters(schema)),
        }
    }
}

impl Type {
    fn of(schema: &Schema, nulls: ProtobufNulls) -> Self {
        match &schema.kind {
            Kind::Primitive(_) if schema.is_connects("Decimal") => {
                Self::Decimal { scale: schema.parameter_named("scale").and_then(|it| it.parse().ok()).unwrap_or(0) }
            }
            Kind::Primitive(_) if schema.is_connects("Date") => Self::Date,
            Kind::Primitive(_) if schema.is_connects("Time") => Self::Time,
            Kind::Primitive(_) if schema.is_connects("Timestamp") => Self::Timestamp,
            Kind::Primitive(primitive) if schema.optional && nulls == ProtobufNulls::Wrappers => {
                Self::Wrapper(*primitive)
            }
            Kind::Primitive(primitive) => Self::Scalar(*primitive),
            Kind::Struct(fields) => Self::Message(Message::structure(schema, fields, nulls)),
            Kind::Array(_) | Kind::Map(_) => {
                Self::Message(Message::holder(Some(title(schema)), Field::repeated("items", schema, nulls)))
            }
        }
    }
}

/// Names a holder after what it holds, so that the name outlasts changes to other columns.
fn title(schema: &Schema) -> String {
    match (&schema.kind, schema.name.as_deref().and_then(|name| name.rsplit('.').next())) {
        (Kind::Array(items), _) => format!("{}List", title(items)),
        (Kind::Map(pair), _) => format!("{}Map", title(&pair.1)),
        (_, Some(name)) => name.to_owned(),
        (Kind::Primitive(primitive), None) => WRAPPERS[wrapper_index(*primitive)].0.replace("Value", ""),
        (Kind::Struct(_), None) => "Struct".to_owned(),
    }
}

fn parameters(schema: &Schema) -> Vec<(&'static str, String)> {
    match schema.kind {
        Kind::Primitive(narrow @ (Primitive::Int8 | Primitive::Int16)) => {
            vec![("connect.type", narrow.name().to_owned())]
        }
        _ if schema.is_connects("Decimal") => [("precision", "connect.decimal.precision"), ("scale", "scale")]
            .into_iter()
            .filter_map(|(name, connects)| Some((name, schema.parameter_named(connects)?.to_owned())))
            .collect(),
        _ => Vec::new(),
    }
}
