"""Copies the topic `input` to `left` and `right` exactly once. Arguments: brokers, transactional id, group protocol.

Now and then it aborts a transaction and repeats it. After any failure it starts again, as a restarted program would.
"""

import contextlib
import itertools
import sys
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

PATIENCE_SECONDS = 15


def copy(brokers: str, transactional_id: str, protocol: str) -> None:
    shared: dict[str, Any] = {"bootstrap.servers": brokers, "reconnect.backoff.max.ms": 500, "log_level": 2}
    producer = Producer(shared | {"transactional.id": transactional_id, "transaction.timeout.ms": 20_000})
    reading = {"group.id": "copiers", "group.protocol": protocol, "enable.auto.commit": False}
    if protocol == "classic":
        reading |= {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500}
    with contextlib.closing(Consumer(shared | reading | {"auto.offset.reset": "earliest"})) as consumer:
        producer.init_transactions(PATIENCE_SECONDS)
        consumer.subscribe(["input"])
        for number in itertools.count(1):
            messages = [message for message in consumer.consume(10, 0.1) if message.error() is None]
            for commits in [] if not messages else [False, True] if number % 4 == 0 else [True]:
                producer.begin_transaction()
                for message, topic in itertools.product(messages, ("left", "right")):
                    producer.produce(topic, message.value(), message.value())
                producer.send_offsets_to_transaction(
                    after(messages), consumer.consumer_group_metadata(), PATIENCE_SECONDS
                )
                if commits:
                    producer.commit_transaction(PATIENCE_SECONDS)
                    print("committed", len(messages), flush=True)
                else:
                    producer.flush(PATIENCE_SECONDS)
                    producer.abort_transaction(PATIENCE_SECONDS)


def after(messages: list[Any]) -> list[TopicPartition]:
    ends = {message.partition(): message.offset() + 1 for message in messages}
    return [TopicPartition("input", partition, offset) for partition, offset in ends.items()]


while True:
    try:
        copy(*sys.argv[1:])
    except KafkaException as error:
        print("failed", error, flush=True)
