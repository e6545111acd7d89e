"""`logweir audit` compares tables with their folded topics while writes go on."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from capturing import TABLE, numbers
from harness import wait_until
from true_tables import audit, large, ops, wait_for_table

UNLOGGED = """SET sql_log_bin = 0; INSERT INTO t VALUES (4, 4); UPDATE t SET n = 9 WHERE id = 2;
    DELETE FROM t WHERE id = 3; SET sql_log_bin = 1"""


@pytest.fixture
def table(db):
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)")


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize("keys", [{}, {"format": "avro", "partitions": 3}, {"routes": [{"flatten": {}}]}])
def test_it_names_what_an_unlogged_session_did_and_repair_emits_only_that(db, start_gateway, keys):
    gateway = start_gateway(db, **keys)
    assert "No table differs" in gateway.cli("audit", "shop").stdout
    db.execute(UNLOGGED)

    found = gateway.cli("audit", "shop", "t", check=False)
    assert found.returncode == 1
    for line in ('missing {"id":4}', 'changed {"id":2} in n', 'extra {"id":3}'):
        assert f"{db.name}.t: {line}\n" in found.stdout
    assert len(gateway.read(db.topic("t"))) == 3

    assert audit(gateway, "--repair")[0] == 1
    assert audit(gateway)[0] == 0
    if not keys:
        assert ops(wait_for_table(gateway, db)[3:]) == [("r", 2), ("r", 4), ("d", 3)]


@pytest.mark.parametrize("fixture", ["db", "pg_db"])
def test_writes_that_go_on_raise_no_false_alarm_and_are_never_overwritten(request, start_gateway, fixture):
    db = request.getfixturevalue(fixture)
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT, body TEXT)")
    db.execute(f"INSERT INTO t SELECT i, 0, CASE WHEN i < 50 THEN '{large(0)}' END FROM {numbers(3000)}")
    gateway, done = start_gateway(db, snapshots={"chunk_rows": 200}), threading.Event()

    def write():
        choices = random.Random(1)
        with db.connect() as session:
            while not done.is_set():
                some, other = choices.randrange(3000), choices.randrange(3000)
                session.execute(f"UPDATE t SET n = n + 1 WHERE id IN ({some}, {other % 50})")
                session.execute(f"DELETE FROM t WHERE id = {other}; UPDATE t SET id = {other} WHERE id = {some}")
                session.execute(f"DELETE FROM t WHERE id = {some}; INSERT INTO t VALUES ({some}, 1, NULL)")

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            results = [audit(gateway, *flags) for flags in ([], ["--repair"], [], ["--repair"])]
        finally:
            done.set()
        writer.result()

    assert [(code, tables["t"]["differences"]) for code, tables in results] == [(0, [])] * 4
    assert "r" not in {record.op for record in wait_for_table(gateway, db)[3000:]}


def test_it_respects_hidden_columns_snapshot_filters_and_an_outbox(db, start_gateway):
    db.execute("""
        CREATE TABLE t (id INT PRIMARY KEY, pin VARCHAR(9), word VARCHAR(9)); CREATE TABLE bare (n INT);
        CREATE TABLE outbox (id INT PRIMARY KEY, aggregatetype VARCHAR(9), aggregateid VARCHAR(9), payload TEXT);
        INSERT INTO t VALUES (1, 'a', 'a'), (2, 'b', 'b'), (30, 'c', 'c');
        INSERT INTO outbox VALUES (1, 'x', '1', '{}')""")
    gateway = start_gateway(
        db,
        columns={"exclude": [r".*\.pin"], "mask": [{"columns": r".*\.word", "length": 1}]},
        snapshots={"filters": [{"tables": r".*\.t", "where": "id < 10"}]},
        routes=[{"outbox": {}, "when": r".*\.outbox"}],
    )
    db.execute("SET sql_log_bin = 0; UPDATE t SET pin = 'z', word = 'z'")
    code, tables = audit(gateway, "--repair")
    assert (code, [tables[name]["outcome"] for name in ("t", "bare", "outbox")]) == (0, ["equal", "skipped", "skipped"])

    db.execute("INSERT INTO t VALUES (3, 'd', 'd'), (40, 'e', 'e')")
    audit(gateway, "--repair")
    assert [record.after for record in gateway.read(db.topic("t"), 3)[2:]] == [{"id": 3, "word": "*"}]


@pytest.mark.usefixtures("table")
def test_a_scheduled_audit_shows_in_the_status_and_the_metrics(db, start_gateway):
    gateway = start_gateway(db, audit={"every": "1s"})
    db.execute(UNLOGGED)

    wait_until(lambda: 'logweir_source_audit_tables_different{source="shop"} 1' in gateway.http("/metrics").text, "it")
    wait_until(lambda: "1 of 1 tables differed" in gateway.cli("status").stdout, "the status to have it")
    assert len(gateway.read(db.topic("t"))) == 3


@pytest.mark.usefixtures("table")
def test_an_audit_that_cannot_run_exits_with_2_and_says_why(db, start_gateway):
    gateway = start_gateway(db)
    unknown = gateway.cli("audit", "shop", "nothing", check=False)
    gateway.cli("source", "pause", "shop")
    paused = gateway.cli("audit", "shop", check=False)

    assert (unknown.returncode, paused.returncode) == (2, 2)
    assert "captures no table `nothing`" in unknown.stderr
    assert "resume" in paused.stderr
