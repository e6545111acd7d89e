"""A bucket on a local folder has one writer, and what is wrong in it is named and never served."""

import shutil
import stat

import pytest
from confluent_kafka import KafkaError, Producer

from administering import produce
from applying import apply, changed
from harness import DEADLINE_SECONDS, wait_until

VERSION_BYTES = slice(4, 6)


def flip_a_header_byte(content):
    content[20] ^= 1


def truncate(content):
    del content[25:]


def empty(content):
    content.clear()


def raise_the_format_version(content):
    content[VERSION_BYTES] = (999).to_bytes(2, "little")


def alter(path, change):
    content = bytearray(path.read_bytes())
    change(content)
    path.write_bytes(content)


def commits(gateway):
    return sorted(gateway.storage.glob("journals/sources=shop/commits/*.commit"))


def test_second_process_on_the_folder_is_refused_and_the_first_carries_on(db, start_gateway, make_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    first = start_gateway(db)
    second = make_gateway(db, storage={"url": first.storage}).spawn()

    assert second.process.wait() == 1
    assert f"{first.storage} is in use by another logweir process" in second.log
    db.execute("INSERT INTO t VALUES (1)")
    served = first.read(db.topic("t"), 1)
    first.stop()
    assert second.start().read(db.topic("t"), 1) == served


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (flip_a_header_byte, "is damaged"),
        (truncate, "is damaged"),
        (empty, "is damaged"),
        (raise_the_format_version, "has format version 999"),
    ],
)
def test_unreadable_commit_is_named_and_left_alone_and_restoring_it_recovers(db, start_gateway, change, verdict):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    gateway = start_gateway(db)
    served = gateway.read(db.topic("t"), 1)
    gateway.stop()
    before = commits(gateway)
    backup = before[-1].read_bytes()
    alter(before[-1], change)

    error = gateway.start().wait_for_state("failed")["error"]
    assert f"{before[-1].relative_to(gateway.storage)} {verdict}" in error["cause"]
    assert "journal is not open" in gateway.cli("source", "resnapshot", "shop", check=False).stderr
    assert (
        "whose journals are not open"
        in apply(gateway, changed(gateway, retention={"max_age": "1s"}), check=False).stderr
    )
    assert commits(gateway) == before

    before[-1].write_bytes(backup)
    wait_until(lambda: gateway.status()["state"] == "streaming", "the source to go on")
    assert gateway.read(db.topic("t"), 1) == served


@pytest.mark.parametrize("journal", ["sources/old", "groups", "produced", "registry"])
def test_a_journal_that_cannot_be_opened_fails_alone_and_is_served_once_it_is_restored(
    db, mysql, create_database, start_gateway, journal
):
    old = create_database(mysql)
    for database in (db, old):
        database.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    gateway = start_gateway({"sources": {"shop": {"url": db.url}, "old": {"url": old.url}}})
    produce(gateway, ["events"], b"1")
    served = {topic: gateway.read(topic, 1) for topic in (f"old.{old.name}.t", "events")}
    gateway.stop()
    del gateway.config["sources"]["old"]
    damaged = max(gateway.storage.glob(f"journals/{journal.replace('/', '=')}/commits/*.commit"))
    backup = damaged.read_bytes()
    alter(damaged, flip_a_header_byte)

    gateway.start()
    db.execute("INSERT INTO t VALUES (2)")
    assert len(gateway.read(db.topic("t"), 2)) == 2
    assert (
        f"journal {journal}: error: {damaged.relative_to(gateway.storage)} is damaged" in gateway.cli("status").stdout
    )
    assert "logweir_journals_unopened 1\n" in gateway.http("/metrics").text
    # A producer's question would create an empty topic in the place of one that is out of sight.
    asker = Producer({"bootstrap.servers": gateway.broker, "log_level": 0})
    errors = {topic: asker.list_topics(topic, DEADLINE_SECONDS).topics[topic].error for topic in served}
    unserved = {"sources/old": [f"old.{old.name}.t"], "produced": ["events"]}.get(journal, [])
    expected = dict.fromkeys(unserved, KafkaError.LEADER_NOT_AVAILABLE)
    assert {topic: error.code() for topic, error in errors.items() if error} == expected

    damaged.write_bytes(backup)
    wait_until(lambda: gateway.http("/v1/journals/unopened").json() == {"journals": []}, "the journal to open")
    assert {topic: gateway.read(topic, 1) for topic in served} == served
    assert gateway.http("/subjects").json() == []


