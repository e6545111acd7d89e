"""PostgreSQL's values in the default format, with the server itself as the oracle."""

import json
import os
import random

import duckdb
import pytest

from debezium.connector import imported
from harness import wait_until
from harness.tiers import QUICK, wait_for_parquet

PLACEHOLDER = "__debezium_unavailable_value"
ROWS = 60
SEEDS = range(int(os.environ.get("LOGWEIR_SEEDS", "1")))

_TEXT = "(SELECT coalesce(string_agg(substr('aZ ,\"\\{}''é😀=>' || chr(10), 1 + (random() * 13)::int, 1), ''), '')"
_TEXT += " FROM generate_series(1, (random() * 9)::int + 0 * id))"
_MICROS = "(extract(epoch FROM {0}) * 1000000)::numeric(30)"
_INSTANT = "timestamp '0001-01-01' + ((random() - 0.3) * 5e6)::int * interval '1 day' + random() * interval '1 day'"
_SPAN = "make_interval(0, (random() * 99 - 50)::int, 0, (random() * 99 - 50)::int, 0, 0, random() * 1e6 - 5e5)"
_SPAN_MICROS = "(extract(year FROM {0}) * 12 + extract(month FROM {0})) * 2629800000000"
_SPAN_MICROS += f" + {_MICROS.format('{0} - date_trunc(' + repr('month') + ', {0})')}"

# A type; a random value; then SQL that gives what an event must hold, and DuckDB's that gives it from Parquet.
KINDS = {
    "bool": ("random() < 0.5", "{0}", "{0}"),
    "int2": ("(random() - 0.5) * 65000", "{0}", "{0}"),
    "int8": ("(random() - 0.5) * 1.8e19", "{0}", "{0}"),
    "float8": ("(random() - 0.5) * 10 ^ (random() * 60 - 30)", "{0}::text::json", "{0}"),
    "numeric(30,12)": ("(random() - 0.5) * 10 ^ (random() * 18)", "{0}::text", "{0}::text"),
    "numeric": ("(random() - 0.5)::numeric * 7::numeric ^ (random() * 200)::int", "{0}::text", "{0}"),
    "money": ("((random() - 0.5) * 1e12)::numeric", "{0}::numeric::text", "{0}::text"),
    "text": (_TEXT, "{0}", "{0}"),
    "bytea": (
        "decode(substr(md5(random()::text), 1, 2 * (random() * 16)::int), 'hex')",
        "encode({0}, 'base64')",
        "base64({0})",
    ),
    "uuid": ("md5(random()::text)", "{0}", "{0}"),
    "jsonb": (f"jsonb_build_object({_TEXT}, random())", "{0}::text", "{0}"),
    "date": (_INSTANT, "{0} - date '1970-01-01'", "{0} - date '1970-01-01'"),
    "time": ("random() * interval '1 day'", _MICROS, "epoch_us({0})"),
    "timestamp": (_INSTANT, _MICROS, "epoch_us({0})"),
    "interval": (_SPAN, f"({_SPAN_MICROS})::int8", None),
    "hstore": (
        f"hstore(ARRAY[{_TEXT}], ARRAY[nullif({_TEXT}, '')])",
        "replace(hstore_to_json({0})::text, '\": ', '\":')",
        "{0}",
    ),
    "int4multirange": ("int4multirange(int4range(0, (random() * 9)::int))", "{0}::text", "{0}"),
}


