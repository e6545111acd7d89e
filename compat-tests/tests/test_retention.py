"""Records go neither early nor late. A test here may say how long they stayed at least, which no load can falsify."""

import itertools
import os
import shutil
import time

import pytest
from confluent_kafka import TopicPartition

from administering import admin_of
from applying import apply, changed
from harness import SteadyWrites, wait_until
from harness.tiers import QUICK, verify, wait_for_parquet
from harness.tools import CHECKOUT
from kafka_requests import EARLIEST, list_offset
from producing import create, produce, result, stored
from viewing import fill

DAY = 86_400
AGE = 2


@pytest.fixture
def broker(make_gateway):
    return make_gateway({"storage": {"parquet_after": "100ms"}, "sources": {}}).start()


def start_of(gateway, topic, partition=0):
    return list_offset(gateway, topic, EARLIEST, partition).offset


def wait_for_start(gateway, topic, offset, partition=0):
    """Returns a time after the start reached the offset."""
    wait_until(lambda: start_of(gateway, topic, partition) >= offset, f"{topic} to start at {offset}")
    return time.monotonic()


def offsets_in_parquet(gateway, topic):
    return [offset for (offset,) in stored(gateway, topic, '"offset"')]


def outlast(seconds):
    """Lets an age pass while no gateway can show that it has."""
    until = time.monotonic() + seconds
    wait_until(lambda: time.monotonic() > until, "the age to pass")


@pytest.mark.parametrize("days", [-8, 400], ids=["backlog", "future"])
def test_a_captured_change_stays_for_max_age_whatever_its_commit_time(maria_db, start_gateway, days):
    maria_db.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    gateway = start_gateway(maria_db, storage=QUICK, retention={"max_age": f"{AGE}s"})
    written_at = time.monotonic()
    maria_db.execute(f"SET TIMESTAMP = {int(time.time()) + days * DAY}; INSERT INTO t VALUES (1), (2)")
    assert wait_for_start(gateway, maria_db.topic("t"), 2) - written_at >= AGE


def test_a_produced_record_ages_from_its_arrival_or_from_a_later_timestamp_that_kafka_would_take(broker):
    ahead = {"kept": 400 * DAY, "old": -8 * DAY, "wrong": 400 * DAY, "soon": 2}
    admin = admin_of(broker)
    for topic in ahead:
        leeway = {"message.timestamp.after.max.ms": str(500 * DAY * 1000)} if topic == "kept" else {}
        result(create(admin, topic, 1, {"retention.ms": str(AGE * 1000), **leeway}))
    written_at, now = time.monotonic(), time.time()
    for topic, seconds in ahead.items():
        assert produce(broker, topic, [{"value": b"1", "timestamp": int((now + seconds) * 1000)}]) == [0]

    assert wait_for_start(broker, "old", 1) - written_at >= AGE
    assert wait_for_start(broker, "soon", 1) - written_at >= AGE + 1.99
    wait_for_start(broker, "wrong", 1)
    assert start_of(broker, "kept") == 0


@pytest.mark.parametrize("compact", [False, True], ids=["plain", "compacted"])
def test_records_expire_and_leave_the_bucket_while_writes_go_on(db, start_gateway, compact):
    writes = SteadyWrites(db, pause_seconds=0.05)
    gateway = start_gateway(db, storage=QUICK, retention={"max_age": f"{AGE}s", "compact": compact})
    with writes:
        for _ in range(2):
            wait_until(lambda: writes.changes, "a change")
            written_at, count = time.monotonic(), len(writes.changes)
            # The last transaction may have been committed before it was counted, but not the one after it.
            later = wait_until(lambda count=count: len(writes.changes) > count and len(writes.changes), "a change")
            assert wait_for_start(gateway, writes.topic, later + 1) - written_at >= AGE
            wait_until(
                lambda later=later: min(offsets_in_parquet(gateway, writes.topic), default=0) > later, "deletion"
            )
    assert verify(gateway)["problems"] == []


