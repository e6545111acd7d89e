"""Any type that can be a key can be chunked, by its index, with no grant on the type's schema."""

import pytest

from harness import wait_until

TYPES = """CREATE SCHEMA closed; CREATE TYPE closed.pair AS (a int, b text); CREATE DOMAIN closed.named AS closed.pair;
    CREATE TYPE closed.size AS ENUM ('z', 'y', 'x', 'w', 'v', 'u', 't'); CREATE DOMAIN closed.fit AS closed.size"""
PAIR = "ROW(n / 2, nullif(n % 2, 0) || ' \"(,')::closed.pair"
LABEL = "(enum_range(NULL::closed.size))[n]"
KEYS = {
    "closed.pair": PAIR,
    "closed.named": PAIR,
    "closed.pair[]": f"ARRAY[{PAIR}]",
    "closed.size": LABEL,
    "closed.fit": LABEL,
    "int4range": "int4range(n, 9)",
    "char(3)": "'a' || n",
    'varchar(9) COLLATE "en-x-icu"': "(ARRAY['a', 'B', 'c', 'D', 'e', 'F', 'g'])[n]",
    "bit(3)": "n::bit(3)",
    "regtype": "(n + 15)::regtype",
}


@pytest.mark.parametrize("kind", KEYS)
def test_a_table_is_read_in_chunks_by_a_key_of_this_type(pg_db, start_gateway, kind):
    pg_db.root.execute(TYPES)
    pg_db.root.execute(f"CREATE TABLE t (k {kind}, n int, PRIMARY KEY (k, n)); ALTER TABLE t OWNER TO cdc")
    pg_db.root.execute(f"INSERT INTO t SELECT {KEYS[kind]}, n FROM generate_series(1, 7) n")
    gateway = start_gateway(pg_db, snapshots={"chunk_rows": 2})
    assert sorted(record.after["n"] for record in gateway.read(pg_db.topic("t"), 7)) == list(range(1, 8))


@pytest.mark.parametrize(("kind", "value"), [("int", "n"), ("varchar(9)", "n"), ("closed.pair", PAIR)])
def test_no_chunk_reads_the_rows_before_it(pg_db, start_gateway, kind, value):
    pg_db.root.execute(f"{TYPES}; CREATE TABLE t (k {kind} PRIMARY KEY, n int); ALTER TABLE t OWNER TO cdc")
    pg_db.root.execute(f"INSERT INTO t SELECT {value}, n FROM generate_series(1, 5000) n; ANALYZE t")
    start_gateway(pg_db, snapshots={"chunk_rows": 100}).stop()
    sql = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 't'"
    wait_until(lambda: pg_db.scalar(sql) >= 5000, "the statistics")
    assert pg_db.scalar(sql) < 10_000
