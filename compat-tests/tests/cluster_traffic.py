"""What goes on in a cluster while a test does it harm, and the proof that nothing was lost or repeated."""

import itertools
import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from kafka.protocol.metadata import FindCoordinatorRequest, FindCoordinatorResponse

from clients.programs import java
from harness import DEADLINE_SECONDS, Child, Cluster, Node, SteadyWrites, change_of, scratch_folder, wait_until
from harness.process import output_of
from harness.tools import tool
from harness.topics import Record
from kafka_requests import call

# One for each shard.
PRODUCED_TOPICS = [f"events-{number}" for number in (1, 22, 8, 7, 4, 0)]
_BROKER_DOWN = {KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN}


def coordinator_of(asked: Node, group: str) -> int:
    """A node's id, or -1."""
    return int(call(asked, FindCoordinatorRequest(version=2, key=group, key_type=0), FindCoordinatorResponse).node_id)


def group_on(node: Node, prefix: str) -> str:
    return next(name for name in (f"{prefix}-{n}" for n in range(100)) if coordinator_of(node, name) == node.node_id)


def leaders(node: Node) -> dict[str, int | None]:
    return {journal["name"]: journal["leader"] for journal in node.http("/v1/cluster").json()["journals"]}


def leaders_of_produced_topics(asked: Node) -> set[int]:
    """As that node's Metadata gives them."""
    listing = json.loads(output_of([tool("kcat"), "-b", asked.broker, "-L", "-J"], asked.folder))
    return {topic["partitions"][0]["leader"] for topic in listing["topics"] if topic["topic"] in PRODUCED_TOPICS}


def await_spread(nodes: Sequence[Node]) -> dict[str, int | None]:
    """Waits until the nodes agree that they alone lead all journals, with even shares of each kind."""

    def spread() -> dict[str, int | None] | None:
        first, *others = map(leaders, nodes)
        for kind in ("sources", "groups", "produced", "registry"):
            held = [leader for name, leader in first.items() if name.startswith(kind)]
            shares = [held.count(node.node_id) for node in nodes]
            if sum(shares) < len(held) or max(shares) - min(shares) > 1:
                return None
        return first if all(other == first for other in others) else None

    return wait_until(spread, lambda: f"the journals to spread, not {[leaders(node) for node in nodes]}")


@contextmanager
def _in_background(step: Callable[[], None]) -> Iterator[Callable[[], None]]:
    """Repeats `step`, and gives a function that raises what it has raised."""
    stopping = threading.Event()

    def repeat() -> None:
        while not stopping.is_set():
            step()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield lambda: running.result() if running.done() else None
        finally:
            stopping.set()
    running.result()


