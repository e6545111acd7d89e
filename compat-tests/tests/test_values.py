"""Values and row images that other tools have got wrong, each with the right answer spelt out."""

import base64
import hashlib

import pytest

from harness import by_key, fold
from random_values.table import LENIENT

# A table's columns, an inserted row, and the values of its event.
ROWS = {
    "signs_after_year": (
        "y YEAR, s INT, u INT UNSIGNED, b BIGINT UNSIGNED",
        "2020, -5, 4000000000, 18446744073709551615",
        [2020, -5, 4000000000, 18446744073709551615],
    ),
    "zero_dates": (
        "a DATETIME(6) NULL, b DATETIME(6) NOT NULL, c DATE, d DATE, t TIMESTAMP NULL, y YEAR, z INT",
        "'0000-00-00', '0000-00-00', '2021-00-09', '2021-02-30', 0, 0, 7",
        [None, 0, None, None, None, 0, 7],
    ),
    "negative_times": ("a TIME(2), b TIME(2)", "'-00:00:00.25', '-838:59:59'", [-250000, -3020399000000]),
    "early_dates": (
        "a DATETIME(6), b DATETIME(6)",
        "'1969-12-31 23:59:59.25', '0050-06-01 00:00:00'",
        [-750000, -60576249600000000],
    ),
    "instants": ("a TIMESTAMP(3) NULL", "FROM_UNIXTIME(2147483647.12)", ["2038-01-19T03:14:07.120Z"]),
    "charsets": (
        "a VARCHAR(4) CHARSET latin1, g VARCHAR(4) CHARSET gbk, w CHAR(4) CHARSET ucs2, e ENUM('é','x') CHARSET latin1",
        "X'8081', X'D6D0', 'ß', 'é'",
        ["€\x81", "中", "ß", "é"],
    ),
    "padding": (
        "b BINARY(4), v VARBINARY(4), c CHAR(4), w VARCHAR(4)",
        "X'AB', X'AB', 'a  ', 'a  '",
        ["qwAAAA==", "qw==", "a", "a  "],
    ),
    "exact_float": ("a FLOAT, b FLOAT", "1.2345678, 16777216", [1.2345678, 16777216]),
    "null_with_default": ("qty INT NULL DEFAULT 9", "NULL", [None]),
    "many_columns": (
        ", ".join(f"c{n} SMALLINT" for n in range(1000)),
        ", ".join(str(n % 7 or "NULL") for n in range(1000)),
        [n % 7 or None for n in range(1000)],
    ),
    "empty_choices": ("e ENUM('a'), s SET('a'), t SET('', 'b', 'c')", "'other', '', 7", ["", "", "b,c"]),
}
MYSQL_ROWS = {
    "typed_json": (
        "j JSON",
        "JSON_OBJECT('d', CAST(2.50 AS DECIMAL(4,2)), 'f', 3e0, 'u', 18446744073709551615, 'day', DATE'2020-02-03')",
        ['{"d": 2.50, "f": 3.0, "u": 18446744073709551615, "day": "2020-02-03"}'],
    ),
    "deep_json": ("j JSON", "CONCAT(REPEAT('[', 100), REPEAT(']', 100))", ["[" * 100 + "]" * 100]),
    "functional_indexes": ("j JSON, KEY ((id * 2)), KEY ((CAST(j->'$' AS UNSIGNED ARRAY)))", "'[1,2]'", ["[1, 2]"]),
}
MARIADB_ROWS = {
    "two_digit_years": ("a YEAR(2), b YEAR(2), c YEAR(2)", "1901, 2155, '0000'", [1901, 2155, 0]),
    "addresses": (
        "u UUID, a INET4, b INET6",
        "'00112233-4455-1677-8899-aabbccdd0000', '10.0.0.0', '::ffff:1.2.3.4'",
        ["00112233-4455-1677-8899-aabbccdd0000", "10.0.0.0", "::ffff:1.2.3.4"],
    ),
}


