"""Workloads from the database to a consumer, on a local folder."""

import itertools
import shutil
import time
from dataclasses import replace
from pathlib import Path

from bench.clients import PATIENCE_SECONDS, Kcat, latencies_ms, paced, wait_for_topic
from bench.datasets import Datasets
from bench.figures import Figure, cost, metric, percentile
from harness import Database, Gateway, PostgresDatabase, config_for, wait_until
from harness.gateway import Config
from harness.mysql import SOURCE

MEMORY_GOAL = "< 300"


def into_kcat(
    config: Config, topic: str, records: int, rate_goal: str, memory_goal: str, bucket: Path | None = None
) -> list[Figure]:
    """With `bucket`, the gateway goes on from a copy of that."""
    with Gateway(config) as gateway:
        if bucket:
            shutil.copytree(bucket, gateway.storage)
        began = time.monotonic()
        wait_for_topic(gateway.start(), topic)
        Kcat(gateway, records, "-t", topic).wait()
        seconds = time.monotonic() - began
        return [
            Figure(f"Records/s into kcat, of {records:,}", records / seconds, rate_goal),
            *cost(gateway, memory_goal),
        ]


def backlog(data: Datasets) -> list[Figure]:
    """inserts, updates and deletes that are already in the log, into kcat"""
    log = data.backlog
    return into_kcat(log.config(), log.topic, log.records, "≥ 400,000", MEMORY_GOAL, log.bucket)


def latency(data: Datasets) -> list[Figure]:
    """from INSERT to the event's arrival, at 1,000 rows a second"""
    return latency_of(data, data.idle, "< 2")


def latency_of(data: Datasets, database: Database | PostgresDatabase, goal: str) -> list[Figure]:
    rows = data.scaled(10_000, 10)
    with Gateway(config_for(database, snapshot="never")).start() as gateway:
        gateway.wait_for_state()
        samples = latencies_ms(gateway, database, "t", lambda done: done < 2 * rows)[rows:]
        p50, p99 = percentile(samples, 50), percentile(samples, 99)
        return [Figure("p50, ms", p50, goal), Figure("p99, ms", p99), *cost(gateway)]


def snapshot(data: Datasets) -> list[Figure]:
    """the first snapshot of a table, into kcat"""
    log = data.inserts
    config = config_for(log.database, tables={"include": [f"{log.database.name}.t"]})
    return into_kcat(config, log.topic, log.records, "≥ 400,000", "")


def transaction(data: Datasets) -> list[Figure]:
    """one transaction of 10 million rows, into kcat"""
    log = data.transaction
    return into_kcat(log.config(), log.topic, log.records, "", MEMORY_GOAL)


def tables(data: Datasets) -> list[Figure]:
    """5,000 tables: their snapshot, a change to each, and a consumer of all"""
    usual, (_, memory, _) = (some_tables(*data.many_tables, converts) for converts in (False, True))
    return [*usual, replace(memory, name="Peak memory if all rows become Parquet meanwhile, MB")]


def some_tables(database: Database, names: list[str], converts: bool) -> list[Figure]:
    with Gateway(config_for(database, {"parquet_after": "1s"} if converts else {})) as gateway:
        began = time.monotonic()
        gateway.start().wait_for_state(timeout=PATIENCE_SECONDS)
        wait_for_topic(gateway, database.topic(names[-1]))
        to_streaming = time.monotonic() - began
        if converts:
            _wait_for_parquet(gateway, database)
        for name in names:
            database.execute(f"UPDATE {name} SET k = k + 1")
        if converts:
            _wait_for_parquet(gateway, database)
        Kcat(gateway, 2 * len(names), "-G", "bench", f"^{database.topic('t')}[0-9]+$").wait()
        return [Figure(f"Start to streaming with {len(names):,} tables, s", to_streaming), *cost(gateway, MEMORY_GOAL)]


def _wait_for_parquet(gateway: Gateway, database: Database) -> None:
    gateway.catch_up(database.server, timeout=PATIENCE_SECONDS)
    wait_until(lambda: gateway.status()["journal"]["commit_age_seconds"] == 0, "the last commit", PATIENCE_SECONDS)
    # Each answer has every topic's series, so asking more often would show in the gateway's CPU time.
    for _ in itertools.islice(paced(1), int(PATIENCE_SECONDS)):
        if metric(gateway, f'tier_bytes{{source="{SOURCE}",tier="segments"}}') == 0:
            return
    raise TimeoutError("segments are still not converted")
