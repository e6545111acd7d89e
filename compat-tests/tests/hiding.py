"""What the tests of hidden columns share."""

from typing import Any

import pyarrow.parquet
from confluent_kafka.admin import AdminClient

from harness import DEADLINE_SECONDS, Gateway, PostgresDatabase, Record
from harness.tiers import wait_for_parquet
from viewing import read_all

SECRET = "hush"


def named(database: Any, column: str) -> str:
    """The full name of `table.column`."""
    return f"{'public' if isinstance(database, PostgresDatabase) else database.name}.{column}"


def pattern(database: Any, column: str) -> str:
    return named(database, column).replace(".", r"\.")


def like(database: Any, table: str) -> str:
    return f"(LIKE {table} INCLUDING ALL)" if isinstance(database, PostgresDatabase) else f"LIKE {table}"


def row_of(gateway: Gateway, database: Any, table: str, id_: int) -> dict[str, Any]:
    """Waits for the row, which may come from the log or from a backfill."""

    def found(records: list[Record]) -> Any:
        return next((record.after for record in records if (record.after or {}).get("id") == id_), None)

    return dict(found(gateway.read_until(database.topic(table), found)))


def all_served(gateway: Gateway) -> str:
    """Every record of every topic, and what the HTTP routes say of their schemas."""
    topics = list(AdminClient({"bootstrap.servers": gateway.broker}).list_topics(timeout=DEADLINE_SECONDS).topics)
    records = [(r.raw_key, r.raw_value, r.headers) for each in read_all(gateway, topics).values() for r in each]
    return repr([records, [gateway.http(f"/v1/topics/{topic}/schemas").text for topic in topics]])


def all_stored(gateway: Gateway) -> str:
    """The rows and the definitions of every Parquet file. The gateway needs `QUICK` storage."""
    wait_for_parquet(gateway)
    gateway.stop()
    tables = [pyarrow.parquet.read_table(path) for path in gateway.storage.glob("topics/**/*.parquet")]
    assert tables
    return repr([(table.to_pylist(), table.schema.metadata) for table in tables])
