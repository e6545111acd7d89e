"""Three nodes under steady writes, with connected groups and a producer: nothing is lost or repeated."""

import time

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from clients.programs import said
from cluster_traffic import Traffic, await_spread, leaders, leaders_of_produced_topics
from harness import DEADLINE_SECONDS, Child, SteadyWrites, change_of, scratch_folder, wait_until
from harness.tools import tool
from kafka_requests import LATEST, list_offset

RESERVE = 10_000
# Where no lease may expire, however loaded the machine is.
LONG_LEASE = {"lease": "60s"}


@pytest.fixture
def writes(db):
    return SteadyWrites(db, pause_seconds=0.03)


@pytest.fixture
def start_three(make_cluster):
    """The first node starts alone, and so leads the source. With `can_cut` it has proxies, which are slow."""

    def start(database, lease=None, can_cut=False, **keys):
        cluster = make_cluster(database, cluster=lease, **keys).start(1, is_direct=not can_cut)
        cluster.leader_of()
        await_spread(cluster.start(2, is_direct=True).nodes)
        return cluster

    return start


def without(cluster, victim):
    return [node for node in cluster.nodes if node is not victim]


def test_a_killed_leaders_journals_move_and_it_takes_its_share_again_after_a_restart(db, writes, start_three):
    cluster = start_three(db, partitions=3)
    victim = cluster.leader_of()
    with Traffic(cluster, writes, victim) as traffic:
        victim.kill()
        await_spread(without(cluster, victim))
        traffic.flows()
        victim.start()
        await_spread(cluster.nodes)
        traffic.flows()


def test_a_leader_frozen_past_its_lease_serves_nothing_wrong_when_it_wakes_and_rejoins(db, writes, start_three):
    cluster = start_three(db, partitions=3)
    victim = cluster.leader_of()
    with Traffic(cluster, writes, victim) as traffic:
        victim.freeze()
        await_spread(without(cluster, victim))
        successor = cluster.leader_of()
        with successor.reader(writes.topic) as reader:
            reader.to_count(len(writes.changes) + 20)
        end = list_offset(successor, writes.topic, LATEST).offset
        victim.thaw()
        stated = list_offset(victim, writes.topic, LATEST)
        assert stated.error_code != 0 or stated.offset >= end
        await_spread(cluster.nodes)
        traffic.flows()


@pytest.mark.parametrize(("link", "fault"), [("coordinator_link", "stall"), ("bucket_link", "cut")])
def test_a_leader_cut_from_the_coordinator_or_the_bucket_loses_its_journals_until_it_is_back(
    db, writes, start_three, link, fault
):
    cluster = start_three(db, can_cut=True, partitions=3)
    victim = cluster.node(1)
    with Traffic(cluster, writes, victim) as traffic:
        getattr(getattr(victim, link), fault)()
        await_spread(without(cluster, victim))
        wait_until(lambda: victim.node_id not in leaders_of_produced_topics(victim), "the node to name its successors")
        traffic.flows()
        getattr(victim, link).restore()
        await_spread(cluster.nodes)
        traffic.flows()


def test_a_rolling_restart_hands_every_journal_over_before_its_node_exits(db, writes, start_three):
    cluster = start_three(db, LONG_LEASE, partitions=3)
    with Traffic(cluster, writes, cluster.leader_of()) as traffic:
        for node in cluster.nodes:
            node.stop()
            assert node.log.count("handed over") == node.log.count(" leading") > 0
            traffic.flows()
            node.start()
            await_spread(cluster.nodes)
        traffic.flows()


def test_scaling_from_one_node_to_three_and_back_to_another(db, writes, make_cluster):
    cluster = make_cluster(db, cluster=LONG_LEASE, partitions=3).start(1, is_direct=True)
    cluster.leader_of()
    first = cluster.node(1)
    with Traffic(cluster, writes, first) as traffic:
        cluster.start(2, is_direct=True)
        await_spread(cluster.nodes)
        traffic.flows()
        for node in cluster.nodes[:2]:
            node.stop()
            traffic.flows()
        assert set(leaders(cluster.node(3)).values()) == {3}


