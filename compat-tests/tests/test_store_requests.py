"""What a remote store is asked, since each request costs money. `scripts/bench requests` has the rates."""

import time

import pytest
from confluent_kafka import Producer

from harness import lsn_number, wait_until
from harness.store_proxy import StoreProxy

SOURCES = 8


@pytest.fixture
def store(bucket, cleanup):
    return cleanup.enter_context(StoreProxy(bucket.server.port))


def asked(store, method, part):
    return sum(each.method == method and part in each.path for each in store.exchanges)


def test_quiet_sources_share_their_renewals_and_put_nothing_for_writes_to_other_databases(
    mysql, postgres, create_database, bucket, store, start_gateway
):
    *quiet, busy, pg_busy = map(create_database, [mysql, postgres] * (SOURCES // 2 + 1))
    for db in (*quiet, busy, pg_busy):
        db.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    sources = {f"s{number}": {"url": db.url} for number, db in enumerate(quiet)}
    gateway = start_gateway({"sources": sources}, bucket, bucket.environment(store.port))

    def is_calm():
        store.exchanges.clear()
        wait_until(lambda: asked(store, "HEAD", "takeovers") >= 2, "two renewals")
        return not asked(store, "PUT", "")

    wait_until(is_calm, "the start's commits to end")
    store.exchanges.clear()
    number = 0
    while asked(store, "HEAD", "takeovers") < 3:
        for db in (busy, pg_busy):
            db.execute(f"INSERT INTO t VALUES ({(number := number + 1)})")
        gateway.catch_up(mysql, "s0")
    assert (asked(store, "PUT", ""), asked(store, "HEAD", "journals")) == (0, 0)
    assert gateway.status("s1")["journal"]["commit_age_seconds"] == 0


def test_postgres_is_told_the_position_when_it_shuts_down_or_holds_much_log(start_postgres, bucket, start_gateway):
    server = start_postgres()
    db, other = server.create_database(), server.create_database()
    gateway = start_gateway(db, bucket)
    began = lsn_number(server.lsn())
    other.execute("CREATE TABLE t (id int)")
    for number in range(10):
        other.root.execute(f"INSERT INTO t VALUES ({number}); SELECT pg_switch_wal()")
    slot = gateway.status()["slot"]
    wait_until(lambda: lsn_number(server.slots()[slot]["confirmed_flush_lsn"]) > began + (64 << 20), "a commit", 40)

    other.execute("INSERT INTO t VALUES (0)")
    gateway.catch_up(server)
    server.process.signal(2)
    assert server.process.wait(40) == 0


def test_a_producer_that_waits_for_each_record_gets_no_more_commits_than_the_least_interval_allows(
    bucket, store, make_gateway
):
    storage = {"commit_min_interval": "300ms"}
    gateway = make_gateway({"sources": {}, "storage": storage}, bucket, bucket.environment(store.port)).start()
    producer = Producer({"bootstrap.servers": gateway.broker, "linger.ms": 0})
    producer.produce("events", b"first")
    assert producer.flush(60) == 0
    store.exchanges.clear()
    began = time.monotonic()
    for _ in range(6):
        producer.produce("events", b"next")
        assert producer.flush(60) == 0
    assert asked(store, "PUT", "produced") <= 1 + (time.monotonic() - began) / 0.3
    assert len(gateway.read("events", 7)) == 7