def columns():
    """Each kind, and an array of it: the name, the type, the value, and both oracles."""
    for number, (kind, (value, event, parquet)) in enumerate(KINDS.items()):
        one, many = f"c{number}", f"a{number}"
        nullable = f"CASE WHEN random() < 0.9 THEN ({value})::{kind} END"
        yield one, kind, nullable, event.format(one), parquet and parquet.format(f"after.{one}")
        items = f"ARRAY(SELECT {event.format('item')} FROM unnest({many}) item)"
        lists = parquet and f"[{parquet.format('item')} FOR item IN after.{many}]"
        yield many, f"{kind}[]", f"(ARRAY[{nullable}, {nullable}])[1:(random() * 2.4)::int]", items, lists


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_row_is_the_same_from_the_snapshot_the_log_parquet_and_select(seed, pg_db, start_gateway):
    names, kinds, values, events, parquets = zip(*columns(), strict=True)
    definitions = ", ".join(f"{name} {kind}" for name, kind in zip(names, kinds, strict=True))
    pg_db.execute(f"CREATE EXTENSION hstore; CREATE TABLE t (id int PRIMARY KEY, {definitions})")
    pg_db.execute("SELECT setseed(%s)", random.Random(seed).random())
    pg_db.execute(f"INSERT INTO t SELECT id, {', '.join(values)} FROM generate_series(1, {ROWS}) id")
    for setting in (
        "DateStyle = German",
        "IntervalStyle = iso_8601",
        "bytea_output = escape",
        "extra_float_digits = -5",
    ):
        pg_db.execute(f"ALTER DATABASE {pg_db.name} SET {setting}")
    selected = ", ".join(f"{event} AS {name}" for name, event in zip(names, events, strict=True))
    expected = pg_db.scalar(f"SELECT json_agg(r) FROM (SELECT id, {selected} FROM t ORDER BY id) r")

    gateway = start_gateway(pg_db, storage=QUICK)
    pg_db.execute("UPDATE t SET id = id")
    served = gateway.read(pg_db.topic("t"), count=2 * ROWS)
    for path in (served[:ROWS], served[ROWS:]):
        assert sorted((record.after for record in path), key=lambda row: row["id"]) == expected

    wait_until(lambda: gateway.status()["journal"]["commit_age_seconds"] == 0, "the last commit")
    wait_for_parquet(gateway)
    assert [record.raw_value for record in gateway.restart().read(pg_db.topic("t"), 2 * ROWS)] == [
        r.raw_value for r in served
    ]
    stored = {name: sql for name, sql in zip(names, parquets, strict=True) if sql}
    files = gateway.storage / "topics" / pg_db.topic("t") / "*" / "*.parquet"
    rows = duckdb.sql(f"SELECT DISTINCT after.id, {', '.join(stored.values())} FROM '{files}' ORDER BY 1").fetchall()
    assert rows == [(row["id"], *(row[name] for name in stored)) for row in expected]


def test_without_exact_tables_a_large_value_is_a_placeholder_until_the_identity_is_full(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, doc text, cut text)")
    pg_db.execute("ALTER TABLE t ALTER doc SET STORAGE EXTERNAL, ALTER cut SET STORAGE EXTERNAL")
    gateway = start_gateway(
        pg_db, exact_tables=False, columns={"truncate": [{"columns": ["public.t.cut"], "length": 2}]}
    )
    pg_db.execute("INSERT INTO t VALUES (1, 0, repeat('d', 30000), repeat('c', 30000)); UPDATE t SET n = 1")
    pg_db.execute("ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET n = 2")

    _, first, second = gateway.read(pg_db.topic("t"), count=3)
    assert (first.before, first.after) == (None, {"id": 1, "n": 1, "doc": PLACEHOLDER, "cut": PLACEHOLDER})
    assert (second.key, second.after) == ({"id": 1}, {"id": 1, "n": 2, "doc": "d" * 30000, "cut": "cc"})


def test_a_delete_has_null_for_what_the_log_lacks_and_a_schema_that_allows_it(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, at timestamp NOT NULL, n int NOT NULL DEFAULT 7)")
    gateway = start_gateway(pg_db, format="connect-json")
    pg_db.execute("INSERT INTO t VALUES (1, now()); DELETE FROM t")

    delete = json.loads(gateway.read(pg_db.topic("t"), count=3)[1].raw_value)
    assert delete["payload"]["before"] == {"id": 1, "at": None, "n": None}
    assert [column["optional"] for column in delete["schema"]["fields"][0]["fields"]] == [False, True, True]


def test_infinite_and_ancient_times_and_wide_json_numbers_are_exact(pg_db, start_gateway):
    wide = '{"n": 123456789012345678901234567}'
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, ts timestamp, j jsonb)")
    gateway = start_gateway(pg_db, storage=QUICK)
    pg_db.insert("t", [(1, "infinity", wide), (2, "0001-01-01", None), (3, "0044-03-15 BC", None)])

    rows = [(record.after["ts"], record.after["j"]) for record in gateway.read(pg_db.topic("t"), count=3)]
    assert rows == [(9223372036825200000, wide), (-62135596800000000, None), (-63517824000000000, None)]
    wait_for_parquet(gateway, 3)
    files = gateway.storage / "topics" / pg_db.topic("t") / "*" / "*.parquet"
    stored = duckdb.sql(f"SELECT epoch_us(after.ts), after.j, special.after FROM '{files}' ORDER BY after.id")
    assert stored.fetchall() == [(None, wide, '{"ts":"infinity"}'), (*rows[1], None), (*rows[2], None)]


def test_status_names_the_columns_that_are_left_out_or_flattened(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, area box, grid int[])")
    config = imported(pg_db, {"publication.autocreate.mode": "filtered"})
    config["sources"]["shop"]["exact_tables"] = False
    gateway = start_gateway(config)
    pg_db.execute("INSERT INTO t VALUES (1, '(1,1),(0,0)', '{{1,2},{3,4}}')")

    def warnings():
        return "\n".join(gateway.status()["warnings"])

    wait_until(lambda: "without area" in warnings() and "`grid` holds arrays" in warnings(), warnings)
