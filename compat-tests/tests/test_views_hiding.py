"""No view shows a key that it never held, or a value that it masks."""

import shutil

import pytest

from applying import apply, changed
from harness import PostgresDatabase, by_key, fold, wait_until
from harness.tiers import QUICK, wait_for_parquet
from harness.tools import CHECKOUT
from viewing import bounds, changes, fill, problem_of, wait_for_problem, with_views

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, tenant INT, note TEXT)"


@pytest.mark.parametrize("kind", ["db", "pg_db"])
def test_after_a_new_snapshot_a_view_loses_the_rows_that_left_and_sees_no_other_key(request, kind, start_gateway):
    db = request.getfixturevalue(kind)
    is_postgres = isinstance(db, PostgresDatabase)
    db.execute(TABLE + "; ALTER TABLE t REPLICA IDENTITY FULL" * is_postgres)
    db.insert("t", [(id_, 1 if id_ < 10 else 2, "one" if id_ < 10 else "two") for id_ in range(20)])
    views = {
        "one": {"from": db.topic("t"), "where": "tenant = 1"},
        "flat": {"from": db.topic("t"), "where": "tenant = 1", "flatten": True, "format": "connect-json"},
        "noted": {"from": "one", "where": "note <> 'gone'"},
    }
    gateway = start_gateway(with_views(db, views, QUICK, partitions=2, snapshots={"chunk_rows": 7}))
    db.execute("UPDATE t SET tenant = 2, note = 'two' WHERE id = 9")
    gateway.read(db.topic("t"), 21)
    gateway.cli("source", "pause", "shop")
    db.execute(f"""
        ALTER TABLE t {"ALTER tenant TYPE" if is_postgres else "MODIFY tenant"} BIGINT, ADD extra INT;
        UPDATE t SET tenant = 2, note = 'two' WHERE id = 0; UPDATE t SET tenant = 1, note = 'gone' WHERE id = 10;
        UPDATE t SET note = 'gone' WHERE id = 1; UPDATE t SET note = 'two, changed' WHERE id IN (9, 11);
        DELETE FROM t WHERE id IN (2, 12); INSERT INTO t VALUES (20, 2, 'two', 0)
    """)
    gateway.cli("source", "resnapshot", "shop")
    gateway.cli("source", "resume", "shop")
    gateway.read(db.topic("t"), 21 + 19 + 4)

    def check():
        records = gateway.read("one")
        assert {record.key["id"] for record in records} == set(range(11))
        assert sorted(id_ for op, id_ in changes(records) if op == "d") == [0, 2, 9]
        assert b"two" not in b"".join(record.raw_value or b"" for record in records)
        assert fold(records) == by_key(db.query("SELECT * FROM t WHERE tenant = 1"))
        noted = gateway.read("noted")
        assert {record.key["id"] for record in noted} == set(range(10))
        assert fold(noted) == by_key(db.query("SELECT * FROM t WHERE tenant = 1 AND note <> 'gone'"))
        flat = {record.key["id"]: record.is_tombstone for record in gateway.read("flat")}
        assert flat == {id_: id_ in (0, 2, 9) for id_ in range(11)}
        assert all(record.before is None for record in gateway.read(db.topic("t")) if record.op == "r")

    check()
    wait_for_parquet(gateway)
    gateway.restart()
    check()


def test_each_repair_of_many_rows_compares_with_what_the_one_before_left(db, start_gateway):
    db.execute(TABLE)
    fill(db, "t", 0, 6000, "n % 3, ''")
    view = {"from": db.topic("t"), "where": "tenant = 1"}
    gateway = start_gateway(with_views(db, {"one": view}, snapshots={"chunk_rows": 1000}))
    db.execute("SET sql_log_bin = 0")
    for repairs in (1, 2):
        db.execute("UPDATE t SET tenant = (tenant + 1) % 3 WHERE id % 7 = 0")
        gateway.cli("snapshot", "shop", "t", "--deletes")
        gateway.read(db.topic("t"), 6000 * (repairs + 1))
    records, held = gateway.read("one"), set()
    for op, id_ in changes(records):
        (held.remove if op == "d" else held.add)(id_)
    assert fold(records) == by_key(db.query("SELECT * FROM t WHERE tenant = 1"))


