"""`logweir import-kafka`. The old topics are a second logweir's; test_switch.py has Debezium's own."""

import json
import subprocess
from dataclasses import replace

import pytest
from confluent_kafka import TopicPartition

from administering import admin_of
from capturing import TABLE, await_failure, numbers
from harness import fold, free_port, logweir, wait_until
from harness.gateway import binary
from harness.writes import SteadyWrites, change_of
from producing import result
from switching import MockKafka, at_least, commit, committed, import_kafka, write


def produced_copy(start_gateway, records, **keys):
    old = start_gateway({"sources": {}, **keys})
    write(old.broker, records)
    return old


def test_history_keeps_its_offsets_and_gaps_and_the_source_joins_it_without_a_seam(any_db, start_gateway, make_gateway):
    writes = SteadyWrites(any_db, rows=20)
    old, topic = start_gateway(any_db, partitions=3), writes.topic
    new = make_gateway(any_db)
    new.config["views"] = {"all": {"from": topic}}
    with writes:
        count = at_least(old, topic, 200)
        import_kafka(new, old.broker)
        old.cli("source", "jump", "shop")
        at_least(old, topic, len(writes.changes) + count)
        old.cli("source", "pause", "shop")
        history = old.read(topic)
        commit(old.broker, "billing", topic, {0: 7, 2: 9})
        import_kafka(new, old.broker)
        assert "RECORDS COPIED" in import_kafka(new, old.broker).stdout
        at_least(new.start(), topic, len(history) + 100)
        new.kill()
        new.start()
    new.settle(any_db.server)

    records = new.read(topic)
    assert max(record.offset for record in history) > 1_000_000
    assert set(history) <= set(records)
    changes = [change_of(record) for record in records if record.op != "r"]
    assert sorted(changes, key=lambda it: it[0]) == sorted(writes.changes, key=lambda it: it[0])
    assert committed(new.broker, "billing", topic, 3)[::2] == [7, 9]
    assert len(new.read("all", 1)) <= len(records) - len(history)
    assert new.cli("audit", "shop").returncode == 0
    new.stop()
    new.cli("verify", "--config", new.write_config())
    assert "has already run" in import_kafka(new, old.broker, check=False).stderr


def test_commands_and_routes_take_a_topic_with_imported_history(db, start_gateway, make_gateway):
    db.execute(f"{TABLE}; INSERT INTO t (id) VALUES (1)")
    old, topic = start_gateway(db), db.topic("t")
    db.execute("INSERT INTO t (id) VALUES (2)")
    old.read(topic, 2)
    new = make_gateway(db)
    import_kafka(new, old.broker)
    path = f"/v1/topics/{topic}"
    assert [json.loads(it["key"]) for it in new.start().http(f"{path}/records").json()["records"]] == [
        {"id": 1},
        {"id": 2},
    ]
    db.execute("INSERT INTO t (id) VALUES (3); TRUNCATE t")
    source = new.read(topic, 4)[2].value["source"]

    def tail(*flags):
        lines = new.cli("tail", topic, "--admin", new.admin, "--from-beginning", *flags).stdout.splitlines()
        return [json.loads(line)["after"]["id"] for line in lines]

    assert (tail("-n", 3), tail("-n", 1, "--where", "id > 0")) == ([1, 2, 3], [3])
    new.cli("group", "reset", "billing", "--topic", topic, "--to-position", f"{source['file']}:{source['pos']}")
    assert committed(new.broker, "billing", topic) == [2]
    assert len(new.http(f"{path}/schemas").json()["schemas"]) == 1
    assert new.http(f"{path}/partitions/0/offsets/0").status < 500


def test_partitions_that_end_inside_a_transaction_get_its_rest(db, start_gateway, make_gateway):
    db.execute(TABLE)
    first, topic = start_gateway(db, partitions=4), db.topic("t")
    db.execute(f"INSERT INTO t (id) SELECT i FROM {numbers(40)}; DELETE FROM t WHERE id < 20")
    every = first.read(topic, 80)
    old = MockKafka()
    write(old.broker, [record for record in every if record.offset < [3, 11, 14, 100][record.partition]])
    new = make_gateway(db)

    assert "cannot list its groups" in import_kafka(new, old.broker).stderr
    new.start().catch_up(db.server)

    def shape(records):
        return sorted((it.partition, it.offset, it.op, it.key["id"]) for it in records)

    assert shape(new.read(topic)) == shape(every)


def test_an_old_record_from_a_former_primary_hides_no_change(db, start_gateway, make_gateway):
    db.execute(f"{TABLE}; CREATE TABLE quiet LIKE t")
    first = start_gateway(db)
    db.execute("INSERT INTO quiet (id) VALUES (1); INSERT INTO t (id) VALUES (1)")
    (quiet,), (last,) = (first.read(db.topic(table), 1) for table in ("quiet", "t"))
    source = quiet.value["source"] | {"file": "binlog.000900", "ts_ms": 1000}
    former = replace(quiet, timestamp_ms=1000, raw_value=json.dumps(quiet.value | {"source": source}).encode())
    offset = {"file": last.value["source"]["file"], "pos": last.value["source"]["pos"]}
    stored = replace(last, topic="my-offsets", raw_key=b'["c",{"server":"shop"}]')
    old = produced_copy(start_gateway, [former, last])
    new = make_gateway(db)
    db.execute("INSERT INTO quiet (id) VALUES (2)")

    write(old.broker, [replace(stored, raw_value=json.dumps(offset | {"snapshot": "BLOCKING"}).encode())])
    assert "taking a snapshot" in import_kafka(new, old.broker, check=False).stderr
    write(old.broker, [replace(stored, raw_value=json.dumps(offset).encode())])
    import_kafka(new, old.broker)
    new.start().catch_up(db.server)

    assert [[it.key["id"] for it in new.read(db.topic(table))] for table in ("quiet", "t")] == [[1, 2], [1]]


