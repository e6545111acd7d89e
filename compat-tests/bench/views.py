"""Workloads on views."""

import itertools
import time
from pathlib import Path

from bench.clients import PATIENCE_SECONDS, Kcat, paced, wait_for_topic
from bench.datasets import RANDOM_VALUES, STATEMENT_ROWS, Datasets
from bench.figures import Figure, cost, cpu_seconds
from bench.tiers import cold_gateway, convert_to_parquet
from harness import Bucket, Gateway, config_for

# `k` is spread evenly below a million, so each such range of it is a hundredth of the rows.
_SHARE = 10_000
_VIEWS = 100
_CHANGES_PER_SECOND = 50_000


def view_scan(data: Datasets) -> list[Figure]:
    """a 1% filter over history in Parquet, with and without pruning"""
    log, store = data.transaction, data.minio
    bucket = store.create_bucket()
    convert_to_parquet(log, bucket)
    scattered, in_one_range = f"k < {_SHARE}", f"id >= {log.records - log.records // 100}"

    def scan(where: str, storage: Bucket | Path) -> tuple[float, float, int]:
        """Rows a second, CPU seconds, and the bytes that MinIO sent."""
        count = log.database.scalar(f"SELECT COUNT(*) FROM t WHERE {where}")
        with cold_gateway(log, storage, {"view": {"from": log.topic, "where": where}}) as gateway:
            sent, spent, began = store.bytes_sent(), cpu_seconds(gateway), time.monotonic()
            Kcat(gateway, count, "-t", "view").wait()
            rate, spent = log.records / (time.monotonic() - began), cpu_seconds(gateway) - spent
            gateway.stop()
        return rate, spent, store.bytes_sent() - sent

    rate, spent, _ = scan(scattered, bucket.download())
    (remote_rate, _, sent), (pruned_rate, _, pruned_sent) = scan(scattered, bucket), scan(in_one_range, bucket)
    return [
        Figure("Rows/s scanned in a local folder", rate, "≥ 3,000,000"),
        Figure("CPU, s", spent),
        Figure("Rows/s scanned in MinIO", remote_rate),
        Figure("The same where the 1% are one range", pruned_rate),
        Figure("Bytes read for that range, % of the full scan's", 100 * pruned_sent / sent),
    ]


def views(data: Datasets) -> list[Figure]:
    """100 views of one table, each with a consumer, under 50,000 changes a second"""
    database = data.empty_table("a table for views")
    statements = data.scaled(20 * _CHANGES_PER_SECOND // STATEMENT_ROWS)
    database.execute("CREATE TEMPORARY TABLE seed LIKE t")
    database.execute("INSERT INTO seed VALUES " + ", ".join(f"({n}, {RANDOM_VALUES})" for n in range(STATEMENT_ROWS)))
    database.execute(f"UPDATE seed SET k = id % {_VIEWS} * {_SHARE} + k % {_SHARE}")
    declared = {
        f"view-{n}": {"from": database.topic("t"), "where": f"k BETWEEN {n * _SHARE} AND {(n + 1) * _SHARE - 1}"}
        for n in range(_VIEWS)
    }

    with Gateway(config_for(database, snapshot="never") | {"views": declared}).start() as gateway:
        gateway.wait_for_state()
        wait_for_topic(gateway, "view-0")
        crowd = [Kcat(gateway, statements * STATEMENT_ROWS // _VIEWS, "-t", name) for name in declared]
        began = time.monotonic()
        for number in itertools.islice(paced(_CHANGES_PER_SECOND // STATEMENT_ROWS), statements):
            database.execute(f"INSERT INTO t SELECT {number * STATEMENT_ROWS} + id, k, c, pad FROM seed")
        written = time.monotonic()
        for consumer in crowd:
            consumer.wait()
        return [
            Figure("Changes/s written", statements * STATEMENT_ROWS / (written - began), "50,000"),
            Figure("From the last commit to the last consumer's exit, s", time.monotonic() - written, "< 1"),
            *cost(gateway),
        ]


def view_apply(data: Datasets) -> list[Figure]:
    """from `logweir apply` of a new view to its first record"""
    log = data.inserts
    with Gateway(log.config()).start() as gateway:
        gateway.wait_for_state()
        gateway.catch_up(log.database.server, timeout=PATIENCE_SECONDS)
        applied = gateway.folder / "applied.yaml"
        running = gateway.write_config().read_text()
        applied.write_text(f"{running}views:\n  view: {{from: {log.topic}, where: k < {_SHARE}}}\n")
        began = time.monotonic()
        gateway.cli("apply", applied)
        Kcat(gateway, 1, "-t", "view").wait()
        return [Figure("From the start of the command to the first record, s", time.monotonic() - began, "< 1")]
