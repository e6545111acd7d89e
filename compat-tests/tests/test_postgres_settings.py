"""No default of the server, the database or the role changes what is read."""

import base64

from harness import config_for, wait_until
from publishing import changes, wait_for_fold

DEFAULTS = {
    "statement_timeout": "1ms",
    "lock_timeout": "1ms",
    "idle_in_transaction_session_timeout": "1ms",
    "idle_session_timeout": "1ms",
    "tcp_user_timeout": "1ms",
    "wal_sender_timeout": "20ms",
    "default_transaction_isolation": "serializable",
    "default_transaction_read_only": "on",
    "default_transaction_deferrable": "on",
    "exit_on_error": "on",
    "client_min_messages": "error",
    "client_encoding": "LATIN1",
    "gin_fuzzy_search_limit": "1",
    "transform_null_equals": "on",
    "enable_indexscan": "off",
    "enable_seqscan": "off",
    "DateStyle": "German",
    "TimeZone": "Asia/Tokyo",
    "IntervalStyle": "sql_standard",
    "extra_float_digits": "-5",
    "bytea_output": "escape",
    "array_nulls": "off",
    "standard_conforming_strings": "off",
    "backslash_quote": "off",
    "quote_all_identifiers": "on",
}


def set_defaults(db, defaults):
    """The test's own session is open already, and keeps its settings."""
    for name, value in defaults.items():
        db.root.execute(f"ALTER ROLE cdc IN DATABASE {db.name} SET {name} = %s", value)


def test_rows_are_the_same_under_any_defaults(pg_db, start_gateway):
    pg_db.execute(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz, span interval, x float8, b bytea, s text, r regclass);"
        "CREATE SCHEMA other; CREATE TABLE other.pg_class (); CREATE TABLE other.beats (n int)"
    )
    row = "'2024-02-29 13:14:15Z', '1 day', 0.123456789012345, '\\x00ff', '订', 't'"
    pg_db.execute(f"INSERT INTO t VALUES (1, {row})")
    set_defaults(pg_db, DEFAULTS)
    pg_db.root.execute(f"ALTER ROLE cdc IN DATABASE {pg_db.name} SET search_path = other, pg_catalog")
    gateway = start_gateway(pg_db, heartbeat="100ms", heartbeat_query="INSERT INTO beats VALUES (1)")
    pg_db.execute(f"INSERT INTO t VALUES (2, {row})")

    values = {"at": "2024-02-29T13:14:15.000000Z", "span": 86_400_000_000, "x": 0.123456789012345, "s": "订", "r": "t"}
    values["b"] = base64.b64encode(b"\0\xff").decode()
    assert changes(gateway.read(pg_db.topic("t"), 2)) == [("r", {"id": 1} | values), ("c", {"id": 2} | values)]
    wait_until(lambda: pg_db.scalar("SELECT count(*) > 5 FROM other.beats"), "heartbeats under the role's path")
    pg_db.execute("CREATE TABLE later AS SELECT 1 AS id")
    gateway.read(pg_db.topic("later"), 1)
    assert "retrying" not in gateway.log


def test_a_condition_finds_all_of_its_rows_and_the_roles_functions(pg_db, start_gateway):
    pg_db.execute(
        "CREATE TABLE t (id int PRIMARY KEY, tags int[]); CREATE INDEX ON t USING gin (tags) WITH (fastupdate = off);"
        "INSERT INTO t SELECT i, '{1}' FROM generate_series(1, 500) i;"
        "CREATE SCHEMA other; CREATE FUNCTION other.tag() RETURNS int[] IMMUTABLE LANGUAGE sql AS 'SELECT ARRAY[1]'"
    )
    set_defaults(pg_db, DEFAULTS | {"search_path": "other"})
    filters = [{"tables": "public.t", "where": "tags @> tag()"}]
    wait_for_fold(start_gateway(pg_db, snapshots={"filters": filters}), pg_db, "t")


def test_creating_the_slot_and_a_slow_snapshot_outlast_the_roles_timeouts(pg_db, make_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    with pg_db.connect() as slow:
        slow.execute("BEGIN; SELECT pg_current_xact_id(), pg_advisory_lock(7)")
        # The limit on a transaction came with version 17.
        set_defaults(pg_db, DEFAULTS | ({"transaction_timeout": "300ms"} if pg_db.server.series >= 17 else {}))
        filters = [{"tables": "public.t", "where": "pg_advisory_xact_lock_shared(7) IS NOT NULL"}]
        gateway = make_gateway(config_for(pg_db, snapshots={"filters": filters})).start()
        waits = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND wait_event = %s"
        waits += " AND query_start < now() - '1s'::interval"
        for event, release in [("transactionid", "COMMIT"), ("advisory", "SELECT pg_advisory_unlock(7)")]:
            wait_until(lambda event=event: pg_db.root.scalar(waits, pg_db.name, event), f"a long wait for {event}")
            slow.execute(release)

    assert changes(gateway.read(pg_db.topic("t"), 1)) == [("r", {"id": 1})]
    assert "retr" not in gateway.log


def test_changes_that_the_server_leaves_out_with_only_a_warning_stop_the_source(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION p FOR TABLE t")
    set_defaults(pg_db, {"client_min_messages": "error"})
    gateway = start_gateway(pg_db, publication={"name": "p", "mode": "existing"})
    pg_db.execute("ALTER PUBLICATION p RENAME TO q; INSERT INTO t VALUES (1); ALTER PUBLICATION q RENAME TO p")
    assert "cannot decode its log" in gateway.wait_for_state("failed")["error"]["cause"]
