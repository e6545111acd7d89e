"""`logweir import-debezium`: its output runs as it is, and a team can cut over from Debezium."""

import json

import pytest
import yaml

from harness import logweir
from harness.mysql import CDC_PASSWORD, CDC_USER


def connector(db, **more):
    kind = "mariadb.MariaDbConnector" if db.server.is_mariadb else "mysql.MySqlConnector"
    return {
        "connector.class": f"io.debezium.connector.{kind}",
        "tasks.max": 1,
        "database.hostname": "127.0.0.1",
        "database.port": db.server.port,
        "database.user": CDC_USER,
        "database.password": CDC_PASSWORD,
        "database.include.list": db.name,
        "topic.prefix": "shop",
        "schema.history.internal.kafka.topic": "history",
        **more,
    }


@pytest.fixture
def run_import(tmp_path):
    def run(text, check=True):
        (tmp_path / "connector").write_text(text, encoding="utf-8")
        result = logweir("import-debezium", tmp_path / "connector", check=check)
        assert CDC_PASSWORD not in result.stderr
        return result

    return run


@pytest.fixture
def run_output(make_gateway, tmp_path):
    """Runs an import's output byte for byte; flags give the ports and the bucket."""

    def run(result, env=None):
        (tmp_path / "imported.yaml").write_text(result.stdout, encoding="utf-8")
        gateway = make_gateway(yaml.safe_load(result.stdout) | {"storage": {}}, env=env)
        gateway.start("--config", tmp_path / "imported.yaml").wait_for_state("streaming")
        return gateway

    return run


def test_an_imported_connector_runs_with_debeziums_defaults(any_db, run_import, run_output):
    db = any_db
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, price DECIMAL(5,2)); INSERT INTO t VALUES (1, 2.56)")

    result = run_import(json.dumps({"name": "shop-connector", "config": connector(db)}))
    gateway = run_output(result)
    db.execute("TRUNCATE t; INSERT INTO t VALUES (2, NULL)")

    assert "no longer applies: schema.history.internal.kafka.topic" in result.stderr
    assert "the output holds the database password" in result.stderr
    snapshot, insert = gateway.read(db.topic("t"), 2)
    assert json.loads(snapshot.raw_value)["schema"]["name"] == f"{db.topic('t')}.Envelope"
    assert (snapshot.after, snapshot.value["source"]["connector"]) == ({"id": 1, "price": "AQA="}, db.server.flavor)
    assert insert.op == "c"
    gateway.read_until("shop", lambda records: any("CREATE TABLE" in record.value["ddl"] for record in records))


def test_a_debezium_1_properties_file_runs_with_its_transforms_and_its_secret(db, run_import, run_output):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, card VARCHAR(20)); INSERT INTO t VALUES (1, '4111')")
    properties = connector(db) | {
        "database.password": "${file:/secrets/db.properties:password}",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "false",
        "column.mask.with.3.chars": f"{db.name}.t.card",
        "topic.creation.default.partitions": 2,
        "transforms": "unwrap,route",
        "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.unwrap.delete.handling.mode": "rewrite",
        "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.route.regex": r"shop\\.\\w+\\.(?<table>.*)",
        "transforms.route.replacement": "tables.${table}",
    }
    properties["database.server.name"] = properties.pop("topic.prefix")
    properties["database.whitelist"] = properties.pop("database.include.list")

    result = run_import("".join(f"{name}={value}\r\n" for name, value in properties.items()))
    gateway = run_output(result, env={"DATABASE_PASSWORD": CDC_PASSWORD})
    db.execute("DELETE FROM t")

    assert "set the environment variable DATABASE_PASSWORD" in result.stderr
    with gateway.reader("tables.t") as reader:
        assert reader.partitions == [0, 1]
        values = [json.loads(record.raw_value) for record in reader.to_count(2)]
    assert values == [{"id": 1, "card": "***", "__deleted": deleted} for deleted in ("false", "true")]


def test_key_rules_add_up_and_a_change_of_only_an_excluded_column_is_skipped(db, run_import, run_output):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, tenant INT, name TEXT, seen INT)")
    properties = {
        "message.key.columns": f".*:tenant;{db.name}.t:id",
        "column.exclude.list": f"{db.name}.t.seen",
        "skip.messages.without.change": True,
    }
    gateway = run_output(run_import(json.dumps(connector(db) | properties)))

    db.execute("INSERT INTO t VALUES (1, 7, 'a', NULL); UPDATE t SET seen = 1; UPDATE t SET name = 'b', seen = 2")

    records = gateway.read(db.topic("t"), 2)
    assert [(record.op, record.after["name"]) for record in records] == [("c", "a"), ("u", "b")]
    assert list(records[0].key.items()) == [("tenant", 7), ("id", 1)]


