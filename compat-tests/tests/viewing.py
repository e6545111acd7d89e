"""What the tests of views share."""

from collections.abc import Callable, Iterable
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from harness import DEADLINE_SECONDS, Database, Gateway, Record, config_for, wait_until


def with_views(database: Any, views: dict[str, Any], storage: Any = None, **source: Any) -> dict[str, Any]:
    return config_for(database, storage, **source) | {"views": views}


def changes(records: list[Record]) -> list[tuple[str | None, Any]]:
    """Each record's operation and id."""
    return [(record.op, record.key and record.key["id"]) for record in records]


def places(records: list[Record]) -> dict[tuple[int, int], tuple[Any, ...]]:
    return {(r.partition, r.offset): (r.timestamp_ms, r.raw_key, r.raw_value, r.headers) for r in records}


def ask(gateway: Gateway, question: Callable[[Consumer], Any]) -> Any:
    settings = {"enable.partition.eof": True, "enable.auto.commit": False, "fetch.wait.max.ms": 50, "log_level": 2}
    consumer = Consumer({"bootstrap.servers": gateway.broker, "group.id": "asking", **settings})
    try:
        return question(consumer)
    finally:
        consumer.close()


def read_all(gateway: Gateway, topics: Iterable[str], partitions: int = 1) -> dict[str, list[Record]]:
    """Many topics up to their present ends, through one consumer."""
    records: dict[str, list[Record]] = {topic: [] for topic in topics}
    unfinished = {(topic, partition) for topic in records for partition in range(partitions)}

    def poll(consumer: Consumer) -> bool:
        gateway.process.expect_running()
        for message in consumer.consume(10_000, 0.05):
            record, error = Record.of(message), message.error()
            if error is None:
                records[record.topic].append(record)
            else:
                assert error.code() == KafkaError._PARTITION_EOF, error
                unfinished.discard((record.topic, record.partition))
        return not unfinished

    def read(consumer: Consumer) -> None:
        consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in unfinished])
        wait_until(lambda: poll(consumer), lambda: f"the end of {unfinished}")

    ask(gateway, read)
    return records


def bounds(gateway: Gateway, topic: str, partition: int = 0) -> tuple[int, int]:
    """The start and the end, as ListOffsets gives them."""
    start, end = ask(gateway, lambda c: c.get_watermark_offsets(TopicPartition(topic, partition), DEADLINE_SECONDS))
    return start, end


def problem_of(gateway: Gateway, view: str) -> str | None:
    (status,) = (each for each in gateway.http("/v1/views").json()["views"] if each["name"] == view)
    return None if status["problem"] is None else str(status["problem"])


def wait_for_problem(gateway: Gateway, view: str, text: str) -> None:
    wait_until(lambda: text in (problem_of(gateway, view) or ""), lambda: f"{text!r}, not {problem_of(gateway, view)}")


def fill(database: Database, table: str, first: int, end: int, others: str) -> None:
    """Inserts a row for each `n` in a range, with `n` as its id and `others` after it."""
    numbers = f"WITH RECURSIVE numbers (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {end})"
    database.execute(f"SET cte_max_recursion_depth = {end}")
    database.execute(f"INSERT INTO {table} {numbers} SELECT n, {others} FROM numbers")
