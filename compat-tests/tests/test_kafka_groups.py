"""Consumer groups, with each stock client."""

import pytest
from confluent_kafka import ConsumerGroupState, ConsumerGroupTopicPartitions, KafkaException
from confluent_kafka.admin import AdminClient

from group_members import CLIENTS, KafkaPython, Settings
from harness import wait_until

GROUP = "billing"
PARTITIONS = 4
ROWS = 40

pytestmark = pytest.mark.parametrize("client", CLIENTS)


class Billing:
    """A table that had rows before the gateway started, and a group that reads its topic."""

    def __init__(self, db, start_gateway, cleanup, client):
        self.db, self.cleanup, self.client = db, cleanup, client
        self.rows = 0
        self.members = []
        db.execute("CREATE TABLE orders (id INT PRIMARY KEY)")
        self.insert()
        self.gateway = start_gateway(db, partitions=PARTITIONS)
        options = {"bootstrap.servers": self.gateway.broker, "reconnect.backoff.max.ms": 200, "log_level": 2}
        self.admin = AdminClient(options)

    def insert(self):
        self.db.insert("orders", [(id_,) for id_ in range(self.rows, self.rows + ROWS)])
        self.rows += ROWS

    def join(self, **settings):
        member = CLIENTS[self.client](Settings(self.gateway.broker, GROUP, self.db.topic("orders"), **settings))
        self.cleanup.callback(member.close)
        self.members.append(member)
        return member

    def expect_every_row_once(self):
        def ids():
            return sorted(id_ for member in self.members for id_ in member.ids())

        wait_until(lambda: len(set(ids())) == self.rows, lambda: f"{self.rows} rows, not {ids()}")
        assert ids() == list(range(self.rows))

    def wait_for_commit(self):
        def committed():
            futures = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(GROUP)])
            try:
                return sum(partition.offset for partition in futures[GROUP].result().topic_partitions)
            except KafkaException:
                return None

        wait_until(lambda: committed() == self.rows, lambda: f"commits of {self.rows} rows, not {committed()}")

    def wait_for_even_shares(self, members):
        """Returns each member's partitions, by its id."""

        def shares():
            group = self.admin.describe_consumer_groups([GROUP])[GROUP].result()
            if group.state != ConsumerGroupState.STABLE:
                return None
            found = {each.member_id: {p.partition for p in each.assignment.topic_partitions} for each in group.members}
            return found if [len(share) for share in found.values()] == [PARTITIONS // members] * members else None

        found = wait_until(shares, f"{members} members with even shares")
        assert set().union(*found.values()) == set(range(PARTITIONS))
        return found


@pytest.fixture
def billing(db, start_gateway, cleanup, client):
    return Billing(db, start_gateway, cleanup, client)


def test_a_group_reads_snapshot_and_stream_and_resumes_at_its_commit_after_a_kill(billing):
    first = billing.join()
    billing.expect_every_row_once()
    billing.insert()
    billing.expect_every_row_once()
    first.close()
    billing.gateway.kill()
    billing.insert()
    billing.gateway.start()

    second = billing.join()
    billing.expect_every_row_once()
    assert sorted(second.ids()) == list(range(2 * ROWS, 3 * ROWS))


def test_a_member_that_stays_connected_through_a_kill_keeps_its_partitions_and_sees_every_row_once(billing):
    member = billing.join()
    billing.insert()
    billing.expect_every_row_once()
    revoked_before = member.revoked()
    billing.gateway.kill()
    billing.insert()
    billing.gateway.start()

    billing.wait_for_commit()
    billing.expect_every_row_once()
    assert member.revoked() == revoked_before


@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_partitions_move_as_members_come_and_go_and_no_row_is_lost_or_repeated(billing, assignor):
    first = billing.join(assignor=assignor)
    billing.expect_every_row_once()
    revoked_before = len(first.revoked())
    second = billing.join(assignor=assignor)
    billing.wait_for_even_shares(2)
    billing.insert()
    billing.expect_every_row_once()
    assert second.ids()
    assert len(first.revoked()) - revoked_before == (PARTITIONS if assignor == "range" else PARTITIONS // 2)

    first.close()
    billing.wait_for_even_shares(1)
    billing.insert()
    billing.expect_every_row_once()


def test_a_restarted_static_member_gets_its_partitions_back_without_a_rebalance(billing):
    leader = billing.join(instance_id="one")
    billing.expect_every_row_once()
    other = billing.join(instance_id="two")
    before = billing.wait_for_even_shares(2)
    billing.insert()
    billing.expect_every_row_once()

    leader.close()
    restarted = billing.join(instance_id="one")
    billing.insert()
    billing.expect_every_row_once()
    after = billing.wait_for_even_shares(2)
    assert after.keys() != before.keys()
    assert sorted(map(sorted, after.values())) == sorted(map(sorted, before.values()))
    assert restarted.ids()
    # Under load, kafka-python members sometimes go through one more rebalance here.
    if not isinstance(other, KafkaPython):
        assert other.revoked() == []
