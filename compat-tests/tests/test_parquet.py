"""The Parquet files, as consumers and analysts see them. The queries are those of docs/guides/querying-history.md."""

import contextlib
import datetime
import re
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import config_for
from harness.tiers import QUICK, wait_for_parquet
from harness.tools import CHECKOUT

DOCS = (CHECKOUT / "docs" / "guides" / "querying-history.md").read_text(encoding="utf-8")
DOCUMENTED_FOLDER = "logweir-data/topics/shop.app.orders"
DOCUMENTED_TIME = "2026-03-01 12:00:00+00"
WIDE = "-" + "9" * 35 + "." + "9" * 30

# The column's type and a value; the type in pyarrow and in DuckDB; the value that pyarrow gives.
TYPES = [
    ("TINYINT", "-128", pa.int8(), "TINYINT", -128),
    ("SMALLINT UNSIGNED", "65535", pa.uint16(), "USMALLINT", 65535),
    ("INT UNSIGNED", "4294967295", pa.uint32(), "UINTEGER", 4294967295),
    ("BIGINT", "-9223372036854775808", pa.int64(), "BIGINT", -(2**63)),
    ("BIGINT UNSIGNED", "18446744073709551615", pa.uint64(), "UBIGINT", 2**64 - 1),
    ("FLOAT", "0.5", pa.float32(), "FLOAT", 0.5),
    ("DOUBLE", "1e-300", pa.float64(), "DOUBLE", 1e-300),
    ("DECIMAL(10, 2)", "-12.30", pa.decimal128(10, 2), "DECIMAL(10,2)", Decimal("-12.30")),
    ("DECIMAL(38, 0)", "9" * 38, pa.decimal128(38, 0), "DECIMAL(38,0)", Decimal("9" * 38)),
    ("DECIMAL(65, 30)", WIDE, pa.decimal256(65, 30), "DOUBLE", Decimal(WIDE)),
    ("VARCHAR(10) CHARACTER SET latin1", "'café'", pa.string(), "VARCHAR", "café"),
    ("ENUM('a', 'b')", "'b'", pa.string(), "VARCHAR", "b"),
    ("SET('a', 'b')", "'a,b'", pa.string(), "VARCHAR", "a,b"),
    ("JSON", "'[1]'", pa.string(), "VARCHAR", "[1]"),
    ("VARBINARY(10)", "x'00ff'", pa.binary(), "BLOB", b"\0\xff"),
    ("BIT(12)", "4095", pa.uint64(), "UBIGINT", 4095),
    ("YEAR", "2155", pa.int16(), "SMALLINT", 2155),
    ("DATE", "'1000-01-01'", pa.date32(), "DATE", datetime.date(1000, 1, 1)),
    ("DATE", "'0000-00-00'", pa.date32(), "DATE", None),
    ("TIME(6)", "'-100:00:00'", pa.duration("us"), "BIGINT", datetime.timedelta(hours=-100)),
    ("DATETIME(6)", "'9999-12-31 23:59:59.999999'", pa.timestamp("us"), "TIMESTAMP", datetime.datetime.max),
    (
        "TIMESTAMP(3)",
        "'2020-01-02 03:04:05'",
        pa.timestamp("us", "UTC"),
        "TIMESTAMP WITH TIME ZONE",
        datetime.datetime(2020, 1, 2, 3, 4, 5, tzinfo=datetime.UTC),
    ),
]


def documented(language, folder):
    blocks = re.findall(rf"```{language}\n(.*?)```", DOCS, re.DOTALL)
    return [block.replace(DOCUMENTED_FOLDER, str(folder)) for block in blocks]


@pytest.fixture
def open_in_duckdb(cleanup):
    def open_(folder):
        # Nothing is downloaded: what these queries need is built in.
        connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        cleanup.enter_context(contextlib.closing(connection))
        connection.execute(documented("sql", folder)[0])
        return connection

    return open_


def open_in_pyarrow(folder):
    names = {}
    exec(documented("python", folder)[0], names)
    return names["changes"]


def fill_with_every_type(db):
    columns = ", ".join(f"c{at} {declared} NULL" for at, (declared, *_) in enumerate(TYPES))
    db.execute(f"SET sql_mode = ''; CREATE TABLE t (id INT PRIMARY KEY, {columns}, shape GEOMETRY)")
    db.execute(f"INSERT INTO t VALUES (1, {', '.join(value for _, value, *_ in TYPES)}, POINT(1, 2))")


