//! A tree flattened into the steps that write its JSON.
//!
//! All that is constant, the schema included, is rendered here and joined into a few literals. Runs of steps that
//! give the same bytes for all the rows of a log event are rendered for its first row and copied for the others.

use std::mem;
use std::ops::Range;

use super::batch::Batch;
use super::expand::Expanded;
use super::json;
use super::node::{Part, When};

/// Thousands may be compiled at once, so nothing in it has room to spare.
pub struct Program {
    steps: Box<[Step]>,
}

enum Step {
    Literal(Box<[u8]>),
    Value(Part),
    /// The steps, or else `null`.
    When(When, Box<[Step]>),
    /// A run that [`Memo`] keeps under this number.
    Steady(usize, Box<[Step]>),
}

/// The steady runs of one program, as they were rendered for `row`.
#[derive(Default)]
pub struct Memo {
    row: Option<usize>,
    bytes: Vec<u8>,
    runs: Vec<Range<usize>>,
}

impl Program {
    pub fn new(opening: &[u8], part: &Part, closing: &[u8]) -> Self {
        Self { steps: group_steady(Flattener::steps(opening, part, closing)).into() }
    }

    #[inline]
    pub fn write(&self, batch: &Batch<'_>, row: usize, memo: &mut Memo, out: &mut Vec<u8>) {
        if !memo.runs.is_empty() && !memo.row.is_some_and(|earlier| batch.same_origin(earlier, row)) {
            memo.bytes.clear();
            memo.runs.clear();
        }
        memo.row = Some(row);
        run(&self.steps, batch, row, memo, out);
    }
}

fn run(steps: &[Step], batch: &Batch<'_>, row: usize, memo: &mut Memo, out: &mut Vec<u8>) {
    for step in steps {
        match step {
            Step::Literal(bytes) => out.extend_from_slice(bytes),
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
        if !self.literal.is_empty() {
            self.steps.push(Step::Literal(mem::take(&mut self.literal).into()));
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
            Part::Cell(..) | Part::Typed(..) | Part::Detail(..) | Part::EventCount(_) | Part::Expanded(..) => {
                self.push(Step::Value(part.clone()));
            }
        }
    }
}

impl Step {
    fn is_steady(&self) -> bool {
        match self {
            Self::Literal(_) | Self::Steady(..) => true,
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
