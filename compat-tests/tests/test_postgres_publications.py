"""What logweir publishes, what it backfills, and that it does the database no harm."""

from harness import logweir, lsn_number, wait_until
from publishing import wait_for_fold, wait_for_warning


def test_a_table_without_identity_takes_updates_and_is_backfilled_once_it_has_one(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int, n int); INSERT INTO t VALUES (1, 0)")
    gateway = start_gateway(pg_db, exact_tables=False)
    for sql in ["INSERT INTO t VALUES (2, 0)", "UPDATE t SET n = 1", "DELETE FROM t WHERE id = 1"]:
        pg_db.execute(sql)
    assert [record.op for record in gateway.read(pg_db.topic("t"), 2)] == ["r", "c"]
    wait_for_warning(gateway, "updates and deletes of public.t are not captured")

    pg_db.execute("ALTER TABLE t ADD PRIMARY KEY (id)")
    assert gateway.read(pg_db.topic("t"), 3)[2].after == {"id": 2, "n": 1}
    wait_for_warning(gateway, "public.t", present=False)

    pg_db.execute("ALTER TABLE t REPLICA IDENTITY NOTHING")
    wait_for_warning(gateway, "updates and deletes of public.t are not captured")
    pg_db.execute("UPDATE t SET n = 2")


def test_a_new_table_is_backfilled_with_the_rows_of_a_transaction_that_began_before_it_was_published(
    pg_db, start_gateway
):
    gateway = start_gateway(pg_db, snapshot="never")
    gateway.stop()
    pg_db.execute('CREATE SCHEMA "odd ""one"; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)')
    pg_db.execute('CREATE TABLE "odd ""one"."a;b" (id int PRIMARY KEY)')
    with pg_db.connect() as slow:
        slow.execute("BEGIN; INSERT INTO t VALUES (2)")
        gateway.start().wait_for_state("snapshotting")
        pg_db.execute("INSERT INTO t VALUES (3)")
        gateway.read(pg_db.topic("t"), 1)
        slow.execute("COMMIT")
    gateway.wait_for_state()

    assert sorted(record.key["id"] for record in gateway.read(pg_db.topic("t"), 3)) == [1, 2, 3]
    assert gateway.read("shop.odd__one.a_b") == []


def test_a_table_added_to_the_configuration_or_put_back_is_backfilled(pg_db, start_gateway):
    pg_db.execute(
        "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL); INSERT INTO b VALUES (1)"
    )
    gateway = start_gateway(pg_db, tables={"include": ["public.a"]}, publication={"name": "mine"})
    assert pg_db.query("SELECT tablename FROM pg_publication_tables") == [{"tablename": "a"}]
    del gateway.source["tables"]
    wait_for_fold(gateway.restart(), pg_db, "b")

    gateway.stop()
    pg_db.execute("ALTER PUBLICATION mine DROP TABLE b")
    pg_db.execute("UPDATE b SET id = 2")
    wait_for_fold(gateway.start(), pg_db, "b")


def test_status_names_the_tables_that_cannot_be_captured(pg_db, start_gateway):
    pg_db.execute("CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)")
    pg_db.root.execute("CREATE TABLE theirs (id int PRIMARY KEY); INSERT INTO theirs VALUES (1)")
    gateway = start_gateway(pg_db)
    wait_for_warning(gateway, "public.scratch is not captured, because it is unlogged")
    wait_for_warning(gateway, "public.theirs is not captured, because only its owner")

    pg_db.root.execute("ALTER TABLE theirs OWNER TO cdc")
    wait_for_fold(gateway, pg_db, "theirs")


def test_a_partitioned_table_has_one_topic_and_an_attached_partition_is_backfilled(pg_db, start_gateway):
    pg_db.execute(
        "CREATE TABLE p (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);"
        "CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10); ALTER TABLE p REPLICA IDENTITY FULL;"
        "INSERT INTO p VALUES (1, 0); CREATE TABLE p2 (LIKE p); INSERT INTO p2 VALUES (15, 0)"
    )
    gateway = start_gateway(pg_db, tables={"include": ["public.p"]})
    wait_for_warning(gateway, "the partition public.p1 has another replica identity")
    pg_db.execute("UPDATE p SET n = 1")
    pg_db.execute("ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (10) TO (20)")
    records = wait_for_fold(gateway, pg_db, "p")
    assert [(record.op, record.key["id"]) for record in records] == [("r", 1), ("u", 1), ("r", 15)]

    pg_db.execute("ALTER TABLE p DETACH PARTITION p1")
    wait_for_fold(gateway, pg_db, "p")


def test_generated_columns_never_break_writes_and_are_alike_on_both_paths(pg_db, start_gateway):
    pg_db.execute(
        "CREATE TABLE t (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED);"
        "ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t (id, n) VALUES (1, 2)"
    )
    gateway = start_gateway(pg_db)
    pg_db.execute("UPDATE t SET n = 3")
    read, update = gateway.read(pg_db.topic("t"), 2)
    assert read.after == update.before == {"id": 1, "n": 2} | ({"twice": 4} if pg_db.server.series >= 18 else {})


