use std::collections::BTreeSet;
use std::time::Duration;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use change::{Op, layout};

use super::*;
use crate::filter::{Filter, Statistics};
use crate::format::Renderer;
use crate::transform::{CompiledView, Conflation, Preceding, ViewOptions};

fn view(filter: &str, batch: &RecordBatch) -> CompiledView {
    let filter = Some(Filter::parse(filter).unwrap());
    let options = ViewOptions { filter, retractions: Some(true), ..ViewOptions::default() };
    CompiledView::compile(&options, batch.schema_ref(), "").unwrap()
}

/// The offset, key and value of each record that some of the rows give.
fn records(
    view: &CompiledView,
    all: &RecordBatch,
    (first, count): (usize, usize),
    lossy_end: usize,
) -> Vec<(usize, Vec<u8>)> {
    let (batch, lossy_rows) = (all.slice(first, count), lossy_end.saturating_sub(first));
    let previous = view.needs_previous(&batch).then(|| all.slice(first - 1, 1));
    let shown = view.apply(&batch, Preceding { previous: previous.as_ref(), lossy_rows }).unwrap();
    let Some((shown, indexes)) = shown else { return Vec::new() };
    let renderer = Renderer::compile(view.schema()).unwrap();
    let rows = renderer.bind(&shown).unwrap();
    let record = |(row, index)| {
        let mut bytes = Vec::new();
        rows.key(row, &mut bytes);
        rows.value(row, &mut bytes);
        (first + index as usize, bytes)
    };
    indexes.into_iter().enumerate().map(record).collect()
}

#[test]
fn a_record_is_the_same_wherever_its_batch_begins_and_ends() {
    for mut rng in seeded(40) {
        let (filter, all) = (condition(&mut rng, 2), history(&mut rng, 20));
        let (view, lossy_end) = (view(&filter, &all), [0, all.num_rows()][rng.random_range(0..2)]);
        let one_by_one: Vec<_> =
            (0..all.num_rows()).flat_map(|row| records(&view, &all, (row, 1), lossy_end)).collect();
        assert_eq!(one_by_one, records(&view, &all, (0, all.num_rows()), lossy_end), "{filter}");
    }
}

fn statistics(batch: &RecordBatch, parent: &str, field: &str) -> Option<Statistics> {
    let values = batch.column_by_name(parent)?.as_struct().column_by_name(field)?;
    let mut rows: Vec<_> = (0..values.len()).filter(|row| values.is_valid(*row)).collect();
    match values.as_string_opt::<i32>() {
        Some(texts) => rows.sort_by_key(|row| texts.value(*row)),
        None => rows.sort_by_key(|row| values.as_primitive::<Int32Type>().value(*row)),
    }
    let bounds = rows.first().zip(rows.last()).map(|(least, most)| [least, most].map(|row| values.slice(*row, 1)));
    Some(Statistics { has_nulls: values.null_count() > 0, has_values: !rows.is_empty(), bounds })
}

#[test]
fn statistics_rule_out_many_batches_and_never_one_that_has_a_record() {
    let (mut ruled_out, mut empty) = (0, 0);
    for mut rng in seeded(150) {
        let (filter, all) = (condition(&mut rng, 2), history(&mut rng, 20));
        let view = view(&filter, &all);
        for first in 0..all.num_rows() - 3 {
            let batch = all.slice(first, rng.random_range(1..4));
            let ops: Vec<_> = layout::ops(&batch).unwrap().collect();
            let may_show = view.may_show(ops[0], |op| ops.contains(&op), |a, b| statistics(&batch, a, b));
            let is_empty = view.candidates(&batch).unwrap().count_set_bits() == 0;
            assert!(may_show || is_empty, "{filter} in {batch:?}");
            (ruled_out, empty) = (ruled_out + usize::from(!may_show), empty + usize::from(is_empty));
        }
    }
    assert!(ruled_out * 2 > empty, "{ruled_out} of {empty}");
}

#[test]
fn conflation_supersedes_the_same_records_wherever_it_starts_and_never_a_keys_last() {
    for mut rng in seeded(20) {
        let all = history(&mut rng, 40);
        let superseded_from = |first: usize| {
            let (mut conflation, mut superseded) = (Conflation::new(Duration::from_millis(8)), BTreeSet::new());
            let rest = all.slice(first, all.num_rows() - first);
            conflation.push(&rest, |row| (first + row) as i64, |offset| assert!(superseded.insert(offset))).unwrap();
            superseded
        };
        let whole = superseded_from(0);
        for first in 1..all.num_rows() {
            assert_eq!(superseded_from(first), whole.range(first as i64..).copied().collect());
        }
        let id = |(row, op)| {
            let side = if matches!(op, Op::Delete | Op::Tombstone) { layout::BEFORE } else { layout::AFTER };
            let ids = layout::rows(&all, side).unwrap().values.column(0).as_primitive::<Int32Type>().clone();
            ids.is_valid(row).then(|| ids.value(row))
        };
        let ids: Vec<_> = layout::ops(&all).unwrap().enumerate().map(id).collect();
        let has_successor = |row: usize| ids[row].is_some() && ids[row + 1..].contains(&ids[row]);
        assert!(!whole.is_empty() && whole.iter().all(|offset| has_successor(*offset as usize)));
    }
}
