"""What the tests of the switch from Debezium share."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import yaml
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from debezium.connector import AnyDatabase, own_properties
from harness import DEADLINE_SECONDS, Database, Gateway, PostgresDatabase, Record, logweir, wait_until
from harness.gateway import Config, Result


def connector(db: AnyDatabase, prefix: str = "shop") -> dict[str, Any]:
    properties = own_properties(db) | {"topic.prefix": prefix}
    if isinstance(db, PostgresDatabase):
        return properties | {"publication.autocreate.mode": "filtered"}
    return properties | ({"database.server.id": 5401} if isinstance(db, Database) else {})


def imported(*connectors: Mapping[str, Any]) -> Config:
    return dict(yaml.safe_load(logweir("import-debezium", stdin=json.dumps(connectors)).stdout))


def diff(new: Gateway, old: str, *arguments: object, wait: str = "0s") -> Result:
    return new.cli("diff", *arguments, "--old", old, "--broker", new.broker, "--wait", wait, check=False)


def import_kafka(new: Gateway, old: str, *arguments: object, check: bool = True) -> Result:
    return new.cli("import-kafka", "--old", old, "--config", new.write_config(), *arguments, check=check)


def contents(records: Iterable[Record]) -> list[tuple[Any, ...]]:
    """All but the offsets, in the order of each partition."""
    ordered = sorted(records, key=lambda record: (record.partition, record.offset))
    return [(it.partition, it.timestamp_ms, it.raw_key, it.raw_value, it.headers) for it in ordered]


def at_least(gateway: Gateway, topic: str, count: int) -> int:
    """Waits for that many records of a topic that is being written, and gives how many it has read."""
    return len(gateway.read_until(topic, lambda records: len(records) >= count))


def write(broker: str, records: Iterable[Record]) -> None:
    producer = Producer({"bootstrap.servers": broker, "log_level": 0, "enable.idempotence": True})
    for it in records:
        headers: Any = list(it.headers)
        producer.produce(it.topic, it.raw_value, it.raw_key, it.partition, timestamp=it.timestamp_ms, headers=headers)
    assert producer.flush(DEADLINE_SECONDS) == 0


def commit(broker: str, group: str, topic: str, offsets: Mapping[int, int]) -> None:
    consumer = Consumer({"bootstrap.servers": broker, "group.id": group})
    consumer.commit(offsets=[TopicPartition(topic, *entry) for entry in offsets.items()], asynchronous=False)
    consumer.close()


def committed(broker: str, group: str, topic: str, partitions: int = 1) -> list[int]:
    consumer = Consumer({"bootstrap.servers": broker, "group.id": group})

    def ask() -> Any:
        """The group may be on its way to another node."""
        with contextlib.suppress(KafkaException):
            return consumer.committed([TopicPartition(topic, number) for number in range(partitions)], DEADLINE_SECONDS)

    found = wait_until(ask, f"the offsets of {group}")
    consumer.close()
    return [partition.offset for partition in found]


class MockKafka:
    """librdkafka's broker, which creates topics of four partitions when they are asked for."""

    def __init__(self) -> None:
        self._owner = Producer({"test.mock.num.brokers": 3, "log_level": 0})
        brokers = self._owner.list_topics(timeout=DEADLINE_SECONDS).brokers.values()
        self.broker = ",".join(f"{broker.host}:{broker.port}" for broker in brokers)
