"""A view ends where its base does, or at its release point. That never falls, and its readers are carried there."""

import json
from contextlib import closing

import pytest
from confluent_kafka import Consumer

from applying import apply
from harness import Child, wait_until
from harness.gateway import binary
from harness.process import read_log
from harness.tiers import QUICK, wait_for_parquet
from kafka_requests import EARLIEST, LATEST, commit, fetch, list_offset
from viewing import bounds, fill, with_views
from watching import committed, metric

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, k INT)"


def rare(db, storage=QUICK, **source):
    db.execute(TABLE)
    return with_views(db, {"rare": {"from": db.topic("t"), "where": "k = 1"}}, storage, **source)


def lag(gateway, group):
    return gateway.http(f"/v1/groups/{group}").json()["lag"]


def wait_for_start(gateway, offset):
    wait_until(lambda: list_offset(gateway, "rare", EARLIEST).offset >= offset, f"retention to reach {offset}")


def keep_longer(gateway):
    """From its next start, so that no test races retention for the record that it awaits."""
    gateway.source["retention"] = {"max_age": "1h"}


def test_a_group_that_was_caught_up_is_not_reset_after_a_restart_and_gets_the_next_record(db, start_gateway):
    gateway = start_gateway(rare(db, retention={"max_age": "3s"}))
    options = {"group.id": "app", "auto.offset.reset": "error", "auto.commit.interval.ms": 100, "log_level": 2}

    def consume(done):
        offsets = []

        def has_all():
            for message in consumer.consume(10, 0.05):
                assert message.error() is None
                offsets.append(message.offset())
            return done(offsets)

        with closing(Consumer({"bootstrap.servers": gateway.broker, **options})) as consumer:
            consumer.subscribe(["rare"])
            wait_until(has_all, lambda: f"more than {offsets}")
        return offsets

    assert commit(gateway, "rare", 0, "app") == 0
    fill(db, "t", 0, 100, "0")
    assert consume(lambda _: committed(gateway, "app", "rare") == [100]) == []
    wait_for_start(gateway, 100)
    keep_longer(gateway)
    gateway.restart()
    fill(db, "t", 100, 200, "n = 150")
    assert consume(bool) == [150]


def test_the_commit_of_a_group_that_is_away_is_carried_up_to_its_next_record_only_where_retention_threatens(
    db, start_gateway
):
    db.execute("CREATE TABLE kept (id INT PRIMARY KEY, k INT)")
    config = rare(db, topics={db.topic("t"): {"retention": {"max_age": "1h"}}})
    config["views"]["of-kept"] = {"from": db.topic("kept"), "where": "k = 1"}
    gateway = start_gateway(config)
    assert [commit(gateway, view, 0, "away") for view in ("of-kept", "rare")] == [0, 0]
    for table in ("kept", "t"):
        fill(db, table, 0, 10, "0")
    wait_until(lambda: committed(gateway, "away", "rare") == [10], "the commit to reach the end")
    fill(db, "t", 10, 20, "n = 15")
    wait_until(lambda: committed(gateway, "away", "rare") == [15], "the commit to reach the record")
    assert [committed(gateway.restart(), "away", view) for view in ("rare", "of-kept")] == [[15], [0]]


def test_the_end_stays_through_compaction_a_restart_and_a_narrower_filter(db, start_gateway):
    config = rare(db, retention={"compact": True, "tombstone_age": "0s"})
    config["views"]["rare"]["where"] = "id < 3"
    gateway = start_gateway(config)
    db.execute("INSERT INTO t VALUES (1, 1), (2, 1); DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 0)")
    gateway.catch_up(db.server)
    assert bounds(gateway, "rare") == (0, 5)
    wait_for_parquet(gateway, 2)
    assert bounds(gateway.restart(), "rare") == (0, 5)
    gateway.config["views"]["rare"]["where"] = "id = 9"
    apply(gateway, gateway.config)
    assert bounds(gateway, "rare") == (0, 5)
    assert gateway.http("/v1/topics/rare").json()["end_offset"] == 5


