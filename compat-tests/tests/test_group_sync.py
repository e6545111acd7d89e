"""Groups that go on in another deployment, which reads a replica of the same database."""

import json
import re
import time
from collections import Counter

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness import Child, Cluster, Record, SteadyWrites, change_of, config_for, scratch_folder, wait_until
from harness.gateway import binary
from harness.process import read_log
from producing import produce

GROUP = "billing"
TABLE = "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0), (2, 0)"


def consumer_at(gateway, group=GROUP):
    options = {"group.id": group, "enable.auto.commit": False, "auto.offset.reset": "error", "log_level": 0}
    return Consumer({"bootstrap.servers": gateway.broker, "fetch.wait.max.ms": 50} | options)


def commit_after(gateway, records, group=GROUP):
    """As a consumer that has read just these."""
    ends = {(record.topic, record.partition): record.offset + 1 for record in records}
    with consumer_at(gateway, group) as consumer:
        consumer.commit(offsets=[TopicPartition(*place, end) for place, end in ends.items()], asynchronous=False)


def offsets(gateway, group=GROUP):
    answer = gateway.http(f"/v1/groups/{group}")
    found = answer.json()["offsets"] if answer.status == 200 else []
    return {(each["topic"], each["partition"]): each["committed_offset"] for each in found}


def unread(gateway, topic, count=None, group=GROUP):
    starts = offsets(gateway, group)
    records = [it for it in gateway.read(topic, count) if it.offset >= starts[topic, it.partition]]
    return sorted((record.op, record.key["id"]) for record in records)


def sync(target, origin, wait="30s"):
    """Each group's state and notes."""
    result = target.cli("group", "sync", "--from", origin.admin, "--json", "--wait", wait, check=False)
    assert result.stdout, result.stderr
    states = {it["name"]: (it["state"], "; ".join(it["notes"])) for it in json.loads(result.stdout)["syncs"]}
    assert (result.returncode == 0) == all(state not in ("waiting", "failed") for state, _ in states.values())
    return states


def insert(db, *ids):
    db.execute("INSERT INTO t VALUES " + ", ".join(f"({id_}, 0)" for id_ in ids))


@pytest.fixture
def sites(db, start_gateway):
    """Their offsets differ, since one has seen a row change that the other has only in its snapshot."""
    db.execute(TABLE)
    first = start_gateway(db)
    first.read(db.topic("t"), 2)
    db.execute("UPDATE t SET n = 1")
    first.read(db.topic("t"), 4)
    second = start_gateway(db)
    second.read(db.topic("t"), 2)
    return first, second


@pytest.mark.parametrize("engine", ["mysql", "postgres"])
def test_a_consumer_misses_nothing_when_a_whole_site_is_lost_under_writes(
    engine, start_server, start_postgres, make_gateway, cleanup
):
    primary = (start_server("mysql") if engine == "mysql" else start_postgres()).create_database()
    writes = SteadyWrites(primary, rows=20)
    keys = {"partitions": 3}
    if engine == "mysql":
        (server := start_server("mysql")).replicate_from(primary.server)
        server.wait_for_gtids(primary.server.gtids())
    else:
        primary.execute("CREATE PUBLICATION shop FOR TABLE ledger")
        server = start_postgres(primary=primary.server)
        keys["publication"] = {"mode": "existing", "name": "shop"}
    replica = server.database(primary.name)
    near = make_gateway(primary, **keys).start()
    far = make_gateway(config_for(replica, **keys) | {"group_sync": {"from": near.admin, "every": "200ms"}})
    near.read(writes.topic, 20)
    near.cli("group", "reset", GROUP, "--topic", writes.topic, "--to-earliest")

    def take(consumer):
        records = [Record.of(message) for message in consumer.consume(50, 0.05) if message.error() is None]
        if records:
            consumer.commit(asynchronous=False)
        return [change_of(record) for record in records]

    def is_synced_past(count):
        """Whether `far` has a place from after the consumer had read that many."""
        seen.extend(take(consumer))
        if len(seen) >= count and not marks:
            marks.append((len(seen), time.monotonic()))
        asked_at = time.monotonic()
        syncs = far.http("/v1/syncs").json()["syncs"]
        return marks and [
            it for it in syncs if it["state"] == "synced" and asked_at - it["delay_seconds"] > marks[0][1]
        ]

    seen, marks = [], []
    with writes, consumer_at(near) as consumer:
        far.start()
        wait_until(
            lambda: (
                engine == "mysql"
                or primary.server.root.execute("SELECT pg_log_standby_snapshot()")
                or far.status()["state"] == "streaming"
            ),
            "the standby's slot",
        )
        far.wait_for_state()
        consumer.subscribe([writes.topic])
        wanted = len(writes.changes) + 300
        wait_until(lambda: is_synced_past(wanted), lambda: f"a sync, not {far.http('/v1/syncs').text}")
        wait_until(lambda: seen.extend(take(consumer)) or len(seen) > marks[0][0] + 50, "more changes")
        near.kill()
    primary.server.kill()
    server.promote()
    wait_until(lambda: far.http("/v1/syncs").json()["error"], "the loss to show")
    assert "group_sync: cannot ask" in far.cli("status").stdout
    assert "logweir_group_sync_failing 1" in far.http("/metrics").text

    replica.execute("INSERT INTO ledger VALUES (-1, 0)")
    held = {change_of(it) for it in far.read_until(writes.topic, lambda all: (-1, "c", 0) in map(change_of, all))}
    held |= {change_of(record) for record in far.read(writes.topic)}
    again = []
    with consumer_at(far) as consumer:
        consumer.subscribe([writes.topic])
        wait_until(
            lambda: again.extend(take(consumer)) or far.http(f"/v1/groups/{GROUP}").json()["lag"] == 0, "the end"
        )
    changes = {change for change in held if change[1] != "r"}
    assert changes - set(seen) - set(again) == set()
    assert set(again) & set(seen[: marks[0][0]]) == set()
    assert max(Counter(again).values()) == 1


