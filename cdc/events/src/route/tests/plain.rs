//! Tables whose records are plain bytes.

use arrow_array::RecordBatch;
use change::{ChangeBuilder, Column, ColumnType, PlainRecords, TableSchema};
use serde_json::json;

use super::{ORIGIN, inserts, push, render, route_one, router, table};
use crate::filter::Filter;
use crate::format::{Converter, Renderer, SchemaTexts};
use crate::route::{Partitioner, row_keys};
use crate::tests::table_with;
use crate::transform::{CompiledView, Form, Mask, Preceding, ViewOptions};

fn lines(topic_suffix: Option<&str>) -> TableSchema {
    let kinds = [("bytes", ColumnType::Binary), ("text", ColumnType::Text), ("at", ColumnType::UInt64)];
    let plain = PlainRecords {
        value: vec![0, 1],
        headers: vec![("offset".to_owned(), 2), ("raw".to_owned(), 0)],
        topic_suffix: topic_suffix.map(str::to_owned),
        json_column: None,
    };
    let columns = kinds.map(|(name, kind)| Column::new(name, kind, "")).into();
    TableSchema { key: Vec::new(), plain: Some(plain), ..table_with(columns) }
}

/// A line of text, an empty one, and one that is not UTF-8.
fn routed_lines() -> RecordBatch {
    let mut builder = ChangeBuilder::new(&lines(None), false).unwrap();
    for (line, at) in [&b"a \"b\""[..], b"", b"\xff\0"].into_iter().zip(7_u64..) {
        let is_text = str::from_utf8(line).is_ok();
        builder.after.columns()[usize::from(is_text)].push_bytes(line);
        builder.after.push_null(usize::from(!is_text));
        builder.after.columns()[2].push(at);
        builder.after.end_row();
        builder.insert(&ORIGIN);
    }
    route_one(&router(json!("json"), json!({})), builder)
}

/// Each record as its value, followed by its headers.
fn records(batch: &RecordBatch) -> Vec<Vec<u8>> {
    let renderer = Renderer::compile(batch.schema_ref()).unwrap();
    let rows = renderer.bind(batch).unwrap();
    let record = |row| {
        let mut out = Vec::new();
        assert!(!rows.key(row, &mut out) && rows.value(row, &mut out));
        rows.headers(row, |name, value| out.extend([b" ", name.as_bytes(), b"=", value.unwrap()].concat()));
        out
    };
    (0..batch.num_rows()).map(record).collect()
}

#[test]
fn a_value_is_its_bytes_and_a_null_gives_no_header() {
    let batch = routed_lines();
    assert_eq!(records(&batch), [&b"a \"b\" offset=7"[..], b" offset=8", b"\xff\0 offset=9 raw=\xff\0"]);
    assert_eq!(row_keys(&batch).unwrap(), [(None, false); 3]);
    assert_eq!(SchemaTexts::of(batch.schema_ref(), None).unwrap(), SchemaTexts::default());
}

#[test]
fn a_topic_is_named_after_its_source_unless_a_route_renames_it() {
    let router = router(json!("bytes"), json!({"routes": [{"rename": {"from": ".*old", "to": "new"}}]}));
    let topics = [None, Some("rejected"), Some("old")].map(|suffix| router.topic_of(&lines(suffix)).unwrap().unwrap());
    assert_eq!(topics, ["shop", "shop.rejected", "new"]);
}

#[test]
fn a_key_is_its_bytes_and_a_delete_is_one_tombstone() {
    let plain = PlainRecords { value: vec![1], ..PlainRecords::default() };
    let mut builder = inserts(&TableSchema { plain: Some(plain), ..table(&["k", "v"]) }, &[&["null", "1"]]);
    push(&mut builder.before, &["null", "1"]);
    builder.delete(&ORIGIN);
    let router = router(json!("json"), json!({}));
    let batch = route_one(&router, builder);
    assert_eq!(render(&batch), [["null", "1"], ["null", ""]]);
    let keys = row_keys(&batch).unwrap();
    assert!(keys[0].0.is_some());
    assert_eq!(keys, [(keys[0].0, false), (keys[0].0, true)]);
    assert_eq!(Partitioner::new(router.key_encoding(), 8).split(batch).unwrap().len(), 1);
}

