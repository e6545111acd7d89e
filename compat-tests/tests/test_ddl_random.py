"""Random DDL while the gateway is stopped. The server's own copy of each table at each moment is the oracle."""

import json
import os

import pymysql
import pytest

from harness.session import quote
from random_ddl import RandomDdl, fields_of

STATEMENTS = 40
# LOGWEIR_DDL_SEEDS=100-199 runs others.
FIRST, LAST = map(int, os.environ.get("LOGWEIR_DDL_SEEDS", "1-2").split("-"))
# By the first word that is part of a type's name.
VALUES = {
    "geomcollection": "ST_GeomFromText('GEOMETRYCOLLECTION(POINT(1 2))')",
    "geometrycollection": "ST_GeomFromText('GEOMETRYCOLLECTION(POINT(1 2))')",
    "geometry": "POINT(1, 2)",
    "point": "POINT(3, 4)",
    "uuid": "'123e4567-e89b-12d3-a456-426655440000'",
    "inet4": "'10.1.2.3'",
    "inet6": "'::2'",
    "enum": "1",
    "set": "3",
    "date": "'2024-02-29 13:14:15.678'",
    "time": "'2024-02-29 13:14:15.678'",
    "year": "2024",
    "json": "'\"é\"'",
    "char": "'\"é\"'",
    "text": "'\"é\"'",
    "": "200.25",
}


def write_row(db, table, witness):
    """Logs one insert. Copies the table with that row to `witness`, and empties it again, outside the log."""
    columns = [row for row in db.query(f"SHOW COLUMNS FROM {table}") if row["Field"] not in ("s", "z")]
    columns = [row for row in columns if not any(kind in row["Extra"] for kind in ("VIRTUAL", "STORED"))]
    names = ", ".join(quote(row["Field"]) for row in columns)
    values = ", ".join(next(VALUES[word] for word in VALUES if word in row["Type"].split("(")[0]) for row in columns)
    try:
        db.execute(f"INSERT INTO {table} ({names}) VALUES ({values})")
    except pymysql.MySQLError:
        return False
    db.execute("SET sql_log_bin = 0")
    db.execute(f"CREATE TABLE {witness} LIKE {table}; INSERT INTO {witness} ({names}) VALUES ({values})")
    db.execute(f"DELETE FROM {table}")
    if db.server.is_mariadb and "VERSIONING" in db.query(f"SHOW CREATE TABLE {table}")[0]["Create Table"]:
        db.execute(f"DELETE HISTORY FROM {table}")
    db.execute("SET sql_log_bin = 1")
    return True


def described(record):
    """All that a record says about its row, without the names that come from its topic."""
    key_fields = record.raw_key and json.loads(record.raw_key)["schema"]["fields"]
    return {"fields": fields_of(record), "row": record.after, "key_fields": key_fields, "key": record.key}


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_each_row_has_the_schema_of_its_time_as_a_snapshot_would_give_it(
    any_db, create_database, start_gateway, cleanup, seed
):
    db, server = any_db, any_db.server
    cleanup.callback(server.root.execute, "SET GLOBAL binlog_row_metadata = DEFAULT")
    server.root.execute("SET GLOBAL binlog_row_metadata = %s", ["FULL", "MINIMAL"][seed % 2])
    witnesses = create_database(server)
    one_topic = {"format": "connect-json", "routes": [{"rename": {"from": ".*", "to": "all"}}]}
    ddl = RandomDdl(db, server.is_mariadb, seed)
    for _ in range(10):
        ddl.run_one()
    gateway = start_gateway(db, **one_topic)

    history = []
    for step in range(STATEMENTS):
        if step == STATEMENTS // 2:
            gateway.start().catch_up(server)
        if step % (STATEMENTS // 2) == 0:
            gateway.stop()
        statement, table = ddl.run_one()
        if table in ddl.tables() and write_row(db, quote(table), f"{witnesses.name}.w{len(history):03}"):
            history.append(statement)

    followed = gateway.start().read("all", len(history))
    assert not [warning for warning in gateway.status()["warnings"] if "taken from the server" in str(warning)]
    fresh = sorted(
        start_gateway(witnesses, **one_topic).read("all", len(history)), key=lambda r: r.value["source"]["table"]
    )
    assert len(history) > STATEMENTS // 2
    for statement, from_log, from_snapshot in zip(history, followed, fresh, strict=True):
        assert described(from_log) == described(from_snapshot), statement
