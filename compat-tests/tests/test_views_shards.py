"""One view over the topics of many shards."""

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness import Record, wait_until
from test_avro import decoded
from test_group_sync import commit_after, offsets, sync
from viewing import bounds, problem_of, wait_for_problem

SHARD = "__dbz__physicalTableIdentifier"
EVERY = r"s\d+\..*\.t"


@pytest.fixture
def shards(db, create_database):
    """Three databases, in which the same key has the database's number."""
    made = [db, create_database(db.server), create_database(db.server)]
    for number, database in enumerate(made):
        database.execute(f"CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, {number})")
    return made


def fleet(shards, numbers, base=EVERY, source=None, **keys):
    sources = {f"s{number}": {"url": shards[number].url, **(source or {})} for number in numbers}
    return {"sources": sources, "views": {"all": {"from": base, **keys}}}


def topic(shards, number):
    return f"s{number}.{shards[number].name}.t"


def apply(gateway, config):
    gateway.config |= config
    return gateway.cli("apply", gateway.write_config(), "--yes")


def wait_for_partitions(gateway, count, view="all"):
    with Consumer({"bootstrap.servers": gateway.broker, "group.id": "asking"}) as consumer:
        wait_until(lambda: len(consumer.list_topics(view, 5).topics[view].partitions) == count, f"{count} partitions")


def read(gateway, partitions, count, view="all"):
    wait_for_partitions(gateway, partitions, view)
    return sorted(gateway.read(view, count), key=lambda record: (record.partition, record.offset))


def owners(gateway, partitions, count):
    """The number of the database that each partition's records are from."""
    return {record.partition: record.after["n"] for record in read(gateway, partitions, count)}


def declared_later(start_gateway, config, count):
    """Every shard is there when the view is."""
    gateway = start_gateway(config | {"views": {}})
    for source in config["sources"]:
        gateway.wait_for_state(source=source)
    apply(gateway, config)
    wait_for_partitions(gateway, count)
    return gateway


