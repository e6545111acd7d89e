//! The tree of a key, a value or a header: its schema, and where in a batch each of its parts comes from.

use super::batch::Batch;
use super::datum::Datum;
use super::notices;
use super::postgres::Reading;
use super::schema::{Kind, Schema};
use super::types::Codec;
use crate::route::JsonNulls;

#[derive(Clone, Debug)]
pub struct Node {
    pub schema: Schema,
    pub part: Part,
}

#[derive(Clone, Debug)]
pub enum Part {
    Null,
    Text(String),
    Cell(Side, usize, Codec),
    /// A column of a PostgreSQL table.
    Typed(Side, usize, Box<Reading>),
    Detail(Detail, Codec),
    /// The sum of the counts in a column of a transaction's notice.
    EventCount(usize),
    /// An outbox's payload, as structure where it is JSON.
    Expanded(usize, JsonNulls),
    /// Null unless the condition holds.
    When(When, Box<Part>),
    Struct(Vec<(String, Part)>),
}

#[derive(Clone, Copy, Debug)]
pub enum Side {
    Before,
    After,
    /// `before` for a delete and its tombstone, and otherwise `after`.
    Latest,
}

/// What a batch says about a change, besides its row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    Op,
    Deleted,
    CommittedAt,
    CapturedAt,
    Position,
    TransactionOrder,
    TableOrder,
    Snapshot,
    SnapshotOrFalse,
    ServerId,
    File,
    Pos,
    Row,
    Thread,
    Query,
    TransactionId,
    TxId,
    Lsn,
    Sequence,
    Origin,
    OriginLsn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    HasBefore,
    HasAfter,
    HasRow,
    Deleted,
    Tombstone,
    NotTombstone,
    /// The delete and the tombstone that a change of key makes.
    KeyLeft,
    /// The create that it makes.
    KeyTaken,
    InTransaction,
    HasGtid,
}

impl Detail {
    /// Whether it is the same for all the rows of a MySQL event, or of a PostgreSQL transaction.
    pub fn is_steady(self) -> bool {
        use Detail::*;
        !matches!(self, Op | Deleted | TransactionOrder | TableOrder | Row | Lsn | Sequence)
    }
}

impl Part {
    pub fn when(self, when: When) -> Self {
        Self::When(when, Box::new(self))
    }

    /// The value of a part that has no fields.
    #[inline]
    pub fn datum<'a>(&'a self, batch: &Batch<'a>, row: usize) -> Datum<'a> {
        match self {
            Self::Cell(side, column, codec) => codec.apply(batch.cell(*side, *column, row)),
            Self::Typed(side, column, reading) => reading.datum(batch, *side, *column, row),
            Self::Detail(detail, codec) => codec.apply(batch.detail(*detail, row)),
            Self::Text(text) => Datum::Text(text),
            Self::EventCount(column) => notices::event_count(batch.cell(Side::After, *column, row)),
            Self::Expanded(column, _) => batch.cell(Side::After, *column, row),
            Self::When(when, inner) if batch.holds(*when, row) => inner.datum(batch, row),
            Self::Null | Self::When(..) | Self::Struct(_) => Datum::Null,
        }
    }

    pub fn is_null(&self, batch: &Batch<'_>, row: usize) -> bool {
        match self {
            Self::Struct(_) => false,
            Self::When(when, inner) => !batch.holds(*when, row) || inner.is_null(batch, row),
            _ => self.datum(batch, row) == Datum::Null,
        }
    }

    fn field(&self, index: usize) -> Option<Self> {
        match self {
            Self::Struct(fields) => fields.get(index).map(|(_, part)| part.clone()),
            Self::When(when, inner) => inner.field(index).map(|part| part.when(*when)),
            _ => None,
        }
    }
}

impl Node {
    pub fn new(schema: Schema, part: Part) -> Self {
        Self { schema, part }
    }

    pub fn detail(schema: Schema, detail: Detail) -> Self {
        Self::new(schema, Part::Detail(detail, Codec::AsStored))
    }

    pub fn structure(fields: impl IntoIterator<Item = (impl Into<String>, Self)>) -> Self {
        let (schemas, parts): (Vec<_>, _) = (fields.into_iter())
            .map(|(name, node)| {
                let name: String = name.into();
                ((name.clone(), node.schema), (name, node.part))
            })
            .unzip();
        Self::new(Schema::structure(schemas), Part::Struct(parts))
    }

    pub fn named(self, name: impl Into<String>) -> Self {
        Self::new(self.schema.named(name), self.part)
    }

    /// Makes the node optional, and null unless the condition holds.
    pub fn when(self, when: When) -> Self {
        Self::new(self.schema.optional(), self.part.when(when))
    }

    pub fn field(&self, name: &str) -> Option<Self> {
        let Kind::Struct(fields) = &self.schema.kind else { return None };
        let (index, (_, schema)) = fields.iter().enumerate().find(|(_, (field, _))| field == name)?;
        Some(Self::new(schema.clone(), self.part.field(index)?))
    }
}