@pytest.mark.parametrize("format_", ["json", "connect-json"])
def test_a_record_has_the_same_bytes_from_the_tail_a_segment_and_parquet(db, bucket, start_gateway, format_):
    fill_with_every_type(db)
    gateway = start_gateway(db, bucket, format=format_, partitions=2)
    db.execute("INSERT INTO t (id) VALUES (2); UPDATE t SET id = 3 WHERE id = 1; ALTER TABLE t ADD note TEXT")
    db.execute("UPDATE t SET note = 'n'; DELETE FROM t WHERE id = 3")

    def replay():
        return sorted(gateway.read(db.topic("t"), 9), key=lambda record: (record.partition, record.offset))

    from_tail = replay()
    gateway.restart()
    assert replay() == from_tail
    assert not bucket.objects("topics/")

    gateway.config["storage"] |= QUICK
    wait_for_parquet(gateway.restart(), 9)
    assert replay() == from_tail


def test_duckdb_and_pyarrow_read_true_types_and_exact_values(db, start_gateway, open_in_duckdb):
    fill_with_every_type(db)
    gateway = start_gateway(db, storage=QUICK)
    wait_for_parquet(gateway, 1)
    folder = gateway.storage / "topics" / db.topic("t")
    assert pq.ParquetFile(next(folder.rglob("*.parquet"))).metadata.row_group(0).column(0).compression == "ZSTD"

    after = open_in_pyarrow(folder)["after"].combine_chunks()
    connection = open_in_duckdb(folder)
    for at, (declared, _, arrow_type, duckdb_type, value) in enumerate(TYPES):
        assert (after.field(f"c{at}").type, after.field(f"c{at}")[0].as_py()) == (arrow_type, value), declared
        result = connection.sql(f"SELECT after.c{at} FROM changes")
        assert str(result.types[0]) == duckdb_type, declared
        seen = pa.table(result).column(0)[0].as_py()
        if arrow_type == pa.decimal256(65, 30):
            assert seen == pytest.approx(float(value))
        elif arrow_type == pa.duration("us"):
            assert datetime.timedelta(microseconds=seen) == value
        else:
            assert seen == value, declared


def test_the_documented_queries_work_across_schema_changes(db, bucket, start_gateway, open_in_duckdb):
    db.execute("CREATE TABLE orders (id INT PRIMARY KEY, total SMALLINT, legacy TEXT)")
    db.execute("INSERT INTO orders VALUES (41, 1, 'a'), (42, 2, 'b')")
    gateway = start_gateway(db, bucket, storage=QUICK, partitions=3)
    states = []
    for statement in [
        "UPDATE orders SET total = 3 WHERE id = 42",
        "ALTER TABLE orders ADD note VARCHAR(10) AFTER id; INSERT INTO orders VALUES (43, 'new', 4, NULL)",
        "ALTER TABLE orders MODIFY total BIGINT, DROP legacy; UPDATE orders SET total = 1e10 WHERE id = 42",
        "UPDATE orders SET id = 44 WHERE id = 42",
        "DELETE FROM orders WHERE id = 41",
    ]:
        db.execute(statement)
        totals = {row["id"]: row["total"] for row in db.query("SELECT * FROM orders")}
        states.append((f"{db.scalar('SELECT UTC_TIMESTAMP(6)')}+00", totals))
    wait_for_parquet(gateway, 10)
    gateway.stop()
    folder = bucket.download("topics/") / "topics" / db.topic("orders")

    connection = open_in_duckdb(folder)
    _, history, as_of = documented("sql", folder)
    rows = pa.table(connection.sql(history)).to_pylist()
    assert [row["op"] for row in rows] == ["r", "u", "u", "d"]
    assert [row["after"]["total"] for row in rows[:3]] == [2, 3, 10**10]
    for time, totals in states:
        rows = pa.table(connection.sql(as_of.replace(DOCUMENTED_TIME, time))).to_pylist()
        assert {row["id"]: row["total"] for row in rows} == totals, time

    changes = open_in_pyarrow(folder)
    assert changes.num_rows == 10
    after = changes.schema.field("after").type
    assert {field.name for field in after} == {"id", "total", "legacy", "note"}
    assert after.field("total").type == pa.int64()


def test_a_large_row_gets_a_file_of_its_own_that_views_and_other_readers_can_read(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, body LONGTEXT)")
    views = {"second": {"from": db.topic("t"), "where": "id = 2"}}
    gateway = start_gateway(config_for(db, QUICK) | {"views": views})
    db.execute("INSERT INTO t VALUES (1, 'a'), (2, REPEAT('b', 9 << 20)), (3, 'c')")
    wait_for_parquet(gateway, 3)
    files = sorted(gateway.storage.glob(f"topics/{db.topic('t')}/*/*.parquet"))
    rows = [pq.read_table(file)["after"].to_pylist() for file in files]
    assert [[(row["id"], len(row["body"])) for row in each] for each in rows] == [[(1, 1)], [(2, 9 << 20)], [(3, 1)]]

    gateway.restart().wait_for_state()
    assert [len(record.after["body"]) for record in gateway.read("second", 1)] == [9 << 20]
    assert sorted(gateway.storage.glob(f"topics/{db.topic('t')}/*/*.parquet")) == files
