//! Binds a filter's tree to a table.
//!
//! Binding never fails, since a view's history holds older definitions of its table. What does not fit is `NULL`, and
//! the first such place is returned, for the caller to refuse or to tolerate.

use std::collections::BTreeSet;

use change::TableSchema;

use super::collation::{Collation, Folding};
use super::condition::{Condition, Set, Subject, Test};
use super::domain::{Domain, Value};
use super::like::Like;
use crate::filter::sql::{Expression, Flaw, Literal, Operand, Term};
use crate::format::stamp::Stamp;
use crate::transform::columns::{absent, find_column};

/// The names of the operation. A column of the same name comes first.
const OPERATION: [&str; 2] = ["op", "__op"];
const OPERATIONS: [&str; 5] = ["c", "u", "d", "r", "t"];

pub(super) struct Binder<'a> {
    table: &'a TableSchema,
    stamp: &'a Stamp,
    /// The indexes of the columns that the filter reads.
    pub columns: BTreeSet<usize>,
    pub flaw: Option<Flaw>,
}

enum Side<'a> {
    Subject(Subject),
    Literal(&'a Literal),
    Null,
}

const NULL: Condition = Condition::Constant(None);

impl<'a> Binder<'a> {
    pub fn new(table: &'a TableSchema, stamp: &'a Stamp) -> Self {
        Self { table, stamp, columns: BTreeSet::new(), flaw: None }
    }

    pub fn bind(&mut self, expression: &Expression) -> Condition {
        match expression {
            Expression::And(terms) => Condition::And(terms.iter().map(|term| self.bind(term)).collect()),
            Expression::Or(terms) => Condition::Or(terms.iter().map(|term| self.bind(term)).collect()),
            Expression::Not(inner) => Condition::Not(Box::new(self.bind(inner))),
            Expression::IsTrue(inner) => Condition::IsTrue(Box::new(self.bind(inner))),
            Expression::IsNull(operand) => match self.side(operand) {
                Side::Subject(subject) => Condition::IsNull(subject),
                other => Condition::Constant(Some(matches!(other, Side::Null))),
            },
            Expression::Holds(operand) => self.holds(operand),
            Expression::Less { left, right, or_equal } => self.less(left, right, *or_equal),
            Expression::In(operand, candidates) => self.among(operand, candidates),
            Expression::Like { subject, pattern, escape, ignores_case } => {
                self.like(subject, pattern, *escape, *ignores_case)
            }
        }
    }

    fn refuse(&mut self, operand: &Operand, message: impl Into<String>) -> Condition {
        self.flaw.get_or_insert_with(|| Flaw::new(operand.at, message));
        NULL
    }

