"""What the tests share that compare a topic with its table."""

import hashlib
import json
from typing import Any

from harness import Gateway, PostgresDatabase, Record, by_key, fold
from publishing import wait_for_look

PLACEHOLDER = "__debezium_unavailable_value"


def large(seed: object) -> str:
    """A text that PostgreSQL cannot compress, and so stores out of line."""
    return hashlib.shake_128(repr(seed).encode()).hexdigest(2000)


def wait_for_table(gateway: Gateway, db: Any, table: str = "t", *key: str, topic: str | None = None) -> list[Record]:
    """Reads until the folded topic equals the table, in the columns that the table has now."""
    rows = by_key(db.query(f"SELECT * FROM {table}"), *key)
    columns = list(next(iter(rows.values()), {}))
    with gateway.reader(topic or db.topic(table)) as reader:

        def folded() -> dict[Any, Any]:
            reader.to_end()
            reader.poll()
            return {key: {name: row.get(name) for name in columns} for key, row in fold(reader.records).items()}

        try:
            return reader.until(lambda _: folded() == rows)
        except TimeoutError:
            assert folded() == rows, gateway.status()
            raise


def settle(gateway: Gateway, db: Any) -> None:
    """Waits until the source has noticed all DDL so far, and has done the repairs for it."""
    if isinstance(db, PostgresDatabase):
        wait_for_look(gateway, db)
    gateway.settle(db.server)


def audit(gateway: Gateway, *arguments: str) -> tuple[int, dict[str, Any]]:
    """The exit code, and the findings by each table's bare name."""
    result = gateway.cli("audit", "shop", *arguments, "--json", check=False)
    assert result.returncode in (0, 1), result.stdout + result.stderr
    return result.returncode, {each["table"].partition(".")[2]: each for each in json.loads(result.stdout)["tables"]}


def ops(records: list[Record]) -> list[tuple[Any, ...]]:
    """Each record's operation and key, without tombstones."""
    return [(record.op, *(record.key or {}).values()) for record in records if not record.is_tombstone]
