"""No start and no command harms a slot or a publication that is another reader's."""

import re

import pytest

from applying import apply
from debezium.connector import imported
from harness import by_key, config_for, fold, logweir, wait_until
from slots import (
    CREATE_SLOT,
    confirmed,
    connector_of,
    copy_of,
    ids,
    publications_of,
    reading,
    slots_of,
    stop_and_release,
    wait_for_confirmation,
    wait_for_release,
)

TABLE = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"


def refusal(gateway):
    """The cause of the failure, which `check` must give too."""
    cause = gateway.wait_for_state("failed")["error"]["cause"]
    checked = gateway.cli("check", "--config", gateway.write_config(), check=False)
    assert checked.returncode == 1 and cause[:40] in checked.stdout and "shop: ok" not in checked.stdout
    return cause


def test_a_second_deployment_gets_names_of_its_own_beside_a_stopped_one(pg_db, start_gateway):
    pg_db.execute(TABLE)
    production = start_gateway(pg_db)
    slot = stop_and_release(production, pg_db.server)
    position = confirmed(pg_db.server, slot)
    pg_db.execute("INSERT INTO t VALUES (2)")

    stray = start_gateway(pg_db, tables={"include": ["public.other"]})
    buckets = [re.fullmatch(r"logweir_shop_(\w{8})_\w{8}", name)[1] for name in (slot, stray.status()["slot"])]
    assert len({*buckets, "00000000"}) == 3
    assert f"of the bucket {buckets[0]}" in pg_db.scalar(
        "SELECT obj_description(oid) FROM pg_publication WHERE pubname = %s", slot
    )
    assert confirmed(pg_db.server, slot) == position
    pg_db.execute("INSERT INTO t VALUES (3)")
    assert [record.op for record in production.start().read(pg_db.topic("t"), 3)] == ["r", "c", "c"]
    assert production.status()["slot"] == slot
    assert "shop: ok" in production.cli("check", "--config", production.write_config()).stdout


def test_a_named_slot_that_exists_is_refused_for_good_and_a_new_snapshot_takes_other_names(pg_db, make_gateway):
    names = connector_of(pg_db)
    slot = names["slot"]["name"]
    gateway = make_gateway(pg_db, **names)
    assert gateway.cli("check", "--config", gateway.write_config(), check=False).returncode == 1
    assert f"the slot {slot} exists, and is not this source's" in refusal(gateway.start())
    assert (slots_of(pg_db), publications_of(pg_db)) == ({slot}, {"dbz"})

    # As a connector with slot.drop.on.stop does when it restarts.
    gateway.kill()
    pg_db.execute("SELECT pg_drop_replication_slot(%s)", slot)
    assert slot in gateway.start().wait_for_state("failed")["error"]["cause"]
    pg_db.execute(CREATE_SLOT, slot)
    position = confirmed(pg_db.server, slot)

    gateway.cli("source", "resnapshot", "shop")
    assert ids(gateway, pg_db, 1) == [1]
    own = gateway.restart().wait_for_state()["slot"]
    assert slots_of(pg_db) == {slot, own} and confirmed(pg_db.server, slot) == position
    assert {"dbz", own} <= publications_of(pg_db) and "dbz_inserts" not in publications_of(pg_db)


def test_a_slot_in_use_is_not_adopted_when_its_connector_restarts_but_only_on_an_order(pg_db, make_gateway):
    names = connector_of(pg_db)
    slot = names["slot"]["name"]
    gateway = make_gateway(pg_db, snapshot="never", **names)
    with reading(pg_db, slot):
        assert "is in use" in refusal(gateway.start())
    pg_db.execute("INSERT INTO t VALUES (2)")
    for wake in (gateway.restart, lambda: [gateway.cli("source", order, "shop") for order in ("pause", "resume")]):
        wake()
        assert "is in use" in refusal(gateway)
        assert not pg_db.server.slots()[slot]["active"]

    gateway.cli("source", "retry", "shop")
    assert ids(gateway, pg_db, 1) == [2]

    # The same file, run from another folder.
    stop_and_release(gateway, pg_db.server)
    assert "belongs to the source shop" in refusal(make_gateway(pg_db, snapshot="never", **names).start())


def test_a_connector_that_comes_back_to_an_adopted_slot_is_not_ended(pg_db, start_gateway):
    names = connector_of(pg_db)
    gateway = start_gateway(pg_db, snapshot="never", **names)
    slot = stop_and_release(gateway, pg_db.server)
    with reading(pg_db, slot):
        holder = pg_db.server.slots()[slot]["active_pid"]
        assert "is in use" in gateway.start().wait_for_state("retrying")["error"]["cause"]
        assert pg_db.server.slots()[slot]["active_pid"] == holder
        gateway.stop()


