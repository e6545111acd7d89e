"""`logweir topic`: more partitions for a captured topic, and its deletion."""

import contextlib

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness import by_key, fold, wait_until


def consumer(cleanup, gateway, **options):
    settings = {"bootstrap.servers": gateway.broker, "group.id": "billing", "enable.auto.commit": False}
    return cleanup.enter_context(contextlib.closing(Consumer(settings | options)))


def committed(client, topic, count):
    return [each.offset for each in client.committed([TopicPartition(topic, n) for n in range(count)], 30)]


def refusal(gateway, *arguments):
    result = gateway.cli("topic", *arguments, check=False)
    assert result.returncode == 1
    return result.stderr


def test_a_topic_and_its_view_grow_after_a_yes_and_a_group_misses_nothing(db, start_gateway, cleanup):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    db.insert("t", [(number, 0) for number in range(20)])
    topic = db.topic("t")
    gateway = start_gateway({"sources": {"shop": {"url": db.url}}, "views": {"all": {"from": topic}}})
    assert len(gateway.read("all", 20)) == 20
    client = consumer(cleanup, gateway, **{"auto.offset.reset": "latest"})
    client.commit(offsets=[TopicPartition(topic, 0, 20), TopicPartition("all", 0, 20)], asynchronous=False)

    assert "newer changes before its older ones" in refusal(gateway, "grow", topic, "--partitions", 3)
    assert "give more partitions" in refusal(gateway, "grow", topic, "--partitions", 1, "--yes")
    assert "is a view" in refusal(gateway, "grow", "all", "--partitions", 3, "--yes")
    assert gateway.cli("topic", "grow", topic, "--partitions", 3, "--yes").stdout == f"{topic} has 3 partitions\n"
    db.execute("UPDATE t SET n = 1")
    before_kill = gateway.read("all", 40)
    assert {record.partition for record in before_kill} == {0, 1, 2}
    gateway.kill()
    gateway.start().wait_for_state()
    assert {(each.partition, each.offset, each.key["id"]) for each in gateway.read("all", 40)} == {
        (each.partition, each.offset, each.key["id"]) for each in before_kill
    }

    client = consumer(cleanup, gateway)
    assert [committed(client, name, 3) for name in (topic, "all")] == [[20, 0, 0]] * 2
    assert "equal" in gateway.cli("audit", "shop").stdout


def test_a_topic_cannot_grow_before_a_crash_has_been_replayed(db, start_proxy, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    proxy = start_proxy(db.server.port)
    gateway = start_gateway(db, url=db.server.url(db.name, port=proxy.port))
    gateway.read(db.topic("t"))
    gateway.kill()
    proxy.close()
    gateway.start()
    assert "after an unclean stop" in refusal(gateway, "grow", db.topic("t"), "--partitions", 2, "--yes")


@pytest.mark.parametrize("database", ["db", "pg_db"])
def test_a_topic_is_deleted_only_once_its_table_is_gone_and_its_name_starts_afresh(
    request, start_gateway, cleanup, database
):
    db = request.getfixturevalue(database)
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    topic = db.topic("t")
    gateway = start_gateway(db, storage={"parquet_after": "1s"})
    wait_until(lambda: list(gateway.storage.glob(f"topics/{topic}/*/*.parquet")), "a Parquet file")
    client = consumer(cleanup, gateway)
    client.commit(offsets=[TopicPartition(topic, 0, 2)], asynchronous=False)
    assert "still has" in refusal(gateway, "delete", topic, "--yes")

    db.execute("DROP TABLE t")
    wait_until(lambda: "deleted for good" in refusal(gateway, "delete", topic), "the source to see the drop")
    gateway.cli("topic", "delete", topic, "--yes")
    assert gateway.http(f"/v1/topics/{topic}").status == 404
    wait_until(lambda: not list(gateway.storage.glob(f"topics/{topic}/*/*.parquet")), "its files to go")
    gateway.restart().wait_for_state()
    assert gateway.http(f"/v1/topics/{topic}").status == 404

    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (3)")
    assert [(record.offset, record.key["id"]) for record in gateway.read(topic, 1)] == [(0, 3)]
    assert committed(consumer(cleanup, gateway), topic, 1)[0] < 0


def test_any_node_of_a_cluster_takes_the_commands_and_a_view_keeps_its_base(db, start_cluster, cleanup):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE u (id INT PRIMARY KEY); INSERT INTO u VALUES (1)")
    t, u = db.topic("t"), db.topic("u")
    cluster = start_cluster({"sources": {"shop": {"url": db.url}}, "views": {"all": {"from": t}}}, 2)
    (follower,) = [node for node in cluster.nodes if node is not cluster.leader_of("shop")]
    follower.read("all")
    clients = [consumer(cleanup, follower, **{"group.id": f"team-{number}"}) for number in range(6)]
    for client in clients:
        client.commit(offsets=[TopicPartition(t, 0, 0), TopicPartition(u, 0, 1)], asynchronous=False)

    follower.cli("topic", "grow", t, "--partitions", 2, "--yes")
    db.insert("t", [(number,) for number in range(10)])
    assert fold(follower.read("all", 10)) == by_key(db.query("SELECT * FROM t"))
    db.execute("DROP TABLE t, u")
    assert "the view all stems from" in refusal(follower, "delete", t, "--yes")
    wait_until(lambda: follower.cli("topic", "delete", u, "--yes", check=False).returncode == 0, "the deletion")
    wait_until(lambda: follower.http(f"/v1/topics/{u}").status == 404, "the follower to see it")
    for number in range(6):
        group = follower.http(f"/v1/groups/team-{number}").json()
        assert [(each["topic"], each["partition"]) for each in group["offsets"]] == [(t, 0), (t, 1)]