def test_an_import_names_every_property_that_would_change_the_events_and_prints_nothing(db, run_import):
    refused = {
        "value.converter": "io.apicurio.registry.utils.converter.ExtJsonConverter",
        "include.schema.comments": True,
        "transforms.script.type": "io.debezium.transforms.Filter",
        "column.exlude.list": "app.users.password",
    }

    result = run_import(json.dumps(connector(db, transforms="script") | refused), check=False)

    assert (result.returncode != 0, result.stdout) == (True, "")
    for text in [*refused, "did you mean `column.exclude.list`?"]:
        assert text in result.stderr


def test_a_cut_over_goes_on_from_debeziums_gtids_at_kafkas_offsets(any_db, run_import, start_gateway):
    db = any_db
    db.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    db.insert("t", [(n,) for n in range(10)])
    delivered_by_debezium = db.server.gtids()
    db.insert("t", [(n,) for n in range(10, 30)])
    source = yaml.safe_load(run_import(json.dumps(connector(db))).stdout)["sources"]["shop"]
    kafka_ends = [7, 5_000_000_000]
    source |= {
        "start": delivered_by_debezium,
        "topics": {db.topic("t"): {"partitions": 2, "start_offsets": kafka_ends}},
    }

    gateway = start_gateway({"sources": {"shop": source}})
    gateway.read(db.topic("t"), 20)
    gateway.restart()
    db.insert("t", [(30,)])

    records = gateway.read(db.topic("t"), 21)
    assert sorted((record.op, record.key["id"]) for record in records) == [("c", n) for n in range(10, 31)]
    for partition, first in enumerate(kafka_ends):
        offsets = [record.offset for record in records if record.partition == partition]
        assert offsets
        assert offsets == list(range(first, first + len(offsets)))


def test_a_cut_over_goes_on_from_debeziums_file_and_position(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    log = db.query("SHOW BINARY LOGS")[-1]
    db.execute("INSERT INTO t VALUES (2)")

    gateway = start_gateway(db, start=f"{log['Log_name']}:{log['File_size']}")

    assert [(record.op, record.after) for record in gateway.read(db.topic("t"), 1)] == [("c", {"id": 2})]


def test_every_form_that_a_connector_is_kept_in_gives_the_same_sources(db, run_import, subtests):
    plain = connector(db)
    rest = {key: value for key, value in plain.items() if key != "connector.class"}
    lines = "".join(f"debezium.source.{key}={value}\n" for key, value in plain.items())
    resource = {"apiVersion": "kafka.strimzi.io/v1beta2", "kind": "KafkaConnector", "metadata": {"name": "c"}}
    forms = {
        "strimzi": yaml.safe_dump(resource | {"spec": {"class": plain["connector.class"], "config": rest}}),
        "server": f"debezium.sink.type=kafka\nquarkus.log.level=INFO\n{lines}",
        "listing": json.dumps({"c": {"info": {"name": "c", "config": plain, "tasks": [], "type": "source"}}}),
        "comments": "// ours\n" + json.dumps(plain, indent=1).replace("{", "{ /* all */", 1),
        "stray": json.dumps(plain | {"owner.team": "billing", "comment_table.include.list": "all of them"}),
        "map": yaml.safe_dump({"kind": "ConfigMap", "data": {"application.properties": lines}}),
    }
    expected = yaml.safe_load(run_import(json.dumps(plain)).stdout)

    for name, text in forms.items():
        for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
            with subtests.test(name):
                assert yaml.safe_load(logweir("import-debezium", stdin=saved).stdout) == expected
    assert run_import(f"{lines}table.include.list=a.b", check=False).returncode == 1
    assert run_import(json.dumps(plain | {"colum.exclude.list": "a.b.c"}), check=False).returncode == 1


def test_several_connectors_with_variables_run_as_one_configuration(db, run_import, make_gateway, tmp_path):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    varied = {"topic.prefix": "${env:PREFIX}", "database.port": "${env:PORT}", "database.include.list": "${env:DB}"}

    result = run_import(json.dumps([connector(db), connector(db, **varied)]))
    gateway = make_gateway({"sources": {}}, env={"PREFIX": "other", "PORT": str(db.server.port), "DB": db.name})
    (tmp_path / "both.yaml").write_text(result.stdout)
    gateway.start("--config", tmp_path / "both.yaml")

    assert [gateway.read(f"{name}.{db.name}.t", 1)[0].key for name in ("shop", "other")] == [{"id": 1}] * 2