def test_a_place_inside_a_transaction_and_at_the_end_of_a_quiet_table_or_a_view_is_exact(db, start_gateway):
    db.execute(TABLE + "; CREATE TABLE quiet (id INT PRIMARY KEY); INSERT INTO quiet VALUES (1)")
    config = config_for(db) | {"views": {"large": {"from": db.topic("t"), "where": "id > 10"}}}
    first = start_gateway(config)
    db.execute("UPDATE t SET n = 1")
    first.read(db.topic("t"), 4)
    second = start_gateway(config)
    second.read(db.topic("quiet"), 1)
    insert(db, 11, 12, 13)
    produce(first, "notes", [{"value": b"1"}])
    read = [*first.read(db.topic("t"), 7)[:5], *first.read(db.topic("quiet"), 1), *first.read("large", 3)[:2]]
    commit_after(first, read + first.read("notes", 1))
    commit_after(first, read, "sink.of-the-first")

    def is_exact():
        sync(second, first)
        return [unread(second, topic) for topic in (db.topic("t"), db.topic("quiet"), "large")] == expected

    expected = [[("c", 12), ("c", 13)], [], [("c", 13)]]
    wait_until(is_exact, lambda: f"the same place, not {offsets(second)}")
    assert sync(second, first) == {GROUP: ("synced", "notes is left out: it is not captured from a database")}


def test_a_group_inside_a_snapshot_or_from_before_the_beginning_starts_at_the_beginning(db, sites):
    first, second = sites
    insert(db, 3)
    records = first.read(db.topic("t"), 5)
    commit_after(first, records[:1], "in-snapshot")
    commit_after(first, records[:3], "early")

    def states():
        return {name: state for name, (state, _) in sync(second, first, "1s").items()}

    wait_until(
        lambda: states() == {"in-snapshot": "waiting", "early": "repeats"}, lambda: f"not {sync(second, first, '0s')}"
    )
    for group in ("in-snapshot", "early"):
        assert unread(second, db.topic("t"), 3, group) == [("c", 3), ("r", 1), ("r", 2)]


def test_a_group_with_a_backfill_to_read_and_one_that_is_ahead_of_this_deployment_wait(db, sites):
    first, second = sites
    insert(db, 3)
    commit_after(first, first.read(db.topic("t"), 5))
    assert sync(second, first)[GROUP][0] == "synced"
    insert(db, 4)
    insert(db, 5)
    before_the_backfill = first.read(db.topic("t"), 7)[:6]
    first.cli("snapshot", "shop", f"{db.name}.t")
    records = first.read(db.topic("t"), 12)
    commit_after(first, before_the_backfill)
    state, notes = sync(second, first, "0s")[GROUP]
    assert (state, "snapshot" in notes, unread(second, db.topic("t"), 5)) == ("waiting", True, [("c", 4), ("c", 5)])

    second.cli("source", "pause", "shop")
    insert(db, 6)
    commit_after(first, first.read(db.topic("t"), len(records) + 1))
    state, notes = sync(second, first, "0s")[GROUP]
    assert (state, "has not read" in notes) == ("waiting", True)
    second.cli("source", "resume", "shop")
    assert (sync(second, first)[GROUP][0], unread(second, db.topic("t"), 6)) == ("synced", [])


