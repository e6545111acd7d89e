use clap::Parser;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::classes::Class;
use super::properties::CONNECTOR;
use super::{Import, parse};

const BASE: &str = "connector.class=io.debezium.connector.mysql.MySqlConnector\ndatabase.hostname=db\n\
                    database.user=cdc\ndatabase.password=hunter2\ntopic.prefix=shop\n";

fn debezium(text: &str) -> Result<Import, Vec<String>> {
    let environment = |name: &str| (name == "SET_MODE").then(|| "schema_only".to_owned());
    super::debezium(parse(text).map_err(|error| vec![error])?, &environment)
}

fn import(more: &str) -> Import {
    let import = debezium(&format!("{BASE}{more}")).unwrap();
    assert!(!import.remarks.concat().contains("hunter2"));
    import
}

fn source_of(import: &Import) -> Value {
    serde_saphyr::from_str::<Value>(&import.yaml).unwrap()["sources"]["shop"].take()
}

fn source(more: &str) -> Value {
    source_of(&import(more))
}

fn errors(more: &str) -> Vec<String> {
    let errors = debezium(&format!("{BASE}{more}")).unwrap_err();
    assert!(!errors.concat().contains("hunter2"), "{errors:?}");
    errors
}

#[test]
fn a_bare_connector_gets_debeziums_defaults_and_a_warning_about_them() {
    let import = import("");
    let expected = json!({
        "url": "mysql://cdc@db:3306", "password": "hunter2", "snapshot": "initial", "repairs": {"deletes": "hold"},
        "skip_operations": ["truncate"],
        "schema_change_topic": true,
        "format": { "type": "connect-json", "decimals": "precise", "unsigned_bigint": "long", "connector": "mysql" },
    });
    assert_eq!(source_of(&import), expected);
    assert!(import.remarks.iter().any(|remark| remark.starts_with("warning: bigint.unsigned.handling.mode=long")));
}

#[test]
fn wrapped_json_bare_json_and_properties_give_one_result() {
    let config = json!({
        "connector.class": "MySqlConnector", "database.hostname": "db", "database.user": "cdc", "database.port": 3307,
        "database.password": "hunter2", "topic.prefix": "shop", "tombstones.on.delete": false, "snapshot.mode": null,
    });
    let expected = import("database.port = 33\\\n  07\r\n# comment\ntombstones.on.delete: FALSE  \n").yaml;
    assert_eq!(debezium(&config.to_string()).unwrap().yaml, expected);
    assert_eq!(debezium(&json!({ "name": "c", "config": config, "tasks": [] }).to_string()).unwrap().yaml, expected);
}

#[test]
fn the_table_names_each_property_once_and_every_carried_one_gives_a_valid_key() {
    for (index, (name, class)) in CONNECTOR.iter().enumerate() {
        assert!(CONNECTOR[..index].iter().all(|(earlier, _)| earlier != name), "{name}");
        let Class::Carried(_, kind) = class else { continue };
        let values = match kind {
            super::classes::Kind::Choice(words) => words.iter().map(|(theirs, _)| *theirs).collect(),
            _ => vec!["true", "false"],
        };
        let outputs: Vec<_> = values.iter().map(|value| import(&format!("{name}={value}")).yaml).collect();
        assert!(outputs.iter().skip(1).all(|output| *output != outputs[0]), "{name}");
    }
}

#[test]
fn all_that_stands_in_the_way_is_named_at_once() {
    let errors = errors(
        "include.schema.comments=true\ntable.ignore.builtin=TRUE\ntable.includ.list=a\ndatabase.whiteList=a\n\
         converters=b\nb.type=X\nvalue.converter=io.apicurio.registry.utils.converter.ExtJsonConverter\nvalue.converter.x.y=1\n\
         transforms=t\ntransforms.t.type=org.apache.kafka.connect.transforms.TimestampRouter\ntransforms.t.spec=a\n\
         snapshot.mode=custom\ngtid.source.includes=a\ncolumn.mask.hash.MD2.with.salt.hunter2=a",
    );
    let mut names: Vec<_> = errors.iter().map(|error| error.split_once(':').unwrap().0).collect();
    names.sort_unstable();
    let expected = "b.type column.mask.hash.MD2.with.salt.<salt> database.whiteList gtid.source.includes \
                    include.schema.comments snapshot.mode table.includ.list transforms.t.type value.converter";
    assert_eq!(names.join(" "), expected);
    assert!(errors.concat().contains("did you mean `table.include.list`?"));
}