def test_apply_refuses_a_new_source_that_names_anothers_slot(pg_db, start_gateway):
    names = connector_of(pg_db)
    gateway = start_gateway({"sources": {}})
    assert "is not this source's" in apply(gateway, config_for(pg_db, **names), check=False).stderr


def test_an_import_does_not_publish_a_keyless_table_that_the_connectors_publication_leaves_out(pg_db, make_gateway):
    connector_of(pg_db)
    pg_db.execute("CREATE TABLE keyless (n int); INSERT INTO keyless VALUES (0)")
    gateway = make_gateway(imported(pg_db, {"publication.name": "dbz"})).start()
    assert "updates and deletes of public.keyless fail" in gateway.wait_for_state("retrying")["error"]["cause"]
    assert gateway.cli("check", "--config", gateway.write_config(), check=False).returncode == 1
    pg_db.execute("UPDATE keyless SET n = 1")


@pytest.mark.parametrize(
    ("snapshot", "publication"), [("initial", "all_tables"), ("never", "filtered"), ("initial", "disabled")]
)
def test_an_imported_connector_runs_beside_the_connector_and_leaves_all_of_it_alone(
    start_postgres, start_gateway, snapshot, publication
):
    pg_db = start_postgres().create_database()
    pg_db.root.execute("ALTER ROLE cdc SUPERUSER")
    slot = connector_of(pg_db)["slot"]["name"]
    position = confirmed(pg_db.server, slot)
    properties = {"slot.name": slot, "publication.name": "dbz", "publication.autocreate.mode": publication}
    gateway = start_gateway(imported(pg_db, properties | {"snapshot.mode": snapshot}))
    pg_db.execute("INSERT INTO t VALUES (2)")
    assert len(gateway.read(pg_db.topic("t"), count := 2 if snapshot == "initial" else 1)) == count
    stop_and_release(gateway, pg_db.server)
    gateway.cli("teardown", "--config", gateway.write_config())

    assert (slots_of(pg_db), confirmed(pg_db.server, slot)) == ({slot}, position)
    assert pg_db.query("SELECT pubname, tablename FROM pg_publication_tables") == [{"pubname": "dbz", "tablename": "t"}]


@pytest.mark.parametrize("named", [False, True])
def test_an_older_copy_of_the_bucket_leaves_production_alone_and_takes_new_names(
    pg_db, start_gateway, make_gateway, named
):
    pg_db.execute(TABLE)
    names = {"slot": {"name": f"prod_{pg_db.name}"}, "publication": {"name": "prod"}} if named else {}
    production = start_gateway(pg_db, **names)
    production.stop()
    twin = copy_of(production, make_gateway)
    pg_db.execute("INSERT INTO t VALUES (2)")
    production.start().read(pg_db.topic("t"), 2)
    slot = stop_and_release(production, pg_db.server)
    position = confirmed(pg_db.server, slot)

    assert "is at" in refusal(twin.start())
    refused = twin.cli("teardown", "--config", twin.write_config(), check=False)
    assert refused.returncode == 1 and "nothing was removed" in refused.stderr
    twin.cli("source", "rebind", "shop", "--position", pg_db.server.lsn())
    assert "not this source's" in twin.wait_for_state("failed")["error"]["cause"]
    twin.cli("source", "resnapshot", "shop")
    twin.read_until(pg_db.topic("t"), lambda records: fold(records) == by_key([{"id": 1}, {"id": 2}]))
    assert twin.status()["slot"] != slot
    wait_until(lambda: slot in [idle["name"] for idle in twin.status().get("idle_slots", [])], "the slot that it left")

    twin.source["tables"] = {"include": ["public.other"]}
    twin.restart().wait_for_state()
    stop_and_release(twin, pg_db.server)
    twin.cli("teardown", "--config", twin.write_config())
    assert (slots_of(pg_db), confirmed(pg_db.server, slot)) == ({slot}, position)
    pg_db.execute("INSERT INTO t VALUES (3)")
    assert [record.op for record in production.start().read(pg_db.topic("t"), 3)] == ["r", "c", "c"]


