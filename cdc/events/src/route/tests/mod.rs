//! Changes taken through a router and rendered, as the pipeline and the broker do. What Debezium's recordings show is
//! tested on the binary; here is what they cannot show.

mod plain;

use arrow_array::RecordBatch;
use change::{ChangeBuilder, Column, ColumnType, DefaultValue, RowBuilder, TableSchema};
use serde_json::{Value, json};

use super::{Partitioner, Router, row_keys};
use crate::error::Error;
use crate::format::Renderer;
use crate::tests::{Origin, Source, table_with};

const SOURCE: Source = Source { is_named: true, event: 4, row: 0, thread: None, query: None };
const ORIGIN: Origin = Origin {
    committed_at_us: 1_700_000_000_123_456,
    captured_at_us: 1_700_000_001_000_000,
    position: "0-1-7",
    sequence: 7,
    snapshot: None,
    events_before: None,
    source: SOURCE,
};

/// A table of text columns, whose first is the key.
fn table(names: &[&str]) -> TableSchema {
    table_with(names.iter().map(|name| Column::new(*name, ColumnType::Text, "TEXT")).collect())
}

fn push(image: &mut RowBuilder, values: &[&str]) {
    image.columns().iter_mut().zip(values).for_each(|(column, value)| column.push_bytes(value.as_bytes()));
    image.end_row();
}

fn inserts(table: &TableSchema, rows: &[&[&str]]) -> ChangeBuilder {
    let mut builder = ChangeBuilder::new(table, true).unwrap();
    for row in rows {
        push(&mut builder.after, row);
        builder.insert(&ORIGIN);
    }
    builder
}

fn router(format: Value, options: Value) -> Router {
    Router::new("shop", &serde_json::from_value(format).unwrap(), &serde_json::from_value(options).unwrap()).unwrap()
}

fn route_one(router: &Router, mut builder: ChangeBuilder) -> RecordBatch {
    let [(_, batch)] = router.route(builder.finish().unwrap()).unwrap().try_into().unwrap();
    batch
}

/// Each record's key and value, with an empty text for null.
fn render(batch: &RecordBatch) -> Vec<[String; 2]> {
    let renderer = Renderer::compile(batch.schema_ref()).unwrap();
    let rows = renderer.bind(batch).unwrap();
    let record = |row| {
        let (mut key, mut value) = (Vec::new(), Vec::new());
        assert_eq!([rows.key(row, &mut key), rows.value(row, &mut value)], [!key.is_empty(), !value.is_empty()]);
        [key, value].map(|bytes| String::from_utf8(bytes).unwrap())
    };
    (0..batch.num_rows()).map(record).collect()
}

