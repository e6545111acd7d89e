"""An offset names one change for good, however and whenever the gateway stops."""

import random
import signal
import time

import pytest

from harness import SteadyWrites, by_key, change_of, fold

KILLS = 20


def identities(records):
    """All that a replay must keep: everything but the time of capture."""

    def identity(record):
        value = record.value and {name: field for name, field in record.value.items() if not name.startswith("ts_")}
        return record.partition, record.offset, record.timestamp_ms, record.raw_key, record.headers, value

    return sorted(map(identity, records), key=lambda fields: fields[:2])


def assert_each_change_once_in_order(records, changes):
    partition_of = {record.key["id"]: record.partition for record in records}
    assert len(records) == len(changes)
    for partition in set(partition_of.values()):
        served = [record for record in records if record.partition == partition]
        assert [change_of(record) for record in served] == [c for c in changes if partition_of.get(c[0]) == partition]
        assert [record.offset for record in served] == list(range(len(served)))


def test_twenty_kills_under_writes_give_each_change_once_and_the_same_offsets_on_replay(any_db, start_gateway):
    moments = random.Random(any_db.server.flavor)
    writes = SteadyWrites(any_db, pause_seconds=0.02)
    # Short, so that kills fall before, during and after commits.
    gateway = start_gateway(any_db, partitions=3, storage={"commit_interval": "150ms"})
    with gateway.reader(writes.topic) as reader:
        with writes:
            for kill in range(KILLS):
                # Most kills follow new records. The others fall in start-up or in the replay.
                if kill % 4 != 3:
                    reader.to_count(len(writes.changes) + 1)
                time.sleep(moments.uniform(0, 0.25))
                gateway.kill()
                gateway.spawn()
        reader.to_count(len(writes.changes))
        seen = reader.to_end()

    assert_each_change_once_in_order(seen, writes.changes)
    assert identities(gateway.read(writes.topic, len(seen))) == identities(seen)
    assert gateway.status()["jumps"] == 0


def test_changes_served_but_never_committed_come_back_at_the_same_offsets(db, start_gateway):
    writes = SteadyWrites(db)
    gateway = start_gateway(db, partitions=2, storage={"commit_interval": "1h"})
    for _ in range(30):
        writes.commit_one()
    served = gateway.read(writes.topic, len(writes.changes))
    gateway.kill()

    assert identities(gateway.start().read(writes.topic, len(served))) == identities(served)


def test_snapshot_under_concurrent_writes_joins_the_stream_with_no_gap_and_no_duplicate(any_db, make_gateway):
    writes = SteadyWrites(any_db, rows=10_000, pause_seconds=0.001)
    gateway = make_gateway(any_db, snapshots={"chunk_rows": 200})
    with writes:
        gateway.start().wait_for_state("streaming")
    writes.commit_one()
    records = gateway.read_until(writes.topic, lambda read: read and change_of(read[-1]) == writes.changes[-1])

    snapshot = [record for record in records if record.op == "r"]
    streamed = [change_of(record) for record in records[len(snapshot) :]]
    joined_at = len(writes.changes) - len(streamed)
    assert streamed == writes.changes[joined_at:]
    versions = dict.fromkeys(range(10_000), 0)
    for id_, _, version in writes.changes[:joined_at]:
        versions[id_] = version
    rows_then = sorted((id_, "r", version) for id_, version in versions.items() if version is not None)
    assert sorted(map(change_of, snapshot)) == rows_then
    assert fold(records) == by_key(any_db.query(f"SELECT * FROM {writes.table}"))


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_signal_under_writes_commits_all_that_was_served(db, start_gateway, start_proxy, stop_signal):
    proxy = start_proxy(db.server.port)
    writes = SteadyWrites(db)
    gateway = start_gateway(db, url=db.server.url(db.name, port=proxy.port), storage={"commit_interval": "1h"})
    with writes, gateway.reader(writes.topic) as reader:
        served = reader.to_count(50)
        gateway.process.signal(stop_signal)
        assert gateway.process.wait() == 0

    # Only after a clean stop can the topic's end be stated without the database.
    proxy.cut()
    assert gateway.start().read(writes.topic)[: len(served)] == served
    proxy.restore()
    assert_each_change_once_in_order(gateway.read(writes.topic, len(writes.changes)), writes.changes)


def test_change_of_settings_after_a_clean_stop_repeats_nothing(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    gateway = start_gateway(db, storage={"commit_interval": "1h"})
    db.execute("INSERT INTO t VALUES (1), (2); DELETE FROM t WHERE id = 1")
    gateway.read(db.topic("t"), 4)
    gateway.source["tombstones"] = False
    gateway.restart()
    db.execute("DELETE FROM t; INSERT INTO t VALUES (3)")

    records = gateway.read(db.topic("t"), 6)
    assert [(record.offset, record.op) for record in records] == list(enumerate(["c", "c", "d", None, "d", "c"]))
    assert gateway.status()["jumps"] == 0


def test_change_of_settings_after_a_kill_jumps_and_gives_no_offset_a_second_meaning(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    gateway = start_gateway(db, storage={"commit_interval": "1h"})
    db.execute("INSERT INTO t VALUES (1); DELETE FROM t; INSERT INTO t VALUES (2)")
    with gateway.reader(db.topic("t")) as reader:
        reader.to_count(4)
        gateway.kill()
        gateway.source["tombstones"] = False
        gateway.start()
        db.execute("INSERT INTO t VALUES (3)")
        records = reader.until(lambda read: read[-1].after == {"id": 3})

    after_jump = [(record.offset - 10_000, record.op, record.key["id"]) for record in records[4:]]
    assert after_jump == [(0, "c", 1), (1, "d", 1), (2, "c", 2), (3, "c", 3)]
    assert gateway.status()["jumps"] == 1


def test_sigterm_does_not_wait_for_a_database_that_has_gone_silent(db, start_gateway, start_proxy):
    proxy = start_proxy(db.server.port)
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    gateway = start_gateway(db, url=db.server.url(db.name, port=proxy.port))
    proxy.stall()
    gateway.stop()

    assert [record.after for record in gateway.start().read(db.topic("t"))] == [{"id": 1}]
    gateway.stop()
