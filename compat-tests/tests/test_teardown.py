"""A slot that nothing reads stays in sight until it is torn down, which removes only what logweir created."""

import re

import pytest

from applying import apply
from harness import logweir, wait_until
from harness.mysql import CDC_PASSWORD
from slots import connector_of, ids, publications_of, slots_of, stop_and_release
from watching import metric

NOISE = "CREATE TABLE noise AS SELECT generate_series(1, 30000)"


def listed(gateway):
    return {source["name"]: source for source in gateway.http("/v1/sources").json()["sources"]}


def wait_for_removed(gateway, held=1):
    """Returns the status of `shop`, once it is removed and is known to hold so much."""

    def shown():
        status = listed(gateway).get("shop", {})
        return status if status.get("state") == "removed" and status.get("retained_wal_bytes", 0) >= held else None

    return wait_until(shown, lambda: f"a removed source among {listed(gateway)}")


def remove_by_restart(gateway):
    slot = gateway.status("shop")["slot"]
    gateway.stop()
    del gateway.config["sources"]["shop"]
    gateway.start()
    return slot


def test_a_removed_source_is_shown_with_its_wal_until_one_command_tears_it_down(pg_db, start_gateway):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    gateway = start_gateway(pg_db)
    slot = gateway.status()["slot"]
    assert "is in use" in gateway.cli("teardown", "shop", "--admin", gateway.admin, check=False).stderr
    apply(gateway, {"sources": {}}, "--yes")
    pg_db.execute(NOISE)

    assert wait_for_removed(gateway, held=1_000_000)["slot"] == slot
    assert metric(gateway, "source_retained_wal_bytes", source="shop") > 1_000_000
    assert metric(gateway, "source_state", source="shop", state="removed") == 1
    assert "logweir teardown shop" in gateway.cli("status").stdout
    assert "is removed" in gateway.cli("source", "pause", "shop", check=False).stderr

    before = publications_of(pg_db)
    planned = gateway.cli("teardown", "shop", "--admin", gateway.admin, "--dry-run").stdout
    assert f"would remove the slot {slot}" in planned and f"would remove the publication {slot}" in planned
    assert (slots_of(pg_db), publications_of(pg_db), list(listed(gateway))) == ({slot}, before, ["shop"])
    done = gateway.cli("teardown", "shop", "--admin", gateway.admin).stdout
    assert done == planned.replace("would remove", "removed")
    assert (slots_of(pg_db), publications_of(pg_db), listed(gateway)) == (set(), set(), {})
    assert listed(gateway.restart()) == {} and ids(gateway, pg_db, 1) == [1]

    apply(gateway, gateway.config)
    gateway.wait_for_state("failed")
    gateway.cli("source", "resnapshot", "shop")
    gateway.wait_for_state()
    apply(gateway, {"sources": {}}, "--yes")
    wait_for_removed(gateway, held=0)


def test_after_a_restart_it_is_watched_and_torn_down_with_the_variable_that_it_had(pg_db, start_gateway):
    url = pg_db.url.replace(CDC_PASSWORD, "${PASSWORD}")
    gateway = start_gateway({"sources": {"shop": {"url": url}}}, env={"PASSWORD": CDC_PASSWORD})
    slot = remove_by_restart(gateway)
    pg_db.execute(NOISE)
    wait_for_removed(gateway)

    assert f"removed the slot {slot}" in gateway.cli("teardown", "shop", "--config", gateway.write_config()).stdout
    wait_until(lambda: not listed(gateway), "the gateway to see that the slot is gone")


@pytest.mark.parametrize("forgets", [False, True])
def test_with_its_password_lost_it_is_still_shown_and_takes_a_url_or_is_forgotten(pg_db, start_gateway, forgets):
    gateway = start_gateway(pg_db)
    slot = remove_by_restart(gateway)
    assert wait_for_removed(gateway, held=0)["slot"] == slot
    wait_until(lambda: "has no login" in str(listed(gateway)["shop"]["warnings"]), "a warning")
    assert "--url" in gateway.cli("teardown", "shop", "--admin", gateway.admin, check=False).stderr

    gateway.cli("teardown", "shop", "--admin", gateway.admin, *(["--forget"] if forgets else ["--url", pg_db.url]))
    assert slots_of(pg_db) == ({slot} if forgets else set())
    assert listed(gateway.restart()) == {}
    assert CDC_PASSWORD not in gateway.log + gateway.http("/v1/config").text


def test_a_source_on_the_same_server_lends_its_login(pg_db, create_database, start_gateway):
    other = create_database(pg_db.server)
    gateway = start_gateway({"sources": {"shop": {"url": pg_db.url}, "other": {"url": other.url}}})
    remove_by_restart(gateway)
    pg_db.execute(NOISE)
    wait_for_removed(gateway)

    gateway.cli("teardown", "shop", "--admin", gateway.admin)
    assert (slots_of(pg_db), publications_of(pg_db), list(listed(gateway))) == (set(), set(), ["other"])
    assert slots_of(other) == {gateway.status("other")["slot"]}


def test_an_adopted_slot_goes_only_when_asked_for_and_its_publication_stays(pg_db, start_gateway):
    names = connector_of(pg_db)
    pg_db.execute("COMMENT ON PUBLICATION dbz IS 'for billing'")
    gateway = start_gateway(pg_db, snapshot="never", **names)
    slot = names["slot"]["name"]
    apply(gateway, {"sources": {}}, "--yes")

    kept = gateway.cli("teardown", "shop", "--admin", gateway.admin).stdout
    assert f"kept the slot {slot}" in kept and "kept the publication dbz" in kept
    assert (slots_of(pg_db), list(listed(gateway))) == ({slot}, ["shop"])
    gateway.cli("teardown", "shop", "--admin", gateway.admin, "--adopted")
    assert (slots_of(pg_db), publications_of(pg_db), listed(gateway)) == (set(), {"dbz"}, {})
    assert pg_db.scalar("SELECT obj_description(oid) FROM pg_publication") == "for billing"


def test_check_and_status_list_another_deployments_idle_slot_with_its_wal(pg_db, create_database, start_gateway):
    abandoned = stop_and_release(start_gateway(other := create_database(pg_db.server)), pg_db.server)
    other.execute(NOISE)
    gateway = start_gateway(pg_db)

    def idle():
        return {slot["name"]: slot for slot in gateway.status().get("idle_slots", [])}

    wait_until(lambda: abandoned in idle() and gateway.status()["slot"] not in idle(), lambda: f"more than {idle()}")
    assert idle()[abandoned]["database"] == other.name and idle()[abandoned]["retained_wal_bytes"] > 1_000_000
    assert metric(gateway, "source_idle_slot_wal_bytes", source="shop") > 1_000_000
    assert re.search(rf"^{abandoned} .* {other.name} +[\d.]+ MiB$", gateway.cli("status").stdout, re.M)
    assert re.search(rf"{abandoned} on \S+ is idle, and holds [\d.]+ MiB of WAL", logweir("check", pg_db.url).stdout)


def test_any_node_of_a_cluster_shows_a_removed_source_and_tears_it_down(pg_db, start_cluster):
    cluster = start_cluster(pg_db, size=2)
    leader = cluster.leader_of()
    (follower,) = (node for node in cluster.running if node is not leader)
    apply(follower, {"sources": {}}, "--yes")
    wait_for_removed(follower, held=0)
    assert follower.status("shop")["state"] == "removed"

    follower.cli("teardown", "shop", "--admin", follower.admin)
    assert slots_of(pg_db) == set() and listed(follower) == listed(leader) == {}
