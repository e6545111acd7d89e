"""Whatever the store or the process does, nothing is lost or served wrong."""

import shutil
import signal

import pytest
from kafka import KafkaConsumer, TopicPartition

from harness import Gateway, SteadyWrites, by_key, change_of, fold, wait_until
from harness.store_proxy import StoreProxy
from harness.tiers import QUICK, on_every_store, verify, wait_for_parquet

# Each fail point lies between two durable steps. `orphans.deleting` follows a crash that leaves an orphan.
COMMIT_STEPS = ["seal.written:1", "seal.written:2", "seal.announced:1", "commit.encoded:6", "commit.written:6"]
CONVERSION_STEPS = ["convert.written", "orphans.deleting", "convert.committed"]
MERGE_STEPS = ["merge.written", "merge.committed", "merge.deleting"]
COLLECTION_STEPS = ["snapshot.written", "snapshot.deleting", "commit.deleting"]


@pytest.fixture
def store(bucket, cleanup):
    return cleanup.enter_context(StoreProxy(bucket.server.port))


@pytest.fixture
def start_behind_proxy(db, bucket, store, start_gateway):
    return lambda **storage: start_gateway(db, bucket, bucket.environment(store.port), storage=QUICK | storage)


def crash_at(gateway: Gateway, steps, meanwhile=lambda: None):
    """Ends one run of the gateway at each step, checks the bucket after each, and leaves it running."""
    gateway.stop()
    for step in steps:
        gateway.env["LOGWEIR_FAIL_POINT"] = step
        gateway.spawn()
        wait_until(lambda: meanwhile() or not gateway.process.running, f"the crash at {step}")
        assert gateway.process.wait() == -signal.SIGABRT, step
        assert verify(gateway)["problems"] == [], step
    del gateway.env["LOGWEIR_FAIL_POINT"]
    gateway.start()


def assert_complete(records, writes):
    assert [change_of(record) for record in records] == writes.changes
    assert [record.offset for record in records] == list(range(len(writes.changes)))


def assert_survives_on_an_empty_disk(gateway, writes):
    wait_for_parquet(gateway, len(writes.changes))
    gateway.stop()
    shutil.rmtree(gateway.cache, ignore_errors=True)
    assert_complete(gateway.start().read(writes.topic, len(writes.changes)), writes)


def storage_trouble(gateway):
    return " ".join(warning for warning in gateway.status()["warnings"] if "commits are stalled" in warning)


@pytest.mark.parametrize(
    "steps",
    [COMMIT_STEPS + CONVERSION_STEPS, MERGE_STEPS + COLLECTION_STEPS],
    ids=["commit-and-conversion", "merge-and-deletion"],
)
@on_every_store
def test_a_crash_between_any_two_durable_steps_loses_and_repeats_nothing(db, bucket, start_gateway, steps):
    writes = SteadyWrites(db, pause_seconds=0.05)
    gateway = start_gateway(db, bucket, storage=QUICK)
    with gateway.reader(writes.topic) as connected:
        with writes:
            crash_at(gateway, steps, connected.poll)
        assert_complete(connected.to_count(len(writes.changes)), writes)
    assert_survives_on_an_empty_disk(gateway, writes)


@pytest.mark.parametrize(
    ("step", "retention"),
    [("retention", {"max_age": "1s"}), ("compact", {"compact": True})],
    ids=["retention", "compaction"],
)
@on_every_store
def test_a_crash_while_records_are_removed_leaves_the_rest_at_their_offsets(db, bucket, start_gateway, step, retention):
    writes = SteadyWrites(db, pause_seconds=0.05)
    gateway = start_gateway(db, bucket, storage=QUICK, topics={writes.topic: {"retention": retention}})
    with writes:
        crash_at(gateway, [f"{step}.written", f"{step}.committed", f"{step}.deleting"])
    gateway.catch_up(db.server)
    wait_for_parquet(gateway)
    gateway.stop()
    del gateway.source["topics"]
    writes.commit_one()
    gateway.start()

    records = gateway.read_until(writes.topic, lambda seen: seen and seen[-1].offset == len(writes.changes) - 1)
    assert [change_of(record) for record in records] == [writes.changes[record.offset] for record in records]
    assert len(records) < len(writes.changes)
    if step == "compact":
        assert fold(records) == by_key(db.query("SELECT * FROM ledger"))
    else:
        assert len(records) == len(writes.changes) - records[0].offset