@pytest.mark.parametrize("hold", [{"delay": "1h"}, {"conflate": "1d", "delay": "1h"}], ids=["delay", "conflate"])
def test_a_view_that_is_made_to_wait_longer_keeps_its_release_point(db, start_gateway, hold):
    config = rare(db)
    config["views"]["child"] = {"from": "rare"}
    gateway = start_gateway(config)
    fill(db, "t", 0, 10, "n = 3")
    gateway.catch_up(db.server)
    gateway.config["views"]["rare"] |= hold
    apply(gateway, gateway.config)
    fill(db, "t", 10, 20, "1")
    gateway.catch_up(db.server)
    wait_for_parquet(gateway, 20)

    for _ in range(2):
        listed = {topic["name"]: topic["end_offset"] for topic in gateway.http("/v1/topics").json()["topics"]}
        for view in ("rare", "child"):
            assert (listed[view], bounds(gateway, view)) == (10, (0, 10))
            assert [record.offset for record in gateway.read(view)] == [3]
        gateway.restart()


def test_a_view_that_waits_longer_than_its_base_keeps_records_is_refused(db, start_gateway):
    gateway = start_gateway(rare(db, retention={"max_age": "1h"}))
    gateway.config["views"] |= {"rare": {"from": db.topic("t")}, "late": {"from": "rare", "delay": "2h"}}
    assert "raise `max_age`" in apply(gateway, gateway.config, check=False).stderr
    gateway.source["retention"] = {"compact": True, "tombstone_age": "1h"}
    assert "raise `tombstone_age`" in apply(gateway, gateway.config, "--yes", check=False).stderr
    gateway.source["retention"] = {"max_age": "3h"}
    apply(gateway, gateway.config)


def test_pages_over_http_are_carried_to_the_end_and_hold_no_marker(db, start_gateway):
    gateway = start_gateway(rare(db))
    fill(db, "t", 0, 100, "n = 7")
    gateway.catch_up(db.server)
    for start, offsets in [(0, [7]), (8, [])]:
        page = gateway.http(f"/v1/topics/rare/records?offsets=0:{start}&wait_ms=30000").json()
        assert ([record["offset"] for record in page["records"]], page["next"]) == (offsets, {"0": 100})
    assert gateway.http("/v1/topics/rare/offsets?at=latest").json()["offsets"] == {"0": 100}


@pytest.mark.parametrize("flags", [(), ("--where", "id > 0")], ids=["kafka", "http"])
def test_tail_follows_a_quiet_view_past_retention_with_few_requests(db, start_gateway, cleanup, flags):
    gateway = start_gateway(rare(db, retention={"max_age": "3s"}))
    log, addresses = gateway.folder / "tail.log", ("--broker", gateway.broker, "--admin", gateway.admin)
    tail = Child([binary(), "tail", "rare", *addresses, "--count", "1", *flags], log, pipe=True)
    cleanup.callback(tail.kill)
    wait_until(lambda: "waiting for new events" in read_log(log), "tail to find the end")

    def requests():
        return metric(gateway, "http_requests_total") + (metric(gateway, "kafka_requests_total", api="Fetch") or 0)

    before = requests()
    for id_ in range(200):
        db.execute("INSERT INTO t VALUES (%s, 0); DO SLEEP(0.002)", id_)
    wait_for_start(gateway, 200)
    assert requests() - before < 100
    keep_longer(gateway)
    gateway.restart()
    db.execute("INSERT INTO t VALUES (200, 1)")
    assert json.loads(tail.popen.stdout.readline())["after"] == {"id": 200, "k": 1}, read_log(log)


def test_a_follower_states_the_same_ends_and_carries_consumers_and_groups(db, make_cluster):
    config = rare(db, {}, retention={"max_age": "1d"})
    config["views"]["late"] = {"from": "rare", "delay": "1h"}
    cluster = make_cluster(config)
    for rack in "ab":
        cluster.add_node(rack=rack)
    leader = cluster.wait_for_followers()
    fill(db, "t", 0, 50, "n = 7")
    leader.catch_up(db.server)

    for node in cluster.nodes:
        assert [list_offset(node, view, LATEST).offset for view in ("rare", "late")] == [50, 0]
        fetched = fetch(node, "rare", 8, rack=node.config["cluster"]["rack"])
        assert (fetched.markers, fetched.high_watermark) == ([49], 50)
    groups = [f"team-{number}" for number in range(6)]
    for group in groups:
        wait_until(lambda group=group: 0 in [commit(node, "rare", 8, group) for node in cluster.nodes], "a commit")
    wait_until(lambda: [lag(leader, group) for group in groups] == [0] * 6, "the lag to drain")
