"""The server's catalog is newer than the log. A row has the definition of its own time, or is not served."""

import pytest

from capturing import await_failure, await_fold, read_all, run_printed
from harness import by_key, fold, wait_until

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, a CHAR(1), b CHAR(1))"
ROW = {"id": 1, "a": "A", "b": "B"}
MOVE = "ALTER TABLE t MODIFY b CHAR(1) AFTER id"


def insert(id_, table="t"):
    return f"INSERT INTO {table} (id, a, b) VALUES ({id_}, 'A', 'B')"


def served(gateway, database, table="t"):
    """Each record's key, and its columns in their order."""
    return [(record.key, list(record.after.items())) for record in read_all(gateway, database, table)]


def record(key, **columns):
    return key and {"id": key}, list(columns.items())


def set_aside_and_backfill(gateway, database):
    error = await_failure(gateway)
    assert f"{database.name}.t" in error["cause"] and "DDL further on" in error["cause"]
    run_printed(gateway, error["remedy"], "source set-aside")
    gateway.wait_for_state("streaming")
    run_printed(gateway, error["remedy"], "snapshot")
    return await_fold(gateway, database)


@pytest.mark.parametrize(
    "ddl",
    [
        MOVE,
        "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, a)",
        "DROP TABLE t; CREATE TABLE IF NOT EXISTS t (id INT PRIMARY KEY, b CHAR(1), a CHAR(1))",
    ],
    ids=["moved", "rekeyed", "replaced"],
)
def test_a_start_before_ddl_that_cannot_be_undone_stops_before_the_row(any_db, make_gateway, ddl):
    db = any_db
    db.execute(f"{TABLE}; CREATE TABLE u LIKE t")
    start = db.server.gtids()
    db.execute(f"{insert(1, 'u')}; {insert(1)}; {ddl}; {insert(2)}")
    gateway = make_gateway(db, start=start).start()
    await_failure(gateway)
    assert [each.after for each in gateway.read(db.topic("u"))] == [ROW]
    error = await_failure(gateway.restart())
    assert f"{db.name}.t" in error["cause"]
    run_printed(gateway, error["remedy"], "source skip")
    assert [each.after for each in read_all(gateway, db)] == [ROW | {"id": 2}]


def test_without_gtids_a_start_before_such_ddl_stops_until_the_table_is_backfilled(no_gtids_db, make_gateway):
    db = no_gtids_db
    db.execute(TABLE)
    log = db.query("SHOW BINARY LOGS")[-1]
    db.execute(f"{insert(1)}; {MOVE}; {insert(2)}")
    gateway = make_gateway(db, start=f"{log['Log_name']}:{log['File_size']}").start()
    assert {each.op for each in set_aside_and_backfill(gateway, db)} == {"r"}


def test_a_start_before_ddl_that_can_be_undone_gives_each_row_its_own_columns_and_key(any_db, start_gateway):
    db = any_db
    db.execute(
        "CREATE TABLE t (id INT NOT NULL, a CHAR(1), b CHAR(1), KEY old (a)); CREATE TABLE p (id INT PRIMARY KEY)"
    )
    start = db.server.gtids()
    db.execute(f"""
        {insert(1)}; ALTER TABLE t ADD PRIMARY KEY (id), ADD KEY (b), COMMENT 'keyed';
        {insert(2)}; ALTER TABLE t RENAME COLUMN a TO b, RENAME COLUMN b TO a; DROP INDEX old ON t;
        {insert(3)}; ALTER TABLE t ADD n INT FIRST, ADD FOREIGN KEY (n) REFERENCES p (id);
        {insert(4)}; CREATE TABLE shadow (b CHAR(1), a CHAR(1), id INT PRIMARY KEY); RENAME TABLE t TO old, shadow TO t;
        {insert(5)}; {MOVE}; {insert(6)}
    """)
    assert served(start_gateway(db, start=start), db) == [
        record(None, id=1, a="A", b="B"),
        record(2, id=2, a="A", b="B"),
        record(3, id=3, b="B", a="A"),
        record(4, n=None, id=4, b="B", a="A"),
        record(5, b="B", a="A", id=5),
        record(6, a="A", id=6, b="B"),
    ]


def test_ddl_after_the_start_with_no_row_before_it_stops_nothing_and_is_applied_once(any_db, start_gateway):
    db = any_db
    db.execute(f"{TABLE}; CREATE TABLE quiet LIKE t")
    start = db.server.gtids()
    db.execute(f"""
        ALTER TABLE t CHANGE a b CHAR(1), CHANGE b a CHAR(1); ALTER TABLE quiet DROP a;
        {insert(1)}; ALTER TABLE t ADD n INT; {insert(2)}
    """)
    gateway = start_gateway(db, start=start)
    assert served(gateway, db) == [record(1, id=1, b="B", a="A"), record(2, id=2, b="B", a="A", n=None)]
    wait_until(lambda: db.topic("quiet") in gateway.http("/v1/topics").text, "the topic of a table without rows")
    assert gateway.status()["warnings"] == []


def test_a_table_made_before_its_database_changed_character_set_keeps_the_old_one(any_db, start_gateway):
    db = any_db
    db.execute(f"ALTER DATABASE {db.name} CHARSET latin1")
    start = db.server.gtids()
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'é')")
    db.execute(f"ALTER DATABASE {db.name} CHARSET utf8mb4")
    assert served(start_gateway(db, start=start), db) == [record(1, id=1, v="é")]


