"""What the tests that create, alter and write topics share."""

from collections.abc import Iterable

from confluent_kafka import KafkaError, Producer
from confluent_kafka.admin import AdminClient

from harness import DEADLINE_SECONDS, Gateway


def admin_of(gateway: Gateway) -> AdminClient:
    """A client that creates no topic by asking about it."""
    return AdminClient({"bootstrap.servers": gateway.broker, "log_level": 0, "allow.auto.create.topics": False})


def produce(gateway: Gateway, topics: Iterable[str], value: bytes) -> list[KafkaError | None]:
    """One record to each topic. Gives the answers in the order of their arrival."""
    answers: list[KafkaError | None] = []
    producer = Producer({"bootstrap.servers": gateway.broker, "log_level": 0})
    for topic in topics:
        producer.produce(topic, value, on_delivery=lambda error, _: answers.append(error))
    assert producer.flush(DEADLINE_SECONDS) == 0
    return answers
