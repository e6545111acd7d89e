"""DDL that changes rows without logging them is followed by a repair, and a truncate reaches every topic."""

import pytest

from harness import fold, wait_until
from publishing import install_trigger
from true_tables import audit, ops, settle, wait_for_table
from viewing import with_views

ROWS = "INSERT INTO t (id, n) VALUES (1, 10), (2, 20), (3, 30)"
TABLE = f"CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL, s VARCHAR(10) DEFAULT 'abc'); {ROWS}"
MYSQL_PARTS = f"""CREATE TABLE t (id INT PRIMARY KEY, n INT) PARTITION BY RANGE (id)
    (PARTITION low VALUES LESS THAN (3), PARTITION high VALUES LESS THAN (99)); {ROWS}"""
POSTGRES_PARTS = f"""CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (3);
    CREATE TABLE high PARTITION OF t FOR VALUES FROM (3) TO (99); {ROWS}"""
EVERY_ROW = [("r", 1), ("r", 2), ("r", 3)]
LOW_ROWS_GO = [("d", 1), ("d", 2)]
RECREATE = "DROP TABLE t; CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (3, 3)"

MYSQL = {
    "default": (TABLE, "ALTER TABLE t ADD x INT DEFAULT 7", EVERY_ROW),
    "not null": (TABLE, "ALTER TABLE t ADD x INT NOT NULL", EVERY_ROW),
    "generated": (TABLE, "ALTER TABLE t ADD x INT AS (n + 1) STORED", EVERY_ROW),
    "type": (TABLE, "ALTER TABLE t MODIFY n VARCHAR(9)", EVERY_ROW),
    "narrower": (
        TABLE + "; UPDATE t SET s = 'a' WHERE id > 1",
        "SET sql_mode = ''; ALTER TABLE t MODIFY s CHAR(1)",
        [("r", 1)],
    ),
    "label": (
        f"CREATE TABLE t (id INT PRIMARY KEY, n INT, e ENUM('a', 'b')); {ROWS}; UPDATE t SET e = 'b' WHERE id = 2",
        "SET sql_mode = ''; ALTER TABLE t MODIFY e ENUM('a', 'c')",
        [("r", 2)],
    ),
    "drop partition": (MYSQL_PARTS, "ALTER TABLE t DROP PARTITION low", LOW_ROWS_GO),
    "truncate partition": (MYSQL_PARTS, "ALTER TABLE t TRUNCATE PARTITION low", LOW_ROWS_GO),
    "exchange": (
        MYSQL_PARTS + "; CREATE TABLE o (id INT PRIMARY KEY, n INT); INSERT INTO o VALUES (0, 0), (1, 10)",
        "ALTER TABLE t EXCHANGE PARTITION low WITH TABLE o",
        [("r", 0), ("d", 2)],
    ),
    "recreate": (TABLE, RECREATE, [("c", 3), *LOW_ROWS_GO]),
    "swap": (
        TABLE + "; CREATE TABLE o LIKE t; INSERT INTO o SELECT * FROM t WHERE id > 1; UPDATE o SET n = 0 WHERE id = 3",
        "RENAME TABLE t TO old, o TO t",
        [("r", 3), ("d", 1)],
    ),
    "idle swap": (
        TABLE + "; CREATE TABLE o LIKE t; INSERT INTO o SELECT * FROM t",
        "RENAME TABLE t TO old, o TO t",
        [],
    ),
}
COPY = "; CREATE TABLE o (LIKE t INCLUDING ALL); INSERT INTO o SELECT * FROM t"
SWAP = "ALTER TABLE t RENAME TO old; ALTER TABLE o RENAME TO t"
POSTGRES = {
    "default": (TABLE, "ALTER TABLE t ADD x int DEFAULT 7", EVERY_ROW),
    "serial": (TABLE, "ALTER TABLE t ADD x serial", EVERY_ROW),
    "type": (TABLE, "ALTER TABLE t ALTER n TYPE text", EVERY_ROW),
    "using": (TABLE, "ALTER TABLE t ALTER n TYPE int USING greatest(n, 15)", [("r", 1)]),
    "label": (
        f"CREATE TYPE e AS ENUM ('a', 'b'); CREATE TABLE t (id int PRIMARY KEY, n int, e e); {ROWS};"
        "UPDATE t SET e = 'b' WHERE id = 2",
        "ALTER TYPE e RENAME VALUE 'b' TO 'c'",
        [("r", 2)],
    ),
    "drop partition": (POSTGRES_PARTS, "DROP TABLE low", LOW_ROWS_GO),
    "detach": (POSTGRES_PARTS, "ALTER TABLE t DETACH PARTITION low", LOW_ROWS_GO),
    "truncate partition": (POSTGRES_PARTS, "TRUNCATE low", LOW_ROWS_GO),
    "brief partition": (
        POSTGRES_PARTS,
        "CREATE TABLE brief PARTITION OF t DEFAULT; INSERT INTO t VALUES (100, 0); DROP TABLE brief",
        [("c", 100), ("d", 100)],
    ),
    "swap": (TABLE + COPY + " WHERE id > 1; UPDATE o SET n = 0 WHERE id = 3", SWAP, [("r", 3), ("d", 1)]),
    "idle swap": (TABLE + COPY, SWAP, []),
}


