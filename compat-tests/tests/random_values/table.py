"""A table of random columns, and the events that its changes must give."""

from collections.abc import Iterable
from dataclasses import dataclass
from random import Random
from typing import Any

from harness import Database, Gateway
from harness.session import Row
from random_values.kinds import Kind

LENIENT = "SET sql_mode = 'ALLOW_INVALID_DATES'"
"""Lets a session store zero dates, impossible dates and the empty ENUM value."""

Change = tuple[str | None, Row | None, Row | None]


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    is_nullable: bool

    def declaration(self) -> str:
        return f"{self.name} {self.kind.declaration} {'NULL' if self.is_nullable else 'NOT NULL'}"

    def literal(self, rng: Random) -> str:
        return "NULL" if self.is_nullable and rng.random() < 0.15 else self.kind.literal(rng)

    def expected(self, selected: Any) -> Any:
        value = None if selected is None else self.kind.expected(selected)
        return self.kind.epoch if value is None and not self.is_nullable else value


class Table:
    """`changes` grows with each write, by what SELECT gives before and after it."""

    def __init__(self, db: Database, name: str, rng: Random, kinds: Iterable[Kind], key: Iterable[str] = ()) -> None:
        """`key` has ASC or DESC for each leading column that is in the primary key. Without it, the key is `id`."""
        self.db, self.name, self.rng = db, name, rng
        parts = [f"c{n} {order}" for n, order in enumerate(key)]
        self.columns = [Column(f"c{n}", kind, n >= len(parts) and rng.random() < 0.7) for n, kind in enumerate(kinds)]
        self.changes: list[Change] = []
        columns = ", ".join(column.declaration() for column in self.columns)
        self.definition = f"CREATE TABLE {name} (id INT NOT NULL, {columns}, PRIMARY KEY ({', '.join(parts) or 'id'}))"

    def create(self, options: str = "") -> None:
        self.db.execute(f"{self.definition} {options}")

    def insert(self, ids: range, op: str = "c") -> None:
        """A row whose key is taken is left out."""
        rows = (", ".join([str(n), *(column.literal(self.rng) for column in self.columns)]) for n in ids)
        self.db.execute(f"INSERT IGNORE INTO {self.name} VALUES ({'), ('.join(rows)})")
        self.changes += [(op, None, row) for row in self.select(ids)]

    def update(self, ids: range) -> None:
        """Gives half of the columns a new value."""
        before = self.select(ids)
        chosen = self.rng.sample(self.columns, (len(self.columns) + 1) // 2)
        assignments = ", ".join(f"{column.name} = {column.literal(self.rng)}" for column in chosen)
        self.db.execute(f"UPDATE IGNORE {self.name} SET {assignments} {self._where(ids)}")
        self.changes += [("u", old, new) for old, new in zip(before, self.select(ids), strict=True) if old != new]

    def delete(self, ids: range) -> None:
        self.changes += [("d", row, None) for row in self.select(ids)]
        self.db.execute(f"DELETE FROM {self.name} {self._where(ids)}")

    def select(self, ids: range) -> list[Row]:
        items = ", ".join(f"{column.kind.select.format(column.name)} AS {column.name}" for column in self.columns)
        rows = self.db.query(f"SELECT id, {items} FROM {self.name} {self._where(ids)}")
        return [row | {column.name: column.expected(row[column.name]) for column in self.columns} for row in rows]

    def events(self, gateway: Gateway) -> list[Change]:
        """The topic in the form of `changes`, without tombstones."""
        records = gateway.read(self.db.topic(self.name), len(self.changes))
        return [(r.op, self._observed(r.before), self._observed(r.after)) for r in records if not r.is_tombstone]

    def check(self, events: list[Change]) -> None:
        """Fails at the first value that is not as SELECT gave it."""
        assert [event[0] for event in events] == [change[0] for change in self.changes], self.definition
        for (op, *images), (_, *expected_images) in zip(events, self.changes, strict=True):
            for image, expected in zip(images, expected_images, strict=True):
                for column in self.columns if image and expected else []:
                    found, wanted = (row and row[column.name] for row in (image, expected))
                    assert found == wanted, f"{self.name}, {op}, {column.declaration()}: {found!r} is not {wanted!r}"
                assert image == expected, self.definition

    def _observed(self, image: Row | None) -> Row | None:
        if image is None:
            return None
        present = [column for column in self.columns if image[column.name] is not None]
        return image | {column.name: column.kind.observed(image[column.name]) for column in present}

    def _where(self, ids: range) -> str:
        return f"WHERE id >= {ids.start} AND id < {ids.stop} ORDER BY id"
