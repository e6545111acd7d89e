"""Views that do not fit their tables, from the start or after DDL, and views that change while they are read."""

import socket

import pytest

from applying import apply
from harness import Gateway, by_key, fold, free_port, logweir, wait_until
from viewing import bounds, changes, problem_of, wait_for_problem, with_views


def declare(gateway, **views):
    return apply(gateway, gateway.config | {"views": views}, "--yes", check=False)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("where: total >= AND id = 1", "line 4: views.v.where: expected a column or a value (at character 10: `AND"),
        ("where: ' '", "expected a column or a value"),
        ("where:", "the value is missing"),
        (f"where: {'(' * 65}id = 1{')' * 65}", "at most 64 deep"),
        ("columns:", "list at least one column"),
        ("masks: {id: hide}", "`hide` is not a choice"),
        ("masks: {id: {hash: {salt: ''}}}", "without a salt"),
        ("sample: 10", "such as 0.05 or 5%"),
        ("conflate: 2d", "must be from 1ms to 1d"),
        ("delay: 5", "expected a duration with its unit"),
        ("flatten: {topic_column: id}", "a view is one topic"),
        ("wher: id = 1", "did you mean `where`?"),
        ("flatten: true\n  t: {from: v}", "made from itself"),
    ],
)
def test_a_mistake_in_a_view_is_refused_with_its_place(tmp_path, keys, message):
    (tmp_path / "bad.yaml").write_text(f"views:\n  v:\n    from: t\n    {keys}\n")
    result = logweir("check", "--config", tmp_path / "bad.yaml", check=False)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr


def test_a_view_that_does_not_fit_its_table_is_refused_with_the_remedy(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, day DATE, name TEXT, spot POINT); CREATE TABLE log (line TEXT)")
    gateway, t = start_gateway(db), {"from": db.topic("t")}
    gateway.read(db.topic("t"))
    for view, message in [
        (t | {"where": 'id > 0 AND name = "Ada"'}, "put it in single quotes (at character 19"),
        (t | {"where": "day < '2024-13-01'"}, "compare `day` with a date such as '2024-02-29' (at character 7"),
        (t | {"where": "name = 5"}, "compare `name` with text in single quotes"),
        (t | {"where": "spot = 'x'"}, "only IS NULL applies"),
        (t | {"where": "op = 'insert'"}, "'c' (create)"),
        (t | {"columns": ["id", "nam"]}, "no column `nam`"),
        (t | {"masks": {"nam": "blank"}}, "no column `nam`"),
        (t | {"masks": {"day": {"first": 2}}}, "`day` is not text"),
        ({"from": db.topic("log"), "sample": 0.5}, "`sample` goes by key"),
        ({"from": db.topic("log"), "conflate": "1s"}, "`conflate` goes by key"),
        ({"from": db.topic("tt")}, f"did you mean `{db.topic('t')}`?"),
    ]:
        result = declare(gateway, v=view)
        assert (result.returncode, message in result.stderr) == (1, True), result.stderr
    hidden = declare(gateway, ids=t | {"columns": ["id"]}, named={"from": "ids", "where": "name = 'Ada'"})
    assert "view `named`: `where`: there is no column `name`" in hidden.stderr
    assert declare(gateway, **{db.topic("log"): t}).returncode == 1
    assert gateway.http("/v1/views").json() == {"views": []}


