"""`logweir diff`. The old topics are those of a second logweir, as they are or with a fault put in."""

import json
from dataclasses import replace

import pytest
from confluent_kafka import TopicPartition

import producing
from administering import admin_of
from harness import free_port, wait_until
from harness.writes import SteadyWrites
from switching import MockKafka, at_least, diff, write

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, price DECIMAL(5,2), n INT)"
CHANGES = """INSERT INTO t VALUES (2, 2.5, 0), (3, 3.5, 0), (4, NULL, 0); UPDATE t SET n = 1;
    DELETE FROM t WHERE id = 2; UPDATE t SET id = 9 WHERE id = 3"""


def findings(result):
    """Each difference's line, without its topic."""
    return [line.partition(": ")[2] for line in result.stdout.splitlines() if line.startswith("shop.") and ": " in line]


def both(start_gateway, db, changes, old, new):
    gateways = start_gateway(db, **old), start_gateway(db, **new)
    db.execute(changes)
    for gateway in gateways:
        gateway.settle(db.server)
    return gateways


def edited(record, edit):
    value = json.loads(record.raw_value)
    edit(value)
    return replace(record, raw_value=json.dumps(value).encode())


def test_each_kind_of_fault_is_named_and_repeats_and_volatile_fields_are_not(db, start_gateway, subtests):
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 1.5, 0)")
    new, topic = start_gateway(db), db.topic("t")
    db.execute(CHANGES)
    true = new.read(topic, 13)
    read, first, second, *rest = true

    def restamped(record):
        return record if record.is_tombstone else edited(record, lambda value: value.update(ts_ms=1))

    other_price = edited(second, lambda value: value["after"].update(price="9.99"))
    cases = {
        "repeats": ([*map(restamped, true[:6] + true[2:])], []),
        "lost there": ([read, first, *rest], ["records only in logweir: 1"]),
        "lost here": (
            [*true, edited(first, lambda value: value["source"].update(pos=10**9))],
            ["records only on the old broker: 1"],
        ),
        "value": ([read, first, other_price, *rest], ["after.price differs: 1"]),
        "key": ([read, first, replace(second, raw_key=b'{"id":"3"}'), *rest], ["key differs: 1"]),
        "order": ([read, second, first, *rest], ["records in another order: 1"]),
        "header": ([read, first, replace(second, headers=(("x", b"1"),)), *rest], ["header x differs: 1"]),
        "no tombstone": ([it for it in true if not it.is_tombstone], ["records only in logweir: 2"]),
        "odd name": ([read, first, edited(second, lambda it: it.update({"a\0b": 1})), *rest], ["a\\0b differs: 1"]),
        "partition": ([read, first, replace(second, partition=1), *rest], ["records in another partition: 1"]),
        "snapshot": ([edited(read, lambda value: value["after"].update(n=7)), *true[1:]], ["after.n differs: 1"]),
        "ghost": ([replace(read, raw_key=b'{"id":77}'), *true], ["rows only on the old broker: 1"]),
    }
    for name, (records, expected) in cases.items():
        with subtests.test(name):
            old = start_gateway({"sources": {}, "produced_topics": {"partitions": 2 if name == "partition" else 1}})
            write(old.broker, records)
            result = diff(new, old.broker)
            assert [line for line in findings(result) if "partitions on" not in line] == expected, result
            assert result.returncode == (1 if expected else 0)
            assert name != "value" or ('offset 2: "9.99"' in result.stdout and 'offset 2: "3.50"' in result.stdout)
            old.kill()


