use arrow_array::RecordBatch;
use change::{ChangeBuilder, Content, Origin, TableName, TableSchema, key_hashes, layout};
use events::format::{FormatOptions, Renderer};
use events::route::{RouteOptions, Router};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::*;
use crate::dialect::{ENGINE, PostgresDialect, WalOrigin};

const EXTENSIONS: [&str; 4] = ["hstore", "geometry", "vector", "sparsevec"];
const MONEY: u32 = 790;
const POINT_4326: &str = "0101000020E6100000000000000000F03F0000000000000040";

/// An OID, a modifier, a value's text, and its JSON in the default format.
fn samples() -> Vec<(u32, i32, &'static str, Value)> {
    vec![
        (20, -1, "-9223372036854775808", json!(i64::MIN)),
        (701, -1, "-Infinity", json!("-Infinity")),
        (1700, (50 << 16) + 6, "-0.50", json!("-0.50")),
        (1700, (5 << 16) + 2046 + 4, "12300", json!("12300")),
        (1700, -1, "NaN", json!("NAN")),
        (1231, (6 << 16) + 6, "{1.50,NaN,NULL}", json!(["1.50", "NAN", null])),
        (MONEY, -1, "(￥1,234)", json!("-1234")),
        (17, -1, "\\x00fF", json!("AP8=")),
        (1562, -1, "0100000000", json!("AAE=")),
        (1182, -1, "[0:1]={\"0044-03-15 BC\",-infinity}", json!([-735_160, i32::MIN])),
        (1184, 3, "1969-12-31 23:59:59.5+05:30:15", json!("1969-12-31T18:29:44.500Z")),
        (1114, -1, "294276-12-31 23:59:59", json!(9_223_372_036_825_200_000_i64)),
        (1266, -1, "01:00:00.5+14", json!("11:00:00.5Z")),
        (1186, -1, "-1 years -2 mons +3 days -00:00:01.5", json!(-36_558_001_500_000_i64)),
        (1009, -1, r#"{{"a\"}",NULL},{"NULL",é}}"#, json!([["a\"}", null], ["NULL", "é"]])),
        (600, -1, "(0,0)", json!({"x": 0.0, "y": 0.0, "wkb": "AQEAAAAAAAAAAAAAAAAAAAAAAAAA", "srid": null})),
        (20_000, -1, r#""a\\"=>"1", "b"=>NULL"#, json!(r#"{"a\\":"1","b":null}"#)),
        (20_001, -1, POINT_4326, json!({"wkb": "AQEAACDmEAAAAAAAAAAA8D8AAAAAAAAAQA==", "srid": 4326})),
        (20_002, 2, "[0.1,-2]", json!([0.1, -2.0])),
        (20_003, 5, "{2:0.5}/5", json!({"dimensions": 5, "vector": [[2, 0.5]]})),
        (99_999, -1, "(dropped,type)", json!("(dropped,type)")),
    ]
}

/// A table whose only column is its key.
fn table(type_oid: u32, modifier: i32, default: Option<String>) -> TableSchema {
    let row = |oid: u32, name: &str, form: &str| {
        [&oid.to_string(), name, form, "0", "0"].map(|text| Some(text.to_owned())).to_vec()
    };
    let extensions = (20_000..).zip(EXTENSIONS).map(|(oid, name)| row(oid, name, "b"));
    let types = TypeCatalog::from_rows(&extensions.chain([row(MONEY, "money", "money")]).collect::<Vec<_>>());
    TableSchema {
        engine: ENGINE,
        content: Content::Rows,
        source: "shop".into(),
        name: TableName::new("public", "t"),
        id: None,
        columns: vec![column(&Attribute { name: "v".into(), type_oid, modifier, nullable: true, default }, &types)],
        key: vec![0],
        database: "app".into(),
        partial_before: false,
        plain: None,
        documents: None,
    }
}

fn update(table: &TableSchema, before: &[u8], after: &[u8]) -> Result<RecordBatch, DecodeError> {
    let (decoder, mut builder) = (TextDecoder::new(&table.columns, true), ChangeBuilder::new(table, true).unwrap());
    for (text, row) in [(before, &mut builder.before), (after, &mut builder.after)] {
        decoder.push(0, text, row)?;
        row.end_row();
    }
    builder.update(&Origin::<WalOrigin>::default());
    Ok(builder.finish().unwrap())
}

fn last_value(batch: RecordBatch, format: &Value) -> Value {
    events::format::dialect::register(&PostgresDialect);
    let format: FormatOptions = serde_json::from_value(format.clone()).unwrap();
    let (_, batch) = Router::new("shop", &format, &RouteOptions::default()).unwrap().route(batch).unwrap().remove(0);
    let (renderer, mut out) = (Renderer::compile(batch.schema_ref()).unwrap(), Vec::new());
    let rows = renderer.bind(&batch).unwrap();
    rows.headers(batch.num_rows() - 1, |_, _| {});
    rows.value(batch.num_rows() - 1, &mut out);
    serde_json::from_slice::<Value>(&out).unwrap()["after"]["v"].take()
}

#[test]
fn each_kind_of_text_gives_its_value() {
    for (oid, modifier, text, expected) in samples() {
        let batch = update(&table(oid, modifier, None), text.as_bytes(), text.as_bytes()).unwrap();
        assert_eq!((batch.num_rows(), last_value(batch, &json!("json"))), (1, expected), "{text}");
    }
}

#[test]
fn keys_that_differ_only_in_a_special_value_or_an_item_are_different_keys() {
    for (oid, old, new) in [(1082, "infinity", "-infinity"), (1182, "{infinity}", "{NULL}"), (1009, "{ab,c}", "{a,bc}")]
    {
        let batch = update(&table(oid, -1, None), old.as_bytes(), new.as_bytes()).unwrap();
        let [old, new] =
            [layout::BEFORE, layout::AFTER].map(|side| key_hashes(&layout::rows(&batch, side).unwrap(), &[0]));
        assert_eq!((&old, &new), (&vec![old[0]; 3], &vec![new[0]; 3]));
        assert_ne!(old, new);
    }
}

#[test]
fn damaged_text_is_refused_or_renders_as_json_in_every_mode() {
    let formats = [
        json!("json"),
        json!({"decimals": "precise", "times": "isostring", "intervals": "string", "hstore": "map", "money_digits": 18}),
        json!({"decimals": "double", "times": "nanoseconds", "unknown_types": "binary", "binary": "hex"}),
    ];
    let pieces =
        ["9", "999999999999999999", "-", "+", ".", ":", " ", "\"", "\\", "{", "}", ",", "é", " BC", "NULL", "\0"];
    let (samples, mut random, mut accepted) = (samples(), StdRng::seed_from_u64(5), 0);
    for _ in 0..10_000 {
        let (oid, modifier, sample, _) = samples.choose(&mut random).unwrap();
        let mut text = sample.as_bytes().to_vec();
        for _ in 0..random.random_range(1..4) {
            let start = random.random_range(0..=text.len());
            let end = text.len().min(start + random.random_range(0..3));
            text.splice(start..end, pieces.choose(&mut random).unwrap().repeat(random.random_range(0..3)).into_bytes());
        }
        let modifier = if random.random_ratio(1, 10) { random.random() } else { *modifier };
        let table = table(*oid, modifier, Some(format!("'{}'::t", String::from_utf8_lossy(&text))));
        if let Ok(batch) = update(&table, &text, &text) {
            last_value(batch, formats.choose(&mut random).unwrap());
            accepted += 1;
        }
    }
    assert!((1000..9000).contains(&accepted), "{accepted}");
}
