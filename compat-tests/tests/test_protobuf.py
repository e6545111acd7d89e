"""Captured topics and views in Protobuf and JSON Schema, against Confluent's converter and its Python client."""

import base64
import json

import pytest
from confluent_kafka.serialization import MessageField

from debezium.connector import imported
from debezium.recording import Case
from harness import PostgresDatabase
from harness.tiers import QUICK, wait_for_parquet
from registered import ask_confluent, decode
from viewing import places, with_views

TYPES = {
    "db": ["integers", "decimal_float", "temporal", "strings", "binary_bit", "enum_set", "json", "geometry"],
    "pg_db": ["arrays", "numerics", "temporal", "text_binary", "other_types", "enum_domain_range"],
}
# Connect's converters cannot be made to leave a null where there is a default.
USUAL = {"null_as_default": True}
LOGICAL = USUAL | {"decimals": "precise", "times": "connect", "unsigned_bigint": "long", "hstore": "map"}
MODES = {
    "optional": (USUAL, {"optional.for.nullables": True}),
    "wrappers": (LOGICAL, {"wrapper.for.nullables": True}),
    "zero": (LOGICAL, {}),
}
FORMATS = ["protobuf", "json-schema"]


def tables_of_all_types(database, names):
    is_postgres = isinstance(database, PostgresDatabase)
    for name in names:
        for script in ("setup.sql", "changes.sql"):
            Case("postgres" if is_postgres else "mysql", name).run(script, database)
        if is_postgres:
            database.execute(f"ALTER TABLE IF EXISTS vals RENAME TO {name}")
    schema = "public" if is_postgres else database.name
    listed = database.query(f"SELECT table_name AS t FROM information_schema.tables WHERE table_schema = '{schema}'")
    return [row["t"] for row in listed if not row["t"].endswith("_late")]


def has_null_item(raw):
    rows = [json.loads(raw)["payload"].get(side) or {} for side in ("before", "after")]
    return any(isinstance(value, list) and None in value for row in rows for value in row.values())


@pytest.mark.parametrize("fixture", TYPES)
def test_every_type_has_the_converters_schema_and_bytes_and_is_valid_json_schema(fixture, request, start_gateway):
    database = request.getfixturevalue(fixture)
    tables = tables_of_all_types(database, TYPES[fixture])
    formats = {mode: modes | {"type": "protobuf", "protobuf_nulls": mode} for mode, (modes, _) in MODES.items()}
    formats |= {"usual": USUAL | {"type": "connect-json"}, "logical": LOGICAL | {"type": "connect-json"}}
    formats["checked"] = USUAL | {"type": "json-schema"}
    topics = {table: database.topic(table) for table in tables} | {"transactions": "shop.transaction"}
    notices = {"transaction_topic": True}
    if fixture == "db":
        topics["ddl"], notices["schema_change_topic"] = "shop", True
    views = {f"{t}-{name}": {"from": topics[t], "format": it} for t in topics for name, it in formats.items()}
    gateway = start_gateway(with_views(database, views, **notices))
    gateway.settle(database.server)
    database.execute("; ".join(f"DELETE FROM {table}" for table in tables))
    database.execute("CREATE TABLE later (id INT PRIMARY KEY, n INT DEFAULT 1)")
    gateway.settle(database.server)
    served = {view: gateway.read(view) for view in views}

    jobs, ours = [], []
    registry = {"schema.registry.url": f"http://{gateway.admin}", "auto.register.schemas": False}
    for mode, (modes, settings) in MODES.items():
        for side in ("raw_key", "raw_value"):
            twins = [(served[f"{t}-{mode}"], served[f"{t}-{'usual' if modes is USUAL else 'logical'}"]) for t in topics]
            pairs = [pair for twin in twins for pair in zip(*twin, strict=True) if getattr(pair[1], side)]
            # The converter fails on a null in a list.
            pairs = [(own, getattr(twin, side)) for own, twin in pairs if not has_null_item(getattr(twin, side))]
            records = [(own.topic, text.decode()) for own, text in pairs]
            jobs.append({"settings": registry | settings, "is_key": side == "raw_key", "records": records})
            ours += [getattr(own, side) for own, _ in pairs]
    theirs = [result for results in ask_confluent("convert", jobs) for result in results]

    texts = {version["id"]: version["schema"] for version in gateway.http("/schemas").json()}
    assert len(ours) > 200
    for raw, result in zip(ours, theirs, strict=True):
        assert texts[int.from_bytes(raw[1:5])] == result.get("schema"), result
        # It also fails on a timestamp outside the years 1 to 9999.
        if "must be in range" not in result.get("error", ""):
            assert raw == base64.b64decode(result.get("bytes", "")), (raw, result.get("error"))
    for table in topics:
        for record, twin in zip(served[f"{table}-checked"], served[f"{table}-usual"], strict=True):
            assert (record.raw_value and json.loads(record.raw_value[5:])) == twin.value
            # JSON Schema has no NaN and no infinities.
            if not any(word in (record.raw_value or b"") for word in (b'"NaN"', b'Infinity"')):
                assert decode(gateway, record) == twin.value


