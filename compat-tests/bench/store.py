"""What the store is asked under typical loads, and the memory that one large row takes on its way there."""

import itertools
import time
from collections.abc import Callable
from contextlib import closing

from confluent_kafka import Consumer, Producer, TopicPartition

from bench.clients import PATIENCE_SECONDS, paced, wait_for_topic
from bench.datasets import COLUMNS, RANDOM_VALUES, Datasets
from bench.figures import Figure, peak_megabytes
from harness import Gateway, config_for
from harness.tiers import wait_for_parquet

_SOURCES = 20
_WRITES_PER_SECOND = 100
_ROW_BYTES = 100 << 20


def requests(data: Datasets) -> list[Figure]:
    """requests a second to the store: 20 quiet sources, a busy one, a producer and a group"""
    busy, store = data.empty_table("a server for 20 sources"), data.minio
    quiet = [busy.server.create_database() for _ in range(_SOURCES)]
    for database in quiet:
        database.execute(f"CREATE TABLE t {COLUMNS}")
    seconds = max(3, data.scaled(120))
    ids = itertools.count()

    def measure(load: str, duration: int, step: Callable[[], object], goal: str = "") -> list[Figure]:
        puts_before, all_before, began = store.requests("PutObject"), store.requests(), time.monotonic()
        for _ in itertools.takewhile(lambda _: time.monotonic() < began + duration, paced(_WRITES_PER_SECOND)):
            step()
        puts, elapsed = store.requests("PutObject") - puts_before, time.monotonic() - began
        return [
            Figure(f"{load}: PUTs/s", puts / elapsed),
            Figure(f"{load}: all requests/s", (store.requests() - all_before) / elapsed, goal),
        ]

    sources = {f"s{number}": {"url": database.url} for number, database in enumerate(quiet)}
    with Gateway({"sources": sources}, store.create_bucket()).start() as gateway:
        for name in sources:
            gateway.wait_for_state(source=name)
        producer = Producer({"bootstrap.servers": gateway.broker, "linger.ms": 0})

        def produce() -> None:
            producer.produce("events", b"x")
            producer.flush()

        produce()
        time.sleep(5)
        insert = f"INSERT INTO t VALUES (%s, {RANDOM_VALUES})"
        figures = measure(f"{_SOURCES} idle sources", seconds // 4, lambda: None, "≤ 5")
        figures += measure("Writes to another database", seconds, lambda: busy.execute(insert, next(ids)), "≤ 5")
        gateway.restart().wait_for_state(source="s0")
        time.sleep(5)
        figures += measure("A producer", seconds // 8, produce)
        with closing(Consumer({"bootstrap.servers": gateway.broker, "group.id": "bench"})) as group:

            def commit() -> None:
                group.commit(offsets=[TopicPartition("events", 0, next(ids))], asynchronous=False)

            figures += measure("A group", seconds // 8, commit)
        return figures + measure("One busy source", seconds // 4, lambda: quiet[0].execute(insert, next(ids)))


def large_row(data: Datasets) -> list[Figure]:
    """peak memory for one row of 100 MiB of random bytes: its capture, and its conversion to Parquet"""
    database = data.new_database("a large row")
    database.execute("SET GLOBAL max_allowed_packet = 1 << 30; CREATE TABLE t (id INT PRIMARY KEY, body LONGBLOB)")
    size = data.scaled(_ROW_BYTES)
    with Gateway(config_for(database)).start() as gateway, database.connect() as writer:
        wait_for_topic(gateway, database.topic("t"))
        gateway.wait_for_state()
        random = "AES_ENCRYPT(REPEAT('x', %s), 'key', RANDOM_BYTES(16))"
        writer.execute(f"SET block_encryption_mode = 'aes-128-cbc'; INSERT INTO t VALUES (1, {random})", size)
        gateway.catch_up(database.server, timeout=PATIENCE_SECONDS)
        time.sleep(3)
        capturing = peak_megabytes(gateway)
        gateway.config["storage"]["parquet_after"] = "1s"
        gateway.restart()
        wait_for_parquet(gateway, 1)
        return [
            Figure(f"Peak memory in capturing a row of {size / 1e6:.0f} MB, MB", capturing),
            Figure("Peak memory in converting it, MB", peak_megabytes(gateway), f"≤ {3 * size / 1e6:.0f}"),
        ]
