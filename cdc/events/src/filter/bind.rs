//! Binds a filter's tree to a table.
//!
//! Binding never fails, since a view's history holds older definitions of its table. What does not fit is `NULL`, and
//! the first such place is returned, for the caller to refuse or to tolerate.

use std::collections::BTreeSet;

use change::TableSchema;

use super::columns::{absent, find_column};
use super::comparator::{Comparator, Value};
use super::condition::{Condition, Set, Subject, Test};
use super::json;
use super::like::Like;
use super::sql::error::ErrorAt;
use super::sql::tree::{Expression, Literal, Operand, Term};
use crate::comparison::{Collation, Folding, Locale};
use crate::format::dialect::Dialect;
use crate::format::spec::RenderSpec;

/// The names of the operation. A column of the same name comes first.
const OPERATION: [&str; 2] = ["op", "__op"];
const OPERATIONS: [&str; 5] = ["c", "u", "d", "r", "t"];

pub(super) struct Binder<'a> {
    table: &'a TableSchema,
    spec: &'a RenderSpec,
    dialect: &'a dyn Dialect,
    /// The indexes of the columns that the filter reads.
    pub columns: BTreeSet<usize>,
    pub error: Option<ErrorAt>,
}

enum Resolved<'a> {
    Subject(Subject),
    Literal(&'a Literal),
    Null,
}

const NULL: Condition = Condition::Constant(None);

impl<'a> Binder<'a> {
    pub fn new(table: &'a TableSchema, spec: &'a RenderSpec, dialect: &'a dyn Dialect) -> Self {
        Self { table, spec, dialect, columns: BTreeSet::new(), error: None }
    }

    pub fn bind(&mut self, expression: &Expression) -> Condition {
        match expression {
            Expression::And(terms) => Condition::And(terms.iter().map(|term| self.bind(term)).collect()),
            Expression::Or(terms) => Condition::Or(terms.iter().map(|term| self.bind(term)).collect()),
            Expression::Not(inner) => Condition::Not(Box::new(self.bind(inner))),
            Expression::IsTrue(inner) => Condition::IsTrue(Box::new(self.bind(inner))),
            Expression::IsNull(operand) => match self.resolve(operand) {
                Resolved::Subject(subject) => Condition::IsNull(subject),
                other => Condition::Constant(Some(matches!(other, Resolved::Null))),
            },
            Expression::Holds(operand) => self.holds(operand),
            Expression::Less { left, right, or_equal } => {
                let by_code_points = left.by_code_points || right.by_code_points;
                let left = self.collated(left, by_code_points, Locale::Order);
                let right = self.collated(right, by_code_points, Locale::Order);
                self.less(&left, &right, *or_equal)
            }
            Expression::In(operand, candidates) => {
                let by_code_points = operand.by_code_points || candidates.iter().any(|each| each.by_code_points);
                let mut collated = |operand| self.collated(operand, by_code_points, Locale::Equality);
                let operand = collated(operand);
                let candidates: Vec<_> = candidates.iter().map(collated).collect();
                self.among(&operand, &candidates)
            }
            Expression::Like { subject, pattern, escape, ignores_case } => {
                let subject =
                    self.collated(subject, subject.by_code_points || pattern.by_code_points, Locale::Equality);
                self.like(&subject, pattern, *escape, *ignores_case)
            }
        }
    }

    /// An operand of a comparison that asks for `asked`. It is refused if only the database's locale can answer that.
    fn collated(&mut self, operand: &Operand, by_code_points: bool, asked: Locale) -> Operand {
        let operand = Operand { by_code_points, ..operand.clone() };
        if let Resolved::Subject(Subject { comparator: Comparator::Text(text), .. }) = self.resolve(&operand)
            && (text.locale == asked || text.locale == Locale::Equality)
        {
            let what = if text.locale == Locale::Order { "order" } else { "order and equality" };
            let cause = format!("the database's collation decides this column's {what}, which a filter cannot follow");
            self.refuse(&operand, format!("{cause}: put COLLATE \"C\" after it to compare by code points"));
        }
        operand
    }

    fn refuse(&mut self, operand: &Operand, message: impl Into<String>) -> Condition {
        self.error.get_or_insert_with(|| ErrorAt::new(operand.at, message));
        NULL
    }

