"""The defaults of a MySQL or MariaDB server do not change what is read."""

import json

import pytest

from capturing import TABLE, Gate, await_fold, await_warning, events, numbers, read_all
from harness import Server

HOSTILE = {
    "sql_select_limit": 0,
    "max_join_size": 1,
    "max_sort_length": 64,
    "sql_buffer_result": 1,
    "sql_auto_is_null": 1,
    "sql_safe_updates": 1,
    "sql_quote_show_create": 0,
    "autocommit": 0,
    "completion_type": "'RELEASE'",
    "time_zone": "'+09:30'",
    "character_set_results": "'latin1'",
    "wait_timeout": 1,
    "net_write_timeout": 1,
    "init_connect": "'SET NAMES sjis, sql_select_limit = 1; SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED'",
}
HOSTILE_BY_FLAVOR = {
    "mysql": {
        "sql_mode": "'ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH,TRADITIONAL'",
        "max_execution_time": 1,
        "cte_max_recursion_depth": 0,
        "optimizer_switch": "'prefer_ordering_index=off'",
        "show_gipk_in_create_table_and_information_schema": 0,
    },
    "mariadb": {
        "sql_mode": "'ORACLE,EMPTY_STRING_IS_NULL,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH'",
        "max_statement_time": 0.001,
        "max_recursive_iterations": 0,
        "max_session_mem_used": 200_000,
        "idle_transaction_timeout": 1,
        "idle_readonly_transaction_timeout": 1,
        "system_versioning_asof": "'2020-01-01 00:00:00'",
    },
}


def set_globals(database, settings):
    """The connections that are open keep their settings."""
    database.execute("SET " + ", ".join(f"GLOBAL {name} = {value}" for name, value in settings.items()))


def test_hostile_defaults_change_no_snapshot_and_no_change(flavor, start_server, make_gateway, monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    db = start_server(flavor).create_database()
    versioned = "WITH SYSTEM VERSIONING" if db.server.is_mariadb else ""
    db.execute(f"""
        {TABLE}; INSERT INTO t SELECT i, 0 FROM {numbers(300)};
        CREATE TABLE v (id INT PRIMARY KEY, c CHAR(4), at TIMESTAMP NULL, e ENUM('😀', 'é')) {versioned};
        INSERT INTO v VALUES (1, 'é', '2024-02-29 12:00:00', '😀');
        CREATE TABLE long_keys (k VARCHAR(200) NOT NULL UNIQUE, n INT);
        INSERT INTO long_keys SELECT CONCAT(REPEAT('k', 150), i * 7 % 300), i FROM {numbers(300)}
    """)
    gate = Gate(db, 150)
    set_globals(db, HOSTILE | HOSTILE_BY_FLAVOR[flavor])
    gateway = make_gateway(db, snapshots=gate.snapshots(hold="1h"))
    gateway.cli("check", "--config", gateway.write_config())
    gateway.start()
    gate.await_arrival()
    gate.open()
    gateway.wait_for_state("streaming")
    db.execute("INSERT INTO v VALUES (2, 'é', '2024-02-29 12:00:00', '😀')")

    assert events(read_all(gateway, db)) == [("r", id_) for id_ in range(300)]
    row = {"c": "é", "at": "2024-02-29T12:00:00Z", "e": "😀"}
    assert [record.after for record in gateway.read(db.topic("v"))] == [{"id": 1} | row, {"id": 2} | row]
    assert sorted(record.after["n"] for record in gateway.read(db.topic("long_keys"))) == list(range(300))
    gateway.cli("snapshot", "shop", f"{db.name}.long_keys")
    assert len(gateway.read(db.topic("long_keys"), count=600)) == 600
    assert "retrying" not in gateway.log and gateway.status()["warnings"] == []


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


@pytest.fixture
def own_db(server, create_database, cleanup):
    """On a MySQL server whose limits the test may lower."""
    cleanup.callback(server.root.execute, "SET GLOBAL sql_select_limit = DEFAULT, GLOBAL max_allowed_packet = 1 << 30")
    return create_database(server)


def test_a_limit_on_selects_costs_no_table_of_a_large_schema_its_last_column(own_db, start_gateway):
    db, columns = own_db, "(id INT PRIMARY KEY, a INT, b INT, c INT, d INT) ENGINE = MEMORY"
    db.execute("".join(f"CREATE TABLE t{n} {columns};" for n in range(260)) + "INSERT INTO t99 VALUES (1, 2, 3, 4, 5)")
    set_globals(db, {"sql_select_limit": 1000})
    gateway = start_gateway(db, tables={"include": [r".*\.t99"]})
    assert [record.after for record in gateway.read(db.topic("t99"), count=1)] == db.query("SELECT * FROM t99")


PACKET_BYTES = 1 << 19
MEMBERS = [{"n": n, "text": "é😀" * 40} for n in range(2200)]
DOCUMENTS = [
    [1],
    MEMBERS,
    {"a": 1, 'quo"te.*': {"": [MEMBERS, None], "é": 2.5}, "zz": MEMBERS},
    None,
    {f"{n:06}" * 20: n for n in range(4500)},
    "\u0001\n" * 80_000,
    {},
]


@pytest.mark.parametrize("key", ["PRIMARY KEY", "NOT NULL UNIQUE", ""], ids=["primary", "unique", "none"])
def test_json_longer_than_a_packet_is_whole_in_a_snapshot_and_in_a_backfill(own_db, start_gateway, key):
    db = own_db
    db.execute(f"CREATE TABLE t (id INT {key}, j JSON, other JSON)")
    db.insert("t", [(id_, json.dumps(document), None) for id_, document in enumerate(DOCUMENTS)])
    db.execute("UPDATE t SET other = JSON_ARRAY(j, 2.50, DATE'2024-02-29') WHERE id = 1")
    expected = db.query("SELECT * FROM t")
    set_globals(db, {"max_allowed_packet": PACKET_BYTES})
    gateway = start_gateway(db)
    gateway.cli("snapshot", "shop")

    rows = [record.after for record in gateway.read(db.topic("t"), count=2 * len(expected))]
    for half in (rows[: len(expected)], rows[len(expected) :]):
        # Only ids are compared, so that a failure does not print megabytes.
        assert sorted(row["id"] for row in half if row in expected) == list(range(len(expected)))


def test_a_json_string_that_the_server_will_not_send_holds_the_snapshot_until_it_does(own_db, make_gateway):
    db = own_db
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, j JSON)")
    db.execute("INSERT INTO t VALUES (1, JSON_ARRAY(REPEAT('x', %s)))", 2 * PACKET_BYTES)
    set_globals(db, {"max_allowed_packet": PACKET_BYTES})
    gateway = make_gateway(db).start()
    assert f"`j` of {db.name}.t" in await_warning(gateway, "max_allowed_packet")
    set_globals(db, {"max_allowed_packet": 4 * PACKET_BYTES})
    assert len(await_fold(gateway, db)) == 1
