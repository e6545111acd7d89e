"""Every committed change appears once and in order, and nothing else does, however the server logs it."""

import pytest

from capturing import TABLE, await_failure, await_fold, events, interventions, numbers, read_all, run_printed
from harness import wait_until

HIDING = {"columns": {"exclude": [r".*\.secret"]}}
OTHER_UUID = "11111111-1111-1111-1111-111111111111"


def prepare(database, name, sql):
    """Returns the session, which alone can end the transaction while it lasts."""
    session = database.connect()
    session.execute(f"XA START '{name}'; {sql}; XA END '{name}'; XA PREPARE '{name}'")
    return session


def test_xa_rows_appear_at_their_commit_only_across_a_restart_and_a_kill(spare_db, start_gateway):
    db = spare_db
    db.execute(TABLE)
    gateway = start_gateway(db)
    first, undone, last = (prepare(db, f"x{id_}", f"INSERT INTO t VALUES ({id_}, 0)") for id_ in (1, 2, 3))
    db.execute("INSERT INTO t VALUES (4, 0)")
    assert events(read_all(gateway, db)) == [("c", 4)]

    gateway.restart()
    first.execute("XA COMMIT 'x1'")
    undone.execute("XA ROLLBACK 'x2'")
    served = read_all(gateway, db)
    gateway.kill()
    db.execute("XA START 'x5'; INSERT INTO t VALUES (5, 0); XA END 'x5'; XA COMMIT 'x5' ONE PHASE")
    last.execute("XA COMMIT 'x3'")
    prepare(db, "x2", "INSERT INTO t VALUES (6, 0)").execute("XA COMMIT 'x2'")
    records = read_all(gateway.start(), db)
    assert events(records) == [("c", 4), ("c", 1), ("c", 5), ("c", 3), ("c", 6)]
    assert [record.offset for record in records] == list(range(5))
    assert records[1].value["source"] == served[1].value["source"]


def test_xa_prepared_before_the_snapshot_appears_when_it_commits(spare_db, start_gateway):
    db = spare_db
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 0)")
    older = prepare(db, "a", "UPDATE t SET n = 1 WHERE id = 1")
    db.execute("FLUSH BINARY LOGS")
    newer, undone = prepare(db, "b", "INSERT INTO t VALUES (2, 0)"), prepare(db, "c", "INSERT INTO t VALUES (3, 0)")
    gateway = start_gateway(db)
    older.execute("XA COMMIT 'a'")
    undone.execute("XA ROLLBACK 'c'")
    newer.execute("XA COMMIT 'b'")
    assert events(read_all(gateway, db)) == [("r", 1), ("u", 1), ("c", 2)]


def test_xa_rows_outlast_the_log_that_held_them(spare_db, start_gateway):
    db = spare_db
    db.execute(TABLE)
    gateway = start_gateway(db)
    session = prepare(db, "a", "INSERT INTO t VALUES (1, 0)")
    gateway.catch_up(db.server)
    gateway.stop()
    db.server.purge_logs()
    session.execute("XA COMMIT 'a'")
    assert events(read_all(gateway.start(), db)) == [("c", 1)]


def test_xa_rows_with_a_hidden_column_never_reach_the_bucket_and_stop_the_source_if_purged(spare_db, start_gateway):
    db = spare_db
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, secret TEXT)")
    gateway = start_gateway(db, **HIDING)
    kept, lost = (prepare(db, f"x{id_}", f"INSERT INTO t VALUES ({id_}, 'q7-private-z9')") for id_ in (1, 2))
    gateway.catch_up(db.server)
    gateway.restart()
    kept.execute("XA COMMIT 'x1'")
    assert [record.after for record in read_all(gateway, db)] == [{"id": 1}]
    gateway.stop()
    assert not any(b"private" in path.read_bytes() for path in gateway.storage.rglob("*") if path.is_file())

    db.server.purge_logs()
    lost.execute("XA COMMIT 'x2'")
    error = await_failure(gateway.start())
    assert "XA" in error["cause"] and "purged" in error["cause"]
    run_printed(gateway, error["remedy"], "source skip")
    run_printed(gateway, error["remedy"], "snapshot")
    assert events(read_all(gateway, db)) == [("c", 1), ("r", 1), ("r", 2)]
    assert "skipped the transaction" in interventions(gateway)


