"""Readers that record all that they are told: stock consumers, and probes that ask one node directly."""

import contextlib
import hashlib
import json
import random
import struct
import threading
import time
from collections.abc import Sequence
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from kafka.protocol import consumer as api
from kafka.record import MemoryRecords

from chaos.history import PROBE, Recorder
from harness import DEADLINE_SECONDS, Node, Record
from harness.resource import Resource
from kafka_requests import LATEST, OFFSET_OUT_OF_RANGE, call, list_offset

Place = tuple[str, int]

NO_ANSWER = (OSError, struct.error)
"""What a single request to a dead node raises."""
# A frozen node closes no connection, so a client leaves it only on a timeout of its own.
CLIENT = {"log_level": 0, "socket.timeout.ms": 6000, "reconnect.backoff.max.ms": 1000}
_PLACE_IS_GONE = {KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION, KafkaError.OFFSET_OUT_OF_RANGE}
# They say when logweir read the change, which it does again after a crash.
_READING_TIMES = ("ts_ms", "ts_us", "ts_ns")
_PROBE_BYTES = 4096


def note_record(recorder: Recorder, observer: str, record: Record, assignment: int = 0) -> None:
    value = {name: part for name, part in (record.value or {}).items() if name not in _READING_TIMES}
    content = json.dumps([record.key, value, record.timestamp_ms])
    source = value.get("source", {})
    recorder.note(
        "records",
        observer=observer,
        assignment=assignment,
        topic=record.topic,
        partition=record.partition,
        offset=record.offset,
        digest=hashlib.blake2b(content.encode(), digest_size=8).hexdigest(),
        id=int(record.key["id"]),
        made_at=record.timestamp_ms / 1000,
        is_logged=bool(source.get("gtid") or source.get("txId") or source.get("wallTime")),
        op=value.get("op"),
        before=_row(record.before),
        after=_row(record.after),
    )


def _row(side: Any) -> Any:
    """A document is text, and has its id twice."""
    return {name: value for name, value in json.loads(side).items() if name != "_id"} if isinstance(side, str) else side


class Observer(Resource):
    """A librdkafka consumer of all places, which never resets its offset. With a `protocol` it is in a group."""

    def __init__(
        self, name: str, bootstrap: str, places: Sequence[Place], recorder: Recorder, protocol: str | None = None
    ) -> None:
        self.name = name
        self.offsets: dict[Place, int] = {}
        """The highest that it has read."""
        self.stamps: dict[str, int] = {}
        """The highest in each topic."""
        self._recorder, self._assignment = recorder, 0
        options = {"group.id": name, "group.protocol": protocol or "classic", "enable.auto.commit": bool(protocol)}
        options |= {"auto.offset.reset": "error", "auto.commit.interval.ms": 1000, "check.crcs": True}
        options |= {"isolation.level": "read_committed"}
        self._consumer = Consumer({"bootstrap.servers": bootstrap, **CLIENT, **options})
        if protocol:
            self._consumer.subscribe(sorted({topic for topic, _ in places}), on_assign=self._on_assign)
        else:
            self._consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in places])

    def step(self) -> None:
        # One at a time, so that no record is counted under a later assignment than its own.
        while (message := self._consumer.poll(0)) is not None:
            if (error := message.error()) is None:
                self._take(Record.of(message))
            elif error.code() in _PLACE_IS_GONE or error.fatal():
                self._recorder.note("refusals", observer=self.name, error=f"{message.topic()}: {error.str()}")

    def close(self) -> None:
        # A consumer that has deadlocked never closes, and the checker must still get to report its lag.
        closing = threading.Thread(target=self._consumer.close, daemon=True)
        closing.start()
        closing.join(DEADLINE_SECONDS)

    def _on_assign(self, *_: object) -> None:
        self._assignment += 1

    def _take(self, record: Record) -> None:
        note_record(self._recorder, self.name, record, self._assignment)
        place = record.topic, record.partition
        self.offsets[place] = max(record.offset, self.offsets.get(place, 0))
        self.stamps[record.topic] = max((_row(record.after) or {}).get("stamp", 0), self.stamps.get(record.topic, 0))


class Probe:
    """Asks one node for ends, and for offsets that `guide` has read: the newest, or older ones from any tier."""

    def __init__(self, node: Node, guide: Observer, recorder: Recorder, seed: str) -> None:
        self._node, self._guide, self._recorder = node, guide, recorder
        self._name = f"{PROBE}-{node.node_id}"
        self._random = random.Random(seed)
        self._known: list[tuple[Place, int]] = []

    def step(self) -> None:
        if not (newest := list(self._guide.offsets.items())):
            return
        self._known.append(latest := self._random.choice(newest))
        with contextlib.suppress(*NO_ANSWER):
            self._ask_for_end(*latest[0])
            self._fetch(*(latest if self._random.random() < 0.7 else self._random.choice(self._known)))

    def _ask_for_end(self, topic: str, partition: int) -> None:
        asked_at, answer = time.time(), list_offset(self._node, topic, LATEST, partition)
        if answer.error_code == 0:
            place = {"topic": topic, "partition": partition, "offset": answer.offset}
            self._recorder.note("ends", node=self._node.node_id, asked_at=asked_at, **place)

    def _fetch(self, place: Place, offset: int) -> None:
        (topic, partition), topic_class = place, api.FetchRequest.FetchTopic
        wanted = topic_class.FetchPartition(
            partition=partition, current_leader_epoch=-1, fetch_offset=offset, partition_max_bytes=_PROBE_BYTES
        )
        topics = [topic_class(topic=topic, partitions=[wanted])]
        request = api.FetchRequest(version=12, max_wait_ms=200, min_bytes=1, topics=topics)
        answer: Any = call(self._node, request, api.FetchResponse).responses[0].partitions[0]
        if answer.error_code == OFFSET_OUT_OF_RANGE:
            self._recorder.note("refusals", observer=self._name, error=f"{place}: {offset} is out of range")
        for batch in MemoryRecords(bytes(answer.records or b"")):
            # A control batch only carries a consumer over offsets that hold nothing.
            for each in () if batch.is_control_batch else batch:
                record = Record(topic, partition, each.offset, each.timestamp, each.key, each.value, ())
                note_record(self._recorder, self._name, record)
