use rand::prelude::*;
use serde_json::{Value as Json, json};

use super::*;
use crate::values::fuzzing::{damage, seeds};

const REPLACE: u8 = 0;
const INSERT: u8 = 1;
const REMOVE: u8 = 2;

/// The binary form, for documents whose strings are short. `large` picks four-byte offsets.
fn encode(value: &Json, large: bool) -> Vec<u8> {
    match value {
        Json::Null => vec![binary::LITERAL, 0],
        Json::Bool(flag) => vec![binary::LITERAL, 2 - u8::from(*flag)],
        Json::Number(number) => match number.as_i64().map(|whole| (i32::try_from(whole), whole)) {
            Some((Ok(small), _)) => [&[binary::INT32], &small.to_le_bytes()[..]].concat(),
            Some((_, whole)) => [&[binary::INT64], &whole.to_le_bytes()[..]].concat(),
            None => [&[binary::DOUBLE], &number.as_f64().unwrap().to_le_bytes()[..]].concat(),
        },
        Json::String(text) => [&[binary::STRING, text.len() as u8], text.as_bytes()].concat(),
        Json::Array(items) => encode_container(2, &[], items.iter().collect(), large),
        Json::Object(members) => {
            let mut keys: Vec<_> = members.keys().collect();
            keys.sort_by_key(|key| (key.len(), *key));
            encode_container(0, &keys, keys.iter().map(|key| &members[*key]).collect(), large)
        }
    }
}

fn encode_container(small_tag: u8, keys: &[&String], values: Vec<&Json>, large: bool) -> Vec<u8> {
    let width = if large { 4 } else { 2 };
    let number = |number: usize| number.to_le_bytes()[..width].to_vec();
    let data_start = 2 * width + keys.len() * (width + 2) + values.len() * (width + 1);
    let (mut tables, mut data) = (Vec::new(), Vec::new());
    for key in keys {
        tables.extend([number(data_start + data.len()), vec![key.len() as u8, 0]].concat());
        data.extend(key.bytes());
    }
    for mut value in values.iter().map(|value| encode(value, large)) {
        if value[0] == binary::LITERAL || (large && value[0] == binary::INT32) {
            value.resize(1 + width, 0);
        } else {
            let offset = number(data_start + data.len());
            data.extend(value.splice(1.., offset));
        }
        tables.extend(value);
    }
    [vec![small_tag + u8::from(large)], number(values.len()), number(data_start + data.len()), tables, data].concat()
}

fn diff(operation: u8, path: &str, value: Json) -> Vec<u8> {
    let value = encode(&value, false);
    let value = if operation == REMOVE { vec![] } else { [vec![value.len() as u8], value].concat() };
    [&[operation, path.len() as u8], path.as_bytes(), &value].concat()
}

fn text(document: &[u8], diffs: &[u8]) -> Result<String, Malformed> {
    let mut out = Vec::new();
    write_with_diffs(document, diffs, &mut out).map(|()| String::from_utf8(out).unwrap())
}

fn any_json(rng: &mut StdRng, depth: u32) -> Json {
    let word = |rng: &mut StdRng| ["", "a", "b", "é😀", "q\"\\\u{1}\n"].choose(rng).unwrap().to_string();
    let count = 0..rng.random_range(0..5);
    match rng.random_range(if depth == 0 { 0..6 } else { 3..9 }) {
        0 => Json::Null,
        1 => rng.random::<bool>().into(),
        2 => word(rng).into(),
        3 => rng.random::<i32>().into(),
        4 => rng.random::<i64>().into(),
        5 => (f64::from(rng.random::<i16>()) / 8.0).into(),
        6 | 7 => count.map(|_| any_json(rng, depth - 1)).collect(),
        _ => count.map(|_| (word(rng), any_json(rng, depth - 1))).collect(),
    }
}

