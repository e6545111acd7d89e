"""The workload of many sources on one node."""

import itertools
import time
from typing import Any

from bench.clients import PATIENCE_SECONDS, Kcat, paced, wait_for_topic
from bench.datasets import Datasets, Log
from bench.figures import Figure, peak_megabytes, resident_megabytes
from harness import Gateway

_COUNTS = (1, 10, 40, 100)
_GOAL = "< 500"
# Committed changes leave the tails after 10 s, and the cache of history is emptied after 15 s.
_IDLE_SECONDS = 18
_REMOVED_SECONDS = 3


def sources(data: Datasets) -> list[Figure]:
    """memory with 1, 10, 40 and 100 busy sources: at its peak, when they are idle, and once they are removed"""
    log = data.shared_log
    return [*itertools.chain.from_iterable(backlogs(log, count) for count in _COUNTS), snapshots(log, _COUNTS[-1])]


def backlogs(log: Log, count: int) -> list[Figure]:
    with _gateway(log, count, snapshot="never", start=log.start) as gateway:
        began = time.monotonic()
        _capture_into_kcat(gateway, log)
        rate = count * log.records / (time.monotonic() - began)
        peak = peak_megabytes(gateway)
        idle = _resident_after(gateway, _IDLE_SECONDS)
        gateway.config["sources"] = {}
        gateway.cli("apply", gateway.write_config(), "--yes")
        return [
            Figure(f"{count} busy: records/s into kcat", rate),
            Figure(f"{count} busy: peak memory, MB", peak, _GOAL),
            Figure(f"{count} idle, MB", idle),
            Figure(f"{count} removed, MB", _resident_after(gateway, _REMOVED_SECONDS)),
        ]


def snapshots(log: Log, count: int) -> Figure:
    with _gateway(log, count) as gateway:
        _capture_into_kcat(gateway, log)
        return Figure(f"{count} in their first snapshot: peak memory, MB", peak_megabytes(gateway), _GOAL)


def _gateway(log: Log, count: int, **keys: Any) -> Gateway:
    """All its sources read the same table."""
    return Gateway({"sources": {f"s{number}": {"url": log.database.url, **keys} for number in range(count)}})


def _capture_into_kcat(gateway: Gateway, log: Log) -> None:
    topics = [f"{name}.{log.database.name}.t" for name in gateway.config["sources"]]
    gateway.start()
    for topic in topics:
        wait_for_topic(gateway, topic, PATIENCE_SECONDS)
    Kcat(gateway, len(topics) * log.records, "-G", "bench", *topics).wait("s0")


def _resident_after(gateway: Gateway, seconds: int) -> float:
    for _ in itertools.islice(paced(1), seconds + 1):
        gateway.process.expect_running()
    return resident_megabytes(gateway)
