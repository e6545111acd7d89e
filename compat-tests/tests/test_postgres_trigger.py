"""The event trigger: publications and replica identities are right inside the DDL's own transaction."""

import subprocess

import psycopg
import pytest
from confluent_kafka.admin import AdminClient

from capturing import interventions
from harness import config_for, logweir, wait_until
from harness.mysql import CDC_PASSWORD
from harness.postgres import quote
from harness.tools import tool
from harness.waiting import DEADLINE_SECONDS
from publishing import (
    changes,
    identity_of,
    install_trigger,
    published,
    trigger_sql,
    wait_for_fold,
    wait_for_look,
    wait_for_warning,
)

OUTBOX = "CREATE TABLE outbox (id int PRIMARY KEY); INSERT INTO outbox VALUES (1); DELETE FROM outbox"
NEW_KEY = "ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET n = 5; ALTER TABLE t ADD PRIMARY KEY (id, n)"


@pytest.fixture
def create_role(pg_db):
    """Gives a new role's name, which needs quoting. Roles are the server's, so the fixture drops them again."""
    names = []

    def create(attributes):
        names.append(f"role {len(names)} of '{pg_db.name}\" $$")
        pg_db.server.create_user(names[-1], CDC_PASSWORD, attributes)
        return names[-1]

    yield create
    pg_db.drop()
    for name in names:
        pg_db.server.root.execute(f"DROP ROLE {quote(name)}")


def topics(gateway):
    return set(AdminClient({"bootstrap.servers": gateway.broker}).list_topics(timeout=DEADLINE_SECONDS).topics)


def leftovers(db):
    return db.query(
        "SELECT evtname FROM pg_event_trigger UNION SELECT pubname FROM pg_publication "
        "UNION SELECT nspname FROM pg_namespace WHERE nspname LIKE 'logweir%'"
    )


@pytest.mark.parametrize("is_up", [True, False])
@pytest.mark.parametrize("installer", ["source", "admin"])
def test_a_new_table_is_captured_from_its_first_row_and_only_once(pg_db, start_gateway, create_role, installer, is_up):
    url = pg_db.server.url(pg_db.name, create_role("SUPERUSER")) if installer == "source" else pg_db.url
    if installer == "source":
        assert "event trigger" not in logweir("check", url).stdout
        assert leftovers(pg_db) == []
    gateway = start_gateway(config_for(pg_db, url=url))
    if not is_up:
        gateway.kill()
    if installer == "admin":
        install_trigger(pg_db)
    pg_db.execute(OUTBOX)
    pg_db.execute("CREATE TABLE log (n int); INSERT INTO log VALUES (1), (2); UPDATE log SET n = 3 WHERE n = 1")
    pg_db.execute("CREATE TABLE brief (id int PRIMARY KEY); INSERT INTO brief VALUES (7); DROP TABLE brief")
    pg_db.execute("CREATE TABLE copied AS SELECT 8 AS id")
    wait_for_look(gateway if is_up else gateway.start(), pg_db)

    assert changes(gateway.read(pg_db.topic("outbox"), 3)) == [("c", {"id": 1}), ("d", {"id": 1})]
    assert changes(gateway.read(pg_db.topic("log"), 3)) == [("c", {"n": 1}), ("c", {"n": 2}), ("u", {"n": 3})]
    assert changes(gateway.read(pg_db.topic("brief"), 1)) == [("c", {"id": 7})]
    assert changes(gateway.read(pg_db.topic("copied"), 1)) == [("r", {"id": 8})]
    assert "shop.message" not in topics(gateway)
    assert (gateway.status()["warnings"], interventions(gateway)) == ([], "")
    assert "event trigger" not in logweir("check", url).stdout


def test_without_the_trigger_status_names_each_table_that_was_written_before_it_was_published(pg_db, start_gateway):
    gateway = start_gateway(pg_db)
    gateway.stop()
    pg_db.execute(f"{OUTBOX}; CREATE TABLE filled AS SELECT 1 AS id; CREATE TABLE empty (id int PRIMARY KEY)")
    wait_for_warning(gateway.start(), "public.filled, public.outbox: written before it was published")
    gateway.read(pg_db.topic("filled"), 1)
    pg_db.execute("INSERT INTO empty VALUES (1)")
    wait_for_warning(gateway.restart(), "public.filled, public.outbox: written before it was published")
    assert "public.empty" not in " ".join(gateway.status()["warnings"])

    install_trigger(pg_db)
    wait_for_warning(gateway, "written before", present=False)


