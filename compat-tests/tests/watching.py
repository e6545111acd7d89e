"""What the tests of metrics, commands and the console share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from confluent_kafka import Consumer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from harness import DEADLINE_SECONDS, Database, Gateway, wait_until

EPOCH = 1_700_000_000


def insert_at(database: Database, second: int, *ids: int) -> None:
    """One transaction on MySQL, which commits so many seconds after `EPOCH`."""
    stamp = f"SET timestamp = {EPOCH + second}, original_commit_timestamp = {(EPOCH + second) * 1_000_000}"
    database.execute(f"{stamp}; INSERT INTO t VALUES " + ", ".join(f"({id_}, {id_})" for id_ in ids))


def metric(gateway: Gateway, name: str, **labels: str) -> float | None:
    """The sum of the series that have these labels, as Prometheus's own client parses them."""
    families = text_string_to_metric_families(gateway.http("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == f"logweir_{name}"]
    values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
    return sum(values) if values else None


def position(gateway: Gateway, topic: str, offset: int, partition: int = 0) -> str:
    return str(gateway.http(f"/v1/topics/{topic}/partitions/{partition}/offsets/{offset}").json()["position"])


def commit(gateway: Gateway, group: str, topic: str, *offsets: int) -> None:
    """Commits an offset for each partition in turn, without joining the group."""
    with closing(Consumer({"bootstrap.servers": gateway.broker, "group.id": group})) as consumer:
        consumer.commit(offsets=[TopicPartition(topic, *each) for each in enumerate(offsets)], asynchronous=False)


def committed(gateway: Gateway, group: str, topic: str, partitions: int = 1) -> list[int]:
    with closing(Consumer({"bootstrap.servers": gateway.broker, "group.id": group})) as consumer:
        asked = [TopicPartition(topic, number) for number in range(partitions)]
        return [each.offset for each in consumer.committed(asked, DEADLINE_SECONDS)]


@contextmanager
def member(gateway: Gateway, group: str, topic: str, protocol: str = "classic") -> Iterator[int]:
    """A consumer that has joined the group and commits nothing. It gives the first offset that it got."""
    options = {"bootstrap.servers": gateway.broker, "group.id": group, "group.protocol": protocol}
    with closing(Consumer(options | {"enable.auto.commit": False, "auto.offset.reset": "earliest"})) as consumer:
        consumer.subscribe([topic])
        offset = wait_until(lambda: [each.offset() for each in consumer.consume(1, 0.1)], "a record")[0]
        assert offset is not None
        yield offset