    fn side<'b>(&mut self, operand: &'b Operand) -> Side<'b> {
        let (name, case) = match &operand.term {
            Term::Column { name, case } => (name, *case),
            Term::Literal(literal) => return Side::Literal(literal),
            Term::Null => return Side::Null,
        };
        let mut subject = match find_column(self.table, self.stamp, name) {
            Some((index, column)) => {
                self.columns.insert(index);
                Subject { column: Some(column.name.clone()), domain: Domain::of(column, self.table.engine) }
            }
            None if OPERATION.iter().any(|each| each.eq_ignore_ascii_case(name)) => {
                Subject { column: None, domain: Domain::Text(Collation::default()) }
            }
            None => {
                let absent = absent(self.table, self.stamp, name);
                self.refuse(operand, format!("{absent}; if this is text, put it in single quotes"));
                return Side::Null;
            }
        };
        if case.is_some() {
            let Some(collation) = subject.domain.as_text() else {
                self.refuse(operand, format!("`{name}` is not text, so it has no letter case"));
                return Side::Null;
            };
            subject.domain = Domain::Text(Collation { case, ..collation });
        }
        Side::Subject(subject)
    }

    fn holds(&mut self, operand: &Operand) -> Condition {
        if matches!(self.side(operand), Side::Subject(subject) if !subject.domain.is_number()) {
            return self.refuse(operand, "this column is not true or false: compare it with a value");
        }
        let zero = Operand { term: Term::Literal(Literal::Boolean(false)), at: operand.at };
        Condition::Not(Box::new(self.among(operand, &[zero])))
    }

    fn less(&mut self, left: &Operand, right: &Operand, or_equal: bool) -> Condition {
        let sides = [(self.side(left), left), (self.side(right), right)];
        for (side, operand) in &sides {
            if matches!(side, Side::Subject(Subject { domain: Domain::Text(text), .. }) if text.is_unordered) {
                self.refuse(operand, "this column's type has no order in a filter: use =, IN or LIKE");
            }
        }
        match sides {
            [(Side::Subject(subject), _), (Side::Literal(literal), at)] => self.below(subject, literal, at, or_equal),
            [(Side::Literal(literal), at), (Side::Subject(subject), _)] => {
                Condition::Not(Box::new(self.below(subject, literal, at, !or_equal)))
            }
            [(left, _), (right, at)] => self.pair(left, right, at, (true, or_equal)),
        }
    }

    fn below(&mut self, mut subject: Subject, literal: &Literal, at: &Operand, or_equal: bool) -> Condition {
        let Some(limit) = self.value(&mut subject, literal, at) else { return NULL };
        let test = Test::among(Set::Below { limit, or_equal }, &subject.domain);
        Condition::Test(subject, test)
    }

    fn among(&mut self, operand: &Operand, candidates: &[Operand]) -> Condition {
        let (mut alternatives, mut points, mut tested) = (Vec::new(), Vec::new(), None);
        for candidate in candidates {
            match (self.side(operand), self.side(candidate)) {
                (Side::Subject(mut subject), Side::Literal(literal)) => {
                    // A label that is added later must not be an error now, and equality needs no order.
                    if matches!(subject.domain, Domain::Labels(_)) {
                        subject.domain = Domain::Text(Collation::default());
                    }
                    match self.value(tested.get_or_insert(subject), literal, candidate) {
                        Some(point) => points.push(point),
                        None => alternatives.push(NULL),
                    }
                }
                (Side::Literal(_), Side::Subject(_)) => {
                    alternatives.push(self.among(candidate, std::slice::from_ref(operand)));
                }
                (left, right) => alternatives.push(self.pair(left, right, candidate, (false, true))),
            }
        }
        if let Some(subject) = tested {
            let test = Test::among(Set::Points(points), &subject.domain);
            alternatives.push(Condition::Test(subject, test));
        }
        <[_; 1]>::try_from(alternatives).map_or_else(Condition::Or, |[only]| only)
    }

    fn value(&mut self, subject: &mut Subject, literal: &Literal, at: &Operand) -> Option<Value> {
        let Some(name) = &subject.column else {
            let letter = if let Literal::Text(letter) = literal { letter.to_ascii_lowercase() } else { String::new() };
            if !OPERATIONS.contains(&letter.as_str()) {
                let choices = "'c' (create), 'u' (update), 'd' (delete), 'r' (snapshot read) or 't' (truncate)";
                self.refuse(at, format!("the operation is {choices}"));
            }
            return subject.domain.of_text(&letter);
        };
        let value = subject.domain.of_literal(literal);
        if value.is_some() {
            return value;
        }
        self.refuse(at, format!("compare `{name}` with {}", subject.domain.example()));
        // Numbers are often kept as text before their column gets its true type.
        if matches!((&subject.domain, literal), (Domain::Text(_), Literal::Number(_))) {
            subject.domain = Domain::Digits;
        }
        subject.domain.of_literal(literal)
    }

    fn pair(&mut self, left: Side, right: Side, at: &Operand, (if_less, if_equal): (bool, bool)) -> Condition {
        match (left, right) {
            (Side::Subject(mut left), Side::Subject(mut right)) => {
                let (a, b) = (&left.domain, &right.domain);
                let is_alike = (a == b && *a != Domain::Opaque) || (a.is_number() && b.is_number());
                if !(is_alike || (a.is_date() && b.is_date())) {
                    let Some((a, b)) = a.as_text().zip(b.as_text()) else {
                        return self.refuse(at, "these two columns have types that cannot be compared");
                    };
                    let folding = if a.folding == b.folding { a.folding } else { Folding::None };
                    (left.domain, right.domain) =
                        (Domain::Text(Collation { folding, ..a }), Domain::Text(Collation { folding, ..b }));
                }
                Condition::Pair { left, right, if_less, if_equal }
            }
            (Side::Literal(left), Side::Literal(right)) => {
                let are_texts = matches!((left, right), (Literal::Text(_), Literal::Text(_)));
                let domain = if are_texts { Domain::Text(Collation::default()) } else { Domain::Digits };
                match domain.of_literal(left).zip(domain.of_literal(right)) {
                    Some((left, right)) => {
                        Condition::Constant(Some(if_less && left < right || if_equal && left == right))
                    }
                    None => self.refuse(at, "these two values cannot be compared"),
                }
            }
            _ => NULL,
        }
    }

    fn like(&mut self, operand: &Operand, pattern: &Operand, escape: Option<char>, ignores_case: bool) -> Condition {
        let (column, collation, text) = match (self.side(operand), self.side(pattern)) {
            (Side::Null, _) | (_, Side::Null) => return NULL,
            (Side::Subject(subject), Side::Literal(Literal::Text(text))) => match subject.domain.as_text() {
                Some(collation) => (subject.column, collation, text),
                None => return self.refuse(operand, "LIKE needs a column of text"),
            },
            _ => {
                return self
                    .refuse(pattern, "LIKE has a column on its left, and a pattern in single quotes on its right");
            }
        };
        let folding =
            if ignores_case && collation.folding == Folding::None { Folding::Lower } else { collation.folding };
        let collation = Collation { folding, ..collation };
        match Like::new(text, escape, |c| folding.apply(c)) {
            Some(like) => Condition::Test(Subject { column, domain: Domain::Text(collation) }, Test::Like(like)),
            None => self.refuse(pattern, "the pattern ends in its escape character: double it"),
        }
    }
}