@pytest.fixture(params=["mysql", "postgres"])
def either_db(request):
    return request.getfixturevalue("db" if request.param == "mysql" else "pg_db")


def repaired(db, start_gateway, setup, ddl, **keys):
    """The gateway, and the records of `t` that follow the DDL."""
    db.execute(setup)
    gateway = start_gateway(db, **keys)
    db.execute(ddl)
    settle(gateway, db)
    return gateway, gateway.read(db.topic("t"))[3:]


@pytest.mark.parametrize("name", MYSQL)
def test_mysql_ddl_is_followed_by_only_the_differences(any_db, start_gateway, name):
    setup, ddl, expected = MYSQL[name]
    gateway, records = repaired(any_db, start_gateway, setup, ddl)

    assert ops(records) == expected
    wait_for_table(gateway, any_db)
    assert audit(gateway)[0] == 0


@pytest.mark.parametrize("name", POSTGRES)
def test_postgres_ddl_is_followed_by_only_the_differences(pg_db, start_gateway, name):
    setup, ddl, expected = POSTGRES[name]
    gateway, records = repaired(pg_db, start_gateway, setup, ddl)

    assert ops(records) == expected
    wait_for_table(gateway, pg_db)
    assert audit(gateway)[0] == 0


@pytest.mark.parametrize("has_trigger", [False, True])
def test_a_postgres_table_that_is_created_again_loses_its_old_rows(pg_db, start_gateway, has_trigger):
    if has_trigger:
        install_trigger(pg_db)
    gateway, _ = repaired(pg_db, start_gateway, TABLE, RECREATE)

    assert set(fold(wait_for_table(gateway, pg_db))) == {(3,)}


@pytest.mark.parametrize(
    ("fixture", "ddl"),
    [
        ("db", "ADD x INT, MODIFY s VARCHAR(99), MODIFY n BIGINT, ADD INDEX (n), ALTER id SET DEFAULT 1"),
        ("db", "RENAME COLUMN s TO z, MODIFY n INT NULL, ENGINE = InnoDB"),
        ("pg_db", "ADD x int, ALTER s TYPE text, ALTER n DROP NOT NULL, ALTER id SET DEFAULT 1"),
        ("pg_db", "DROP s; CLUSTER t USING t_pkey"),
    ],
)
def test_ddl_that_cannot_have_changed_a_value_causes_no_read(request, start_gateway, fixture, ddl):
    gateway, records = repaired(request.getfixturevalue(fixture), start_gateway, TABLE, f"ALTER TABLE t {ddl}")

    assert (records, "repaired" in gateway.log) == ([], False)


def test_a_migration_of_many_statements_reads_its_table_once(db, start_gateway):
    migration = ";".join(f"ALTER TABLE t ADD x{number} INT DEFAULT {number}" for number in range(20))
    _, records = repaired(db, start_gateway, TABLE, migration, repairs={"delay": "3s"})

    assert ops(records) == EVERY_ROW


def test_a_renamed_tables_new_topic_has_all_its_rows(either_db, start_gateway):
    gateway, _ = repaired(either_db, start_gateway, TABLE, "ALTER TABLE t RENAME TO u", snapshot="never")

    assert ops(wait_for_table(gateway, either_db, "u")) == EVERY_ROW


def test_a_new_key_retires_the_old_keys(either_db, start_gateway):
    old = "CONSTRAINT t_pkey" if either_db.url.startswith("postgres") else "PRIMARY KEY"
    ddl = f"ALTER TABLE t DROP {old}, ADD PRIMARY KEY (id, n); DELETE FROM t WHERE id = 1"
    gateway, _ = repaired(either_db, start_gateway, TABLE, ddl, partitions=3)

    assert set(fold(wait_for_table(gateway, either_db, "t", "id", "n"))) == {(2, 20), (3, 30)}


def test_a_kind_of_repair_that_is_switched_off_leaves_a_warning_with_its_remedy(db, start_gateway):
    gateway, records = repaired(db, start_gateway, *MYSQL["default"][:2], repairs={"skip": ["columns"]})
    assert records == []
    assert f"logweir audit shop {db.name}.t --repair" in " ".join(gateway.status()["warnings"])

    assert audit(gateway, "t", "--repair")[1]["t"]["changed"] == 3
    assert gateway.status()["warnings"] == []


def test_a_repair_that_waits_is_done_after_a_kill(db, start_gateway):
    db.execute(TABLE)
    gateway = start_gateway(db, repairs={"delay": "1h"})
    db.execute(MYSQL["default"][1])
    wait_until(lambda: f"{db.name}.t" in gateway.cli("status").stdout.partition("REPAIR OF")[2], "the repair to show")
    gateway.kill()
    gateway.source["repairs"] = {}

    wait_for_table(gateway.start(), db)