def test_a_snapshot_covers_the_rows_and_columns_of_an_existing_publication(pg_db, start_gateway):
    # Column lists and row filters came with version 15.
    narrows = pg_db.server.series >= 15
    pg_db.execute(
        "CREATE TABLE t (id int PRIMARY KEY, secret text); CREATE TABLE child () INHERITS (t);"
        "INSERT INTO t VALUES (1, 's'), (2, 's'); INSERT INTO child VALUES (4, 's');"
        "CREATE PUBLICATION given FOR TABLE ONLY t" + (" (id) WHERE (id % 2 = 0)" if narrows else "")
    )
    gateway = start_gateway(pg_db, publication={"name": "given", "mode": "existing"})
    pg_db.execute("INSERT INTO t VALUES (5, 's'), (6, 's')")
    expected = [{"id": 2}, {"id": 6}] if narrows else [{"id": id_, "secret": "s"} for id_ in (1, 2, 5, 6)]
    assert [record.after for record in gateway.read(pg_db.topic("t"), len(expected))] == expected
    wait_for_warning(gateway, "public.child is not captured, because it is not in the publication given")


def test_chunks_follow_the_order_of_an_extensions_key_and_a_condition_stays_one(pg_db, start_gateway):
    pg_db.root.execute("CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; GRANT USAGE ON SCHEMA ext TO cdc")
    pg_db.execute("CREATE TABLE t (k ext.citext, n int, PRIMARY KEY (k, n))")
    pg_db.insert("t", [(key, number) for key in "aBcDe" for number in (1, 2, 3)])
    gateway = start_gateway(pg_db, snapshots={"chunk_rows": 2})
    assert len(wait_for_fold(gateway, pg_db, "t", "k", "n")) == 15

    for condition in ["true) UNION SELECT 'x', 1 WHERE (true", "n = $$)$$", "nothing > 1"]:
        assert gateway.cli("snapshot", "shop", "t", "--where", condition, check=False).returncode == 1
    gateway.cli("snapshot", "shop", "t", "--where", "n = 2")
    assert [record.key["k"] for record in gateway.read(pg_db.topic("t"), 20)[15:]] == list("aBcDe")


def test_a_commit_that_is_logged_but_not_yet_visible_is_not_undone_by_a_backfill(start_postgres, start_gateway):
    server = start_postgres()
    db = server.create_database()
    db.execute("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0)")
    gateway = start_gateway(db)
    server.configure(synchronous_standby_names="absent")
    with db.connect() as blocked:
        blocked.connection.pgconn.send_query(b"DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (50, 0)")
        gateway.read(db.topic("t"), 5)
        gateway.cli("snapshot", "shop", "t")
        waits = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'SELECT DISTINCT virtualtransaction%'"
        wait_until(lambda: server.root.scalar(waits), "the backfill to wait for the commit")
        server.configure(synchronous_standby_names="")
        gateway.wait_for_state()
    assert [record.key["id"] for record in gateway.read(db.topic("t"), 7)[5:]] == [2, 50]


def test_the_slot_advances_while_only_another_database_is_busy(pg_db, create_database, start_gateway):
    gateway, server = start_gateway(pg_db), pg_db.server
    create_database(server).execute("CREATE TABLE noise AS SELECT generate_series(1, 50000)")
    end, name = lsn_number(server.lsn()), gateway.status()["slot"]
    wait_until(lambda: lsn_number(server.slots()[name]["confirmed_flush_lsn"]) >= end, "the slot to advance")
    wait_until(lambda: "retained_wal_bytes" in gateway.status(), "the retained WAL in the status")
    assert 'logweir_source_retained_wal_bytes{source="shop"} ' in gateway.http("/metrics").text


def test_teardown_removes_the_slot_and_the_publications_of_a_stopped_source(pg_db, start_gateway):
    gateway = start_gateway(pg_db)
    slot, config = gateway.status()["slot"], gateway.write_config()
    assert "is in use" in gateway.cli("teardown", "--config", config, check=False).stderr
    gateway.stop()
    wait_until(lambda: not pg_db.server.slots()[slot]["active"], "the slot to be released")

    assert f"removed the slot {slot}" in gateway.cli("teardown", "--config", config).stdout
    assert slot not in pg_db.server.slots()
    assert pg_db.query("SELECT FROM pg_publication") == []


def test_check_explains_settings_grants_slots_and_identities(start_postgres):
    server = start_postgres({"wal_level": "replica", "max_replication_slots": 0})
    server.create_user("plain", "plain-password", "")
    db = server.create_database()
    db.execute("CREATE TABLE t (id int)")
    result = logweir("check", server.url(db.name, "plain", "plain-password"), check=False)
    assert result.returncode == 1
    for advice in [
        "ALTER SYSTEM SET wal_level = logical",
        'ALTER ROLE "plain" REPLICATION',
        f'GRANT CREATE ON DATABASE "{db.name}" TO "plain"',
        "max_replication_slots",
    ]:
        assert advice in result.stdout

    server.settings |= {"wal_level": "logical", "max_replication_slots": 4}
    server.restart()
    assert "the source sets REPLICA IDENTITY FULL on it" in logweir("check", db.url).stdout


def test_a_table_that_ddl_keeps_locked_does_not_stop_the_stream_of_another(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE busy (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY)")
    gateway = start_gateway(pg_db)
    with pg_db.connect() as migration:
        migration.execute("BEGIN; ALTER TABLE busy ADD n int")
        gateway.restart()
        pg_db.execute("INSERT INTO t VALUES (1)")
        assert len(gateway.read(pg_db.topic("t"), 1)) == 1
