//! The numbers that a journal gives out and Kafka's clients are told, as types, so that none can pass for another.
//!
//! Storage and the protocol share them through this crate, and so need not depend on one another. Each is stored and
//! printed as its bare number. That number is public for the edges: Kafka's messages, Arrow's columns and JSON.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($integer:ty)) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $integer);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

number! {
    /// A record's place in its partition. A count moves it, and two differ by a count. Two cannot be added.
    Offset(i64)
}

number! {
    /// Counts a journal's writers, from 1. It is Kafka's leader epoch, and not a producer's or a group member's.
    Epoch(i32)
}

number! {
    /// The order of a row's transaction within its journal. It can be compared, and a difference means nothing.
    Sequence(u64)
}

number! {
    /// A node of a cluster, which Kafka's clients know as a broker's id. Its order only breaks ties.
    NodeId(i32)
}

impl Offset {
    pub const ZERO: Self = Self(0);
    /// Bounds of a range that is open at that end.
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);
    /// As Kafka's protocol says it.
    pub const UNKNOWN: Self = Self(-1);

    /// For an offset that a client gave, which may be any number.
    #[inline]
    pub fn saturating_add(self, count: i64) -> Self {
        Self(self.0.saturating_add(count))
    }

    #[inline]
    pub fn saturating_sub(self, count: i64) -> Self {
        Self(self.0.saturating_sub(count))
    }

    /// How many offsets lie from `earlier` up to this one. Zero if it is not earlier.
    #[inline]
    pub fn saturating_since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0).max(0)
    }
}

impl Add<i64> for Offset {
    type Output = Self;

    #[inline]
    fn add(self, count: i64) -> Self {
        Self(self.0 + count)
    }
}

impl AddAssign<i64> for Offset {
    #[inline]
    fn add_assign(&mut self, count: i64) {
        self.0 += count;
    }
}

impl Sub<i64> for Offset {
    type Output = Self;

    #[inline]
    fn sub(self, count: i64) -> Self {
        Self(self.0 - count)
    }
}

impl Sub for Offset {
    type Output = i64;

    #[inline]
    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

impl Epoch {
    /// As Kafka's protocol says it.
    pub const UNKNOWN: Self = Self(-1);

    pub fn is_known(self) -> bool {
        self.0 >= 0
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_is_stored_and_printed_as_its_bare_number() {
        let numbers = (Offset(7), Epoch(2), Sequence(9), NodeId(1));
        assert_eq!(serde_json::to_string(&numbers).unwrap(), "[7,2,9,1]");
        assert_eq!(serde_json::from_str("[7,2,9,1]").ok(), Some(numbers));
        assert_eq!(format!("{:04}-{}", numbers.0, numbers.1), "0007-2");
    }

    #[test]
    fn the_count_between_any_two_offsets_is_never_negative_and_never_overflows() {
        assert_eq!(Offset(7).saturating_since(Offset(2)), 5);
        assert_eq!(Offset::MIN.saturating_since(Offset(2)), 0);
        assert_eq!(Offset::MAX.saturating_since(Offset::MIN), i64::MAX);
    }
}
