"""A fault of the network or the store that passes by itself needs no operator."""

import socket

import pytest

from harness import wait_until
from harness.store_proxy import StoreProxy


@pytest.fixture
def store(bucket, cleanup):
    return cleanup.enter_context(StoreProxy(bucket.server.port))


def test_a_binlog_event_that_is_damaged_on_its_way_is_read_again(db, start_proxy, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, word TEXT)")
    proxy = start_proxy(db.server.port)
    gateway = start_gateway(db, url=db.server.url(db.name, port=proxy.port), tls={"mode": "disabled"})
    for number in (1, 2):
        proxy.damage = b"sound", b"round"
        db.execute(f"INSERT INTO t VALUES ({number}, 'sound')")
        assert [record.after["word"] for record in gateway.read(db.topic("t"), number)] == ["sound"] * number
        assert proxy.damage is None
    assert (gateway.status()["state"], gateway.status()["jumps"]) == ("streaming", 0)


def test_a_put_that_is_never_answered_is_sent_again_before_commits_count_as_stalled(db, bucket, store, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    gateway = start_gateway(db, bucket, bucket.environment(store.port))
    store.puts_to_ignore = 1
    gateway.cli("snapshot", "shop", "t")
    assert len(gateway.read(db.topic("t"), 2)) == 2
    assert (store.puts_to_ignore, "stalled" in gateway.log) == (0, False)


def test_changes_are_served_while_no_put_is_answered(db, bucket, store, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    gateway = start_gateway(db, bucket, bucket.environment(store.port))
    store.puts_to_ignore = 1000
    db.execute("INSERT INTO t VALUES (1)")
    wait_until(lambda: gateway.status()["journal"]["commit_age_seconds"] > 7, "longer than the lease")
    db.execute("INSERT INTO t VALUES (2)")
    assert len(gateway.read(db.topic("t"), 2)) == 2
    assert gateway.status()["journal"]["commit_age_seconds"] < 25
    store.puts_to_ignore = 0


@pytest.mark.parametrize("fault", ["busy", "conflicting"])
def test_a_start_waits_while_the_store_is_busy(db, bucket, store, make_gateway, fault):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    store.fault = fault
    gateway = make_gateway(db, bucket, bucket.environment(store.port)).spawn()
    gateway.wait_for_log("the store is busy")
    refused = len(store.exchanges)
    wait_until(lambda: len(store.exchanges) > refused + 3, "further attempts")
    store.fault = "none"
    gateway.wait_until_ready()
    assert len(gateway.read(db.topic("t"), 1)) == 1


def test_a_postgres_source_blames_the_store_and_not_its_database(pg_db, bucket, store, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY)")
    gateway = start_gateway(pg_db, bucket, bucket.environment(store.port))
    store.fault = "down"
    pg_db.execute("INSERT INTO t VALUES (1)")
    assert gateway.wait_for_state("retrying")["error"]["cause"] == "the store takes no commits"
    store.fault = "none"
    assert len(gateway.read(pg_db.topic("t"), 1)) == 1
    assert "the database failed" not in gateway.log


def test_idle_clients_leave_files_for_commits_and_for_the_admin_port(db, make_gateway, cleanup):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    gateway = make_gateway(db)
    gateway.launcher = ["prlimit", "--nofile=256"]
    gateway.start().wait_for_state()
    with gateway.reader(db.topic("t")) as reader:
        reader.to_count(1)
        for _ in range(300):
            cleanup.enter_context(socket.create_connection(("127.0.0.1", gateway.port)))
        gateway.wait_for_log("refused a connection")
        gateway.cli("snapshot", "shop", "t")
        assert len(reader.to_count(2)) == 2
    assert "Too many open files" not in gateway.log
