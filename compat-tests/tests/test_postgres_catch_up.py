"""A backlog that is read through SQL, in steps, against the same one streamed."""

import pytest

from harness import lsn_number, wait_until
from harness.postgres import CDC_USER

STEPS = {"catch_up_bytes": "1MiB"}
ROUNDS, ROWS = 12, 500
# Each round has its inserts, 100 updates, 50 deletes with their tombstones and a row with the new column.
RECORDS = ROUNDS * (ROWS + 100 + 2 * 50 + 1)


def write_backlog(db):
    # The first transaction names where its slot was created, which differs between two gateways.
    db.execute("INSERT INTO opening VALUES (1)")
    for number in range(ROUNDS):
        first = number * 1000
        db.execute(
            f"INSERT INTO t SELECT n, repeat('é', 300), now() FROM generate_series({first}, {first + ROWS - 1}) n"
        )
        db.execute(f"BEGIN; UPDATE t SET pad = 'rolled back' WHERE id = {first}; ROLLBACK")
        db.execute(f"UPDATE t SET pad = 'changed' WHERE id BETWEEN {first} AND {first + 99}")
        db.execute(f"DELETE FROM t WHERE id BETWEEN {first + 100} AND {first + 149}")
        db.execute(f"SELECT pg_logical_emit_message({number % 2 == 0}, 'round', '{number}')")
        db.execute(f"ALTER TABLE t ADD c{number} int; INSERT INTO t (id, c{number}) VALUES ({first + 999}, 7)")


@pytest.fixture
def stopped(pg_db, start_gateway):
    """Starts a gateway with the given keys of `slot`, and stops it before the backlog is written."""
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, pad text, at timestamptz); CREATE TABLE opening (id int)")

    def make(name, **slot):
        slot |= {"name": f"{pg_db.name}_{name}"}
        gateway = start_gateway(pg_db, storage={"commit_interval": "50ms"}, slot=slot)
        gateway.stop()
        return gateway

    return make


def everything(gateway, topic, count):
    records = gateway.read(topic, count)
    return [(record.offset, record.key, record.value and without_capture_time(record.value)) for record in records]


def without_capture_time(value):
    return {key: part for key, part in value.items() if not key.startswith("ts_")}


def test_steps_give_the_records_that_streaming_does_through_a_kill_and_then_the_source_streams(pg_db, stopped):
    stepping, streaming = stopped("steps", **STEPS), stopped("stream", catch_up_bytes=0)
    write_backlog(pg_db)
    topic = pg_db.topic("t")
    path = f"/v1/topics/{topic}/partitions/0/offsets/{RECORDS // 3}"
    stepping.start()
    wait_until(lambda: stepping.http(path).status == 200, "a third of the backlog")
    stepping.kill()
    stepping.start(), streaming.start()

    for name, count in [(topic, RECORDS), ("shop.message", ROUNDS)]:
        records = everything(stepping, name, count)
        assert len(records) == count and records == everything(streaming, name, count)
    assert stepping.log.count("catching up to") >= 3 and "catching up" not in streaming.log
    assert stepping.status()["jumps"] == 0

    pg_db.execute("INSERT INTO t (id) VALUES (-1)")
    end = lsn_number(pg_db.server.lsn())
    assert stepping.read(topic, RECORDS + 1)[-1].key == {"id": -1}
    slot = f"{pg_db.name}_steps"
    wait_until(lambda: lsn_number(str(pg_db.server.slots()[slot]["confirmed_flush_lsn"])) >= end, "the slot to move")


def test_a_backlog_is_streamed_when_the_server_refuses_a_step(pg_db, stopped):
    gateway = stopped("steps", **STEPS)
    write_backlog(pg_db)
    for setting in ("work_mem = '64kB'", "temp_file_limit = '64kB'"):
        pg_db.server.root.execute(f"ALTER ROLE {CDC_USER} IN DATABASE {pg_db.name} SET {setting}")
    records = gateway.start().read(pg_db.topic("t"), RECORDS)

    assert len(records) == len({(record.key["id"], record.op) for record in records}) == RECORDS
    assert gateway.log.count("a step of catching up failed") == 1 and gateway.status()["state"] == "streaming"


def test_a_source_that_falls_behind_while_it_streams_catches_up_in_steps(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, pad text)")
    gateway = start_gateway(pg_db, slot=STEPS)
    rows = 0

    def has_stepped():
        nonlocal rows
        pg_db.execute(
            f"DO $$ BEGIN FOR batch IN 0..9 LOOP INSERT INTO t SELECT {rows} + batch * 1000 + n, repeat('x', 1000) "
            "FROM generate_series(0, 999) n; COMMIT; END LOOP; END $$"
        )
        rows += 10_000
        return "catching up to" in gateway.log

    wait_until(has_stepped, "a step")
    assert [record.key["id"] for record in gateway.read(pg_db.topic("t"), rows)] == list(range(rows))
