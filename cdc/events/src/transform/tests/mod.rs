//! Rules that need no server. The compatibility tests hold filters against what real ones select.

mod filters;
mod views;

use arrow_array::RecordBatch;
use change::{ChangeBuilder, Column, ColumnType, RowBuilder, TableSchema};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::format::spec::RenderSpec;
use crate::tests::{Origin, table_with};

fn seeded(seeds: u64) -> impl Iterator<Item = SmallRng> {
    let factor = std::env::var("LOGWEIR_SEEDS").ok().and_then(|factor| factor.parse().ok()).unwrap_or(1);
    (0..seeds * factor).map(SmallRng::seed_from_u64)
}

fn column(name: &str, kind: ColumnType) -> Column {
    Column::new(name, kind, "")
}

/// `id`, which is the key, a number `k` and a text `s`.
fn table() -> TableSchema {
    table_with(vec![column("id", ColumnType::Int32), column("k", ColumnType::Int32), column("s", ColumnType::Text)])
}

type Row = (i32, Option<i32>, String);

fn push(image: &mut RowBuilder, (id, k, s): &Row) {
    image.columns()[0].push(*id);
    match k {
        Some(k) => image.columns()[1].push(*k),
        None => image.push_null(1),
    }
    image.columns()[2].push_bytes(s.as_bytes());
    image.end_row();
}

fn routed(mut builder: ChangeBuilder) -> RecordBatch {
    let (schema, columns, _) = builder.finish().unwrap().into_parts();
    RecordBatch::try_new(RenderSpec::default().apply(&schema).unwrap(), columns).unwrap()
}

fn word(rng: &mut SmallRng, letters: &[char], length_max: usize) -> String {
    (0..rng.random_range(0..=length_max)).map(|_| letters[rng.random_range(0..letters.len())]).collect()
}

/// Changes of a few keys, a millisecond or so apart and not quite in order.
fn history(rng: &mut SmallRng, changes: i64) -> RecordBatch {
    let (mut builder, mut rows) = (ChangeBuilder::new(&table(), true).unwrap(), <[Option<Row>; 4]>::default());
    for change in 0..changes {
        let origin = Origin { committed_at_us: (change + rng.random_range(0..3)) * 1000, ..Origin::default() };
        let id = rng.random_range(0..rows.len());
        let new = (id as i32, rng.random_bool(0.8).then(|| rng.random_range(0..6)), word(rng, &['a', 'b'], 2));
        let old = rows[id].take().inspect(|old| push(&mut builder.before, old));
        if old.is_some() && rng.random_bool(0.3) {
            builder.delete(&origin);
            continue;
        }
        push(&mut builder.after, rows[id].insert(new));
        match old {
            Some(_) => drop(builder.update(&origin)),
            None => builder.insert(&origin),
        }
        if rng.random_bool(0.03) {
            builder.truncate(&origin);
            rows = Default::default();
        }
    }
    routed(builder)
}

/// A filter over [`table`].
fn condition(rng: &mut SmallRng, depth: u32) -> String {
    let number = rng.random_range(-1..7);
    match rng.random_range(if depth == 0 { 0..7 } else { 0..12 }) {
        0 => format!("k < {number}"),
        1 => format!("k >= {number}.5"),
        2 => format!("k IN ({number}, 3)"),
        3 => "k IS NULL".to_owned(),
        4 => format!("s LIKE '{}%'", word(rng, &['a', 'b', '_'], 2)),
        5 => format!("s > '{}'", word(rng, &['a', 'b'], 2)),
        6 => format!("op = '{}'", ["c", "u", "d"][rng.random_range(0..3)]),
        7 => format!("NOT {}", condition(rng, depth - 1)),
        8 => format!("({}) IS NOT TRUE", condition(rng, depth - 1)),
        9 => format!("({} OR {})", condition(rng, depth - 1), condition(rng, depth - 1)),
        _ => format!("({} AND {})", condition(rng, depth - 1), condition(rng, depth - 1)),
    }
}
