"""Kafka's transactions: producers that write to two topics at once, and consumers that read only what is committed.

Markers and aborted records leave gaps in these topics, so what is read of them is a kind of its own in the history.
"""

import itertools
import json
import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from confluent_kafka import KafkaError, KafkaException, Producer

from chaos.history import Recorder
from chaos.observers import CLIENT, Observer, Place
from chaos.stage import PARTITIONS
from chaos.writers import logging_to
from harness import Record

LEDGER_TOPICS = ["debits", "credits"]
"""These names fall into different journals, which different nodes may lead."""
LEDGER_PLACES = list(itertools.product(LEDGER_TOPICS, range(PARTITIONS)))

# The longest faults outlast it.
_TIMEOUT_SECONDS = 8
_CALL_SECONDS = 3
_CALL_TRIES = 3
_RECORDS_MAX = 8
# A commit takes two writes to the store, which are up to 200 ms apart.
_IMPATIENCE_MAX_SECONDS = 0.2


class Bookkeeper:
    """An application with one transactional id. Where it cannot go on, it starts a new producer with that id."""

    def __init__(self, name: str, bootstrap: str, recorder: Recorder, seed: str, logs: Path) -> None:
        self.name = name
        self.number = 0
        """Of its newest transaction."""
        self._recorder, self._random = recorder, random.Random(seed)
        self._settings = {"bootstrap.servers": bootstrap, **CLIENT, **logging_to(logs / f"{name}.log")}
        self._settings |= {"transactional.id": name, "transaction.timeout.ms": _TIMEOUT_SECONDS * 1000}
        self._producer: Producer | None = None
        self._outcome, self._resumes_at = "aborted", 0.0

    def step(self) -> None:
        places = self._random.sample(LEDGER_PLACES, self._random.randint(PARTITIONS + 1, len(LEDGER_PLACES)))
        places += self._random.choices(places, k=self._random.randint(0, _RECORDS_MAX - len(places)))
        weights = {self._commit: 70, self._abort: 16, self._crash_in_commit: 6, self._crash: 3, self._be_fenced: 4}
        weights[self._vanish] = 1
        self._transact(places, *self._random.choices(list(weights), list(weights.values())))

    def close_the_books(self) -> bool:
        """Tries a last commit to every partition. Who has read that has passed all of this id's transactions."""
        return self._transact(LEDGER_PLACES, self._commit)

    def _transact(self, places: Sequence[Place], ending: Callable[[Producer], None]) -> bool:
        """Returns whether a transaction is known to have committed."""
        if self._producer is None and time.monotonic() >= self._resumes_at:
            self._producer = self._start_producer()
        if (producer := self._producer) is None:
            return False
        # Until a commit is asked for, no failure can make it anything else.
        self._outcome, failure = "aborted", None
        self.number += 1
        try:
            producer.begin_transaction()
            for index, (topic, partition) in enumerate(places):
                entry = json.dumps({"producer": self.name, "number": self.number, "index": index}).encode()
                producer.produce(topic, entry, partition=partition)
            ending(producer)
        except KafkaException as exception:
            failure = str(exception.args[0])
            self._recover(producer, exception.args[0])
        result = {"ending": ending.__name__.lstrip("_"), "outcome": self._outcome, "error": failure}
        self._recorder.note("kafka_transactions", producer=self.name, number=self.number, places=places, **result)
        return self._outcome == "committed"

    def _start_producer(self) -> Producer | None:
        producer = Producer(self._settings)
        try:
            _call(producer.init_transactions)
        except KafkaException:
            return None
        return producer

    def _recover(self, producer: Producer, error: KafkaError) -> None:
        if error.txn_requires_abort():
            try:
                _call(producer.abort_transaction)
            except KafkaException:
                self._producer = None
            else:
                self._outcome = "aborted"
        else:
            self._producer = None

    def _commit(self, producer: Producer) -> None:
        self._outcome = "unknown"
        _call(producer.commit_transaction)
        self._outcome = "committed"

    def _abort(self, producer: Producer) -> None:
        # An abort discards what has not been sent, so the broker gets all of the records, or whichever are under way.
        producer.flush(self._random.choice([_CALL_SECONDS, _CALL_SECONDS, 0.01]))
        _call(producer.abort_transaction)

    def _crash_in_commit(self, producer: Producer) -> None:
        """Its commit races with its successor's start."""
        producer.flush(_CALL_SECONDS)
        self._outcome, self._producer = "unknown", None
        producer.commit_transaction(self._random.uniform(0.001, _IMPATIENCE_MAX_SECONDS))
        self._outcome = "committed"

    def _crash(self, producer: Producer) -> None:
        producer.flush(_CALL_SECONDS)
        self._producer = None

    def _vanish(self, producer: Producer) -> None:
        """Its successor comes so late that the transaction times out."""
        self._crash(producer)
        self._resumes_at = time.monotonic() + _TIMEOUT_SECONDS + 2

    def _be_fenced(self, producer: Producer) -> None:
        """Its successor starts, which aborts the transaction, and it then asks to commit all the same."""
        producer.flush(_CALL_SECONDS)
        self._producer = self._start_producer()
        if self._producer is not None:
            try:
                _call(producer.commit_transaction)
            except KafkaException:
                return
            raise AssertionError(f"a fenced producer was told that transaction {self.number} of {self.name} committed")


def _call(operation: Callable[[float], None]) -> None:
    for _ in range(_CALL_TRIES - 1):
        try:
            return operation(_CALL_SECONDS)
        except KafkaException as exception:
            if not exception.args[0].retriable():
                raise
    return operation(_CALL_SECONDS)


def note_entry(recorder: Recorder, observer: str, record: Record, assignment: int = 0) -> None:
    place = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
    recorder.note("entries", observer=observer, assignment=assignment, **place, **record.value)


class LedgerObserver(Observer):
    def __init__(self, name: str, bootstrap: str, recorder: Recorder, protocol: str | None = None) -> None:
        super().__init__(name, bootstrap, LEDGER_PLACES, recorder, protocol)
        self._numbers: dict[tuple[str, Place], int] = {}

    def lagging(self, numbers: dict[str, int]) -> list[str]:
        """Where it has read nothing from a producer's transaction of that number, or from a later one."""
        return [
            f"{self.name} for {producer} in {place}"
            for (producer, due), place in itertools.product(numbers.items(), LEDGER_PLACES)
            if self._numbers.get((producer, place), 0) < due
        ]

    def _take(self, record: Record) -> None:
        note_entry(self._recorder, self.name, record, self._assignment)
        key = record.value["producer"], (record.topic, record.partition)
        self._numbers[key] = max(record.value["number"], self._numbers.get(key, 0))
