"""A row is decoded and keyed by the definition of its own time, also when the catalog is far ahead of the log."""

import json
import random

import pyarrow.parquet
import pytest

from capturing import await_failure, run_printed
from debezium.connector import imported
from harness import config_for
from harness.tiers import QUICK, wait_for_parquet
from publishing import changes, install_trigger, wait_for_fold, wait_for_look, wait_for_warning

NEW_ENUM = (
    "UPDATE t SET m = 'ok' WHERE m = 'sad'; CREATE TYPE new_mood AS ENUM ('ok', 'glad');"
    "ALTER TABLE t ALTER m TYPE new_mood USING m::text::new_mood; DROP TYPE mood; ALTER TYPE new_mood RENAME TO mood"
)
FULL = "CREATE TABLE t (a int PRIMARY KEY, b int NOT NULL); ALTER TABLE t REPLICA IDENTITY FULL"
NEW_KEY = "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (b)"


def stored_ids(gateway, topic):
    """For each row's `id`, its table's id and the ids of its columns, as Parquet has them."""
    found = {}
    for path in (gateway.storage / "topics" / topic).glob("*/*.parquet"):
        rows = pyarrow.parquet.read_table(path)
        table = json.loads(rows.schema.metadata[b"logweir.table"])
        ids = (table["id"], {column["name"]: column.get("id") for column in table["columns"]})
        found |= {row["id"]: ids for row in rows["after"].to_pylist()}
    return found


def present_ids(db):
    sql = "SELECT attname, attnum FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped"
    return db.scalar("SELECT 't'::regclass::int8"), {row["attname"]: row["attnum"] for row in db.query(sql)}


@pytest.mark.parametrize("has_trigger", [True, False])
def test_each_row_is_stored_with_the_ids_of_its_time(pg_db, start_gateway, has_trigger):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, gone int, a int, b int); ALTER TABLE t DROP gone")
    pg_db.execute("INSERT INTO t VALUES (0)")
    if has_trigger:
        install_trigger(pg_db)
    gateway, expected = start_gateway(pg_db, storage=QUICK), {0: present_ids(pg_db)}
    gateway.stop()
    steps = [
        "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b",
        "ALTER TABLE t RENAME a TO old; ALTER TABLE t ADD a text",
        "ALTER TABLE t DROP old",
        "ALTER TABLE t RENAME a TO c; ALTER TABLE t ALTER c TYPE varchar",
    ]
    if has_trigger:
        steps += ["ALTER TABLE t DROP c, ADD c varchar"] * 2 + ["DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY)"]
    for number, step in enumerate(steps, 1):
        pg_db.execute(f"{step}; INSERT INTO t VALUES ({number})")
        expected[number] = present_ids(pg_db)
    if not has_trigger:
        # Either the dropped column or the added one can have had this name.
        expected[1][1]["a"] = expected[3][1]["a"] = None
    gateway.start().read(pg_db.topic("t"), len(expected))
    wait_for_parquet(gateway, len(expected))

    assert stored_ids(gateway, pg_db.topic("t")) == expected


@pytest.mark.parametrize("has_trigger", [True, False])
def test_a_column_whose_enum_is_replaced_stays_in_an_imported_connectors_events(pg_db, start_gateway, has_trigger):
    pg_db.execute("CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE TABLE t (id int PRIMARY KEY, m mood)")
    if has_trigger:
        install_trigger(pg_db)
    gateway = start_gateway(imported(pg_db, {"publication.autocreate.mode": "filtered"}))
    gateway.stop()
    pg_db.execute("INSERT INTO t VALUES (1, 'sad')")
    pg_db.execute(NEW_ENUM)
    pg_db.execute("UPDATE t SET m = 'glad'")
    records = gateway.start().read(pg_db.topic("t"), 3)

    assert [record.after["m"] for record in records] == ["sad", "ok", "glad"]
    assert [b'"allowed":"sad,ok"' in record.raw_value for record in records] == [True, True, False]