@pytest.mark.parametrize("is_clustered", [False, True])
def test_a_node_starts_with_a_changed_file_though_every_journal_is_damaged(request, db, bucket, is_clustered):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    start = request.getfixturevalue("start_cluster" if is_clustered else "start_gateway")
    node = start(db, size=1).node(1) if is_clustered else start(db, bucket)
    served = node.read(db.topic("t"), 1)
    node.stop()
    commits = sorted(key for key in bucket.objects() if key.endswith(".commit"))
    newest = {key.split("/")[1].replace("=", "/"): key for key in commits}
    backups = {key: bucket.get(key) for key in newest.values()}
    for key, backup in backups.items():
        flip_a_header_byte(content := bytearray(backup))
        bucket.put(key, bytes(content))

    node.config["sources"] = {}
    status = node.start().cli("status").stdout
    assert len(newest) == (14 if is_clustered else 4)
    for journal, key in newest.items():
        assert f"journal {journal}: error: {key} is damaged" in status

    for key, backup in backups.items():
        bucket.put(key, backup)
    wait_until(lambda: node.http("/v1/journals/unopened").json() == {"journals": []}, "the journals to open")
    assert node.read(db.topic("t"), 1) == served
    produce(node, ["events"], b"1")


def test_bucket_of_a_newer_release_is_refused(db, start_gateway):
    gateway = start_gateway(db)
    gateway.stop()
    alter(gateway.storage / "logweir.bucket", raise_the_format_version)

    assert gateway.spawn().process.wait() == 1
    assert "logweir.bucket has format version 999" in gateway.log
    assert "upgrade logweir" in gateway.log


def test_damaged_rows_are_named_when_fetched_and_later_rows_are_still_served(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, body TEXT); INSERT INTO t VALUES (1, HEX(RANDOM_BYTES(1024)))")
    db.execute("UPDATE t SET body = CONCAT(body, HEX(RANDOM_BYTES(1024)), HEX(RANDOM_BYTES(1024)))")
    gateway = start_gateway(db)
    gateway.stop()
    damaged = max(commits(gateway), key=lambda path: path.stat().st_size)

    def flip_a_row_byte(content):
        content[-500] ^= 1

    alter(damaged, flip_a_row_byte)
    gateway.start()
    db.execute("INSERT INTO t VALUES (2, 'later')")

    with gateway.reader(db.topic("t")) as reader:
        gateway.wait_for_log(f"{damaged.relative_to(gateway.storage)} is damaged")
        reader.poll()
        assert reader.records == []
    assert [record.after["body"] for record in gateway.read(db.topic("t"), 1, offset=1)] == ["later"]


@pytest.mark.parametrize("fate", ["deleted", "emptied", "replaced by a copy", "journals deleted", "prefix deleted"])
def test_a_gateway_whose_storage_is_gone_acknowledges_nothing_more_and_exits(request, make_gateway, fate):
    bucket = request.getfixturevalue("bucket") if fate == "prefix deleted" else None
    gateway = make_gateway({"sources": {}}, bucket).start()
    produce(gateway, ["events"], b"1")
    if bucket:
        for key in bucket.objects():
            bucket.delete(key)
    elif fate == "journals deleted":
        shutil.rmtree(gateway.storage / "journals")
    else:
        gateway.storage.rename(old := gateway.folder / "old")
        if fate == "emptied":
            gateway.storage.mkdir()
        elif fate == "replaced by a copy":
            shutil.copytree(old, gateway.storage)

    answers = []
    producer = Producer({"bootstrap.servers": gateway.broker, "log_level": 0})

    def has_exited():
        producer.produce("events", b"2", on_delivery=lambda error, _: answers.append(error))
        producer.poll(0)
        return not gateway.process.running

    wait_until(has_exited, "the gateway to exit")
    # A remote store is asked once a second.
    assert gateway.process.wait() == 1 and (bucket or None not in answers)
    assert "was deleted or replaced while it was in use" in gateway.log
    assert gateway.storage.exists() == (fate not in ("deleted", "prefix deleted"))


def test_the_data_is_closed_to_other_users_and_a_folder_that_holds_more_stays_open(db, start_gateway, make_gateway):
    def mode(path):
        return stat.S_IMODE(path.stat().st_mode)

    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    gateway = start_gateway(db)
    assert mode(gateway.storage) == 0o700
    gateway.stop()
    for earlier, later in [(0o755, 0o700), (0o750, 0o750)]:
        gateway.storage.chmod(earlier)
        gateway.start().stop()
        assert mode(gateway.storage) == later

    shared = make_gateway(db)
    shared.storage.mkdir(0o755)
    (shared.storage / "notes.txt").touch()
    shared.start().read(db.topic("t"), 1)
    assert mode(shared.storage) == 0o755
    assert {mode(path) for path in shared.storage.iterdir() if path.is_dir()} == {0o700}
