"""Topics that keep their records only for seconds, and views that leave most of their base out."""

import contextlib
import itertools
import time
from collections.abc import Sequence
from functools import partial

from confluent_kafka import Producer

from chaos.history import Recorder
from chaos.observers import CLIENT, NO_ANSWER, Observer
from chaos.stage import FEW_IDS, MAX_AGE_SECONDS, Stage
from harness import Node, Record, wait_until
from kafka_requests import EARLIEST, LATEST, list_offset

BRIEF = "brief"
"""A produced topic with the same `max_age` as the tables of ticks."""
_DAY_MS = 86_400_000


class BriefSender:
    """Its records have timestamps far in the past and far in the future, which must not matter."""

    def __init__(self, bootstrap: str) -> None:
        self._producer = Producer({"bootstrap.servers": bootstrap, **CLIENT})
        self._days = itertools.cycle([-8, 0, 400])

    def step(self) -> None:
        timestamp = int(time.time() * 1000) + next(self._days) * _DAY_MS
        self._producer.produce(BRIEF, b"1", partition=0, timestamp=timestamp)
        self._producer.poll(0)


class Surveyor:
    """Asks nodes where the first partition of each short-lived topic starts and ends, and where each view ends."""

    def __init__(self, stage: Stage, recorder: Recorder) -> None:
        self._stage, self._recorder = stage, recorder
        self._topics = [BRIEF, *(pair.topic("ticks") for pair in stage.pairs)]

    def step(self, node: Node) -> None:
        for topic in self._topics:
            self._ask(node, topic, EARLIEST)
            self._ask(node, topic, LATEST)
        for view, keys in self._stage.views.items():
            self._ask(node, view, LATEST, keys["from"])

    def await_expiry(self) -> None:
        """Without faults, and while writes go on: times how long the records that exist now take to go."""
        first = self._stage.nodes[0]
        ends = {topic: wait_until(partial(self._ask, first, topic, LATEST), "an end") for topic in self._topics}
        began, left = time.monotonic(), list(itertools.product(self._stage.nodes, self._topics))

        def have_gone() -> bool:
            left[:] = [(node, topic) for node, topic in left if (self._ask(node, topic, EARLIEST) or 0) < ends[topic]]
            return not left

        with contextlib.suppress(TimeoutError):
            wait_until(have_gone, "records to expire")
        kept = sorted({topic for _, topic in left})
        self._recorder.note("expiries", max_age=MAX_AGE_SECONDS, seconds=time.monotonic() - began, kept=kept)

    def _ask(self, node: Node, topic: str, which: int, base: str | None = None) -> int | None:
        """A view's end is noted as its base's, which it must be."""
        with contextlib.suppress(*NO_ANSWER):
            asked_at, answer = time.time(), list_offset(node, topic, which)
            if answer.error_code == 0:
                place = {"node": node.node_id, "topic": base or topic, "partition": 0, "offset": answer.offset}
                if which == LATEST:
                    self._recorder.note("ends", asked_at=asked_at, **place)
                else:
                    self._recorder.note("starts", max_age=MAX_AGE_SECONDS, **place)
                return int(answer.offset)
        return None


class ViewObserver(Observer):
    """A group that reads the views, and is carried over what they leave out."""

    GROUP = "viewers"

    def __init__(self, stage: Stage, places: Sequence[tuple[str, int]], recorder: Recorder) -> None:
        super().__init__(self.GROUP, stage.cluster.bootstrap, places, recorder, "classic")
        self._bases = {view: keys["from"] for view, keys in stage.views.items()}
        for base in self._bases.values():
            recorder.note("views", topic=base, ids=FEW_IDS)

    def _take(self, record: Record) -> None:
        place = {"topic": self._bases[record.topic], "partition": record.partition, "offset": record.offset}
        self._recorder.note("shown", id=int(record.key["id"]), **place)
