"""Kafka clients that write, and record what was acknowledged: a producer, and groups that commit offsets."""

import contextlib
import itertools
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaError, Message, Producer
from kafka.protocol import consumer as api

from chaos.history import Recorder
from chaos.observers import CLIENT, NO_ANSWER, Place
from harness import DEADLINE_SECONDS, Node
from kafka_requests import call, commit


def logging_to(log: Path) -> dict[str, Any]:
    """The settings with which a producer logs its epochs and the states of its transactions."""
    logger, handler = logging.Logger("producer"), logging.FileHandler(log)
    handler.setFormatter(logging.Formatter("%(created).3f %(message)s"))
    logger.addHandler(handler)
    return {"debug": "eos", "log_level": 7, "logger": logger}


class Sender:
    """An idempotent producer of records whose ids rise. `log` gets its changes of epoch, which can explain a repeat."""

    def __init__(self, bootstrap: str, places: Sequence[Place], recorder: Recorder, log: Path) -> None:
        self.acknowledged: dict[Place, int] = {}
        """The last offset."""
        self._places, self._ids, self._recorder = itertools.cycle(places), itertools.count(), recorder
        logged = logging_to(log)
        self._producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, **CLIENT, **logged})

    def step(self) -> None:
        (topic, partition), key = next(self._places), json.dumps({"id": next(self._ids)}).encode()
        self._producer.produce(topic, key, key, partition, on_delivery=self._note)
        self._producer.poll(0)

    def flush(self) -> None:
        assert self._producer.flush(DEADLINE_SECONDS) == 0, "records are still not acknowledged"

    def _note(self, error: KafkaError | None, message: Message) -> None:
        assert error is None, f"a record was refused: {error}"
        # librdkafka has no offset for a record that it knows to be stored only because a later one is.
        topic, partition, offset = message.topic() or "", message.partition() or 0, message.offset()
        self._recorder.note(
            "produced", topic=topic, partition=partition, offset=offset, **json.loads(message.key() or b"")
        )
        if offset is not None:
            self.acknowledged[topic, partition] = offset


class Committer:
    """Reads a group's offset and commits a higher one, at every node in turn: a deposed coordinator is asked too."""

    def __init__(self, group: str, topic: str, nodes: Sequence[Node], recorder: Recorder) -> None:
        self.group = group
        self.acknowledged = 0
        self._topic, self._nodes, self._recorder = topic, itertools.cycle(nodes), recorder
        self._offsets = itertools.count(1)

    def step(self) -> None:
        node = next(self._nodes)
        with contextlib.suppress(*NO_ANSWER):
            if self.fetch(node):
                self._commit(node, next(self._offsets))

    def fetch(self, node: Node) -> bool:
        """Returns whether the node answered as the coordinator."""
        topics = [api.OffsetFetchRequest.OffsetFetchRequestTopic(name=self._topic, partition_indexes=[0])]
        answer = call(
            node, api.OffsetFetchRequest(version=5, group_id=self.group, topics=topics), api.OffsetFetchResponse
        )
        if answer.error_code != 0 or (found := answer.topics[0].partitions[0]).error_code != 0:
            return False
        self._recorder.note("commits", group=self.group, offset=found.committed_offset, outcome="fetched")
        return True

    def _commit(self, node: Node, offset: int) -> None:
        outcome = "unknown"
        try:
            if commit(node, self._topic, offset, self.group) == 0:
                outcome, self.acknowledged = "acknowledged", offset
        finally:
            self._recorder.note("commits", group=self.group, offset=offset, outcome=outcome)