@pytest.mark.parametrize("has_trigger", [True, False])
def test_a_type_that_came_and_went_unseen_is_known_from_the_trigger_or_stops_the_source(
    pg_db, start_gateway, has_trigger
):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY)")
    if has_trigger:
        install_trigger(pg_db)
    gateway = start_gateway(pg_db)
    gateway.kill()
    pg_db.execute("INSERT INTO t VALUES (1)")
    pg_db.execute("CREATE DOMAIN size AS int; ALTER TABLE t ADD s size[]; INSERT INTO t VALUES (2, '{5}')")
    pg_db.execute("DROP DOMAIN size CASCADE")
    gateway.start()

    if has_trigger:
        assert changes(gateway.read(pg_db.topic("t"), 2)) == [("c", {"id": 1}), ("c", {"id": 2, "s": [5]})]
    else:
        error = await_failure(gateway)
        assert "the type of its column s at that time cannot be known" in error["cause"]
        assert changes(gateway.read_until(pg_db.topic("t"), len)) == [("c", {"id": 1})]
        run_printed(gateway, error["remedy"], "source set-aside")
        gateway.catch_up(pg_db.server)
        run_printed(gateway, error["remedy"], "snapshot")
        wait_for_fold(gateway, pg_db, "t")


@pytest.mark.parametrize("trigger", ["working", "absent", "disabled for a moment"])
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_key_that_changed_while_the_gateway_was_down_is_known_or_stops_the_source(pg_db, start_gateway, trigger, how):
    pg_db.execute(FULL)
    if trigger != "absent":
        install_trigger(pg_db)
    gateway = start_gateway(pg_db)
    pg_db.execute("INSERT INTO t VALUES (0, 0)")
    gateway.read(pg_db.topic("t"), 1)
    getattr(gateway, how)()
    pg_db.execute("INSERT INTO t VALUES (1, 2)")
    if trigger == "disabled for a moment":
        switch = "ALTER EVENT TRIGGER " + pg_db.scalar("SELECT min(evtname::text) FROM pg_event_trigger")
        pg_db.root.execute(f"{switch} DISABLE; {NEW_KEY}; {switch} ENABLE ALWAYS")
    else:
        pg_db.execute(NEW_KEY)
    pg_db.execute("INSERT INTO t VALUES (3, 4)")
    gateway.start()

    if trigger == "working":
        assert [record.key for record in gateway.read(pg_db.topic("t"), 3)] == [{"a": 0}, {"a": 1}, {"b": 4}]
    else:
        assert "its key at that time cannot be known" in await_failure(gateway)["cause"]
        assert {record.after["a"] for record in gateway.read(pg_db.topic("t"))} <= {0}


def test_without_the_trigger_ddl_that_leaves_no_doubt_does_not_stop_the_source(pg_db, start_gateway):
    pg_db.execute(f"{FULL}; CREATE TABLE keyless (a int); CREATE TABLE dropped (LIKE t INCLUDING ALL)")
    pg_db.execute("ALTER TABLE dropped REPLICA IDENTITY FULL")
    gateway = start_gateway(pg_db, exact_tables=False)
    pg_db.execute(NEW_KEY)
    pg_db.execute("INSERT INTO t VALUES (1, 2)")
    gateway.read(pg_db.topic("t"), 1)
    pg_db.execute("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (b, a)")
    wait_for_look(gateway, pg_db)
    gateway.stop()
    pg_db.execute("INSERT INTO t VALUES (3, 4); ALTER TABLE t RENAME b TO c; REINDEX TABLE t")
    pg_db.execute("INSERT INTO dropped VALUES (5, 6); DROP TABLE dropped")
    pg_db.execute("INSERT INTO keyless VALUES (7); ALTER TABLE keyless ADD PRIMARY KEY (a)")
    gateway.start()

    assert [list(r.key.items()) for r in gateway.read(pg_db.topic("t"), 2)] == [[("b", 2)], [("b", 4), ("a", 3)]]
    assert gateway.read(pg_db.topic("dropped"), 1)[0].key == {"a": 5}
    assert gateway.read(pg_db.topic("keyless"), 1)[0].key is None