@pytest.mark.parametrize("keys", [{"repairs": {"deletes": "hold"}}, {"skip_operations": ["truncate"]}])
def test_held_deletes_wait_through_a_restart_until_an_operator_agrees(db, start_gateway, keys):
    gateway, records = repaired(db, start_gateway, *MYSQL["drop partition"][:2], **keys)
    gateway.restart().wait_for_state()
    assert (records, gateway.status()["held_deletes"]) == ([], [{"table": f"{db.name}.t", "keys": 2}])
    assert f"logweir source agree shop {db.name}.t" in gateway.cli("status").stdout
    assert 'logweir_source_held_deletes{source="shop"} 2' in gateway.http("/metrics").text

    gateway.cli("source", "agree", "shop")
    assert ops(wait_for_table(gateway, db)[3:]) == LOW_ROWS_GO
    assert gateway.status()["held_deletes"] == []


def test_declined_deletes_stay_declined_through_repairs_and_audits(db, start_gateway):
    gateway, _ = repaired(db, start_gateway, *MYSQL["drop partition"][:2], repairs={"deletes": "hold"})
    gateway.cli("source", "decline", "shop", "t")
    db.execute("ALTER TABLE t ADD x INT DEFAULT 1")
    settle(gateway, db)

    assert audit(gateway, "--repair")[0] == 0
    assert ops(gateway.read(db.topic("t"))[3:]) == [("r", 3)]
    assert gateway.status()["held_deletes"] == []


def test_a_view_loses_the_rows_that_a_repair_takes_out_of_its_filter(db, start_gateway):
    db.execute(TABLE)
    gateway = start_gateway(with_views(db, {"low": {"from": db.topic("t"), "where": "n < 25"}}))
    db.execute("SET sql_log_bin = 0; UPDATE t SET n = 40 - n; SET sql_log_bin = 1")
    audit(gateway, "--repair")

    assert set(fold(gateway.read("low", 4))) == {(2,), (3,)}


def live_keys(records):
    """As a consumer has them that knows only keys and tombstones."""
    last = {record.raw_key: record for record in records if record.raw_key is not None}
    return sorted(tuple(record.key.values()) for record in last.values() if not record.is_tombstone)


@pytest.mark.parametrize(
    ("keys", "topic"),
    [
        ({"routes": [{"flatten": {}}]}, "t"),
        ({"retention": {"compact": True}, "partitions": 2}, "t"),
        ({"routes": [{"split": {"column": "id", "from": "[1-9]", "to": "all"}}]}, "all"),
        ({"views": True}, "flat"),
    ],
)
def test_a_truncate_becomes_deletes_where_its_event_would_not_reach(either_db, start_gateway, keys, topic):
    either_db.execute(TABLE)
    views = {"flat": {"from": either_db.topic("t"), "flatten": True}} if "views" in keys else {}
    gateway = start_gateway(with_views(either_db, views, **{key: keys[key] for key in keys.keys() - {"views"}}))
    topic = either_db.topic("t") if topic == "t" else topic
    for number in (4, 5):
        either_db.execute(f"TRUNCATE TABLE t; INSERT INTO t (id, n) VALUES ({number}, 0)")

    gateway.read_until(topic, lambda records: live_keys(records) == [(5,)])
    assert audit(gateway)[0] == 0


def test_a_truncate_in_a_merged_topic_deletes_only_its_own_tables_keys(either_db, start_gateway):
    either_db.execute(f"{TABLE}; CREATE TABLE u (id INT PRIMARY KEY); INSERT INTO u VALUES (1)")
    gateway = start_gateway(either_db, routes=[{"merge": {"from": r".*\.[tu]", "to": "all"}}])
    either_db.execute("TRUNCATE TABLE t; INSERT INTO u VALUES (2)")

    records = gateway.read("all", 11)
    assert sorted(fold(records)) == [(1, either_db.topic("u")), (2, either_db.topic("u"))]


@pytest.mark.parametrize(
    ("ddl", "value"),
    [
        ("pair ADD ATTRIBUTE c int", "(1,old,)"),
        ("pair DROP ATTRIBUTE a", "(old)"),
        ("mood RENAME VALUE 'old' TO 'new'", "(1,new)"),
    ],
)
def test_a_change_of_a_composite_type_reaches_the_rows_that_have_one(pg_db, start_gateway, ddl, value):
    pg_db.execute("CREATE TYPE mood AS ENUM ('old'); CREATE TYPE pair AS (a int, b mood)")
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, p pair); INSERT INTO t VALUES (1, (1, 'old')), (2, NULL)")
    gateway = start_gateway(pg_db)
    pg_db.execute(f"ALTER TYPE {ddl}")
    assert [record.after for record in gateway.read(pg_db.topic("t"), 3)[2:]] == [{"id": 1, "p": value}]
