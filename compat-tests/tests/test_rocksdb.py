"""A RocksDB source, on databases that the real library writes."""

import hashlib
import json
import random
import shutil

import pytest
from rocksdict import (
    BlockBasedIndexType,
    BlockBasedOptions,
    ChecksumType,
    DataBlockIndexType,
    DBCompressionType,
    SstFileWriter,
    WriteBatch,
    WriteOptions,
)

from capturing import await_failure, await_warning, run_printed
from harness import logweir, wait_until
from harness.rocksdb import KEEP_LOGS, Writer, open_database, options
from harness.tiers import QUICK, wait_for_parquet

TOPIC = "state.default"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "db"


def config(path, **keys):
    return {"sources": {"state": {"url": f"rocksdb://{path}", **keys}}}


def folded(records):
    """As the writer's merge operator would."""
    values = {}
    for record in records:
        if record.is_tombstone:
            values.pop(record.raw_key, None)
        elif dict(record.headers).get("merge") == b"true" and record.raw_key in values:
            values[record.raw_key] += b"," + record.raw_value
        else:
            values[record.raw_key] = record.raw_value
    return values


def pairs(records):
    return [(record.raw_key, record.raw_value) for record in records]


def await_fold(gateway, expected, topic=TOPIC):
    with gateway.reader(topic) as reader:
        reader.to_end()
        return reader.until(lambda records: folded(records) == expected, f"the {len(expected)} keys")


def await_sequence(gateway, sequence):
    wait_until(lambda: gateway.wait_for_state()["position"] == str(sequence), lambda: f"{sequence}: {gateway.status()}")


def write_randomly(database, choose, count):
    def key():
        return b"key%04d" % choose.randrange(3000)

    for _ in range(count):
        match choose.randrange(100):
            case 0:
                start = key()
                database.delete_range(start, start[:-1] + b"9")
            case number if number < 15:
                database.delete(key())
            case _:
                database.put(key(), choose.randbytes(8) * choose.choice([0, 1, 9, 40]))


def table_options(**settings):
    table = BlockBasedOptions()
    for name, value in settings.items():
        getattr(table, f"set_{name}")(value)
    return {"block_based_table_factory": table}


WITH_DICTIONARY = {"compression_options": (-14, 3, 0, 4096)}
FORMATS = {
    "defaults": {},
    "zstd with a dictionary": {"compression_type": DBCompressionType.zstd(), **WITH_DICTIONARY},
    "lz4 with a dictionary": {"compression_type": DBCompressionType.lz4(), **WITH_DICTIONARY},
    "zlib, format 2": {"compression_type": DBCompressionType.zlib()}
    | table_options(format_version=2, checksum_type=ChecksumType.crc32c()),
    "two levels of index": table_options(
        index_type=BlockBasedIndexType.two_level_index_search(),
        metadata_block_size=256,
        index_block_restart_interval=8,
        checksum_type=ChecksumType.xxhash64(),
    ),
    "hashed blocks": table_options(
        data_block_index_type=DataBlockIndexType.binary_and_hash(),
        format_version=5,
        checksum_type=ChecksumType.xxhash(),
    ),
    "blobs": {"enable_blob_files": True, "min_blob_size": 64, "blob_compression_type": DBCompressionType.lz4()},
}


@pytest.mark.parametrize("settings", FORMATS.values(), ids=FORMATS)
def test_a_first_start_takes_in_the_keys_of_every_level_and_of_the_log(path, start_gateway, settings):
    choose, database = random.Random(1), open_database(path, target_file_size_base=30_000, **settings)
    for step in (database.flush, lambda: database.compact_range(None, None), database.flush, database.flush, list):
        write_randomly(database, choose, 2000)
        step()

    gateway = start_gateway(config(path, snapshots={"chunk_rows": 100, "hold": "1ms"}))

    assert pairs(gateway.read(TOPIC)) == list(database.items())
    write_randomly(database, choose, 2000)
    await_fold(gateway, dict(database.items()))
    assert [table["outcome"] for table in json.loads(gateway.cli("audit", "state", "--json").stdout)["tables"]] == [
        "equal"
    ]