def test_under_random_ddl_and_kills_every_row_has_its_columns_and_its_key(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, k int NOT NULL)")
    install_trigger(pg_db)
    gateway, chance = start_gateway(pg_db, partitions=1), random.Random(6)
    key, extras, expected = ["id"], [], []
    for number in range(90):
        match chance.randrange(4):
            case 0:
                key = chance.choice([[], ["id"], ["k"], ["id", "k"], ["k", "id"]])
                ddl = "ALTER TABLE t DROP CONSTRAINT IF EXISTS t_pkey" + f", ADD PRIMARY KEY ({','.join(key)})" * bool(
                    key
                )
            case 1:
                ddl = f"ALTER TABLE t REPLICA IDENTITY {chance.choice(['FULL', 'DEFAULT'])}"
            case 2 if extras:
                ddl = f"DROP DOMAIN {extras.pop(chance.randrange(len(extras)))} CASCADE"
            case _:
                extras.append(f"c{number}")
                ddl = f"CREATE DOMAIN c{number} AS int; ALTER TABLE t ADD c{number} c{number}"
        row = dict.fromkeys(["id", "k", *extras], number)
        pg_db.execute(f"{ddl}; INSERT INTO t VALUES ({','.join(map(str, row.values()))})")
        expected.append((key, row))
        if number % 15 == 7:
            gateway.kill()
        elif number % 15 == 14:
            gateway.start()

    assert [(list(r.key or []), r.after) for r in gateway.read(pg_db.topic("t"), len(expected))] == expected
    assert gateway.status()["jumps"] == 0


def test_a_key_is_the_same_in_a_snapshot_and_in_the_log(pg_db, start_gateway):
    # Temporal keys came with version 18.
    stay = "stay WITHOUT OVERLAPS" if pg_db.server.series >= 18 else "stay"
    tables = {
        "temporal": (f"PRIMARY KEY (room, {stay})", "DEFAULT", ["room", "stay"]),
        "temporal_full": (f"PRIMARY KEY (room, {stay})", "FULL", ["room", "stay"]),
        "temporal_unique": (f"CONSTRAINT u UNIQUE (room, {stay})", "USING INDEX u", ["room", "stay"]),
        "covering": ("PRIMARY KEY (stay, room) INCLUDE (n)", "DEFAULT", ["stay", "room"]),
        "deferred": ("PRIMARY KEY (room, stay) DEFERRABLE", "FULL", ["room", "stay"]),
        "excluding": ("EXCLUDE USING gist (room WITH =, stay WITH &&)", "FULL", []),
        "generated": (
            "g int GENERATED ALWAYS AS (lower(stay)) STORED, PRIMARY KEY (room, g)",
            "DEFAULT",
            ["room", "g"] if pg_db.server.series >= 18 else [],
        ),
    }
    pg_db.root.execute("CREATE EXTENSION btree_gist")
    for name, (constraint, identity, _) in tables.items():
        pg_db.execute(
            f"CREATE TABLE {name} (room int NOT NULL, stay int4range NOT NULL, n int, {constraint});"
            f"ALTER TABLE {name} REPLICA IDENTITY {identity};"
            f"INSERT INTO {name} SELECT i % 2, int4range(i, i + 1), i FROM generate_series(1, 7) i"
        )
    gateway = start_gateway(config_for(pg_db, snapshots={"chunk_rows": 2}))
    for name, (_, _, key) in tables.items():
        pg_db.execute(f"UPDATE {name} SET n = 0 WHERE n = 1")
        records = gateway.read(pg_db.topic(name), 8)
        assert sorted(record.after["n"] for record in records) == list(range(8)), name
        assert [list(record.key or []) for record in records] == [key] * 8, name
        assert records[-1].raw_key == next(record.raw_key for record in records if record.after["n"] == 1), name
    wait_for_warning(gateway, "snapshot", present=False)
