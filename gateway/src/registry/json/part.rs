//! The parts of a JSON Schema.

use std::collections::BTreeSet;

use indexmap::IndexMap;

/// An index into a schema's parts.
pub type PartId = usize;

/// A keyword such as `minLength`, and its limit.
pub type Bound = (&'static str, f64);

pub enum Part {
    Anything,
    Nothing,
    Null,
    Boolean,
    Text {
        bounds: Vec<Bound>,
        pattern: Option<String>,
    },
    Number {
        bounds: Vec<Bound>,
        step: Option<f64>,
        is_integer: bool,
    },
    Array(Vec<Bound>, Box<Tuple>),
    Object(Vec<Bound>, Box<Properties>),
    /// Values are their JSON.
    Enum(BTreeSet<String>),
    Const(String),
    Not(PartId),
    Combined(Combination, Vec<PartId>),
    /// `if`, `then` and `else`, which Confluent does not look into.
    Conditional,
    Reference(PartId),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Combination {
    All,
    Any,
    One,
}

/// The items or the properties that a schema does not list.
#[derive(Clone, Copy, PartialEq)]
pub enum Others {
    Allowed,
    Forbidden,
    Like(PartId),
}

pub struct Tuple {
    pub each: Option<PartId>,
    pub first: Vec<PartId>,
    pub others: Others,
    pub is_unique: bool,
}

pub struct Properties {
    /// Each with whether it has a default.
    pub named: IndexMap<String, (PartId, bool)>,
    pub patterned: Vec<(String, PartId)>,
    pub required: BTreeSet<String>,
    pub others: Others,
    /// What an object with a certain property must also have, or be.
    pub needed_names: IndexMap<String, BTreeSet<String>>,
    pub needed_schemas: IndexMap<String, PartId>,
}

impl Combination {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::All => "allOf",
            Self::Any => "anyOf",
            Self::One => "oneOf",
        }
    }
}

impl Part {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Anything => "any value",
            Self::Nothing => "no value",
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Text { .. } => "a string",
            Self::Number { is_integer: true, .. } => "an integer",
            Self::Number { .. } => "a number",
            Self::Array(..) => "an array",
            Self::Object(..) => "an object",
            Self::Enum(_) => "an `enum`",
            Self::Const(_) => "a `const`",
            Self::Not(_) => "a `not`",
            Self::Combined(Combination::All, _) => "an `allOf`, or several keywords",
            Self::Combined(Combination::Any, _) => "an `anyOf`, or several types",
            Self::Combined(Combination::One, _) => "a `oneOf`",
            Self::Conditional => "an `if`",
            Self::Reference(_) => "a `$ref`",
        }
    }
}