def test_work_that_is_logged_and_rolled_back_never_appears(spare, flavor, start_gateway):
    # With GTIDs, MySQL refuses to mix tables with and without transactions.
    db = spare(flavor, "no-gtids" if flavor == "mysql" else "first").create_database()
    db.execute(f"{TABLE}; CREATE TABLE m (id INT) ENGINE = MyISAM")
    gateway = start_gateway(db)
    db.execute("""
        BEGIN; INSERT INTO t VALUES (1, 0); SAVEPOINT a; INSERT INTO t VALUES (2, 0); SAVEPOINT b;
        INSERT INTO t VALUES (3, 0); INSERT INTO m VALUES (1); ROLLBACK TO b; INSERT INTO t VALUES (4, 0);
        ROLLBACK TO A; INSERT INTO t VALUES (5, 0); SAVEPOINT a; INSERT INTO t VALUES (6, 0); ROLLBACK TO a; COMMIT;
        BEGIN; SAVEPOINT early; INSERT INTO t VALUES (7, 0); INSERT INTO m VALUES (2); ROLLBACK TO early;
        INSERT INTO t VALUES (8, 0); COMMIT;
        BEGIN; CREATE TEMPORARY TABLE scratch (i INT); INSERT INTO t VALUES (9, 0); INSERT INTO m VALUES (3); ROLLBACK;
        ALTER TABLE t ADD extra INT; INSERT INTO t VALUES (10, 0, 1)""")
    records = gateway.read(db.topic("t"), count=4)
    assert events(records) == [("c", 1), ("c", 5), ("c", 8), ("c", 10)]
    assert records[-1].after["extra"] == 1
    assert events(gateway.read(db.topic("m"))) == [("c", 1), ("c", 2), ("c", 3)]


def test_compressed_transactions_and_events_are_read_like_others(spare_db, start_gateway, cleanup):
    db = spare_db
    gateway = start_gateway(db)
    if db.server.is_mariadb:
        db.execute("SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10")
        cleanup.callback(db.execute, "SET GLOBAL log_bin_compress = OFF")
    else:
        db.execute("SET binlog_transaction_compression = ON")
    db.execute("""
        CREATE TABLE t (id INT PRIMARY KEY, v TEXT);
        INSERT INTO t VALUES (1, REPEAT('a', 9000)), (2, REPEAT('b', 9000));
        XA START 'z'; UPDATE t SET v = REPEAT('c', 9000) WHERE id = 1; XA END 'z'; XA PREPARE 'z'""")
    gateway.catch_up(db.server)
    gateway.restart()
    db.execute("XA COMMIT 'z'; BEGIN; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, REPEAT('d', 9000)); COMMIT")
    assert events(read_all(gateway, db)) == [("c", 1), ("c", 2), ("u", 1), ("d", 2), ("c", 3)]
    assert await_fold(gateway, db)[-1].value["source"]["gtid"].endswith(db.server.gtids().split("-")[-1])


def test_a_hole_in_the_gtids_that_is_filled_after_a_restart_is_read(spare, start_gateway):
    db = spare("mysql").create_database()
    db.execute(TABLE)
    gateway = start_gateway(db)
    # Tags came with MySQL 8.3.
    tag = "" if db.scalar("SELECT VERSION()").startswith("8.0") else ":batch"
    names = [f"{OTHER_UUID}:1", f"{OTHER_UUID}:3", f"AUTOMATIC{tag}", f"{OTHER_UUID}{tag}:7", f"{OTHER_UUID}:2"]
    for id_, name in enumerate([*names, f"{OTHER_UUID}{tag}:6", "AUTOMATIC"]):
        db.execute("SET gtid_next = %s; INSERT INTO t VALUES (%s, 0); SET gtid_next = 'AUTOMATIC'", name, id_)
        gateway.read(db.topic("t"), count=id_ + 1)
        if id_ in (1, 3, 5):
            gateway.restart()
    records = gateway.read(db.topic("t"))
    assert events(records) == [("c", id_) for id_ in range(7)]
    for record in records:
        found = gateway.http(f"/v1/topics/{db.topic('t')}/offsets?position={record.value['source']['gtid']}")
        assert found.json()["offsets"] == {"0": record.offset}
    assert records[3].value["source"]["gtid"] == names[3]


def test_mariadb_domains_are_each_resumed_where_they_stood(spare, start_gateway):
    db = spare("mariadb").create_database()
    db.execute(TABLE)
    gateway = start_gateway(db)
    for id_, (domain, server) in enumerate([(0, 101), (5, 101), (5, 7), (0, 101), (9, 7), (5, 101)]):
        db.execute("SET gtid_domain_id = %s, server_id = %s; INSERT INTO t VALUES (%s, 0)", domain, server, id_)
        if id_ == 2:
            gateway.catch_up(db.server)
            gateway.stop()
    records = read_all(gateway.start(), db)
    assert events(records) == [("c", id_) for id_ in range(6)]
    assert [record.value["source"]["gtid"] for record in records[4:]] == ["9-7-1", "5-101-3"]


def test_a_transaction_with_no_captured_event_is_announced_and_ddl_is_not(any_db, start_gateway):
    any_db.execute(f"{TABLE}; CREATE TABLE noise LIKE t")
    gateway = start_gateway(any_db, tables={"include": [r".*\.t"]}, transaction_topic=True)
    any_db.execute("ALTER TABLE t ADD extra INT; TRUNCATE noise; INSERT INTO noise VALUES (1, 0)")
    gateway.catch_up(any_db.server)
    begin, end = (record.value for record in gateway.read("shop.transaction", count=2))
    assert (begin["status"], end["status"], end["event_count"], end["data_collections"]) == ("BEGIN", "END", 0, [])


