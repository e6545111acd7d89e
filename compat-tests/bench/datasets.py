"""The data of the workloads. Each set is loaded once, on a server of its own, so that no log holds another's."""

import itertools
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from harness import Database, Gateway, Minio, Server, config_for
from harness.gateway import Config

COLUMNS = "(id INT PRIMARY KEY, k INT, c VARCHAR(120), pad VARCHAR(60))"
_K_MAX = 1_000_000
RANDOM_VALUES = f"FLOOR(RAND() * {_K_MAX}), HEX(RANDOM_BYTES(60)), HEX(RANDOM_BYTES(30))"
STATEMENT_ROWS = 1000
_WIDE_COLUMNS = {
    "BIGINT": "FLOOR(RAND() * 1e12)",
    "VARCHAR(20)": "HEX(RANDOM_BYTES(8))",
    "DECIMAL(12, 2)": "RAND() * 1e6",
    "DATETIME(6)": "NOW(6) - INTERVAL n MINUTE",
    "DOUBLE": "RAND()",
}
_SETTINGS = {
    "innodb_buffer_pool_size": "1G",
    "innodb_redo_log_capacity": "1G",
    "innodb_file_per_table": "OFF",
    "innodb_stats_auto_recalc": "OFF",
    "max_connections": 1000,
    "table_open_cache": 8000,
    "table_definition_cache": 8000,
}


@dataclass(frozen=True)
class Log:
    """Table `t`, whose changes after the GTID set `start` make `records` records, and `live` for later writes."""

    database: Database
    start: str
    records: int
    bucket: Path | None = None
    """That of a gateway which was stopped at `start`. One without it reads the log twice, first for its DDL."""

    @property
    def topic(self) -> str:
        return self.database.topic("t")

    def config(self, output: str = "json", **storage: Any) -> Config:
        return config_for(self.database, storage, snapshot="never", start=self.start, format=output)


