"""A rule for a column follows it through renames and copies."""

import hashlib

import pytest

from applying import apply, changed
from capturing import await_warning
from harness import PostgresDatabase, wait_until
from harness.tiers import QUICK
from hiding import SECRET, all_served, all_stored, like, named, pattern, row_of

USERS = "CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20), digest VARCHAR(64))"


@pytest.fixture(params=["db", "maria_db", "pg_db"])
def every_db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["db", "pg_db"])
def either_db(request):
    return request.getfixturevalue(request.param)


def excluding(db):
    return {"exclude": [pattern(db, "users.digest")]}


def test_rules_follow_renames_of_columns_and_tables_whether_the_gateway_is_up_or_dead(every_db, start_gateway):
    db = every_db
    db.execute("CREATE TABLE users (id INT PRIMARY KEY, digest TEXT, card TEXT, phone TEXT, bio TEXT)")
    columns = excluding(db) | {
        "mask": [{"columns": [pattern(db, "users.card")], "length": 2}],
        "hash": [{"columns": [r".*\.users\.(phone|fax)"], "salt": "s"}],
        "truncate": [{"columns": [pattern(db, "users.bio")], "length": 2}],
    }
    values = f"'{SECRET}', '{SECRET}', '{SECRET}', 'ok{SECRET}'"
    db.execute(f"INSERT INTO users VALUES (1, {values})")
    gateway = start_gateway(db, storage=QUICK, columns=columns)
    hashed = hashlib.sha256(f"s{SECRET}".encode()).hexdigest()

    for old, new in [("digest", "a"), ("card", "b"), ("phone", "c"), ("bio", "d")]:
        db.execute(f"ALTER TABLE users RENAME COLUMN {old} TO {new}")
    db.execute("ALTER TABLE users ADD note TEXT; UPDATE users SET id = 2, note = 'shown'")
    assert row_of(gateway, db, "users", 2) == {"id": 2, "b": "**", "c": hashed, "d": "ok", "note": "shown"}
    warning = await_warning(gateway, f"{named(db, 'users.a')} is hidden by the rule for {named(db, 'users.digest')}")
    assert "columns.show" in warning

    gateway.kill()
    db.execute("ALTER TABLE users RENAME TO people; ALTER TABLE people RENAME COLUMN a TO e")
    db.execute("ALTER TABLE people RENAME COLUMN b TO f; UPDATE people SET id = 3")
    gateway.start()
    assert row_of(gateway, db, "people", 3) == {"id": 3, "f": "**", "c": hashed, "d": "ok", "note": "shown"}
    gateway.restart().wait_for_state()
    gateway.cli("snapshot", "shop", "people")
    gateway.read_until(db.topic("people"), lambda records: any(record.op == "r" for record in records))
    assert not [warning for warning in gateway.status()["warnings"] if "matches no" in warning]
    assert SECRET not in all_served(gateway) + all_stored(gateway)


def test_an_online_schema_change_shows_nothing_hidden_and_hides_nothing_shown(every_db, start_gateway):
    db = every_db
    db.execute(f"{USERS}; CREATE TABLE files (id INT PRIMARY KEY, digest VARCHAR(64))")
    db.execute(f"INSERT INTO users VALUES (1, 'Ada', '{SECRET}'); INSERT INTO files VALUES (1, 'public')")
    gateway = start_gateway(db, storage=QUICK, columns=excluding(db))
    db.execute(f"""
        CREATE TABLE _users_new {like(db, "users")}; ALTER TABLE _users_new RENAME COLUMN digest TO pw;
        INSERT INTO _users_new SELECT * FROM users;
        CREATE TABLE _files_new {like(db, "files")}; INSERT INTO _files_new SELECT * FROM files
    """)
    assert row_of(gateway, db, "_users_new", 1) == {"id": 1, "name": "Ada"}
    row_of(gateway, db, "_files_new", 1)
    for table in ("users", "files"):
        db.execute(f"ALTER TABLE {table} RENAME TO _{table}_old; ALTER TABLE _{table}_new RENAME TO {table}")
        db.execute(f"UPDATE {table} SET id = 2; UPDATE _{table}_old SET id = 3")

    assert row_of(gateway, db, "users", 2) == {"id": 2, "name": "Ada"}
    assert row_of(gateway, db, "_users_old", 3) == {"id": 3, "name": "Ada"}
    assert row_of(gateway, db, "files", 2) == {"id": 2, "digest": "public"}
    assert SECRET not in all_served(gateway) + all_stored(gateway)


