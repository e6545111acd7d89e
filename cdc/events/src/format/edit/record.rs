//! The records that edits act on: one for each class of changes.

use change::{Content, Op, TableSchema};

use crate::format::batch::{CLASS_OPS, When};
use crate::format::event::Header;
use crate::format::node::{Node, Part};
use crate::format::spec::{RenderSpec, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Class {
    pub op: Op,
    pub is_key_change: bool,
}

impl Class {
    /// In the order of their indexes in a batch.
    pub fn all() -> impl Iterator<Item = Self> {
        CLASS_OPS.into_iter().flat_map(|op| [false, true].map(|is_key_change| Self { op, is_key_change }))
    }

    /// Whether a topic of this shape can have such records.
    pub fn occurs(self, table: &TableSchema, shape: &Shape) -> bool {
        let is_insert = matches!(self.op, Op::Create | Op::Read);
        match shape {
            _ if table.content != Content::Rows => true,
            _ if self.op == Op::Message || self.is_key_change && !(self.is_deleted() || self.op == Op::Create) => false,
            Shape::Outbox(_) => is_insert,
            Shape::Flat(_) => self.op != Op::Truncate,
            Shape::Envelope | Shape::Plain => true,
        }
    }

    pub fn is_deleted(self) -> bool {
        matches!(self.op, Op::Delete | Op::Tombstone)
    }

    /// Whether it holds for some of the class's rows.
    pub fn may_hold(self, when: When) -> bool {
        match when {
            When::HasBefore => matches!(self.op, Op::Update | Op::Delete),
            When::HasAfter => !self.is_deleted() && self.op != Op::Truncate,
            When::HasRow => self.op != Op::Truncate,
            When::Described(_) => self.op == Op::Update,
            When::Deleted => self.is_deleted(),
            When::Tombstone => self.op == Op::Tombstone,
            When::NotTombstone => self.op != Op::Tombstone,
            When::KeyLeft => self.is_key_change && self.is_deleted(),
            When::KeyTaken => self.is_key_change && !self.is_deleted(),
            When::Always | When::InTransaction | When::SourceFlag(_) | When::HasShape(_) => true,
        }
    }

    pub fn is_null(self, part: &Part) -> bool {
        match part {
            Part::Null => true,
            Part::When(when, inner) => !self.may_hold(*when) || self.is_null(inner),
            _ => false,
        }
    }
}

/// The records of one class. A key or a value that is `None` has no schema either.
pub struct Record {
    pub class: Class,
    pub key: Option<Node>,
    pub value: Option<Node>,
    pub headers: Vec<Header>,
    /// Null leaves the choice to the key.
    pub partition: Option<Part>,
    pub is_dropped: bool,
}

/// What edits need to know besides the record.
pub struct Context<'a> {
    pub spec: &'a RenderSpec,
    pub table: &'a TableSchema,
    /// The value that the first edit finds in a record that has one.
    pub envelope: &'a Node,
}

impl Context<'_> {
    pub(super) fn has_envelope(&self) -> bool {
        self.spec.shape == Shape::Envelope || self.spec.late_flattening().is_some()
    }
}

impl Record {
    pub(super) fn present_value(&self) -> Option<&Node> {
        self.value.as_ref().filter(|value| !self.class.is_null(&value.part))
    }

    pub(super) fn add_header(&mut self, name: &str, node: Node) {
        self.headers.push(Header { name: name.to_owned(), when: When::Always, node });
    }
}
