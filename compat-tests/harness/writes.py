"""A steady, seeded stream of transactions, and the changes that it must produce."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from harness.mysql import Database
from harness.postgres import PostgresDatabase
from harness.topics import Record

Change = tuple[int, str | None, int | None]
"""A row's id, the operation (`None` for a tombstone), and the row's version."""


def change_of(record: Record) -> Change:
    row = record.after or record.before
    return record.key["id"], record.op, row["version"] if row else None


class SteadyWrites:
    """Creates a table with `rows` rows. Inside a `with` block a thread inserts, updates and deletes in it.

    No change occurs twice, since an id is never reused and each update raises the row's version.
    """

    def __init__(
        self,
        database: Database | PostgresDatabase,
        table: str = "ledger",
        rows: int = 0,
        seed: int = 1,
        pause_seconds: float = 0.005,
    ) -> None:
        self.table = table
        self.topic = database.topic(table)
        self.changes: list[Change] = []
        """All that has been committed, in order, without the first `rows`."""
        self._session = database.connect()
        self._random = random.Random(seed)
        self._pause_seconds = pause_seconds
        self._rows = [(id_, 0) for id_ in range(rows)]
        self._next_id = rows
        self._stopping = threading.Event()
        self._session.execute(f"CREATE TABLE {table} (id INT PRIMARY KEY, version INT NOT NULL)")
        if isinstance(database, PostgresDatabase):
            self._session.execute(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
        self._session.insert(table, self._rows)

    def __enter__(self) -> Self:
        self._stopping.clear()
        self._pool = ThreadPoolExecutor(1)
        self._writer = self._pool.submit(self._write)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._pool.shutdown()
        self._writer.result()

    def move_to(self, database: Database | PostgresDatabase) -> None:
        """Goes on in a copy of the database, such as a promoted replica's. Call it outside the `with` block."""
        self._session = database.connect()

    def commit_one(self) -> None:
        """One transaction of a few statements."""
        changes: list[Change] = []
        statements = [self._statement(changes) for _ in range(self._random.choice([1, 1, 2, 8]))]
        self._session.execute("; ".join(["BEGIN", *statements, "COMMIT"]))
        self.changes += changes

    def _write(self) -> None:
        while not self._stopping.wait(self._pause_seconds):
            self.commit_one()

    def _statement(self, changes: list[Change]) -> str:
        op = self._random.choice("cuud") if self._rows else "c"
        if op == "c":
            ids = range(self._next_id, self._next_id + self._random.randint(1, 3))
            self._next_id = ids.stop
            self._rows += [(id_, 0) for id_ in ids]
            changes += [(id_, "c", 0) for id_ in ids]
            return f"INSERT INTO {self.table} VALUES " + ", ".join(f"({id_}, 0)" for id_ in ids)
        index = self._random.randrange(len(self._rows))
        id_, version = self._rows[index]
        if op == "u":
            self._rows[index] = (id_, version + 1)
            changes.append((id_, "u", version + 1))
            return f"UPDATE {self.table} SET version = version + 1 WHERE id = {id_}"
        del self._rows[index]
        changes += [(id_, "d", version), (id_, None, None)]
        return f"DELETE FROM {self.table} WHERE id = {id_}"
