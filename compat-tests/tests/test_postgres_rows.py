"""What PostgreSQL's log leaves out of a row: large values that did not change, old rows, and tables without a key."""

import shutil

import pytest

from harness import config_for, fold, logweir, wait_until
from publishing import changes, identity_of, install_trigger, wait_for_warning
from true_tables import PLACEHOLDER, audit, large, ops, settle, wait_for_table
from viewing import bounds, problem_of, with_views

DOCUMENTS = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL DEFAULT 0, body text, other text)"


def insert(db, *ids):
    for number in ids:
        db.execute("INSERT INTO t (id, body, other) VALUES (%s, %s, %s)", number, large(number), large(-number))


def test_an_unchanged_large_value_is_that_of_its_moment_through_a_kill_and_a_change_of_key(pg_db, start_gateway):
    pg_db.execute(DOCUMENTS)
    insert(pg_db, 1)
    gateway = start_gateway(pg_db)
    insert(pg_db, 2)
    gateway.read(pg_db.topic("t"), 2)
    gateway.kill()
    shutil.rmtree(gateway.cache, ignore_errors=True)
    pg_db.execute("UPDATE t SET n = 1")
    pg_db.execute("UPDATE t SET body = %s WHERE id = 1", large("later"))
    pg_db.execute("UPDATE t SET id = 3 WHERE id = 1")
    pg_db.execute("UPDATE t SET n = 2 WHERE id = 3")
    gateway.start()

    rows = [each.after for each in wait_for_table(gateway, pg_db)[2:] if each.after]
    assert [row["body"] for row in rows] == [large(1), large(2), *[large("later")] * 3]
    assert [row["other"] for row in rows] == [large(-1), large(-2), *[large(-1)] * 3]
    settle(gateway, pg_db)
    assert "repaired" not in gateway.log


def test_a_large_value_outlasts_the_retention_of_its_topic(pg_db, start_gateway):
    pg_db.execute(DOCUMENTS)
    insert(pg_db, 1)
    gateway = start_gateway(pg_db, retention={"max_age": "2s"}, storage={"parquet_after": "1s"})
    wait_until(lambda: bounds(gateway, pg_db.topic("t")) == (1, 1), "the record to expire")
    code, tables = audit(gateway)
    assert (code, tables["t"]["unjudged"]) == (0, 1)
    assert "retention" in tables["t"]["notes"][0]
    gateway.restart()

    with gateway.reader(pg_db.topic("t"), 1) as reader:
        pg_db.execute("UPDATE t SET n = 1")
        assert reader.to_count(1)[0].after["body"] == large(1)


def test_a_row_that_was_never_seen_gets_a_placeholder_and_then_a_repair(pg_db, start_gateway):
    pg_db.execute(DOCUMENTS)
    insert(pg_db, 1, 2)
    gateway = start_gateway(pg_db, snapshot="never", repairs={"delay": "1h"})
    pg_db.execute("UPDATE t SET n = 1 WHERE id = 1")
    assert gateway.read(pg_db.topic("t"), 1)[0].after["body"] == PLACEHOLDER
    assert gateway.status()["repairs"] == [{"table": "public.t", "kinds": ["values"], "rows_done": None}]
    gateway.source["repairs"] = {}
    settle(gateway.restart(), pg_db)
    pg_db.execute("UPDATE t SET n = 2")

    records = wait_for_table(gateway, pg_db)
    assert sorted(ops(records)) == [("r", 1), ("u", 1), ("u", 1), ("u", 2)]
    assert PLACEHOLDER not in str([each.after for each in records[1:]])


def test_a_source_that_turns_exact_tables_on_reads_its_rows_once_with_no_new_records(pg_db, start_gateway):
    pg_db.execute(DOCUMENTS)
    insert(pg_db, 1, 2)
    gateway = start_gateway(pg_db, exact_tables=False)
    pg_db.execute("UPDATE t SET n = 1 WHERE id = 1")
    assert gateway.read(pg_db.topic("t"), 3)[2].after["body"] == PLACEHOLDER
    gateway.source["exact_tables"] = True
    settle(gateway.restart(), pg_db)
    pg_db.execute("UPDATE t SET n = 2")

    assert sorted(ops(wait_for_table(gateway, pg_db)[3:])) == [("u", 1), ("u", 2)]


