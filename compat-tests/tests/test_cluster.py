"""Several nodes look like one gateway, whichever is asked."""

import json

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic

from administering import admin_of, produce
from cluster_traffic import PRODUCED_TOPICS, await_spread, coordinator_of
from harness import DEADLINE_SECONDS, config_for, wait_until
from harness.http import request
from kafka_requests import LATEST, NOT_LEADER_OR_FOLLOWER, commit, list_offset, produce_in_sequence
from producing import create, result

GROUPS = [f"team-{number}" for number in range(12)]
NOT_COORDINATOR = 16
PARTS = ("key", "value")


def results(futures):
    return [future.result(DEADLINE_SECONDS) for future in futures.values()]


def set_offsets(admin, topic, first):
    for offset, group in enumerate(GROUPS, first):
        results(
            admin.alter_consumer_group_offsets(
                [ConsumerGroupTopicPartitions(group, [TopicPartition(topic, 0, offset)])]
            )
        )


def offsets(admin):
    listed = [results(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])) for group in GROUPS]
    return [partition.offset for (group,) in listed for partition in group.topic_partitions]


def register(node, subject, kind):
    return node.http(f"/subjects/{subject}/versions", "POST", {"schema": json.dumps(kind)}).json()["id"]


def test_a_cluster_takes_over_a_single_nodes_bucket_and_a_single_node_takes_it_back(
    db, bucket, start_gateway, make_cluster
):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    single = start_gateway(db, bucket)
    produce(single, PRODUCED_TOPICS, b"1")
    set_offsets(admin_of(single), db.topic("t"), 100)
    schema_id = register(single, "old", "int")
    single.stop()

    cluster = make_cluster(db)
    cluster.make_node().take_over()
    await_spread(cluster.start(2).nodes)
    admin = admin_of(cluster.node(2))
    assert offsets(admin) == list(range(100, 112))
    assert {coordinator_of(cluster.node(1), group) for group in GROUPS} == {1, 2, 3}
    assert sorted(group.group_id for group in admin.list_consumer_groups().result().valid) == sorted(GROUPS)
    assert register(cluster.node(3), "old", "int") == schema_id
    with pytest.raises(KafkaException) as refused:
        results(admin.create_topics([NewTopic(PRODUCED_TOPICS[1], 1)]))
    assert refused.value.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS
    set_offsets(admin, db.topic("t"), 200)
    results(admin.delete_consumer_groups(GROUPS[-4:]))
    new_topics = [f"new-{topic}" for topic in PRODUCED_TOPICS]
    produce(cluster.node(2), PRODUCED_TOPICS + new_topics, b"2")
    db.execute("INSERT INTO t VALUES (2)")
    for node in cluster.nodes:
        node.stop()

    assert offsets(admin_of(single.take_over())) == list(range(200, 208))
    for old, new in zip(PRODUCED_TOPICS, new_topics, strict=True):
        assert [[record.value for record in single.read(topic)] for topic in (old, new)] == [[1, 2], [2]]
    assert [(record.offset, record.key["id"]) for record in single.read(db.topic("t"), 2)] == [(0, 1), (1, 2)]
    assert single.http("/v1/cluster").status == 404


def test_topics_are_administered_through_any_node_and_led_by_all(start_cluster):
    cluster = start_cluster({"sources": {}})
    await_spread(cluster.nodes)
    first, second, third = map(admin_of, cluster.nodes)
    results(first.create_topics([NewTopic(topic, 1) for topic in PRODUCED_TOPICS]))
    results(second.create_partitions([NewPartitions(topic, 2) for topic in PRODUCED_TOPICS]))
    for admin, name in [(first, "retention.ms"), (third, "retention.bytes")]:
        entries = [ConfigEntry(name, "7000000", incremental_operation=AlterConfigOpType.SET)]
        edits = [ConfigResource("topic", topic, incremental_configs=entries) for topic in PRODUCED_TOPICS]
        results(admin.incremental_alter_configs(edits))

    for described in results(third.describe_configs([ConfigResource("topic", topic) for topic in PRODUCED_TOPICS])):
        assert described["retention.ms"].value == described["retention.bytes"].value == "7000000"
    topics = second.list_topics(timeout=DEADLINE_SECONDS).topics.values()
    assert {len(topic.partitions) for topic in topics} == {2}
    assert {topic.partitions[0].leader for topic in topics} == {1, 2, 3}
    codes = sorted(commit(node, PRODUCED_TOPICS[0], 1) for node in cluster.nodes)
    assert codes == [0, NOT_COORDINATOR, NOT_COORDINATOR]

    set_offsets(first, PRODUCED_TOPICS[0], 0)
    results(third.delete_topics(PRODUCED_TOPICS))
    assert offsets(second) == [] and first.list_topics(timeout=DEADLINE_SECONDS).topics == {}


def test_batches_sent_behind_one_that_a_follower_refused_are_refused_alike_once_it_leads(start_cluster):
    cluster = start_cluster({"sources": {}})
    await_spread(cluster.nodes)
    admin, refused = admin_of(cluster.node(1)), (NOT_LEADER_OR_FOLLOWER, -1)
    results(admin.create_topics([NewTopic("events", 1)]))
    leader = cluster.node(admin.list_topics(timeout=DEADLINE_SECONDS).topics["events"].partitions[0].leader)
    heir, other = (node for node in cluster.nodes if node is not leader)
    assert produce_in_sequence(leader, "events", 0) == (0, 0)
    wait_until(lambda: list_offset(heir, "events", LATEST).offset == 1, "the topic on the follower")
    assert produce_in_sequence(heir, "events", 1) == produce_in_sequence(heir, "events", 0, producer=7) == refused

    other.stop()
    leader.stop()
    wait_until(lambda: produce_in_sequence(heir, "events", 0) == (0, 0), "the takeover")
    assert produce_in_sequence(heir, "events", 2) == produce_in_sequence(heir, "events", 1, producer=7) == refused
    retries = [(1, 42), (2, 42), (0, 7), (1, 7)]
    assert [produce_in_sequence(heir, "events", *retry) for retry in retries] == [(0, 1), (0, 2), (0, 3), (0, 4)]


