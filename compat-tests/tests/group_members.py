"""A member of a consumer group, in each stock client, behind one interface."""

import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import confluent_kafka
import kafka
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor

from harness import Child, scratch_folder
from harness.process import read_log
from harness.tools import tool

_POLL_SECONDS = 0.05
_HEARTBEAT_MS = 200
_COMMIT_INTERVAL_MS = 200


@dataclass(frozen=True)
class Settings:
    broker: str
    group: str
    topic: str
    assignor: str = "range"
    instance_id: str | None = None

    def for_librdkafka(self) -> dict[str, Any]:
        return {
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": _COMMIT_INTERVAL_MS,
            "heartbeat.interval.ms": _HEARTBEAT_MS,
            "fetch.wait.max.ms": 100,
            "reconnect.backoff.max.ms": 200,
            "partition.assignment.strategy": self.assignor,
            **({"group.instance.id": self.instance_id} if self.instance_id else {}),
        }


class Member(ABC):
    """Consumes in the background, commits as it goes and when it is closed."""

    @abstractmethod
    def ids(self) -> list[int]:
        """The `id` in the key of every record received."""

    @abstractmethod
    def revoked(self) -> list[int]:
        """Every partition that the client was made to give up."""

    @abstractmethod
    def close(self) -> None: ...


class Kcat(Member):
    def __init__(self, settings: Settings) -> None:
        self._log = scratch_folder("kcat") / "kcat.log"
        options = [f"-X{name}={value}" for name, value in settings.for_librdkafka().items()]
        # -E keeps it running while the broker is down, and -u shows each record at once.
        command = ["-b", settings.broker, "-G", settings.group, "-E", "-u", "-f", "%k\n", *options, settings.topic]
        self._child = Child([tool("kcat"), *command], self._log, pipe=True)
        self._ids: list[int] = []
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self) -> None:
        assert self._child.popen.stdout is not None
        for line in self._child.popen.stdout:
            self._ids.append(json.loads(line)["id"])

    def ids(self) -> list[int]:
        return list(self._ids)

    def revoked(self) -> list[int]:
        lines = [line for line in read_log(self._log).splitlines() if "rebalanced" in line and "revoke" in line]
        return [int(part.split("]")[0]) for line in lines for part in line.split(" [")[1:]]

    def close(self) -> None:
        self._child.stop()
        self._reader.join()


class _InProcess(Member):
    def __init__(self, settings: Settings) -> None:
        self._ids: list[int] = []
        self._revoked: list[int] = []
        self._closing = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._running = self._thread.submit(self._consume, settings)

    @abstractmethod
    def _consume(self, settings: Settings) -> None: ...

    def ids(self) -> list[int]:
        if self._running.done():
            self._running.result()
        return list(self._ids)

    def revoked(self) -> list[int]:
        return list(self._revoked)

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown()
        self._running.result()

    def _note_revoked(self, partitions: Any) -> None:
        self._revoked += [each.partition for each in partitions]


class Confluent(_InProcess):
    def _consume(self, settings: Settings) -> None:
        options = {"bootstrap.servers": settings.broker, "group.id": settings.group, "log_level": 2}
        consumer = confluent_kafka.Consumer(options | settings.for_librdkafka())
        consumer.subscribe([settings.topic], on_revoke=lambda _, partitions: self._note_revoked(partitions))
        try:
            while not self._closing.is_set():
                if (message := consumer.poll(_POLL_SECONDS)) is not None:
                    assert message.error() is None, message.error()
                    self._ids.append(json.loads(message.key() or b"")["id"])
        finally:
            consumer.close()


class KafkaPython(_InProcess):
    def _consume(self, settings: Settings) -> None:
        assignors = {"range": RangePartitionAssignor, "cooperative-sticky": CooperativeStickyAssignor}
        consumer = kafka.KafkaConsumer(
            bootstrap_servers=settings.broker,
            group_id=settings.group,
            group_instance_id=settings.instance_id,
            partition_assignment_strategy=[assignors[settings.assignor]],
            auto_offset_reset="earliest",
            auto_commit_interval_ms=_COMMIT_INTERVAL_MS,
            heartbeat_interval_ms=_HEARTBEAT_MS,
            fetch_max_wait_ms=100,
            reconnect_backoff_max_ms=200,
        )
        methods = {
            "on_partitions_revoked": lambda _, partitions: self._note_revoked(partitions),
            "on_partitions_assigned": lambda _, partitions: None,
        }
        listener = type("Listener", (kafka.ConsumerRebalanceListener,), methods)
        with consumer:
            consumer.subscribe([settings.topic], listener=listener())
            while not self._closing.is_set():
                for records in consumer.poll(timeout_ms=_POLL_SECONDS * 1000).values():
                    self._ids += [json.loads(record.key)["id"] for record in records]


CLIENTS: dict[str, Callable[[Settings], Member]] = {
    "kcat": Kcat,
    "confluent-kafka": Confluent,
    "kafka-python": KafkaPython,
}