#[test]
fn doubles_are_spelt_as_mysql_spells_them() {
    let spellings = "0.0 -0.0 3.0 -2.5 0.1 100000000000000.0 1e15 1.5e15 1.234567890123456e15 1234567890123456.8 \
                     1.2345678901234568e17 0.000000000000001 -0.0000000000000012345678901234568 1e-16 5e-324 \
                     1.7976931348623157e308";
    for spelling in spellings.split(' ') {
        assert_eq!(text(&encode(&spelling.parse::<f64>().unwrap().into(), false), &[]).unwrap(), spelling);
    }
}

#[test]
fn random_documents_read_back_in_both_sizes_of_container() {
    for mut rng in seeds(500) {
        let document = any_json(&mut rng, 3);
        let written = text(&encode(&document, rng.random()), &[]).unwrap();
        assert_eq!(serde_json::from_str::<Json>(&written).unwrap(), document);
    }
}

#[test]
fn diffs_apply_in_order_and_keep_the_servers_order_of_keys() {
    let document = encode(&json!({"a": [1, 2, 3], "ccc": {"x.y": 1}}), false);
    let diffs = [
        diff(REMOVE, "$.a[0]", Json::Null),
        diff(REPLACE, "$.a[last-1]", json!({"k": []})),
        diff(INSERT, "$.a[0].k[7]", json!(true)),
        diff(INSERT, "$.a[1]", json!("s")),
        diff(INSERT, "$.zz", Json::Null),
        diff(REPLACE, r#"$.ccc."x.y""#, json!(2.0)),
    ];
    let expected = r#"{"a": [{"k": [true]}, "s", 3], "zz": null, "ccc": {"x.y": 2.0}}"#;
    assert_eq!(text(&document, &diffs.concat()).unwrap(), expected);
    for (operation, path) in [(REPLACE, "$.b"), (REMOVE, "$.a[3]"), (INSERT, "$.a"), (REPLACE, "$[0]"), (REMOVE, "$")] {
        assert!(text(&document, &diff(operation, path, Json::Null)).is_err(), "{path}");
    }
}

#[test]
fn nesting_is_read_to_the_servers_limit_and_refused_far_beyond_it() {
    let nested = |depth| encode(&(0..depth).fold(json!(1), |inner, _| Json::Array(vec![inner])), false);
    assert_eq!(text(&nested(100), &[]).unwrap().len(), 201);
    assert_eq!(text(&nested(200), &[]), Err(TOO_DEEP));
    // An array whose only item is itself.
    assert_eq!(text(&[2, 1, 0, 7, 0, 2, 0, 0], &[]).ok(), None);
}

#[test]
fn values_that_share_bytes_cannot_multiply_the_output() {
    // Each array has the next one as both of its items, which would make 2^60 values.
    let level = |below: u16| [&[2, 0], &(4 + 10 * below).to_le_bytes()[..], &[2, 10, 0, 2, 10, 0]].concat();
    let document = [vec![2], (1..=60).rev().flat_map(level).collect(), vec![0, 0, 4, 0]].concat();
    assert_eq!(text(&document, &[]), Err(Malformed("JSON whose values overlap")));
}

#[test]
fn damaged_documents_and_diffs_give_an_error_or_json() {
    let paths = ["$.a", "$[0]", "$[last]", "$[1].b", r#"$."é😀"[last-1]"#];
    let mut written = 0;
    for mut rng in seeds(20_000) {
        let mut document = encode(&any_json(&mut rng, 2), rng.random());
        let count = 0..rng.random_range(0..3);
        let mut any_diff = |_| diff(rng.random_range(0..3), paths.choose(&mut rng).unwrap(), any_json(&mut rng, 0));
        let mut diffs: Vec<_> = count.flat_map(&mut any_diff).collect();
        let target = if rng.random() { &mut document } else { &mut diffs };
        damage(&mut rng, target);
        if let Ok(text) = text(&document, &diffs) {
            assert!(serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok(), "{text}");
            written += 1;
        }
    }
    assert!(written > 500, "{written}");
}
