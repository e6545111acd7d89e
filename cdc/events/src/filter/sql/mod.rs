//! The text of a filter, as a tree. What MySQL and PostgreSQL both mean by a `WHERE` clause, less arithmetic.

mod lexer;
mod parser;

pub(super) use parser::parse;

/// How much of the text an error quotes.
const EXCERPT_CHARS: usize = 24;

/// What is wrong with a filter, and where.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message} (at character {}{excerpt})", place + 1)]
pub struct FilterError {
    message: String,
    place: usize,
    excerpt: String,
}

impl FilterError {
    /// The index of the character at which the mistake starts.
    pub fn place(&self) -> usize {
        self.place
    }
}

/// A mistake at a byte of the text.
#[derive(Debug)]
pub(super) struct Flaw {
    pub at: usize,
    pub message: String,
}

impl Flaw {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }

    pub fn within(self, text: &str) -> FilterError {
        let (before, rest) = text.split_at_checked(self.at).unwrap_or((text, ""));
        let quoted: String = rest.chars().take_while(|c| !c.is_control()).take(EXCERPT_CHARS).collect();
        let excerpt = match rest.len() - quoted.len() {
            0 if rest.is_empty() => ", the end".to_owned(),
            0 => format!(": `{quoted}`"),
            _ => format!(": `{quoted}…`"),
        };
        FilterError { message: self.message, place: before.chars().count(), excerpt }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Expression {
    And(Vec<Self>),
    Or(Vec<Self>),
    Not(Box<Self>),
    IsTrue(Box<Self>),
    IsNull(Operand),
    /// An operand that stands alone, as in `WHERE active`.
    Holds(Operand),
    /// With `or_equal`, `<=`.
    Less {
        left: Operand,
        right: Operand,
        or_equal: bool,
    },
    /// Also `=`, with one candidate.
    In(Operand, Vec<Operand>),
    Like {
        subject: Operand,
        pattern: Operand,
        escape: Option<char>,
        ignores_case: bool,
    },
}

impl Expression {
    fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { Self::Not(Box::new(self)) } else { self }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Operand {
    pub term: Term,
    /// Its first byte in the text.
    pub at: usize,
}

#[derive(Clone, Debug)]
pub(super) enum Term {
    Column { name: String, case: Option<Case> },
    Null,
    Literal(Literal),
}

/// `LOWER` or `UPPER`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Case {
    Lower,
    Upper,
}

impl Case {
    pub fn apply(self, text: &str) -> String {
        match self {
            Self::Lower => text.to_lowercase(),
            Self::Upper => text.to_uppercase(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Literal {
    Boolean(bool),
    /// As it was written.
    Number(String),
    Text(String),
    /// The digits of `x'4f'` or `0x4f`.
    Hex(String),
    /// The digits of `b'101'`.
    Bits(String),
}
