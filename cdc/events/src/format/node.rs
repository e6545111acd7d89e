//! The tree of a key, a value or a header: its schema, and where in a batch each of its parts comes from.

use change::UNAVAILABLE;
use change::notice::TableEvents;

use super::batch::{Batch, Detail, Side, SourceColumn, When};
use super::codec::Codec;
use super::compute::Function;
use super::datum::{Conversion, Datum, Formatted, List};
use super::dialect::{ColumnMapping, Placeholders};
use super::options::JsonNulls;
use super::schema::{Kind, Primitive, Schema};
use super::structured::{Conventions, Reshaping, Typed};

pub type Fields = Vec<(String, Node)>;

#[derive(Clone, Debug)]
pub struct Node {
    pub schema: Schema,
    pub part: Part,
}

#[derive(Clone, Debug)]
pub enum Part {
    Null,
    Text(String),
    Integer(i64),
    Cell(Side, usize, Codec),
    /// A column whose nulls may stand for values.
    Filled(Side, usize, Box<Filler>),
    /// The first of these columns of `after` that is not null.
    FirstOf(Box<[usize]>),
    Detail(Detail, Codec),
    /// The sizes of the dimensions of an array in this column, if it has several.
    Shape(usize),
    /// See [`super::dialect::TransactionId::Numbered`].
    TransactionId {
        number: SourceColumn,
        parse: fn(&str) -> Option<u64>,
        fallback: SourceColumn,
    },
    /// The sum of the counts in a column of a transaction's notice.
    EventCount(usize),
    /// An outbox's payload, as structure where it is JSON.
    Expanded(usize, JsonNulls),
    Computed(Box<Computation>),
    /// JSON text as the struct or the value that it stands for. Its schema is known only for each row.
    Document(Box<Unpacked>),
    /// Null unless the condition holds.
    When(When, Box<Part>),
    Struct(Vec<(String, Part)>),
}

#[derive(Clone, Debug)]
pub struct Computation {
    pub function: Function,
    pub inputs: Vec<Part>,
}

impl Computation {
    fn datum<'a>(&'a self, batch: &'a Batch<'a>, row: usize) -> Datum<'a> {
        let inputs = match (&self.function, self.inputs.split_first()) {
            (Function::Changes { .. }, Some((old_row, values))) if !old_row.is_null(batch, row) => values,
            (Function::Changes { .. }, _) => return Datum::Json("[]"),
            _ => &self.inputs,
        };
        self.function.apply(inputs.iter().map(|input| input.datum(batch, row)), batch, row)
    }

    pub fn fails(&self, batch: &Batch<'_>, row: usize) -> bool {
        self.inputs.iter().any(|input| !input.is_null(batch, row)) && self.datum(batch, row).is_null()
    }
}

#[derive(Clone, Debug)]
pub struct Unpacked {
    /// The first of these that is not null is the text.
    pub inputs: Vec<Part>,
    /// What the schemas of the structs in it are named after.
    pub name: String,
    pub conventions: Conventions,
    pub steps: Vec<Unpacking>,
}

#[derive(Clone, Debug)]
pub enum Unpacking {
    /// Sets a field where the condition holds. Unless it `replaces`, one of that name stays as it is.
    Put {
        name: String,
        node: Node,
        when: When,
        replaces: bool,
    },
    Reshape(Reshaping),
}

impl Unpacked {
    fn typed<'a>(&'a self, batch: &'a Batch<'a>, row: usize) -> Typed<'a> {
        let mut texts = self.inputs.iter().map(|input| input.datum(batch, row));
        let text = texts.find_map(|datum| if let Datum::Text(text) = datum { Some(text) } else { None });
        let mut typed = text.map_or(Typed::Null, |text| Typed::of(text, &self.conventions, &batch.scratch));
        for step in &self.steps {
            match step {
                Unpacking::Reshape(how) => typed = typed.reshaped(how),
                Unpacking::Put { name, replaces: false, .. } if matches!(&typed, Typed::Struct(members) if members.iter().any(|(own, _)| own == name)) =>
                    {}
                Unpacking::Put { when, .. } if !batch.holds(*when, row) => {}
                Unpacking::Put { name, node: Node { part: Part::Document(inner), .. }, .. } => {
                    typed.put(name, inner.typed(batch, row));
                }
                Unpacking::Put { name, node, .. } => {
                    typed.put(name, Typed::Known(node.part.datum(batch, row), &node.schema));
                }
            }
        }
        typed
    }

    pub fn schema(&self, batch: &Batch<'_>, row: usize) -> Schema {
        self.typed(batch, row).schema(&self.name, &self.conventions)
    }

    fn is_whole(&self) -> bool {
        !self.steps.iter().any(|step| matches!(step, Unpacking::Reshape(Reshaping::Member(_))))
    }

    pub fn then(&self, step: Unpacking) -> Part {
        Part::Document(Box::new(Self { steps: [&self.steps[..], &[step]].concat(), ..self.clone() }))
    }
}