#[test]
fn confluents_converters_keep_their_own_defaults_and_the_place_of_each_id() {
    let header =
        "value.converter.value.schema.id.serializer=io.confluent.kafka.serializers.schema.id.HeaderSchemaIdSerializer";
    for (class, setting, expected) in [
        ("Protobuf", "", json!({ "type": "protobuf", "protobuf_nulls": "zero", "null_as_default": true })),
        ("Protobuf", "value.converter.optional.for.nullables=true", json!({ "protobuf_nulls": "optional" })),
        ("Protobuf", "value.converter.ignore.default.for.nullables=true", json!({ "null_as_default": null })),
        (
            "JsonSchema",
            "value.converter.object.additional.properties=false",
            json!({ "type": "json-schema", "closed_objects": true }),
        ),
        ("Avro", header, json!({ "schema_id": "header", "key_schema_id": "prefix" })),
    ] {
        let format =
            &source(&format!("key.converter={class}Converter\nvalue.converter={class}Converter\n{setting}"))["format"];
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&format[key], value, "{key} in {format}");
        }
    }
}

#[test]
fn plumbing_is_listed_by_name_and_never_by_value() {
    let names = ["schema.history.internal.producer.sasl.jaas.config", "database.allowPublicKeyRetrieval", "tasks.max"];
    let import = import(&names.map(|name| format!("{name}=hunter2\n")).concat());
    for name in names {
        assert!(import.remarks.iter().any(|line| line.starts_with("no longer applies") && line.contains(name)));
    }
    assert!(errors("database.password=\nhunter2")[0].starts_with("line 7 does not start with a property's name"));
}

#[test]
fn references_become_variables_and_other_braces_stay_text() {
    let from_providers = source(
        "database.user=${file:/s.properties:user}\ndatabase.password=${env:PW}\ndatabase.hostname=${env:H}.internal\n\
         database.port=${PORT}\nheartbeat.interval.ms=${env:BEAT}",
    );
    assert_eq!(from_providers["url"], "mysql://${DATABASE_USER}@${H}.internal:${PORT}");
    assert_eq!((&from_providers["password"], &from_providers["heartbeat"]), (&json!("${PW}"), &json!("${BEAT}ms")));
    let literal = source("database.user=a@b\ndatabase.password=x${y}${a:b} #: '\\n \ndatabase.hostname=::1");
    assert_eq!(literal["url"], "mysql://a%40b@[::1]:3306");
    assert_eq!(literal["password"], "x$${y}$${a:b} #: '\n ");
    let anywhere = import(
        "topic.prefix=${stage}-shop\nsnapshot.mode=${SET_MODE}\ndecimal.handling.mode=${env:DECIMALS}\n\
         table.include.list=${db}.orders\ntombstones.on.delete=$TOMBSTONES\nbinary.handling.mode=${BINARY:-hex}",
    );
    let source = &serde_saphyr::from_str::<Value>(&anywhere.yaml).unwrap()["sources"]["${stage}-shop"];
    assert_eq!((&source["snapshot"], &source["tombstones"]), (&json!("never"), &json!("${TOMBSTONES}")));
    assert_eq!((&source["format"]["decimals"], &source["format"]["binary"]), (&json!("${DECIMALS}"), &json!("hex")));
    assert_eq!(source["tables"]["include"], json!(["${db}.orders"]));
    assert!(errors("transforms=${env:T}")[0].ends_with("set the environment variable T"));
}

#[test]
fn a_stray_property_is_a_note_unless_it_may_be_meant_to_hide_data() {
    let remarks =
        import("pulsar.topic=a\ntombstone.on.delete=false\nvalue.converter.schema.enable=false").remarks.concat();
    assert!(remarks.contains("pulsar.topic is unknown") && remarks.contains("did you mean `tombstones.on.delete`?"));
    for slip in ["colum.exclude.list", "field.exclude.list", "column.mask.with.chars", "transform", "table.black.list"]
    {
        assert!(
            errors(&format!("{slip}=a"))[0].contains(if slip == "transform" { "line 6" } else { "unknown" }),
            "{slip}"
        );
    }
    let slip = errors("transforms=r\ntransforms.r.type=ReplaceField$Value\ntransforms.r.exlude=ssn");
    assert!(slip[0].ends_with("did you mean `transforms.r.exclude`?"));
}

