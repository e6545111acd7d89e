"""What the tests of produced topics share."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import duckdb
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.admin._config import AlterConfigOpType, ConfigEntry, ConfigResource
from confluent_kafka.cimpl import NewTopic

from harness import DEADLINE_SECONDS, Gateway


def result(futures: Mapping[Any, Any]) -> Any:
    (future,) = futures.values()
    return future.result(DEADLINE_SECONDS)


def create(
    admin: AdminClient, name: str, partitions: int = 1, settings: dict[str, str] | None = None, **options: Any
) -> Any:
    return admin.create_topics([NewTopic(name, partitions, 3, config=settings or {})], **options)


def edit(admin: AdminClient, name: str, key: str, operation: str, value: str, kind: str = "topic") -> Any:
    entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType[operation])
    return admin.incremental_alter_configs([ConfigResource(kind, name, incremental_configs=[entry])])


def produce(
    gateway: Gateway, topic: str, records: Iterable[dict[str, Any]], options: dict[str, Any] | None = None
) -> list[int]:
    """Each record is the keywords of `Producer.produce`. Returns each one's error code, or 0."""
    codes = []
    producer = Producer({"bootstrap.servers": gateway.broker, "log_level": 0, **(options or {})})
    for record in records:
        producer.produce(topic, **record, on_delivery=lambda error, _: codes.append(error.code() if error else 0))
    assert producer.flush(DEADLINE_SECONDS) == 0
    return codes


def stored(gateway: Gateway, topic: str, columns: str = '"offset", key, value') -> list[Any]:
    """The rows of the topic's Parquet files, once none is being replaced."""
    with contextlib.suppress(duckdb.Error):
        files = str(gateway.storage / "topics" / topic / "*" / "*.parquet")
        return duckdb.execute(f"SELECT {columns} FROM read_parquet(?) ORDER BY 1", [files]).fetchall()
    return []