def test_a_rewrite_makes_only_its_own_column_unknown(pg_db, start_gateway):
    pg_db.execute(DOCUMENTS)
    insert(pg_db, 1)
    gateway = start_gateway(pg_db)
    pg_db.execute("ALTER TABLE t ALTER body TYPE text USING upper(body); UPDATE t SET n = 1")

    update = wait_for_table(gateway, pg_db)[1].after
    assert (update["body"], update["other"]) == (PLACEHOLDER, large(-1))


def test_hidden_large_values_are_filled_in_as_the_topic_shows_them(pg_db, start_gateway):
    pg_db.execute(DOCUMENTS)
    insert(pg_db, 1)
    hashed = [{"columns": r".*\.body", "algorithm": "SHA-256", "salt": "pepper"}]
    gateway = start_gateway(pg_db, columns={"hash": hashed, "mask": [{"columns": r".*\.other", "length": 3}]})
    pg_db.execute("UPDATE t SET n = 1")

    read, update = gateway.read(pg_db.topic("t"), 2)
    assert update.after == read.after | {"n": 1}
    assert (len(update.after["body"]), update.after["other"]) == (64, "***")
    assert audit(gateway)[0] == 0


def test_before_full_gives_whole_old_rows_to_events_views_and_routes(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, region text NOT NULL, n int NOT NULL)")
    pg_db.execute("CREATE TABLE s (LIKE t INCLUDING ALL); CREATE TABLE k (LIKE t INCLUDING ALL)")
    for table in "tsk":
        pg_db.execute(f"INSERT INTO {table} VALUES (1, 'eu', 5), (2, 'us', 6)")
    routes = [{"split": {"column": "region"}, "when": r".*\.s"}, {"rekey": {"tables": r".*\.k", "columns": ["n"]}}]
    view = {"eu": {"from": pg_db.topic("t"), "where": "region = 'eu'"}}
    gateway = start_gateway(with_views(pg_db, view, before="full", routes=routes))
    for table in "tsk":
        pg_db.execute(f"UPDATE {table} SET region = 'us', n = 7 WHERE id = 1; DELETE FROM {table} WHERE id = 2")

    update, delete = gateway.read(pg_db.topic("t"), 5)[2:4]
    assert (update.before, delete.before) == ({"id": 1, "region": "eu", "n": 5}, {"id": 2, "region": "us", "n": 6})
    assert ops(gateway.read("eu", 2)) == [("r", 1), ("d", 1)]
    assert ops(gateway.read(pg_db.topic("s.eu"), 3)) == [("r", 1), ("d", 1)]
    wait_for_table(gateway, pg_db, "k", "n")
    assert identity_of(pg_db, "t") == "d"
    assert audit(gateway)[0] == 0


