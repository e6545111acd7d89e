"""A share group that works off a backlog in one partition."""

from bench.datasets import Datasets
from bench.figures import Figure, cost
from bench.produce import produce_with_kcat
from bench.trials import run_trials
from harness import Gateway

_WORKERS = 4
_DEFAULT_POLL_RECORDS = 500
# The workers then hold all that the default `share.partition.max.record.locks` allows.
_LARGE_POLL_RECORDS = 2500
# That of Java's producer. A share consumer takes whole batches, so kcat's own 1 MB would overrule `max.poll.records`.
_BATCH_BYTES = 16 << 10


def share_group(data: Datasets) -> list[Figure]:
    """Four Java share consumers accept a backlog of 1,000,000 records of 200 bytes in one partition, each once"""
    records = data.scaled(1_000_000, 1000)
    with Gateway({"sources": {}}).start() as gateway:
        produce_with_kcat(gateway, "jobs", records, f"-Xbatch.size={_BATCH_BYTES}")
        trials = f"warming:{_LARGE_POLL_RECORDS}", f"default:{_DEFAULT_POLL_RECORDS}", f"large:{_LARGE_POLL_RECORDS}"
        _, default, large = run_trials("ShareWorkers", gateway.broker, "jobs", records, _WORKERS, *trials)
        return [
            Figure(f"Records/s accepted, of {records:,}", default.rate, "≥ 100,000"),
            Figure(f"The same with `max.poll.records={_LARGE_POLL_RECORDS}`", large.rate),
            *cost(gateway),
        ]