def test_by_default_protobuf_tells_null_from_zero_and_from_empty(pg_db, start_gateway):
    columns = "id INT PRIMARY KEY, n INT DEFAULT 5, s TEXT, list INT[], h hstore, op TEXT, a_1 INT, a1 INT"
    pg_db.execute(f"CREATE EXTENSION hstore; CREATE TABLE t ({columns})")
    routes = [{"flatten": {"fields": ["op"]}}]
    gateway = start_gateway(pg_db, format={"type": "protobuf", "hstore": "map"}, routes=routes)
    pg_db.execute("""INSERT INTO t VALUES (0, NULL, NULL, NULL, NULL), (1, 0, '', '{}', ''),
        (2, -1, 'x', '{0,NULL}', 'a=>NULL, b=>""')""")

    records = gateway.read(pg_db.topic("t"), 3)

    assert [decode(gateway, record, MessageField.KEY) for record in records] == [{"id": n} for n in range(3)]
    entries = [{"key": "a", "value": None}, {"key": "b", "value": ""}]
    assert [[decode(gateway, record)[name] for name in ("n", "s", "list", "h")] for record in records] == [
        [None, None, None, None],
        [0, "", {"items": []}, {"items": []}],
        [-1, "x", {"items": [{"value": 0}, {"value": None}]}, {"items": entries}],
    ]


@pytest.mark.parametrize("format_", [*FORMATS, "avro"])
@pytest.mark.parametrize("place", ["prefix", "header"])
def test_records_keep_their_schema_across_ddl_a_kill_and_parquet(db, start_gateway, format_, place):
    db.execute("CREATE TABLE t (id CHAR(6) PRIMARY KEY, n INT, secret INT)")
    topic, options = db.topic("t"), {"type": format_, "schema_id": place}
    view = {"from": topic, "columns": ["id"], "flatten": True, "format": options}
    source = {"format": options, "columns": {"exclude": [".*secret"]}, "transaction_topic": True, "heartbeat": "100ms"}
    gateway = start_gateway(with_views(db, {"ids": view}, QUICK, schema_change_topic=True, **source))
    db.execute("INSERT INTO t VALUES ('before', 7, 0); ALTER TABLE t RENAME COLUMN n TO m")
    db.execute("INSERT INTO t VALUES ('behind', 8, 0); DELETE FROM t WHERE m = 8")
    before = gateway.read(topic, 4)

    wait_for_parquet(gateway)
    gateway.kill()
    records = gateway.start().read(topic, 4)

    assert places(records) == places(before)
    rows = [value and (value["after"] or value["before"]) for value in (decode(gateway, it) for it in records)]
    assert rows == [{"id": "before", "n": 7}, *[{"id": "behind", "m": 8}] * 2, None]
    assert [decode(gateway, it, MessageField.KEY)["id"] for it in records] == ["before", *["behind"] * 3]
    assert [name for name, _ in records[3].headers] == (["__key_schema_id"] if place == "header" else [])
    assert gateway.http(f"/subjects/{topic}-value/versions").json() == [1, 2]
    assert decode(gateway, gateway.read("ids", 1)[0]) == {"id": "before"}
    for other, field in [("shop.transaction", "status"), ("__debezium-heartbeat.shop", "ts_ms"), ("shop", "ddl")]:
        assert decode(gateway, gateway.read_until(other, len)[0])[field]
    (shown,) = gateway.http(f"/v1/topics/{topic}/records?offsets=0:0&limit=1").json()["records"]
    is_text = (format_, place) == ("json-schema", "header")
    assert (shown["key"].encode() if is_text else base64.b64decode(shown["key"]["base64"])) == records[0].raw_key


def test_an_outboxs_texts_are_the_converters_wrappers(db, start_gateway):
    db.execute("CREATE TABLE box (id INT PRIMARY KEY, aggregatetype TEXT, aggregateid TEXT, payload TEXT)")
    gateway = start_gateway(db, format="protobuf", routes=[{"outbox": {}}])
    db.execute("INSERT INTO box VALUES (1, 'order', '7', 'paid')")

    (record,) = gateway.read("outbox.event.order", 1)

    given = json.dumps({"schema": {"type": "string"}, "payload": "paid"})
    settings = {"schema.registry.url": f"http://{gateway.admin}", "auto.register.schemas": False}
    ((result,),) = ask_confluent(
        "convert", [{"settings": settings, "is_key": False, "records": [(record.topic, given)]}]
    )
    assert result.get("error") is None
    assert record.raw_value == base64.b64decode(result["bytes"])
    assert gateway.http(f"/subjects/{record.topic}-value/versions/1").json()["schema"] == result["schema"]


@pytest.mark.parametrize(
    ("converter", "expected"), [("protobuf.ProtobufConverter", 0), ("json.JsonSchemaConverter", None)]
)
def test_an_imported_connector_keeps_its_converters_nulls(db, start_gateway, converter, expected):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, NULL)")
    properties = {f"{side}.converter": f"io.confluent.connect.{converter}" for side in ("key", "value")}
    gateway = start_gateway(imported(db, properties | {"value.converter.schema.registry.url": "http://old:8081"}))

    assert decode(gateway, gateway.read(db.topic("t"), 1)[0])["after"] == {"id": 1, "n": expected}


@pytest.mark.parametrize("format_", FORMATS)
def test_keys_stay_in_their_partitions_when_their_id_moves_to_a_header(db, start_gateway, format_):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    gateway, topic = start_gateway(db, format=format_, partitions=5), db.topic("t")
    db.insert("t", [(n, 0) for n in range(1, 20)])
    prefixed = {record.raw_key[5:].lstrip(b"\0"): record.partition for record in gateway.read(topic, 19)}

    gateway.source["format"] = {"type": format_, "schema_id": "header"}
    gateway.restart()
    db.execute("UPDATE t SET n = 1")

    assert {record.raw_key: record.partition for record in gateway.read(topic, 38) if record.headers} == prefixed
