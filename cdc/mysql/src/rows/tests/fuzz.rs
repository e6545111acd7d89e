//! Damaged input gives an error or some rows: never a panic, nor output out of proportion to it.

use rand::prelude::*;

use super::*;
use crate::values::fuzzing::{damage, seeds};

const EVENT_TYPES: [u8; 13] = [23, 24, 25, 30, 31, 32, 39, 166, 167, 168, 169, 170, 171];
/// A few bytes of deflate may stand for 1,000 times as many.
const MAX_GROWTH: usize = 2000;

fn any_case(rng: &mut StdRng, recordings: &[(Table, u8, Vec<u8>)]) -> (Table, u8, Vec<u8>) {
    if rng.random() {
        return recordings.choose(rng).unwrap().clone();
    }
    let (flavor, pool) = *[(Flavor::Mysql, samples::MYSQL), (Flavor::Mariadb, samples::MARIADB)].choose(rng).unwrap();
    let samples: Vec<_> = (0..rng.random_range(1..10)).map(|_| *pool.choose(rng).unwrap()).collect();
    let (table, event) = samples::table_of(flavor, &samples);
    (table, INSERT, event)
}

/// Returns how many of the damaged cases were decoded and how many refused.
fn fuzz(spoil: impl Fn(&mut StdRng, &mut Table, &mut u8, &mut Vec<u8>)) -> (usize, usize) {
    let recordings = events::recordings();
    let (mut decoded, mut refused) = (0, 0);
    for mut rng in seeds(400) {
        let case = any_case(&mut rng, &recordings);
        for _ in 0..20 {
            let (mut table, mut event_type, mut event) = case.clone();
            spoil(&mut rng, &mut table, &mut event_type, &mut event);
            let Ok(rows) = table.decode(event_type, &event) else {
                refused += 1;
                continue;
            };
            assert!([rows.before, rows.after].concat().concat().concat().len() <= event.len() * MAX_GROWTH);
            decoded += 1;
        }
    }
    (decoded, refused)
}

#[test]
fn damaged_table_maps_are_refused_or_decoded() {
    let (decoded, refused) = fuzz(|rng, table, _, _| damage(rng, &mut table.map));
    assert!(decoded > 100 && refused > 100, "{decoded} decoded, {refused} refused");
}

#[test]
fn damaged_row_events_are_refused_or_decoded() {
    let (decoded, refused) = fuzz(|rng, _, event_type, event| {
        damage(rng, event);
        if rng.random_ratio(1, 8) {
            *event_type = *EVENT_TYPES.choose(rng).unwrap();
        }
    });
    assert!(decoded > 100 && refused > 100, "{decoded} decoded, {refused} refused");
}

#[test]
fn any_bytes_in_a_time_of_any_format_give_a_value() {
    let types = [("TIME", "0b", "13"), ("DATETIME", "0c", "12"), ("TIMESTAMP", "07", "11")];
    for ((name, old_code, code), digits) in types.into_iter().flat_map(|kind| (0..=6).map(move |n| (kind, n))) {
        for logged in [format!("{old_code} 00"), format!("{code} 01 0{digits}")] {
            let map = format!("0100000000000100 016100 017400 01 {logged} 01");
            let table = Table::new(Flavor::Mariadb, &format!("(v {name}({digits}) NULL)"), &map);
            let insert = |value: &[u8]| table.decode(INSERT, &[&hex("0100000000000100 01 01 00"), value].concat());
            let size = (3..=8).find(|size| insert(&vec![0; *size]).is_ok()).unwrap();
            let random = seeds(20).map(|mut rng| (0..size).map(|_| rng.random()).collect());
            for value in random.chain([0x7f, 0x80, 0xff].map(|byte| vec![byte; size])) {
                assert_eq!(insert(&value).unwrap().steps, [Step::Insert]);
            }
        }
    }
}