def test_a_migration_that_replaces_the_key_runs_and_each_change_has_the_key_of_its_time(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)")
    install_trigger(pg_db)
    gateway = start_gateway(pg_db)
    gateway.kill()
    pg_db.execute(f"UPDATE t SET n = 1; {NEW_KEY}; DELETE FROM t")
    wait_for_look(gateway.start(), pg_db)

    records = [record for record in gateway.read(pg_db.topic("t"), 7) if not record.is_tombstone]
    assert [(r.op, r.key) for r in records] == [
        ("r", {"id": 1}),
        ("u", {"id": 1}),
        ("u", None),
        ("d", {"id": 1, "n": 5}),
        ("d", {"id": 1}),
    ]
    assert (records[2].before, records[2].after) == ({"id": 1, "n": 1}, {"id": 1, "n": 5})
    assert identity_of(pg_db, "t") == "d"


@pytest.mark.parametrize(
    ("ddl", "identity"),
    [
        ("ALTER TABLE t REPLICA IDENTITY NOTHING", "d"),
        ("ALTER TABLE t DROP id", "f"),
        ("DROP DOMAIN serial_number CASCADE", "f"),
        ("ALTER TABLE t REPLICA IDENTITY USING INDEX other; DROP INDEX other", "d"),
        ("ALTER TABLE t REPLICA IDENTITY USING INDEX other; ALTER TABLE t DROP id; DROP INDEX CONCURRENTLY other", "f"),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE", "f"),
        ("SET session_replication_role = replica; ALTER TABLE t DROP id", "f"),
        ("ALTER TABLE t DROP id; ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE t ADD PRIMARY KEY (u)", "f"),
    ],
)
def test_however_a_table_loses_its_identity_its_next_update_is_taken_and_captured(pg_db, start_gateway, ddl, identity):
    pg_db.execute(
        "CREATE DOMAIN serial_number AS int; CREATE TABLE t (id serial_number PRIMARY KEY, u int NOT NULL, n int);"
        "CREATE UNIQUE INDEX other ON t (u); INSERT INTO t VALUES (1, 1, 0)"
    )
    install_trigger(pg_db)
    gateway = start_gateway(pg_db)
    gateway.stop()
    for statement in [*ddl.split("; "), "UPDATE t SET n = 1"]:
        pg_db.root.execute(statement)

    assert identity_of(pg_db, "t") == identity
    assert [(r.op, r.after["n"]) for r in gateway.start().read(pg_db.topic("t"), 2)] == [("r", 0), ("u", 1)]


@pytest.mark.parametrize("via_root", [True, False])
def test_partitions_are_captured_from_their_first_row(pg_db, start_gateway, via_root):
    install_trigger(pg_db)
    gateway = start_gateway(pg_db, publication={"via_root": via_root}, exact_tables=False)
    gateway.stop()
    pg_db.execute(
        "CREATE TABLE p (id int, n int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);"
        "INSERT INTO p VALUES (1, 0); UPDATE p SET n = 1; ALTER TABLE p ADD PRIMARY KEY (id);"
        "CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); INSERT INTO p VALUES (2, 0);"
        "ALTER TABLE p DROP CONSTRAINT p_pkey; UPDATE p SET n = 2 WHERE id = 2; ALTER TABLE p ADD PRIMARY KEY (id)"
    )
    assert [identity_of(pg_db, table) for table in ("p", "p1", "p2")] == ["d"] * 3
    wait_for_look(gateway.start(), pg_db)

    records = [record for table in (["p"] if via_root else ["p1", "p2"]) for record in gateway.read(pg_db.topic(table))]
    assert [(r.op, r.key, r.after["n"]) for r in records] == [
        ("c", None, 0),
        ("u", None, 1),
        ("c", {"id": 2}, 0),
        ("u", None, 2),
    ]
    gateway.stop()
    pg_db.execute("ALTER TABLE p DETACH PARTITION p1")
    assert "p1" in published(pg_db)


