"""What a run did and saw: one file of JSON lines for each kind of event. It is all that the checker knows."""

import json
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from harness.resource import Resource

Event = dict[str, Any]

COLD = "cold"
"""The observer that reads everything at the end, from a new node that has only the bucket."""
PROBE = "probe"
"""Starts the name of an observer that reads only a part, such as single batches at any offset."""


@dataclass
class History:
    """Every event also has `at`, the time of its recording. Each list is in that order."""

    transactions: list[Event] = field(default_factory=list)
    """`is_committed`, and `changes`, each `[topic, op, row]`. The row of a delete is the old one."""
    tables: list[Event] = field(default_factory=list)
    """`topic` and its table's last `rows`."""
    random_tables: list[Event] = field(default_factory=list)
    """The same for the tables with cascades, large values and DDL."""
    folds: list[Event] = field(default_factory=list)
    """The `topic` of such a table, and the `rows` that are left when the bucket's records are folded."""
    audits: list[Event] = field(default_factory=list)
    """`source`, and the `tables` of its audit at the end."""
    records: list[Event] = field(default_factory=list)
    """`observer`, `assignment`, `topic`, `partition`, `offset`, `digest`, and `id`, `op`, `before`, `after`.

    `made_at` is its timestamp, and `is_logged` says that it names a transaction of the database.
    """
    refusals: list[Event] = field(default_factory=list)
    """`observer`, `error`: a reader was told that its place is gone."""
    ends: list[Event] = field(default_factory=list)
    """`node`, `topic`, `partition`, `offset`, `asked_at`."""
    starts: list[Event] = field(default_factory=list)
    """`node`, `topic`, `partition`, `offset`, and the topic's `max_age` in seconds."""
    expiries: list[Event] = field(default_factory=list)
    """After a storm: `max_age`, the `seconds` until all records had gone, and the topics that `kept` some."""
    views: list[Event] = field(default_factory=list)
    """The base's `topic`, and the `ids` that its view shows."""
    shown: list[Event] = field(default_factory=list)
    """The base's `topic`, and the `partition`, `offset` and `id` of a record that a consumer of its view got."""
    jumps: list[Event] = field(default_factory=list)
    """`source`, and the `count` in its last status."""
    restores: list[Event] = field(default_factory=list)
    """`source`, `restored_at`, whether it `has_stopped`, and `ordered_at` for the new snapshot, which `at` ends."""
    produced: list[Event] = field(default_factory=list)
    """`topic`, `partition`, `offset` and `id` of an acknowledged record."""
    kafka_transactions: list[Event] = field(default_factory=list)
    """`producer`, `number`, `outcome`: `committed`, `aborted` or `unknown`, and `places`, each `[topic, partition]`.

    It has a record for each place. `ending` is what its producer set out to do, and `error` what it was told.
    """
    entries: list[Event] = field(default_factory=list)
    """What `read_committed` consumers got of those: `observer`, `assignment`, `topic`, `partition` and `offset`.

    `producer` and `number` name the transaction, and `index` counts in its places.
    """
    commits: list[Event] = field(default_factory=list)
    """`group`, `offset`, and `outcome`: `acknowledged`, `unknown`, or `fetched` for a reading of it."""
    calms: list[Event] = field(default_factory=list)
    """After healing: `seconds` waited, and what was then still `behind`."""
    usage: list[Event] = field(default_factory=list)
    """`node`, `pid`, `memory_bytes` and `open_files`, in a calm."""
    faults: list[Event] = field(default_factory=list)
    """`kind`, `target`, `began_at`."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        files = {kind.name: folder / f"{kind.name}.jsonl" for kind in fields(cls)}
        return cls(**{kind: list(map(json.loads, file.read_bytes().splitlines())) for kind, file in files.items()})

    def streams(self) -> dict[tuple[str, str, int], list[Event]]:
        """By observer, topic and partition, the records of those that read from the start, as they arrived."""
        streams = defaultdict(list)
        for record in self.records:
            if not record["observer"].startswith(PROBE):
                streams[record["observer"], record["topic"], record["partition"]].append(record)
        return streams


class Recorder(Resource):
    """Writes a history from any thread."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._files = {kind.name: (folder / f"{kind.name}.jsonl").open("w", buffering=1) for kind in fields(History)}
        self._lock = threading.Lock()

    def note(self, kind: str, /, **event: Any) -> None:
        with self._lock:
            self._files[kind].write(json.dumps({"at": time.time(), **event}, separators=(",", ":")) + "\n")

    def close(self) -> None:
        for file in self._files.values():
            file.close()
