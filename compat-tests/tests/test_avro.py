"""Captured topics in Avro, read with Confluent's Python client."""

import base64
import json
import math
import struct
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from debezium.connector import imported, read_topics
from debezium.recording import FOLDER, Case

CONVERTERS = {
    f"{side}.converter{setting}": value
    for side in ("key", "value")
    for setting, value in [("", "io.confluent.connect.avro.AvroConverter"), (".schema.registry.url", "http://old:8081")]
}
RECORDED = [(path.parents[1].name, path.parent.name) for path in FOLDER.glob("*/*/avro-schemas.json")]
# The cases whose values or shapes the encoder treats in a way of their own.
DECODED = ["binary_bit", "geometry", "integers", "outbox", "schema_change_topic", "transaction_metadata"]
# Debezium narrows a REAL in a table that is created while it streams: see debezium/corrections.py.
REAL_IS_DOUBLE = ('"name":"r","type":["null","float"]', '"name":"r","type":["null","double"]')
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def decoded(gateway, records):
    """The key and the value of each record."""
    decode = AvroDeserializer(SchemaRegistryClient({"url": f"http://{gateway.admin}"}))
    sides = [("raw_key", MessageField.KEY), ("raw_value", MessageField.VALUE)]
    return [
        tuple(decode(getattr(record, raw), SerializationContext(record.topic, field)) for raw, field in sides)
        for record in records
    ]


def schema_id(raw):
    assert raw[0] == 0
    return int.from_bytes(raw[1:5])


def assert_equivalent(avro, plain, path=""):
    """`plain` is what JSON makes of the same value. Two gateways differ in their times and slots."""
    if isinstance(avro, dict):
        assert list(avro) == list(plain), path
        for name in avro:
            if not name.lstrip("_").startswith("ts_") and f"{path}.{name}" not in (".source.sequence", ".source.lsn"):
                assert_equivalent(avro[name], plain[name], f"{path}.{name}")
    elif isinstance(avro, list):
        for ours, theirs in zip(avro, plain, strict=True):
            assert_equivalent(ours, theirs, path)
    elif isinstance(avro, Decimal):
        sign, digits, _ = avro.as_tuple()
        assert int(Decimal((sign, digits, 0))) == int.from_bytes(base64.b64decode(plain), signed=True), path
    elif isinstance(avro, bytes):
        assert avro == base64.b64decode(plain), path
    elif isinstance(avro, float):
        narrowed = struct.unpack("f", struct.pack("f", plain))[0] if math.fabs(plain) < 3.5e38 else None
        assert avro in (plain, narrowed), path
    else:
        assert avro == plain, path


@pytest.mark.parametrize(("engine", "name"), sorted({*RECORDED, *(("mysql", name) for name in DECODED)}))
def test_avro_has_the_recorded_schemas_and_the_values_of_json(engine, name, request, create_database, start_gateway):
    case = Case(engine, name)
    database = create_database(request.getfixturevalue(engine), case.database)
    case.run("setup.sql", database)
    # On PostgreSQL the two need a slot each, and a publication that takes no superuser.
    slots = [{"slot.name": slot, "publication.autocreate.mode": "filtered"} for slot in ("json", "avro")]
    json_slot, avro_slot = slots if engine == "postgres" else ({}, {})
    in_json = start_gateway(imported(database, case.properties | json_slot))
    in_avro = start_gateway(imported(database, case.properties | avro_slot | CONVERTERS))
    case.run("changes.sql", database)

    counts = Counter(event.topic for event in case.recorded())
    events, topics = read_topics(in_json, database, counts), read_topics(in_avro, database, counts)

    for topic, records in topics.items():
        for (key, value), event in zip(decoded(in_avro, records), events[topic], strict=True):
            assert_equivalent(key, event.key)
            assert_equivalent(value, event.value)
    if (engine, name) in RECORDED:
        for subject, texts in json.loads((case.folder / "avro-schemas.json").read_text("utf-8")).items():
            versions = in_avro.http(f"/schemas?subjectPrefix={subject}").json()
            assert [version["schema"] for version in versions] == [text.replace(*REAL_IS_DOUBLE) for text in texts]


def test_records_keep_their_schema_across_ddl_that_the_level_forbids_and_a_kill(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    gateway, topic = start_gateway(db, format="avro"), db.topic("t")
    gateway.http("/config", "PUT", {"compatibility": "FULL_TRANSITIVE"}).json()
    db.execute("INSERT INTO t VALUES (1, 7); ALTER TABLE t MODIFY n TEXT NOT NULL; INSERT INTO t VALUES (2, 'b')")
    before = gateway.read(topic, 2)

    gateway.kill()
    gateway.start()
    db.execute("DELETE FROM t WHERE id = 2")
    records = gateway.read(topic, 4)

    rows = [value and (value["after"] or value["before"]) for _, value in decoded(gateway, records)]
    assert rows == [{"id": 1, "n": 7}, {"id": 2, "n": "b"}, {"id": 2, "n": "b"}, None]
    old, new = (schema_id(record.raw_value) for record in before)
    assert [schema_id(record.raw_value) for record in records[:3]] == [old, new, new]
    assert [version["id"] for version in gateway.http(f"/schemas?subjectPrefix={topic}-value").json()] == [old, new]
    assert gateway.http(f"/subjects/{topic}-key/versions").json() == [1]


def test_keys_stay_in_their_partitions_when_a_topic_leaves_avro(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    gateway, topic = start_gateway(db, format="avro", partitions=5), db.topic("t")
    db.insert("t", [(n, 0) for n in range(30)])
    records = gateway.read(topic, 30)
    places = {key["id"]: record.partition for (key, _), record in zip(decoded(gateway, records), records, strict=True)}

    gateway.source["format"] = "json"
    gateway.restart()
    db.execute("UPDATE t SET n = 1")

    updates = [record for record in gateway.read(topic, 60) if record.raw_key.startswith(b"{")]
    assert {record.key["id"]: record.partition for record in updates} == places


def test_names_that_avro_forbids_are_made_legal_and_logical_types_are_avros(db, start_gateway):
    db.execute("CREATE TABLE `2-t` (`1st id` INT PRIMARY KEY, größe DATE, t TIME(3), at DATETIME(3))")
    gateway = start_gateway(db, format={"type": "avro", "times": "connect"}, routes=[{"flatten": {}}])
    db.execute("INSERT INTO `2-t` VALUES (-1, '2020-01-02', '03:04:05', '1970-01-01 00:00:01')")

    ((key, value),) = decoded(gateway, gateway.read(db.topic("2-t"), 1))

    assert key == {"_1st_id": -1}
    assert value == key | {"größe": date(2020, 1, 2), "t": time(3, 4, 5), "at": EPOCH + timedelta(seconds=1)}