@pytest.mark.parametrize("fault", ["slow", "throttling", "losing-replies"])
@on_every_store
def test_an_unreliable_store_loses_and_repeats_nothing(db, store, start_behind_proxy, fault):
    writes = SteadyWrites(db, pause_seconds=0.05)
    gateway = start_behind_proxy()
    if fault == "slow":
        # Longer than the lease, so that no request ever returns with one.
        store.delay_seconds = 0.6
    else:
        store.fault = fault
    with gateway.reader(writes.topic, offset=0) as connected:
        with writes:
            puts = store.count("PUT")
            connected.until(lambda records: records and store.count("PUT") > puts + 5, "records and a few puts")
        assert_complete(connected.to_count(len(writes.changes)), writes)
    store.fault, store.delay_seconds = "none", 0
    assert_survives_on_an_empty_disk(gateway, writes)


@on_every_store
def test_while_the_store_is_down_changes_are_served_until_the_lease_ends(db, store, start_behind_proxy):
    writes = SteadyWrites(db)
    gateway = start_behind_proxy(lease="4s")
    with gateway.reader(writes.topic, offset=0) as connected:
        connected.to_end()
        store.fault = "down"
        writes.commit_one()
        served = len(connected.to_count(len(writes.changes)))

        assert "the store failed" in wait_until(lambda: storage_trouble(gateway), "status to say why")
        wait_until(lambda: "held back" in storage_trouble(gateway), "the lease to end")
        writes.commit_one()
        gateway.catch_up(db.server)
        connected.poll()
        assert len(connected.records) == served

        store.fault = "none"
        assert_complete(connected.to_count(len(writes.changes)), writes)
    wait_until(lambda: not storage_trouble(gateway), "status to recover")


def test_while_puts_fail_the_reader_waits_at_the_tails_bound(db, store, start_behind_proxy):
    writes = SteadyWrites(db)
    gateway = start_behind_proxy(tail_max_bytes="128KiB")
    store.fault = "refusing-puts"
    with gateway.reader(writes.topic, offset=0) as connected:
        with writes:
            wait_until(lambda: "the reader waits" in storage_trouble(gateway), "a full tail")
        writes.commit_one()
        assert len(connected.to_count(1)) < len(writes.changes)
        store.fault = "none"
        assert_complete(connected.to_count(len(writes.changes)), writes)


def test_a_fetch_is_answered_while_the_store_does_not_answer(db, store, start_behind_proxy, cleanup):
    writes = SteadyWrites(db)
    gateway = start_behind_proxy()
    writes.commit_one()
    wait_for_parquet(gateway, len(writes.changes))
    gateway.restart().wait_for_state()
    store.fault = "frozen"

    consumer = KafkaConsumer(bootstrap_servers=gateway.broker, fetch_max_wait_ms=50, request_timeout_ms=300_000)
    cleanup.callback(consumer.close)
    consumer.assign([TopicPartition(writes.topic, 0)])
    consumer.seek(TopicPartition(writes.topic, 0), 0)

    def fetches_answered():
        assert not consumer.poll(50)
        return consumer.metrics()["consumer-fetch-manager-metrics"]["fetch-latency-max"] > 0

    # Well within the store's own deadline, after which a fetch would be answered anyway.
    wait_until(fetches_answered, "an empty answer", timeout=25)
    store.fault = "none"
    assert_complete(gateway.read(writes.topic, len(writes.changes)), writes)


