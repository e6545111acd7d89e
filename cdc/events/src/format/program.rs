//! A tree flattened into the steps that write its JSON.
//!
//! All that is constant, the schema included, is rendered here and joined into a few literals. Runs of steps that
//! give the same bytes for all the rows of a log event are rendered for its first row and copied for the others.

use std::mem;
use std::ops::Range;

use super::batch::{Batch, Detail, Side, SourceColumn, When};
use super::cells::Common;
use super::codec::Codec;
use super::expand::Expanded;
use super::node::Part;
use super::{json, number};

const SHORT_BYTES: usize = 16;

/// Thousands may be compiled at once, so nothing in it has room to spare.
pub struct Program {
    steps: Box<[Step]>,
    /// The columns of `source` that its repeated steps may read.
    repeated: Box<[SourceColumn]>,
}

enum Step {
    Literal(Box<[u8]>),
    /// A literal of this length, padded: a copy of a fixed size needs no call.
    Short([u8; SHORT_BYTES], u8),
    Value(Part),
    /// A column whose integers and texts are written as they are stored. The part gives its other values.
    AsStored(Side, usize, Box<Part>),
    /// A column of `source`, of which most are numbers.
    Source(SourceColumn),
    Op,
    /// The steps, or else `null`.
    When(When, Box<[Step]>),
    /// A run that [`RunCache`] keeps under this number.
    Repeated(usize, Box<[Step]>),
}

/// The repeated runs of one program, which hold for all of `rows`.
#[derive(Default)]
pub struct RunCache {
    rows: Range<usize>,
    bytes: Vec<u8>,
    runs: Vec<Range<usize>>,
}

impl Program {
    pub fn new(opening: &[u8], part: &Part, closing: &[u8], repeated: &[SourceColumn]) -> Self {
        let steps = group_repeated(Flattener::steps(opening, part, closing), repeated);
        // Most keys have no repeated steps.
        let has_runs = steps.iter().any(|step| matches!(step, Step::Repeated(..)));
        Self { steps: steps.into(), repeated: if has_runs { repeated.into() } else { Box::default() } }
    }

    #[inline]
    pub fn write(&self, batch: &Batch<'_>, row: usize, cache: &mut RunCache, out: &mut Vec<u8>) {
        if !cache.rows.contains(&row) {
            cache.bytes.clear();
            cache.runs.clear();
        }
        self.run(&self.steps, batch, row, cache, out);
    }

    fn run(&self, steps: &[Step], batch: &Batch<'_>, row: usize, cache: &mut RunCache, out: &mut Vec<u8>) {
        for step in steps {
            match step {
                Step::Literal(bytes) => out.extend_from_slice(bytes),
                Step::Short(padded, length) => {
                    let end = out.len() + usize::from(*length);
                    out.extend_from_slice(padded);
                    out.truncate(end);
                }
                Step::AsStored(side, column, part) => match batch.common(*side, *column, row) {
                    Some(Common::Integer(value)) => number::integer(value, out),
                    Some(Common::Text(text)) => json::string(text, out),
                    None => json::write(part.datum(batch, row), out),
                },
                Step::Source(column) => match batch.source_number(*column, row) {
                    Some(number) => number::integer(number, out),
                    None => json::write(batch.detail(Detail::Source(*column), row), out),
                },
                Step::Op => out.extend_from_slice(&[b'"', batch.served_op(row), b'"']),
                Step::Value(part @ Part::Expanded(_, nulls)) => match Expanded::parse(part.datum(batch, row), *nulls) {
                    Some(expanded) => expanded.write(out),
                    None => json::write(part.datum(batch, row), out),
                },
                Step::Value(part) => json::write(part.datum(batch, row), out),
                Step::When(when, steps) if batch.holds(*when, row) => self.run(steps, batch, row, cache, out),
                Step::When(..) => out.extend_from_slice(b"null"),
                Step::Repeated(number, steps) => match cache.runs.get(*number) {
                    Some(kept) => out.extend_from_slice(&cache.bytes[kept.clone()]),
                    None => self.run_and_keep(steps, batch, row, cache, out),
                },
            }
        }
    }

    fn run_and_keep(&self, steps: &[Step], batch: &Batch<'_>, row: usize, cache: &mut RunCache, out: &mut Vec<u8>) {
        if cache.runs.is_empty() {
            cache.rows = row..batch.end_of_run(row, &self.repeated);
        }
        let start = out.len();
        let kept_start = cache.bytes.len();
        self.run(steps, batch, row, cache, out);
        cache.bytes.extend_from_slice(&out[start..]);
        cache.runs.push(kept_start..cache.bytes.len());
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
        let literal = mem::take(&mut self.literal);
        let mut padded = [0; SHORT_BYTES];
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
            Part::Cell(side, column, codec) if codec.keeps_common_values() => {
                self.push(Step::AsStored(*side, *column, Box::new(part.clone())));
            }
            Part::Filled(side, column, filler) if filler.codec().keeps_common_values() => {
                self.push(Step::AsStored(*side, *column, Box::new(part.clone())));
            }
            Part::Detail(Detail::Source(column), Codec::AsStored) => self.push(Step::Source(*column)),
            Part::Detail(Detail::Op, Codec::AsStored) => self.push(Step::Op),
            Part::Cell(..)
            | Part::Filled(..)
            | Part::FirstOf(_)
            | Part::Shape(_)
            | Part::Detail(..)
            | Part::TransactionId { .. }
            | Part::EventCount(_)
            | Part::Computed(_)
            | Part::Document(_)
            | Part::Integer(_)
            | Part::Expanded(..) => {
                self.push(Step::Value(part.clone()));
            }
        }
    }
}

impl Step {
    fn is_repeated(&self, repeated: &[SourceColumn]) -> bool {
        match self {
            Self::Literal(_) | Self::Short(..) | Self::Repeated(..) => true,
            Self::AsStored(..) | Self::Op => false,
            Self::Source(column) => repeated.contains(column),
            Self::Value(part) => matches!(part, Part::Detail(detail, _) if detail.is_repeated(repeated)),
            Self::When(When::SourceFlag(flag), steps) => {
                repeated.contains(flag) && steps.iter().all(|step| step.is_repeated(repeated))
            }
            Self::When(..) => false,
        }
    }
}

/// Groups only the outermost steps. Those run for every row and in order, which is what [`RunCache`] numbers them by.
fn group_repeated(steps: Vec<Step>, repeated: &[SourceColumn]) -> Vec<Step> {
    let mut grouped = Vec::new();
    let mut run_count = 0;
    let mut steps = steps.into_iter().peekable();
    while steps.peek().is_some() {
        let run: Vec<_> = std::iter::from_fn(|| steps.next_if(|step| step.is_repeated(repeated))).collect();
        if run.len() > 1 {
            grouped.push(Step::Repeated(run_count, run.into()));
            run_count += 1;
        } else {
            grouped.extend(run);
        }
        grouped.extend(steps.next());
    }
    grouped
}