def test_awkward_values_are_right_from_snapshot_and_log(any_db, start_gateway):
    cases = ROWS | (MARIADB_ROWS if any_db.server.is_mariadb else MYSQL_ROWS)
    any_db.execute(f"{LENIENT}, time_zone = '-03:30'")
    for name, (columns, row, _) in cases.items():
        any_db.execute(f"CREATE TABLE {name} (id INT PRIMARY KEY, {columns}); INSERT INTO {name} VALUES (1, {row})")
    gateway = start_gateway(any_db)
    for name, (_, row, _) in cases.items():
        any_db.execute(f"INSERT INTO {name} VALUES (2, {row})")

    for name, (_, _, values) in cases.items():
        events = [(record.op, *record.after.values()) for record in gateway.read(any_db.topic(name), 2)]
        assert events == [("r", 1, *values), ("c", 2, *values)], name


def test_a_padded_binary_key_keeps_its_bytes_and_partition(any_db, start_gateway):
    any_db.execute("CREATE TABLE t (k BINARY(4) PRIMARY KEY, v INT); INSERT INTO t VALUES (X'AB000000', 1)")
    gateway = start_gateway(any_db, partitions=16)
    any_db.execute("UPDATE t SET v = 2")

    read, update = gateway.read(any_db.topic("t"), 2)
    assert read.key == {"k": "qwAAAA=="}
    assert (update.op, update.raw_key, update.partition) == ("u", read.raw_key, read.partition)


@pytest.mark.parametrize(
    ("image", "write", "column"),
    [("MINIMAL", "INSERT INTO t (id, body) VALUES (2, 'b')", "n"), ("NOBLOB", "UPDATE t SET n = 2", "body")],
)
def test_a_partial_row_image_stops_the_source_and_gives_no_event(any_db, start_gateway, image, write, column):
    any_db.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT, body TEXT); INSERT INTO t VALUES (1, 1, 'keep')")
    gateway = start_gateway(any_db)
    any_db.execute(f"SET binlog_row_image = {image}; {write}")

    cause = gateway.wait_for_state("failed")["error"]["cause"]
    assert "binlog_row_image" in cause
    assert f"`{column}`" in cause
    assert [record.op for record in gateway.read(any_db.topic("t"), 1)] == ["r"]


@pytest.mark.parametrize("when", ["before the snapshot", "while streaming"])
def test_hash_columns_and_history_rows_stay_out_of_events(maria_db, start_gateway, when):
    period = "s TIMESTAMP(6) AS ROW START, e TIMESTAMP(6) AS ROW END, PERIOD FOR SYSTEM_TIME (s, e)"
    tables = {
        "hashed": "(id INT PRIMARY KEY, body TEXT, UNIQUE (body))",
        "versioned": "(id INT PRIMARY KEY, body TEXT) WITH SYSTEM VERSIONING",
        "both_kinds": "(id INT PRIMARY KEY, body TEXT, UNIQUE (body)) WITH SYSTEM VERSIONING",
        "named_period": f"(id INT PRIMARY KEY, body TEXT, {period}) WITH SYSTEM VERSIONING",
    }
    gateway = start_gateway(maria_db) if when == "while streaming" else None
    for name, definition in tables.items():
        maria_db.execute(f"CREATE TABLE {name} {definition}; INSERT INTO {name} (id, body) VALUES (1, 'a')")
    first_op, gateway = ("c", gateway) if gateway else ("r", start_gateway(maria_db))
    for name, definition in tables.items():
        maria_db.execute(f"UPDATE {name} SET body = 'b'; DELETE FROM {name}")
        if "VERSIONING" in definition:
            maria_db.execute(f"DELETE HISTORY FROM {name}")
    gateway.catch_up(maria_db.server)

    a, b = ({"id": 1, "body": body} for body in "ab")
    for name in tables:
        records = gateway.read(maria_db.topic(name))
        events = [(record.op, record.before, record.after) for record in records]
        assert events == [(first_op, None, a), ("u", a, b), ("d", b, None), (None, None, None)], name
        assert [record.key for record in records] == [{"id": 1}] * 4, name


