"""A view over its base's history: tiers, pruning, seeks, compaction and retention."""

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from harness import DEADLINE_SECONDS, by_key, fold, wait_until
from harness.tiers import QUICK, wait_for_parquet
from viewing import ask, bounds, changes, fill, places, with_views

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, k INT, c MEDIUMTEXT)"


def test_an_offset_keeps_its_bytes_from_every_tier_and_wherever_a_fetch_starts(db, start_gateway):
    db.execute(TABLE)
    view = {"from": db.topic("t"), "where": "k = 1", "masks": {"id": "blank"}, "format": "avro"}
    gateway = start_gateway(with_views(db, {"view": view}, QUICK | {"parquet_after": "1h"}))
    # Rows this wide put the ends of blocks and row groups all over, also between deletes and their tombstones.
    db.insert("t", [(id_, id_ % 2, "x" * 1_100_000) for id_ in range(8)])
    db.execute("UPDATE t SET k = 1 - k WHERE id < 2; DELETE FROM t")
    gateway.catch_up(db.server)
    expected = places(gateway.read("view"))
    assert [offset for _, offset in expected] == [1, 3, 5, 7, 8, 9, 10, 11, 16, 17, 20, 21, 24, 25]

    def assert_unchanged():
        for start in (0, 12, 13, 17, 19, 25):
            assert places(gateway.read("view", offset=start)) == {p: r for p, r in expected.items() if p[1] >= start}

    assert_unchanged()
    gateway.restart()
    assert_unchanged()
    gateway.config["storage"] |= QUICK
    wait_for_parquet(gateway.restart())
    gateway.restart()
    assert_unchanged()


def test_an_offset_keeps_its_bytes_on_the_node_that_takes_over(db, start_cluster):
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 1, 'a'), (2, 0, 'b')")
    view = {"from": db.topic("t"), "where": "k = 1", "columns": ["c"], "format": "avro"}
    cluster = start_cluster(with_views(db, {"view": view}), size=2)
    leader = cluster.leader_of()
    db.execute("UPDATE t SET k = 1 - k")
    before = leader.read("view", 3)
    leader.stop()
    db.execute("DELETE FROM t")
    after = cluster.leader_of().read("view", 5)
    assert ([record.offset for record in after], places(after[:3])) == ([0, 2, 3, 6, 7], places(before))


def test_row_groups_that_statistics_rule_out_are_not_fetched_unless_they_hold_a_truncate(db, bucket, start_gateway):
    db.execute(TABLE)
    wheres = {"range": "id BETWEEN 10 AND 12 OR id IN (-1, 90000)", "scattered": "k = 7 AND id < 1e9"}
    views = {name: {"from": db.topic("t"), "where": where} for name, where in wheres.items()}
    storage = QUICK | {"cache": {"disk_max_bytes": 0}, "parquet_file_bytes": "512KiB"}
    gateway = start_gateway(with_views(db, views, storage, skip_operations=[]), bucket)
    fill(db, "t", 20_000, 23_000, "n % 1000, HEX(RANDOM_BYTES(500))")
    db.execute("TRUNCATE t")
    fill(db, "t", 0, 6000, "n % 1000, HEX(RANDOM_BYTES(500))")
    gateway.catch_up(db.server)
    wait_for_parquet(gateway, 9001)

    def cost_of(view):
        gateway.restart().wait_for_state()
        before, records = bucket.server.bytes_sent(), gateway.read(view)
        return changes(records), bucket.server.bytes_sent() - before

    (few, pruned), (many, whole) = cost_of("range"), cost_of("scattered")
    assert few == [("t", None), ("c", 10), ("c", 11), ("c", 12)]
    assert (len(many), pruned < whole * 0.6) == (10, True), (pruned, whole)


