"""Workloads on object storage, which is a MinIO server."""

import functools
import io
import itertools
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet

from bench.clients import PATIENCE_SECONDS, WRITES_PER_SECOND, Kcat, latencies_ms, paced, wait_for_topic
from bench.datasets import RANDOM_VALUES, Datasets, Log
from bench.figures import Figure, cost, peak_megabytes, percentile
from harness import Bucket, Database, Gateway, config_for, wait_until
from harness.gateway import Config

_CONSUMERS = 20


def replay(data: Datasets) -> list[Figure]:
    """history from Parquet: one consumer, 20 together, and the tail's latency meanwhile"""
    log, store = data.inserts, data.minio
    bucket = store.create_bucket()
    stored_bytes = convert_to_parquet(log, bucket)

    with cold_gateway(log, bucket) as gateway:
        before, began = store.bytes_sent(), time.monotonic()
        Kcat(gateway, log.records, "-t", log.topic).wait()
        seconds, read_by_one = time.monotonic() - began, store.bytes_sent() - before
        gateway.stop()

    with cold_gateway(log, bucket) as gateway:
        rows = data.scaled(5000, 10)
        idle = latencies_ms(gateway, log.database, "live", lambda done: done < 2 * rows)[rows:]
        before = store.bytes_sent()
        crowd = [Kcat(gateway, log.records, "-t", log.topic, yielding=True) for _ in range(_CONSUMERS)]
        with ThreadPoolExecutor(1) as pool:
            replaying = pool.submit(_wait_for_all, crowd)
            busy = latencies_ms(gateway, log.database, "live", lambda done: done < 10 or not replaying.done())
            replaying.result()
        read_by_all = store.bytes_sent() - before
        idle_p99, busy_p99 = percentile(idle, 99), percentile(busy, 99)
        return [
            Figure("Bytes stored per inserted row", stored_bytes / log.records, "≤ 130"),
            Figure(f"Records/s from Parquet into kcat, of {log.records:,}", log.records / seconds, "≥ 500,000"),
            Figure("MB read from the store for one consumer", read_by_one / 1e6),
            Figure(f"Bytes read for {_CONSUMERS} consumers, times those for one", read_by_all / read_by_one, "≤ 1.5"),
            Figure("Tail p99 with no replay, ms", idle_p99),
            Figure(f"Tail p99 while {_CONSUMERS} replay, ms", busy_p99),
            Figure("The second, times the first", busy_p99 / idle_p99, "≤ 3"),
            *cost(gateway),
        ]


def _wait_for_all(consumers: list[Kcat]) -> None:
    for consumer in consumers:
        consumer.wait()


def convert_to_parquet(log: Log, bucket: Bucket) -> int:
    """Captures `log` until Parquet is its only copy, and returns the size of its files and the journal."""
    folder = f"topics/{log.topic}/"
    rows_in: dict[str, int] = {}

    def stored_bytes() -> int | None:
        gateway.process.expect_running()
        files = bucket.objects(folder)
        journal_bytes = sum(bucket.objects("journals/").values())
        if journal_bytes > max(sum(files.values()) / 50, 100_000):
            time.sleep(1)
            return None
        for key in files.keys() - rows_in.keys():
            rows_in[key] = pyarrow.parquet.read_metadata(io.BytesIO(bucket.get(key))).num_rows
        return sum(files.values()) + journal_bytes if sum(rows_in[key] for key in files) == log.records else None

    with Gateway(log.config(parquet_after="2s"), bucket).start() as gateway:
        gateway.catch_up(log.database.server, timeout=PATIENCE_SECONDS)
        size = wait_until(stored_bytes, lambda: f"only Parquet to be left of {bucket.objects()}", PATIENCE_SECONDS)
        gateway.stop()
    return size