def test_a_column_of_the_same_name_in_a_later_table_is_hidden_until_it_is_shown(either_db, start_gateway):
    db = either_db
    db.execute(f"{USERS}; CREATE TABLE earlier (id INT PRIMARY KEY, digest TEXT)")
    gateway = start_gateway(db, columns=excluding(db))
    db.execute(
        "CREATE TABLE later (id INT PRIMARY KEY, digest TEXT, note TEXT); INSERT INTO later VALUES (1, 'a', 'b')"
    )
    db.execute("INSERT INTO earlier VALUES (1, 'a')")
    assert row_of(gateway, db, "later", 1) == {"id": 1, "note": "b"}
    assert row_of(gateway, db, "earlier", 1) == {"id": 1, "digest": "a"}
    said = f"{named(db, 'later.digest')} is hidden by the rule for {named(db, 'users.digest')}"
    await_warning(gateway, said)
    assert said in gateway.log

    # A rule that is added does not reach the tables that are there already.
    edited = {"exclude": [pattern(db, "users.(digest|note)")]}
    assert said in apply(gateway, changed(gateway, columns=edited)).stdout
    db.execute("INSERT INTO later VALUES (2, 'a', 'b')")
    assert row_of(gateway, db, "later", 2) == {"id": 2, "note": "b"}

    apply(gateway, changed(gateway, columns=edited | {"show": [pattern(db, "later.digest")]}))
    db.execute("INSERT INTO later VALUES (3, 'a', 'b')")
    assert row_of(gateway, db, "later", 3) == {"id": 3, "digest": "a", "note": "b"}
    assert said not in str(gateway.status()["warnings"])


def test_a_copy_of_a_table_that_is_not_captured_is_hidden_in_another_database_too(db, create_database, start_gateway):
    other = create_database(db.server)
    db.execute(f"{USERS}; INSERT INTO users VALUES (1, 'Ada', '{SECRET}')")
    scope = {"databases": {"include": [db.name, other.name]}, "tables": {"exclude": [r".*\.users"]}}
    gateway = start_gateway(db, columns=excluding(db), **scope)
    other.execute("CREATE TABLE own (id INT PRIMARY KEY, digest TEXT); INSERT INTO own VALUES (1, 'public')")
    db.execute(f"ALTER TABLE users CHANGE digest pw TEXT; CREATE TABLE {other.name}.kept LIKE users")
    db.execute(
        f"INSERT INTO {other.name}.kept SELECT * FROM users; CREATE TABLE few AS SELECT id, pw digest FROM users"
    )
    assert row_of(gateway, other, "kept", 1) == {"id": 1, "name": "Ada"}
    assert row_of(gateway, db, "few", 1) == {"id": 1}
    assert row_of(gateway, other, "own", 1) == {"id": 1, "digest": "public"}


def test_a_column_that_was_renamed_in_a_gap_stays_hidden_after_the_new_snapshot(either_db, start_gateway):
    db = either_db
    db.execute(f"{USERS}; INSERT INTO users VALUES (1, 'Ada', '{SECRET}')")
    gateway = start_gateway(db, columns=excluding(db))
    if not isinstance(db, PostgresDatabase):
        db.execute("SET sql_log_bin = 0")
    gateway.cli("source", "pause", "shop")
    db.execute("ALTER TABLE users RENAME COLUMN digest TO pw; UPDATE users SET id = 2")
    gateway.cli("source", "resnapshot", "shop")
    gateway.cli("source", "resume", "shop")
    assert row_of(gateway, db, "users", 2) == {"id": 2, "name": "Ada"}


def test_a_rule_for_todays_name_covers_the_rows_between_a_start_and_the_rename(db, start_gateway):
    db.execute(USERS.replace("users", "people").replace("digest", "pw"))
    start = db.server.gtids()
    db.execute(f"INSERT INTO people VALUES (1, 'Ada', '{SECRET}')")
    db.execute("ALTER TABLE people RENAME COLUMN pw TO digest; RENAME TABLE people TO users")
    gateway = start_gateway(db, columns=excluding(db), start=start, snapshot="never")
    assert row_of(gateway, db, "people", 1) == {"id": 1, "name": "Ada"}


def test_an_included_column_stays_included_when_it_is_renamed(either_db, start_gateway):
    db = either_db
    db.execute(USERS)
    gateway = start_gateway(db, columns={"include": [pattern(db, "users.(id|name)")]})
    db.execute(f"ALTER TABLE users RENAME COLUMN name TO nick; INSERT INTO users VALUES (1, 'Ada', '{SECRET}')")
    assert row_of(gateway, db, "users", 1) == {"id": 1, "nick": "Ada"}


def test_run_reports_a_rule_that_matches_nothing_until_its_column_exists(either_db, start_gateway):
    db = either_db
    db.execute(USERS)
    columns = {"exclude": [pattern(db, "users.digest"), pattern(db, "tokens.token")]}
    gateway = start_gateway(db, columns=columns)
    for _ in range(2):
        assert "matches no" in await_warning(gateway, "token")
        assert "digest" not in str(gateway.status()["warnings"])
        gateway.restart()
    assert "token` under `columns` matches no" in gateway.log
    db.execute("CREATE TABLE tokens (id INT PRIMARY KEY, token TEXT); INSERT INTO tokens VALUES (1, 'a')")
    assert row_of(gateway, db, "tokens", 1) == {"id": 1}
    wait_until(lambda: "matches no" not in str(gateway.status()["warnings"]), "the warning to go")