def test_seeks_by_time_and_position_find_the_views_own_records(db, start_gateway):
    db.execute(TABLE)
    gateway = start_gateway(with_views(db, {"odd": {"from": db.topic("t"), "where": "k = 1"}}))
    for id_ in range(7):
        db.execute("INSERT INTO t VALUES (%s, %s, ''); DO SLEEP(0.002)", id_, id_ % 2)
    base = gateway.read(db.topic("t"), 7)
    positions = [record.value["source"]["gtid"] for record in base]

    def by_time(time):
        wanted = [TopicPartition("odd", 0, time)]
        return ask(gateway, lambda consumer: consumer.offsets_for_times(wanted, DEADLINE_SECONDS))[0].offset

    def by_position(position):
        return gateway.http(f"/v1/topics/odd/offsets?position={position}").json()["offsets"]["0"]

    assert [by_time(record.timestamp_ms) for record in base] == [1, 1, 3, 3, 5, 5, -1]
    assert [by_position(position) for position in positions] == [1, 1, 3, 3, 5, 5, 7]
    assert gateway.http("/v1/topics/odd/partitions/0/offsets/3").json()["position"] == positions[3]
    assert gateway.http("/v1/topics/odd/partitions/0/offsets/2").status == 404
    assert greatest_time(gateway, "odd") == (5, base[5].timestamp_ms)


def greatest_time(gateway, topic):
    admin = AdminClient({"bootstrap.servers": gateway.broker, "log_level": 2})
    (answer,) = admin.list_offsets({TopicPartition(topic, 0): OffsetSpec.max_timestamp()}).values()
    return answer.result().offset, answer.result().timestamp


@pytest.mark.parametrize("options", [{}, {"flatten": True}, {"format": "connect-json"}], ids=["json", "flat", "schema"])
def test_a_consumer_that_was_away_while_its_base_was_compacted_loses_the_rows_that_left(db, start_gateway, options):
    db.execute(TABLE)
    view = {"from": db.topic("t"), "where": "k = 1", "retractions": True, **options}
    gateway = start_gateway(with_views(db, {"view": view}, QUICK, retention={"compact": True}))
    db.insert("t", [(id_, 1, "shown") for id_ in range(4)])
    seen = gateway.read("view", 4)
    db.execute("""
        UPDATE t SET k = 0 WHERE id = 0; UPDATE t SET c = 'private' WHERE id = 0;
        DELETE FROM t WHERE id IN (1, 2); INSERT INTO t VALUES (1, 0, 'private')
    """)
    gateway.catch_up(db.server)
    wait_for_parquet(gateway, 4)

    later = gateway.read("view", offset=4)
    assert [(record.offset, record.key["id"]) for record in later] == [(5, 0), (9, 2), (10, 1)]
    assert [record.op for record in later] == (["d", None, "d"] if not options else [None] * 3)
    assert b"private" not in repr(places(later)).encode()
    assert bounds(gateway, "view") == (0, 11)
    if "flatten" not in options:
        assert fold(seen + later) == by_key(db.query("SELECT * FROM t WHERE k = 1"))


def test_a_snapshot_that_repairs_the_base_takes_out_the_rows_that_left_unseen(db, start_gateway):
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 1, ''), (2, 1, ''), (3, 0, ''), (4, 1, '')")
    views = {name: {"from": db.topic("t"), "where": f"k = {k}"} for name, k in [("ones", 1), ("sevens", 7)]}
    gateway = start_gateway(with_views(db, views, QUICK))
    assert len(gateway.read("ones", 3)) == 3
    db.execute("SET sql_log_bin = 0; UPDATE t SET k = 1 - k, c = 'new' WHERE id IN (2, 3); DELETE FROM t WHERE id = 4")
    gateway.cli("snapshot", "shop", "t", "--deletes")
    wait_for_parquet(gateway, 9)

    records = gateway.restart().read("ones")
    assert changes(records)[3:] == [("r", 1), ("d", 2), ("r", 3), ("d", 4), (None, 4)]
    assert records[4].before == {"id": 2, "k": 1, "c": ""}
    assert fold(records) == by_key(db.query("SELECT * FROM t WHERE k = 1"))
    assert gateway.read("sevens") == []


def test_retention_that_passes_a_waiting_consumer_does_not_reset_it(db, start_gateway):
    db.execute(TABLE)
    view = {"from": db.topic("t"), "where": "k = 1"}
    gateway = start_gateway(with_views(db, {"rare": view}, QUICK, retention={"max_age": "2s"}))
    with gateway.reader("rare") as reader:
        db.insert("t", [(id_, int(id_ == 0), "") for id_ in range(100)])
        reader.to_count(1)
        wait_until(lambda: bounds(gateway, "rare") == (100, 100), "retention to drop every record")
        db.execute("INSERT INTO t VALUES (100, 1, '')")
        assert [record.offset for record in reader.to_count(2)] == [0, 100]
