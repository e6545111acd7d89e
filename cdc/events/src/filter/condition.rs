//! A filter that is bound to a table: its columns are found, and its literals have their columns' types.

use std::borrow::Borrow;

use super::comparator::{Comparator, Value};
use super::like::Like;

#[derive(Debug)]
pub(super) enum Condition {
    And(Vec<Self>),
    Or(Vec<Self>),
    Not(Box<Self>),
    IsTrue(Box<Self>),
    /// `None` is `NULL`.
    Constant(Option<bool>),
    IsNull(Subject),
    Test(Subject, Test),
    /// Two columns, and whether it holds where the first is less and where they are equal.
    Pair {
        left: Subject,
        right: Subject,
        if_less: bool,
        if_equal: bool,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Subject {
    /// `None` is the operation.
    pub column: Option<String>,
    pub comparator: Comparator,
    pub json: Option<JsonField>,
}

/// A field of JSON objects. It is text that has no type of its own, and takes that of what it is compared with.
#[derive(Clone, Debug)]
pub(super) enum JsonField {
    /// The subject's column holds it.
    Column,
    /// The subject's column holds the objects, in which it has this name or path.
    Within(String),
    /// The same for documents, or for their keys.
    InDocument(String),
}

#[derive(Debug)]
pub(super) enum Test {
    /// The set, and where cells have a cheaper form than [`Value`], the same set in that form.
    Among(Set<Value>, Option<Stored>),
    Like(Like),
}

#[derive(Debug)]
pub(super) enum Stored {
    Integers(Set<i128>),
    Floats(Set<i64>),
    Bytes(Set<Vec<u8>>),
}

#[derive(Debug)]
pub(super) enum Set<T> {
    Below {
        limit: T,
        or_equal: bool,
    },
    /// In order.
    Points(Vec<T>),
}

impl<T> Set<T> {
    #[inline]
    pub fn contains<V: Ord + ?Sized>(&self, value: &V) -> bool
    where
        T: Borrow<V>,
    {
        match self {
            Self::Below { limit, or_equal: true } => value <= limit.borrow(),
            Self::Below { limit, or_equal: false } => value < limit.borrow(),
            Self::Points(points) => points.binary_search_by(|point| point.borrow().cmp(value)).is_ok(),
        }
    }

    fn convert<U>(&self, convert: impl Fn(&T) -> Option<U>) -> Option<Set<U>> {
        Some(match self {
            Self::Below { limit, or_equal } => Set::Below { limit: convert(limit)?, or_equal: *or_equal },
            Self::Points(points) => Set::Points(points.iter().filter_map(convert).collect()),
        })
    }
}

impl Test {
    pub fn among(mut set: Set<Value>, comparator: &Comparator) -> Self {
        if let Set::Points(points) = &mut set {
            points.sort_unstable();
        }
        let stored = if matches!(comparator, Comparator::Text(_) | Comparator::Uuid | Comparator::Binary) {
            set.convert(|value| if let Value::Bytes(bytes) = value { Some(bytes.clone()) } else { None })
                .map(Stored::Bytes)
        } else if matches!(comparator, Comparator::Float { .. }) {
            set.convert(|value| if let Value::Float(rank) = value { Some(*rank) } else { None }).map(Stored::Floats)
        } else {
            comparator.of_integer(0).map(|_| Stored::Integers(integers(&set, comparator)))
        };
        Self::Among(set, stored)
    }
}

/// The stored integers whose values are in the set. Searching for them leaves no rounding to get wrong: `price < 9.995`
/// is `cents <= 999`, and `price = 9.995` is no integer at all.
fn integers(set: &Set<Value>, comparator: &Comparator) -> Set<i128> {
    let last_below = |limit: &Value, or_equal: bool| {
        let is_below =
            |stored| comparator.of_integer(stored).is_some_and(|value| value < *limit || or_equal && value == *limit);
        // No column holds either end, so they stand for "none" and "all".
        let mut reach: i128 = 1 << 8;
        while reach < i128::MAX && (is_below(reach) || !is_below(-reach)) {
            reach = reach.saturating_mul(1 << 8);
        }
        let (mut low, mut high) = (-reach, reach);
        while low + 1 < high {
            let middle = low.midpoint(high);
            *(if is_below(middle) { &mut low } else { &mut high }) = middle;
        }
        low
    };
    match set {
        Set::Below { limit, or_equal } => Set::Below { limit: last_below(limit, *or_equal), or_equal: true },
        Set::Points(points) => {
            let stored =
                |point| Some(last_below(point, true)).filter(|at| comparator.of_integer(*at).as_ref() == Some(point));
            Set::Points(points.iter().filter_map(stored).collect())
        }
    }
}
