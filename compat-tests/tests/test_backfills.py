"""Snapshots while streaming: `logweir snapshot`, and tables that join the configuration."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from capturing import TABLE, Gate, await_fold, events, numbers, read_all
from harness import fold, wait_until


def test_a_backfill_reads_the_rows_asked_for_and_refuses_a_bad_request(any_db, start_gateway):
    any_db.execute(f"{TABLE}; CREATE TABLE u LIKE t; INSERT INTO t SELECT i, 0 FROM {numbers(5)}")
    gateway = start_gateway(any_db, snapshot="never")
    gateway.cli("snapshot", "shop", "t", "--where", "id >= 3 OR id = 0 AND '?' <> ':x'")
    records = read_all(gateway, any_db)
    assert events(records) == [("r", 0), ("r", 3), ("r", 4)]
    assert {record.value["source"]["snapshot"] for record in records} == {"incremental"}
    for arguments, cause in [
        (["missing"], "no table `missing`"),
        (["t", "--where", "absent = 1"], "absent"),
        (["t", "--where", "1) OR (1"], "`)`"),
    ]:
        refusal = gateway.cli("snapshot", "shop", *arguments, check=False)
        assert refusal.returncode != 0 and cause in refusal.stderr
    gateway.cli("snapshot", "shop")
    assert events(read_all(gateway, any_db))[3:] == [("r", id_) for id_ in range(5)]


def test_a_backfill_with_deletes_removes_the_keys_that_vanished_unlogged(any_db, start_gateway):
    any_db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 0), (2, 0)")
    gateway = start_gateway(any_db)
    any_db.execute("INSERT INTO t VALUES (3, 0)")
    position = read_all(gateway, any_db)[-1].value["source"]["gtid"]
    for id_ in (3, 1):
        any_db.execute("SET sql_log_bin = 0; DELETE FROM t WHERE id = %s", id_)
        gateway.cli("snapshot", "shop", "t", "--deletes")
        records = read_all(gateway, any_db)
        assert events(records)[-1] == ("d", id_) and records[-1].is_tombstone
    assert set(fold(records)) == {(2,)}
    assert gateway.http(f"/v1/topics/{any_db.topic('t')}/offsets?position={position}").json()["offsets"] == {"0": 2}


def test_a_backfill_lets_changes_through_and_revives_no_row(any_db, start_gateway):
    any_db.execute(f"{TABLE}; INSERT INTO t SELECT i, 0 FROM {numbers(300)}")
    gateway, gate = start_gateway(any_db, snapshot="never", snapshots={"chunk_rows": 100}), Gate(any_db, 150)
    gateway.cli("snapshot", "shop", "t", "--where", gate.condition)
    gate.await_arrival()
    any_db.execute(
        "UPDATE t SET n = 1 WHERE id = 120; UPDATE t SET id = 1000 WHERE id = 130; DELETE FROM t WHERE id = 140"
    )
    gateway.read_until(any_db.topic("t"), lambda records: ("d", 140) in events(records))
    gate.open()
    read_all(gateway, any_db)
    assert sorted(id_ for _, id_ in events(await_fold(gateway, any_db))) == [*range(300), 1000]


def test_a_second_backfill_reads_a_row_that_changed_during_the_first(any_db, start_gateway):
    any_db.execute(f"{TABLE}; CREATE TABLE u LIKE t; INSERT INTO t VALUES (1, 0), (2, 0)")
    any_db.execute("INSERT INTO u VALUES (0, 0), (3, 0)")
    gateway = start_gateway(any_db, snapshot="never", snapshots={"chunk_rows": 1})
    first, second = Gate(any_db, 2, "first"), Gate(any_db, 3, "second")
    gateway.cli("snapshot", "shop", "t", "--where", first.condition)
    gateway.cli("snapshot", "shop", "u", "--where", second.condition)
    any_db.execute("UPDATE t SET n = 1 WHERE id = 1")
    gateway.catch_up(any_db.server)
    first.open()
    gateway.read(any_db.topic("t"), count=2)
    wait_until(lambda: gateway.status()["snapshot"]["tables_left"] == 1, "the first backfill to end")
    gateway.cli("snapshot", "shop", "t", "--deletes")
    second.open()
    assert events(read_all(gateway, any_db)) == [("u", 1), ("r", 2), ("r", 1), ("r", 2)]


def test_a_table_and_a_database_added_to_the_configuration_are_backfilled(any_db, create_database, start_gateway):
    other = create_database(any_db.server)
    for database in (any_db, other):
        database.execute(f"{TABLE}; CREATE TABLE u LIKE t; INSERT INTO t VALUES (1, 0); INSERT INTO u VALUES (1, 0)")
    gateway = start_gateway(any_db, tables={"include": [r".*\.t"]})
    gateway.stop()
    any_db.execute("INSERT INTO u VALUES (2, 0)")
    del gateway.source["tables"]
    assert sorted(id_ for _, id_ in events(await_fold(gateway.start(), any_db, "u"))) == [1, 2]

    gateway.stop()
    other.execute("INSERT INTO t VALUES (2, 0); ALTER TABLE t ADD extra INT; CREATE TABLE late LIKE t")
    other.execute("INSERT INTO late VALUES (1, 0, 0)")
    gateway.source["databases"] = {"include": [any_db.name, other.name]}
    gateway.start()
    for table in ("t", "u", "late"):
        await_fold(gateway, other, table)
    other.execute("INSERT INTO t VALUES (3, 0, 3)")
    assert events(read_all(gateway, other)) == [("r", 1), ("r", 2), ("c", 3)]
    assert events(read_all(gateway, any_db)) == [("r", 1)]
    assert gateway.status()["jumps"] == 0


TABLES = ("a", "b", "c")


def write_until(stopping, session, choose):
    """Writes of every kind, with DDL that leaves the columns `id` and `n` as they are."""
    while not stopping.wait(0.003):
        table, id_, roll = choose.choice(TABLES), choose.randrange(700), choose.random()
        change = choose.choice(
            [
                f"REPLACE INTO {table} (id, n) VALUES ({id_}, {choose.randrange(10**6)})",
                f"UPDATE {table} SET n = n + 1 WHERE id BETWEEN {id_} AND {id_ + 5}",
                f"UPDATE IGNORE {table} SET id = {choose.randrange(700)} WHERE id = {id_}",
                f"DELETE FROM {table} WHERE id = {id_}",
            ]
        )
        if roll < 0.01:
            has_extra = session.query(f"SHOW COLUMNS FROM {table} LIKE 'extra'")
            session.execute(f"ALTER TABLE {table} " + ("DROP extra" if has_extra else "ADD extra INT FIRST"))
        elif roll < 0.015:
            session.execute(f"""
                CREATE TABLE shadow LIKE {table}; INSERT INTO shadow SELECT * FROM {table};
                RENAME TABLE {table} TO retired, shadow TO {table}; DROP TABLE retired""")
        elif roll < 0.1:
            session.execute(
                f"XA START 'x'; {change}; XA END 'x'; XA PREPARE 'x'; XA {'COMMIT' if id_ % 2 else 'ROLLBACK'} 'x'"
            )
        else:
            session.execute(change)


@pytest.mark.parametrize("seed", range(int(os.environ.get("LOGWEIR_SEEDS", "1"))))
def test_under_writes_ddl_backfills_and_kills_each_topic_folds_to_its_table(any_db, make_gateway, cleanup, seed):
    for table in TABLES:
        any_db.execute(f"CREATE TABLE {table} (id INT PRIMARY KEY, n INT) SELECT i AS id, 0 AS n FROM {numbers(600)}")
    choose, stopping = random.Random(seed), threading.Event()
    snapshots = {"chunk_rows": 20, "hold": choose.choice(["0s", "60s"])}
    gateway = make_gateway(any_db, partitions=2, snapshots=snapshots, tables={"include": [r".*\.[abc]"]})
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write_until, stopping, any_db.connect(), random.Random(seed))
        try:
            gateway.start()
            readers = {table: cleanup.enter_context(gateway.reader(any_db.topic(table))) for table in TABLES}
            for _ in range(10):
                reader = readers[choose.choice(TABLES)]
                reader.to_count(len(reader.records) + choose.randrange(1, 150))
                if choose.random() < 0.5:
                    gateway.kill()
                    gateway.start()
                else:
                    extra = choose.choice([[], ["--deletes"], ["--where", "id % 3 = 0"]])
                    gateway.cli("snapshot", "shop", choose.choice(TABLES), *extra)
        finally:
            stopping.set()
        writer.result()

    def values(records):
        return [(record.partition, record.offset, record.op, record.key, record.after) for record in records]

    for table, reader in readers.items():
        records = read_all(gateway, any_db, table)
        rows = any_db.query(f"SELECT id, n FROM {table}")
        assert {key: row["n"] for (key,), row in fold(records).items()} == {row["id"]: row["n"] for row in rows}
        assert sorted(values(reader.to_count(len(records)))) == sorted(values(records))
    assert gateway.status()["jumps"] == 0