class Datasets:
    def __init__(self, scale: float, stack: ExitStack) -> None:
        self.scale = scale
        self.stack = stack

    def scaled(self, count: int, step: int = 1) -> int:
        """`count` at this scale, as a positive multiple of `step`."""
        return max(1, round(count * self.scale / step)) * step

    def new_database(self, purpose: str) -> Database:
        print(f"loading {purpose}", file=sys.stderr)
        return self.stack.enter_context(Server("mysql", _SETTINGS)).create_database("bench")

    def empty_table(self, purpose: str) -> Database:
        database = self.new_database(purpose)
        database.execute(f"CREATE TABLE t {COLUMNS}")
        return database

    @cached_property
    def minio(self) -> Minio:
        return self.stack.enter_context(Minio())

    @cached_property
    def idle(self) -> Database:
        """No history: workloads write to it as they measure."""
        return self.empty_table("an empty table")

    @cached_property
    def inserts(self) -> Log:
        log = self._new_log("inserts", self.scaled(1_000_000, STATEMENT_ROWS))
        _insert(log.database, log.records)
        return log

    @cached_property
    def shared_log(self) -> Log:
        """Inserts for many sources to read: enough to fill the tail of one."""
        log = self._new_log("inserts for many sources", self.scaled(120_000, STATEMENT_ROWS))
        _insert(log.database, log.records)
        return log

    @cached_property
    def tenfold_inserts(self) -> Log:
        log = self._new_log("ten times the inserts", 10 * self.inserts.records)
        _insert(log.database, log.records)
        return log

    @cached_property
    def backlog(self) -> Log:
        return self._backlog("the backlog", has_parents=False)

    @cached_property
    def backlog_of_children(self) -> Log:
        """Its table has a cascading foreign key, so all its rows go to the row store."""
        return self._backlog("the backlog of children", has_parents=True)

    def _backlog(self, purpose: str, has_parents: bool) -> Log:
        deletes = self.scaled(250_000, STATEMENT_ROWS)
        inserts, updates = 4 * deletes, 2 * deletes
        log = self._new_log(purpose, inserts + updates + 2 * deletes)
        if has_parents:
            log.database.execute("CREATE TABLE parents (id INT PRIMARY KEY)")
            for first in range(0, _K_MAX + 1, STATEMENT_ROWS):
                log.database.execute(f"INSERT INTO parents SELECT {first} + n FROM numbers")
            log.database.execute("ALTER TABLE t ADD FOREIGN KEY (k) REFERENCES parents (id) ON DELETE CASCADE")
            log = replace(log, start=log.database.server.gtids())
        log = self._with_bucket(log)
        _insert(log.database, inserts)
        for ids in id_ranges(0, updates):
            log.database.execute(f"UPDATE t SET k = k + 1, c = HEX(RANDOM_BYTES(60)) WHERE {ids}")
        for ids in id_ranges(updates, deletes):
            log.database.execute(f"DELETE FROM t WHERE {ids}")
        return log

    @cached_property
    def transaction(self) -> Log:
        log = self._new_log("one large transaction", self.scaled(10_000_000, STATEMENT_ROWS))
        log.database.execute("BEGIN")
        _insert(log.database, log.records)
        log.database.execute("COMMIT")
        return log

    @cached_property
    def single_rows(self) -> Log:
        log = self._new_log("single-row transactions", self.scaled(300_000, STATEMENT_ROWS))
        log = self._with_bucket(log)
        for first in range(0, log.records, STATEMENT_ROWS):
            keys = range(first, first + STATEMENT_ROWS)
            log.database.execute(";".join(f"INSERT INTO t VALUES ({key}, {RANDOM_VALUES})" for key in keys))
        return log

    @cached_property
    def wide(self) -> Log:
        """The table has 46 more columns."""
        extra = list(itertools.islice(itertools.cycle(_WIDE_COLUMNS.items()), 46))
        additions = ", ".join(f"ADD extra{number} {kind}" for number, (kind, _) in enumerate(extra))
        log = self._new_log("a wide table", self.scaled(300_000, STATEMENT_ROWS))
        log.database.execute(f"ALTER TABLE t {additions}")
        log = self._with_bucket(replace(log, start=log.database.server.gtids()))
        _insert(log.database, log.records, ", ".join([RANDOM_VALUES, *(value for _, value in extra)]))
        return log

    @cached_property
    def many_tables(self) -> tuple[Database, list[str]]:
        return self._tables(5000)

    @cached_property
    def fewer_tables(self) -> tuple[Database, list[str]]:
        return self._tables(500)

    def _tables(self, count: int) -> tuple[Database, list[str]]:
        """Each table has one row."""
        database = self.new_database(f"{count:,} tables")
        tables = [f"t{number}" for number in range(self.scaled(count))]
        for table in tables:
            database.execute(f"CREATE TABLE {table} {COLUMNS}; INSERT INTO {table} VALUES (1, {RANDOM_VALUES})")
        return database, tables

    def _with_bucket(self, log: Log) -> Log:
        gateway = self.stack.enter_context(Gateway(log.config())).start()
        gateway.wait_for_state()
        gateway.settle(log.database.server)
        gateway.stop()
        return replace(log, bucket=gateway.storage)

    def _new_log(self, purpose: str, records: int) -> Log:
        database = self.empty_table(purpose)
        database.execute(f"CREATE TABLE live {COLUMNS}")
        database.execute("CREATE TEMPORARY TABLE numbers (n INT PRIMARY KEY)")
        database.insert("numbers", [(number,) for number in range(STATEMENT_ROWS)])
        return Log(database, database.server.gtids(), records)


def _insert(database: Database, rows: int, values: str = RANDOM_VALUES) -> None:
    for first in range(0, rows, STATEMENT_ROWS):
        database.execute(f"INSERT INTO t SELECT {first} + n, {values} FROM numbers")


def id_ranges(start: int, rows: int) -> Iterator[str]:
    for first in range(start, start + rows, STATEMENT_ROWS):
        yield f"id >= {first} AND id < {first + STATEMENT_ROWS}"
