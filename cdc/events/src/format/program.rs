//! A tree flattened into the steps that write its JSON.
//!
//! All that is constant, the schema included, is rendered here and joined into a few literals. Runs of steps that
//! give the same bytes for all the rows of a log event are rendered for its first row and copied for the others.

use std::mem;
use std::ops::Range;

use super::batch::{Batch, Plain};
use super::expand::Expanded;
use super::node::{Detail, Part, Side, When};
use super::types::Codec;
use super::{json, number};

const SHORT_BYTES: usize = 16;

/// Thousands may be compiled at once, so nothing in it has room to spare.
pub struct Program {
    steps: Box<[Step]>,
}

enum Step {
    Literal(Box<[u8]>),
    /// A literal of this length, padded: a copy of a fixed size needs no call.
    Short([u8; SHORT_BYTES], u8),
    Value(Part),
    /// A column whose integers and texts are written as they are stored. The part gives its other values.
    Plain(Side, usize, Box<Part>),
    Row,
    Op,
    /// The steps, or else `null`.
    When(When, Box<[Step]>),
    /// A run that [`Memo`] keeps under this number.
    Steady(usize, Box<[Step]>),
}

/// The steady runs of one program, which hold for all of `rows`.
#[derive(Default)]
pub struct Memo {
    rows: Range<usize>,
    bytes: Vec<u8>,
    runs: Vec<Range<usize>>,
}

impl Program {
    pub fn new(opening: &[u8], part: &Part, closing: &[u8]) -> Self {
        Self { steps: group_steady(Flattener::steps(opening, part, closing)).into() }
    }

    #[inline]
    pub fn write(&self, batch: &Batch<'_>, row: usize, memo: &mut Memo, out: &mut Vec<u8>) {
        if !memo.rows.contains(&row) {
            memo.bytes.clear();
            memo.runs.clear();
        }
        run(&self.steps, batch, row, memo, out);
    }
}

fn run(steps: &[Step], batch: &Batch<'_>, row: usize, memo: &mut Memo, out: &mut Vec<u8>) {
    for step in steps {
        match step {
            Step::Literal(bytes) => out.extend_from_slice(bytes),
            Step::Short(padded, length) => {
                let end = out.len() + usize::from(*length);
                out.extend_from_slice(padded);
                out.truncate(end);
            }
            Step::Plain(side, column, part) => match batch.plain(*side, *column, row) {
                Some(Plain::Integer(value)) => number::integer(value, out),
                Some(Plain::Text(text)) => json::string(text, out),
                None => json::write(part.datum(batch, row), out),
            },
            Step::Row => match batch.row_in_event(row) {
                Some(number) => number::integer(number, out),
                None => out.extend_from_slice(b"null"),
            },
            Step::Op => out.extend_from_slice(&[b'"', batch.served_op(row), b'"']),
            Step::Value(part @ Part::Expanded(_, nulls)) => match Expanded::parse(part.datum(batch, row), *nulls) {
                Some(expanded) => expanded.write(out),
                None => json::write(part.datum(batch, row), out),
            },
            Step::Value(part) => json::write(part.datum(batch, row), out),
            Step::When(when, steps) if batch.holds(*when, row) => run(steps, batch, row, memo, out),
            Step::When(..) => out.extend_from_slice(b"null"),
            Step::Steady(number, steps) => match memo.runs.get(*number) {
                Some(kept) => out.extend_from_slice(&memo.bytes[kept.clone()]),
                None => {
                    if memo.runs.is_empty() {
                        memo.rows = row..batch.end_of_origin(row);
                    }
                    let (start, kept_start) = (out.len(), memo.bytes.len());
                    run(steps, batch, row, memo, out);
                    memo.bytes.extend_from_slice(&out[start..]);
                    memo.runs.push(kept_start..memo.bytes.len());
                }
            },
        }
    }
}

/// Collects steps, and joins the constant bytes between them.
struct Flattener {
    steps: Vec<Step>,
    literal: Vec<u8>,
}

impl Flattener {
    fn steps(opening: &[u8], part: &Part, closing: &[u8]) -> Vec<Step> {
        let mut this = Self { steps: Vec::new(), literal: opening.to_vec() };
        this.add(part);
        this.literal.extend_from_slice(closing);
        this.end_literal();
        this.steps
    }

    fn end_literal(&mut self) {
        let (literal, mut padded) = (mem::take(&mut self.literal), [0; SHORT_BYTES]);
        match padded.get_mut(..literal.len()) {
            Some([]) => {}
            Some(start) => {
                start.copy_from_slice(&literal);
                self.steps.push(Step::Short(padded, literal.len() as u8));
            }
            None => self.steps.push(Step::Literal(literal.into())),
        }
    }

    fn push(&mut self, step: Step) {
        self.end_literal();
        self.steps.push(step);
    }

    fn add(&mut self, part: &Part) {
        match part {
            Part::Null => self.literal.extend_from_slice(b"null"),
            Part::Text(text) => json::string(text, &mut self.literal),
            Part::When(when, inner) => self.push(Step::When(*when, Self::steps(b"", inner, b"").into())),
            Part::Struct(fields) => {
                self.literal.push(b'{');
                for (index, (name, field)) in fields.iter().enumerate() {
                    self.literal.extend((index > 0).then_some(b','));
                    json::string(name, &mut self.literal);
                    self.literal.push(b':');
                    self.add(field);
                }
                self.literal.push(b'}');
            }
            Part::Cell(side, column, codec) if codec.keeps_plain_values() => {
                self.push(Step::Plain(*side, *column, Box::new(part.clone())));
            }
            Part::Typed(side, column, reading) if reading.keeps_plain_values() => {
                self.push(Step::Plain(*side, *column, Box::new(part.clone())));
            }
            Part::Detail(Detail::Row, Codec::AsStored) => self.push(Step::Row),
            Part::Detail(Detail::Op, Codec::AsStored) => self.push(Step::Op),
            Part::Cell(..) | Part::Typed(..) | Part::Detail(..) | Part::EventCount(_) | Part::Expanded(..) => {
                self.push(Step::Value(part.clone()));
            }
        }
    }
}

impl Step {
    fn is_steady(&self) -> bool {
        match self {
            Self::Literal(_) | Self::Short(..) | Self::Steady(..) => true,
            Self::Plain(..) | Self::Row | Self::Op => false,
            Self::Value(part) => matches!(part, Part::Detail(detail, _) if detail.is_steady()),
            Self::When(when, steps) => *when == When::HasGtid && steps.iter().all(Self::is_steady),
        }
    }
}

/// Groups only the outermost steps. Those run for every row and in order, which is what [`Memo`] numbers them by.
fn group_steady(steps: Vec<Step>) -> Vec<Step> {
    let (mut grouped, mut runs) = (Vec::new(), 0);
    let mut steps = steps.into_iter().peekable();
    while steps.peek().is_some() {
        let steady: Vec<_> = std::iter::from_fn(|| steps.next_if(Step::is_steady)).collect();
        if steady.len() > 1 {
            grouped.push(Step::Steady(runs, steady.into()));
            runs += 1;
        } else {
            grouped.extend(steady);
        }
        grouped.extend(steps.next());
    }
    grouped
}
