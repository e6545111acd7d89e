"""Three nodes under steady writes, with connected groups and a producer: nothing is lost or repeated."""

import pytest

from cluster_traffic import Traffic, await_spread, leaders
from harness import SteadyWrites, change_of, wait_until
from kafka_requests import LATEST, list_offset

RESERVE = 1 << 22
SHORT_LEASE = {"lease": "3s"}


@pytest.fixture
def writes(db):
    return SteadyWrites(db, pause_seconds=0.02)


@pytest.fixture
def cluster(db, writes, start_cluster):
    cluster = start_cluster(db, partitions=3, cluster=SHORT_LEASE)
    await_spread(cluster.nodes)
    return cluster


def without(cluster, victim):
    return [node for node in cluster.nodes if node is not victim]


def test_a_killed_leaders_journals_move_and_it_takes_its_share_again_after_a_restart(cluster, writes):
    victim = cluster.leader_of()
    with Traffic(cluster, writes, victim) as traffic:
        victim.kill()
        await_spread(without(cluster, victim))
        traffic.flows()
        victim.start()
        await_spread(cluster.nodes)
        traffic.flows()


def test_a_leader_frozen_past_its_lease_serves_nothing_wrong_when_it_wakes_and_rejoins(cluster, writes):
    victim = cluster.leader_of()
    with Traffic(cluster, writes, victim) as traffic:
        victim.freeze()
        await_spread(without(cluster, victim))
        successor = cluster.leader_of()
        successor.read(writes.topic, len(writes.changes) + 20)
        end = list_offset(successor, writes.topic, LATEST).offset
        victim.thaw()
        stated = list_offset(victim, writes.topic, LATEST)
        assert stated.error_code != 0 or stated.offset >= end
        await_spread(cluster.nodes)
        traffic.flows()


@pytest.mark.parametrize(("link", "fault"), [("coordinator_link", "stall"), ("bucket_link", "cut")])
def test_a_leader_cut_from_the_coordinator_or_the_bucket_loses_its_journals_until_it_is_back(
    cluster, writes, link, fault
):
    victim = cluster.leader_of()
    with Traffic(cluster, writes, victim) as traffic:
        getattr(getattr(victim, link), fault)()
        await_spread(without(cluster, victim))
        traffic.flows()
        getattr(victim, link).restore()
        await_spread(cluster.nodes)
        traffic.flows()


def test_a_rolling_restart_hands_every_journal_over_before_its_node_exits(cluster, writes):
    with Traffic(cluster, writes, cluster.leader_of()) as traffic:
        for node in cluster.nodes:
            node.stop()
            assert node.log.count("handed over") == node.log.count(" leading") > 0
            traffic.flows()
            node.start()
            await_spread(cluster.nodes)
        traffic.flows()


def test_scaling_from_one_node_to_three_and_back_to_another(db, writes, start_cluster):
    cluster = start_cluster(db, size=1, partitions=3)
    first = cluster.node(1)
    with Traffic(cluster, writes, first) as traffic:
        cluster.start(2)
        await_spread(cluster.nodes)
        traffic.flows()
        for node in cluster.nodes[:2]:
            node.stop()
            traffic.flows()
        assert set(leaders(cluster.node(3)).values()) == {3}


def test_a_postgres_source_moves_on_a_freeze_and_on_a_handover(pg_db, start_cluster):
    writes = SteadyWrites(pg_db, pause_seconds=0.02)
    cluster = start_cluster(pg_db, cluster=SHORT_LEASE)
    await_spread(cluster.nodes)
    frozen = cluster.leader_of()
    with frozen.reader(writes.topic) as reader:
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


def test_with_the_bucket_down_for_all_no_journal_moves(cluster, writes):
    leader, before = cluster.leader_of(), cluster.nodes[0].http("/v1/cluster").json()["journals"]
    with leader.reader(writes.topic) as reader:
        for node in cluster.nodes:
            node.bucket_link.cut()
        with writes:
            wait_until(lambda: leader.status()["journal"]["commit_age_seconds"] > 6, "commits to stall for long")
        assert list(map(change_of, reader.to_count(len(writes.changes)))) == writes.changes
    assert cluster.nodes[0].http("/v1/cluster").json()["journals"] == before


def test_a_crash_together_with_a_database_failover_jumps_and_uses_no_offset_twice(spare, start_cluster):
    replica_server, primary_server = spare("mysql", "second"), spare("mysql")
    replica_server.replicate_from(primary_server)
    primary = primary_server.create_database()
    writes = SteadyWrites(primary)
    url = primary.url.replace(f":{primary_server.port}/", f":{primary_server.port},127.0.0.1:{replica_server.port}/")
    cluster = start_cluster(primary, url=url, storage={"commit_interval": "1h"}, cluster=SHORT_LEASE)
    await_spread(cluster.nodes)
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
