"""Slots that are adopted, lost or moved, and primaries that change."""

import pytest

from harness import SteadyWrites, by_key, change_of, fold, wait_until
from slots import CREATE_SLOT, stop_and_release


def url_of(db, *servers):
    hosts = ",".join(f"127.0.0.1:{server.port}" for server in servers)
    return db.url.replace(f"127.0.0.1:{db.server.port}", hosts)


def blocks_copying(standby, slot):
    return not standby.slots().get(slot, {"synced": True})["synced"]


def test_an_existing_slot_and_publication_are_adopted_without_a_snapshot(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE PUBLICATION dbz FOR TABLE t")
    pg_db.execute(CREATE_SLOT, slot := f"dbz_{pg_db.name}")
    pg_db.execute("INSERT INTO t VALUES (2)")
    gateway = start_gateway(pg_db, snapshot="never", slot={"name": slot}, publication={"name": "dbz"})
    assert [(record.op, record.key["id"]) for record in gateway.read(pg_db.topic("t"), 1)] == [("c", 2)]


@pytest.mark.parametrize("published", [True, False])
def test_a_slot_older_than_its_publication_is_refused(pg_db, make_gateway, published):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY)")
    pg_db.execute(CREATE_SLOT, slot := f"early_{pg_db.name}")
    pg_db.execute("INSERT INTO t VALUES (1)")
    if published:
        pg_db.execute("CREATE PUBLICATION late FOR TABLE t")
    gateway = make_gateway(pg_db, snapshot="never", slot={"name": slot}, publication={"name": "late"}).start()
    assert "late" in gateway.wait_for_state("failed")["error"]["cause"]

    gateway.cli("source", "resnapshot", "shop")
    assert [record.key["id"] for record in gateway.read(pg_db.topic("t"), 1)] == [1]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (["SELECT pg_drop_replication_slot(%s)"], "does not exist"),
        (["SELECT pg_drop_replication_slot(%s)", CREATE_SLOT], "past the source's position"),
        (["SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())"], "past the source's position"),
    ],
    ids=["dropped", "recreated", "advanced"],
)
def test_a_slot_that_lost_its_place_stops_the_source_until_a_new_snapshot(pg_db, start_gateway, steps, cause):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    gateway = start_gateway(pg_db)
    slot = stop_and_release(gateway, pg_db.server)
    pg_db.execute("UPDATE t SET id = 3 WHERE id = 1")
    for sql in steps:
        pg_db.execute(sql, slot)

    error = gateway.start().wait_for_state("failed")["error"]
    assert cause in error["cause"] and "logweir source resnapshot shop" in error["remedy"]
    assert len(gateway.read(pg_db.topic("t"))) == 2
    gateway.cli("source", "resnapshot", "shop")
    records = gateway.read(pg_db.topic("t"), 6)
    assert [(record.offset, record.op) for record in records] == list(enumerate(["r", "r", "r", "r", "d", None]))
    assert fold(records) == by_key(pg_db.query("SELECT * FROM t"))
    assert (gateway.status()["slot"] == slot) == (cause == "does not exist")


def test_status_warns_as_retained_wal_nears_the_limit_and_an_invalidated_slot_stops_the_source(
    start_postgres, start_gateway
):
    server = start_postgres({"max_slot_wal_keep_size": "64MB", "wal_keep_size": 0})
    db = server.create_database()
    gateway = start_gateway(db)
    fill = "SELECT pg_logical_emit_message(true, 'filler', 'x'); SELECT pg_switch_wal()"
    with db.connect() as pinning:
        pinning.execute("BEGIN; CREATE TABLE pin (id int)")
        for _ in range(3):
            server.root.execute(fill)
        wait_until(lambda: "max_slot_wal_keep_size" in str(gateway.status()["warnings"]), "a warning")
    stop_and_release(gateway, server)
    for _ in range(6):
        server.root.execute(fill)
    server.root.execute("CHECKPOINT")
    assert "invalidated" in gateway.start().wait_for_state("failed")["error"]["cause"]


def test_a_new_reader_ends_the_backend_that_still_holds_its_slot(pg_db, start_gateway, start_proxy):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY)")
    proxy = start_proxy(pg_db.server.port)
    gateway = start_gateway({"sources": {"shop": {"url": pg_db.server.url(pg_db.name, port=proxy.port)}}})
    proxy.stall()
    gateway.kill()
    gateway.source["url"] = pg_db.url
    pg_db.execute("INSERT INTO t VALUES (1)")
    assert len(gateway.start().read(pg_db.topic("t"), 1)) == 1
    assert "which still holds the slot" in gateway.log


@pytest.fixture
def pair(start_postgres, monkeypatch):
    """A primary and its standby. Slots are copied only from version 17 on, so this is 18 under every flag."""
    monkeypatch.setenv("LOGWEIR_POSTGRES", "18")
    primary = start_postgres()
    return primary, start_postgres(primary=primary)


def test_two_switchovers_in_a_row_give_no_gap_duplicate_or_change_of_offset(pair, start_gateway):
    primary, standby = pair
    writes = SteadyWrites(db := primary.create_database())
    gateway = start_gateway({"sources": {"shop": {"url": url_of(db, primary, standby)}}})
    slot = gateway.status()["slot"]
    with gateway.reader(writes.topic) as reader:
        for _ in range(2):
            primary.configure(synchronized_standby_slots=standby.physical_slot)
            standby.wait_for_synced_slot(primary, slot)
            with writes:
                reader.to_count(len(reader.records) + 50)
            primary.stop()
            standby.promote()
            primary, standby = standby, primary
            writes.move_to(primary.database(db.name))
            standby.follow(primary)
            wait_until(lambda standby=standby: not blocks_copying(standby, slot), "the leftover slot to be dropped")
        writes.commit_one()
        records = reader.to_count(len(writes.changes))

    assert [(record.offset, change_of(record)) for record in records] == list(enumerate(writes.changes))


def test_a_timeline_that_forked_before_a_served_change_stops_the_source(pair, start_gateway):
    primary, standby = pair
    db = primary.create_database()
    db.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    gateway = start_gateway({"sources": {"shop": {"url": url_of(db, primary, standby)}}})
    standby.wait_for_synced_slot(primary, gateway.status()["slot"])
    standby.stop()
    db.execute("INSERT INTO t VALUES (2)")
    gateway.read(db.topic("t"), 2)
    primary.kill()
    standby.start()
    standby.promote()

    assert "has forked" in gateway.wait_for_state("failed")["error"]["cause"]
    gateway.cli("source", "resnapshot", "shop")
    assert fold(gateway.read(db.topic("t"), 5)) == by_key([{"id": 1}])