def test_batches_and_large_values_reach_each_column_familys_topic_and_positions_lead_both_ways(path, start_gateway):
    database = open_database(path)
    gateway = start_gateway(config(path, tables={"exclude": ["secrets"]}))
    for name in ("users", "secrets"):
        database.create_column_family(name, options())
    large, batch = random.Random(1).randbytes(3_000_000), WriteBatch(raw_mode=True)
    batch.put(b"\xff\0", large)
    batch.put(b"a", b"1", database.get_column_family_handle("users"))
    batch.put(b"a", b"hush", database.get_column_family_handle("secrets"))
    batch.delete(b"\xff\0")
    batch.put(b"", b"")

    database.write(batch)
    database.put_entity(b"wide", [b"c"], [b"v"])

    *records, entity = gateway.read(TOPIC, 4)
    assert pairs(records) == [(b"\xff\0", large), (b"\xff\0", None), (b"", b"")]
    assert [record.headers for record in (*records, entity)] == [(), (), (), (("entity", b"true"),)]
    assert pairs(gateway.read("state.users", 1)) == [(b"a", b"1")]
    assert {topic["name"] for topic in gateway.http("/v1/topics").json()["topics"]} == {TOPIC, "state.users"}
    assert gateway.http(f"/v1/topics/{TOPIC}/partitions/0/offsets/1").json()["position"] == "4"
    assert gateway.http(f"/v1/topics/{TOPIC}/offsets?position=2").json()["offsets"] == {"0": 1}


def test_a_column_family_that_is_dropped_and_made_again_keeps_none_of_its_keys(path, start_gateway):
    database = open_database(path)
    database.create_column_family("users", options()).put(b"old", b"1")
    gateway = start_gateway(config(path))
    gateway.stop()
    database.drop_column_family("users")
    database.create_column_family("users", options()).put(b"new", b"2")

    await_fold(gateway.start(), {b"new": b"2"}, "state.users")
    database.drop_column_family("users")

    assert pairs(gateway.read("state.users", 4)) == [(b"old", b"1"), (b"old", None), (b"new", b"2"), (b"new", None)]


LOGS = {
    "archived": KEEP_LOGS,
    "compressed": f"{KEEP_LOGS};wal_compression=kZSTD",
    "in another folder": f"{KEEP_LOGS};wal_dir={{}}/logs",
    "in reverse order": f"{KEEP_LOGS};comparator=rocksdb.ReverseBytewiseComparator",
}


@pytest.mark.parametrize("settings", LOGS.values(), ids=LOGS)
def test_each_write_has_one_offset_through_kills_of_the_gateway_and_of_the_application(path, make_gateway, settings):
    settings, choose = settings.format(path.parent), random.Random(1)
    with Writer(path, settings) as writer:
        writer.run("put b 1", "put c 1", "flush", "put a 1")
    gateway, expected = make_gateway(config(path)), [(b"a", b"1"), (b"b", b"1"), (b"c", b"1")]
    gateway.start().wait_for_state()

    with gateway.reader(TOPIC) as reader:
        for turn in range(4):
            with Writer(path, settings) as writer:
                for number in range(300):
                    key, value = f"{turn}-{number}", choose.randbytes(choose.choice([5, 5, 300, 40_000])).hex()
                    writer.run(f"put {key} {value}", *(["flush"] if number % 70 == 69 else []))
                    expected.append((key.encode(), value.encode()))
                    if number == 100:
                        gateway.kill()
                    elif number == 250:
                        gateway.start()
            reader.poll()
        live = reader.to_count(len(expected))

    assert [record.offset for record in live] == list(range(len(expected)))
    assert pairs(live) == pairs(gateway.read(TOPIC)) == expected