def test_defaults_and_labels_of_hidden_columns_are_in_no_schema_and_no_statement(any_db, start_gateway):
    db = any_db
    db.execute(f"""CREATE TABLE t (id INT PRIMARY KEY, tier ENUM('{SECRET}1', '{SECRET}2') DEFAULT '{SECRET}1',
        pin INT DEFAULT 98765, gone SET('{SECRET}3'), note VARCHAR(9) DEFAULT 'shown')""")
    db.execute("INSERT INTO t (id) VALUES (1)")
    columns = {"exclude": [pattern(db, "t.gone")], "mask": [{"columns": [pattern(db, "t.(tier|pin)")], "length": 2}]}
    gateway = start_gateway(db, columns=columns, schema_change_topic=True, format="connect-json")
    db.execute(f"""
        ALTER TABLE t CHANGE tier level ENUM('{SECRET}1', '{SECRET}4') DEFAULT '{SECRET}4', ADD more INT DEFAULT 12345;
        ALTER TABLE t ALTER pin SET DEFAULT 98766, ADD CHECK ('{SECRET}5' <> level);
        CREATE TABLE copy (id INT PRIMARY KEY, pin VARCHAR(7) DEFAULT '{SECRET}6', kind ENUM('open'));
        RENAME TABLE t TO u; INSERT INTO u (id) VALUES (2); INSERT INTO copy (id) VALUES (3)
    """)
    gateway.read(db.topic("copy"), 1)

    served = all_served(gateway)
    assert [secret for secret in (SECRET, "DEFAULT 9876", '"9876', "'9876", ":9876") if secret in served] == []
    statements = [record.value["ddl"] for record in gateway.read("shop")]
    assert "ALTER TABLE t CHANGE tier level ENUM('***', '***') DEFAULT '***', ADD more INT DEFAULT 12345" in statements
    assert "CREATE TABLE copy (id INT PRIMARY KEY, pin VARCHAR(7) DEFAULT '***', kind ENUM('open'))" in statements
    assert "shown" in served


def test_labels_of_a_masked_enum_are_in_no_schema_on_postgresql(pg_db, start_gateway):
    pg_db.execute(f"CREATE TYPE tier AS ENUM ('{SECRET}1', '{SECRET}2')")
    pg_db.execute(f"CREATE TABLE t (id int PRIMARY KEY, one tier DEFAULT '{SECRET}1', many tier[])")
    columns = {"mask": [{"columns": [r"public\.t\.(one|many)"], "length": 2}]}
    gateway = start_gateway(pg_db, storage=QUICK, columns=columns, format="connect-json")
    pg_db.execute(f"INSERT INTO t (id, many) VALUES (1, '{{{SECRET}2}}')")
    assert gateway.read(pg_db.topic("t"), 1)[0].after == {"id": 1, "one": "**", "many": None}
    assert SECRET not in all_served(gateway) + all_stored(gateway)


def test_a_statement_with_hidden_values_is_not_in_the_events_of_another_table(db, start_gateway):
    db.execute(f"{USERS}; CREATE TABLE audit (id INT PRIMARY KEY); SET binlog_rows_query_log_events = ON")
    db.execute("CREATE TRIGGER noted AFTER INSERT ON users FOR EACH ROW INSERT INTO audit VALUES (NEW.id)")
    gateway = start_gateway(db, columns=excluding(db), include_query=True)
    db.execute(f"INSERT INTO users VALUES (1, 'Ada', '{SECRET}')")
    db.execute("INSERT INTO audit VALUES (2)")
    queries = [record.value["source"]["query"] for record in gateway.read(db.topic("audit"), 2)]
    assert queries == [None, "INSERT INTO audit VALUES (2)"]


def test_a_new_leader_goes_on_hiding_what_was_renamed_under_the_last_one(either_db, start_cluster):
    db = either_db
    db.execute(f"{USERS}; INSERT INTO users VALUES (1, 'ann', '{SECRET}')")
    cluster = start_cluster(db, size=2, cluster={"lease": "3s"}, columns=excluding(db))
    leader = cluster.leader_of()
    db.execute("ALTER TABLE users RENAME COLUMN digest TO a; UPDATE users SET id = 2")
    row_of(leader, db, "users", 2)
    leader.kill()
    db.execute("ALTER TABLE users RENAME COLUMN a TO b; UPDATE users SET id = 3")

    successor = cluster.leader_of()
    assert row_of(successor, db, "users", 3) == {"id": 3, "name": "ann"}
    assert SECRET not in all_served(successor)
