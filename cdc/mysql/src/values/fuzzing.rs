//! Seeds and damage for the fuzz tests of the binlog's parsers.

use rand::prelude::*;

/// `LOGWEIR_SEEDS=n` makes a run `n` times as long.
pub fn seeds(count: u64) -> impl Iterator<Item = StdRng> {
    let factor = std::env::var("LOGWEIR_SEEDS").map_or(1, |factor| factor.parse().unwrap());
    (0..count * factor).map(StdRng::seed_from_u64)
}

/// A few edits, favouring the bytes that start long lengths or sit at the edge of a range.
pub fn damage(rng: &mut StdRng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.random_range(1..=3) {
        let start = rng.random_range(0..=bytes.len());
        let span = |length: usize| start..bytes.len().min(start + length);
        let (range, replacement) = match rng.random_range(0..12) {
            0 => (span(bytes.len()), vec![]),
            1 => (span(rng.random_range(1..4)), vec![]),
            2 => (span(0), bytes[span(rng.random_range(1..24))].to_vec()),
            3 => (span(9), [&[0xfe], &[0xff; 8][..]].concat()),
            4 => (span(4), vec![0xff; 4]),
            5..=7 => (span(1), vec![*[0, 1, 2, 3, 0x7f, 0x80, 0xfb, 0xfc, 0xfd, 0xfe, 0xff].choose(rng).unwrap()]),
            _ => (span(1), vec![rng.random()]),
        };
        bytes.splice(range, replacement);
    }
}