#[test]
fn only_an_explicit_wish_replaces_nulls_with_defaults() {
    assert_eq!(source("")["format"].get("null_as_default"), None);
    for wish in ["value.converter", "transforms=u\ntransforms.u.type=ExtractNewRecordState\ntransforms.u"] {
        assert_eq!(source(&format!("{wish}.replace.null.with.default=true"))["format"]["null_as_default"], true);
    }
}

#[test]
fn signals_are_carried_over_from_the_channels_that_are_enabled() {
    assert_eq!(source("signal.data.collection=a.s")["signals"], json!({ "table": "a.s" }));
    assert_eq!(
        source("signal.data.collection=a.s\nsignal.enabled.channels=kafka")["signals"],
        json!({ "topic": "shop-signal" })
    );
}

#[test]
fn debezium_1_spellings_and_defaults_are_understood() {
    let text = BASE.replace("topic.prefix", "database.server.name")
        + "table.whitelist=a.b, c.d{1\\\\,2}\ndatabase.history.kafka.topic=h\nsnapshot.mode=schema_only\n\
           transforms=u\ntransforms.u.type=io.debezium.transforms.ExtractNewRecordState";
    let source = source_of(&debezium(&text).unwrap());
    assert_eq!(source["tables"], json!({ "include": ["a.b", "c.d{1,2}"] }));
    assert_eq!((&source["snapshot"], &source["format"]["schema_names"]), (&json!("never"), &json!("avro")));
    assert_eq!(source["routes"], json!([{ "flatten": { "deletes": "drop" } }]));
}

#[test]
fn each_converter_keeps_its_own_settings() {
    let format = &source(
        "key.converter=org.apache.kafka.connect.storage.StringConverter\nvalue.converter.schemas.enable=false\n\
         value.converter.decimal.format=numeric\nvalue.converter.replace.null.with.default=false",
    )["format"];
    assert_eq!((&format["type"], &format["key"]), (&json!("json"), &json!("string")));
    assert_eq!((&format["numeric_decimals"], &format["null_snapshot"]), (&json!(true), &json!(true)));
}

#[test]
fn masks_hashes_and_keys_are_carried_over() {
    let source = source(
        "column.mask.with.8.chars=a.b.c\ncolumn.mask.hash.v2.sha-256.with.salt.x.y=a.b.d\n\
         column.truncate.to.6.chars=a.b.e\nmessage.key.columns=a.b:x, y;(.*).c:z;",
    );
    let columns = json!({
        "mask": [{ "columns": ["a.b.c"], "length": 8 }], "truncate": [{ "columns": ["a.b.e"], "length": 6 }],
        "hash": [{ "columns": ["a.b.d"], "algorithm": "SHA-256", "salt": "x.y", "version": "v2" }],
        "keep_non_text": true, "keys": "clear",
    });
    assert_eq!(source["columns"], columns);
    let keys = json!([{ "tables": "a.b", "columns": ["x", "y"] }, { "tables": "(.*).c", "columns": ["z"] }]);
    assert_eq!(source["keys"], keys);
}

#[test]
fn transforms_become_routes_in_their_order() {
    let source = source(
        "transforms=o, r\npredicates=p\npredicates.p.type=TopicNameMatches\npredicates.p.pattern=.*outbox\n\
         transforms.o.type=io.debezium.transforms.outbox.EventRouter\ntransforms.o.predicate=p\n\
         transforms.o.route.topic.replacement=${routedByValue}\n\
         transforms.o.table.fields.additional.placement=type:header:kind\n\
         transforms.r.type=RegexRouter\ntransforms.r.regex=(.*)\ntransforms.r.replacement=x.$1\n\
         transforms.r.predicate=p\ntransforms.r.negate=true",
    );
    let outbox =
        json!({ "extra": [{ "column": "type", "place": "header", "name": "kind" }], "to": "$${routedByValue}" });
    let rename = json!({ "from": "(.*)", "to": "x.$1" });
    let routes = json!([{ "when": ".*outbox", "outbox": outbox }, { "unless": ".*outbox", "rename": rename }]);
    assert_eq!(source["routes"], routes);
    let typo = errors("transforms=u\ntransforms.u.type=ExtractNewRecordState\ntransforms.u.add.field=op");
    assert!(typo[0].ends_with("did you mean `transforms.u.add.fields`?"));
}

