"""The limits on what clients take of a gateway."""

import socket
import struct
import time

import pytest
from kafka.protocol import consumer

from harness import config_for, wait_until
from harness.http import request
from kafka_logins import Connection, encoded, trusting
from kafka_requests import fetch

KIB, MIB = 1 << 10, 1 << 20


def padded(size):
    """An ApiVersions request of `size` bytes. Bytes after a request's last field are allowed."""
    return struct.pack(">hhih", 18, 0, 1, -1).ljust(size, b"\0")


@pytest.mark.parametrize("limit", ["connections", "connections_per_address"])
def test_a_connection_over_the_limit_is_closed_until_another_ends(make_gateway, limit):
    gateway = make_gateway({"limits": {limit: 2}}).start()

    def is_served():
        with Connection(gateway.port) as connection:
            return connection.metadata() is not None

    with Connection(gateway.port) as first:
        with Connection(gateway.port) as second:
            assert first.topics() == second.topics() == []
            assert not is_served()
            gateway.wait_for_log(f"`limits.{limit}` is reached")
        wait_until(is_served, "the freed connection")


def test_a_request_over_the_limit_ends_its_connection_and_the_limit_is_lower_before_a_login(make_gateway):
    gateway = make_gateway({"limits": {"request_bytes": "100KiB"}}).secure().start()
    with (
        Connection(gateway.port) as known,
        Connection(gateway.sasl_ssl.port, trusting(gateway.sasl_ssl.authority)) as new,
    ):
        for connection, limit in [(known, 100 * KIB), (new, 16 * KIB)]:
            assert connection.exchange(padded(limit)) is not None
            assert connection.exchange(padded(limit + 1)) is None


def test_an_unfinished_request_loses_the_shared_memory_to_one_that_needs_it(make_gateway):
    gateway = make_gateway({"limits": {"request_memory_bytes": "1MiB"}}).start()
    with Connection(gateway.port) as stalled, Connection(gateway.port) as other:
        stalled.socket.sendall(struct.pack(">i", MIB) + padded(100))
        wait_until(lambda: other.exchange(padded(MIB // 2)) and "the client stalled" in gateway.log, "the eviction")
        assert stalled.receive() is None


def test_connections_that_are_idle_or_never_log_in_are_closed(make_gateway):
    idle, login = (make_gateway({"limits": {limit: "1s"}}).secure().start() for limit in ("idle", "login"))
    with (
        Connection(idle.port) as kafka_client,
        Connection(idle.admin_port) as http_client,
        Connection(login.sasl_ssl.port) as before_tls,
        Connection(login.port) as logged_in,
        Connection(login.sasl_ssl.port, trusting(login.sasl_ssl.authority)) as before_sasl,
    ):
        assert [each.receive() for each in (kafka_client, http_client, before_tls, before_sasl)] == [None] * 4
        assert logged_in.topics() == []


def test_failed_logins_lock_out_that_user_on_kafka_and_http_and_no_other(make_gateway):
    gateway = make_gateway({"limits": {"failed_logins_per_minute": 2}}).secure({"ann": {"password": "right"}}).start()

    def message(user, password):
        with Connection(gateway.port) as connection:
            return connection.try_password(user, password).error_message

    for user in ("ann", "unknown"):
        assert "password is wrong" in message(user, "wrong")
        assert request(gateway.admin_port, "/v1/sources", login=(user, "wrong")).status == 401
        assert "too many logins have failed" in message(user, "right")
        assert request(gateway.admin_port, "/v1/sources", login=(user, "right")).status == 429
    assert message(gateway.sasl_ssl.user, gateway.sasl_ssl.password) is None


def fill(db, megabytes):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, text MEDIUMTEXT)")
    db.insert("t", [(number, "x" * (128 * KIB)) for number in range(8 * megabytes)])
    return db.topic("t")


def fetch_request(topic):
    topic_class = consumer.FetchRequest.FetchTopic
    partitions = [topic_class.FetchPartition(partition=0, fetch_offset=0, partition_max_bytes=64 * MIB)]
    topics = [topic_class(topic=topic, partitions=partitions)]
    return encoded(consumer.FetchRequest(version=12, max_wait_ms=30_000, min_bytes=64 * MIB, topics=topics))


def test_a_quota_holds_a_user_to_its_rate_over_all_their_connections(make_gateway, db):
    topic, rate = fill(db, 1), 256 * KIB
    user = {"password": "p", "max_bytes_per_second": rate, "acls": [{"allow": "read", "topics": "*"}]}
    gateway = make_gateway(config_for(db)).secure({"slow": user}).start()
    gateway.read(topic, 8)
    began, sizes = time.monotonic(), []
    while sum(sizes) < 4 * rate:
        with Connection(gateway.port).log_in("slow", "p") as connection:
            sizes.append(len(connection.exchange(fetch_request(topic))))
    # One second's allowance is there from the start, and the last response is paid for afterwards.
    assert sum(sizes[:-1]) <= rate * (time.monotonic() - began + 1)
    assert max(sizes) <= rate


def test_consumers_that_stop_reading_do_not_keep_records_from_another(make_gateway, db):
    topic = fill(db, 8)
    gateway = make_gateway(config_for(db) | {"limits": {"fetch_memory_bytes": "16MiB"}}).start()
    gateway.read(topic, 64)
    stalled = [Connection(gateway.port) for _ in range(8)]
    frame = fetch_request(topic)
    for connection in stalled:
        connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KIB)
        connection.socket.sendall(4 * (struct.pack(">i", len(frame)) + frame))
    for connection in stalled:
        assert connection.socket.recv(1, socket.MSG_PEEK)
    assert fetch(gateway, topic, 0).offsets[0] == 0
    assert len(gateway.read(topic, 64)) == 64
    for connection in stalled:
        connection.close()