def test_both_directions_at_once_follow_the_consumer_and_undo_no_reset(db, sites):
    first, second = sites
    topic = db.topic("t")
    for id_ in (3, 4, 5):
        insert(db, id_)
    here, there = first.read(topic, 7), second.read(topic, 5)

    def both_ways():
        for target, origin in [(first, second), (second, first)] * 2:
            sync(target, origin)
        return unread(first, topic), unread(second, topic)

    commit_after(first, here[:6])
    assert both_ways() == ([("c", 5)], [("c", 5)])
    commit_after(first, here[:5])
    assert both_ways() == ([("c", 4), ("c", 5)], [("c", 4), ("c", 5)])
    commit_after(second, there)
    assert both_ways() == ([], [])
    commit_after(first, here[:6])
    assert both_ways() == ([("c", 5)], [])

    with consumer_at(second) as member:
        member.subscribe([topic])
        wait_until(lambda: member.poll(0.1) or member.assignment(), "an assignment")
        insert(db, 6)
        commit_after(first, first.read(topic, 8))
        assert sync(second, first) == {GROUP: ("kept", "it has members here")}
        assert unread(second, topic, 6) == [("c", 6)]


@pytest.mark.parametrize("difference", ["count", "growth"])
def test_where_keys_are_in_other_partitions_all_get_the_earliest_place(db, start_gateway, difference):
    db.execute(TABLE)
    topic = db.topic("t")
    first, second = start_gateway(db, partitions=4), start_gateway(db, partitions=2)
    second.read(topic, 2)
    for id_ in range(3, 30):
        insert(db, id_)
    second.read(topic, 29)
    if difference == "growth":
        second.cli("topic", "grow", topic, "--partitions", 4, "--yes")
    read = [record for record in first.read(topic, 29) if record.partition != 3 or record.key["id"] < 15]
    commit_after(first, read)
    lagging = min(it.key["id"] for it in first.read(topic) if it not in read)

    def is_earliest():
        return sync(second, first)[GROUP][0] == "repeats" and unread(second, topic) == expected

    expected = [("c", id_) for id_ in range(lagging, 30)]
    wait_until(is_earliest, lambda: f"the earliest place, not {sync(second, first)}, {unread(second, topic)}")


def test_another_database_with_the_same_positions_moves_no_group_ahead(start_postgres, make_gateway):
    primary = start_postgres().create_database()
    primary.execute(TABLE)
    copy = start_postgres(primary=primary.server)
    copy.promote()
    twins = primary, copy.database(primary.name)
    first, second = (make_gateway(db).start() for db in twins)
    for gateway, db, count in zip((first, second), twins, (1, 3), strict=True):
        gateway.read(db.topic("t"), 2)
        for id_ in range(3, 3 + count):
            insert(db, id_)
            db.server.root.execute("SELECT pg_switch_wal()")
    insert(primary, 9)
    second.read(primary.topic("t"), 5)
    commit_after(first, first.read(primary.topic("t"), 4))
    state, notes = sync(second, first, "0s")[GROUP]
    assert (state, "another log" in notes, len(unread(second, primary.topic("t")))) == ("waiting", True, 5)


def test_a_cluster_follows_a_cluster_with_a_user_of_few_rights(db, make_cluster, minio, etcd, cleanup):
    db.execute(TABLE)
    topic, password = db.topic("t"), "password-of-the-follower"
    acls = [{"allow": "describe", "cluster": True}, {"allow": "read", "topics": topic}]
    origin = make_cluster(db)
    there = [origin.make_node().secure({"follower": {"password": password, "acls": acls}}).start() for _ in range(2)]
    keys = {"from": there[0].admin, "user": "follower", "password": password, "every": "200ms"}
    target = cleanup.enter_context(Cluster(config_for(db) | {"group_sync": keys}, etcd, minio.create_bucket())).start(2)
    here = target.leader_of()
    here.read(topic, 2)
    insert(db, 3)
    insert(db, 4)
    groups = [f"group-{number}" for number in range(6)]
    for group in groups:
        commit_after(there[0], there[0].read(topic, 4)[:3], group)

    def synced():
        return [it["name"] for it in here.http("/v1/syncs").json()["syncs"] if it["state"] == "synced"]

    wait_until(lambda: synced() == groups, lambda: f"all groups, not {here.http('/v1/syncs').text}")
    assert [unread(here, topic, 4, group) for group in groups] == [[("c", 4)]] * 6
    assert password not in here.log + here.http("/v1/config").text


def test_the_command_follows_and_names_a_mistake(db, sites, cleanup):
    first, second = sites
    assert "same gateway" in second.cli("group", "sync", "--from", second.admin, check=False).stderr
    assert "does not answer" in second.cli("group", "sync", "--from", second.broker, check=False).stderr
    log = scratch_folder("sync") / "log"
    command = [binary(), "group", "sync", "--follow", "--from", first.admin, "--admin", second.admin]
    cleanup.callback(Child(command, log).kill)
    for count, id_ in enumerate((3, 4)):
        insert(db, id_)
        commit_after(first, first.read(db.topic("t"), 5 + count))
        wait_until(lambda count=count: offsets(second) == {(db.topic("t"), 0): 3 + count}, "the group to follow")
    wait_until(lambda: re.search(rf"{GROUP}  synced  [\d.]+ s", read_log(log)), lambda: read_log(log))