#[test]
fn each_topic_creation_group_inherits_from_the_default_one() {
    let source = source(
        "topic.creation.default.partitions=3\ntopic.creation.default.retention.ms=604800000\n\
         topic.creation.default.replication.factor=3\ntopic.creation.groups=g\ntopic.creation.g.include=a.*,b\n\
         topic.creation.g.exclude=ax\ntopic.creation.g.cleanup.policy=compact\ntopic.creation.g.delete.retention.ms=500",
    );
    let topics = json!({
        "(?!(?:ax)$)(?:a.*|b)": { "partitions": 3, "retention": { "compact": true, "tombstone_age": "500ms" } },
        ".*": { "partitions": 3, "retention": { "max_age": "7d" } },
    });
    assert_eq!(source["topics"].to_string(), topics.to_string());
}

#[test]
fn a_select_override_is_carried_over_only_if_it_just_chooses_rows() {
    let with = |sql| format!("snapshot.select.statement.overrides=a.b\nsnapshot.select.statement.overrides.a.b={sql}");
    let filters = &source(&with("select * from `a`.`b` WHERE x = 'order by' AND y IN (SELECT 1 LIMIT 1) ORDER BY x;"));
    let expected = json!([{ "tables": "a\\.b", "where": "x = 'order by' AND y IN (SELECT 1 LIMIT 1)" }]);
    assert_eq!(filters["snapshots"]["filters"], expected);
    for sql in ["SELECT id FROM a.b", "SELECT * FROM a.c WHERE x", "SELECT * FROM a.b WHERE x LIMIT 5"] {
        assert!(errors(&with(sql))[0].contains("would change the events"));
    }
}

#[test]
fn java_key_stores_become_pem_files_with_a_warning() {
    let import = import("database.ssl.mode=verify_ca\ndatabase.ssl.truststore=/k/trust.jks");
    assert_eq!(source_of(&import)["tls"], json!({ "mode": "verify-ca", "ca": "/k/trust.pem" }));
    assert!(import.remarks.iter().any(|remark| remark.starts_with("warning: database.ssl.truststore")));
}

