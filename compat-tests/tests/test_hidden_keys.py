"""A column that a rule hides is hidden in the key too, and no topic's keys change unnoticed."""

import hashlib
import re

import pytest

from applying import apply, changed
from capturing import Gate, await_failure, interventions, run_printed
from debezium.connector import imported
from harness import fold, wait_until
from harness.tiers import QUICK
from hiding import SECRET, all_served, all_stored, pattern

TABLES = ["excluded", "masked", "hashed", "numbered", "cut"]


def is_token(text):
    return bool(re.fullmatch("[0-9a-f]{32}", text))


@pytest.mark.parametrize("kind", ["db", "pg_db"])
def test_a_hidden_key_column_is_in_no_key_or_header_and_rows_stay_distinct(request, kind, start_gateway):
    db = request.getfixturevalue(kind)
    for table in TABLES:
        column, values = ("INT", [987650, 987651]) if table == "numbered" else ("VARCHAR(9)", [f"a{SECRET}1", "b"])
        db.execute(f"CREATE TABLE {table} (ssn {column}, part INT, n INT, PRIMARY KEY (ssn, part))")
        db.insert(table, [(values[0], 1, 0), (values[0], 2, 0), (values[1], 1, 0)])
    columns = {
        "exclude": [pattern(db, "excluded.ssn")],
        "mask": [{"columns": [pattern(db, "masked.ssn")], "length": 2}],
        "hash": [{"columns": [pattern(db, "(hashed|numbered).ssn")], "salt": "s"}],
        "truncate": [{"columns": [pattern(db, "cut.ssn")], "length": 1}],
    }
    gateway = start_gateway(db, storage=QUICK, columns=columns)
    first = {table: gateway.read(db.topic(table), 3) for table in TABLES}
    gateway.restart()
    for table in TABLES:
        moved = 987652 if table == "numbered" else f"a{SECRET}2"
        db.execute(f"UPDATE {table} SET n = 1; UPDATE {table} SET ssn = %s, n = 2 WHERE part = 2", moved)

    for table in TABLES:
        rows = fold(gateway.read(db.topic(table), 9))
        assert sorted(row["n"] for row in rows.values()) == [1, 1, 2], table
    keys = {table: [record.key["ssn"] for record in records] for table, records in first.items()}
    assert all(is_token(key) for table in ("excluded", "masked", "numbered") for key in keys[table])
    assert len(set(keys["masked"])) == 3, "a token must not tell which rows share the hidden value"
    whole = hashlib.sha256(f"sa{SECRET}1".encode()).hexdigest()
    assert (keys["hashed"][0], first["hashed"][0].after["ssn"]) == (whole, whole[:9])
    assert (keys["cut"][0][0], is_token(keys["cut"][0][1:]), keys["cut"][2]) == ("a", True, "b")
    everything = all_served(gateway) + all_stored(gateway)
    assert SECRET not in everything and not re.search(r"\b98765[012]\b", everything)


def test_tokens_differ_between_buckets_and_an_import_keeps_debeziums_keys(db, start_gateway):
    db.execute(f"CREATE TABLE t (ssn VARCHAR(9) PRIMARY KEY, n INT); INSERT INTO t VALUES ('{SECRET}', 1)")
    rule = pattern(db, "t.ssn")
    one, other = (start_gateway(db, columns={"exclude": [rule]}).read(db.topic("t"), 1)[0].key for _ in range(2))
    assert one != other

    config = imported(db, {"column.exclude.list": rule})
    assert config["sources"]["shop"]["columns"]["keys"] == "clear"
    (record,) = start_gateway(config).read(db.topic("t"), 1)
    assert (record.key, record.after) == ({"ssn": SECRET}, {"n": 1})


@pytest.mark.parametrize(("kind", "format_"), [("db", "connect-json"), ("pg_db", "json")])
def test_the_keys_of_a_topic_change_only_when_asked_and_its_repair_shows_nothing_hidden(
    request, kind, format_, start_gateway
):
    db = request.getfixturevalue(kind)
    db.execute(
        f"CREATE TABLE t (email VARCHAR(9) PRIMARY KEY, pw TEXT NOT NULL); INSERT INTO t VALUES ('a', '{SECRET}')"
    )
    gateway = start_gateway(db, format=format_)
    gateway.read(db.topic("t"), 1)
    rules = {"mask": [{"columns": [pattern(db, "t.email")], "length": 1}], "exclude": [pattern(db, "t.pw")]}
    refused = apply(gateway, changed(gateway, columns=rules), check=False)
    assert (refused.returncode, "`columns.keys: hidden`" in refused.stderr) == (1, True), refused.stderr

    planned = apply(gateway, changed(gateway, columns=rules | {"keys": "hidden"}))
    assert "--deletes" in planned.stdout
    run_printed(gateway, wait_until(lambda: interventions(gateway), "the notice"), "snapshot")
    records = gateway.read(db.topic("t"), 4)
    assert [record.op for record in records] == ["r", "r", "d", None]
    assert list(fold(records).values()) == [{"email": "*"}]
    assert SECRET not in repr([record.raw_value for record in records[1:]])


def test_a_start_that_cannot_ask_the_database_does_not_change_the_keys_either(db, start_proxy, start_gateway):
    db.execute("CREATE TABLE t (email VARCHAR(9) PRIMARY KEY); INSERT INTO t VALUES ('a')")
    link = start_proxy(db.server.port)
    gateway = start_gateway({"sources": {"shop": {"url": db.server.url(db.name, port=link.port)}}})
    gateway.read(db.topic("t"), 1)
    gateway.stop()
    link.cut()
    gateway.source["columns"] = {"exclude": [pattern(db, "t.email")]}
    db.execute("INSERT INTO t VALUES ('b')")
    gateway.start()
    link.restore()
    assert "`columns.keys: clear`" in await_failure(gateway)["remedy"]

    gateway.source["columns"]["keys"] = "clear"
    assert [record.key for record in gateway.restart().read(db.topic("t"), 2)] == [{"email": "a"}, {"email": "b"}]


def test_a_snapshot_goes_on_after_a_crash_from_a_key_that_is_not_in_the_bucket(db, make_gateway):
    db.execute("CREATE TABLE t (ssn VARCHAR(20) PRIMARY KEY, id INT)")
    db.insert("t", [(f"{SECRET}{n:04}", n) for n in range(300)])
    gate = Gate(db, 250)
    gateway = make_gateway(db, snapshots=gate.snapshots(hold="0s"), columns={"exclude": [pattern(db, "t.ssn")]}).start()
    gate.await_arrival()
    gateway.read(db.topic("t"), 100)
    gateway.kill()
    objects = [path.read_bytes() for path in gateway.storage.rglob("*") if path.is_file()]
    assert not any(SECRET.encode() in each for each in objects)
    gate.open()
    gateway.start().wait_for_state()
    assert [record.after["id"] for record in gateway.read(db.topic("t"), 300)] == list(range(300))
