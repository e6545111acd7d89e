"""A source that reads a standby, and one whose server is upgraded."""

import re

import pytest

from harness import by_key, fold, logweir, wait_until

EXISTING = {"name": "shop", "mode": "existing"}


@pytest.fixture
def primary(start_postgres):
    db = start_postgres().create_database()
    db.execute("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)")
    db.execute("CREATE PUBLICATION shop FOR TABLE t")
    return db


@pytest.fixture
def standby(primary, start_postgres):
    return start_postgres(primary=primary.server).database(primary.name)


@pytest.fixture
def gateway(primary, standby, make_gateway):
    gateway = make_gateway(standby, publication=EXISTING).start()

    def streams():
        primary.root.execute("SELECT pg_log_standby_snapshot()")
        return gateway.status()["state"] == "streaming"

    wait_until(streams, gateway.status)
    return gateway


def assert_equal(gateway, db, table):
    expected = by_key(db.query(f"SELECT * FROM {table}"))
    wait_until(lambda: db.topic(table) in gateway.cli("status").stdout, "the topic")
    gateway.read_until(db.topic(table), lambda records: fold(records) == expected)


def test_a_standby_gives_each_change_once_through_kills_of_itself_and_of_the_gateway(primary, standby, gateway):
    primary.execute("ALTER TABLE t ADD note text DEFAULT 'x'; UPDATE t SET n = 1")
    assert_equal(gateway, primary, "t")
    gateway.kill()
    primary.execute("INSERT INTO t VALUES (2, 0)")
    gateway.start().wait_for_state()
    assert_equal(gateway, primary, "t")
    wait_until(lambda: gateway.status()["journal"]["commit_age_seconds"] == 0, "the last commit")
    standby.server.kill()
    primary.execute("INSERT INTO t VALUES (3, 0)")
    standby.server.start()
    assert_equal(gateway, primary, "t")

    logged = [(record.op, record.key["id"]) for record in gateway.read(primary.topic("t")) if record.op != "r"]
    assert (logged, gateway.status()["jumps"]) == ([("u", 1), ("c", 2), ("c", 3)], 0)
    assert "equal" in gateway.cli("audit", "shop").stdout
    assert [slot["slot_type"] for slot in primary.server.slots().values()] == ["physical"]

    gateway.cli("source", "pause", "shop")
    assert "removed the slot" in logweir("teardown", "shop", "--admin", gateway.admin).stdout
    assert standby.server.slots() == {}


def test_a_backfill_on_a_standby_waits_for_a_write_from_before_its_table_was_published(primary, gateway):
    primary.execute("CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (1)")
    with primary.connect() as writer:
        writer.execute("BEGIN; INSERT INTO late VALUES (2)")
        primary.execute("ALTER PUBLICATION shop ADD TABLE late")
        gateway.wait_for_state("snapshotting")
        primary.execute("UPDATE t SET n = 1")
        assert_equal(gateway, primary, "t")
        writer.execute("COMMIT")
    assert_equal(gateway, primary, "late")


def test_a_standby_that_is_promoted_under_the_source_goes_on_being_read(primary, standby, gateway):
    primary.server.stop()
    standby.server.promote()
    standby.execute("INSERT INTO t VALUES (2, 0)")
    assert_equal(gateway, standby, "t")
    gateway.restart().wait_for_state()
    standby.execute("INSERT INTO t VALUES (3, 0)")
    assert [record.key["id"] for record in gateway.read(standby.topic("t"), 3)] == [1, 2, 3]


def test_check_says_what_a_standby_needs(standby, make_gateway):
    def check(**keys):
        return logweir("check", "--config", make_gateway(standby, **keys).write_config(), check=False)

    assert check(publication=EXISTING).returncode == 0
    assert "is a standby, where no publication can be created" in check().stdout
    assert "is a standby" in check(publication=EXISTING, url=f"{standby.url}?target_session_attrs=primary").stdout
    standby.server.configure(hot_standby_feedback="off")
    result = check(publication=EXISTING)
    assert (result.returncode, "hot_standby_feedback = on" in result.stdout) == (1, True)


def test_a_source_goes_on_across_pg_upgrade_and_loses_no_change(start_postgres, start_gateway):
    db = start_postgres().create_database()
    db.execute(
        "CREATE TABLE big (id int PRIMARY KEY, n int, body text); ALTER TABLE big ALTER body SET STORAGE EXTERNAL"
    )
    db.execute("INSERT INTO big VALUES (1, 0, repeat('x', 9000))")
    gateway = start_gateway(db)
    slot = gateway.status()["slot"]
    db.execute("UPDATE big SET n = 1")
    gateway.catch_up(db.server)
    db.server.stop()
    db.server.upgrade()
    db.server.start()
    db.execute("INSERT INTO big VALUES (2, 0, 'new'); UPDATE big SET n = 2 WHERE id = 1")

    remedy = gateway.wait_for_state("failed")["error"]["remedy"]
    gateway.cli(*re.findall(r"`logweir (source rebind [^`]*)`", remedy)[0].split())
    gateway.wait_for_state()
    db.execute("CREATE TABLE new (id int PRIMARY KEY); INSERT INTO new VALUES (1)")
    assert_equal(gateway, db, "big")
    assert_equal(gateway, db, "new")
    logged = [(each.op, each.key["id"], each.after["n"]) for each in gateway.read(db.topic("big")) if each.op != "r"]
    assert logged == [("u", 1, 1), ("c", 2, 0), ("u", 1, 2)]
    assert (gateway.status()["slot"], gateway.status()["jumps"]) == (slot, 0)

    gateway.cli("source", "pause", "shop")
    logweir("teardown", "shop", "--admin", gateway.admin)
    assert (db.server.slots(), db.query("SELECT FROM pg_publication")) == ({}, [])