def test_a_filter_that_old_rows_cannot_answer_is_refused_until_the_remedy_and_then_folds(pg_db, start_gateway):
    db = pg_db
    db.execute("CREATE TABLE t (id int PRIMARY KEY, k int, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL")
    gateway, t = start_gateway(db), {"from": db.topic("t")}
    db.execute("INSERT INTO t SELECT n, 1, repeat('a', 9000) FROM generate_series(1, 5) n")
    db.execute("UPDATE t SET k = 0 WHERE id = 1; DELETE FROM t WHERE id = 2; UPDATE t SET k = 1 WHERE id = 3")
    gateway.catch_up(db.server)
    remedy = 'ALTER TABLE "public"."t" REPLICA IDENTITY FULL'
    for where in ("k = 1", "big LIKE 'a%'"):
        assert remedy in declare(gateway, v=t | {"where": where}).stderr

    answerable = {"by-key": t | {"where": "id <= 2"}, "inserts": t | {"where": "op = 'c' AND k = 1 AND id < 2"}}
    assert declare(gateway, **answerable).returncode == 0
    assert changes(gateway.read("by-key")) == [("c", 1), ("c", 2), ("u", 1), ("d", 2), (None, 2)]
    assert changes(gateway.read("inserts")) == [("c", 1)]

    db.execute(remedy)
    where = "k = 1 AND big LIKE 'a%'"
    assert declare(gateway, v=t | {"where": "k = 1"}).returncode == 0
    assert gateway.http("/v1/topics/v/partitions/0/offsets/5").status == 409
    wait_for_problem(gateway, "v", "`retractions: true`")
    t |= {"retractions": True}
    assert declare(gateway, v=t | {"where": "k = 1", "columns": ["id", "k"]}, big=t | {"where": where}).returncode == 0
    assert fold(gateway.restart().read("v", 9)) == by_key(db.query("SELECT id, k FROM t WHERE k = 1"))
    db.execute("UPDATE t SET k = 1 - k WHERE id IN (1, 4)")
    gateway.catch_up(db.server)
    assert changes(gateway.read("big"))[-2:] in ([("c", 1), ("d", 4)], [("d", 4), ("c", 1)])
    assert fold(gateway.read("v")) == by_key(db.query("SELECT id, k FROM t WHERE k = 1"))


def test_a_filter_that_became_unanswerable_while_the_node_was_down_is_reported_and_the_rest_served(pg_db, make_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, k int)")
    gateway = make_gateway(with_views(pg_db, {"v": {"from": pg_db.topic("t"), "where": "k = 1"}}))
    assert "REPLICA IDENTITY FULL" in gateway.refusal()
    pg_db.execute("ALTER TABLE t REPLICA IDENTITY FULL")
    gateway.start().wait_for_state()
    gateway.stop()
    pg_db.execute("ALTER TABLE t REPLICA IDENTITY DEFAULT")
    gateway.start()
    wait_for_problem(gateway, "v", "REPLICA IDENTITY FULL")
    assert "REPLICA IDENTITY FULL" in gateway.log
    assert "REPLICA IDENTITY FULL" in gateway.cli("check", "--config", gateway.write_config(), check=False).stderr
    pg_db.execute("INSERT INTO t VALUES (1, 1)")
    gateway.read(pg_db.topic("t"), 1)


@pytest.mark.parametrize(
    ("ddl", "problem"),
    [("DROP k, ADD other INT", "no column `k`"), ("MODIFY k VARCHAR(9)", "compare `k` with text")],
    ids=["dropped", "retyped"],
)
def test_consumers_stop_where_a_filtered_column_no_longer_fits_and_go_on_once_one_does(db, start_gateway, ddl, problem):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    gateway = start_gateway(db)
    db.execute("ALTER TABLE t ADD k TINYINT; INSERT INTO t VALUES (2, 1); ALTER TABLE t MODIFY k DECIMAL(9,2)")
    db.execute("INSERT INTO t VALUES (3, 1), (4, 1.01)")
    gateway.catch_up(db.server)
    assert declare(gateway, v={"from": db.topic("t"), "where": "k = 1"}).returncode == 0

    with gateway.reader("v") as reader:
        assert changes(reader.to_end()) == [("c", 2), ("c", 3)]
        db.execute(f"ALTER TABLE t {ddl}; INSERT INTO t VALUES (5, 1)")
        wait_for_problem(gateway, "v", problem)
        assert gateway.http("/v1/topics/v/partitions/0/offsets/4").status == 409
        assert bounds(gateway, "v") == (0, 5)

        is_dropped = ddl.startswith("DROP")
        db.execute(f"ALTER TABLE t {'CHANGE other' if is_dropped else 'MODIFY'} k INT; INSERT INTO t VALUES (6, 1)")
        records = reader.until(lambda records: records[-1].key["id"] == 6)
        assert [record.key["id"] for record in records] == ([2, 3, 6] if is_dropped else [2, 3, 5, 6])
    wait_until(lambda: problem_of(gateway, "v") is None, "the problem to go")


