"""The admin calls that tools make, on a cluster: each change through one node holds on all, and after a restart."""

import struct

import kafka
import pytest
from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka import admin as api

from harness import DEADLINE_SECONDS, Reader, wait_until
from kafka_logins import Connection, trusting
from kafka_requests import commit
from producing import create, edit, produce, result

PASSWORD = "a-password-of-alice"
Kind, Pattern, Operation = api.ResourceType, api.ResourcePatternType, api.AclOperation
ALLOW, DENY = api.AclPermissionType.ALLOW, api.AclPermissionType.DENY
SHA_256 = api.ScramMechanism.SCRAM_SHA_256


def admin_of(gateway, login=None):
    options = gateway.sasl_ssl.librdkafka(login=login) if login else {"bootstrap.servers": gateway.broker}
    return api.AdminClient(options | {"log_level": 0})


def refusal(futures):
    with pytest.raises(KafkaException) as raised:
        result(futures)
    return raised.value.args[0]


def set_password(admin, user, password):
    change = api.UserScramCredentialUpsertion(user, api.ScramCredentialInfo(SHA_256, 4096), password.encode())
    return admin.alter_user_scram_credentials([change])


def setting(admin, kind, name, key):
    return result(admin.describe_configs([api.ConfigResource(kind, name)]))[key].value


def test_a_user_and_acls_made_by_calls_hold_on_every_node_until_they_are_deleted(make_cluster):
    cluster = make_cluster({"sources": {}})
    first, second = (cluster.make_node().secure().start() for _ in range(2))
    root = admin_of(first)
    for topic in ("team.open", "team.secret", "other"):
        result(create(root, topic))
    result(set_password(root, "alice", PASSWORD))
    allow = (Kind.TOPIC, "team.", Pattern.PREFIXED, "User:alice", "*", Operation.READ, ALLOW)
    deny = (Kind.TOPIC, "team.secret", Pattern.LITERAL, "User:alice", "*", Operation.ALL, DENY)
    for terms in (allow, deny):
        result(root.create_acls([api.AclBinding(*terms)]))

    def seen(node):
        with Connection(node.sasl_ssl.port, trusting(node.sasl_ssl.authority)) as connection:
            return connection.topics() if connection.try_password("alice", PASSWORD).error_code == 0 else None

    wait_until(lambda: seen(second) == ["team.open"], lambda: f"one topic, not {seen(second)}")
    second.restart()
    alice = admin_of(second, ("alice", PASSWORD))
    assert list(alice.list_topics(timeout=DEADLINE_SECONDS).topics) == ["team.open"]
    assert [
        (it.mechanism, it.iterations)
        for it in result(root.describe_user_scram_credentials(["alice"])).scram_credential_infos
    ] == [(SHA_256, 4096)]

    root = admin_of(second)
    assert result(root.delete_acls([api.AclBindingFilter(*deny)])) == [api.AclBinding(*deny)]
    wait_until(lambda: seen(first) == ["team.open", "team.secret"], "the denial to end")
    result(root.alter_user_scram_credentials([api.UserScramCredentialDeletion("alice", SHA_256)]))
    wait_until(lambda: seen(first) is None, "the user to be gone")
    logged = [
        line for node in cluster.nodes for line in node.log.splitlines() if " change: " in line and "alice" in line
    ]
    assert (len(logged), all("root" in line for line in logged)) == (5, True), logged
    assert PASSWORD not in first.log + second.log


def test_calls_cannot_change_the_users_of_the_file_nor_lock_them_out_of_the_cluster(make_gateway):
    gateway = make_gateway({"sources": {}}).secure().start()
    root = admin_of(gateway)
    assert "configuration" in refusal(set_password(root, "root", PASSWORD)).str()
    own = (Kind.TOPIC, "*", Pattern.LITERAL, "User:root", "*", Operation.ANY, ALLOW)
    assert "configuration" in refusal(root.delete_acls([api.AclBindingFilter(*own)])).str()
    lockout = (Kind.BROKER, "kafka-cluster", Pattern.LITERAL, "User:*", "*", Operation.ALL, DENY)
    result(root.create_acls([api.AclBinding(*lockout)]))
    assert len(result(root.delete_acls([api.AclBindingFilter(*lockout)]))) == 1