def test_a_store_without_create_if_absent_is_refused(db, bucket, store, make_gateway):
    store.fault = "overwriting"
    gateway = make_gateway(db, bucket, bucket.environment(store.port)).spawn()
    assert gateway.process.wait() == 1
    assert "does not honour create-if-absent" in gateway.log
    assert list(bucket.objects()) == ["logweir.bucket"]


def test_a_full_cache_disk_is_harmless(db, bucket, start_gateway):
    writes = SteadyWrites(db)
    gateway = start_gateway(db, bucket, storage=QUICK)
    writes.commit_one()
    assert_survives_on_an_empty_disk(gateway, writes)
    gateway.stop()
    cached = [path for path in gateway.cache.rglob("*") if path.is_file()]
    assert cached
    for path in cached:
        path.unlink()
        path.symlink_to("/dev/full")

    assert_complete(gateway.start().read(writes.topic, len(writes.changes)), writes)
    assert "cannot write to the cache" in gateway.log


@pytest.mark.parametrize("damage", ["truncated", "altered"])
@pytest.mark.parametrize("tier", ["parquet", "commit"])
def test_a_damaged_object_is_named_and_never_served(db, bucket, start_gateway, tier, damage):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, text VARCHAR(200)); CREATE TABLE other (id INT PRIMARY KEY)")
    gateway = start_gateway(db, bucket, storage=QUICK if tier == "parquet" else {})
    db.execute("INSERT INTO t VALUES " + ", ".join(f"({id_}, HEX(RANDOM_BYTES(100)))" for id_ in range(200)))
    gateway.read(db.topic("t"), 200)
    if tier == "parquet":
        wait_for_parquet(gateway, 200)
    gateway.stop()
    sizes = {key: size for key, size in bucket.objects().items() if key.endswith(tier)}
    key = max(sizes, key=sizes.get)
    sound, middle = bucket.get(key), sizes[key] // 2
    rest = b"" if damage == "truncated" else bytes([sound[middle] ^ 1]) + sound[middle + 1 :]
    bucket.put(key, sound[:middle] + rest)

    problems = verify(gateway)["problems"]
    assert problems and all(key in problem for problem in problems)
    gateway.start()
    db.execute("INSERT INTO other VALUES (1)")
    assert len(gateway.read(db.topic("other"), 1)) == 1
    with gateway.reader(db.topic("t")) as reader:
        reader.until(lambda _: f"{key} is damaged" in gateway.log, "the log to name the object")
        assert reader.records == []

        bucket.put(key, sound)
        assert [record.after["id"] for record in reader.to_count(200)] == list(range(200))


@pytest.mark.parametrize("first_is", ["running", "frozen"])
@on_every_store
def test_a_second_process_fences_the_first_and_no_offset_has_two_meanings(db, bucket, start_gateway, first_is):
    writes = SteadyWrites(db, pause_seconds=0.05)
    first = start_gateway(db, bucket, storage=QUICK)
    with first.reader(writes.topic) as old_reader, writes:
        old_reader.to_count(10)
        if first_is == "frozen":
            first.process.signal(signal.SIGSTOP)
        second = start_gateway(db, bucket, storage=QUICK)
        # A decision, which the first process cannot know of, moves every later offset.
        second.cli("source", "jump", "shop")
        second.read_until(writes.topic, lambda records: records and records[-1].offset > 1 << 22)
        first.process.signal(signal.SIGCONT)
        wait_until(lambda: old_reader.poll() or "is fenced" in first.log, "the first process to be fenced")
        old_reader.poll()

    records = second.read(writes.topic, len(writes.changes))
    assert [change_of(record) for record in records] == writes.changes
    meanings = {record.offset: change_of(record) for record in records}
    assert all(meanings.get(record.offset) == change_of(record) for record in old_reader.records)
    assert verify(second)["problems"] == []