def test_a_table_that_cannot_have_a_full_identity_takes_updates_and_is_repaired(pg_db, start_gateway):
    # Virtual columns came with version 18.
    is_virtual = pg_db.server.series >= 18
    column = f"twice int GENERATED ALWAYS AS (n * 2) {'VIRTUAL' if is_virtual else 'STORED'}"
    pg_db.execute(f"CREATE TABLE t (id int PRIMARY KEY, n int, {column}); INSERT INTO t VALUES (1, 0), (2, 0)")
    install_trigger(pg_db)
    gateway = start_gateway(pg_db)
    pg_db.execute(
        "ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET n = 5; ALTER TABLE t ADD PRIMARY KEY (id);"
        "DELETE FROM t WHERE id = 2"
    )
    wait_for_look(gateway, pg_db)

    assert changes(gateway.read(pg_db.topic("t")))[2:].count(("r" if is_virtual else "u", {"id": 1, "n": 5})) == 1
    assert ("public.t left the publication" in interventions(gateway)) == is_virtual


def test_only_selected_tables_that_the_role_could_publish_are_touched(pg_db, start_gateway):
    install_trigger(pg_db)
    tables = {"include": [r"public\.(?!tmp)\w+_\d{1,3}", "public.Plain_", "public.a$b"], "exclude": [r".*\bold.*"]}
    start_gateway(pg_db, tables=tables, schemas={"exclude": ["other"]}).stop()
    chosen, others = {"a_1", "订单_22", "plain_", "a$b"}, {"tmp_1", "a_1234", "old_1", "plainx"}
    for name in chosen | others:
        pg_db.execute(f'CREATE TABLE "{name}" (id int)')
    pg_db.execute("CREATE TEMP TABLE temp_1 (id int); CREATE UNLOGGED TABLE unlogged_1 (id int)")
    pg_db.root.execute("CREATE TABLE theirs_1 (id int)")

    assert published(pg_db) == chosen
    assert {row["relname"] for row in pg_db.query("SELECT relname FROM pg_class WHERE relreplident = 'f'")} == chosen
    pg_db.execute("ALTER TABLE tmp_1 RENAME TO b_1; ALTER TABLE unlogged_1 SET LOGGED")
    assert published(pg_db) == chosen | {"b_1", "unlogged_1"}


def test_the_application_needs_no_permissions_on_the_trigger(pg_db, start_gateway, create_role):
    application = create_role("ROLE cdc")
    pg_db.root.execute("GRANT CREATE ON SCHEMA public TO PUBLIC")
    install_trigger(pg_db)
    gateway = start_gateway(pg_db)
    gateway.stop()
    with pg_db.server.connect(pg_db.name, application) as session:
        session.execute(OUTBOX)
    assert changes(gateway.start().read(pg_db.topic("outbox"), 3)) == [("c", {"id": 1}), ("d", {"id": 1})]


def test_check_names_a_pattern_that_the_trigger_cannot_match(pg_db, make_gateway):
    gateway = make_gateway(pg_db, tables={"exclude": [r"public\.\p{Han}+"]})
    assert r"cannot match the pattern `public\.\p{Han}+`" in logweir("check", "--config", gateway.write_config()).stdout


def test_a_table_is_made_unlogged_as_the_manual_says(pg_db, start_gateway):
    install_trigger(pg_db)
    gateway = start_gateway(pg_db, publication={"name": "mine"})
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE keyless (id int); INSERT INTO t VALUES (1)")
    gateway.read(pg_db.topic("t"), 1)
    wait_for_look(gateway, pg_db)
    for table in ("t", "keyless"):
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
            pg_db.execute(f"ALTER TABLE {table} SET UNLOGGED")
        pg_db.execute(f"ALTER PUBLICATION mine DROP TABLE {table}; ALTER TABLE {table} SET UNLOGGED")
    pg_db.execute("UPDATE t SET id = 2; ALTER TABLE t SET LOGGED")

    wait_for_fold(gateway, pg_db, "t")


def test_the_statement_succeeds_whatever_the_trigger_meets(pg_db, start_gateway):
    install_trigger(pg_db)
    start_gateway(pg_db, publication={"name": "mine"}).stop()
    with pg_db.connect() as holder:
        holder.execute("BEGIN; ALTER PUBLICATION mine RENAME TO held")
        pg_db.execute("CREATE TABLE blocked (id int PRIMARY KEY)")
        holder.execute("ROLLBACK")
    pg_db.execute("COMMENT ON PUBLICATION mine IS 'logweir: tables {'; CREATE TABLE garbled (id int)")
    name = pg_db.scalar("SELECT min(evtname::text) FROM pg_event_trigger")
    pg_db.root.execute(f"DROP MATERIALIZED VIEW {name}.secret")
    pg_db.execute("CREATE TABLE unsigned (id int); DROP TABLE blocked, garbled, unsigned")

    assert "trigger is disabled" in logweir("check", pg_db.url).stdout