def test_a_copy_that_is_level_with_a_running_gateway_does_not_end_its_backend(
    start_postgres, start_gateway, make_gateway
):
    server = start_postgres({"autovacuum": "off"})
    db = server.create_database()
    db.execute(TABLE)
    production = start_gateway(db)
    wait_for_confirmation(production, server)
    slot = production.status()["slot"]
    holder = server.slots()[slot]["active_pid"]

    twin = copy_of(production, make_gateway).start()
    assert "not this source's" in twin.wait_for_state("failed")["error"]["cause"]
    assert server.slots()[slot]["active_pid"] == holder


def test_a_slot_that_was_created_just_before_a_crash_is_the_sources_own_unless_it_has_been_read(
    start_postgres, make_gateway, start_proxy
):
    server = start_postgres()
    db = server.create_database()
    db.execute(TABLE)
    proxy = start_proxy(server.port)
    gateway = make_gateway(db, url=server.url(db.name, port=proxy.port), slot={"name": "named"})
    with db.connect() as slow:
        slow.execute("BEGIN; SELECT pg_current_xact_id()")
        gateway.start()
        wait_until(lambda: "named" in server.slots(), "the slot's creation to begin")
        proxy.stall()
        slow.execute("COMMIT")
    wait_for_release(server, "named")
    gateway.kill()
    gateway.source["url"] = db.url
    twin = copy_of(gateway, make_gateway)

    assert ids(gateway.start(), db, 1) == [1]
    db.execute("INSERT INTO t VALUES (2)")
    assert ids(gateway, db, 2) == [1, 2] and slots_of(db) == {"named"}
    stop_and_release(gateway, server)
    wait_until(lambda: server.root.scalar("SELECT total_txns FROM pg_stat_replication_slots"), "the statistics")
    assert "not this source's" in twin.start().wait_for_state("failed")["error"]["cause"]


def test_of_two_sources_with_one_publication_name_one_is_refused_and_the_other_misses_nothing(pg_db, make_gateway):
    pg_db.execute("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)")
    keys = {"url": pg_db.url, "publication": {"name": "shared"}}
    gateway = make_gateway({"sources": {name: keys | {"tables": {"include": [f"public.{name}"]}} for name in "ab"}})
    gateway.start()

    def states():
        return {gateway.status(name)["state"]: name for name in "ab"}

    wait_until(lambda: states().keys() == {"streaming", "failed"}, lambda: f"one refusal, not {states()}")
    owner, other = states()["streaming"], states()["failed"]
    assert f"belongs to the source {owner}" in gateway.status(other)["error"]["cause"]
    pg_db.insert(owner, [(number,) for number in range(30)])
    assert [record.op for record in gateway.read(f"{owner}.public.{owner}", 30)] == ["c"] * 30


def test_a_publication_that_logweir_did_not_create_is_not_managed(pg_db, make_gateway):
    pg_db.execute(f"{TABLE}; CREATE TABLE more (id int PRIMARY KEY); CREATE PUBLICATION theirs FOR TABLE t")
    gateway = make_gateway(pg_db, publication={"name": "theirs"}).start()
    assert "is not this source's to change" in refusal(gateway)

    gateway.source["publication"]["mode"] = "existing"
    assert ids(gateway.restart(), pg_db, 1) == [1]
    del gateway.source["publication"]["mode"]
    assert "is not this source's to change" in refusal(gateway.restart())
    assert pg_db.query("SELECT tablename FROM pg_publication_tables") == [{"tablename": "t"}]


def test_other_names_in_the_configuration_need_a_new_snapshot_which_removes_the_old_ones(pg_db, start_gateway):
    pg_db.execute(TABLE)
    gateway = start_gateway(pg_db)
    old = gateway.status()["slot"]
    gateway.source.update(slot={"name": (new := f"new_{pg_db.name}")}, publication={"name": "new"})
    assert f"`slot.name` is now {new}" in refusal(gateway.restart())

    gateway.cli("source", "resnapshot", "shop")
    assert ids(gateway, pg_db, 2) == [1, 1]
    assert slots_of(pg_db) == {new} and not {old, f"{old}_inserts"} & publications_of(pg_db)


def test_teardown_without_the_sources_bucket_removes_nothing(pg_db, make_gateway):
    gateway = make_gateway({}).start(pg_db.url)
    slot = gateway.wait_for_state(source=pg_db.name)["slot"]
    gateway.stop()
    wait_for_release(pg_db.server, slot)

    refused = logweir("teardown", pg_db.url, check=False)
    assert refused.returncode == 1 and slot in refused.stderr and slots_of(pg_db) == {slot}
    logweir("teardown", pg_db.url, "--storage", gateway.storage)
    assert (slots_of(pg_db), publications_of(pg_db)) == (set(), set())