WIDE = "CREATE TABLE t (id INT PRIMARY KEY, pad TEXT)"
WIDE_ROWS = 6_000


def write_large_transaction(database):
    """12 MB of rows, which is more than waits in memory, and some that are rolled back."""
    database.execute(f"""
        BEGIN; INSERT INTO t SELECT i, REPEAT('x', 2000) FROM {numbers(WIDE_ROWS)};
        SAVEPOINT s; INSERT INTO t VALUES (-1, ''); CREATE TEMPORARY TABLE scratch (i INT); ROLLBACK TO s; COMMIT""")


def test_a_connection_cut_inside_a_large_transaction_repeats_and_loses_nothing(any_db, start_gateway, start_proxy):
    any_db.execute(WIDE)
    proxy = start_proxy(any_db.server.port)
    gateway = start_gateway(any_db, url=any_db.server.url(any_db.name, port=proxy.port))
    proxy.cut_after(10_000_000)
    write_large_transaction(any_db)
    gateway.wait_for_state("retrying")
    assert gateway.read(any_db.topic("t")) == []
    proxy.restore()
    assert events(read_all(gateway, any_db)) == [("c", id_) for id_ in range(WIDE_ROWS)]


def test_a_kill_inside_a_large_transaction_keeps_its_offsets_and_its_metadata(
    any_db, start_gateway, bucket, start_proxy
):
    any_db.execute(WIDE)
    store = start_proxy(bucket.server.port)
    storage = {"url": bucket.url, "tail_max_bytes": "4MiB"}
    gateway = start_gateway(any_db, env=bucket.environment(store.port), storage=storage, transaction_topic=True)
    # A slow store keeps the reader inside the transaction while its first part is committed.
    store.delay_seconds = 0.02
    write_large_transaction(any_db)
    with gateway.reader(any_db.topic("t")) as reader:
        served = reader.to_count(WIDE_ROWS // 2)
        gateway.kill()
        store.delay_seconds = 0
        gateway.start()
        assert events(reader.to_count(WIDE_ROWS)) == [("c", id_) for id_ in range(WIDE_ROWS)]
    records = read_all(gateway, any_db)
    assert [(record.offset, record.key) for record in records[: len(served)]] == [(r.offset, r.key) for r in served]
    assert [record.value["transaction"]["total_order"] for record in records] == list(range(1, WIDE_ROWS + 1))
    name = records[0].value["transaction"]["id"]
    marks = [record.value for record in gateway.read("shop.transaction") if record.value["id"] == name]
    assert [(mark["status"], mark["event_count"]) for mark in marks] == [("BEGIN", None), ("END", WIDE_ROWS)]


@pytest.mark.parametrize("stop", ["stop", "kill"])
def test_without_gtids_the_source_follows_files_across_rotations_and_restarts(no_gtids_db, start_gateway, stop):
    db, topic = no_gtids_db, no_gtids_db.topic("t")
    db.execute(f"{TABLE}; INSERT INTO t VALUES (0, 0)")
    gateway = start_gateway(db)
    db.execute("INSERT INTO t VALUES (1, 0); FLUSH BINARY LOGS; INSERT INTO t VALUES (2, 0)")
    session = prepare(db, "a", "INSERT INTO t VALUES (4, 0)")
    gateway.read(topic, count=3)
    getattr(gateway, stop)()
    db.execute("FLUSH BINARY LOGS; FLUSH BINARY LOGS; INSERT INTO t VALUES (3, 0)")
    session.execute("XA COMMIT 'a'")
    gateway.start().read(topic, count=5)
    getattr(db.server, stop)()
    db.server.start()
    db.execute("INSERT INTO t VALUES (5, 0)")
    gateway.read(topic, count=6)

    db.server.purge_logs()
    newest = db.query("SHOW BINARY LOGS")[-1]["Log_name"]
    wait_until(lambda: gateway.status()["checkpoint"].startswith(newest), "the checkpoint to follow an idle rotation")
    gateway.restart()
    db.execute("INSERT INTO t VALUES (6, 0)")
    records = gateway.read(topic, count=7)
    assert events(records) == [("r", 0), *(("c", id_) for id_ in range(1, 7))]
    assert [record.offset for record in records] == list(range(7))
    position = gateway.http(f"/v1/topics/{topic}/partitions/0/offsets/6").json()["position"]
    assert position.startswith(f"{newest}:") and records[6].value["source"]["gtid"] is None
    assert gateway.http(f"/v1/topics/{topic}/offsets?position={position}").json()["offsets"] == {"0": 6}
