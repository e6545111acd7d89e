"""PostgreSQL's log across kills, stalls and DDL."""

import base64
import random
import signal

import pytest

from harness import SteadyWrites, by_key, change_of, fold, lsn_number, wait_until


def test_a_connected_consumer_sees_every_change_once_through_kills(pg_db, start_gateway):
    writes, chance = SteadyWrites(pg_db), random.Random(11)
    gateway = start_gateway(pg_db)
    with gateway.reader(writes.topic, options={"reconnect.backoff.max.ms": 100}) as reader:
        with writes:
            for _ in range(8):
                reader.to_count(len(reader.records) + chance.randint(1, 150))
                gateway.kill()
                gateway.start()
        seen = reader.to_count(len(writes.changes))

    assert [change_of(record) for record in seen] == writes.changes
    assert [(r.offset, change_of(r)) for r in gateway.read(writes.topic)] == list(enumerate(writes.changes))
    assert gateway.status()["jumps"] == 0


def test_kills_in_the_middle_of_a_copy_give_each_row_once_in_commit_order(pg_db, start_gateway):
    rows = 60_000
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, pad text)")
    gateway = start_gateway(pg_db, storage={"commit_interval": "20ms"}, transaction_topic=True)
    with pg_db.connect() as earlier:
        earlier.execute("BEGIN; INSERT INTO t VALUES (0, 'began first')")
        pg_db.insert("t", ((number, "x" * 100) for number in range(1, rows + 1)))
        earlier.execute("COMMIT")
    for offset in (5_000, 25_000):
        path = f"/v1/topics/{pg_db.topic('t')}/partitions/0/offsets/{offset}"
        wait_until(lambda path=path: gateway.http(path).status == 200, f"offset {offset}")
        gateway.kill()
        gateway.start()

    records = gateway.read(pg_db.topic("t"), rows + 1)
    assert [record.key["id"] for record in records] == [*range(1, rows + 1), 0]
    assert [record.value["transaction"]["total_order"] for record in records] == [*range(1, rows + 1), 1]
    marks = [(mark.value["status"], mark.value["event_count"]) for mark in gateway.read("shop.transaction", 4)]
    assert marks == [("BEGIN", None), ("END", rows), ("BEGIN", None), ("END", 1)]


def test_a_row_is_decoded_as_it_was_written_not_by_todays_catalog(pg_db, start_gateway):
    pg_db.execute("CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, a int, m mood)")
    gateway = start_gateway(pg_db, format="connect-json")
    gateway.stop()
    for sql in [
        "INSERT INTO t VALUES (1, NULL, 'sad')",
        "UPDATE t SET a = 5",
        "ALTER TABLE t DROP m, ALTER a SET NOT NULL; DROP TYPE mood",
        "ALTER TABLE t ADD b text",
        "INSERT INTO t VALUES (2, 6, 'x')",
        "ALTER TABLE t RENAME b TO c",
        "ALTER TABLE t ALTER c TYPE int USING 7",
        "INSERT INTO t VALUES (3, 8, 9)",
    ]:
        pg_db.execute(sql)
    records = gateway.start().read(pg_db.topic("t"), 4)

    assert [record.after for record in records] == [
        {"id": 1, "a": None, "m": "sad"},
        {"id": 1, "a": 5, "m": "sad"},
        {"id": 2, "a": 6, "b": "x"},
        {"id": 3, "a": 8, "c": 9},
    ]
    assert b'"optional":true,"field":"a"' in records[0].raw_value


def test_logical_messages_are_captured_unless_rolled_back_or_excluded(pg_db, start_gateway):
    gateway = start_gateway(pg_db, messages={"exclude": ["noise.*"]})
    emit = "SELECT pg_logical_emit_message(%s, %s, %s::text)"
    pg_db.execute(f"BEGIN; {emit}; {emit}; ROLLBACK", True, "audit", "undone", False, "audit", "at once")
    pg_db.execute(f"{emit}; {emit}", True, "noise-1", "no", True, "audit", "committed")
    records = gateway.read("shop.message", 2)

    assert [base64.b64decode(record.value["message"]["content"]) for record in records] == [b"at once", b"committed"]
    assert {(record.op, record.key["prefix"]) for record in records} == {("m", "audit")}