#[test]
fn any_user_and_password_reach_the_source_as_they_were() {
    #[derive(Parser)]
    struct Run {
        #[command(flatten)]
        args: crate::config::Args,
    }
    let pieces: Vec<_> =
        "$ ${ } { x 0 1e3 null ~ true ' \" \\ # : - ! & * | > % @ / ? , [ é \n \r \t \u{85} \u{feff} \0"
            .split(' ')
            .chain([" "])
            .collect();
    let (mut random, file) = (StdRng::seed_from_u64(2), tempfile::NamedTempFile::new().unwrap());
    for _ in 0..500 {
        let text: String = (0..random.random_range(1..6)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
        let connector = json!({
            "connector.class": "MySqlConnector", "database.hostname": "db", "topic.prefix": "shop",
            "database.user": format!("u{text}u"), "database.password": text,
        });
        let import = debezium(&connector.to_string()).unwrap_or_else(|errors| panic!("{text:?}: {errors:?}"));
        std::fs::write(&file, import.yaml).unwrap();
        let config = Run::parse_from(["run", "--config", file.path().to_str().unwrap()]).args.load().unwrap();
        let url = &config.sources[0].options.downcast::<mysql::MySql>().unwrap().url;
        assert_eq!((&url.user, url.password.reveal()), (&format!("u{text}u"), text.as_str()));
    }
}

const POSTGRES: &str = "connector.class=PostgresConnector\ndatabase.dbname=my app\nplugin.name=pgoutput\n";

#[test]
fn a_bare_postgres_connector_gets_a_slot_and_a_publication_of_its_own_and_debeziums_defaults() {
    let expected = json!({
        "url": "postgres://cdc@db:5432/my%20app", "password": "hunter2",
        "predecessor": { "slot": "debezium", "publication": "dbz_publication" },
        "publication": { "mode": "all-tables", "via_root": false },
        "snapshot": "never", "repairs": {"deletes": "hold"},
        "skip_operations": ["truncate"],
        "format": {
            "type": "connect-json", "decimals": "precise", "connector": "postgres", "money_digits": 2,
            "missing_values": "invented", "unknown_types": "omit",
        },
    });
    assert_eq!(source(&format!("{POSTGRES}snapshot.mode=never\ninclude.schema.changes=true")), expected);
    let given = source(&format!("{POSTGRES}publication.autocreate.mode=disabled"));
    assert_eq!(given["publication"], json!({ "name": "dbz_publication", "mode": "existing", "via_root": false }));
    let errors = errors(&format!("{POSTGRES}slot.nam=a\nslot.stream.params=origin=none\nmoney.fraction.digits=99"));
    assert_eq!(errors.len(), 2, "{errors:?}");
}

#[test]
fn every_word_of_a_postgres_property_gives_a_valid_configuration() {
    for (name, class) in super::postgres::PROPERTIES {
        let Class::Carried(key, super::classes::Kind::Choice(words)) = class else { continue };
        for (theirs, ours) in *words {
            let source = source(&format!("{POSTGRES}{name}={theirs}"));
            let value = source.pointer(&format!("/{}", key.replace('.', "/")));
            assert_eq!(value.and_then(Value::as_str).unwrap_or_default(), *ours, "{name}");
        }
    }
}

fn mongodb(more: &str) -> Result<Import, Vec<String>> {
    debezium(&format!("connector.class=io.debezium.connector.mongodb.MongoDbConnector\ntopic.prefix=shop\n{more}"))
}

#[test]
fn a_connection_strings_database_is_where_the_user_logs_in_and_not_what_is_captured() {
    for (properties, url) in [
        ("mongodb.connection.string=mongodb://a:1,b:2/?replicaSet=rs0", "mongodb://a:1,b:2/?replicaSet=rs0"),
        ("mongodb.connection.string=mongodb://u:p@a/app", "mongodb://u:p@a/?authSource=app"),
        (
            "mongodb.connection.string=mongodb://a\nmongodb.user=u@x\nmongodb.authsource=app",
            "mongodb://u%40x@a/?authSource=app",
        ),
        ("mongodb.hosts=rs0/a:1\ncapture.scope=database\ncapture.target=app", "mongodb://a:1/app?replicaSet=rs0"),
        ("mongodb.connection.string=${env:MONGO}", "${MONGO}"),
    ] {
        assert_eq!(source_of(&mongodb(properties).unwrap())["url"], url);
    }
}

#[test]
fn a_mongodb_connector_keeps_its_fields_modes_and_filters() {
    let properties = "mongodb.connection.string=mongodb://a\nfield.exclude.list=*.users.card.number\nfield.renames=a.*.b:c\n\
        capture.mode=change_streams_with_pre_image\nfilters.match.mode=literal\ncollection.include.list=a.b\n\
        capture.start.op.time=4294967298\nsnapshot.mode=never\nmongodb.ssl.enabled=true";
    let expected = json!({
        "url": "mongodb://a/",
        "tls": { "mode": "verify-identity" },
        "tables": { "include": [r"a\.b"] },
        "columns": { "exclude": [r"[^.]*\.users\.card\.number"], "keys": "clear" },
        "rename_fields": [{ "field": r"a\.[^.]*\.b", "to": "c" }],
        "before": "full",
        "updates": "description",
        "start": "1:2",
        "snapshot": "never",
        "repairs": { "deletes": "hold" },
        "format": { "type": "connect-json", "connector": "mongodb" }
    });
    assert_eq!(source_of(&mongodb(properties).unwrap()), expected);
    assert!(
        mongodb("mongodb.connection.string=mongodb://a\ncursor.pipeline=[]").unwrap_err()[0]
            .starts_with("cursor.pipeline")
    );
}
