"""Sinks into another Kafka, which is a second logweir or librdkafka's broker."""

import random

from confluent_kafka.admin._config import ConfigResource

from administering import admin_of
from applying import apply
from capturing import TABLE, numbers
from harness import Reader, wait_until
from harness.writes import SteadyWrites, change_of
from producing import create, result
from sinking import await_state, with_sink
from switching import MockKafka, at_least, committed, contents


def assert_arrives_once(db, writes, gateway, target):
    gateway.catch_up(db.server)
    own = gateway.read(writes.topic, len(writes.changes))
    there = target.read_until(writes.topic, lambda records: set(map(change_of, records)) >= set(writes.changes))
    assert contents(there) == contents(own)


def test_each_record_arrives_once_and_in_order_through_kills_of_either_side(db, start_gateway):
    writes, rng = SteadyWrites(db, pause_seconds=0.002), random.Random(1)
    target = start_gateway({"sources": {}})
    gateway = start_gateway(with_sink(db, f"kafka://{target.broker}", [writes.topic], {"partitions": 3}))
    count = 0
    with writes:
        for victim in [gateway, target] * 4:
            count = at_least(target, writes.topic, count + rng.randint(1, 200))
            victim.kill()
            victim.start()

    assert_arrives_once(db, writes, gateway, target)
    ends = [end for _, end in sorted({it.partition: it.offset + 1 for it in gateway.read(writes.topic)}.items())]
    wait_until(lambda: committed(gateway.broker, "sink.out", writes.topic, 3) == ends, "the group to have no lag")


def test_a_cluster_has_one_writer_through_the_loss_of_its_node(db, start_gateway, start_cluster):
    writes, target = SteadyWrites(db), start_gateway({"sources": {}})
    cluster = start_cluster(with_sink(db, f"kafka://{target.broker}", [writes.topic], {"partitions": 2}), 2)
    with writes:
        for node in list(cluster.running):
            at_least(target, writes.topic, len(writes.changes) + 50)
            assert await_state(node, "running")["records_sent"] > 0
            node.kill()
            at_least(target, writes.topic, len(writes.changes) + 1)
            node.start()

    assert_arrives_once(db, writes, cluster.leader_of(), target)


def test_a_sink_is_added_live_logs_in_over_tls_and_creates_topics_with_their_settings(db, start_gateway, make_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, card TEXT); INSERT INTO t VALUES (1, 'a-card'), (2, 'b-card')")
    target, topic = make_gateway({"sources": {}}).secure().start(), db.topic("t")
    gateway = start_gateway(db, partitions=2, retention={"compact": True})
    secure = target.sasl_ssl
    sink = {"from": [topic, "safe"], "url": f"kafka://{secure.user}@{secure.broker}", "topic_prefix": "copy."}
    sink |= {"tls": {"ca": secure.authority.certificate}, "compression": "zstd"}
    config = gateway.config | {"views": {"safe": {"from": topic, "masks": {"card": "redact"}}}, "sinks": {"out": sink}}

    apply(gateway, config | {"sinks": {"out": sink | {"password": "a-wrong-password"}}})
    assert "refuses the login" in await_state(gateway, "retrying")["error"]["cause"]
    apply(gateway, config | {"sinks": {"out": sink | {"password": secure.password}}})

    for name in (topic, "safe"):
        assert contents(target.read(f"copy.{name}", 2)) == contents(gateway.read(name))
    admin = admin_of(target)
    assert (
        result(admin.describe_configs([ConfigResource("topic", f"copy.{topic}")]))["cleanup.policy"].value == "compact"
    )
    gateway.stop()
    kept = b"".join(path.read_bytes() for path in gateway.storage.rglob("*") if path.is_file()) + gateway.log.encode()
    assert secure.password.encode() not in kept and b"a-wrong-password" not in kept


def test_a_record_that_is_too_large_stops_the_sink_until_its_group_is_moved(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, body TEXT)")
    target, topic = start_gateway({"sources": {}}), db.topic("t")
    admin = admin_of(target)
    result(create(admin, topic, settings={"max.message.bytes": "5000"}))
    gateway = start_gateway(with_sink(db, f"kafka://{target.broker}", [topic]))
    db.execute(f"INSERT INTO t SELECT i, REPEAT('x', IF(i = 20, 9000, 10)) FROM {numbers(21)}")

    assert "max.message.bytes" in await_state(gateway, "failed")["error"]["remedy"]
    assert "max.message.bytes" in gateway.cli("status").stdout
    gateway.cli("group", "reset", "sink.out", "--topic", topic, "--to-latest")
    await_state(gateway, "running")
    db.execute("INSERT INTO t VALUES (21, '')")

    assert [record.key["id"] for record in target.read(topic, 21)] == [*range(20), 21]


def test_librdkafkas_brokers_get_each_partition(db, start_gateway):
    db.execute(f"{TABLE}; INSERT INTO t (id) SELECT i FROM {numbers(300)}")
    target, topic = MockKafka(), db.topic("t")
    gateway = start_gateway(with_sink(db, f"kafka://{target.broker}", [topic], {"partitions": 4}))

    with Reader(target.broker, topic, options={"allow.auto.create.topics": True}) as reader:
        assert contents(reader.to_count(300)) == contents(gateway.read(topic, 300))


def test_a_sink_into_its_own_gateway_is_stopped(db, make_gateway):
    db.execute(f"{TABLE}; INSERT INTO t (id) VALUES (1)")
    gateway = make_gateway(db)
    gateway.config["sinks"] = {"out": {"from": db.topic("t"), "url": f"kafka://{gateway.broker}"}}

    assert "own topic" in await_state(gateway.start(), "failed")["error"]["cause"]
