"""What the tests of transactions, snapshots and failover share."""

import re
import shlex
from collections.abc import Iterable
from typing import Any

from harness import Database, Gateway, Record, by_key, fold, wait_until

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL DEFAULT 0)"


def numbers(count: int) -> str:
    """A derived table whose column `i` runs from 0 to below `count`."""
    digit = "(" + " UNION ALL ".join(f"SELECT {value} AS d" for value in range(10)) + ")"
    places = range(len(str(count - 1)))
    value = " + ".join(f"d{place}.d * {10**place}" for place in places)
    digits = ", ".join(f"{digit} d{place}" for place in places)
    return f"(SELECT {value} AS i FROM {digits} WHERE {value} < {count} ORDER BY i LIMIT {count}) numbers"


def events(records: Iterable[Record]) -> list[tuple[str | None, int]]:
    """Each record's operation and id, without tombstones."""
    return [(record.op, (record.after or record.before)["id"]) for record in records if not record.is_tombstone]


def read_all(gateway: Gateway, database: Database, table: str = "t") -> list[Record]:
    """The table's topic, once the source has read the whole log and has no snapshot left."""
    gateway.catch_up(database.server)
    gateway.wait_for_state("streaming")
    return gateway.read(database.topic(table))


def await_fold(gateway: Gateway, database: Database, table: str = "t") -> list[Record]:
    """Reads until the topic, folded by key, equals the table."""
    expected = by_key(database.query(f"SELECT * FROM {table}"))
    return gateway.read_until(database.topic(table), lambda records: records and fold(records) == expected)


def await_failure(gateway: Gateway) -> dict[str, str]:
    return dict(gateway.wait_for_state("failed")["error"])


def run_printed(gateway: Gateway, text: str, command: str) -> None:
    """Runs the `logweir COMMAND ...` that a message prints, as a shell would."""
    found = re.search(f"`logweir ({command}[^`]*)`", text)
    assert found, f"no `logweir {command}` in: {text}"
    gateway.cli(*shlex.split(found[1]))


def interventions(gateway: Gateway) -> str:
    return "\n".join(item["what"] for item in gateway.status()["interventions"])


def await_warning(gateway: Gateway, text: str) -> str:
    def matching() -> Any:
        return next((warning for warning in gateway.status()["warnings"] if text in warning), None)

    return str(wait_until(matching, lambda: f"a warning about {text!r} in {gateway.status()}"))


class Gate:
    """Stops a snapshot at one row: its `condition` holds for every row, but waits there until `open`."""

    def __init__(self, database: Database, at_id: int, name: str = "gate") -> None:
        self._session, self._prefix = database.connect(), f"{name}-{database.name}-"
        # MySQL would take a lock with a constant name before the first row.
        self._name, lock = f"{self._prefix}{at_id}", f"CONCAT('{self._prefix}', id)"
        self.condition = f"id <> {at_id} OR GET_LOCK({lock}, 300) AND RELEASE_LOCK({lock})"
        self._session.execute("DO GET_LOCK(%s, 300)", self._name)

    def snapshots(self, table: str = "t", **options: object) -> dict[str, object]:
        """The `snapshots` of a source whose first snapshot stops here."""
        return {"chunk_rows": 100, "filters": [{"tables": rf".*\.{table}", "where": self.condition}], **options}

    def await_arrival(self) -> None:
        sql = "SELECT COUNT(*) FROM information_schema.processlist WHERE state = 'User lock' AND info LIKE %s"
        wait_until(lambda: self._session.scalar(sql, f"%'{self._prefix}'%"), "a snapshot to reach the gate")

    def open(self) -> None:
        self._session.execute("DO RELEASE_LOCK(%s)", self._name)