def test_clients_that_know_only_a_node_that_leaves_are_told_of_the_one_that_stays(db, writes, make_cluster, cleanup):
    cluster = make_cluster(db, cluster=LONG_LEASE).start(1, is_direct=True)
    first, log = cluster.leader_of(), scratch_folder("kcat") / "kcat.log"
    writes.commit_one()
    kcat = Child([tool("kcat"), "-C", "-E", "-u", "-b", first.broker, "-t", writes.topic, "-f", "got %o\n"], log)
    cleanup.callback(kcat.kill)
    admin = AdminClient({"bootstrap.servers": first.broker})
    admin.create_topics([NewTopic("idle", 1)])["idle"].result()
    producer, offsets = Producer({"bootstrap.servers": first.broker, "log_level": 0}), []

    def expect_served():
        wait_until(lambda: len(said(kcat, "got")) == len(writes.changes), "kcat to get every change")
        producer.produce("idle", b"", on_delivery=lambda _, message: offsets.append(message.offset()))
        assert producer.flush(DEADLINE_SECONDS) == 0

    expect_served()
    cluster.start(1, is_direct=True)
    first.stop()
    writes.commit_one()
    expect_served()
    assert offsets == [0, 1]


def test_a_postgres_source_moves_on_a_freeze_and_on_a_handover(pg_db, start_three):
    writes = SteadyWrites(pg_db, pause_seconds=0.02)
    cluster = start_three(pg_db)
    frozen = cluster.leader_of()
    with frozen.reader(writes.topic, options={"bootstrap.servers": cluster.bootstrap}) as reader:
        with writes:
            reader.to_count(20)
            frozen.freeze()
            successor = cluster.leader_of()
            frozen.thaw()
            reader.to_count(len(writes.changes) + 20)
            successor.stop()
            reader.to_count(len(writes.changes) + 20)
        records = reader.to_count(len(writes.changes))
    assert [(record.offset, change_of(record)) for record in records] == list(enumerate(writes.changes))
    assert cluster.leader_of().status()["jumps"] == 0
    slots = pg_db.query("SELECT active FROM pg_replication_slots WHERE database = current_database()")
    assert slots == [{"active": True}]


def test_with_the_bucket_down_for_all_no_journal_moves(db, writes, start_cluster):
    cluster = start_cluster(db, size=2, cluster=LONG_LEASE)
    await_spread(cluster.nodes)
    leader = cluster.leader_of()
    epoch = leader.status()["journal"]["epoch"]
    with leader.reader(writes.topic) as reader:
        for node in [*without(cluster, leader), leader]:
            node.bucket_link.cut()
        with writes:
            wait_until(lambda: leader.status()["journal"]["commit_age_seconds"] > 6, "commits to stall for long")
        assert not any("giving up" in node.log for node in cluster.nodes)
        leader.bucket_link.restore()
        assert list(map(change_of, reader.to_count(len(writes.changes)))) == writes.changes
    assert leaders(leader)["sources/shop"] == leader.node_id and leader.status()["journal"]["epoch"] == epoch


def test_a_crash_together_with_a_database_failover_jumps_and_uses_no_offset_twice(spare, start_three):
    replica_server, primary_server = spare("mysql", "second"), spare("mysql")
    replica_server.replicate_from(primary_server)
    primary = primary_server.create_database()
    writes = SteadyWrites(primary)
    url = primary.url.replace(f":{primary_server.port}/", f":{primary_server.port},127.0.0.1:{replica_server.port}/")
    cluster = start_three(primary, url=url, storage={"commit_interval": "1h"})
    victim = cluster.leader_of()
    survivor = without(cluster, victim)[0]
    with survivor.reader(writes.topic) as reader:
        for _ in range(10):
            writes.commit_one()
        served = reader.to_count(len(writes.changes))
        replica_server.wait_for_gtids(primary_server.gtids())
        victim.freeze()
        primary_server.kill()
        victim.kill()
        replica_server.promote()
        writes.move_to(replica_server.database(primary.name))
        writes.commit_one()
        records = reader.to_count(len(served) + len(writes.changes))

    expected = [*enumerate(writes.changes[: len(served)]), *enumerate(writes.changes, RESERVE)]
    assert [(record.offset, change_of(record)) for record in records] == expected
    assert cluster.leader_of().status()["jumps"] == 1
    assert survivor.read(writes.topic, len(writes.changes)) == records[len(served) :]


def test_a_coordinator_that_takes_over_a_third_of_the_lease_to_answer_withholds_no_end_offset(db, writes, make_cluster):
    node = make_cluster(db, cluster={"lease": "15s"}).start(1, is_direct=False).leader_of()
    node.read(writes.topic)
    node.coordinator_link.delay_seconds = 5.2
    until = time.monotonic() + 16
    wait_until(
        lambda: list_offset(node, writes.topic, LATEST).error_code or time.monotonic() > until, "a lease to pass"
    )
    assert list_offset(node, writes.topic, LATEST).error_code == 0
    node.coordinator_link.delay_seconds = 0