def test_the_whole_log_gives_a_table_that_it_creates_every_definition(spare_db, start_gateway):
    db = spare_db
    db.execute(f"{TABLE.replace('TABLE', 'TABLE IF NOT EXISTS')}; {insert(1)}; {MOVE}; {insert(2)}; DROP TABLE t")
    gateway = start_gateway(db, snapshot="whole-log")
    assert served(gateway, db) == [record(1, id=1, a="A", b="B"), record(2, id=2, b="B", a="A")]


def test_a_rebind_past_one_change_of_a_table_and_before_another_stops_before_the_row(any_db, start_gateway):
    db = any_db
    db.execute(TABLE)
    gateway = start_gateway(db)
    gateway.cli("source", "pause", "shop")
    gateway.wait_for_state("paused")
    db.execute(MOVE)
    position = db.server.gtids()
    db.execute(f"{insert(1)}; ALTER TABLE t MODIFY a CHAR(1) AFTER id")
    gateway.cli("source", "rebind", "shop", "--position", position)
    gateway.cli("source", "resume", "shop")
    assert [each.after for each in set_aside_and_backfill(gateway, db)] == [ROW]


@pytest.mark.parametrize("later", ["ALTER TABLE t RENAME COLUMN a TO b, RENAME COLUMN b TO a", MOVE])
def test_a_table_from_another_database_is_not_read_with_a_later_definition(
    any_db, create_database, start_gateway, later
):
    db, other = any_db, create_database(any_db.server)
    other.execute(TABLE)
    gateway = start_gateway(db)
    gateway.stop()
    db.execute(f"RENAME TABLE {other.name}.t TO t; {insert(1)}; {later}; {insert(2)}")
    gateway.start()
    if later == MOVE:
        assert {each.op for each in set_aside_and_backfill(gateway, db)} == {"r"}
    else:
        assert served(gateway, db) == [record(1, id=1, a="A", b="B"), record(2, id=2, b="B", a="A")]


def test_a_table_that_is_newly_selected_while_ddl_lies_ahead_has_each_definition(any_db, start_gateway):
    db = any_db
    db.execute(f"{TABLE}; CREATE TABLE u LIKE t")
    gateway = start_gateway(db, tables={"include": [r".*\.u"]})
    gateway.stop()
    db.execute(f"{insert(1)}; {MOVE}; {insert(2)}")
    del gateway.source["tables"]
    assert served(gateway.start(), db) == [record(1, id=1, a="A", b="B"), record(2, id=2, b="B", a="A")]


def test_a_database_that_is_left_out_and_taken_back_in_has_the_ddl_of_the_meantime(db, create_database, start_gateway):
    other = create_database(db.server)
    db.execute(TABLE)
    other.execute(TABLE)
    both = {"include": [db.name, other.name]}
    gateway = start_gateway(db, databases=both)
    gateway.stop()
    other.execute(MOVE)
    db.connect().execute(f"SET binlog_format = STATEMENT; {insert(1)}")
    del gateway.source["databases"]
    remedy = await_failure(gateway.start())["remedy"]
    gateway.source["databases"] = both
    await_failure(gateway.restart())
    run_printed(gateway, remedy, "source skip")
    gateway.catch_up(db.server)
    other.execute(insert(1))
    await_fold(gateway, other)


def test_a_rule_for_a_column_as_it_is_named_now_hides_it_in_rows_from_before_its_renaming(db, start_gateway):
    db.execute(TABLE)
    start = db.server.gtids()
    db.execute(f"{insert(1)}; ALTER TABLE t RENAME COLUMN a TO secret; INSERT INTO t VALUES (2, 'A', 'B')")
    gateway = start_gateway(db, start=start, columns={"exclude": [rf"{db.name}\.t\.secret"]})
    assert served(gateway, db) == [record(1, id=1, b="B"), record(2, id=2, b="B")]


def test_a_backfill_waits_for_the_ddl_that_makes_its_table_known(any_db, start_gateway):
    db = any_db
    db.execute(f"{TABLE}; {insert(1)}")
    gateway = start_gateway(db)
    gateway.cli("source", "pause", "shop")
    gateway.wait_for_state("paused")
    db.execute(f"CREATE TABLE u LIKE t; {insert(1, 'u')}")
    position = db.server.gtids()
    db.execute("ALTER TABLE u MODIFY b CHAR(1) AFTER id")
    gateway.cli("source", "rebind", "shop", "--position", position)
    gateway.cli("source", "resume", "shop")
    assert fold(gateway.read(db.topic("u"), count=1)) == by_key([ROW])


def test_labels_that_the_log_cannot_spell_or_the_server_garbles_are_as_a_select_gives_them(any_db, start_gateway):
    db = any_db
    db.execute("CREATE TABLE original (id INT PRIMARY KEY, e ENUM('😀', 'x😁'), s SET('a😀', 'b'))")
    db.execute(
        "INSERT INTO original VALUES (1, 2, 3); CREATE TABLE converted (id INT, e ENUM('aé', 'x')) CHARSET latin1"
    )
    gateway = start_gateway(db)
    db.execute("CREATE TABLE t AS SELECT * FROM original; INSERT INTO t VALUES (2, 1, 1)")
    db.execute("ALTER TABLE converted CONVERT TO CHARACTER SET utf8mb4; INSERT INTO converted VALUES (1, 1)")
    assert [each.after for each in read_all(gateway, db)] == db.query("SELECT * FROM t")
    gateway.cli("snapshot", "shop", f"{db.name}.converted")
    logged, selected = gateway.read(db.topic("converted"), count=2)
    assert logged.after == selected.after