def test_status_orders_positions_groups_and_schemas_are_the_same_from_every_node(db, create_database, start_cluster):
    databases = {"a": db, "b": create_database(db.server), "c": create_database(db.server)}
    for database in databases.values():
        database.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    sources = {name: {"url": database.url, "format": "avro"} for name, database in databases.items()}
    cluster = start_cluster({"sources": sources})
    placed = await_spread(cluster.nodes)
    topics = {name: f"{name}.{database.name}.t" for name, database in databases.items()}
    for name, database in databases.items():
        cluster.leader_of(name)
        database.execute("INSERT INTO t VALUES (1)")
        cluster.node(1).read(topics[name], 1)
    set_offsets(admin_of(cluster.node(1)), topics["a"], 0)

    for node in cluster.nodes:
        listed = node.http("/v1/sources").json()["sources"]
        expected = [(name, "streaming", placed[f"sources/{name}"]) for name in sources]
        for statuses in (listed, map(node.status, sources)):
            assert [(status["name"], status["state"], status["node"]) for status in statuses] == expected
        assert sorted(node.http("/subjects").json()) == [f"{t}-{part}" for t in topics.values() for part in PARTS]
        position = node.http(f"/v1/topics/{topics['a']}/partitions/0/offsets/0").json()["position"]
        assert node.http(f"/v1/topics/{topics['a']}/offsets?position={position}").json()["offsets"] == {"0": 0}
        assert sorted(group["name"] for group in node.http("/v1/groups").json()["groups"]) == sorted(GROUPS)
        assert node.http(f"/v1/groups/{GROUPS[0]}").json()["lag"] == 1
        assert [each["id"] for each in node.http("/v1/cluster").json()["nodes"]] == [1, 2, 3]
        assert node.http("/v1/sources/absent").status == 404
    ids = [register(node, "s", "long") for node in cluster.nodes]
    assert len(set(ids)) == 1 and all(node.http(f"/schemas/ids/{ids[0]}").status == 200 for node in cluster.nodes)
    for count, node in enumerate(cluster.nodes, 2):
        node.http("/v1/sources/a/snapshot", "POST", {}).json()
        node.read(topics["a"], count)

    cluster.node(1).http("/v1/sources/a/pause", "POST", {}).json()
    cluster.node(placed["sources/a"]).stop()
    assert cluster.running[0].wait_for_state("paused", "a")["node"] in [node.node_id for node in cluster.running]


def test_a_source_applied_on_one_node_is_known_to_all_and_read_once(db, create_database, start_cluster):
    other = create_database(db.server)
    other.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    config = config_for(db)
    cluster = start_cluster(config)
    asked = cluster.node(2)
    asked.config["sources"]["more"] = {"url": other.url}
    changed = asked.folder / "changed.yaml"
    changed.write_text(json.dumps({"sources": asked.config["sources"]}))
    asked.cli("apply", changed)

    assert len({node.http("/v1/config").json()["version"] for node in cluster.nodes}) == 1
    cluster.leader_of("more")
    for node in cluster.nodes:
        assert [record.after for record in node.read(f"more.{other.name}.t", 1)] == [{"id": 1}]
    readers = "SELECT COUNT(*) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%%'"
    wait_until(lambda: db.server.root.scalar(readers) == 2, "one reader of the log for each source")


def test_a_forwarded_request_has_its_callers_permissions_and_no_more(db, make_cluster):
    cluster = make_cluster(db)
    viewer = {"password": "viewer-password", "acls": [{"allow": ["describe"], "cluster": True}]}
    nodes = [cluster.make_node().secure({"viewer": viewer}) for _ in range(2)]
    for node in nodes:
        node.start()
    leader = cluster.leader_of()
    for node in nodes:
        login = ("viewer", viewer["password"])
        assert request(node.admin_port, "/v1/sources/shop", login=login).json()["node"] == leader.node_id
        assert request(node.admin_port, "/v1/sources/shop/pause", "POST", {}, login).status == 403
        assert request(node.admin_port, "/subjects/s/versions", "POST", {"schema": '"int"'}, login).status == 403
        assert request(node.admin_port, "/v1/sources/shop").status == 401


def test_the_leader_is_the_first_replica_and_mirror_maker_would_copy_a_captured_topics_settings(db, start_cluster):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    node = start_cluster(db, retention={"compact": True}).leader_of()
    admin = admin_of(node)
    for number in range(12):
        result(create(admin, f"topic-{number}"))

    def replicas_by_leader():
        topics = admin.list_topics(timeout=DEADLINE_SECONDS).topics.values()
        found = {it.leader: it.replicas for topic in topics for it in topic.partitions.values()}
        return len(found) > 1 and -1 not in found and found

    assert all(
        replicas[0] == leader and len(replicas) == 3
        for leader, replicas in wait_until(replicas_by_leader, "leaders").items()
    )
    policy = result(admin.describe_configs([ConfigResource("topic", db.topic("t"))]))["cleanup.policy"]
    assert (policy.value, policy.is_default, policy.is_read_only) == ("compact", False, False)