def test_offsets_and_commit_lsns_map_both_ways(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (0)")
    gateway, topic = start_gateway(pg_db), pg_db.topic("t")
    pg_db.execute("INSERT INTO t VALUES (1), (2)")
    between = pg_db.server.lsn()
    pg_db.execute("INSERT INTO t VALUES (3)")
    gateway.read(topic, 4)

    positions = [gateway.http(f"/v1/topics/{topic}/partitions/0/offsets/{n}").json()["position"] for n in range(4)]
    assert positions[1] == positions[2]
    assert lsn_number(positions[0]) < lsn_number(positions[1]) < lsn_number(between) < lsn_number(positions[3])
    found = [gateway.http(f"/v1/topics/{topic}/offsets?position={at}").json() for at in [*positions, between]]
    assert [answer["offsets"]["0"] for answer in found] == [0, 1, 1, 3, 3]


def test_a_table_set_aside_is_left_out_until_a_backfill(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    gateway = start_gateway(pg_db)
    gateway.cli("source", "set-aside", "shop", "public.t")
    pg_db.execute("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3)")
    gateway.catch_up(pg_db.server)
    assert len(gateway.read(pg_db.topic("t"))) == 2

    gateway.cli("snapshot", "shop", "t")
    gateway.read_until(pg_db.topic("t"), lambda records: fold(records) == by_key(pg_db.query("SELECT * FROM t")))


def test_a_stall_longer_than_the_senders_timeout_loses_nothing(start_postgres, start_gateway):
    server = start_postgres({"wal_sender_timeout": "1s"})
    writes = SteadyWrites(db := server.create_database())
    gateway = start_gateway(db)
    with writes:
        gateway.read_until(writes.topic, len)
        gateway.process.signal(signal.SIGSTOP)
        wait_until(lambda: "replication timeout" in server.log_file.read_text(), "the server to give up")
        gateway.process.signal(signal.SIGCONT)
    assert [change_of(record) for record in gateway.read(writes.topic, len(writes.changes))] == writes.changes


def test_with_commits_stalled_the_slot_stays_and_the_server_can_shut_down(
    start_postgres, start_gateway, start_proxy, bucket
):
    server = start_postgres({"wal_sender_timeout": "1s"})
    db, proxy = server.create_database(), start_proxy(bucket.server.port)
    db.execute("CREATE TABLE t (id int PRIMARY KEY)")
    gateway = start_gateway(db, bucket=bucket, env=bucket.environment(proxy.port))
    proxy.cut()
    before = server.lsn()
    db.execute("INSERT INTO t VALUES (1)")
    gateway.catch_up(server)
    server.restart()

    (slot,) = server.slots().values()
    assert lsn_number(slot["confirmed_flush_lsn"]) <= lsn_number(before)
    assert "replication timeout" not in server.log_file.read_text()
    proxy.restore()
    db.execute("INSERT INTO t VALUES (2)")
    assert [record.key["id"] for record in gateway.read(db.topic("t"), 2)] == [1, 2]


def test_tls_modes_and_a_password_that_needs_normalising(start_postgres, start_gateway, make_gateway):
    server, password = start_postgres(tls=True), "p\u00aa\u00a0ss/w@rd"
    server.create_user("odd", password, "REPLICATION IN ROLE cdc")
    db = server.create_database()
    url, ca = server.url(db.name, "odd", password), server.authority.certificate
    gateway = start_gateway({"sources": {"shop": {"url": f"{url}?sslmode=verify-full&sslrootcert={ca}"}}})

    sql = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'odd'"
    assert server.root.scalar(sql)
    stranger = make_gateway({"sources": {"other": {"url": url, "tls": {"mode": "verify-ca"}}}}).start()
    assert "tls.ca" in stranger.wait_for_state("retrying")["error"]["remedy"]
    assert password not in gateway.log + stranger.log


@pytest.mark.parametrize("hold", ["60s", "0s"])
def test_a_snapshot_under_writes_joins_the_stream_with_no_gap_or_duplicate(pg_db, start_gateway, hold):
    writes = SteadyWrites(pg_db, rows=3000, pause_seconds=0.001)
    with writes:
        gateway = start_gateway(pg_db, snapshots={"chunk_rows": 100, "hold": hold})
    gateway.catch_up(pg_db.server)
    records = gateway.read(writes.topic)

    assert fold(records) == by_key(pg_db.query("SELECT * FROM ledger"))
    streamed = [change_of(record) for record in records if record.op != "r"]
    assert streamed == writes.changes[len(writes.changes) - len(streamed) :]
    seen = set()
    for record in records:
        assert record.op not in ("r", "c") or record.key["id"] not in seen
        seen.add(record.key["id"])


def test_under_writes_ddl_backfills_and_kills_the_folded_topic_equals_the_table(pg_db, make_gateway):
    writes, chance = SteadyWrites(pg_db, rows=4000), random.Random(3)
    gateway = make_gateway(pg_db, partitions=3, snapshots={"chunk_rows": 200}).start()
    with writes:
        for step in range(6):
            wait_until(lambda: gateway.status()["state"] in ("snapshotting", "streaming"), "the source to read")
            gateway.cli("snapshot", "shop", "ledger")
            pg_db.execute(chance.choice([f"ALTER TABLE ledger ADD c{step} int", "VACUUM FULL ledger", "ANALYZE"]))
            gateway.kill()
            gateway.start()
    gateway.wait_for_state()
    gateway.catch_up(pg_db.server)

    folded = {
        key: {"id": row["id"], "version": row["version"]} for key, row in fold(gateway.read(writes.topic)).items()
    }
    assert folded == by_key(pg_db.query("SELECT id, version FROM ledger"))


@pytest.mark.parametrize("is_exact", [True, False])
def test_a_large_value_reaches_the_topic_although_updates_during_its_snapshot_leave_it_out(
    pg_db, start_gateway, is_exact
):
    pg_db.execute(
        "CREATE TABLE t (id int PRIMARY KEY, n int, doc text); ALTER TABLE t ALTER doc SET STORAGE EXTERNAL;"
        "INSERT INTO t SELECT id, 0, repeat('d', 3000) FROM generate_series(1, 200) id"
    )
    gateway = start_gateway(pg_db, snapshot="never", snapshots={"chunk_rows": 20}, exact_tables=is_exact)
    gateway.cli("snapshot", "shop", "t")

    def is_done():
        pg_db.execute("UPDATE t SET n = n + 1 WHERE id % 10 = 0")
        return gateway.status()["state"] == "streaming"

    wait_until(is_done, "the backfill")
    gateway.catch_up(pg_db.server)
    records = gateway.read(pg_db.topic("t"))
    whole = [r.key["id"] for r in records if r.after["doc"] == "d" * 3000]
    assert sorted(set(whole) if is_exact else whole) == list(range(1, 201))
    assert {key: row["n"] for key, row in fold(records).items()} == {
        key: row["n"] for key, row in by_key(pg_db.query("SELECT id, n FROM t")).items()
    }