def test_a_column_that_is_dropped_while_a_starting_node_asks_the_databases_still_stops_the_view(db, cleanup):
    db.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, k INT); INSERT INTO t VALUES (1, 1); CREATE TABLE u (id INT, k INT)"
    )
    views = {name: {"from": db.topic(table), "where": "k = 1"} for name, table in [("v", "t"), ("witness", "u")]}
    config, port = with_views(db, views | {"unborn": {"from": "silent.app.t"}}), free_port()
    config["sources"]["silent"] = {"url": f"mysql://cdc@127.0.0.1:{port}/app"}
    gateway = cleanup.enter_context(Gateway(config).start())
    gateway.read("v", 1)
    gateway.stop()
    db.execute("ALTER TABLE u DROP k")
    with socket.create_server(("127.0.0.1", port)):
        gateway.start()
        gateway.read("v", 1)
        db.execute("ALTER TABLE t DROP k; INSERT INTO t VALUES (2)")
        gateway.read(db.topic("t"), 2)
    # Only the databases' answers show what is wrong with this one.
    wait_for_problem(gateway, "witness", "no column `k`")
    wait_for_problem(gateway, "v", "no column `k`")
    assert bounds(gateway, "v") == (0, 2)


def test_a_masked_column_that_is_renamed_does_not_show(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, ssn TEXT); INSERT INTO t VALUES (1, 'secret')")
    masked = {"from": db.topic("t"), "masks": {"ssn": "redact"}}
    gateway = start_gateway(with_views(db, {"open": masked, "listed": masked | {"columns": ["id", "ssn"]}}))
    db.execute("ALTER TABLE t RENAME COLUMN ssn TO tax; INSERT INTO t VALUES (2, 'secret')")
    db.execute("ALTER TABLE t RENAME COLUMN tax TO ssn; INSERT INTO t VALUES (3, 'secret')")
    rows = [record.after for record in gateway.read("listed", 3)]
    assert rows == [{"id": 1, "ssn": "****"}, {"id": 2}, {"id": 3, "ssn": "****"}]
    assert gateway.read("open", 3)[1].after == {"id": 2, "tax": "****"}

    db.execute("ALTER TABLE t DROP ssn, ADD other TEXT; INSERT INTO t VALUES (4, 'secret')")
    gateway.read(db.topic("t"), 4)
    assert gateway.http("/v1/topics/open/partitions/0/offsets/3").status == 409
    wait_for_problem(gateway, "open", "list what the view may show under `columns`")


def test_a_waiting_consumer_gets_a_views_new_definition_from_the_next_record_on(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, ssn TEXT); INSERT INTO t VALUES (1, 'shown')")
    gateway = start_gateway(with_views(db, {"v": {"from": db.topic("t")}}))
    with gateway.reader("v", options={"fetch.wait.max.ms": 30_000}) as reader:
        reader.to_count(1)
        assert declare(gateway, v={"from": db.topic("t"), "columns": ["id"]}).returncode == 0
        db.execute("INSERT INTO t VALUES (2, 'secret')")
        assert [record.after for record in reader.to_count(2)] == [{"id": 1, "ssn": "shown"}, {"id": 2}]
    assert [record.after for record in gateway.read("v")] == [{"id": 1}, {"id": 2}]