def test_a_filter_on_other_columns_of_a_compacted_or_conflated_base_needs_consent(db, start_gateway):
    db.execute(TABLE)
    one = {"from": db.topic("t"), "where": "tenant = 1"}
    gateway = start_gateway(with_views(db, {"one": one}, QUICK))
    compacting = changed(gateway, retention={"compact": True})
    conflating = gateway.config | {
        "views": {"one": one | {"from": "last"}, "last": {"from": db.topic("t"), "conflate": "1s"}}
    }
    for config, cause in [(compacting, "is compacted"), (conflating, "is conflated")]:
        refusal = apply(gateway, config, "--yes", check=False).stderr
        assert cause in refusal and "`retractions: true`" in refusal, refusal

    views = {"told": one | {"retractions": True}, "untold": one | {"retractions": False}}
    apply(gateway, compacting | {"views": views | {"by-key": one | {"where": "id < 3"}}}, "--yes")
    db.execute("""
        INSERT INTO t VALUES (1, 1, ''), (2, 1, ''), (3, 2, ''), (4, 2, '');
        DELETE FROM t WHERE id IN (2, 4); UPDATE t SET note = 'new'
    """)
    gateway.catch_up(db.server)
    wait_for_parquet(gateway, 4)
    assert changes(gateway.read("told")) == [(None, 2), (None, 4), ("u", 1), ("d", 3)]
    assert changes(gateway.read("untold")) == [("u", 1)]
    assert changes(gateway.read("by-key")) == [(None, 2), ("u", 1)]


def test_a_view_stops_before_a_row_whose_old_one_retention_has_taken_until_it_has_an_answer(db, start_gateway):
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 1, ''), (2, 2, '')")
    one = {"from": db.topic("t"), "where": "tenant = 1"}
    gateway = start_gateway(with_views(db, {"one": one}, QUICK, retention={"max_age": "1s"}))
    wait_until(lambda: bounds(gateway, db.topic("t")) == (2, 2), "retention to drop the rows")
    del gateway.source["retention"]
    gateway.restart().wait_for_state()
    gateway.cli("snapshot", "shop", "t", "--deletes")
    gateway.read(db.topic("t"), 2)

    assert gateway.http("/v1/topics/one/partitions/0/offsets/3").status == 409
    wait_for_problem(gateway, "one", "`retractions: true`")
    for answer, expected in [(True, [("r", 1), ("d", 2)]), (False, [("r", 1)])]:
        apply(gateway, gateway.config | {"views": {"one": one | {"retractions": answer}}})
        assert (changes(gateway.read("one")), problem_of(gateway, "one")) == (expected, None)


def test_a_views_tokens_depend_on_a_secret_and_not_on_the_topics_id_alone(mysql, start_proxy, make_gateway):
    """Two copies of a bucket of format 1 have the same ids for their topics, and each gets a secret of its own."""
    database = start_proxy(mysql.port)
    database.cut()
    view = {"from": "shop.app.customers", "columns": ["name"]}
    config = {"sources": {"shop": {"url": mysql.url("app", port=database.port)}}, "views": {"v": view}}
    tokens = []
    for _ in range(2):
        gateway = make_gateway(config)
        shutil.copytree(CHECKOUT / "compat-tests" / "fixtures" / "format-1" / "bucket", gateway.storage)
        tokens.append({record.key["__key"] for record in gateway.start().read("v", 1) if record.key})
    assert {record.key["__key"] for record in gateway.restart().read("v", 1) if record.key} == tokens[1]
    assert tokens[0].isdisjoint(tokens[1])


@pytest.mark.parametrize("kind", ["db", "pg_db"])
def test_a_views_mask_covers_its_column_under_later_and_earlier_names(request, kind, start_gateway):
    db = request.getfixturevalue(kind)
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, ssn TEXT, ssn_new TEXT); INSERT INTO t VALUES (1, 'hush', 'hush')")
    masked = {"from": db.topic("t"), "masks": {"ssn": "redact"}}
    gateway = start_gateway(db)
    db.execute("ALTER TABLE t RENAME COLUMN ssn TO ssn_old; ALTER TABLE t RENAME COLUMN ssn_new TO ssn")
    db.execute("INSERT INTO t VALUES (2, 'hush', 'hush')")
    gateway.read(db.topic("t"), 2)
    gateway.config["views"] = {"v": masked}
    apply(gateway, gateway.config)

    expected = [{"id": 1, "ssn": "****", "ssn_new": "****"}, {"id": 2, "ssn_old": "****", "ssn": "****"}]
    assert [record.after for record in gateway.read("v", 2)] == expected
    assert [record.after for record in gateway.restart().read("v", 2)] == expected
