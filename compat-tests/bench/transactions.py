"""Transactional producers, beside plain ones of the same client with the same settings.

A commit waits for the store, so one producer is bound by latency, and a plain one that never waits is not. The producer
that flushes as often as the other commits shows how much of the gap is due to waiting at all.
"""

import subprocess

from bench.clients import PATIENCE_SECONDS
from bench.datasets import Datasets
from bench.figures import Figure
from bench.trials import run_trials
from harness import Gateway, wait_until
from harness.tools import tool

_MODES = ("PLAIN", "FLUSH", "COMMIT")
_PRODUCERS = (1, 16)
_TRIAL_MAX_MS = 8000
# Or the later trials would share their cores with the conversion of the earlier ones' records.
_CONFIG = {"sources": {}, "storage": {"parquet_after_bytes": "1TiB"}}


def transactions(data: Datasets) -> list[Figure]:
    """1 and 16 Java producers that commit every 1,000 records of 200 bytes, beside plain ones, on a local folder"""
    figures = []
    for producers in _PRODUCERS:
        with Gateway(_CONFIG).start() as gateway:
            figures += _compare(data, gateway, producers, "≥ 70" if producers > 1 else "")
    return figures


def remote_transactions(data: Datasets) -> list[Figure]:
    """The same on MinIO, where commits are at least 200 ms apart"""
    figures = []
    for producers in _PRODUCERS:
        with Gateway(_CONFIG, data.minio.create_bucket()).start() as gateway:
            figures += _compare(data, gateway, producers, "")
    return figures


def _compare(data: Datasets, gateway: Gateway, producers: int, goal: str) -> list[Figure]:
    limits = data.scaled(2_000_000, 1000), max(data.scaled(_TRIAL_MAX_MS), 1000)
    trials = [f"{mode}:{purpose}-{mode}" for purpose in ("warming", "measured") for mode in _MODES]
    *_, plain, flushing, committing = run_trials("Producers", gateway.broker, producers, *limits, *trials)
    wait_until(lambda: _committed_records(gateway, "measured-COMMIT") == committing.records, "every committed record")
    return [
        Figure(f"{producers} in transactions, records/s", committing.rate),
        Figure(f"{producers} plain, never waiting, records/s", plain.rate),
        Figure(f"{producers} plain, flushing every 1,000, records/s", flushing.rate),
        Figure("Transactions, % of plain", 100 * committing.rate / plain.rate, goal),
        Figure("Transactions, % of flushing", 100 * committing.rate / flushing.rate),
        Figure("Cores busy in transactions, %", committing.busy_percent),
        Figure("Cores busy when plain, %", plain.busy_percent),
    ]


def _committed_records(gateway: Gateway, topic: str) -> int:
    reading = ["-C", "-q", "-e", "-t", topic, "-Xisolation.level=read_committed", "-f", "."]
    return len(subprocess.check_output([tool("kcat"), "-b", gateway.broker, *reading], timeout=PATIENCE_SECONDS))
