//! The one place that reads the random source. Groups do not: they are given the ids of new members.

#![allow(clippy::disallowed_methods)]

use rand::distr::uniform::{SampleRange, SampleUniform};
use uuid::Uuid;

/// Fit for keys and nonces.
pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    rand::random()
}

pub(crate) fn within<T: SampleUniform>(range: impl SampleRange<T>) -> T {
    rand::random_range(range)
}

pub(crate) fn uuid() -> Uuid {
    Uuid::new_v4()
}

/// It has 63 bits, and so needs no counter to survive a restart.
pub(crate) fn producer_id() -> i64 {
    within(1..i64::MAX)
}
