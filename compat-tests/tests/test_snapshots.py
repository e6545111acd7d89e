"""The first snapshot: its modes, its progress, its locks, and how it survives kills, writes and DDL."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from capturing import TABLE, Gate, await_fold, events, numbers, read_all
from harness import SteadyWrites, by_key, change_of, fold, wait_until

KEYLESS = "CREATE TABLE t (id INT, n INT NOT NULL DEFAULT 0)"


def fill(database, count, table="t"):
    database.execute(f"INSERT INTO {table} (id) SELECT i FROM {numbers(count)}")


def test_a_snapshot_shows_its_progress_and_resumes_after_a_kill_with_no_duplicate(any_db, make_gateway):
    any_db.execute(TABLE)
    fill(any_db, 1000)
    any_db.execute("ANALYZE TABLE t")
    gate = Gate(any_db, 550)
    gateway = make_gateway(any_db, snapshots=gate.snapshots()).start()
    served = gateway.read(any_db.topic("t"), count=400)
    progress = gateway.wait_for_state("snapshotting")["snapshot"]
    assert progress["table"] == f"{any_db.name}.t" and progress["rows_done"] == len(served)
    assert progress["rows_estimated"] > len(served) and progress["rows_per_second"] and progress["seconds_left"]
    assert "rows/s" in gateway.log and "s left" in gateway.cli("status").stdout

    gateway.kill()
    any_db.execute("UPDATE t SET n = 1 WHERE id IN (5, 700); DELETE FROM t WHERE id IN (6, 800)")
    gate.open()
    records = read_all(gateway.start(), any_db)
    assert records[: len(served)] == served
    assert [id_ for op, id_ in events(records) if op == "r"] == [id_ for id_ in range(1000) if id_ not in (700, 800)]
    assert fold(records) == by_key(any_db.query("SELECT * FROM t"))
    assert gateway.status()["snapshot"] is None


def test_a_table_without_a_key_resumes_after_a_kill_with_no_duplicate(any_db, make_gateway):
    any_db.execute(KEYLESS)
    fill(any_db, 6000)
    any_db.execute("INSERT INTO t VALUES (5900, 0), (5900, 0)")
    gate = Gate(any_db, 5000)
    gateway = make_gateway(any_db, snapshots=gate.snapshots()).start()
    gateway.read(any_db.topic("t"), count=1000)
    gateway.kill()
    any_db.execute("""
        INSERT INTO t VALUES (7000, 0), (5900, 0), (7001, 0); UPDATE t SET n = 1 WHERE id IN (5500, 7000);
        DELETE FROM t WHERE id IN (5600, 7001)""")
    gate.open()
    rows = Counter()
    for record in read_all(gateway.start(), any_db):
        rows -= Counter([tuple(record.before.values())] if record.before else [])
        rows.update([tuple(record.after.values())] if record.after else [])
    assert rows == Counter(tuple(row.values()) for row in any_db.query("SELECT * FROM t"))


@pytest.mark.parametrize("setup", ["mysql", "mariadb", "no-lock-grant", "no-gtids"])
def test_a_snapshot_under_writes_joins_the_stream_with_no_gap_or_duplicate(spare, start_gateway, cleanup, setup):
    server = spare("mariadb" if setup == "mariadb" else "mysql", "no-gtids" if setup == "no-gtids" else "first")
    db, url = server.create_database(), {}
    if setup == "no-lock-grant":
        server.create_user("plain", "pw", ["SELECT", "REPLICATION SLAVE", "REPLICATION CLIENT"])
        cleanup.callback(server.root.execute, "SET sql_log_bin = 0; DROP USER plain; SET sql_log_bin = 1")
        url = {"url": server.url(db.name, "plain", "pw")}
    with SteadyWrites(db, rows=2000, pause_seconds=0) as writes:
        gateway = start_gateway(db, snapshots={"chunk_rows": 100}, **url)
    db.execute("INSERT INTO ledger VALUES (-1, 0)")
    records = await_fold(gateway, db, "ledger")
    streamed = [change_of(record) for record in records[:-1] if record.op != "r"]
    assert streamed == writes.changes[len(writes.changes) - len(streamed) :]
    first = {}
    assert all(first.setdefault(record.key["id"], record) is record for record in records if record.op == "r")
    versions = [(record.key["id"], record.after["version"]) for record in records if record.after]
    assert len(versions) == len(set(versions))


def test_an_open_transaction_delays_neither_the_snapshot_nor_other_writers(no_gtids_db, start_gateway):
    db = no_gtids_db
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 0)")
    slow, writer = db.connect(), db.connect()
    slow.execute("BEGIN; INSERT INTO t VALUES (2, 0)")
    # The server fails a write that waits for a table lock this long.
    writer.execute("SET lock_wait_timeout = 1")
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(start_gateway, db)
        while not starting.done():
            writer.execute("UPDATE t SET n = n + 1 WHERE id = 1")
    slow.execute("COMMIT")
    assert events(await_fold(starting.result(), db))[-1] == ("c", 2)


@pytest.mark.parametrize("create", [TABLE, KEYLESS], ids=["keyed", "keyless"])
def test_a_long_read_gives_way_to_an_alter_that_would_block_writers(any_db, make_gateway, create):
    any_db.execute(create)
    fill(any_db, 500)
    gate = Gate(any_db, 250)
    gateway = make_gateway(any_db, snapshots=gate.snapshots()).start()
    gate.await_arrival()
    any_db.execute("SET lock_wait_timeout = 30; ALTER TABLE t ADD extra INT DEFAULT 7")
    gate.open()
    records = read_all(gateway, any_db)
    assert {id_ for _, id_ in events(records)} == set(range(500)) and records[-1].after["extra"] == 7


def test_the_first_snapshot_shows_all_tables_at_one_instant_before_any_change(any_db, make_gateway):
    any_db.execute(f"{TABLE}; CREATE TABLE u LIKE t; INSERT INTO t VALUES (1, 0); INSERT INTO u VALUES (1, 0)")
    gate = Gate(any_db, 1)
    gateway = make_gateway(any_db, snapshots=gate.snapshots()).start()
    gate.await_arrival()
    any_db.execute("UPDATE u SET n = 1")
    gate.open()
    assert [(record.op, record.after["n"]) for record in read_all(gateway, any_db, "u")] == [("r", 0), ("u", 1)]


def test_past_its_hold_a_snapshot_lets_changes_through_and_never_replaces_them(any_db, make_gateway):
    any_db.execute(TABLE)
    fill(any_db, 500)
    gate = Gate(any_db, 250)
    gateway = make_gateway(any_db, snapshots=gate.snapshots(hold="1s")).start()
    gate.await_arrival()
    any_db.execute("UPDATE t SET n = 1 WHERE id IN (210, 400); DELETE FROM t WHERE id IN (220, 410)")
    gateway.read_until(any_db.topic("t"), lambda records: ("d", 410) in events(records))
    assert gateway.status()["state"] == "snapshotting"
    gate.open()
    records = read_all(gateway, any_db)
    assert sorted(id_ for _, id_ in events(records)) == list(range(500))
    assert fold(records) == by_key(any_db.query("SELECT * FROM t"))


def test_tables_swapped_renamed_emptied_and_dropped_during_a_snapshot_end_up_right(any_db, make_gateway):
    any_db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 0)")
    for name in ("u_swapped", "v_renamed", "w_dropped", "x_emptied", "y_altered"):
        any_db.execute(f"CREATE TABLE {name} LIKE t")
        fill(any_db, 150, name)
    gate = Gate(any_db, 1)
    gateway = make_gateway(any_db, snapshots=gate.snapshots(), tables={"exclude": [".*(shadow|old)"]}).start()
    gate.await_arrival()
    any_db.execute("""
        CREATE TABLE shadow LIKE t; ALTER TABLE shadow ADD extra INT DEFAULT 4 FIRST;
        INSERT INTO shadow (id) SELECT id FROM u_swapped; RENAME TABLE u_swapped TO old, shadow TO u_swapped;
        RENAME TABLE v_renamed TO v_new; DROP TABLE w_dropped; TRUNCATE x_emptied; INSERT INTO x_emptied VALUES (9, 9);
        ALTER TABLE y_altered MODIFY n BIGINT, ALGORITHM = COPY""")
    gate.open()
    for table in ("t", "u_swapped", "v_new", "x_emptied", "y_altered"):
        rows = [record.after for record in read_all(gateway, any_db, table) if record.after]
        assert rows == any_db.query(f"SELECT * FROM {table} ORDER BY id"), table


def test_chunks_follow_the_servers_collation_and_a_keys_directions_without_sorting(any_db, start_gateway):
    any_db.execute("CREATE TABLE t (a VARCHAR(4), b INT, c ENUM('z', 'y', 'x', 'w'), PRIMARY KEY (a, b DESC, c DESC))")
    any_db.insert("t", [(a, b, c) for a in ("a", "B", "c", "D") for b in range(125) for c in "zyxw"])

    def sorted_rows():
        return int(any_db.query("SHOW GLOBAL STATUS LIKE 'Sort_rows'")[0]["Value"])

    before = sorted_rows()
    records = start_gateway(any_db, snapshots={"chunk_rows": 30}).read(any_db.topic("t"))
    assert sorted_rows() - before < 1000
    assert [record.after for record in records] == any_db.query("SELECT * FROM t ORDER BY a, b DESC, c DESC")


@pytest.mark.parametrize("setup", ["mysql", "mariadb", "no-gtids"])
def test_a_commit_that_is_logged_but_not_yet_visible_is_delivered(spare, make_gateway, cleanup, setup):
    server = spare("mariadb" if setup == "mariadb" else "mysql", "no-gtids" if setup == "no-gtids" else "first")
    db, prefix = server.create_database(), "rpl_semi_sync_" + ("master" if server.is_mariadb else "source")
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 0)")
    if not server.is_mariadb:
        db.execute("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
        cleanup.callback(db.execute, "UNINSTALL PLUGIN rpl_semi_sync_source")
    db.execute(f"SET GLOBAL {prefix}_timeout = 300000, {prefix}_wait_point = AFTER_SYNC, {prefix}_enabled = ON")
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(db.connect().execute, "INSERT INTO t VALUES (50, 0)")
            waiting = f"SHOW GLOBAL STATUS LIKE '{prefix}_wait_sessions'"
            wait_until(lambda: db.query(waiting)[0]["Value"] == "1", "the commit to wait for a replica")
            gateway = make_gateway(db).start()
            if setup == "no-gtids":
                gateway.wait_for_log("semi-synchronous")
            else:
                gateway.read(db.topic("t"), count=1)
        finally:
            db.execute(f"SET GLOBAL {prefix}_enabled = OFF")
    assert sorted(id_ for _, id_ in events(await_fold(gateway, db))) == [1, 50]


MODES = {
    "initial": [("r", 1), ("c", 2), ("c", 3)],
    "never": [("c", 2), ("c", 3)],
    "whole-log": [("c", 1), ("c", 2), ("c", 3)],
    "always": [("r", 1), ("c", 2), ("r", 1), ("r", 2), ("c", 3)],
}


@pytest.mark.parametrize("mode", MODES)
def test_each_snapshot_mode_gives_its_records_across_a_restart(spare_db, start_gateway, mode):
    db = spare_db
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 0)")
    gateway = start_gateway(db, snapshot=mode)
    db.execute("INSERT INTO t VALUES (2, 0)")
    gateway.catch_up(db.server)
    gateway.restart().wait_for_state("streaming")
    db.execute("INSERT INTO t VALUES (3, 0)")
    assert events(read_all(gateway, db)) == MODES[mode]


def test_initial_only_pauses_after_its_snapshot_and_needs_no_log(spare_db, make_gateway):
    db = spare_db
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 0)")
    gateway = make_gateway(db, snapshot="initial-only").start()
    gateway.wait_for_state("paused")
    gateway.kill()
    db.execute("INSERT INTO t VALUES (2, 0)")
    db.server.purge_logs()
    assert gateway.start().wait_for_state("paused")["jumps"] == 0
    assert events(gateway.read(db.topic("t"))) == [("r", 1)]


def test_heartbeats_keep_their_offsets_across_a_kill_and_run_their_query(any_db, start_gateway):
    any_db.execute(TABLE)
    gateway = start_gateway(any_db, heartbeat="50ms", heartbeat_query=f"DELETE FROM {any_db.name}.t")
    with gateway.reader("__debezium-heartbeat.shop") as reader:
        served = reader.to_count(3)
        gateway.kill()
        gateway.start()
        records = reader.to_count(len(served) + 3)
    again = gateway.read_until(reader.topic, lambda read: len(read) >= len(records))
    assert again[: len(records)] == records
    assert records[0].key == {"serverName": "shop"} and abs(records[0].value["ts_ms"] / 1000 - time.time()) < 3600
    assert "denied" in wait_until(lambda: " ".join(gateway.status()["warnings"]), "the query's failure to show")