def cold_gateway(log: Log, storage: Bucket | Path, views: Config | None = None) -> Gateway:
    """A new process with an empty cache."""
    config, bucket = (log.config(url=storage), None) if isinstance(storage, Path) else (log.config(), storage)
    gateway = Gateway(config | {"views": views or {}}, bucket).start()
    gateway.wait_for_state()
    gateway.catch_up(log.database.server)
    wait_for_topic(gateway, log.topic)
    return gateway


def puts(data: Datasets) -> list[Figure]:
    """requests to the store with 1,000 busy tables, and when idle"""
    (database, names), store = data.many_tables, data.minio
    busy = names[: data.scaled(1000)]
    seconds = max(3, data.scaled(20))
    with Gateway(config_for(database, snapshot="never"), store.create_bucket()).start() as gateway:
        gateway.wait_for_state(timeout=PATIENCE_SECONDS)
        wait_for_topic(gateway, database.topic(busy[-1]))
        before, began = store.requests("PutObject"), time.monotonic()
        for number in itertools.islice(paced(len(busy)), len(busy) * seconds):
            database.execute(f"UPDATE {busy[number % len(busy)]} SET k = k + 1")
        busy_rate = (store.requests("PutObject") - before) / (time.monotonic() - began)

        gateway.catch_up(database.server)
        # The last change is committed within a commit interval.
        time.sleep(3)
        puts_before, all_before = store.requests("PutObject"), store.requests()
        time.sleep(seconds)
        return [
            Figure(f"PUTs/s with {len(busy):,} busy tables", busy_rate, "about 1"),
            Figure(f"PUTs in {seconds} idle seconds", store.requests("PutObject") - puts_before, "0"),
            Figure("Other requests/s when idle", (store.requests() - all_before) / seconds),
            *cost(gateway),
        ]


def startup(data: Datasets) -> list[Figure]:
    """start-up time and memory after 1,000 and 100,000 commits"""
    figures = []
    for commits in (data.scaled(1000), data.scaled(100_000)):
        database, bucket = _history(data, commits)
        with Gateway(config_for(database), bucket) as gateway:
            began = time.monotonic()
            gateway.start().wait_for_state()
            wait_for_topic(gateway, database.topic("t"))
            figures += [
                Figure(f"Start to streaming after {commits:,} commits, s", time.monotonic() - began, "< 2"),
                Figure(f"Peak memory after {commits:,} commits, MB", peak_megabytes(gateway), "no growth"),
            ]
            gateway.stop()
    return figures


@functools.cache
def _history(data: Datasets, commits: int) -> tuple[Database, Bucket]:
    """A bucket whose journal has had `commits` commits and was stopped cleanly.

    They are written in memory, at up to 1,000 a second. `parquet_after` is a thousandth of its default meanwhile, so
    the bucket holds what it would after one commit a second.
    """
    database, bucket = data.empty_table(f"{commits:,} commits"), data.minio.create_bucket()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        folder = Path(name)
        # A tail this small commits each change as it comes, sooner than any timer.
        storage = {"url": folder, "tail_max_bytes": "1KiB", "parquet_after": "600ms"}
        with Gateway(config_for(database, storage)).start() as gateway:
            gateway.wait_for_state()
            for number in paced(WRITES_PER_SECOND):
                database.execute(f"INSERT INTO t VALUES ({number}, {RANDOM_VALUES})")
                if number % 100 == 0 and _commits_so_far(gateway) >= commits:
                    break
            gateway.catch_up(database.server)
            gateway.stop()
        for path in filter(Path.is_file, folder.rglob("*")):
            bucket.put(str(path.relative_to(folder)), path.read_bytes())
    _finish_merges(database, bucket)
    return database, bucket


def _finish_merges(database: Database, bucket: Bucket) -> None:
    """A merge that is due at start-up takes the memory of one file, however long the history is."""
    with Gateway(config_for(database), bucket).start() as gateway:
        files = None
        while files != (files := bucket.objects("topics/")):
            time.sleep(2)
        gateway.stop()


def _commits_so_far(gateway: Gateway) -> int:
    return int(gateway.wait_for_state()["journal"]["commits"])
