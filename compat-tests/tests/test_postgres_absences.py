"""A table that has been out of its publication, however briefly, is noticed and brought back into line."""

import pytest

from capturing import interventions
from harness import wait_until
from publishing import install_trigger, wait_for_fold, wait_for_look

TABLES = (
    "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF t DEFAULT;"
    "CREATE TABLE plain (LIKE t INCLUDING ALL); INSERT INTO t VALUES (1, 0), (2, 0); INSERT INTO plain TABLE t"
)
WRITES = "UPDATE {0} SET n = 1; DELETE FROM {0} WHERE id = 1"


def await_repair(gateway, db, table):
    wait_for_fold(gateway, db, table)
    wait_until(lambda: f"public.{table}" in interventions(gateway), lambda: f"a note in {gateway.status()}")
    assert "left the publication" in interventions(gateway)


@pytest.mark.parametrize(
    ("table", "leave", "written", "come_back"),
    [
        ("plain", "ALTER PUBLICATION p DROP TABLE plain", "plain", "ALTER PUBLICATION p ADD TABLE plain"),
        ("t", "ALTER TABLE t DETACH PARTITION part", "part", "ALTER TABLE t ATTACH PARTITION part DEFAULT"),
        (
            "plain",
            "ALTER PUBLICATION p SET (publish = 'insert')",
            "plain",
            "ALTER PUBLICATION p SET (publish = 'insert, update, delete, truncate')",
        ),
        ("plain", "ALTER TABLE plain RENAME TO hiding", "hiding", "ALTER TABLE hiding RENAME TO plain"),
    ],
    ids=["dropped", "detached", "narrowed", "renamed"],
)
@pytest.mark.parametrize("mode", ["managed", "existing"])
def test_within_one_transaction(pg_db, start_gateway, mode, table, leave, written, come_back):
    pg_db.execute(TABLES)
    if mode == "existing":
        pg_db.execute("CREATE PUBLICATION p FOR TABLE t, plain WITH (publish_via_partition_root)")
    gateway = start_gateway(pg_db, publication={"name": "p", "mode": mode}, tables={"exclude": ["public.hiding"]})
    if mode == "existing":
        gateway.stop()
    pg_db.execute(f"{leave}; {WRITES.format(written)}; {come_back}")
    await_repair(gateway.start() if mode == "existing" else gateway, pg_db, table)


def test_for_long_enough_to_be_seen_and_without_snapshots(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, n int); CREATE PUBLICATION p FOR TABLE t")
    gateway = start_gateway(pg_db, snapshot="never", publication={"name": "p", "mode": "existing"})
    pg_db.execute(f"INSERT INTO t VALUES (1, 0), (2, 0); ALTER PUBLICATION p DROP TABLE t; {WRITES.format('t')}")
    wait_until(lambda: "public.t left the publication" in interventions(gateway), "the absence to be seen")
    pg_db.execute("ALTER PUBLICATION p ADD TABLE t")
    wait_for_fold(gateway, pg_db, "t")


def test_out_of_a_publication_that_names_no_tables(pg_db, start_gateway):
    pg_db.execute(f"{TABLES}; CREATE SCHEMA elsewhere")
    pg_db.root.execute("CREATE PUBLICATION p FOR ALL TABLES")
    install_trigger(pg_db)
    gateway = start_gateway(pg_db, publication={"name": "p", "mode": "existing"})
    pg_db.execute(f"ALTER TABLE plain SET UNLOGGED; {WRITES.format('plain')}; ALTER TABLE plain SET LOGGED")
    await_repair(gateway, pg_db, "plain")


def test_out_of_a_published_schema(pg_db, start_gateway):
    # Publications of schemas came with version 15.
    has_schemas = pg_db.server.series >= 15
    pg_db.execute(f"{TABLES}; CREATE SCHEMA elsewhere")
    pg_db.root.execute(f"CREATE PUBLICATION p FOR {'TABLES IN SCHEMA public' if has_schemas else 'ALL TABLES'}")
    gateway = start_gateway(pg_db, publication={"name": "p", "mode": "existing"}, schemas={"include": ["public"]})
    moved = "elsewhere.plain"
    pg_db.execute(
        f"ALTER TABLE plain SET SCHEMA elsewhere; {WRITES.format(moved)}; ALTER TABLE {moved} SET SCHEMA public"
    )
    await_repair(gateway, pg_db, "plain")


def test_upkeep_is_no_absence(pg_db, start_gateway):
    pg_db.execute(TABLES)
    gateway = start_gateway(pg_db, publication={"name": "p"})
    for sql in [
        "VACUUM FULL",
        "VACUUM FREEZE",
        "ALTER TABLE t ADD c int",
        "CREATE INDEX ON t (n)",
        "REINDEX TABLE plain",
    ]:
        pg_db.root.execute(sql)
    wait_for_look(gateway.restart(), pg_db)
    assert [len(gateway.read(pg_db.topic(table))) for table in ("t", "plain")] == [2, 2]
    assert interventions(gateway) == ""
