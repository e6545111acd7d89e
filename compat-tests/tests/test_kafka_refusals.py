"""What the broker refuses: writes, and bytes that are not a request."""

import contextlib
import struct
import subprocess

import kafka
import pytest
from confluent_kafka import KafkaError, Producer

from harness import DEADLINE_SECONDS, Gateway, config_for
from harness.tools import tool
from kafka_requests import connect, fetch


@pytest.fixture(scope="module")
def served(mysql):
    """A gateway, and its topic of one record. Closing it fails if it ever panicked."""
    db = mysql.create_database()
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    with Gateway(config_for(db)).start() as gateway:
        gateway.read(db.topic("t"), 1)
        yield gateway, db.topic("t")
    db.drop()


@pytest.mark.parametrize("is_idempotent", [False, True])
def test_confluent_kafka_is_refused_a_write_without_retrying(served, is_idempotent):
    gateway, topic = served
    errors = []
    producer = Producer({"bootstrap.servers": gateway.broker, "enable.idempotence": is_idempotent})
    producer.produce(topic, b"forged", on_delivery=lambda error, _: errors.append(error.code()))
    assert producer.flush(DEADLINE_SECONDS) == 0
    assert errors == [KafkaError.TOPIC_EXCEPTION]
    assert fetch(gateway, topic, 0).high_watermark == 1


@pytest.mark.parametrize("is_idempotent", [False, True])
def test_kafka_python_is_refused_a_write_without_retrying(served, is_idempotent):
    gateway, topic = served
    producer = kafka.KafkaProducer(bootstrap_servers=gateway.broker, enable_idempotence=is_idempotent)
    with contextlib.closing(producer), pytest.raises(kafka.errors.InvalidTopicError):
        producer.send(topic, b"forged").get(DEADLINE_SECONDS)


def test_kcat_is_refused_a_write_and_one_without_acks_is_logged(served):
    gateway, topic = served
    command = [tool("kcat"), "-P", "-b", gateway.broker, "-t", topic]
    result = subprocess.run(command, input=b"forged\n", capture_output=True, timeout=DEADLINE_SECONDS, check=False)
    assert result.returncode != 0
    assert b"Invalid topic" in result.stderr
    subprocess.run(
        [*command, "-Xacks=0"], input=b"forged\n", capture_output=True, timeout=DEADLINE_SECONDS, check=False
    )
    gateway.wait_for_log("acks=0 was refused")
    assert fetch(gateway, topic, 0).high_watermark == 1


def request(key, version, body):
    frame = struct.pack(">hhih", key, version, 1, -1) + body
    return struct.pack(">i", len(frame)) + frame


MALFORMED = {
    "an empty frame": b"\0\0\0\0",
    "a frame shorter than its header": b"\0\0\0\2\0\3",
    "a negative length": b"\xff\xff\xff\xff",
    "a length of 2 GiB": b"\x7f\xff\xff\xff",
    "HTTP": b"GET / HTTP/1.1\r\n\r\n",
    "an unknown API": request(9999, 0, b""),
    "an unknown version": request(3, 999, b""),
    "2^31 topics": request(3, 1, b"\x7f\xff\xff\xff"),
    "2^32 compact topics": request(3, 12, b"\0\xff\xff\xff\xff\x0f"),
    "2^32 tagged fields": request(3, 12, b"\xff\xff\xff\xff\x0f"),
    "a million empty topics": request(3, 1, struct.pack(">i", 1_000_000) + bytes(2_000_000)),
    "a name that is not UTF-8": request(3, 1, b"\0\0\0\1\0\1\xff"),
}


@pytest.mark.parametrize("frame", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_frame_ends_only_its_own_connection(served, frame):
    gateway, topic = served
    with connect(gateway) as connection, contextlib.suppress(ConnectionResetError):
        connection.sendall(frame)
        assert connection.recv(1) == b""
    assert fetch(gateway, topic, 0).offsets == [0]
