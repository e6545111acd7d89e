use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use events::format::{SchemaKind, SchemaText};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::catalog::Draft;
use super::*;

const PROTO2: &str = r#"package a.b; import public "google/type/date.proto"; import "google/protobuf/descriptor.proto";
    option java_package = "x\n\"é";
    message Rule { optional E e = 1; repeated float f = 2; map<string, Rule> m = 3; optional bytes b = 4; }
    extend google.protobuf.FieldOptions { optional Rule rule = 5000; repeated int32 tags = 5001; }
    enum E { option allow_alias = true; reserved 7 to max, -3; reserved "Z"; B = 2; A = -1 [deprecated = true]; C = 2; }
    message M {
        reserved 20 to 22, 9; reserved "old"; extensions 100 to max;
        message First {}
        required string s = 2 [default = "a\tb", json_name = "t", (tags) = 1, (tags) = 2];
        oneof choice { int32 i = 4 [(rule) = { e: A f: [1.5, -inf] m { key: "k" value { b: "\xff" } } }]; M m = 3; }
        map<int32, google.type.Date> dates = 1;
        repeated group Item = 5 { optional bytes b = 1 [default = "\001\""]; optional double d = 2 [default = -inf]; }
        optional E e = 6 [default = A];
    }
    service S { rpc Call (stream M) returns (M) { option deprecated = true; } rpc Other (M) returns (stream Rule); }"#;
const PROTO3: &str = r#"syntax = "proto3"; package io.confluent.a; message M { optional int32 op = 1; string __op = 2;
    int32 n = 3 [(confluent.field_meta) = { params: [{ key: "b", value: "1" }, { key: "a", value: "2" }] }]; }"#;
const JSON: &str = r##"{"$id": "http://a/b.json", "type": ["object", "null"], "required": ["a"], "properties": {
    "a": {"$ref": "#/definitions/a"}, "b": {"oneOf": [{"enum": [1, 2]}, {"$ref": "#"}, {"not": {"$ref": "#x"}}]}},
    "patternProperties": {"^x": {"type": "integer", "multipleOf": 2}}, "dependencies": {"a": ["b"], "b": {"const": 1}},
    "definitions": {"a": {"$id": "#x", "items": [{"maxLength": 2}, true], "additionalItems": {"$ref": "b.json"}}}}"##;

fn parse(kind: SchemaKind, text: &str) -> std::result::Result<Schema, String> {
    Source { kind, text, ..Source::default() }.parse()
}

fn protobuf(text: &str) -> Schema {
    parse(SchemaKind::Protobuf, text).unwrap()
}

fn serialized(schema: &Schema) -> String {
    let Parsed::Protobuf(schema) = &schema.parsed else { unreachable!() };
    schema.serialized().unwrap()
}

fn register(draft: &mut Draft, subject: &str, body: Value) -> Result<i32> {
    draft.register(subject, &serde_json::from_value(body).unwrap())
}

