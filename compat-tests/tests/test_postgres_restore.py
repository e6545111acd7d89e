"""A data folder that is put back from a copy has the same system id and timeline, but not the same history."""

import pytest

from harness import by_key, fold, lsn_number
from harness.disk import DiskSnapshot
from slots import ids, stop_and_release, wait_for_confirmation


@pytest.fixture
def restorable(start_postgres, start_gateway, cleanup):
    """A database with one row, a gateway that has confirmed it, and a copy of the server's data folder."""
    server = start_postgres()
    db = server.create_database()
    db.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (0)")
    gateway = start_gateway(db)
    wait_for_confirmation(gateway, server)
    return db, gateway, cleanup.enter_context(DiskSnapshot(server))


def insert(db, numbers):
    for number in numbers:
        db.execute("INSERT INTO t VALUES (%s)", number)


def write_past(db, lsn):
    while lsn_number(db.server.lsn()) <= lsn_number(lsn):
        db.execute("CREATE TEMP TABLE filler AS SELECT 1; DROP TABLE filler")


def expect_fork(gateway):
    error = gateway.wait_for_state("failed")["error"]
    assert "has forked" in error["cause"] and "logweir source resnapshot shop" in error["remedy"]


def test_a_restore_while_the_gateway_is_stopped_is_a_fork_until_a_new_snapshot(restorable):
    db, gateway, disk = restorable
    insert(db, range(1, 11))
    gateway.read(db.topic("t"), 11)
    slot, read = stop_and_release(gateway, db.server), db.server.lsn()
    disk.restore(db.server)
    insert(db, range(100, 200))
    write_past(db, read)

    expect_fork(gateway.start())
    assert ids(gateway, db, 11) == list(range(11))
    gateway.cli("source", "resnapshot", "shop")
    gateway.read_until(db.topic("t"), lambda records: fold(records) == by_key(db.query("SELECT * FROM t")))
    assert gateway.restart().wait_for_state()["slot"] == slot


def test_a_fork_that_was_seen_outlasts_a_kill_and_a_retry_without_the_server(restorable):
    db, gateway, disk = restorable
    db.execute("INSERT INTO t SELECT generate_series(1, 1000)")
    gateway.read(db.topic("t"), 1001)
    disk.restore(db.server)
    expect_fork(gateway)
    gateway.kill()
    db.server.kill()

    expect_fork(gateway.start())
    assert gateway.status()["jumps"] == 0
    assert "has forked" in gateway.cli("source", "retry", "shop", check=False).stderr
    assert "has forked" in gateway.cli("check", "--config", gateway.write_config(), check=False).stdout


def test_a_lost_message_outside_any_transaction_is_a_fork_and_one_that_is_still_there_is_none(restorable):
    db, gateway, disk = restorable
    emit = "SELECT pg_logical_emit_message(false, 'note', %s); CREATE TEMP TABLE flush (); DROP TABLE flush"
    db.execute(emit, "lost")
    gateway.read("shop.message", 1)
    # After a crash the slot is where it was last saved.
    db.server.kill()
    gateway.wait_for_state("retrying")
    db.server.start()
    gateway.wait_for_state()
    gateway.stop()
    read = db.server.lsn()
    disk.restore(db.server)
    db.execute(emit, "anew")
    write_past(db, read)
    expect_fork(gateway.start())


def test_a_restore_that_lost_no_change_costs_nothing_though_the_source_had_read_further(restorable):
    db, gateway, disk = restorable
    db.server.root.execute("CREATE TABLE elsewhere AS SELECT generate_series(1, 20000)")
    wait_for_confirmation(gateway, db.server)
    gateway.stop()
    read = db.server.lsn()
    disk.restore(db.server)
    insert(db, [1, 2])
    db.server.root.execute("CREATE TABLE elsewhere AS SELECT generate_series(1, 20000)")
    write_past(db, read)

    insert(db, [3])
    assert ids(gateway.start(), db, 4) == [0, 1, 2, 3]


def test_with_snapshots_when_needed_a_restore_mends_itself(restorable):
    db, gateway, disk = restorable
    insert(db, [1, 2])
    gateway.read(db.topic("t"), 3)
    gateway.stop()
    read = db.server.lsn()
    disk.restore(db.server)
    insert(db, [7])
    write_past(db, read)
    gateway.source["snapshot"] = "when-needed"
    gateway.start().read_until(db.topic("t"), lambda records: fold(records) == by_key([{"id": 0}, {"id": 7}]))


def test_an_offset_that_was_served_but_not_committed_never_names_a_change_of_the_restored_server(
    start_postgres, start_gateway
):
    server = start_postgres()
    db = server.create_database()
    server.root.execute("CHECKPOINT")
    server.configure(fsync="on")
    db.execute("CREATE TABLE t (id int PRIMARY KEY)")
    gateway = start_gateway(db, storage={"commit_interval": "1m"})
    insert(db, [0])
    gateway.read(db.topic("t"), 1)
    gateway.restart().wait_for_state()
    with DiskSnapshot(server) as disk:
        insert(db, [1])
        lost = gateway.read(db.topic("t"), 2)[1]
        gateway.kill()
        disk.restore(server)
    insert(db, [2])

    records = gateway.start().read_until(db.topic("t"), lambda records: {"id": 2} in [r.key for r in records])
    assert records[-1].offset > lost.offset