def test_a_recycled_log_gives_none_of_its_earlier_writes(path, cleanup, start_gateway):
    writer = cleanup.enter_context(Writer(path, "recycle_log_file_num=2;wal_recovery_mode=kSkipAnyCorruptedRecords"))
    gateway, expected, inodes = start_gateway(config(path)), [], []
    await_warning(gateway, "WAL_ttl_seconds")

    for count in (900, 800, 50, 3, 400, 7):
        keys = [f"{count}-{number}" for number in range(count)]
        writer.run(*(f"put {key} {'v' * 97}" for key in keys))
        expected += [key.encode() for key in keys]
        await_sequence(gateway, writer.sequence)
        inodes.append(max(path.glob("*.log")).stat().st_ino)
        gateway.restart().wait_for_state()
        writer.run("flush")

    assert len(set(inodes)) < len(inodes)
    assert [record.raw_key for record in gateway.read(TOPIC, len(expected))] == expected


def test_a_prepared_transaction_appears_at_its_commit_and_never_after_a_rollback(path, start_gateway):
    with Writer(path) as writer:
        writer.run("begin early", "in early put e 1", "prepare early", "put first 1", "flush")
        gateway = start_gateway(config(path))
        for name in ("kept", "undone", "recovered"):
            writer.run(f"begin {name}", f"in {name} put {name} 1", f"in {name} put {name} 2", f"prepare {name}")
        writer.run("put plain 1", "flush")
        await_sequence(gateway, writer.sequence)
        gateway.restart()
        writer.run("rollback undone", "commit kept", "commit early")
    with Writer(path) as writer:
        writer.run("commit recovered", "put last 1")

    keys = [record.raw_key.decode() for record in gateway.read(TOPIC, 8)]
    assert keys == ["first", "plain", "kept", "kept", "e", "recovered", "recovered", "last"]
    await_sequence(gateway, writer.sequence)


def test_operands_and_deleted_ranges_fold_to_the_database_while_a_snapshot_reads_it(path, cleanup, make_gateway):
    writer, choose, values = cleanup.enter_context(Writer(path)), random.Random(1), {}

    def write(count):
        for _ in range(count):
            number, operation = choose.randrange(1000, 2000), choose.choice(["merge"] * 12 + ["put"] * 6 + ["range"])
            key, value = str(number), str(number + 3 if operation == "range" else choose.randrange(99))
            writer.run(f"{operation} {key} {value}")
            if operation == "range":
                for gone in range(number, number + 3):
                    values.pop(b"%d" % gone, None)
            else:
                old = values.get(key.encode()) if operation == "merge" else None
                values[key.encode()] = b",".join(filter(None, [old, value.encode()]))

    for step in ("flush", "compact", "flush"):
        write(1000)
        writer.run(step)
    write(500)
    keys = {"snapshots": {"chunk_rows": 5, "hold": "1ms"}, "retention": {"compact": True, "tombstone_age": "1ms"}}
    gateway = make_gateway(config(path, **keys) | {"storage": QUICK}).start()
    while gateway.status()["state"] != "streaming":
        write(5)
    for _ in range(3):
        gateway.cli("snapshot", "state")
        write(300)
    await_sequence(gateway, writer.sequence)

    records = await_fold(gateway, values)
    assert {value for record in records for _, value in record.headers} == {b"true", b"initial"}
    wait_for_parquet(gateway)
    assert folded(gateway.restart().read(TOPIC)) == values


def test_a_deleted_range_gives_a_tombstone_for_each_known_key_and_no_other(path, start_gateway):
    database = open_database(path)
    for number in range(10_000):
        database.put(b"%05d" % number, b"v")
    gateway = start_gateway(config(path, partitions=3))
    database.delete(b"00007")

    database.delete_range(b"00005", b"09000")
    database.delete_range(b"00004", b"09001")

    gone = sorted(record.raw_key for record in gateway.read(TOPIC, 18_997) if record.is_tombstone)
    assert gone == [b"%05d" % number for number in range(4, 9001)]


def purge(database, path):
    database.put(b"lost", b"1")
    database.flush()
    shutil.rmtree(path / "archive")


def write_unlogged(database, _):
    unlogged = WriteOptions()
    unlogged.disable_wal = True
    database.put(b"lost", b"1", unlogged)


