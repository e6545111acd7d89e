"""The workloads of the row store and of audits."""

import statistics
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from bench import capture, postgres
from bench.clients import PATIENCE_SECONDS, Kcat, wait_for_topic
from bench.datasets import COLUMNS, STATEMENT_ROWS, Datasets
from bench.figures import Figure, cost, peak_megabytes
from harness import Database, Gateway, PostgresDatabase, config_for, wait_until

_MEMORY_GOAL = "< 400"
_PAIRS = 7
_CHILDREN_PER_PARENT = 10


def exact_cost(data: Datasets) -> list[Figure]:
    """the backlogs, whose table needs no row store, with `exact_tables` on and off in turn"""
    log, pg_log = data.backlog, postgres.backlog_log(data)

    def from_mysql(is_exact: bool) -> list[Figure]:
        config = config_for(log.database, snapshot="never", start=log.start, exact_tables=is_exact)
        return capture.into_kcat(config, log.topic, log.records, "", "", log.bucket)

    def from_postgres(is_exact: bool) -> list[Figure]:
        return pg_log.stream("", {"exact_tables": is_exact})

    return [*_cost_of_exactness("MySQL", from_mysql), *_cost_of_exactness("PostgreSQL", from_postgres)]


def _cost_of_exactness(engine: str, measure: Callable[[bool], list[Figure]]) -> list[Figure]:
    rates, times = [], []
    for number in range(_PAIRS):
        order = (True, False) if number % 2 else (False, True)
        figures = {is_exact: measure(is_exact) for is_exact in order}
        rates.append(100 * figures[True][0].value / figures[False][0].value)
        times.append(100 * figures[True][2].value / figures[False][2].value)
    return [
        Figure(f"{engine}: records/s with it, % of those without", statistics.median(rates), "≥ 97"),
        Figure("  CPU time, %", statistics.median(times)),
    ]


@cache
def _family(data: Datasets, children: int, per_parent: int) -> Database:
    """`t` has the children of `parents`."""
    database = data.new_database(f"{children:,} children")
    database.execute("CREATE TABLE parents (id INT PRIMARY KEY)")
    database.execute(f"CREATE TABLE t {COLUMNS}")
    database.execute("ALTER TABLE t ADD FOREIGN KEY (k) REFERENCES parents (id) ON DELETE CASCADE")
    _fill(database, children, per_parent)
    return database


def _fill(database: Database, children: int, per_parent: int) -> None:
    with database.connect() as session:
        session.execute("CREATE TEMPORARY TABLE numbers (n INT PRIMARY KEY)")
        session.insert("numbers", [(number,) for number in range(STATEMENT_ROWS)])
        for first in range(0, children, STATEMENT_ROWS):
            parent = f"({first} + n) DIV {per_parent}"
            session.execute(f"INSERT IGNORE INTO parents SELECT DISTINCT {parent} FROM numbers")
            texts = "HEX(RANDOM_BYTES(60)), HEX(RANDOM_BYTES(30))"
            session.execute(f"INSERT INTO t SELECT {first} + n, {parent}, {texts} FROM numbers")


def _capture_all(gateway: Gateway, database: Database | PostgresDatabase) -> None:
    wait_for_topic(gateway.start(), database.topic("t"))
    gateway.wait_for_state(timeout=PATIENCE_SECONDS)
    gateway.settle(database.server, timeout=PATIENCE_SECONDS)


def cascade(data: Datasets) -> list[Figure]:
    """the delete of one parent of a million children"""
    children = data.scaled(1_000_000, STATEMENT_ROWS)
    database = _family(data, children, children)
    with Gateway(config_for(database)) as gateway:
        _capture_all(gateway, database)
        database.execute("DELETE FROM parents")
        began = time.monotonic()
        Kcat(gateway, 2 * children, "-t", database.topic("t"), offset=children).wait()
        seconds = time.monotonic() - began
        figures = [
            Figure(f"From the commit to the last of {children:,} deletes, s", seconds),
            *cost(gateway, _MEMORY_GOAL),
        ]
    _fill(database, children, children)
    return figures


def row_store(data: Datasets) -> list[Figure]:
    """a row store of ten million rows in MinIO: building it, and a cascade on a node with an empty disk"""
    children = data.scaled(10_000_000, STATEMENT_ROWS)
    database = _family(data, children, _CHILDREN_PER_PARENT)
    bucket, topic = data.minio.create_bucket(), database.topic("t")
    children = database.scalar("SELECT COUNT(*) FROM t")
    with Gateway(config_for(database), bucket) as gateway:
        began = time.monotonic()
        _capture_all(gateway, database)
        figures = [
            Figure(f"Rows/s in the snapshot, of {children:,}", children / (time.monotonic() - began)),
            Figure("Peak memory meanwhile, MB", peak_megabytes(gateway), _MEMORY_GOAL),
        ]
        gateway.stop()

    database.execute("UPDATE t SET c = HEX(RANDOM_BYTES(60)) ORDER BY id DESC LIMIT 1")
    database.execute("DELETE FROM parents ORDER BY id LIMIT 1")
    with Gateway(config_for(database), bucket) as gateway:
        began = time.monotonic()
        gateway.start()
        for what, count in [("an update", 1), ("a cascade", 1 + 2 * _CHILDREN_PER_PARENT)]:
            Kcat(gateway, count, "-t", topic, offset=children).wait()
            figures.append(Figure(f"From a start with an empty disk to {what}, s", time.monotonic() - began, "< 15"))
        return [*figures, Figure("Peak memory of that node, MB", peak_megabytes(gateway), _MEMORY_GOAL)]


def audit(data: Datasets) -> list[Figure]:
    """`logweir audit` of a table of a million rows"""
    log, pg_log = data.inserts, postgres.inserts_log(data)
    slot = {"slot": {"name": postgres.unused_slot_name()}}
    sources: list[tuple[str, Database | PostgresDatabase, dict[str, Any]]] = [
        ("MySQL", log.database, {"tables": {"include": [f"{log.database.name}.t"]}}),
        ("PostgreSQL", pg_log.database, slot),
    ]
    figures = []
    for engine, database, keys in sources:
        with Gateway(config_for(database, **keys)) as gateway:
            _capture_all(gateway, database)
            wait_until(lambda: gateway.status()["journal"]["commit_age_seconds"] == 0, "the last commit")
            began = time.monotonic()
            gateway.cli("audit", "shop")
            figures.append(Figure(f"{engine}: rows/s", log.records / (time.monotonic() - began), "≥ 400,000"))
            figures.append(Figure("  Peak memory, MB", peak_megabytes(gateway)))
    return figures


WORKLOADS = [exact_cost, cascade, row_store, audit]
