"""The procedure of docs/guides/migrating-from-debezium.md, under writes, from real Debezium on a real Connect worker.

The old Kafka is a second logweir's produced topics.
"""

from collections import Counter

import pytest

from applying import apply
from harness import PostgresDatabase, wait_until
from harness.connect import DEBEZIUM, Worker
from harness.writes import SteadyWrites, change_of
from switching import commit, committed, connector, contents, diff, import_kafka, imported

PARTITIONS = 3
ROWS = 50


def settings_for(db, old):
    settings = connector(db) | {
        "topic.creation.default.partitions": PARTITIONS,
        "topic.creation.default.replication.factor": 1,
        "poll.interval.ms": 20,
        "post.processors": "reselect",
        "reselect.type": "io.debezium.processors.reselect.ReselectColumnsPostProcessor",
        "reselect.reselect.null.values": "false",
    }
    if isinstance(db, PostgresDatabase):
        return settings | {"slot.name": f"dbz_{db.name}"}
    return settings | {
        "schema.history.internal.kafka.bootstrap.servers": old.broker,
        "schema.history.internal.kafka.topic": "shop.history",
        "snapshot.locking.mode": "none",
        "converters": "boolean",
        "boolean.type": "io.debezium.connector.binlog.converters.TinyIntOneToBooleanConverter",
    }


def changes(records):
    return [change_of(record) for record in records if record.op != "r"]


def by_row(all_changes):
    return sorted(all_changes, key=lambda change: change[0])


@pytest.mark.parametrize("database", ["db", "pg_db"])
def test_the_switch_goes_forward_and_back_and_misses_no_change(database, request, start_gateway, make_gateway, cleanup):
    db = request.getfixturevalue(database)
    writes = SteadyWrites(db, rows=ROWS, pause_seconds=0.01)
    flag = "BOOLEAN" if database == "pg_db" else "TINYINT(1)"
    db.execute(f"CREATE TABLE items (id INT PRIMARY KEY, price DECIMAL(6,2), sold {flag}, note TEXT)")
    db.execute("INSERT INTO items VALUES (1, 2.50, TRUE, 'é'), (2, NULL, FALSE, NULL)")
    topic = writes.topic
    old = start_gateway({"sources": {}})
    worker = cleanup.enter_context(Worker(old.broker, DEBEZIUM)).start()
    settings = settings_for(db, old)
    worker.http("/connectors/shop/config", "PUT", settings).json()

    def await_all(gateway):
        """Up to the last change that is committed now."""
        wanted = set(writes.changes)

        def has_all(records):
            worker.expect_no_failure("shop")
            return len(records) >= ROWS and wanted <= set(changes(records))

        return gateway.read_until(topic, has_all)

    def await_more_writes():
        count = len(writes.changes)
        wait_until(lambda: len(writes.changes) > count + 100, "more writes")

    wait_until(
        lambda: worker.expect_no_failure("shop") or old.http(f"/v1/topics/{topic}").status == 200, "Debezium", 120
    )
    await_all(old)
    config = imported(settings)
    with writes:
        await_more_writes()
        rehearsal = start_gateway(config)
        db.execute("UPDATE items SET price = 3, sold = TRUE")
        await_more_writes()
        verdict = diff(rehearsal, old.broker, wait="3s")
        assert verdict.returncode == 0, verdict.stdout + verdict.stderr
        assert [line.split()[1] for line in verdict.stdout.splitlines() if line.startswith(f"{topic} ")] == ["equal"]
        rehearsal.stop()
        if database == "pg_db":
            rehearsal.cli("teardown", "--config", rehearsal.write_config())

        places = {partition: 5 + partition for partition in range(PARTITIONS)}
        commit(old.broker, "billing", topic, places)
        new = make_gateway(config)
        import_kafka(new, old.broker)
        await_more_writes()
        worker.stop_connector("shop")
        await_more_writes()
        history = old.read(topic)
        import_kafka(new, old.broker)
        new.config["sinks"] = {"back": {"from": [r"shop\..*"], "url": f"kafka://{old.broker}"}}
        new.start().wait_for_state("streaming")
        await_more_writes()

    records = await_all(new)
    assert set(history) <= set(records)
    assert by_row(changes(records)) == by_row(writes.changes)
    assert committed(new.broker, "billing", topic, PARTITIONS) == list(places.values())
    assert contents(await_all(old)) == contents(records)

    with writes:
        apply(new, new.config | {"sinks": {}}, "--yes")
        new.stop()
        await_more_writes()
        assert worker.http("/connectors/shop/resume", "PUT").status == 202
        await_more_writes()
    assert max(Counter(changes(await_all(old))).values()) == 2
    worker.stop_connector("shop")
