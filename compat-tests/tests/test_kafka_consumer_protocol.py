"""Groups under the consumer protocol (KIP-848), and the admin calls on groups of both protocols."""

import kafka
import pytest
from confluent_kafka import (
    Consumer,
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    ConsumerGroupType,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from harness import wait_until

GROUP = "billing"
PARTITIONS = 4


class Group:
    def __init__(self, db, start_gateway, cleanup):
        db.execute("CREATE TABLE orders (id INT PRIMARY KEY)")
        self.topic = db.topic("orders")
        self.gateway = start_gateway(db, partitions=PARTITIONS)
        self.options = {"bootstrap.servers": self.gateway.broker, "reconnect.backoff.max.ms": 200, "log_level": 2}
        self.admin = AdminClient(self.options)
        self.members, self.revoked, self.errors = [], [], []
        cleanup.callback(lambda: [member.close() for member in self.members])

    def join(self, topic=None, protocol="consumer", **options):
        dotted = {name.replace("_", "."): value for name, value in options.items()}
        member = Consumer(self.options | {"group.id": GROUP, "group.protocol": protocol} | dotted)
        member.subscribe([topic or self.topic], on_revoke=lambda _, partitions: self.revoked.extend(partitions))
        self.members.append(member)
        return member

    def renew_admin(self):
        """An admin call of librdkafka can time out when its connection was lost just before."""
        self.admin = AdminClient(self.options)

    def leave(self, member):
        self.members.remove(member)
        member.close()

    def poll(self):
        messages = [member.poll(0) for member in self.members]
        self.errors += [message.error() for message in messages if message is not None and message.error()]

    def wait_for_shares(self, *counts):
        def shares():
            self.poll()
            owned = [(each.topic, each.partition) for member in self.members for each in member.assignment()]
            assert len(owned) == len(set(owned))
            return tuple(len(member.assignment()) for member in self.members)

        wait_until(lambda: shares() == counts, lambda: f"shares of {counts}, not {shares()}: {self.errors}")

    def describe(self):
        return self.admin.describe_consumer_groups([GROUP])[GROUP].result()

    def listed(self, **filters):
        return [(each.type, each.state) for each in self.admin.list_consumer_groups(**filters).result().valid]

    def reset(self, offset):
        offsets = [TopicPartition(self.topic, partition, offset) for partition in range(PARTITIONS)]
        answer = self.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(GROUP, offsets)])[GROUP].result()
        if error := answer.topic_partitions[0].error:
            raise KafkaException(error)

    def offsets(self):
        answer = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(GROUP)])[GROUP].result()
        return {each.partition: each.offset for each in answer.topic_partitions}


@pytest.fixture
def group(db, start_gateway, cleanup):
    return Group(db, start_gateway, cleanup)


def refusal(call):
    with pytest.raises(KafkaException) as raised:
        call()
    return raised.value.args[0].code()


def test_a_newcomer_takes_only_its_share_and_a_crash_or_a_static_restart_moves_nothing(group):
    group.join()
    group.wait_for_shares(4)
    static = group.join(group_instance_id="second")
    group.wait_for_shares(2, 2)
    assert len(group.revoked) == 2

    group.gateway.kill()
    group.gateway.start()
    held = static.assignment()
    wait_until(lambda: group.poll() or group.admin.list_topics(timeout=30), "the gateway")
    static.commit(offsets=[TopicPartition(group.topic, held[0].partition, 0)], asynchronous=False)
    assert len(group.revoked) == 2
    group.leave(static)
    restarted = group.join(group_instance_id="second")
    group.wait_for_shares(2, 2)
    assert (restarted.assignment(), group.revoked[2:]) == (held, held)