def test_generated_columns_have_their_values_in_every_image(any_db, start_gateway):
    generated = "twice INT AS (n * 2) VIRTUAL, word TEXT AS (CONCAT('w', n)) VIRTUAL, next INT AS (n + 1) STORED"
    any_db.execute(f"CREATE TABLE t (id INT PRIMARY KEY, n INT, {generated}, other INT)")
    any_db.execute("INSERT INTO t (id, n, other) VALUES (1, 1, 0)")
    gateway = start_gateway(any_db)
    any_db.execute("INSERT INTO t (id, n, other) VALUES (2, 5, 0); UPDATE t SET n = 3 WHERE id = 1")
    any_db.execute("UPDATE t SET other = 1; DELETE FROM t")

    records = gateway.read(any_db.topic("t"), 9)
    images = [image for record in records for image in (record.before, record.after) if image]
    assert [image["n"] for image in images] == [1, 5, 1, 3, 3, 3, 5, 5, 3, 5]
    for image in images:
        assert (image["twice"], image["word"], image["next"]) == (image["n"] * 2, f"w{image['n']}", image["n"] + 1)


def test_every_way_of_writing_a_versioned_table_folds_to_its_current_rows(maria_db, start_gateway):
    columns = "id INT PRIMARY KEY, n INT, plain INT WITHOUT SYSTEM VERSIONING"
    maria_db.execute(f"CREATE TABLE t ({columns}) WITH SYSTEM VERSIONING PARTITION BY SYSTEM_TIME")
    maria_db.execute("INSERT INTO t VALUES (1, 0, 0), (2, 0, 0), (3, 0, 0), (4, 0, 0); UPDATE t SET n = 1")
    gateway = start_gateway(maria_db)
    for write in [
        "REPLACE INTO t VALUES (1, 2, 0)",
        "INSERT INTO t VALUES (2, 0, 0), (5, 0, 0) ON DUPLICATE KEY UPDATE n = 3",
        "UPDATE t SET id = 6 WHERE id = 3",
        "UPDATE t SET plain = 1",
        "BEGIN; DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (4, 9, 9); DELETE FROM t WHERE id = 5; COMMIT",
        "SET timestamp = UNIX_TIMESTAMP() + 9; INSERT INTO t VALUES (7, 0, 0); DELETE FROM t WHERE id = 7",
    ]:
        maria_db.execute(write)
        gateway.catch_up(maria_db.server)
        assert fold(gateway.read(maria_db.topic("t"))) == by_key(maria_db.query("SELECT * FROM t")), write


def test_a_label_that_the_catalog_cannot_print_is_exact(any_db, start_gateway):
    any_db.execute("CREATE TABLE t (id INT PRIMARY KEY, e ENUM('a', '😀'), s SET('a', 'b😀'))")
    any_db.execute("INSERT INTO t VALUES (1, 2, 3)")
    gateway = start_gateway(any_db)
    any_db.execute("INSERT INTO t VALUES (2, 2, 3)")

    rows = [record.after for record in gateway.read(any_db.topic("t"), 2)]
    assert rows == [{"id": n, "e": "😀", "s": "a,b😀"} for n in (1, 2)]


def test_a_row_larger_than_a_packet_arrives_whole(any_db, start_gateway):
    size = 17 * 2**20
    any_db.execute("CREATE TABLE t (id INT PRIMARY KEY, data LONGBLOB, tail INT)")
    any_db.execute(f"INSERT INTO t VALUES (1, REPEAT(X'00FF', {size // 2}), 1)")
    gateway = start_gateway(any_db)
    any_db.execute("INSERT INTO t SELECT 2, data, 2 FROM t")

    rows = [record.after for record in gateway.read(any_db.topic("t"), 2)]
    digest = hashlib.sha256(b"\x00\xff" * (size // 2)).digest()
    assert [(hashlib.sha256(base64.b64decode(row["data"])).digest(), row["tail"]) for row in rows] == [
        (digest, 1),
        (digest, 2),
    ]
