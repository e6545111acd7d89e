//! Fills serde types from the YAML tree.
//!
//! The wanted type decides how a scalar is read: `007` is a number for `partitions` and text for `password`, and so is
//! the value of a variable. It also decides whether the scalar is a secret.

use indexmap::map::Slice;
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Deserializer, Expected, MapAccess, SeqAccess, Visitor};

use super::error::{ConfigError, Under, quotable};
use super::secrecy::Secrecy;
use super::yaml::{Node, Scalar, Value};

type Decoded<T> = Result<T, ConfigError>;

impl Node {
    fn mark(&self, secrecy: Secrecy) {
        if let Value::Scalar(scalar) = &self.value {
            scalar.secrecy.raise_to(secrecy);
        }
    }

    fn scalar(&self, expected: &str) -> Decoded<&Scalar> {
        self.mark(Secrecy::Plain);
        match &self.value {
            Value::Scalar(scalar) => Ok(scalar),
            Value::Empty => Err(format!("the value is missing; expected {expected}").into()),
            Value::List(_) => Err(format!("expected {expected}, not a list").into()),
            Value::Map(_) => Err(format!("expected {expected}, not a map").into()),
        }
    }

    /// Takes this value out of a message from a type that quotes what it was given, unless it is a plain word.
    fn redact(&self, mut error: ConfigError) -> ConfigError {
        if let Value::Scalar(Scalar { text, template, .. }) = &self.value {
            let word = quotable(text);
            if template.is_some() {
                for quoted in [text, &word] {
                    error.message = error.message.replace(&format!("`{quoted}`"), "the variable's value");
                }
            } else if word != *text {
                error.message = error.message.replace(&format!("`{text}`"), &format!("`{word}`"));
            }
        }
        error
    }
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Whether serde only sets the value aside, as for `#[serde(flatten)]`. The type that it is for is then never seen
/// here.
fn is_buffering(visitor: &dyn Expected) -> bool {
    visitor.to_string().starts_with("any ")
}

macro_rules! integers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
            let text = self.scalar("a whole number")?.text.trim();
            match text.parse::<i128>().map(<$type>::try_from) {
                Ok(Ok(number)) => visitor.$visit(number),
                Ok(Err(_)) if text.starts_with('-') => Err("the number must not be negative".into()),
                Ok(Err(_)) => Err("the number is too large".into()),
                Err(_) => Err("expected a whole number, in digits only".into()),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for &Node {
    type Error = ConfigError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        if !is_buffering(&visitor) {
            self.mark(Secrecy::Plain);
        }
        match &self.value {
            Value::Empty => visitor.visit_unit(),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
            Value::Scalar(Scalar { text, is_quoted: true, .. }) => visitor.visit_str(text),
            Value::Scalar(Scalar { text, .. }) => match (text.parse(), text.parse()) {
                (Ok(flag), _) => visitor.visit_bool(flag),
                (_, Ok(number)) => visitor.visit_u64(number),
                _ => visitor.visit_str(text),
            },
        }
    }

    integers!(
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64
    );

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        visitor.visit_bool(boolean(&self.scalar("true or false")?.text).ok_or("expected true or false")?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        visitor.visit_str(&self.scalar("text")?.text)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        match self.value {
            Value::Empty => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Decoded<V::Value> {
        if let Some(secrecy) = Secrecy::of_type(name) {
            self.mark(secrecy);
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        visitor.visit_unit()
    }

    /// A lone scalar is a list of one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        let items = match &self.value {
            Value::Empty => &[],
            Value::Scalar(_) => std::slice::from_ref(self),
            Value::List(items) => items.as_slice(),
            Value::Map(_) => return Err("expected a list, with `- ` before each entry".into()),
        };
        visitor.visit_seq(Items(items.iter().enumerate()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        self.deserialize_struct("", &[], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, keys: &[&str], visitor: V) -> Decoded<V::Value> {
        match &self.value {
            Value::Empty => visitor.visit_map(Entries(Slice::new())),
            Value::Map(entries) => visitor.visit_map(Entries(entries.as_slice())),
            _ if keys.is_empty() => Err("expected a map, with `name:` before each entry".into()),
            _ => Err(format!("expected a map, with keys from: {}", keys.join(", ")).into()),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, choices: &[&str], visitor: V) -> Decoded<V::Value> {
        self.mark(Secrecy::Plain);
        match &self.value {
            Value::Scalar(scalar) => visitor.visit_enum(StrDeserializer::new(scalar.text.trim())),
            Value::Map(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Entries(entries.as_slice())))
            }
            _ => Err(format!("expected exactly one of: {}", choices.join(", ")).into()),
        }
    }

    serde::forward_to_deserialize_any! {
        i8 i16 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Node>>);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = ConfigError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<Option<S::Value>> {
        let Some((index, node)) = self.0.next() else { return Ok(None) };
        seed.deserialize(node).map(Some).map_err(|error| node.redact(error).in_item(index))
    }
}

/// The entries whose values are still to be read.
#[derive(Clone, Copy)]
pub(super) struct Entries<'a>(pub &'a Slice<String, Node>);

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = ConfigError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<Option<S::Value>> {
        self.0.first().map(|(key, _)| seed.deserialize(StrDeserializer::new(key))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<S::Value> {
        let ((key, node), rest) = self.0.split_first().ok_or("a value has no key")?;
        self.0 = rest;
        seed.deserialize(node).map_err(|error| node.redact(error)).under(key)
    }
}
