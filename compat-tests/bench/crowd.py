"""The workload of many connected consumers."""

import resource
import time
from contextlib import ExitStack, closing

from confluent_kafka import Consumer, KafkaException

from bench.clients import PATIENCE_SECONDS, wait_for_topic
from bench.datasets import RANDOM_VALUES, Datasets
from bench.figures import Figure, cost
from harness import Gateway, config_for

_ROWS_PER_ROUND = 100
_ROUNDS = 10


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
        crowd = []
        for number in range(count):
            crowd.append(stack.enter_context(closing(Consumer(options | {"group.id": f"crowd-{number}"}))))
            crowd[-1].subscribe([database.topic("t")])
        for first in range(first_id, first_id + _ROUNDS * _ROWS_PER_ROUND, _ROWS_PER_ROUND):
            rows = ", ".join(f"({key}, {RANDOM_VALUES})" for key in range(first, first + _ROWS_PER_ROUND))
            database.execute(f"INSERT INTO t VALUES {rows}")
            for consumer in crowd:
                _receive(gateway, consumer, _ROWS_PER_ROUND)
        return [Figure("Consumers that received every record", len(crowd)), *cost(gateway, "< 400")]


def _receive(gateway: Gateway, consumer: Consumer, count: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while count:
        gateway.process.expect_running()
        assert time.monotonic() < deadline, f"a consumer still lacks {count} records"
        for message in consumer.consume(count, 1):
            if error := message.error():
                raise KafkaException(error)
            count -= 1
