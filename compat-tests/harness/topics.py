"""Reading topics with a stock client, and folding the changes into the table that they describe."""

import json
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from harness.resource import Resource
from harness.session import Row
from harness.waiting import DEADLINE_SECONDS, wait_until

Key = tuple[Any, ...]

_POLL_SECONDS = 0.02
_POLL_RECORDS = 10_000
# What a client reports while its broker restarts. Any other error fails the test.
_CONNECTION_ERRORS = {KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN, KafkaError._TIMED_OUT}


@dataclass(frozen=True)
class Record:
    """A Kafka record. `key` and `value` are its JSON, without Connect's `schema` and `payload` wrapper."""

    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    raw_key: bytes | None
    raw_value: bytes | None
    headers: tuple[tuple[str, bytes | None], ...]

    @classmethod
    def of(cls, message: Message) -> Self:
        fields: Any = message
        place = fields.topic(), fields.partition(), fields.offset()
        return cls(*place, fields.timestamp()[1], fields.key(), fields.value(), tuple(fields.headers() or ()))

    @cached_property
    def key(self) -> Any:
        return _payload(self.raw_key)

    @cached_property
    def value(self) -> Any:
        return _payload(self.raw_value)

    @property
    def is_tombstone(self) -> bool:
        return self.raw_value is None

    @property
    def op(self) -> str | None:
        """`r`, `c`, `u`, `d` or `t`; `None` for a tombstone."""
        return None if self.is_tombstone else str(self.value["op"])

    @property
    def before(self) -> Any:
        return None if self.is_tombstone else self.value.get("before")

    @property
    def after(self) -> Any:
        return None if self.is_tombstone else self.value.get("after")


def _payload(raw: bytes | None) -> Any:
    parsed = None if raw is None else json.loads(raw)
    return parsed["payload"] if isinstance(parsed, dict) and parsed.keys() == {"schema", "payload"} else parsed


def fold(records: Iterable[Record]) -> dict[Key, Row]:
    """The rows that are left after applying `records` in order, by the values of their key."""
    rows: dict[Key, Row] = {}
    for record in records:
        if record.op == "t":
            rows.clear()
        elif record.after is None:
            rows.pop(tuple(record.key.values()), None)
        else:
            rows[tuple(record.key.values())] = record.after
    return rows


def by_key(rows: Iterable[Row], *columns: str) -> dict[Key, Row]:
    """The result of a query in the shape that `fold` gives. The key is `id` unless `columns` are named."""
    return {tuple(row[column] for column in columns or ("id",)): row for row in rows}


def wait_for_partitions(consumer: Consumer, topic: str, check: Callable[[], None]) -> list[int]:
    """The topic's partitions, once it exists. `check` is called meanwhile, and raises if waiting is pointless."""

    def partitions() -> list[int]:
        check()
        try:
            metadata = consumer.list_topics(topic, timeout=5).topics[topic]
        except KafkaException:
            return []
        return [] if metadata.error else sorted(metadata.partitions)

    return wait_until(partitions, f"topic {topic} to exist")


class Reader(Resource):
    """A librdkafka consumer of all partitions of a topic, outside any group. It stays connected across restarts.

    It waits for the topic to exist. `records` holds all that it has read. It never resets its offset: an
    out-of-range answer fails the test.
    """

    def __init__(
        self,
        broker: str,
        topic: str,
        offset: int | None = None,
        options: Mapping[str, Any] | None = None,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self.topic = topic
        self.records: list[Record] = []
        self._check = check
        self._at_end: set[int] = set()
        self._connection_errors: deque[str] = deque(maxlen=3)
        self._consumer = Consumer(
            {
                "bootstrap.servers": broker,
                "group.id": "harness-reader",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "error",
                "check.crcs": True,
                "fetch.wait.max.ms": 100,
                "fetch.error.backoff.ms": 20,
                "fetch.queue.backoff.ms": 10,
                "reconnect.backoff.ms": 10,
                "reconnect.backoff.max.ms": 100,
                "receive.message.max.bytes": 2_000_000_000,
                "log_level": 2,
                **(options or {}),
            }
        )
        try:
            self.partitions = wait_for_partitions(self._consumer, topic, check)
        except BaseException:
            self.close()
            raise
        start = OFFSET_BEGINNING if offset is None else offset
        self._consumer.assign([TopicPartition(topic, partition, start) for partition in self.partitions])

    def poll(self) -> None:
        """Adds what has arrived to `records`."""
        for message in self._consumer.consume(_POLL_RECORDS, _POLL_SECONDS):
            error = message.error()
            if error is None:
                record = Record.of(message)
                self.records.append(record)
                self._at_end.discard(record.partition)
            elif error.code() == KafkaError._PARTITION_EOF:
                self._at_end.add(message.partition() or 0)
            elif error.code() in _CONNECTION_ERRORS:
                self._connection_errors.append(error.str())
            else:
                raise KafkaException(error)

    def until(
        self, done: Callable[[list[Record]], object], what: str = "a condition", timeout: float = DEADLINE_SECONDS
    ) -> list[Record]:
        """Reads until `done(records)`, and returns all records so far."""
        deadline = time.monotonic() + timeout
        while not done(self.records):
            self._check()
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"gave up after {timeout:g} s waiting for {what} on {self.topic}: read {len(self.records)} records,"
                    f" ending with {self.records[-2:]}; connection errors: {list(self._connection_errors)}"
                )
            self.poll()
        return list(self.records)

    def to_count(self, count: int, timeout: float = DEADLINE_SECONDS) -> list[Record]:
        """Reads until there are `count` records. Any more that came with them are returned too."""
        return self.until(lambda records: len(records) >= count, f"{count} records", timeout)

    def to_end(self, timeout: float = DEADLINE_SECONDS) -> list[Record]:
        """Reads until every partition has been at its end. The gateway may still be behind the database."""
        return self.until(lambda _: self._at_end.issuperset(self.partitions), "the end", timeout)

    def close(self) -> None:
        self._consumer.close()