def test_a_search_path_and_temporary_objects_cannot_stand_in_for_the_systems(pg_db, start_gateway):
    install_trigger(pg_db)
    start_gateway(pg_db).stop()
    pg_db.execute(
        "CREATE SCHEMA mine; SET search_path = mine, pg_temp, pg_catalog; SET standard_conforming_strings = off;"
        "CREATE FUNCTION cardinality(oid[]) RETURNS int LANGUAGE sql AS 'SELECT 0';"
        "CREATE TEMP TABLE pg_publication (oid oid); CREATE TEMP TABLE pg_class (oid oid)"
    )
    pg_db.execute('CREATE TABLE public."t; --\'%s" (id int)')
    pg_db.close()
    assert published(pg_db) == {"t; --'%s"}


def test_messages_have_no_statement_or_default_and_a_forged_one_changes_nothing(pg_db, start_gateway, create_role):
    pg_db.root.execute("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC")
    pg_db.root.execute("ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO PUBLIC")
    install_trigger(pg_db)
    gateway = start_gateway(pg_db)
    pg_db.execute("CREATE PUBLICATION other")
    pg_db.execute("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", pg_db.name)
    pg_db.execute("CREATE TABLE t (a int PRIMARY KEY, b int NOT NULL, c text DEFAULT 'hunter2') /* hunter2 */")
    pg_db.execute("ALTER TABLE t REPLICA IDENTITY FULL")
    pg_db.execute("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (b)")
    options = "'proto_version', '1', 'publication_names', 'other', 'messages', 'true'"
    logged = pg_db.query(f"SELECT data FROM pg_logical_slot_peek_binary_changes(%s, NULL, NULL, {options})", pg_db.name)
    messages = [row["data"] for row in logged if row["data"].startswith(b"M") and row["data"].endswith(b"}")]
    assert len(messages) == 3
    assert b"hunter2" not in b"".join(messages)

    prefix, _, rest = messages[1][10:].partition(b"\0")
    with pg_db.server.connect(pg_db.name, create_role("")) as stranger:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            stranger.execute(f"SELECT * FROM {prefix.decode()}.secret")
        for content in (rest[4:], b"", b"0" * 64 + rest[68:]):
            stranger.execute("SELECT pg_logical_emit_message(true, %s, %s::bytea)", prefix.decode(), content)
    pg_db.execute("INSERT INTO t VALUES (1, 2)")
    assert gateway.read(pg_db.topic("t"), 1)[0].key == {"b": 2}


def test_the_databases_owner_can_still_dump_it(pg_db, start_gateway):
    pg_db.root.execute(trigger_sql(pg_db.url))
    start_gateway(pg_db)
    pg_db.execute("CREATE TABLE t (id int)")
    name = pg_db.scalar("SELECT min(evtname::text) FROM pg_event_trigger")
    secret = pg_db.scalar(f"SELECT inner_key FROM {name}.secret")
    pg_db.root.execute(f"REVOKE ALL ON SCHEMA {name} FROM cdc; REVOKE ALL ON {name}.secret FROM cdc")

    pg_dump = tool(f"postgresql-{pg_db.server.series}").resolve().with_name("pg_dump")
    dump = subprocess.run([pg_dump, pg_db.url], capture_output=True, text=True, check=True).stdout
    assert "CREATE TABLE public.t" in dump
    assert secret not in dump


def test_deployments_share_a_database_and_the_last_of_a_role_takes_its_trigger_away(pg_db, start_gateway, create_role):
    other_url = pg_db.server.url(pg_db.name, create_role("REPLICATION IN ROLE cdc"))
    install_trigger(pg_db)
    install_trigger(pg_db, other_url)
    gateways = [start_gateway(config_for(pg_db, url=url)) for url in (pg_db.url, pg_db.url, other_url)]
    pg_db.execute("CREATE TABLE t (id int); INSERT INTO t VALUES (1); UPDATE t SET id = 2")
    for gateway in gateways:
        wait_for_look(gateway, pg_db)
        assert changes(gateway.read(pg_db.topic("t"))) == [("c", {"id": 1}), ("u", {"id": 2})]
        assert "shop.message" not in topics(gateway)

    for gateway, triggers_left in zip(gateways, (4, 2, 0), strict=True):
        pg_db.execute("UPDATE t SET id = 3")
        gateway.stop()
        before = leftovers(pg_db)
        plan = gateway.cli("teardown", "--config", gateway.write_config(), "--dry-run").stdout
        assert ("the event trigger" in plan, leftovers(pg_db)) == (triggers_left < 4, before)
        gateway.cli("teardown", "--config", gateway.write_config())
        assert pg_db.scalar("SELECT count(*) FROM pg_event_trigger") == triggers_left
    assert leftovers(pg_db) == []