#[test]
fn a_spec_of_the_first_release_keeps_its_text_and_its_records() {
    let options = json!({
        "columns": {"mask": [{"columns": [".*id"], "length": 2}], "keys": "clear"},
        "routes": [{"merge": {"from": "(.*)\\.t", "to": "$1"}}, {"flatten": {"fields": ["op"]}}],
    });
    let batch = route_one(&router(json!({"decimals": "precise"}), options), inserts(&table(&["id"]), &[&["a"]]));
    let merged = json!({"prefix": "shop.app", "mode": "unchanged"});
    let spec = json!({"version": 1, "stamp": {
        "format": {"type": "json", "decimals": "precise"},
        "prefix": "shop.app.t",
        "merged_key": merged,
        "merged_value": merged,
        "key_fields": [["__dbz__physicalTableIdentifier", "shop.app.t"]],
        "columns": {"0": {"parameters": [["masked", "true"]]}, "1": {"hidden": true, "key_name": "id"}},
        "shape": {"flat": {
            "deletes": "tombstone",
            "keep_tombstones": false,
            "fields": [{"name": "__op", "parent": null, "field": "op"}],
            "headers": [],
            "tombstones_share_headers": false,
        }},
    }});
    assert_eq!(batch.schema_ref().metadata()["logweir.format"], spec.to_string());
    let key = r#"{"id":"a","__dbz__physicalTableIdentifier":"shop.app.t"}"#;
    assert_eq!(render(&batch), [[key, r#"{"id":"**","__op":"c"}"#]]);
}

#[test]
fn a_spec_of_a_later_release_is_refused() {
    let mut schema = (**inserts(&table(&["id"]), &[]).schema()).clone();
    schema.metadata.insert("logweir.format".to_owned(), r#"{"version":2,"stamp":[]}"#.to_owned());
    assert!(matches!(Renderer::compile(&schema.into()), Err(Error::Newer(2))));
}

#[test]
fn a_batch_of_an_unknown_database_is_refused_by_its_name() {
    let batch = route_one(&router(json!("json"), json!({})), inserts(&table(&["id"]), &[&["a"]]));
    let mut schema = (*batch.schema()).clone();
    let definition = schema.metadata["logweir.table"].replace(r#""engine":"test""#, r#""engine":"later""#);
    schema.metadata.insert("logweir.table".to_owned(), definition);
    let error = Renderer::compile(&schema.into()).err().unwrap().to_string();
    assert!(error.contains("knows no database `later`") && error.contains("upgrade"), "{error}");
}

#[test]
fn a_record_is_the_same_alone_and_beside_rows_of_other_log_events() {
    let origins = [
        ORIGIN,
        Origin { source: Source { row: 1, ..SOURCE }, events_before: Some((1, 1)), ..ORIGIN },
        Origin { committed_at_us: 1, ..ORIGIN },
        Origin { captured_at_us: 1, ..ORIGIN },
        Origin { position: "0-1-8", ..ORIGIN },
        Origin { snapshot: Some(change::SnapshotMark::Last), ..ORIGIN },
        Origin { source: Source { is_named: false, ..SOURCE }, ..ORIGIN },
        Origin { source: Source { event: 5, ..SOURCE }, ..ORIGIN },
        Origin { source: Source { thread: Some(0), ..SOURCE }, ..ORIGIN },
        Origin { source: Source { query: Some(""), ..SOURCE }, ..ORIGIN },
    ];
    let mut builder = inserts(&table(&["id"]), &[]);
    for origin in origins.iter().flat_map(|origin| [&ORIGIN, origin]) {
        push(&mut builder.after, &["a"]);
        builder.insert(origin);
    }
    let batch = route_one(&router(json!("json"), json!({})), builder);
    let alone: Vec<_> = (0..batch.num_rows()).flat_map(|row| render(&batch.slice(row, 1))).collect();
    assert_eq!(render(&batch), alone);
}

#[test]
fn hidden_values_are_nowhere_in_what_is_stored() {
    let mut table = table(&["id", "gone", "masked", "hashed", "cut", "born", "seen"]);
    table.columns[1..4].iter_mut().for_each(|column| column.default = Some(DefaultValue::Text("secret".to_owned())));
    table.columns[5..].iter_mut().for_each(|column| column.kind = ColumnType::Date);
    let mut builder = inserts(&table, &[]);
    for (column, value) in builder.after.columns().iter_mut().zip(["a", "secret", "secret", "secret", "a😀secret"]) {
        column.push_bytes(value.as_bytes());
    }
    builder.after.push_special(5, "secret");
    builder.after.push_special(6, "2024-00-00");
    builder.after.end_row();
    builder.insert(&Origin { source: Source { query: Some("INSERT secret"), ..SOURCE }, ..ORIGIN });
    let options = json!({"columns": {
        "exclude": ["app.t.GONE", "app.t.id"],
        "mask": [{"columns": [".*masked", ".*born"], "length": 3}],
        "hash": [{"columns": [".*hashed"], "algorithm": "MD5", "salt": "secret"}],
        "truncate": [{"columns": [".*(masked|cut)"], "length": 2}],
    }});
    let batch = route_one(&router(json!("json"), options), builder);

    let stored = format!("{batch:?}");
    assert!(!stored.contains("secret") && stored.contains("2024-00-00"), "{stored}");
    let [[key, value]] = render(&batch).try_into().unwrap();
    let after =
        json!({"masked": "***", "hashed": "d98221bb33cb9193e00fc7ac1e0e02a9", "cut": "a", "born": null, "seen": null});
    assert_eq!(serde_json::from_str::<Value>(&value).unwrap()["after"], after);
    assert_eq!(key, r#"{"id":"77dd7ef7f6ad08001d51a4674c6acb68"}"#, "another token would change every topic's keys");
}

#[test]
fn values_that_share_a_topic_keep_the_order_of_their_table() {
    let kinds = ["a1", "b", "a2", "a1", "b", "a1", "a2"];
    let payloads = ["0", "1", "2", "3", "4", "5", "6"];
    let rows: Vec<[&str; 4]> = kinds.iter().zip(payloads).map(|(kind, payload)| ["i", kind, "k", payload]).collect();
    let rows: Vec<&[&str]> = rows.iter().map(|row| &row[..]).collect();
    // With a field in the envelope, each value has a schema of its own.
    for (extra, batches) in [(json!([]), 2), (json!([{"column": "id", "place": "envelope"}]), 5)] {
        let routes = json!({"routes": [{"outbox": {"from": "(.).*", "to": "$1", "extra": extra}}]});
        let mut builder = inserts(&table(&["id", "aggregatetype", "aggregateid", "payload"]), &rows);
        let routed = router(json!("json"), routes).route(builder.finish().unwrap()).unwrap();
        let digits_of = |name: &str| {
            let records = routed.iter().filter(|(topic, _)| &**topic == name).flat_map(|(_, batch)| render(batch));
            records.map(|[_, value]| value.replace(|c: char| !c.is_ascii_digit(), "")).collect::<String>()
        };
        assert_eq!([digits_of("a"), digits_of("b")], ["02356", "14"]);
        assert_eq!(routed.len(), batches);
    }
}

#[test]
fn keys_stay_in_their_partitions_when_the_format_changes() {
    let keys: Vec<String> = (0..50).map(|key| key.to_string()).collect();
    let rows: Vec<[&str; 1]> = keys.iter().map(|key| [key.as_str()]).collect();
    let rows: Vec<&[&str]> = rows.iter().map(|row| &row[..]).collect();
    let pinned = router(json!("connect-json"), json!({})).key_encoding();
    let [before, after] =
        [json!("connect-json"), json!({"type": "json", "schema_names": "avro-unicode"})].map(|format| {
            let batch = route_one(&router(format, json!({})), inserts(&table(&["id"]), &rows));
            let split = Partitioner::new(&pinned, 4).split(batch).unwrap();
            split.iter().map(|(partition, batch)| (*partition, row_keys(batch).unwrap())).collect::<Vec<_>>()
        });
    assert_eq!(before.len(), 4);
    assert_eq!(before, after);
}

#[test]
fn a_truncate_reaches_every_partition_and_keyless_rows_the_first() {
    let mut builder = inserts(&TableSchema { key: Vec::new(), ..table(&["a"]) }, &[&["1"], &["2"]]);
    builder.truncate(&ORIGIN);
    let router = router(json!("json"), json!({}));
    let split = Partitioner::new(router.key_encoding(), 3).split(route_one(&router, builder)).unwrap();
    let sizes: Vec<_> = split.iter().map(|(partition, batch)| (*partition, batch.num_rows())).collect();
    assert_eq!(sizes, [(0, 3), (1, 1), (2, 1)]);
}

#[test]
fn compaction_sees_one_key_in_a_row_its_delete_and_its_tombstone() {
    let tombstones = |routes: Value| {
        let mut builder = inserts(&table(&["id"]), &[&["a"]]);
        push(&mut builder.before, &["a"]);
        builder.delete(&ORIGIN);
        let keys = row_keys(&route_one(&router(json!("json"), json!({"routes": routes})), builder)).unwrap();
        assert!(keys.iter().all(|(key, _)| key.is_some() && *key == keys[0].0));
        keys.iter().map(|(_, tombstone)| *tombstone).collect::<Vec<_>>()
    };
    assert_eq!(tombstones(json!([])), [false, false, true]);
    assert_eq!(tombstones(json!([{"flatten": {}}])), [false, true]);
    assert_eq!(tombstones(json!([{"flatten": {"deletes": "null-payload"}}])), [false, false]);
}

#[test]
fn options_that_do_not_fit_a_table_are_refused_before_anything_is_stored() {
    for (format, routes) in [
        (json!({"field_names": "avro"}), json!([])),
        (json!("json"), json!([{"flatten": {"fields": ["op:a b"], "field_prefix": ""}}])),
        (json!("json"), json!([{"flatten": {"topic_column": "missing"}}])),
        (json!("json"), json!([{"outbox": {"topic_column": "a b"}}])),
    ] {
        let batch = inserts(&table(&["a b", "a-b"]), &[&["1", "2"]]).finish().unwrap();
        assert!(matches!(router(format, json!({"routes": routes})).route(batch), Err(Error::Options(_))));
    }
}
