"""`logweir check` and `logweir run` name each problem of a server, and what they print fixes it."""

import re

import pytest

from capturing import events, read_all
from harness import free_port, logweir

MENDING_SQL = re.compile(r"GRANT [A-Z, ]+ ON \S+ TO '[^']*'@'[^']*'|SET (?:PERSIST|GLOBAL) \w+ = '\w+'")


def check(*arguments):
    result = logweir("check", *arguments, check=False)
    return result.returncode, result.stdout + result.stderr


def test_check_passes_on_a_sound_server_with_the_grants_of_a_managed_service(any_db):
    any_db.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    code, output = check(any_db.url)
    assert code == 0
    assert "warning" not in output.lower()


def test_statements_that_check_prints_mend_missing_grants(any_db, make_gateway):
    any_db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    user = f"bare_{any_db.name}"
    any_db.server.create_user(user, "p@ss/word", grants=[])
    url = any_db.server.url(any_db.name, user, "p@ss/word")
    code, output = check(url)
    gateway = make_gateway(any_db, url=url).start()
    advice = gateway.wait_for_state("retrying")["error"]["remedy"]

    assert code == 1
    assert f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '{user}'@'%'" in advice
    assert advice in output
    gateway.wait_for_log(advice)
    for statement in MENDING_SQL.findall(output):
        any_db.execute(statement)
    assert check(url)[0] == 0
    assert [record.after for record in gateway.read(any_db.topic("t"), 1)] == [{"id": 1}]


def test_statements_that_check_prints_mend_bad_settings(flavor, start_server, make_gateway):
    server = start_server(flavor, {"binlog_format": "MIXED", "binlog_row_image": "MINIMAL"})
    database = server.create_database()
    database.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    code, output = check(database.url)
    gateway = make_gateway(database).start()
    error = gateway.wait_for_state("retrying")["error"]

    assert code == 1
    for problem in ["binlog_format is MIXED", "binlog_row_image is MINIMAL"]:
        assert problem in output
        assert problem in error["cause"]
    assert MENDING_SQL.findall(error["remedy"]) == MENDING_SQL.findall(output)
    for statement in MENDING_SQL.findall(output):
        database.execute(statement)
    assert check(database.url)[0] == 0
    assert [record.after for record in gateway.read(database.topic("t"), 1)] == [{"id": 1}]


def test_server_without_a_binlog_is_told_which_setting_to_add(flavor, start_server, make_gateway):
    settings = {"log_bin": None, "log_slave_updates": None, "skip_log_bin": True}
    database = start_server(flavor, settings).create_database()
    code, output = check(database.url)
    error = make_gateway(database).start().wait_for_state("retrying")["error"]

    assert code == 1
    assert "log_bin is OFF" in error["cause"]
    assert "add `log_bin`" in error["remedy"]
    assert error["remedy"] in output


def test_wrong_address_password_and_database_are_told_apart(db):
    port = free_port()
    causes = {
        db.server.url(db.name, port=port): f"cannot connect to 127.0.0.1:{port}",
        db.server.url(db.name, password="wrong"): "check the user and the password",
        db.server.url("misspelt"): "the database `misspelt` does not exist",
    }
    for url, cause in causes.items():
        code, output = check(url)
        assert code == 1
        assert cause in output


@pytest.mark.parametrize("native", ["ON", "OFF"])
def test_without_exact_tables_a_cascade_that_is_not_logged_is_a_warning(native, start_server, start_gateway):
    server = start_server("mysql", {"loose_innodb_native_foreign_keys": native})
    is_logged = native == "OFF" and bool(server.root.query("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'"))
    db = server.create_database()
    db.execute(
        """CREATE TABLE parent (id INT PRIMARY KEY);
        CREATE TABLE child (id INT PRIMARY KEY, parent INT,
            CONSTRAINT to_parent FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
        INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1, 1), (2, 2)"""
    )
    gateway = start_gateway(db, exact_tables=False)
    code, output = check("--config", gateway.write_config())
    db.execute("DELETE FROM parent WHERE id = 1; UPDATE parent SET id = 3 WHERE id = 2")
    records = read_all(gateway, db, "child")

    assert code == 0
    assert events(records) == [("r", 1), ("r", 2), *([("d", 1), ("u", 2)] if is_logged else [])]
    assert records[-1].after == {"id": 2, "parent": 3 if is_logged else 2}
    assert ("to_parent" in output) != is_logged
    assert ["to_parent" in warning for warning in gateway.status()["warnings"]] == ([] if is_logged else [True])
