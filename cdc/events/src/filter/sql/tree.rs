//! A filter as it was written, before it meets a table.

use crate::comparison::Case;

#[derive(Clone, Debug)]
pub(crate) enum Expression {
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
    pub fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { Self::Not(Box::new(self)) } else { self }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Operand {
    pub term: Term,
    /// Its first byte in the text.
    pub at: usize,
    /// Whether it, or what it is compared with, has `COLLATE "C"`.
    pub by_code_points: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Term {
    Column { name: String, case: Option<Case> },
    Null,
    Literal(Literal),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Literal {
    Boolean(bool),
    /// As it was written.
    Number(String),
    Text(String),
    /// The digits of `x'4f'` or `0x4f`.
    Hex(String),
    /// The digits of `b'101'`.
    Bits(String),
}