def ingest(database, path):
    table = SstFileWriter(options())
    table.open(str(path.parent / "new.sst"))
    table[b"zz"] = b"1"
    table.finish()
    database.ingest_external_file([str(path.parent / "new.sst")])


def reopen(database, path):
    database.close()
    return open_database(path)


GAPS = {
    "a purged log": ([purge], "lacks the sequence numbers from 3 to 3"),
    "an unlogged write before a logged one": ([write_unlogged, lambda db, _: db.put(b"b", b"1")], "from 3 to 3"),
    "an unlogged write that is flushed": ([write_unlogged, lambda db, _: db.flush()], "from 3 to 3"),
    "an ingested file": ([ingest], "ingested"),
    "an ingested file under a new manifest": ([ingest, reopen], "ingested"),
}


@pytest.mark.parametrize(("steps", "cause"), GAPS.values(), ids=GAPS)
def test_a_gap_stops_the_source_until_a_new_snapshot(path, start_gateway, steps, cause):
    database = open_database(path)
    gateway = start_gateway(config(path))
    database.put(b"a", b"1")
    database.put(b"a", b"2")
    gateway.read(TOPIC, 2)
    gateway.stop()
    for step in steps:
        database = step(database, path) or database

    error = await_failure(gateway.start())

    assert cause in error["cause"]
    database.flush()
    run_printed(gateway, error["remedy"], "source resnapshot")
    wait_until(lambda: gateway.status()["state"] == "streaming", "the new snapshot")
    database.put(b"later", b"1")
    await_fold(gateway, dict(database.items()))


@pytest.mark.parametrize("writes_after", [0, 1, 5])
def test_a_restored_folder_stops_the_running_source_however_much_is_written_next(path, start_gateway, writes_after):
    with Writer(path) as writer:
        gateway = start_gateway(config(path))
        writer.run("put a 1")
        shutil.copytree(path, path.with_name("backup"))
        writer.run("put undone 1")
        gateway.read(TOPIC, 2)
    with Writer(path.with_name("backup")) as writer:
        writer.run(*(f"put new{number} 1" for number in range(writes_after)))
    path.rename(path.with_name("old"))
    path.with_name("backup").rename(path)

    assert "the database was restored" in await_failure(gateway)["cause"]
    assert len(gateway.read(TOPIC)) == 2


def test_the_source_changes_no_file_and_serves_views_routes_and_a_given_start(path, start_gateway):
    with Writer(path) as writer:
        writer.run("put user:1 a", "put job:1 b", "flush", "put user:2 c", "delete user:1", "delete job:1")

    def files():
        return {file: file.is_file() and hashlib.sha256(file.read_bytes()).digest() for file in path.rglob("*")}

    before, rename = files(), {"rename": {"from": TOPIC, "to": "kv"}}
    views = {"users": {"from": "kv", "where": "key >= 'user:'"}}
    gateway = start_gateway(config(path, start="2", routes=[rename]) | {"views": views})

    assert [record.raw_key for record in gateway.read("kv", 4)] == [b"job:1", b"user:2", b"user:1", b"job:1"]
    assert pairs(gateway.read("users", 2)) == [(b"user:2", b"c"), (b"user:1", None)]
    assert files() == before


def test_check_names_a_folder_without_a_database_and_one_that_is_off_limits(path, make_gateway):
    path.mkdir()
    result = logweir("check", f"rocksdb://{path}", check=False)
    assert result.returncode == 1 and "holds no RocksDB database" in result.stdout + result.stderr

    with Writer(path, ""):
        assert "WAL_ttl_seconds" in logweir("check", f"rocksdb://{path}").stdout
        result = logweir("check", f"rocksdb://{path}", check=False, env={"LOGWEIR_FILE_ROOTS": "/var/log"})
    assert result.returncode == 1 and "outside LOGWEIR_FILE_ROOTS" in result.stdout + result.stderr
    assert "columns" in make_gateway(config(path, columns={"exclude": [".*"]})).refusal()