class Traffic:
    """Steady writes to a table, read by groups of Java and librdkafka, and an idempotent producer.

    `victim` coordinates the groups at first. The clients keep their default timeouts.
    """

    def __init__(self, cluster: Cluster, writes: SteadyWrites, victim: Node) -> None:
        self._cluster, self._writes, self._victim = cluster, writes, victim
        self._received: dict[str, list[Record]] = {}
        self._acknowledged: dict[str, list[tuple[int | None, bytes | None]]] = {topic: [] for topic in PRODUCED_TOPICS}
        self._checks: list[Callable[[], None]] = []
        self._clients, self._writing = ExitStack(), ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._clients)
            stack.enter_context(self._writing)
            self._start_java()
            self._start_librdkafka("classic")
            self._start_librdkafka("consumer")
            self._start_producer()
            self._writing.enter_context(self._writes)
            self.flows()
            stack.pop_all()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._clients, self._writing:
            if error_type is None:
                self._writing.close()
                assert self._producer.flush(DEADLINE_SECONDS) == 0
                self._verify()

    def flows(self) -> None:
        """Waits until every group has a change that is not yet made, and every topic a record that is not yet sent."""
        acknowledged = {topic: len(records) for topic, records in self._acknowledged.items()}
        self._await_received(len(self._writes.changes) + 20)
        self._await(lambda: all(len(self._acknowledged[topic]) > count + 2 for topic, count in acknowledged.items()))

    def _await_received(self, count: int) -> None:
        self._await(lambda: all(len(records) >= count for records in self._received.values()))

    def _await(self, is_done: Callable[[], bool]) -> None:
        def probe() -> bool:
            for check in self._checks:
                check()
            return is_done()

        counts = (self._received | self._acknowledged).items()
        wait_until(probe, lambda: f"traffic, at {len(self._writes.changes)}: {[(k, len(v)) for k, v in counts]}")

    def _verify(self) -> None:
        changes, topic = self._writes.changes, self._writes.topic
        self._await_received(len(changes))
        replayed = _by_partition(self._cluster.running[-1].read(topic, len(changes)))
        partition_of = {change[0]: number for number, records in replayed.items() for _, change in records}
        expected = {n: list(enumerate(c for c in changes if partition_of.get(c[0]) == n)) for n in replayed}
        assert replayed == expected and sum(map(len, expected.values())) == len(changes)
        for group, records in self._received.items():
            assert _by_partition(records) == expected, group
            self._await_commits(group, {number: len(records) for number, records in expected.items()})
        for produced, acknowledged in self._acknowledged.items():
            assert acknowledged == [(number, b"%d" % number) for number in range(len(acknowledged))]
            stored = self._cluster.running[0].read(produced, len(acknowledged))
            assert [(record.offset, record.raw_value) for record in stored] == acknowledged
        assert self._cluster.leader_of().status()["jumps"] == 0

    def _await_commits(self, group: str, ends: dict[int, int]) -> None:
        partitions = [TopicPartition(self._writes.topic, number) for number in ends]
        with closing(Consumer(self._options(**{"group.id": group}))) as consumer:
            self._await(lambda: {each.partition: each.offset for each in consumer.committed(partitions, 60)} == ends)

    def _options(self, **more: Any) -> dict[str, Any]:
        return {"bootstrap.servers": self._cluster.bootstrap, "log_level": 0, **more}

    def _join(self, prefix: str) -> tuple[str, list[Record]]:
        group = group_on(self._victim, prefix)
        return group, self._received.setdefault(group, [])

    def _start_java(self) -> None:
        (group, records), topic = self._join("java"), self._writes.topic
        command = [*java("Observer"), self._cluster.bootstrap, group, "classic", topic]
        child = Child(command, scratch_folder("java") / "java.log", pipe=True)

        def read() -> None:
            for line in child.popen.stdout or ():
                partition, offset, key, value = line.rstrip(b"\n").split(b"\t")
                records.append(Record(topic, int(partition), int(offset), 0, key, value or None, ()))

        threading.Thread(target=read, daemon=True).start()
        self._clients.callback(child.kill)
        self._checks.append(child.expect_running)

    def _start_librdkafka(self, protocol: str) -> None:
        group, records = self._join(protocol)
        options = {"group.id": group, "group.protocol": protocol, "auto.commit.interval.ms": 1000}
        consumer = Consumer(self._options(**options, **{"auto.offset.reset": "earliest"}))
        self._clients.callback(consumer.close)
        consumer.subscribe([self._writes.topic])

        def poll() -> None:
            for message in consumer.consume(1000, 0.05):
                if (error := message.error()) is None:
                    records.append(Record.of(message))
                elif error.code() not in _BROKER_DOWN:
                    raise KafkaException(error)

        self._checks.append(self._clients.enter_context(_in_background(poll)))

    def _start_producer(self) -> None:
        admin = AdminClient(self._options())
        for created in admin.create_topics([NewTopic(topic, 1) for topic in PRODUCED_TOPICS]).values():
            created.result()
        producer, numbers = Producer(self._options(**{"enable.idempotence": True})), itertools.count()
        self._producer = producer

        def note(error: KafkaError | None, message: Message) -> None:
            assert error is None, error
            self._acknowledged[message.topic() or ""].append((message.offset(), message.value()))

        def send() -> None:
            value = b"%d" % next(numbers)
            for topic in PRODUCED_TOPICS:
                producer.produce(topic, value, on_delivery=note)
            time.sleep(0.4)
            producer.poll(0)

        self._checks.append(self._writing.enter_context(_in_background(send)))


def _by_partition(records: list[Record]) -> dict[int, list[tuple[int, Any]]]:
    partitions: dict[int, list[tuple[int, Any]]] = {}
    for record in records:
        partitions.setdefault(record.partition, []).append((record.offset, change_of(record)))
    return partitions
