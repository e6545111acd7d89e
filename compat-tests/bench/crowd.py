"""The workload of many connected consumers."""

import multiprocessing
import resource
import time
from concurrent.futures import Future, ProcessPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

from confluent_kafka import Consumer, KafkaException

from bench.clients import PATIENCE_SECONDS, wait_for_topic
from bench.datasets import RANDOM_VALUES, Datasets
from bench.figures import Figure, cost
from harness import Gateway, config_for

_ROWS_PER_ROUND = 100
_ROUNDS = 10
# Each client of librdkafka takes one of the 1,024 thread-local keys of its process.
_CONSUMERS_PER_PROCESS = 250

_consumers_here: list[Consumer] = []


def consumers(data: Datasets) -> list[Figure]:
    """memory with 1,000 consumers connected over SASL_SSL, each in its own group"""
    count, database = data.scaled(1000), data.idle
    _, open_files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files_max, open_files_max))
    first_id = database.scalar("SELECT COALESCE(MAX(id), 0) + 1 FROM t")
    with Gateway(config_for(database, snapshot="never")).secure().start() as gateway, ExitStack() as stack:
        gateway.wait_for_state()
        wait_for_topic(gateway, database.topic("t"))
        options = gateway.sasl_ssl.librdkafka() | {"auto.offset.reset": "earliest"}
        processes = []
        for start in range(0, count, _CONSUMERS_PER_PROCESS):
            process = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            stack.callback(process.submit, _disconnect)
            process.submit(
                _connect, options, database.topic("t"), range(count)[start : start + _CONSUMERS_PER_PROCESS]
            ).result()
            processes.append(process)
        for first in range(first_id, first_id + _ROUNDS * _ROWS_PER_ROUND, _ROWS_PER_ROUND):
            rows = ", ".join(f"({key}, {RANDOM_VALUES})" for key in range(first, first + _ROWS_PER_ROUND))
            database.execute(f"INSERT INTO t VALUES {rows}")
            for process in processes:
                _outcome(process.submit(_receive_round), gateway)
        return [Figure("Consumers that received every record", count), *cost(gateway, "< 400")]


def _outcome(work: Future[None], gateway: Gateway) -> None:
    while wait([work], 1).not_done:
        if not gateway.process.running:
            # The consumers would go on waiting for it, and so would their pools.
            for child in multiprocessing.active_children():
                child.kill()
        gateway.process.expect_running()
    work.result()


def _connect(options: dict[str, Any], topic: str, numbers: range) -> None:
    for number in numbers:
        _consumers_here.append(Consumer(options | {"group.id": f"crowd-{number}"}))
        _consumers_here[-1].subscribe([topic])


def _receive_round() -> None:
    for consumer in _consumers_here:
        _receive(consumer, _ROWS_PER_ROUND)


def _disconnect() -> None:
    for consumer in _consumers_here:
        consumer.close()


def _receive(consumer: Consumer, count: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while count:
        assert time.monotonic() < deadline, f"a consumer still lacks {count} records"
        for message in consumer.consume(count, 1):
            if error := message.error():
                raise KafkaException(error)
            count -= 1
