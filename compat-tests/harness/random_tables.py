"""Random schemas with foreign keys, large values and partitions, and random statements on them."""

import hashlib
import itertools
import random
from contextlib import suppress
from dataclasses import dataclass, field

import psycopg
import pymysql

from harness.mysql import Database
from harness.postgres import PostgresDatabase

_IDS = 12
_ACTIONS = ["CASCADE", "CASCADE", "SET NULL"]
_REFUSALS = (pymysql.err.IntegrityError, pymysql.err.OperationalError, psycopg.errors.IntegrityError)


@dataclass
class Table:
    name: str
    key: list[str] = field(default_factory=lambda: ["id"])
    has_parent: bool = False
    added: list[str] = field(default_factory=list)


class RandomTables:
    """Tables named `r_*`, each with `id`, `n`, `body` and `up`. All but the last two may have a foreign key in `up`."""

    def __init__(self, seed: object, is_postgres: bool) -> None:
        self._random, self._is_postgres, self._numbers = random.Random(repr(seed)), is_postgres, itertools.count()
        self.tables = [Table(f"r_{number}", has_parent=number > 0) for number in range(4)]
        self.tables += [Table("r_plain"), Table("r_parts")]

    def create(self, db: Database | PostgresDatabase) -> None:
        for place, table in enumerate(self.tables[:-1]):
            key = ""
            if table.has_parent:
                parent = self._random.choice(self.tables[: place + 1]).name
                on_delete, on_update = self._random.choices(_ACTIONS, k=2)
                key = f", FOREIGN KEY (up) REFERENCES {parent} (id) ON DELETE {on_delete} ON UPDATE {on_update}"
            db.execute(f"CREATE TABLE {table.name} ({_columns()}{key})")
        parts = f"CREATE TABLE r_parts ({_columns()}) PARTITION BY RANGE (id)"
        if self._is_postgres:
            db.execute(f"{parts}; {_POSTGRES_LOW}; CREATE TABLE high PARTITION OF r_parts FOR VALUES FROM (6) TO (99)")
        else:
            db.execute(f"{parts} (PARTITION low VALUES LESS THAN (6), PARTITION high VALUES LESS THAN (99))")
        for table in self.tables * _IDS:
            self.run(db, self._insert(table))

    def step(self, db: Database | PostgresDatabase, ddl_share: float = 0.05) -> None:
        self.run(db, self._ddl() if self._random.random() < ddl_share else self._dml())

    def run(self, db: Database | PostgresDatabase, sql: str) -> None:
        """The database refuses many random statements, for their keys."""
        with suppress(*_REFUSALS):
            db.execute(sql)

    def _id(self) -> int:
        return self._random.randrange(_IDS)

    def _body(self) -> str:
        return hashlib.shake_128(self._random.randbytes(8)).hexdigest(self._random.choice([4, 2000]))

    def _insert(self, table: Table) -> str:
        up = self._random.choice([self._id(), self._id(), "NULL"])
        return f"INSERT INTO {table.name} (id, n, body, up) VALUES ({self._id()}, {self._id()}, '{self._body()}', {up})"

    def _dml(self) -> str:
        table = self._random.choice(self.tables)
        some = f"WHERE id = {self._id()}"
        return self._random.choice(
            [
                *[self._insert(table)] * 4,
                f"UPDATE {table.name} SET n = n + 1 WHERE id < {self._id()}",
                f"UPDATE {table.name} SET body = '{self._body()}' {some}",
                f"UPDATE {table.name} SET up = {self._id()} {some}",
                f"UPDATE {table.name} SET id = {self._id()} {some}",
                f"DELETE FROM {table.name} {some}",
            ]
        )

    def _ddl(self) -> str:
        return self._random.choice(
            [self._add_column, self._change_column, self._lose_rows, self._replace, self._rekey]
        )()

    def _add_column(self) -> str:
        table, number = self._random.choice(self.tables), next(self._numbers)
        if len(table.added) > 1:
            return f"ALTER TABLE {table.name} DROP COLUMN {table.added.pop(0)}"
        table.added.append(f"x{number}")
        return f"ALTER TABLE {table.name} ADD x{number} INT DEFAULT {self._random.choice([number, 'NULL'])}"

    def _change_column(self) -> str:
        table = self._random.choice(self.tables)
        if self._is_postgres:
            return f"ALTER TABLE {table.name} ALTER body TYPE text USING reverse(body)"
        kind = self._random.choice(["INT", "BIGINT", "VARCHAR(9)"])
        return f"ALTER TABLE {table.name} MODIFY n {kind} NOT NULL"

    def _lose_rows(self) -> str:
        if self._is_postgres:
            return self._random.choice(["TRUNCATE r_plain", "TRUNCATE high", f"DROP TABLE low; {_POSTGRES_LOW}"])
        return self._random.choice(["TRUNCATE r_plain", "ALTER TABLE r_parts TRUNCATE PARTITION low"])

    def _replace(self) -> str:
        like = "(LIKE r_plain INCLUDING ALL)" if self._is_postgres else "LIKE r_plain"
        copy = f"CREATE TABLE staging {like}; INSERT INTO staging SELECT * FROM r_plain WHERE id <> {self._id()}"
        index = "; ALTER INDEX staging_pkey RENAME TO r_plain_pkey" if self._is_postgres else ""
        return f"{copy}; DROP TABLE r_plain; ALTER TABLE staging RENAME TO r_plain{index}"

    def _rekey(self) -> str:
        plain = self.tables[-2]
        if plain.key != ["id"]:
            return self._add_column()
        plain.key = ["id", "n"]
        old = "CONSTRAINT r_plain_pkey" if self._is_postgres else "PRIMARY KEY"
        return f"ALTER TABLE r_plain DROP {old}, ADD PRIMARY KEY (id, n)"


_POSTGRES_LOW = "CREATE TABLE low PARTITION OF r_parts FOR VALUES FROM (0) TO (6)"


def _columns() -> str:
    return "id INT PRIMARY KEY, n INT NOT NULL, body TEXT, up INT"
