"""The measuring side: kcat for throughput, and a paced writer with a consumer for latency."""

import itertools
import json
import os
import select
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, TopicPartition

from harness import Child, Database, Gateway, PostgresDatabase, wait_until
from harness.process import read_log
from harness.tools import tool
from harness.waiting import DEADLINE_SECONDS

PATIENCE_SECONDS = 900.0
WRITES_PER_SECOND = 1000


def wait_for_topic(gateway: Gateway, topic: str, timeout: float = DEADLINE_SECONDS) -> None:
    """Asks with kcat, which starts and ends in a tenth of a consumer's time: this wait is on the clock."""

    def exists() -> bool:
        gateway.process.expect_running()
        listing = subprocess.check_output([tool("kcat"), "-b", gateway.broker, "-L", "-J", "-t", topic])
        return bool(json.loads(listing)["topics"][0]["partitions"])

    wait_until(exists, f"topic {topic} to exist", timeout)


class Kcat:
    """kcat with its default settings, which reads `count` records from `offset` on and prints none."""

    def __init__(self, gateway: Gateway, count: int, *what: str, offset: int = 0, yielding: bool = False) -> None:
        """`what` is `-t TOPIC` or `-G GROUP PATTERN`. `yielding` gives it the lowest priority."""
        self._gateway = gateway
        # Now and then librdkafka pauses for 500 ms before it looks up `beginning`.
        start = "beginning" if "-G" in what else str(offset)
        command = [str(tool("kcat")), "-C", "-q", "-b", gateway.broker, "-o", start, "-f", "", "-c", str(count)]
        self._child = Child([*(["nice", "-n", "19"] if yielding else []), *command, *what], gateway.folder / "kcat.log")

    @property
    def running(self) -> bool:
        return self._child.running

    def wait(self, source: str | None = None) -> None:
        """Fails if `source` does, which may be left out where there is only one."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.running:
            status = self._gateway.status(source)
            assert status["state"] != "failed" and time.monotonic() < deadline, f"kcat did not finish: {status}"
            # Returns the moment that kcat exits, which polling would not.
            exited = os.pidfd_open(self._child.pid)
            select.select([exited], [], [], 2)
            os.close(exited)
        assert self._child.wait() == 0, f"kcat failed:\n{read_log(self._child.log)}"


def paced(per_second: int) -> Iterator[int]:
    """Counts from 0 on a fixed schedule, catching up after a delay."""
    start = time.monotonic()
    for number in itertools.count():
        if (early := start + number / per_second - time.monotonic()) > 0:
            time.sleep(early)
        yield number


def paced_inserts(
    database: Database | PostgresDatabase, table: str, go_on: Callable[[int], bool], sent: list[float]
) -> None:
    """Inserts single rows while `go_on(rows so far)`, and adds the time just before each to `sent`."""
    first_id = database.scalar(f"SELECT COALESCE(MAX(id), 0) + 1 FROM {table}")
    for number in itertools.takewhile(go_on, paced(WRITES_PER_SECOND)):
        text = os.urandom(90).hex()
        insert = f"INSERT INTO {table} VALUES ({first_id + number}, {number}, '{text[:120]}', '{text[120:]}')"
        sent.append(time.monotonic())
        database.execute(insert)


def latencies_ms(
    gateway: Gateway, database: Database | PostgresDatabase, table: str, go_on: Callable[[int], bool], rack: str = ""
) -> list[float]:
    """Inserts single rows while `go_on(rows so far)`, and times each from before its INSERT to its event's arrival.

    The gateway must have caught up with the table, so that the nth new record is the nth new row.
    """
    topic = database.topic(table)
    sent: list[float] = []
    arrived: list[float] = []
    wait_for_topic(gateway, topic)
    options = {"bootstrap.servers": gateway.broker, "group.id": "bench", "enable.auto.commit": False}
    with closing(Consumer(options | {"client.rack": rack})) as consumer, ThreadPoolExecutor(1) as pool:
        _, end = wait_until(lambda: consumer.get_watermark_offsets(TopicPartition(topic, 0)), "the end offset")
        consumer.assign([TopicPartition(topic, 0, end)])
        consumer.poll(0.5)
        writer = pool.submit(paced_inserts, database, table, go_on, sent)
        while not writer.done() or len(arrived) < len(sent):
            message = consumer.poll(0.2)
            if message is None:
                assert gateway.status()["state"] != "failed", gateway.log
                if writer.done():
                    writer.result()
            elif message.error():
                raise KafkaException(message.error())
            else:
                arrived.append(time.monotonic())
    return [(end - start) * 1000 for start, end in zip(sent, arrived, strict=True)]
