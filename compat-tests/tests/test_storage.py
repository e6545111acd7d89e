"""History in the bucket: taking it over, replaying it, and limiting it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness import SteadyWrites, by_key, change_of, fold, logweir, scratch_folder, wait_until
from harness.store_proxy import StoreProxy
from harness.tiers import QUICK, on_every_store, verify, wait_for_parquet


def group(gateway, cleanup):
    consumer = Consumer({"bootstrap.servers": gateway.broker, "group.id": "billing", "log_level": 2})
    cleanup.callback(consumer.close)
    return consumer


def insert_random_rows(db, first, count):
    values = (f"({id_}, HEX(RANDOM_BYTES(100)))" for id_ in range(first, first + count))
    db.execute("INSERT INTO t VALUES " + ", ".join(values))


@on_every_store
def test_a_node_with_an_empty_disk_carries_on_after_the_log_is_purged(start_server, bucket, start_gateway, cleanup):
    db = start_server().create_database()
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    old = start_gateway(db, bucket, storage=QUICK)
    db.execute("ALTER TABLE t ADD size ENUM('small', 'large'); INSERT INTO t VALUES (2, 'small')")
    served = old.read(db.topic("t"), 2)
    group(old, cleanup).commit(offsets=[TopicPartition(db.topic("t"), 0, 2)], asynchronous=False)
    wait_for_parquet(old, 2)
    db.server.purge_logs()
    db.execute("INSERT INTO t VALUES (3, 'large')")
    old.read(db.topic("t"), 3)
    old.kill()
    db.execute("INSERT INTO t VALUES (4, 'large')")

    new = start_gateway(db, bucket, storage=QUICK)
    records = new.read(db.topic("t"), 4)
    assert records[:2] == served
    assert [(record.offset, record.op, record.after) for record in records[2:]] == [
        (2, "c", {"id": 3, "size": "large"}),
        (3, "c", {"id": 4, "size": "large"}),
    ]
    assert group(new, cleanup).committed([TopicPartition(db.topic("t"), 0)], timeout=60)[0].offset == 2


def test_small_files_are_merged_segments_deleted_and_an_idle_gateway_puts_nothing(db, bucket, start_gateway, cleanup):
    store = cleanup.enter_context(StoreProxy(bucket.server.port))
    writes = SteadyWrites(db)
    gateway = start_gateway(db, bucket, bucket.environment(store.port), storage=QUICK)
    for _ in range(5):
        writes.commit_one()
        wait_for_parquet(gateway, len(writes.changes))
    wait_until(lambda: len(bucket.objects("topics/")) < 4, "a merge")
    wait_until(lambda: len(bucket.objects("journals/sources=shop/commits/")) < 5, "old commits to go")

    gateway.restart().wait_for_state()
    assert [change_of(record) for record in gateway.read(writes.topic)] == writes.changes
    heads = store.count("HEAD")
    wait_until(lambda: store.count("HEAD") > heads + 10, "start-up to be over")
    puts, heads = store.count("PUT"), store.count("HEAD")
    wait_until(lambda: store.count("HEAD") > heads + 30, "the lease to be renewed many times")
    assert store.count("PUT") == puts


def test_consumers_that_replay_together_read_the_store_once(db, bucket, start_gateway, cleanup):
    store = cleanup.enter_context(StoreProxy(bucket.server.port))
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, text VARCHAR(200))")
    storage = QUICK | {"parquet_file_bytes": "64KiB", "cache": {"disk_max_bytes": 0}}
    gateway = start_gateway(db, bucket, bucket.environment(store.port), storage=storage)
    insert_random_rows(db, 0, 3000)
    wait_for_parquet(gateway, 3000)
    gateway.config["storage"]["parquet_file_bytes"] = "1KiB"
    gateway.restart()

    store.exchanges.clear()
    with ThreadPoolExecutor(6) as pool:
        replays = list(pool.map(lambda _: gateway.read(db.topic("t"), 3000), range(6)))
    assert all(replay == replays[0] for replay in replays)
    read = sum(exchange.reply_bytes for exchange in store.exchanges if exchange.path.endswith(".parquet"))
    assert read == sum(bucket.objects("topics/").values())


def test_retention_by_size_applies_to_its_topic_only(db, bucket, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, text VARCHAR(200)); CREATE TABLE kept LIKE t")
    gateway = start_gateway(db, bucket, storage=QUICK, topics={db.topic("t"): {"retention": {"max_bytes": "100KiB"}}})
    insert_random_rows(db, 0, 3000)
    db.execute("INSERT INTO kept SELECT * FROM t")
    assert len(gateway.read(db.topic("kept"), 3000)) == 3000
    wait_for_parquet(gateway)
    wait_until(lambda: sum(bucket.objects(f"topics/{db.topic('t')}/").values()) < 150 << 10, "old files to go")

    records = gateway.read(db.topic("t"), 1)
    assert [(record.offset, record.after["id"]) for record in records] == [(n, n) for n in range(3000)][-len(records) :]
    assert len(records) < 1500
    assert len(gateway.restart().read(db.topic("kept"))) == 3000


@pytest.mark.parametrize("tombstone_age", ["1h", "1s"])
def test_compaction_keeps_each_keys_last_record_at_its_offset(db, start_gateway, tombstone_age):
    writes = SteadyWrites(db)
    retention = {"compact": True, "tombstone_age": tombstone_age}
    gateway = start_gateway(db, storage=QUICK, topics={writes.topic: {"retention": retention}})
    for _ in range(40):
        writes.commit_one()
    last = {change[0]: (offset, change) for offset, change in enumerate(writes.changes)}
    expected = sorted(record for record in last.values() if record[1][1] or tombstone_age == "1h")
    gateway.catch_up(db.server)
    wait_for_parquet(gateway, len(expected))

    def compacted():
        records = gateway.read(writes.topic)
        return records if [(record.offset, change_of(record)) for record in records] == expected else None

    assert fold(wait_until(compacted, "the compacted topic")) == by_key(db.query("SELECT * FROM ledger"))


def test_verify_runs_beside_a_gateway_changes_nothing_and_names_a_missing_file(db, start_gateway):
    writes = SteadyWrites(db)
    gateway = start_gateway(db, storage=QUICK)
    with writes:
        for _ in range(10):
            assert verify(gateway)["problems"] == []
    wait_for_parquet(gateway, len(writes.changes))
    gateway.stop()

    before = {path: path.stat().st_mtime_ns for path in gateway.storage.rglob("*")}
    assert f"{len(writes.changes)} records" in logweir("verify", "--storage", gateway.storage).stdout
    assert {path: path.stat().st_mtime_ns for path in gateway.storage.rglob("*")} == before

    lost = next(gateway.storage.rglob("*.parquet"))
    lost.unlink()
    result = logweir("verify", "--storage", gateway.storage, check=False)
    assert result.returncode == 1 and f"{lost.name} is missing" in result.stdout


def test_verify_refuses_a_folder_that_is_no_bucket():
    empty = scratch_folder("empty")
    for folder in (empty, empty / "absent"):
        result = logweir("verify", "--storage", folder, check=False)
        assert result.returncode == 1 and folder.name in result.stderr
    assert list(empty.iterdir()) == []