@pytest.mark.parametrize("halt", ["stop", "kill"])
def test_records_and_tombstones_do_not_age_while_the_gateway_is_down(broker, halt):
    admin, age = admin_of(broker), 3
    result(create(admin, "events", 1, {"retention.ms": str(age * 1000)}))
    result(create(admin, "state", 1, {"cleanup.policy": "compact", "delete.retention.ms": str(age * 1000)}))
    written_at = time.monotonic()
    produce(broker, "state", [{"key": b"1", "value": b"1"}, {"key": b"1"}])
    produce(broker, "events", [{"value": b"1"}])
    wait_until(lambda: [record.offset for record in broker.read("state")] != [0, 1], "compaction")
    getattr(broker, halt)()
    outlast(age)
    broker.start()
    # Looked at together, so that neither is found gone only after the wait for the other.
    are_gone = [lambda: start_of(broker, "events") == 1, lambda: not broker.read("state")]
    wait_until(lambda: any(is_gone() for is_gone in are_gone), "one to go")
    assert time.monotonic() - written_at >= 2 * age
    wait_until(lambda: all(is_gone() for is_gone in are_gone), "both to go")


def test_a_limit_on_size_that_is_set_later_also_drops_part_of_a_large_file(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, c TEXT)")
    gateway, topic = start_gateway(db, storage=QUICK | {"commit_interval": "1s"}), db.topic("t")
    fill(db, "t", 0, 3000, "HEX(RANDOM_BYTES(400))")
    gateway.read(topic, 3000)
    wait_for_parquet(gateway, 3000)
    apply(gateway, changed(gateway, retention={"max_bytes": "400KiB"}), "--yes")

    def size():
        return gateway.http(f"/v1/topics/{topic}").json()["stored_bytes"]

    wait_until(lambda: size() < 600 << 10, lambda: f"a smaller size than {size()}")
    assert size() >= 400 << 10
    assert [record.offset for record in gateway.read(topic)] == list(range(start_of(gateway, topic), 3000))


def test_compaction_with_a_lag_goes_on_under_steady_writes_and_spares_young_records(broker):
    settings = {"cleanup.policy": "compact", "min.compaction.lag.ms": str(AGE * 1000)}
    admin = admin_of(broker)
    result(create(admin, "state", 1, settings))
    written_at, times = time.monotonic(), itertools.cycle([1, int((time.time() + 400 * DAY) * 1000)])

    def first_is_compacted():
        produce(broker, "state", [{"key": b"1", "value": b"1", "timestamp": next(times)}])
        return min(offsets_in_parquet(broker, "state"), default=0) > 0

    wait_until(first_is_compacted, "compaction")
    assert time.monotonic() - written_at >= AGE


def test_deleted_records_leave_the_file_that_they_share_with_others(broker):
    produce(broker, "events", [{"value": b"1"}] * 10, {"linger.ms": 500})
    admin = admin_of(broker)
    result(admin.delete_records([TopicPartition("events", 0, 4)]))
    wait_until(lambda: offsets_in_parquet(broker, "events") == list(range(4, 10)), "the rows to go")
    assert verify(broker)["problems"] == []


def test_records_of_format_1_are_as_old_as_their_files(mysql, start_proxy, make_gateway):
    database = start_proxy(mysql.port)
    database.cut()
    source = {"url": mysql.url("app", port=database.port), "retention": {"max_age": "1h"}}
    gateway = make_gateway({"storage": {"parquet_after": "365d"}, "sources": {"shop": source}})
    shutil.copytree(CHECKOUT / "compat-tests/fixtures/format-1/bucket", gateway.storage, copy_function=shutil.copy)
    os.utime(min(gateway.storage.glob("topics/shop.app.orders/partition=0/*")), (DAY, DAY))

    wait_for_start(gateway.start(), "shop.app.orders", 5)
    wait_until(lambda: verify(gateway)["parquet_files"] == 4, "the file to go")
    starts = [start_of(gateway.restart(), "shop.app.orders", partition) for partition in (0, 1)]
    assert (starts, start_of(gateway, "shop.app.customers")) == ([5, 0], 0)