@pytest.mark.parametrize("database", ["db", "pg_db"])
@pytest.mark.parametrize("keys", [{}, {"format": "avro"}, {"routes": [{"flatten": {"fields": ["op", "ts_ms"]}}]}])
def test_two_that_began_at_other_times_are_equal_under_writes(database, keys, request, start_gateway):
    db = request.getfixturevalue(database)
    old_keys = keys | {"partitions": 1 if "format" in keys else 3}
    with SteadyWrites(db, rows=300) as writes:
        old = start_gateway(db, **old_keys)
        at_least(old, writes.topic, 500)
        new = start_gateway(db, **old_keys)
        at_least(new, writes.topic, len(writes.changes) + 500)
        result = diff(new, old.broker, "--old-registry", f"http://{old.admin}", wait="2s")

    assert (result.returncode, findings(result)) == (0, []), result
    assert int(result.stdout.splitlines()[1].split()[4]) > 100


@pytest.mark.parametrize(
    ("format_", "place"),
    [
        ("connect-json", "prefix"),
        ("avro", "prefix"),
        ("protobuf", "prefix"),
        ("protobuf", "header"),
        ("json-schema", "header"),
    ],
)
def test_a_columns_value_and_schema_are_named(db, start_gateway, format_, place):
    db.execute(TABLE)
    old, new = both(
        start_gateway,
        db,
        CHANGES,
        *({"format": {"type": format_, "schema_id": place, "decimals": it}} for it in ("double", "string")),
    )

    result = diff(new, old.broker, db.topic("t"), "--old-registry", f"http://{old.admin}")

    assert result.returncode == 1
    assert {"after.price differs: 5", "before.price differs: 4"} <= set(findings(result)), result.stdout
    assert any(line.startswith("the value's schema differs at before.price") for line in findings(result))


def test_an_outbox_is_compared_from_where_both_have_it(db, start_gateway):
    db.execute("CREATE TABLE box (id INT PRIMARY KEY, aggregatetype TEXT, aggregateid TEXT, payload TEXT)")
    routes = [{"outbox": {}}]

    def emit(id_):
        db.execute("INSERT INTO box VALUES (%s, 'order', %s, '{}'); DELETE FROM box", id_, f"key-{id_}")

    old = start_gateway(db, routes=routes)
    emit(1)
    new = start_gateway(db, routes=routes)
    emit(2)
    old.read("outbox.event.order", 2)
    new.read("outbox.event.order", 1)
    assert diff(new, old.broker).returncode == 0
    assert "the gateway itself" in diff(new, new.broker).stderr

    new.cli("source", "pause", "shop")
    emit(3)
    old.read("outbox.event.order", 3)
    assert "records only on the old broker: 1" in diff(new, old.broker).stdout


def test_what_the_old_broker_has_compacted_or_trimmed_is_no_difference(db, start_gateway):
    db.execute(TABLE)
    old = start_gateway(db, storage={"parquet_after": "200ms"}, retention={"compact": True})
    new, topic = start_gateway(db), db.topic("t")
    db.execute(CHANGES)
    every = new.read(topic, 11)
    wait_until(lambda: [it.offset for it in old.read(topic)][:1] > [2], "compaction")
    trimmed = start_gateway({"sources": {}})
    write(trimmed.broker, every)
    admin = admin_of(trimmed)
    producing.result(admin.delete_records([TopicPartition(topic, 0, 4)]))

    for broker in (old.broker, trimmed.broker):
        verdict = diff(new, broker)
        assert (verdict.returncode, findings(verdict)) == (0, []), verdict


def test_cascades_are_a_documented_difference(db, start_gateway):
    db.execute(
        f"{TABLE}; CREATE TABLE child (id INT PRIMARY KEY, t INT, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE)"
    )
    changes = "INSERT INTO t (id) VALUES (1); INSERT INTO child VALUES (1, 1), (2, 1); DELETE FROM t"
    old, new = both(start_gateway, db, changes, {"exact_tables": False}, {})

    result = diff(new, old.broker)

    assert (result.returncode, findings(result)) == (
        0,
        ["records only in logweir: 4 (documented: the rows of a cascade)"],
    )


