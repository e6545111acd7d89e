//! The partition that Debezium's `PartitionRouting` gives: Java's `hashCode`, or Infinispan's variant of Murmur3.

use crate::format::datum::Datum;
use crate::format::schema::Primitive;
use crate::format::text;

const SEED: u64 = 9001;

/// Null if all the values are.
pub(super) fn partition<'a>(
    values: impl Iterator<Item = (&'a Primitive, Datum<'a>)>,
    count: u32,
    murmur: bool,
) -> Datum<'static> {
    let hashes = values.filter(|(_, value)| !value.is_null()).map(|(kind, value)| {
        let mut text = Vec::new();
        text::write_top(value, &mut text);
        match (kind, murmur) {
            (Primitive::String, true) => murmur3(&text),
            (_, true) => murmur3(&hash_code(*kind, value, &text).to_le_bytes()),
            (_, false) => hash_code(*kind, value, &text),
        }
    });
    match hashes.reduce(i32::wrapping_add).map(|sum| sum & i32::MAX) {
        Some(hash) => Datum::Integer(i64::from(hash % i32::MAX) % i64::from(count.max(1))),
        None => Datum::Null,
    }
}

fn hash_code(kind: Primitive, value: Datum<'_>, text: &[u8]) -> i32 {
    let folded = |bits: u64| (bits ^ bits >> 32) as i32;
    match value {
        Datum::Boolean(value) => 1237 - 6 * i32::from(value),
        Datum::Float32(value) => value.to_bits().cast_signed(),
        Datum::Float64(value) => folded(value.to_bits()),
        Datum::Integer(value) if kind != Primitive::Int64 => value as i32,
        Datum::Unsigned(value) if kind != Primitive::Int64 => value as i32,
        Datum::Integer(value) | Datum::TimeMs(value) | Datum::TimestampMs(value) => folded(value.cast_unsigned()),
        Datum::Unsigned(value) => folded(value),
        Datum::Days(days) => folded(days.wrapping_mul(86_400_000).cast_unsigned()),
        _ => String::from_utf8_lossy(text)
            .encode_utf16()
            .fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into())),
    }
}

fn murmur3(bytes: &[u8]) -> i32 {
    let mut sums = [0x9368_e53c_2f6a_f274 ^ SEED, 0x586d_cd20_8f7c_d3fd ^ SEED];
    let mut factors = [0x87c3_7b91_1142_53d5_u64, 0x4cf5_ad43_2745_937f];
    let mut mix = |[first, second]: [u64; 2]| {
        sums[0] =
            (sums[0] ^ first.wrapping_mul(factors[0]).rotate_left(23).wrapping_mul(factors[1])).wrapping_add(sums[1]);
        sums[1] = sums[1].rotate_left(41) ^ second.wrapping_mul(factors[1]).rotate_left(23).wrapping_mul(factors[0]);
        sums[1] = sums[1].wrapping_add(sums[0]);
        sums = [sums[0].wrapping_mul(3).wrapping_add(0x52dc_e729), sums[1].wrapping_mul(3).wrapping_add(0x3849_5ab5)];
        factors = [
            factors[0].wrapping_mul(5).wrapping_add(0x7b7d_159c),
            factors[1].wrapping_mul(5).wrapping_add(0x6bce_6396),
        ];
    };
    let (blocks, rest) = bytes.as_chunks::<16>();
    for block in blocks.iter().map(|block| u128::from_le_bytes(*block)) {
        mix([block as u64, (block >> 64) as u64]);
    }
    if !rest.is_empty() {
        let mut words = [0; 2];
        // Java's bytes have a sign, and the last ones keep it.
        for (place, byte) in rest.iter().enumerate() {
            words[place / 8] ^= i64::from(byte.cast_signed()).cast_unsigned() << (place % 8 * 8);
        }
        mix(words);
    }
    let second = sums[1] ^ bytes.len() as u64;
    let first = sums[0].wrapping_add(second);
    (avalanche(first).wrapping_add(avalanche(second.wrapping_add(first))) >> 32) as i32
}

fn avalanche(word: u64) -> u64 {
    let spread = |word: u64| word ^ word >> 33;
    spread(spread(spread(word).wrapping_mul(0xff51_afd7_ed55_8ccd)).wrapping_mul(0xc4ce_b9fe_1a85_ec53))
}
