"""Snapshot row = log row = SELECT, for seeded tables of every type."""

import json
from random import Random

import pytest

from random_values import kinds, literals, seeds
from random_values.table import LENIENT, Table

SETTINGS = {
    "mysql-minimal": {"default_time_zone": "+05:45"},
    "mysql-full-compressed": {
        "default_time_zone": "-09:30",
        "binlog_row_metadata": "FULL",
        "binlog_transaction_compression": "ON",
        "sql_mode": "ANSI,PAD_CHAR_TO_FULL_LENGTH,TRADITIONAL",
    },
    "mariadb-no-metadata": {"default_time_zone": "+05:45", "column_compression_threshold": 4},
    "mariadb-minimal-old-times": {
        "default_time_zone": "+13:00",
        "binlog_row_metadata": "MINIMAL",
        "mysql56_temporal_format": "OFF",
    },
    "mariadb-full-compressed": {
        "default_time_zone": "-09:30",
        "binlog_row_metadata": "FULL",
        "log_bin_compress": "ON",
        "log_bin_compress_min_len": 10,
        "column_compression_zlib_wrap": "ON",
        "sql_mode": "ANSI,PAD_CHAR_TO_FULL_LENGTH,TRADITIONAL",
    },
}


def random_tables(db, prefix):
    """Each seed deals every type out among three tables."""
    for seed in seeds(1):
        rng = Random(f"{prefix} {seed} {db.server.settings}")
        dealt = kinds.every_kind(rng, db)
        rng.shuffle(dealt)
        for hand in range(3):
            table = Table(db, f"{prefix}_{seed}_{hand}", rng, dealt[hand::3])
            table.create(["", "ENGINE = MyISAM", partitioning(table)][hand])
            yield table


def partitioning(table):
    """Row events of a partitioned table have a longer header. Geometry rules partitions out."""
    has_geometry = any(column.kind.declaration in ["GEOMETRY", *literals.SHAPES] for column in table.columns)
    return "" if has_geometry else "PARTITION BY HASH (id) PARTITIONS 1"


@pytest.mark.parametrize("setup", SETTINGS)
def test_every_type_is_the_same_from_snapshot_log_and_select(setup, start_server, create_database, start_gateway):
    db = create_database(start_server(setup.split("-")[0], SETTINGS[setup]))
    db.execute(LENIENT)
    tables = list(random_tables(db, "early"))
    for table in tables:
        table.insert(range(20), op="r")
    gateway = start_gateway(db)
    tables += random_tables(db, "late")
    for table in tables:
        table.insert(range(20, 40))
        for first in (0, 19, 30):
            table.update(range(first, first + 3))
        table.delete(range(40))

    gateway.catch_up(db.server)
    for table in tables:
        table.check(table.events(gateway))


def test_partial_json_updates_give_the_whole_document(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, a JSON, n INT NOT NULL DEFAULT 0, b JSON, c JSON)")
    gateway = start_gateway(db)
    db.execute("SET binlog_row_value_options = 'PARTIAL_JSON'")
    log = db.query("SHOW BINARY LOGS")[-1]
    expected = []
    for seed in seeds(30):
        rng = Random(seed)
        # The server logs edits only where they are shorter than the document.
        a, b = (f"JSON_ARRAY({literals.json_value(rng)}, {literals.json_value(rng)}, REPEAT('p', 900))" for _ in "ab")
        db.execute(f"INSERT INTO t (id, a, b) VALUES ({seed}, {a}, JSON_OBJECT('k', {b}))")
        expected += db.query(f"SELECT * FROM t WHERE id = {seed}")
        for _ in range(8):
            edits = [f"{name} = {random_edit(rng, name, expected[-1][name])}" for name in rng.choice(["a", "b", "ab"])]
            db.execute(f"UPDATE t SET n = n + 1, {', '.join(edits)} WHERE id = {seed}")
            expected += db.query(f"SELECT * FROM t WHERE id = {seed}")

    events = db.query("SHOW BINLOG EVENTS IN %s FROM %s", log["Log_name"], log["File_size"])
    assert sum(event["Event_type"] == "Update_rows_partial" for event in events) > len(expected) / 3
    for record, row in zip(gateway.read(db.topic("t"), len(expected)), expected, strict=True):
        assert record.after == row