#[test]
fn an_avro_digest_is_the_one_that_earlier_releases_stored() {
    let expected = STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, br#"{"items":"int","type":"array"}[]"#));
    assert_eq!(parse(SchemaKind::Avro, r#"{"type": "array", "items": {"type": "int"}}"#).unwrap().digest, expected);
}

#[test]
fn a_protobuf_text_its_descriptor_and_the_text_of_that_have_one_digest() {
    for text in [PROTO2, PROTO3] {
        let given = protobuf(text);
        let from_descriptor = protobuf(&serialized(&given));
        assert_eq!([&from_descriptor.digest, &protobuf(&from_descriptor.text).digest], [&given.digest; 2]);
        assert_eq!(given.text, text);
    }
}

#[test]
fn a_printed_map_keeps_the_index_of_every_message() {
    let printed = protobuf(&serialized(&protobuf(PROTO2)));
    let Parsed::Protobuf(schema) = &printed.parsed else { unreachable!() };
    let nested: Vec<_> =
        schema.file.messages().nth(1).unwrap().child_messages().map(|it| it.name().to_owned()).collect();
    assert_eq!(nested, ["First", "DatesEntry", "Item"]);
}

#[test]
fn a_schema_beyond_a_limit_is_refused_with_the_limit() {
    let rule = "import 'google/protobuf/descriptor.proto'; message R { optional R r = 1; } \
                extend google.protobuf.FileOptions { optional R r = 5000; }";
    let reserved: String = (1..5000).map(|n| format!("reserved {n}; optional int32 f{n} = {};", n + 20_000)).collect();
    for (text, expected) in [
        ("message M {".repeat(50_000), "nest"),
        (format!("{rule} option (r) = {{ {} {} }};", "r {".repeat(50_000), "}".repeat(50_000)), "levels"),
        (format!("{rule} option (r){} = 1;", ".r".repeat(50_000)), "levels"),
        (format!("package a{};", ".a".repeat(50_000)), "parts"),
        (format!("message M {{ {reserved} }}"), "steps"),
        (" ".repeat(3 << 20), "bytes"),
        (" ".to_owned(), "empty"),
        ("\u{feff}message M {\r\n int32 }".to_owned(), "at 2:"),
        ("message M { option map_entry = true; }".to_owned(), "key"),
        ("import 'default';".to_owned(), "reference"),
    ] {
        let error = parse(SchemaKind::Protobuf, &text).err().unwrap();
        assert!(error.contains(expected), "{expected} in {error}");
    }
    let circle = Source {
        kind: SchemaKind::Protobuf,
        text: "import 'a';",
        referred: vec![("a", "import 'a';")],
        ..Source::default()
    };
    assert!(circle.parse().err().unwrap().contains("go round"));
}

#[test]
fn comparing_json_schemas_ends_however_they_refer_to_themselves() {
    let chain = |link: fn(Value) -> Value| {
        let links = (0..20_000).map(|n| (n.to_string(), link(json!({ "$ref": format!("#/d/{}", n + 1) }))));
        let mut all: Value = links.collect();
        all["20000"] = json!({ "type": "string" });
        parse(SchemaKind::Json, &json!({ "$ref": "#/d/0", "d": all }).to_string()).unwrap()
    };
    let links: [fn(Value) -> Value; 3] =
        [|to| to, |to| json!({ "anyOf": [to, to] }), |to| json!({ "properties": { "a": to } })];
    for schema in links.map(chain) {
        assert!(schema.check_reads(&schema).unwrap_err().contains("256 levels"));
    }
    let itself = parse(SchemaKind::Json, r##"{"$ref": "#"}"##).unwrap();
    let wide = json!({ "oneOf": (0..5000).map(|n| json!({ "const": n })).collect::<Value>() });
    for schema in [itself, parse(SchemaKind::Json, &wide.to_string()).unwrap(), parse(SchemaKind::Json, JSON).unwrap()]
    {
        assert_eq!(schema.check_reads(&schema), Ok(()));
    }
}

#[test]
fn damaged_schemas_are_refused_or_can_be_compared_and_served() {
    let mut random = StdRng::seed_from_u64(1);
    let descriptors = [PROTO2, PROTO3].map(|text| STANDARD.decode(serialized(&protobuf(text))).unwrap());
    let texts = [(SchemaKind::Protobuf, PROTO2), (SchemaKind::Protobuf, PROTO3), (SchemaKind::Json, JSON)];
    let samples = texts.map(|(kind, text)| (kind, text.as_bytes(), false));
    for (kind, sample, is_binary) in
        samples.into_iter().chain(descriptors.iter().map(|it| (SchemaKind::Protobuf, &it[..], true)))
    {
        let spell =
            |bytes: &[u8]| if is_binary { STANDARD.encode(bytes) } else { String::from_utf8_lossy(bytes).into() };
        let whole = parse(kind, &spell(sample)).unwrap();
        for _ in 0..if kind == SchemaKind::Json { 3000 } else { 100 } {
            let mut bytes = sample.to_vec();
            bytes[random.random_range(0..sample.len())] = sample[random.random_range(0..sample.len())];
            match parse(kind, &spell(&bytes)) {
                Ok(schema) => {
                    let _ = (schema.check_reads(&whole), whole.check_reads(&schema));
                    assert_eq!(parse(kind, &schema.text).unwrap().digest, schema.digest);
                }
                Err(error) => assert!(!error.contains("malformed"), "{}", spell(&bytes)),
            }
        }
    }
}

#[test]
fn one_text_of_two_kinds_has_two_guids_that_outlast_a_restart() {
    let mut draft = Draft::new(SchemaCatalog::default());
    let body = |kind| json!({ "schema": r#"{"type":"string"}"#, "schemaType": kind });
    let ids = ["AVRO", "JSON"].map(|kind| register(&mut draft, kind, body(kind)).unwrap());
    let state =
        draft.take_changes().iter().map(|it| it.encode().unwrap()).map(|(key, value)| (key, value.unwrap())).collect();
    let restored = SchemaCatalog::restore(&state).unwrap();
    for id in ids {
        assert_eq!(restored.ids_of_guid(draft.registration(id).unwrap().guid).collect::<Vec<_>>(), [id]);
    }
}

#[test]
fn a_captured_json_schema_keeps_the_id_of_an_imported_one_in_another_order() {
    let mut draft = Draft::new(SchemaCatalog::default());
    let id =
        register(&mut draft, "t-key", json!({ "schema": r#"{"title":"a","type":"object"}"#, "schemaType": "JSON" }));
    let captured = SchemaText { kind: SchemaKind::Json, text: r#"{"type":"object","title":"a"}"#.to_owned() };
    assert_eq!(draft.register_captured("t-key", &captured).unwrap().id, id.unwrap());
}
