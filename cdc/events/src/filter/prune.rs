//! Tells from statistics alone that no row passes a condition. It may say that one could when none does, and never
//! the reverse.

use arrow_array::ArrayRef;
use change::Op;

use super::comparator::{Comparator, Value};
use super::condition::{Condition, JsonField, Set, Subject, Test};
use crate::format::cells::Cells;
use crate::format::datum::Datum;

/// What is known of a column over many rows.
pub struct Statistics {
    pub has_nulls: bool,
    pub has_values: bool,
    /// A value at most the least and one at least the greatest, each an array of one. They leave out `NaN`.
    pub bounds: Option<[ArrayRef; 2]>,
}

/// Rows of one operation, with what is known of each column.
pub(super) struct Pruner<'a> {
    pub op: Op,
    pub column: &'a dyn Fn(&str) -> Option<Statistics>,
}

/// Whether some row may make a condition true, and whether some may make it false.
type Possibilities = (bool, bool);

const EITHER: Possibilities = (true, true);

impl Pruner<'_> {
    pub fn may_pass(&self, condition: &Condition) -> bool {
        self.possibilities(condition).0
    }

    fn possibilities(&self, condition: &Condition) -> Possibilities {
        let each = |term| self.possibilities(term);
        match condition {
            Condition::And(terms) => terms.iter().map(each).fold((true, false), |a, b| (a.0 && b.0, a.1 || b.1)),
            Condition::Or(terms) => terms.iter().map(each).fold((false, true), |a, b| (a.0 || b.0, a.1 && b.1)),
            Condition::Not(inner) => {
                let (yes, no) = each(inner);
                (no, yes)
            }
            Condition::IsTrue(inner) => (each(inner).0, true),
            Condition::Constant(value) => (*value == Some(true), *value == Some(false)),
            Condition::IsNull(Subject { json: Some(JsonField::Within(_) | JsonField::InDocument(_)), .. })
            | Condition::Test(Subject { json: Some(JsonField::Within(_) | JsonField::InDocument(_)), .. }, _) => EITHER,
            Condition::IsNull(Subject { column: None, .. }) => (false, true),
            Condition::IsNull(Subject { column: Some(name), .. }) => {
                (self.column)(name).map_or(EITHER, |known| (known.has_nulls, known.has_values))
            }
            Condition::Test(Subject { column: None, comparator, .. }, test) => {
                let letter = self.op.letter();
                let collation = comparator.as_text().unwrap_or_default();
                let passes = match test {
                    Test::Among(set, _) => {
                        comparator.of_cell(Datum::Text(letter)).is_some_and(|value| set.contains(&value))
                    }
                    Test::Like(like) => like.matches(collation.folded(letter, &mut String::new())),
                };
                (passes, !passes)
            }
            Condition::Test(Subject { column: Some(name), comparator, .. }, test) => match (self.column)(name) {
                Some(Statistics { has_values: false, .. }) => (false, false),
                known => known
                    .and_then(|known| range(comparator, &known.bounds?))
                    .map_or(EITHER, |range| within(test, range)),
            },
            Condition::Pair { .. } => EITHER,
        }
    }
}

/// The bounds as values, if the stored order is the comparator's.
fn range(comparator: &Comparator, [least, greatest]: &[ArrayRef; 2]) -> Option<(Value, Value)> {
    let value = |bound: &ArrayRef| comparator.of_cell(Cells::bind(bound).ok().filter(|_| !bound.is_empty())?.get(0));
    match comparator {
        Comparator::Float { has_nan: true, .. } => Some((value(least)?, Value::Float(i64::MAX))),
        Comparator::Float { .. } => value(least).zip(value(greatest)),
        _ if comparator.is_plain_bytes() || comparator.of_integer(0).is_some() => value(least).zip(value(greatest)),
        _ => None,
    }
}

fn within(test: &Test, (least, greatest): (Value, Value)) -> Possibilities {
    match (test, &least, &greatest) {
        (Test::Among(set @ Set::Below { .. }, _), ..) => (set.contains(&least), !set.contains(&greatest)),
        (Test::Among(Set::Points(points), _), ..) => {
            let first = points.get(points.partition_point(|point| *point < least));
            let holds_one = first.is_some_and(|point| *point <= greatest);
            (holds_one, !holds_one || least != greatest)
        }
        (Test::Like(like), Value::Bytes(least), Value::Bytes(greatest)) => {
            let prefix = like.prefix().as_bytes();
            (greatest.as_slice() >= prefix && least.get(..prefix.len()).unwrap_or(least) <= prefix, true)
        }
        (Test::Like(_), ..) => EITHER,
    }
}