    fn resolve<'b>(&mut self, operand: &'b Operand) -> Resolved<'b> {
        let (name, case) = match &operand.term {
            Term::Column { name, case } => (name, *case),
            Term::Literal(literal) => return Resolved::Literal(literal),
            Term::Null => return Resolved::Null,
        };
        let typed = || find_column(self.table, self.spec, name).map(|(index, column)| (index, column, None));
        let found = match self.table.documents {
            // Nothing tells whether documents have a field of the operation's name, so that one is `$op`.
            Some(_) if OPERATION.contains(&name.as_str()) => None,
            Some(_) => json::find_in_document(self.table, self.spec, if name == "$op" { "op" } else { name }),
            None => json::find_field(self.table, name).or_else(typed),
        };
        let mut subject = match found {
            Some((index, column, json)) => {
                self.columns.insert(index);
                let comparator = match json {
                    Some(_) => Comparator::Text(Collation::default()),
                    None => Comparator::of(column, self.dialect.comparison(column)),
                };
                Subject { column: Some(column.name.clone()), comparator, json }
            }
            None if OPERATION.iter().any(|each| each.eq_ignore_ascii_case(name)) => {
                Subject { column: None, comparator: Comparator::Text(Collation::default()), json: None }
            }
            None => {
                let absent = absent(self.table, self.spec, name);
                self.refuse(operand, format!("{absent}; if this is text, put it in single quotes"));
                return Resolved::Null;
            }
        };
        if let (true, Comparator::Text(collation)) = (operand.by_code_points, &mut subject.comparator) {
            *collation = collation.by_code_points();
        }
        if case.is_some() {
            let Some(collation) = subject.comparator.as_text() else {
                self.refuse(operand, format!("`{name}` is not text, so it has no letter case"));
                return Resolved::Null;
            };
            subject.comparator = Comparator::Text(Collation { case, ..collation });
        }
        Resolved::Subject(subject)
    }

    fn holds(&mut self, operand: &Operand) -> Condition {
        if let Resolved::Subject(subject @ Subject { json: Some(_), .. }) = self.resolve(operand) {
            return json::among(&subject, &[&Literal::Boolean(true)]);
        }
        if matches!(self.resolve(operand), Resolved::Subject(subject) if !subject.comparator.is_number()) {
            return self.refuse(operand, "this column is not true or false: compare it with a value");
        }
        let zero = Operand { term: Term::Literal(Literal::Boolean(false)), at: operand.at, by_code_points: false };
        Condition::Not(Box::new(self.among(operand, &[zero])))
    }

    fn less(&mut self, left: &Operand, right: &Operand, or_equal: bool) -> Condition {
        let sides = [(self.resolve(left), left), (self.resolve(right), right)];
        for (side, operand) in &sides {
            if matches!(side, Resolved::Subject(Subject { comparator: Comparator::Text(text), .. }) if text.is_unordered)
            {
                self.refuse(operand, "this column's type has no order in a filter: use =, IN or LIKE");
            }
        }
        match sides {
            [(Resolved::Subject(subject), _), (Resolved::Literal(literal), at)] => {
                self.below(subject, literal, at, or_equal)
            }
            [(Resolved::Literal(literal), at), (Resolved::Subject(subject), _)] => {
                Condition::Not(Box::new(self.below(subject, literal, at, !or_equal)))
            }
            [(left, _), (right, at)] => self.pair(left, right, at, (true, or_equal)),
        }
    }

    fn below(&mut self, mut subject: Subject, literal: &Literal, at: &Operand, or_equal: bool) -> Condition {
        let Some(limit) = self.value(&mut subject, literal, at) else { return NULL };
        let test = Test::among(Set::Below { limit, or_equal }, &subject.comparator);
        Condition::Test(subject, test)
    }

    fn among(&mut self, operand: &Operand, candidates: &[Operand]) -> Condition {
        let mut alternatives = Vec::new();
        let mut points = Vec::new();
        let mut tested = None;
        let mut json_literals = Vec::new();
        for candidate in candidates {
            match (self.resolve(operand), self.resolve(candidate)) {
                (Resolved::Subject(Subject { json: Some(_), .. }), Resolved::Literal(literal))
                    if json::has_type_for(literal) =>
                {
                    json_literals.push(literal);
                }
                (Resolved::Subject(mut subject), Resolved::Literal(literal)) => {
                    // A label that is added later must not be an error now, and equality needs no order.
                    if matches!(subject.comparator, Comparator::Labels(_)) {
                        subject.comparator = Comparator::Text(Collation::default());
                    }
                    match self.value(tested.get_or_insert(subject), literal, candidate) {
                        Some(point) => points.push(point),
                        None => alternatives.push(NULL),
                    }
                }
                (Resolved::Literal(_), Resolved::Subject(_)) => {
                    alternatives.push(self.among(candidate, std::slice::from_ref(operand)));
                }
                (left, right) => alternatives.push(self.pair(left, right, candidate, (false, true))),
            }
        }
        if let Some(subject) = tested {
            let test = Test::among(Set::Points(points), &subject.comparator);
            alternatives.push(Condition::Test(subject, test));
        }
        if let (Resolved::Subject(subject), false) = (self.resolve(operand), json_literals.is_empty()) {
            alternatives.push(json::among(&subject, &json_literals));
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
            return subject.comparator.of_text(&letter);
        };
        if subject.json.is_some() && matches!(literal, Literal::Number(_)) {
            subject.comparator = Comparator::Digits;
        }
        let value = subject.comparator.of_literal(literal);
        if value.is_some() {
            return value;
        }
        self.refuse(at, format!("compare `{name}` with {}", subject.comparator.example()));
        // Numbers are often kept as text before their column gets its true type.
        if matches!((&subject.comparator, literal), (Comparator::Text(_), Literal::Number(_))) {
            subject.comparator = Comparator::Digits;
        }
        subject.comparator.of_literal(literal)
    }

    fn pair(&mut self, left: Resolved, right: Resolved, at: &Operand, (if_less, if_equal): (bool, bool)) -> Condition {
        match (left, right) {
            (Resolved::Subject(left), Resolved::Subject(right)) if left.json.is_some() || right.json.is_some() => {
                json::pair(&left, &right, if_less, if_equal)
            }
            (Resolved::Subject(mut left), Resolved::Subject(mut right)) => {
                let a = &left.comparator;
                let b = &right.comparator;
                let is_alike = (a == b && *a != Comparator::Opaque) || (a.is_number() && b.is_number());
                if !(is_alike || (a.is_date() && b.is_date())) {
                    let Some((a, b)) = a.as_text().zip(b.as_text()) else {
                        return self.refuse(at, "these two columns have types that cannot be compared");
                    };
                    let folding = if a.folding == b.folding { a.folding } else { Folding::None };
                    (left.comparator, right.comparator) =
                        (Comparator::Text(Collation { folding, ..a }), Comparator::Text(Collation { folding, ..b }));
                }
                Condition::Pair { left, right, if_less, if_equal }
            }
            (Resolved::Literal(left), Resolved::Literal(right)) => {
                let are_texts = matches!((left, right), (Literal::Text(_), Literal::Text(_)));
                let comparator = if are_texts { Comparator::Text(Collation::default()) } else { Comparator::Digits };
                match comparator.of_literal(left).zip(comparator.of_literal(right)) {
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
        let (subject, collation, text) = match (self.resolve(operand), self.resolve(pattern)) {
            (Resolved::Null, _) | (_, Resolved::Null) => return NULL,
            (Resolved::Subject(subject), Resolved::Literal(Literal::Text(text))) => {
                match subject.comparator.as_text() {
                    Some(collation) => (subject, collation, text),
                    None => return self.refuse(operand, "LIKE needs a column of text"),
                }
            }
            _ => {
                return self
                    .refuse(pattern, "LIKE has a column on its left, and a pattern in single quotes on its right");
            }
        };
        let folding =
            if ignores_case && collation.folding == Folding::None { Folding::Lower } else { collation.folding };
        let collation = Collation { folding, ..collation };
        match Like::new(text, escape, |c| folding.apply(c)) {
            Some(like) => {
                Condition::Test(Subject { comparator: Comparator::Text(collation), ..subject }, Test::Like(like))
            }
            None => self.refuse(pattern, "the pattern ends in its escape character: double it"),
        }
    }
}