def test_partitions_are_the_shards_side_by_side_and_keys_name_their_shard(shards, start_gateway):
    names = [topic(shards, number) for number in (2, 0, 1)]
    gateway = declared_later(start_gateway, fleet(shards, range(3), names, {"partitions": 2}), 6)
    for database in shards:
        database.execute("INSERT INTO t SELECT 2, n FROM t; INSERT INTO t SELECT id + 2, n FROM t; DELETE FROM t")
    records = read(gateway, 6, 36)
    for place, name in enumerate(names):
        own = [(2 * place + it.partition, it.offset, it.key | {SHARD: name}, it.value) for it in gateway.read(name)]
        seen = [(it.partition, it.offset, it.key, it.value) for it in records if it.partition // 2 == place]
        assert seen == sorted(own, key=lambda each: each[:2])


def test_no_partition_moves_as_shards_come_and_go(shards, start_gateway):
    gateway = start_gateway(fleet(shards, [2]))
    assert owners(gateway, 1, 1) == {0: 2}
    apply(gateway, fleet(shards, [0, 2]))
    assert owners(gateway, 2, 2) == {0: 2, 1: 0}
    gateway.kill()
    gateway.config |= fleet(shards, [0, 1, 2])
    assert owners(gateway.start(), 3, 3) == {0: 2, 1: 0, 2: 1}
    apply(gateway, fleet(shards, [0, 1, 2], [topic(shards, 1), topic(shards, 0)]))
    wait_until(lambda: bounds(gateway, "all") == (0, 0), "a vacant partition")
    assert owners(gateway.restart(), 3, 2) == {1: 0, 2: 1}
    apply(gateway, fleet(shards, [0, 1, 2]))
    wait_until(lambda: bounds(gateway, "all") == (0, 1), "the shard's return")
    assert owners(gateway, 3, 3) == {0: 2, 1: 0, 2: 1}


@pytest.mark.parametrize("is_live", [True, False])
def test_a_view_of_one_topic_keeps_its_partitions_when_it_gets_more(is_live, shards, start_gateway):
    gateway = declared_later(start_gateway, fleet(shards, [0, 1], topic(shards, 1)), 1)
    gateway.config |= fleet(shards, [0, 1])
    apply(gateway, {}) if is_live else gateway.restart()
    assert owners(gateway, 2, 2) == {0: 1, 1: 0}


def test_a_group_that_resets_to_the_end_reads_a_new_shard_from_its_start(shards, start_gateway):
    gateway = start_gateway(fleet(shards, [0]))
    commit_after(gateway, read(gateway, 1, 1))
    apply(gateway, fleet(shards, [0, 1]))
    gateway.read(topic(shards, 1), 1)
    wait_for_partitions(gateway, 2)
    with Consumer({"bootstrap.servers": gateway.broker, "group.id": "billing"}) as consumer:
        consumer.subscribe(["all"])
        record = Record.of(wait_until(lambda: [it] if (it := consumer.poll(0.1)) is not None else None, "a record")[0])
    assert (record.partition, record.offset, record.after) == (1, 0, {"id": 1, "n": 1})


def test_shards_migrate_one_by_one(shards, start_gateway):
    shards[0].execute("ALTER TABLE t ADD note VARCHAR(9) DEFAULT 'old'")
    gateway = declared_later(start_gateway, fleet(shards, [0, 1], columns=["id", "note"], where="note IS NOT NULL"), 2)

    def behind():
        return gateway.http("/v1/views").json()["views"][0].get("behind")

    assert topic(shards, 1) in wait_until(behind, "a shard to be behind")
    assert [(it.partition, it.after) for it in read(gateway, 2, 1)] == [(0, {"id": 1, "note": "old"})]
    shards[1].execute("ALTER TABLE t ADD note TEXT; INSERT INTO t VALUES (2, 1, 'new')")
    assert read(gateway, 2, 2)[-1].after == {"id": 2, "note": "new"}
    wait_until(lambda: not behind(), "no shard to be behind")
    assert problem_of(gateway, "all") is None
    shards[0].execute("ALTER TABLE t DROP note; INSERT INTO t VALUES (3, 0)")
    wait_for_problem(gateway, "all", topic(shards, 0))


def test_a_mask_that_one_shard_would_escape_is_refused(shards, start_gateway):
    shards[0].execute("ALTER TABLE t ADD email TEXT")
    shards[1].execute("ALTER TABLE t ADD mail TEXT")
    gateway = declared_later(start_gateway, fleet(shards, [0, 1]), 2)
    gateway.config["views"]["all"]["masks"] = {"email": "redact"}
    result = gateway.cli("apply", gateway.write_config(), "--yes", check=False)
    assert result.returncode == 1 and topic(shards, 1) in result.stderr and "email" in result.stderr


def test_a_filter_over_a_compacted_shard_needs_the_consent_that_one_topic_does(shards, start_gateway):
    config = fleet(shards, [0, 1])
    config["sources"]["s1"]["retention"] = {"compact": True}
    gateway = declared_later(start_gateway, config, 2)
    gateway.config["views"]["all"]["where"] = "n = 1"
    refusal = gateway.cli("apply", gateway.write_config(), "--yes", check=False).stderr
    assert f"`{topic(shards, 1)}` is compacted" in refusal and "`retractions: true`" in refusal


def test_a_truncate_takes_only_its_own_shards_rows(shards, start_gateway):
    gateway = declared_later(start_gateway, fleet(shards, [0, 1], source={"skip_operations": []}), 2)
    shards[1].execute("TRUNCATE t")
    assert [(it.partition, it.op) for it in read(gateway, 2, 4)] == [(0, "r"), (1, "r"), (1, "d"), (1, None)]


def test_a_view_of_the_view_has_its_shards_in_avro_under_one_subject(shards, start_gateway):
    config = fleet(shards, range(3), format="avro", key_field="shard")
    config["views"]["odd"] = {"from": "all", "where": "n = 1"}
    gateway = declared_later(start_gateway, config, 3)
    keys = [key for key, _ in decoded(gateway, read(gateway, 3, 3))]
    assert keys == [{"id": 1, "shard": topic(shards, number)} for number in range(3)]
    assert gateway.http("/subjects/all-key/versions").json() == [1]
    (odd,) = read(gateway, 3, 1, "odd")
    assert (odd.partition, decoded(gateway, [odd])[0][0]) == (1, keys[1])


def test_a_table_without_a_key_names_its_shard_in_a_header(shards, start_gateway):
    shards[0].execute("ALTER TABLE t DROP PRIMARY KEY")
    (record,) = read(start_gateway(fleet(shards, [0])), 1, 1)
    assert (record.key, topic(shards, 0).encode() in dict(record.headers)[SHARD]) == (None, True)


def test_every_node_serves_the_shards_of_all_in_one_order_through_a_kill(shards, start_cluster):
    cluster = start_cluster(fleet(shards, range(3)) | {"cluster": {"lease": "2s"}})
    orders = [owners(node, 3, 3) for node in cluster.nodes]
    assert orders == orders[:1] * 3 and sorted(orders[0].values()) == [0, 1, 2]
    cluster.leader_of("s1").kill()
    cluster.leader_of("s1")
    for database in shards:
        database.execute("INSERT INTO t SELECT 2, n FROM t")
    assert owners(cluster.running[0], 3, 6) == orders[0]


def test_a_group_goes_on_in_a_deployment_that_has_the_shards_in_another_order(shards, start_gateway):
    names = [topic(shards, 0), topic(shards, 1)]
    near = declared_later(start_gateway, fleet(shards, [0, 1], names), 2)
    far = declared_later(start_gateway, fleet(shards, [0, 1], names[::-1]), 2)
    shards[0].execute("INSERT INTO t VALUES (2, 0), (3, 0)")
    shards[1].execute("INSERT INTO t VALUES (2, 1)")
    commit_after(near, read(near, 2, 5))
    sync(far, near)
    assert offsets(far) == {("all", 0): 2, ("all", 1): 3}


def test_a_sink_sends_the_view_as_one_topic(shards, start_gateway):
    target = start_gateway({"sources": {}})
    gateway = declared_later(start_gateway, fleet(shards, range(3)), 3)
    apply(gateway, {"sinks": {"out": {"from": ["all"], "url": f"kafka://{target.broker}"}}})
    assert sorted(it.key[SHARD] for it in target.read("all", 3)) == [topic(shards, number) for number in range(3)]


def test_a_search_by_time_goes_to_the_partitions_own_shard(shards, start_gateway):
    gateway = declared_later(start_gateway, fleet(shards, [0, 1]), 2)
    shards[1].execute("DO SLEEP(1.1); INSERT INTO t VALUES (2, 1)")
    last = read(gateway, 2, 3)[-1]
    with Consumer({"bootstrap.servers": gateway.broker, "group.id": "asking"}) as consumer:
        found = consumer.offsets_for_times([TopicPartition("all", number, last.timestamp_ms) for number in (0, 1)], 10)
    assert [it.offset for it in found] == [-1, 1]
