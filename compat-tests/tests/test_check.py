"""`logweir check` lists what a source would capture, and names what it would silently lack."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import logweir


def check(gateway):
    result = logweir("check", "--config", gateway.write_config(), check=False)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.parametrize("fixture", ["db", "pg_db"])
def test_it_lists_tables_with_their_topics_and_names_patterns_that_match_nothing(request, make_gateway, fixture):
    db = request.getfixturevalue(fixture)
    db.execute("; ".join(f"CREATE TABLE {name} (id int PRIMARY KEY)" for name in ("a", "b", "secret")))
    tables = {"include": [r".*\.(a|b|secret)", r".*\.odrers"], "exclude": [r".*\.secret", r".*\.secert"]}
    topics = {name: {"partitions": 2} for name in ("bees", "bess", r"shop\..*\.a", r"shpo\..*", "shop.transaction")}
    routes = [{"rename": {"from": r".*\.b", "to": "bees"}}]
    code, output = check(make_gateway(db, tables=tables, topics=topics, routes=routes, transaction_topic=True))

    assert code == 0
    assert re.findall(r"^\w+\.(\w+) +(\S+)$", output, re.MULTILINE) == [("a", db.topic("a")), ("b", "bees")]
    assert sorted(re.findall(r"`(\S+)` under `(\S+)` matches no", output)) == [
        (r".*\.odrers", "tables.include"),
        (r".*\.secert", "tables.exclude"),
        ("bess", "topics"),
        (r"shpo\..*", "topics"),
    ]


@pytest.mark.parametrize("fixture", ["db", "pg_db"])
def test_it_tries_a_snapshots_filter(request, make_gateway, fixture):
    db = request.getfixturevalue(fixture)
    db.execute("CREATE TABLE t (id int PRIMARY KEY)")
    code, output = check(make_gateway(db, snapshots={"filters": [{"tables": r".*\.t", "where": "absent > 1"}]}))
    assert (code, "absent" in output, "snapshots.filters" in output) == (1, True, True)


def test_it_names_a_generated_column_that_a_publication_lacks(pg_db, make_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED)")
    pg_db.execute("CREATE PUBLICATION theirs FOR TABLE t")
    gateway = make_gateway(pg_db, publication={"name": "theirs", "mode": "existing"})
    output = check(gateway)[1]
    assert "lack its generated columns twice" in output
    for statement in re.findall(r"ALTER PUBLICATION .*stored\)", output):
        pg_db.execute(statement)
    assert ("generated columns" in check(gateway)[1]) == (int(pg_db.scalar("SHOW server_version_num")) < 180_000)


def test_it_refuses_a_table_that_is_versioned_by_transaction_id(maria_db, make_gateway):
    period = "a {0} AS ROW START, z {0} AS ROW END, PERIOD FOR SYSTEM_TIME (a, z)) WITH SYSTEM VERSIONING"
    maria_db.execute(f"CREATE TABLE by_time (id INT PRIMARY KEY, {period.format('TIMESTAMP(6)')}")
    assert check(make_gateway(maria_db))[0] == 0
    maria_db.execute(f"CREATE TABLE by_id (id INT PRIMARY KEY, {period.format('BIGINT UNSIGNED')}")
    code, output = check(make_gateway(maria_db))
    assert (code, "by_id is versioned by transaction id" in output) == (1, True)


def test_in_a_sql_ascii_database_only_captured_bytes_matter(start_postgres, make_gateway):
    server = start_postgres()
    server.root.execute("CREATE DATABASE old OWNER cdc ENCODING SQL_ASCII TEMPLATE template0")
    db = server.database("old")
    db.root.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    db.execute("CREATE TABLE t (id int PRIMARY KEY, word text); CREATE TABLE other (LIKE t INCLUDING ALL)")
    publication = {"name": "everything", "mode": "existing"}
    gateway = make_gateway(db, publication=publication, tables={"include": ["public.t"]})
    assert "SQL_ASCII" in check(gateway)[1]
    gateway.start().wait_for_state()
    db.execute(r"""DO $$ BEGIN EXECUTE E'CREATE TABLE "\xe9" ("\xe9" int); INSERT INTO "\xe9" VALUES (1)'; END $$""")
    db.execute(r"INSERT INTO other VALUES (1, E'caf\xe9'); INSERT INTO t VALUES (1, E'caf\xc3\xa9')")
    assert [record.after["word"] for record in gateway.read(db.topic("t"), 1)] == ["café"]

    db.execute(r"INSERT INTO t VALUES (2, E'caf\xe9')")
    error = gateway.wait_for_state("failed")["error"]
    assert ("`word`" in error["cause"], "set-aside" in error["remedy"]) == (True, True)


def test_postgres_remedies_are_in_the_terms_of_its_managed_service(start_postgres):
    server = start_postgres({"wal_level": "replica"})
    db = server.create_database()
    server.create_user("plain", "plain-password", "")
    for sign, remedies in [
        ("CREATE ROLE supabase_admin", ["supabase postgres-config"]),
        ("CREATE ROLE neon_superuser", ["in the project's settings", "40 hours"]),
        ("CREATE ROLE azure_pg_admin", ["the server parameter wal_level"]),
        ("CREATE ROLE cloudsqlsuperuser", ["the database flag cloudsql.logical_decoding"]),
        ("CREATE ROLE rds_superuser", ["rds.logical_replication to 1 in the instance's", "GRANT rds_replication"]),
        ("CREATE FUNCTION aurora_version() RETURNS int RETURN 1", ["in the DB cluster parameter group"]),
    ]:
        db.root.execute(sign)
        output = logweir("check", server.url(db.name, "plain", "plain-password"), check=False).stdout
        assert ([each for each in remedies if each not in output], "ALTER SYSTEM" in output) == ([], False)


def test_on_azure_a_binlog_retention_of_zero_is_none(start_server):
    db = start_server(
        "mariadb", {"version": "10.11.0-MariaDB-azure", "binlog_expire_logs_seconds": 0}
    ).create_database()
    output = logweir("check", db.url).stdout
    assert "deletes its binlog as soon as it can" in output
    assert "set the server parameter binlog_expire_logs_seconds" in output


def test_on_rds_the_binlogs_retention_is_asked_of_its_procedure(mysql, start_server, tmp_path):
    (tmp_path / "rdsdbbin").mkdir()
    for part in ("lib", "share"):
        (tmp_path / "rdsdbbin" / part).symlink_to(Path(mysql.root.scalar("SELECT @@basedir")) / part)
    db = start_server("mysql", {"basedir": tmp_path / "rdsdbbin"}).create_database()
    assert "may not ask" in logweir("check", db.url).stdout
    for hours, is_warned in [("NULL", True), ("'2'", True), ("'168'", False)]:
        db.execute(
            f"""DROP PROCEDURE IF EXISTS mysql.rds_show_configuration;
            CREATE PROCEDURE mysql.rds_show_configuration() SELECT 'binlog retention hours', {hours}, '';
            GRANT EXECUTE ON PROCEDURE mysql.rds_show_configuration TO cdc"""
        )
        assert ("mysql.rds_set_configuration(" in logweir("check", db.url).stdout) == is_warned


def test_postgres_13_is_told_to_upgrade():
    def refuse_as_13_does(listener):
        with listener.accept()[0] as connection:
            assert b"idle_session_timeout" in connection.recv(4096)
            fields = b'SFATAL\0C42704\0Munrecognized configuration parameter "idle_session_timeout"\0\0'
            connection.sendall(b"R\0\0\0\x08\0\0\0\0E" + (len(fields) + 4).to_bytes(4) + fields)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        served = pool.submit(refuse_as_13_does, listener)
        url = f"postgres://u:p@127.0.0.1:{listener.getsockname()[1]}/d?sslmode=disable"
        output = logweir("check", url, check=False).stdout
        served.result()
    assert ("is older than PostgreSQL 14" in output, "host and the port" in output) == (True, False)


def test_a_migration_that_holds_a_table_is_not_taken_for_a_server_that_is_down(pg_db, make_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION theirs FOR TABLE t")
    with pg_db.connect() as migration:
        migration.execute("BEGIN; ALTER TABLE t ADD n int")
        code, output = check(make_gateway(pg_db, publication={"name": "theirs", "mode": "existing"}))
    assert code == 0 or "as a migration does" in output