/// A codec, and the [`Placeholders`] that go with it.
#[derive(Clone, Debug)]
pub struct Filler {
    conversion: Conversion,
    unavailable: String,
    invented: Option<String>,
}

impl Filler {
    pub fn codec(&self) -> Codec {
        self.conversion.codec
    }

    #[inline]
    fn datum<'a>(&'a self, batch: &Batch<'a>, side: Side, column: usize, row: usize) -> Datum<'a> {
        let conversion = &self.conversion;
        match batch.cell(side, column, row) {
            Datum::Null => match (batch.special(side, column, row), &self.invented) {
                (Some(UNAVAILABLE), _) => Datum::Json(&self.unavailable),
                (Some(text), _) => (conversion.special)(conversion.codec, text),
                (None, Some(invented)) if batch.is_before(side, row) => Datum::Json(invented),
                (None, _) => Datum::Null,
            },
            Datum::List(list) => {
                let specials = batch.special(side, column, row).unwrap_or_default();
                Datum::List(List { specials, conversion, ..list })
            }
            stored => conversion.codec.apply(stored),
        }
    }
}

fn event_count(collections: Datum<'_>) -> Datum<'static> {
    let Datum::Text(list) = collections else { return Datum::Null };
    let total = |tables: Vec<TableEvents>| tables.iter().map(|table| table.event_count).fold(0, u64::saturating_add);
    serde_json::from_str(list).map(total).map_or(Datum::Null, Datum::Unsigned)
}

impl Part {
    pub fn when(self, when: When) -> Self {
        Self::When(when, Box::new(self))
    }

    pub fn computed(function: Function, inputs: impl Into<Vec<Self>>) -> Self {
        Self::Computed(Box::new(Computation { function, inputs: inputs.into() }))
    }

    /// Calls `visit` with it and all that it is made of, but not with what a mask hides.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        match self {
            Self::When(_, inner) => inner.walk(visit),
            Self::Struct(fields) => fields.iter().for_each(|(_, field)| field.walk(visit)),
            Self::Document(document) => {
                document.inputs.iter().for_each(|input| input.walk(visit));
            }
            Self::Computed(computation) if !matches!(computation.function, Function::Mask(_)) => {
                computation.inputs.iter().for_each(|input| input.walk(visit));
            }
            _ => {}
        }
    }

    /// The value of a part that has no fields.
    #[inline]
    pub fn datum<'a>(&'a self, batch: &'a Batch<'a>, row: usize) -> Datum<'a> {
        match self {
            Self::Cell(side, column, codec) => codec.apply(batch.cell(*side, *column, row)),
            Self::Filled(side, column, filler) => filler.datum(batch, *side, *column, row),
            Self::FirstOf(columns) => {
                let mut cells = columns.iter().map(|column| batch.cell(Side::After, *column, row));
                cells.find(|cell| !cell.is_null()).unwrap_or(Datum::Null)
            }
            Self::Detail(detail, codec) => codec.apply(batch.detail(*detail, row)),
            Self::TransactionId { number, parse, fallback } => {
                let position = parse(batch.position(row)).or_else(|| batch.source_number(*fallback, row));
                Datum::Formatted(Formatted::Pair(batch.source_number(*number, row).unwrap_or(0), position.unwrap_or(0)))
            }
            Self::Shape(column) => batch.shape(*column, row).map_or(Datum::Null, Datum::Text),
            Self::Text(text) => Datum::Text(text),
            Self::Integer(number) => Datum::Integer(*number),
            Self::Computed(computation) => computation.datum(batch, row),
            Self::Document(document) => document.typed(batch, row).datum(&document.conventions, &batch.scratch),
            Self::EventCount(column) => event_count(batch.cell(Side::After, *column, row)),
            Self::Expanded(column, _) => batch.cell(Side::After, *column, row),
            Self::When(when, inner) if batch.holds(*when, row) => inner.datum(batch, row),
            Self::Null | Self::When(..) | Self::Struct(_) => Datum::Null,
        }
    }

    pub fn is_null(&self, batch: &Batch<'_>, row: usize) -> bool {
        match self {
            Self::Struct(_) => false,
            Self::Document(document)
                if matches!(document.inputs.last(), Some(Self::Text(_))) && document.is_whole() =>
            {
                false
            }
            Self::When(when, inner) => !batch.holds(*when, row) || inner.is_null(batch, row),
            _ => self.datum(batch, row).is_null(),
        }
    }

    fn field(&self, index: usize, name: &str) -> Option<Self> {
        match self {
            Self::Struct(fields) => fields.get(index).map(|(_, part)| part.clone()),
            Self::When(when, inner) => inner.field(index, name).map(|part| part.when(*when)),
            Self::Null => Some(Self::Null),
            column => Some(Self::computed(Function::Member(name.to_owned()), [column.clone()])),
        }
    }

    /// Without the conditions under which a change has a row.
    fn unconditional(self) -> Self {
        match self {
            Self::When(When::HasBefore | When::HasAfter, inner) => inner.unconditional(),
            Self::Struct(fields) => {
                Self::Struct(fields.into_iter().map(|(name, it)| (name, it.unconditional())).collect())
            }
            Self::Computed(it) => {
                Self::computed(it.function, Vec::from_iter(it.inputs.into_iter().map(Self::unconditional)))
            }
            other => other,
        }
    }

    /// `new`, where this is not null for a condition.
    fn in_place(&self, new: Self) -> Self {
        match self {
            Self::When(when, inner) => inner.in_place(new).when(*when),
            Self::Null => Self::Null,
            _ => new,
        }
    }
}