def test_metadata_says_what_the_user_may_do(make_gateway):
    acls = [{"allow": "read", "topics": "t"}]
    gateway = make_gateway({"sources": {}}).secure({"reader": {"password": PASSWORD, "acls": acls}}).start()
    root, reader = admin_of(gateway), admin_of(gateway, ("reader", PASSWORD))
    result(create(root, "t"))
    by_root, by_reader = (
        set(
            result(it.describe_topics(TopicCollection(["t"]), include_authorized_operations=True)).authorized_operations
        )
        for it in (root, reader)
    )
    assert {Operation.READ, Operation.DESCRIBE} <= by_reader < by_root
    assert {Operation.WRITE, Operation.DELETE, Operation.ALTER} <= by_root - by_reader


def test_settings_of_groups_and_brokers_are_kept_listed_and_checked(start_gateway):
    gateway = start_gateway({"sources": {}})
    admin = admin_of(gateway)
    result(edit(admin, "g", "consumer.session.timeout.ms", "SET", "50000", kind="group"))
    result(edit(admin, "1", "log.retention.ms", "SET", "86400000", kind="broker"))
    for name, key, value, kind in [("g", "consumer.session.timeout.ms", "5", "group"), ("1", "no.such", "1", "broker")]:
        assert refusal(edit(admin, name, key, "SET", value, kind=kind)).code() == KafkaError.INVALID_CONFIG
    gateway.kill()
    gateway.start()

    admin = admin_of(gateway)
    result(create(admin, "t"))
    assert setting(admin, "group", "g", "consumer.session.timeout.ms") == "50000"
    assert (
        setting(admin, "broker", "1", "log.retention.ms") == setting(admin, "topic", "t", "retention.ms") == "86400000"
    )
    with kafka.KafkaAdminClient(bootstrap_servers=gateway.broker) as other:
        listed = other.list_config_resources()
    assert (listed["group"], listed["topic"], listed["broker"]) == (["g"], ["t"], ["1"])


def test_partitions_are_described_in_pages_and_placement_is_answered_truthfully(start_cluster):
    cluster = start_cluster({"sources": {}})
    with kafka.KafkaAdminClient(bootstrap_servers=cluster.bootstrap) as admin:
        admin.create_topics({name: {"num_partitions": 3} for name in "ab"}, wait_for_metadata=True)
        pages = [admin.describe_topic_partitions(["a", "b"], 4)]
        pages.append(admin.describe_topic_partitions(["a", "b"], 4, pages[0]["next_cursor"]))
        partitions = [(it["name"], each) for page in pages for it in page["topics"] for each in it["partitions"]]
        assert [f"{name}{each['partition_index']}" for name, each in partitions] == ["a0", "a1", "a2", "b0", "b1", "b2"]
        assert pages[1]["next_cursor"] is None

        first, replicas = kafka.TopicPartition("a", 0), partitions[0][1]["replica_nodes"]
        assert admin.alter_partition_reassignments({first: replicas}) == {first: None}
        assert admin.alter_partition_reassignments({first: replicas[::-1]})[first] is not None
        assert admin.list_partition_reassignments() == {}
        (elected,) = admin.elect_leaders(0, {"a": [0]}, raise_errors=False).replica_election_results
        assert elected.partition_result[0].error_code == kafka.errors.ElectionNotNeededError.errno
        quorum = admin.describe_metadata_quorum()["topics"][0]["partitions"][0]
        assert sorted(voter["replica_id"] for voter in quorum["current_voters"]) == [1, 2, 3]
        assert quorum["leader_id"] == admin.describe_cluster()["controller_id"]


def test_a_lag_monitor_reads_commits_and_deletions_from_the_offsets_topic(start_gateway):
    gateway = start_gateway({"sources": {}})
    produce(gateway, "t", [{"value": b"1"}])
    assert commit(gateway, "t", 1, "earlier") == 0

    def offsets(records):
        """In Kafka's layout: a version, the group, the topic and the partition; a version and the offset."""
        found = {}
        for record in records:
            version, length = struct.unpack_from(">hh", record.raw_key)
            assert (version, record.raw_key[4 + length :]) == (1, b"\0\1t\0\0\0\0")
            found[record.raw_key[4 : 4 + length]] = record.raw_value and struct.unpack_from(">hq", record.raw_value)
        return found

    with Reader(gateway.broker, "__consumer_offsets") as monitor:
        monitor.until(lambda records: offsets(records) == {b"earlier": (3, 1)}, "the commit from before")
        assert commit(gateway, "t", 7, "later") == 0
        admin = admin_of(gateway)
        result(admin.delete_consumer_groups(["earlier"]))
        monitor.until(lambda records: offsets(records) == {b"earlier": None, b"later": (3, 7)}, "the changes")
    assert produce(gateway, "__consumer_offsets", [{"key": b"k", "value": b"v"}]) != [0]
    refusal(admin.delete_topics(["__consumer_offsets"]))