def test_a_killed_import_keeps_the_source_from_starting_and_is_finished_by_the_next(
    db, start_gateway, make_gateway, start_proxy
):
    db.execute(f"CREATE TABLE t (id INT PRIMARY KEY, body TEXT); INSERT INTO t SELECT i, MD5(i) FROM {numbers(60_000)}")
    old, topic = make_gateway(db), db.topic("t")
    proxy = start_proxy(old.port)
    old.config |= {"advertise": f"127.0.0.1:{proxy.port}", "fetch_compression": "none"}
    old.start().wait_for_state("streaming")
    db.execute("DELETE FROM t WHERE id = 5")
    history = old.read(topic, 60_002)
    new = make_gateway(db)
    command = [binary(), "import-kafka", "--old", old.broker, "--config", new.write_config()]
    proxy.cut_after(sum(len(record.raw_value or b"") for record in history))
    with subprocess.Popen(command, cwd=new.folder, env={"HOME": str(new.folder)}) as importing:
        wait_until(lambda: proxy.is_cut, "most of the history to be read")
        importing.kill()
    proxy.restore()

    assert "import-kafka" in await_failure(new.start())["remedy"]
    assert "a gateway is using" in import_kafka(new, old.broker, check=False).stderr
    new.stop()
    import_kafka(new, old.broker)
    db.execute("DELETE FROM t WHERE id = 6")
    records = new.start().read(topic, 60_004)
    assert (records[:-2] == history, len(fold(records))) == (True, 59_998)


def test_a_broker_that_is_away_or_has_trimmed_is_named_and_the_bucket_stays_usable(db, start_gateway, make_gateway):
    db.execute(TABLE)
    first, topic = start_gateway(db), db.topic("t")
    db.execute(f"INSERT INTO t (id) SELECT i FROM {numbers(30)}")
    every = first.read(topic, 30)
    old, new, nobody = produced_copy(start_gateway, every[:10]), make_gateway(db), f"127.0.0.1:{free_port()}"

    assert f"the old broker {nobody}" in import_kafka(new, nobody, check=False).stderr
    assert not new.storage.exists()
    import_kafka(new, old.broker)
    write(old.broker, every[10:])
    admin = admin_of(old)
    result(admin.delete_records([TopicPartition(topic, 0, 15)]))
    refusal = import_kafka(new, old.broker, check=False).stderr
    assert f"the old broker {old.broker} has trimmed" in refusal and "--drop-trimmed" in refusal
    import_kafka(new, old.broker, "--drop-trimmed")

    assert new.start().read(topic, 15)[0] == every[15]


@pytest.mark.parametrize(
    "format_", ["avro", "json-schema", {"type": "protobuf", "protobuf_nulls": "zero", "schema_id": "header"}]
)
def test_history_needs_its_registry_and_keys_keep_their_partitions(db, start_gateway, make_gateway, format_):
    db.execute(TABLE)
    old, topic = start_gateway(db, format=format_, partitions=4), db.topic("t")
    db.execute(f"INSERT INTO t (id) SELECT i FROM {numbers(20)}")
    history = old.read(topic, 20)
    new = make_gateway({"sources": {}})
    sources = {"shop": {"url": db.url, "format": format_}}

    new.config["sources"] = sources
    assert "import-registry" in import_kafka(new, old.broker, check=False).stderr
    new.config["sources"] = {}
    logweir("import-registry", f"http://{old.admin}", "--admin", new.start().admin)
    new.stop()
    new.config["sources"] = sources
    import_kafka(new, old.broker)
    db.execute("UPDATE t SET n = 1")

    records = new.start().read(topic, 40)
    assert len(records) == 40
    assert {(it.partition, it.raw_key) for it in records} == {(it.partition, it.raw_key) for it in history}


def test_a_cluster_starts_on_an_imported_bucket(db, start_gateway, make_cluster):
    db.execute(f"{TABLE}; INSERT INTO t (id) VALUES (1)")
    old, topic = start_gateway(db), db.topic("t")
    db.execute("INSERT INTO t (id) VALUES (2)")
    old.read(topic, 2)
    groups = [f"group-{number}" for number in range(6)]
    for group in groups:
        commit(old.broker, group, topic, {0: 1})
    cluster = make_cluster(db)
    node = cluster.make_node()

    import_kafka(node, old.broker)
    node.start()
    other = cluster.add_node()
    db.execute("INSERT INTO t (id) VALUES (3)")

    assert [(it.offset, it.after["id"]) for it in other.read(topic, 3)] == [(0, 1), (1, 2), (2, 3)]
    assert [committed(other.broker, group, topic) for group in groups] == [[1]] * len(groups)


def test_compaction_takes_an_imported_key_and_a_captured_one_for_the_same(db, start_gateway, make_gateway):
    db.execute(TABLE)
    old, topic = start_gateway(db), db.topic("t")
    db.execute("INSERT INTO t (id) VALUES (1), (2)")
    old.read(topic, 2)
    new = make_gateway(db, storage={"parquet_after": "200ms"}, retention={"compact": True})
    import_kafka(new, old.broker)
    new.start()
    db.execute("UPDATE t SET n = 1 WHERE id = 1")

    wait_until(lambda: [record.offset for record in new.read(topic)] == [1, 2], "compaction")