def test_teardown_gives_a_table_its_identity_back(pg_db, start_gateway):
    install_trigger(pg_db)
    gateway = start_gateway(pg_db)
    pg_db.execute("CREATE TABLE t (id int)")
    assert identity_of(pg_db, "t") == "f"
    gateway.stop()
    assert "removed the event trigger" in gateway.cli("teardown", "--config", gateway.write_config()).stdout
    assert (identity_of(pg_db, "t"), leftovers(pg_db)) == ("d", [])


def test_an_admin_who_is_no_superuser_can_own_the_trigger(pg_db, start_gateway, create_role):
    """As on a managed service, where only the last step is the provider's."""
    admin = create_role("CREATEROLE IN ROLE cdc")
    own, _, rest = trigger_sql(pg_db.url).partition("CREATE EVENT TRIGGER")
    with pg_db.server.connect(pg_db.name, admin) as session:
        session.execute(f"{own} COMMIT")
    pg_db.root.execute(f"BEGIN; CREATE EVENT TRIGGER {rest}")
    gateway = start_gateway(pg_db)
    gateway.stop()
    pg_db.execute("CREATE TABLE t (id int); INSERT INTO t VALUES (1); DELETE FROM t")
    assert changes(gateway.start().read(pg_db.topic("t"), 2)) == [("c", {"id": 1}), ("d", {"id": 1})]

    url = pg_db.server.url(pg_db.name, create_role("REPLICATION CREATEROLE IN ROLE cdc"))
    start_gateway(config_for(pg_db, url=url))
    assert "CREATE EVENT TRIGGER" in trigger_sql(url)


@pytest.mark.parametrize("publication", [{"trigger": False}, {"mode": "existing", "name": "given"}])
def test_a_superuser_installs_nothing_where_it_is_told_not_to(pg_db, start_gateway, create_role, publication):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE PUBLICATION given FOR TABLE t")
    url = pg_db.server.url(pg_db.name, create_role("SUPERUSER"))
    gateway = start_gateway(config_for(pg_db, url=url, publication=publication))
    wait_until(lambda: gateway.read(pg_db.topic("t"), 1), "the snapshot")
    assert pg_db.query("SELECT FROM pg_event_trigger") == []


def test_a_hidden_column_stays_hidden_when_it_is_renamed_before_its_first_row(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE users (id int PRIMARY KEY, digest text)")
    install_trigger(pg_db)
    gateway = start_gateway(pg_db, columns={"exclude": ["public.users.digest"]})
    gateway.stop()
    pg_db.execute("INSERT INTO users VALUES (1, 'hunter2'); CREATE TABLE copied AS TABLE users")
    pg_db.execute("CREATE TABLE streamed (LIKE users)")
    for table in ("copied", "streamed"):
        pg_db.execute(f"ALTER TABLE {table} RENAME digest TO token")
    pg_db.execute("INSERT INTO streamed TABLE users")
    gateway.start()

    assert [gateway.read(pg_db.topic(table), 1)[0].after for table in ("copied", "streamed")] == [{"id": 1}] * 2


def test_an_attached_partition_without_a_key_takes_updates_at_once(pg_db, start_gateway):
    pg_db.execute(
        "CREATE TABLE p (id int, n int) PARTITION BY LIST (id); ALTER TABLE p REPLICA IDENTITY FULL;"
        "CREATE TABLE p1 (LIKE p); CREATE TABLE p2 (LIKE p); INSERT INTO p1 VALUES (1, 0); INSERT INTO p2 VALUES (2, 0)"
    )
    install_trigger(pg_db)
    gateway = start_gateway(pg_db, tables={"include": ["public.p"]})
    gateway.stop()
    attach = "ALTER TABLE p ATTACH PARTITION p{0} FOR VALUES IN ({0})"
    pg_db.execute(f"BEGIN; SAVEPOINT s; {attach.format(1)}; RELEASE s; {attach.format(2)}; UPDATE p SET n = 1; COMMIT")

    records = gateway.start().read_until(pg_db.topic("p"), lambda records: sum(r.op == "u" for r in records) == 2)
    assert [(r.before["n"], r.after["n"]) for r in records if r.op == "u"] == [(0, 1)] * 2