@pytest.mark.parametrize("output", ["json", "avro"])
def test_an_old_row_that_is_not_known_is_still_served(pg_db, start_gateway, output):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, at date NOT NULL, note text NOT NULL)")
    pg_db.execute("INSERT INTO t VALUES (1, 5, '2020-01-01', 'a')")
    gateway = start_gateway(pg_db, snapshot="never", before="full", repairs={"delay": "1h"}, format=output)
    pg_db.execute("UPDATE t SET n = 6")

    assert PLACEHOLDER.encode() in gateway.read(pg_db.topic("t"), 1)[0].raw_value


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE t SET id = id + 1",
        "UPDATE t SET id = 4 - id",
        "BEGIN; INSERT INTO t VALUES (2, 'guest'); DELETE FROM t WHERE v = 'guest'; COMMIT",
    ],
)
def test_rows_that_pass_one_another_under_a_deferrable_key_all_stay(pg_db, start_gateway, statement):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v text)")
    pg_db.execute("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    gateway = start_gateway(pg_db)
    pg_db.execute(statement)
    settle(gateway, pg_db)

    assert len(fold(wait_for_table(gateway, pg_db))) == 3
    assert "repaired" not in gateway.log


@pytest.mark.parametrize("has_trigger", [False, True])
def test_a_table_without_a_key_is_given_full_identity_until_the_teardown(pg_db, start_gateway, has_trigger):
    pg_db.execute("CREATE TABLE t (a int, b int); INSERT INTO t VALUES (1, 1), (2, 2)")
    pg_db.execute("CREATE TABLE parts (id int, b int) PARTITION BY LIST (b)")
    pg_db.execute("CREATE TABLE one PARTITION OF parts (PRIMARY KEY (id)) DEFAULT; INSERT INTO parts VALUES (1, 1)")
    if has_trigger:
        install_trigger(pg_db)
    assert (
        "public.t has no replica identity, so the source sets REPLICA IDENTITY FULL"
        in logweir("check", pg_db.url).stdout
    )
    assert identity_of(pg_db, "t") == "d"
    gateway = start_gateway(pg_db)
    pg_db.execute("UPDATE t SET b = 5 WHERE a = 1; DELETE FROM t WHERE a = 2; DELETE FROM parts")

    assert changes(gateway.read(pg_db.topic("t"), 4))[2:] == [("u", {"a": 1, "b": 5}), ("d", {"a": 2, "b": 2})]
    assert changes(gateway.read(pg_db.topic("parts"), 2))[1:] == [("d", {"id": 1, "b": 1})]
    gateway.stop()
    assert (
        "REPLICA IDENTITY FULL of public.t"
        in gateway.cli("teardown", "shop", "--config", gateway.write_config()).stdout
    )
    assert [identity_of(pg_db, table) for table in ("t", "parts", "one")] == ["d"] * 3


def test_a_table_that_is_in_use_gets_full_identity_later_and_its_readers_never_wait_long(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (a int); INSERT INTO t VALUES (1)")
    with pg_db.connect() as reader:
        reader.execute("BEGIN; SELECT FROM t")
        gateway = start_gateway(pg_db)
        wait_for_warning(gateway, "REPLICA IDENTITY FULL")
        pg_db.execute("SET lock_timeout = '900ms'; INSERT INTO t VALUES (2); RESET lock_timeout")
    wait_for_warning(gateway, "REPLICA IDENTITY FULL", present=False)
    pg_db.execute("DELETE FROM t WHERE a = 1")
    settle(gateway, pg_db)

    assert changes(gateway.read(pg_db.topic("t"), 3)) == [("r", {"a": 1}), ("c", {"a": 2}), ("d", {"a": 1})]


def test_arrays_with_the_same_elements_in_another_shape_differ(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, a int[]); INSERT INTO t VALUES (1, '{{1,2,3},{4,5,6}}')")
    gateway = start_gateway(with_views(pg_db, {"typed": {"from": pg_db.topic("t"), "format": "connect-json"}}))
    pg_db.execute("UPDATE t SET a = '{{1,2},{3,4},{5,6}}'; UPDATE t SET a = '{1,2}'")

    arrays = [each.after["a"] for each in gateway.read(pg_db.topic("t"), 3)]
    assert arrays == [[[1, 2, 3], [4, 5, 6]], [[1, 2], [3, 4], [5, 6]], [1, 2]]
    shapes = [dict(each.headers).get("__logweir.shape.a") for each in gateway.read("typed", 3)]
    assert shapes == [b"2x3", b"3x2", None]


@pytest.mark.parametrize(
    ("condition", "is_refused"),
    [
        ("local < 'b'", True),
        ("local BETWEEN 'a' AND 'b'", True),
        ("loose = 'a'", True),
        ("local = 'a'", False),
        ("plain < 'b'", False),
        ("local COLLATE \"C\" < 'b'", False),
    ],
)
def test_a_filter_that_only_the_databases_collation_can_decide_is_refused(pg_db, start_gateway, condition, is_refused):
    pg_db.execute("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    pg_db.execute(
        'CREATE TABLE t (id int PRIMARY KEY, local text COLLATE "en-x-icu",'
        ' plain text COLLATE "C", loose text COLLATE loose)'
    )
    pg_db.execute("ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 'a', 'a', 'a'), (2, 'c', 'c', 'c')")
    gateway = start_gateway(config_for(pg_db))
    gateway.config["views"] = {"some": {"from": pg_db.topic("t"), "where": condition}}

    applied = gateway.cli("apply", gateway.write_config(), check=False)
    if is_refused:
        assert applied.returncode == 1
        assert 'COLLATE "C"' in applied.stderr
    else:
        assert ops(gateway.read("some", 1)) == [("r", 1)]
        assert problem_of(gateway, "some") is None