def test_a_regex_finds_a_table_that_is_created_later_and_the_range_assignor_pairs_its_partitions(group, db):
    members = [group.join(f"^{db.topic('ord')}[a-z]+", group_remote_assignor="range") for _ in range(2)]
    group.wait_for_shares(2, 2)
    db.execute("CREATE TABLE orders_2 (id INT PRIMARY KEY)")
    db.execute("CREATE TABLE ordinals (id INT PRIMARY KEY)")
    group.wait_for_shares(4, 4)
    assert sorted(sorted(each.partition for each in member.assignment()) for member in members) == [
        [0, 0, 1, 1],
        [2, 2, 3, 3],
    ]
    assert group.describe().partition_assignor == "range"


@pytest.mark.parametrize(("protocol", "other"), [("consumer", "classic"), ("classic", "consumer")])
def test_a_group_is_reset_or_deleted_only_once_it_is_empty(group, protocol, other):
    kind = ConsumerGroupType[protocol.upper()]
    group.reset(0)
    member = group.join(protocol=protocol)
    group.wait_for_shares(4)
    assert group.listed(types={kind}, states={ConsumerGroupState.STABLE}) == [(kind, ConsumerGroupState.STABLE)]
    assert group.listed(types={ConsumerGroupType[other.upper()]}) == []
    assert [len(each.assignment.topic_partitions) for each in group.describe().members] == [PARTITIONS]
    assert refusal(lambda: group.reset(7)) == KafkaError.UNKNOWN_MEMBER_ID
    assert refusal(group.admin.delete_consumer_groups([GROUP])[GROUP].result) == KafkaError.NON_EMPTY_GROUP
    first = kafka.TopicPartition(group.topic, 0)
    with kafka.KafkaAdminClient(bootstrap_servers=group.gateway.broker) as admin:
        assert admin.delete_group_offsets(GROUP, [first]) == {first: kafka.errors.GroupSubscribedToTopicError}
        assert len(admin.describe_groups([GROUP])[GROUP]["members"]) == 1
        group.leave(member)
        wait_until(lambda: group.listed() == [(kind, ConsumerGroupState.EMPTY)], "the group to be empty")
        group.reset(0)
        assert admin.delete_group_offsets(GROUP, [first]) == {first: kafka.errors.NoError}

    successor = group.join(protocol=other)
    group.wait_for_shares(4)
    group.leave(successor)
    group.gateway.restart()
    group.renew_admin()
    assert group.offsets() == {1: 0, 2: 0, 3: 0}
    group.admin.delete_consumer_groups([GROUP])[GROUP].result()
    group.gateway.kill()
    group.gateway.start()
    group.renew_admin()
    assert (group.offsets(), group.listed()) == ({}, [])
    assert refusal(group.admin.delete_consumer_groups([GROUP])[GROUP].result) == KafkaError.GROUP_ID_NOT_FOUND


@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_a_live_group_moves_to_the_consumer_protocol_and_back_one_member_at_a_time(group, assignor):
    def join_classic():
        return group.join(protocol="classic", partition_assignment_strategy=assignor, heartbeat_interval_ms=200)

    def expect(kind, *shares):
        """No partition ever has two owners, and each member can commit for its own."""
        group.wait_for_shares(*shares)
        wait_until(lambda: group.poll() or group.listed() == [(kind, ConsumerGroupState.STABLE)], f"{kind}")
        group.wait_for_shares(*shares)
        for member in group.members:
            offsets = [TopicPartition(group.topic, each.partition, 0) for each in member.assignment()]
            assert not any(each.error for each in member.commit(offsets=offsets, asynchronous=False))

    first, second = join_classic(), join_classic()
    expect(ConsumerGroupType.CLASSIC, 2, 2)
    group.leave(first)
    upgraded = group.join()
    expect(ConsumerGroupType.CONSUMER, 2, 2)

    group.gateway.kill()
    group.gateway.start()
    group.renew_admin()
    expect(ConsumerGroupType.CONSUMER, 2, 2)
    group.leave(second)
    expect(ConsumerGroupType.CONSUMER, 4)
    join_classic()
    expect(ConsumerGroupType.CONSUMER, 2, 2)
    group.leave(upgraded)
    expect(ConsumerGroupType.CLASSIC, 4)
    assert [error for error in group.errors if error.code() != KafkaError._TRANSPORT] == []