def test_rows_that_a_cascade_left_in_the_old_topic_are_documented_once_an_audit_vouches(db, start_gateway):
    db.execute(
        f"{TABLE}; CREATE TABLE child (id INT PRIMARY KEY, t INT, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE)"
    )
    old = start_gateway(db, exact_tables=False)
    db.execute(
        "INSERT INTO t (id) VALUES (1), (2); INSERT INTO child VALUES (1, 1), (2, 2); DELETE FROM t WHERE id = 1"
    )
    old.catch_up(db.server)
    new = start_gateway(db)

    assert findings(diff(new, old.broker)) == ["rows only on the old broker: 1"]
    new.cli("audit", "shop")
    assert diff(new, old.broker).returncode == 0


@pytest.mark.parametrize(
    ("keys", "last", "expected"),
    [
        ({"retention": {"compact": True}}, "DELETE FROM t", "records only on the old broker: 2"),
        ({"routes": [{"flatten": {}}]}, "UPDATE t SET n = 0", "n differs: 1"),
    ],
)
def test_a_missing_last_change_is_found_where_earlier_ones_are_forgiven(db, start_gateway, keys, last, expected):
    db.execute(TABLE)
    old, new = both(start_gateway, db, "INSERT INTO t VALUES (1, 1, 0); UPDATE t SET n = 1", keys, keys)
    new.cli("source", "pause", "shop")
    db.execute(last)
    old.catch_up(db.server)

    assert findings(diff(new, old.broker)) == [expected]


def test_filled_values_are_a_documented_difference(pg_db, start_gateway):
    pg_db.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, body TEXT); ALTER TABLE t ALTER body SET STORAGE EXTERNAL"
    )
    changes = "INSERT INTO t VALUES (1, 0, repeat('x', 9000)); UPDATE t SET n = 1"
    old, new = both(start_gateway, pg_db, changes, {"exact_tables": False}, {})

    result = diff(new, old.broker)

    assert (result.returncode, findings(result)) == (
        0,
        ["after.body differs: 1 (documented: a large value is filled in)"],
    )


def test_a_table_that_only_the_connector_captures_is_a_difference(db, start_gateway):
    db.execute(f"{TABLE}; CREATE TABLE u LIKE t")
    old, new = both(
        start_gateway, db, f"{CHANGES}; INSERT INTO u SELECT * FROM t", {}, {"tables": {"exclude": r".*\.u"}}
    )

    result = diff(new, old.broker)

    assert (result.returncode, findings(result)) == (
        1,
        ["logweir has no such topic", "records only on the old broker: 2"],
    )


def test_librdkafkas_broker_is_read_too(db, start_gateway):
    db.execute(TABLE)
    new, old = start_gateway(db, partitions=4), MockKafka()
    db.execute(CHANGES)
    write(old.broker, new.read(db.topic("t"), 11))

    result = diff(new, old.broker)

    assert (result.returncode, "equal" in result.stdout) == (0, True), result


def test_an_old_broker_that_cannot_be_used_is_named_and_a_login_is_not(db, start_gateway, make_gateway):
    db.execute(f"{TABLE}; INSERT INTO t (id) VALUES (1)")
    new, old, nobody = start_gateway(db), make_gateway(db).secure().start(), f"127.0.0.1:{free_port()}"
    old.wait_for_state("streaming")
    login = ("--old-user", old.sasl_ssl.user, "--old-tls-ca", old.sasl_ssl.authority.certificate)

    new.env["LOGWEIR_OLD_PASSWORD"] = "a-wrong-password"
    for broker, flags, cause in [(nobody, (), "does not answer"), (old.sasl_ssl.broker, login, "refuses the login")]:
        result = diff(new, broker, *flags)
        assert (result.returncode, f"the old broker {broker}" in result.stderr, cause in result.stderr) == (
            2,
            True,
            True,
        )
        assert "a-wrong-password" not in result.stderr
    new.env["LOGWEIR_OLD_PASSWORD"] = old.sasl_ssl.password
    assert diff(new, old.sasl_ssl.broker, *login).returncode == 0