impl Node {
    pub fn new(schema: Schema, part: Part) -> Self {
        Self { schema, part }
    }

    /// `nests` is as in [`Conversion`].
    pub fn column(side: Side, column: usize, mapping: ColumnMapping, nests: bool) -> Self {
        let ColumnMapping { schema, codec, placeholders } = mapping;
        let Some(Placeholders { special, unavailable, invented }) = placeholders else {
            return Self::new(schema, Part::Cell(side, column, codec));
        };
        let filler = Filler { conversion: Conversion { codec, special, nests }, unavailable, invented };
        Self::new(schema, Part::Filled(side, column, Box::new(filler)))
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
        if let Part::Document(document) = &self.part {
            let mut member = document.then(Unpacking::Reshape(Reshaping::Member(name.to_owned())));
            // So that a key which is made from a field is the same for a delete.
            if let Part::Document(member) = &mut member {
                member.inputs = std::mem::take(&mut member.inputs).into_iter().map(Part::unconditional).collect();
            }
            return Some(Self::new(Primitive::String.optional(), member));
        }
        let Kind::Struct(fields) = &self.schema.kind else { return None };
        let (index, (_, schema)) = fields.iter().enumerate().find(|(_, (field, _))| field == name)?;
        Some(Self::new(schema.clone(), self.part.field(index, name)?))
    }

    /// `None` unless it is a struct whose fields are known.
    pub fn fields(&self) -> Option<Fields> {
        if let Part::Document(_) = self.part {
            return None;
        }
        let Kind::Struct(fields) = &self.schema.kind else { return None };
        let field = |(index, (name, schema)): (usize, &(String, Schema))| {
            Some((name.clone(), Self::new(schema.clone(), self.part.field(index, name)?)))
        };
        fields.iter().enumerate().map(field).collect()
    }

    /// The same struct with other fields.
    pub fn with_fields(&self, fields: Fields) -> Self {
        let Self { schema, part } = Self::structure(fields);
        Self::new(Schema { kind: schema.kind, ..self.schema.clone() }, self.part.in_place(part))
    }

    /// A row of the envelope, for records that are known to have it.
    pub fn always(self) -> Self {
        Self::new(Schema { optional: false, ..self.schema }, self.part.unconditional())
    }
}