#[test]
fn a_rule_or_a_route_that_cannot_hold_for_the_whole_value_is_refused() {
    for (format, options, named) in [
        ("avro", json!({}), "format"),
        ("json", json!({"columns": {"exclude": ["any.other.name"]}}), "columns"),
        ("json", json!({"columns": {"mask": [{"columns": [".*text"], "length": 1}]}}), "columns"),
        ("json", json!({"routes": [{"flatten": {}}]}), "flatten"),
        ("json", json!({"routes": [{"outbox": {}}]}), "outbox"),
        ("json", json!({"routes": [{"split": {"column": "text"}}]}), "split"),
        ("json", json!({"routes": [{"merge": {"from": ".*", "to": "all"}}]}), "merge"),
        ("json", json!({"routes": [{"rekey": {"tables": ".*", "columns": ["text"]}}]}), "rekey"),
    ] {
        let error = router(json!(format), options).dry_run(&lines(None)).err().unwrap().to_string();
        assert!(error.contains(&format!("as they were written, so `{named}`")), "{error}");
    }
}

#[test]
fn a_view_leaves_records_out_and_is_refused_if_it_would_change_one() {
    let batch = routed_lines();
    let compile = |options: &ViewOptions| CompiledView::compile(options, batch.schema_ref(), "");
    let none = ViewOptions::default;
    let view = compile(&ViewOptions { filter: Some(Filter::parse("text LIKE 'a%'").unwrap()), ..none() }).unwrap();
    let (shown, _) = view.apply(&batch, Preceding::default()).unwrap().unwrap();
    assert_eq!(records(&shown), records(&batch)[..1]);

    for (options, named) in [
        (ViewOptions { columns: Some(vec!["at".to_owned()]), ..none() }, "`columns`"),
        (ViewOptions { masks: vec![("text".to_owned(), Mask::Blank)], ..none() }, "`masks`"),
        (ViewOptions { format: Some(Converter::Json.into()), ..none() }, "`format`"),
        (ViewOptions { form: Some(Form::Envelope), ..none() }, "`flatten`"),
        (ViewOptions { sample: Some(0.5), ..none() }, "`sample`"),
    ] {
        let error = compile(&options).err().unwrap().to_string();
        assert!(error.contains(named), "{error}");
    }
}

#[test]
fn a_filter_gives_a_json_field_the_same_result_with_a_column_and_without() {
    let objects = [
        r#"{"a": 500, "b": 60, "op": "x"}"#,
        r#"{"a": "503", "b": "abc"}"#,
        r#"{"a": "text", "b": "up", "A": 1}"#,
        r#"{"a": true, "b": {"c": 1}}"#,
        r#"{"a": null}"#,
    ];
    let cases: [(&str, &[usize]); 12] = [
        ("a >= 500", &[0, 1]),
        ("NOT a < 501", &[1]),
        ("a = 5e2", &[0]),
        ("a IN (503, 'text', true)", &[1, 2, 3]),
        ("a", &[3]),
        ("upper(a) LIKE 'T%'", &[2, 3]),
        ("a IS NULL", &[4]),
        ("a > b", &[0]),
        ("a < b", &[1, 2, 3]),
        ("op = 'x' OR \"A\" = 1", &[0, 2]),
        ("\"b.c\" = 1", &[3]),
        ("never IS NULL AND __line LIKE '%abc%'", &[1]),
    ];
    for names in [&["__line"][..], &["__line", "a", "b", "op"]] {
        let columns = names.iter().map(|name| Column::new(*name, ColumnType::Text, "")).collect();
        let plain = PlainRecords { value: vec![0], json_column: Some(0), ..PlainRecords::default() };
        let table = TableSchema { key: Vec::new(), plain: Some(plain), ..table_with(columns) };
        let mut builder = ChangeBuilder::new(&table, false).unwrap();
        for object in objects {
            for (column, name) in builder.after.columns().iter_mut().zip(names) {
                match if *name == "__line" { Some(object.into()) } else { change::json_line::find(object, name) } {
                    Some(text) => column.push_bytes(text.as_bytes()),
                    None => column.push_null(),
                }
            }
            builder.after.end_row();
            builder.insert(&ORIGIN);
        }
        let batch = route_one(&router(json!("json"), json!({})), builder);
        for (text, expected) in cases {
            let filter = Filter::parse(text).unwrap().bind(batch.schema_ref()).unwrap();
            assert_eq!(Vec::from_iter(filter.matches(&batch).unwrap().set_indices()), expected, "{text} of {names:?}");
        }
    }
}