def random_edit(rng, column, text):
    expression, document = column, json.loads(text)
    for _ in range(rng.randint(1, 3)):
        function = rng.choice(["JSON_SET", "JSON_SET", "JSON_REPLACE", "JSON_REMOVE"])
        value = "" if function == "JSON_REMOVE" else f", {literals.json_value(rng, 1)}"
        expression = f"{function}({expression}, {literals.json_path(rng, document)}{value})"
    return expression


def test_chunks_leave_the_order_of_text_to_its_collation(any_db, start_gateway):
    keys = ["a", "B", "c", "D", "é", "F", "ch", "ß", "z\t", "z ", "Ω", ""]
    collations = ["utf8mb4_general_ci", "utf8mb4_bin", "utf8mb4_czech_ci", "latin1_german2_ci", "utf16_unicode_ci"]
    for name in collations:
        any_db.execute(f"CREATE TABLE {name} (k VARCHAR(4) COLLATE {name} PRIMARY KEY)")
        any_db.execute(f"INSERT IGNORE INTO {name} VALUES {', '.join(['(%s)'] * len(keys))}", *keys)

    gateway = start_gateway(any_db, snapshots={"chunk_rows": 2})
    for name in collations:
        rows = any_db.query(f"SELECT k FROM {name} ORDER BY k")
        assert [record.after for record in gateway.read(any_db.topic(name), len(rows))] == rows, name


def keyed_tables(db):
    for seed in seeds(1):
        rng = Random(seed)
        keyable = [kind for kind in kinds.every_kind(rng, db) if kind.is_keyable and "CHAR(0)" not in kind.declaration]
        few_values = [kinds.choice("ENUM", 2), kinds.choice("SET", 2), kinds.bit(1), kinds.text("CHAR(1)", 1, "latin1")]
        keys = [[kind] for kind in [*keyable, kinds.choice("SET", 64)]]
        keys += [[*rng.sample(few_values, rng.randint(1, 2)), rng.choice(keyable)] for _ in range(8)]
        for number, key in enumerate(keys):
            yield Table(db, f"t{seed}_{number}", rng, key, [rng.choice(["ASC", "ASC", "DESC"]) for _ in key])


def test_a_chunk_does_not_read_the_rows_of_other_chunks(flavor, start_server, create_database, start_gateway):
    db, count = create_database(start_server(flavor)), 2000
    keys = ["e, id", "e DESC, id", "s, e, id DESC", "n, id DESC", "n DESC, s DESC, id"]
    for number, key in enumerate(keys):
        db.execute(f"CREATE TABLE t{number} (e ENUM('z', 'a'), s SET('x'), n INT, id INT, PRIMARY KEY ({key}))")
        db.insert(f"t{number}", [("za"[n % 2], "x" * (n % 3 > 0), n % 2, n) for n in range(count)])

    def rows_read():
        counters = db.query("SHOW GLOBAL STATUS WHERE Variable_name IN ('Handler_read_next', 'Handler_read_prev')")
        return sum(int(counter["Value"]) for counter in counters)

    read_before = rows_read()
    gateway = start_gateway(db, snapshots={"chunk_rows": 50})
    for number, key in enumerate(keys):
        rows = [record.after for record in gateway.read(db.topic(f"t{number}"), count)]
        assert [row["id"] for row in rows] == [
            row["id"] for row in db.query(f"SELECT id FROM t{number} ORDER BY {key}")
        ]
    # Once by the gateway, and once by this test.
    assert rows_read() - read_before < 2.5 * count * len(keys)


def test_chunks_of_two_rows_read_each_row_once_whatever_the_key(any_db, start_gateway):
    any_db.execute(LENIENT)
    tables = list(keyed_tables(any_db))
    for table in tables:
        table.create()
        table.insert(range(12), op="r")

    gateway = start_gateway(any_db, snapshots={"chunk_rows": 2, "hold": "0s"})
    for table in tables:
        table.check(sorted(table.events(gateway), key=lambda event: event[2]["id"]))
