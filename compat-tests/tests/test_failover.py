"""When a server is lost or its log no longer continues what was served, nothing goes missing in silence."""

import pytest

from capturing import (
    TABLE,
    Gate,
    await_failure,
    await_fold,
    await_warning,
    events,
    interventions,
    read_all,
    run_printed,
)
from harness import SteadyWrites, change_of, wait_until
from harness.spare import reset_log

RESERVE = 10_000
ORDERED_JUMP = 1 << 22


@pytest.fixture
def pair(spare, flavor):
    """A database with the table `t`, and its copy on a replica."""
    replica, primary = spare(flavor, "second"), spare(flavor)
    replica.replicate_from(primary)
    database = primary.create_database()
    database.execute(TABLE)
    replica.wait_for_gtids(primary.gtids())
    return database, replica.database(database.name)


def url_of(database, *ports):
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return database.url.replace(f"127.0.0.1:{database.server.port}", hosts)


def last_gtid(server):
    """Of a server whose transactions are all its own."""
    gtids = server.gtids()
    return gtids if server.is_mariadb else f"{gtids.split(':')[0]}:{gtids.split('-')[-1]}"


def test_a_replica_promoted_under_load_continues_with_no_gap_duplicate_or_offset_change(
    pair, start_gateway, start_proxy
):
    primary, replica = pair
    writes = SteadyWrites(primary, pause_seconds=0.001)
    proxy = start_proxy(primary.server.port)
    gateway = start_gateway(primary, url=url_of(primary, proxy.port, replica.server.port))
    prepared = primary.connect()
    prepared.execute("XA START 'x'; INSERT INTO t VALUES (1, 0); XA END 'x'; XA PREPARE 'x'")
    with gateway.reader(writes.topic) as reader:
        with writes:
            reader.to_count(200)
            # The source is left behind, so that it must take the rest from the replica.
            proxy.stall()
            count = len(writes.changes)
            wait_until(lambda: len(writes.changes) > count + 200, "more writes")
        replica.server.wait_for_gtids(primary.server.gtids())
        primary.server.kill()
        replica.server.promote()
        proxy.close()
        writes.move_to(replica)
        with writes:
            reader.to_count(len(writes.changes) + 200)
        replica.execute("XA COMMIT 'x'")
        records = reader.to_count(len(writes.changes))
    assert [change_of(record) for record in records] == writes.changes
    assert [record.offset for record in records] == list(range(len(records)))
    assert events(gateway.read(replica.topic("t"), count=1)) == [("c", 1)]
    assert gateway.restart().read(writes.topic) == records
    status = gateway.wait_for_state("streaming")
    assert status["server"].endswith(f":{replica.server.port}") and status["jumps"] == 0


def test_a_primary_that_hangs_during_a_snapshot_is_left_for_its_replica(spare, make_gateway, start_proxy):
    replica, primary = spare("mariadb", "second"), spare("mariadb").create_database()
    replica.replicate_from(primary.server)
    primary.execute(f"{TABLE}; INSERT INTO t VALUES (1, 0)")
    replica.wait_for_gtids(primary.server.gtids())
    proxy, gate = start_proxy(primary.server.port), Gate(primary, 1)
    url = url_of(primary, proxy.port, replica.port)
    gateway = make_gateway(primary, url=url, snapshots=gate.snapshots(hold="1h")).start()
    gate.await_arrival()
    proxy.stall()
    gate.open()
    assert events(gateway.read(primary.topic("t"), count=1)) == [("r", 1)]


def test_a_replica_that_is_behind_is_waited_for(pair, start_gateway, start_proxy):
    primary, replica = pair
    proxy = start_proxy(primary.server.port)
    gateway = start_gateway(primary, url=url_of(primary, proxy.port, replica.server.port))
    replica.execute("STOP REPLICA SQL_THREAD")
    primary.execute("INSERT INTO t VALUES (1, 0)")
    gateway.catch_up(primary.server)
    proxy.cut()
    wait_until(lambda: last_gtid(primary.server) in str(gateway.status()["error"]), "the lack to be named")
    replica.execute("START REPLICA")
    primary.execute("INSERT INTO t VALUES (2, 0)")
    assert events(read_all(gateway, primary)) == [("c", 1), ("c", 2)]


@pytest.mark.parametrize("together_with", ["failover", "settings"])
def test_a_crash_with_a_failover_or_new_settings_jumps_and_loses_nothing(pair, start_gateway, together_with):
    primary, replica = pair
    gateway = start_gateway(primary, storage={"commit_interval": "60s"})
    with gateway.reader(primary.topic("t")) as reader:
        primary.execute("INSERT INTO t VALUES (1, 0)")
        reader.to_count(1)
        gateway.kill()
        primary.execute("INSERT INTO t VALUES (2, 0)")
        replica.server.wait_for_gtids(primary.server.gtids())
        gateway.source.update({"url": replica.url} if together_with == "failover" else {"tombstones": False})
        gateway.start()
        records = reader.to_count(3)
    assert [(record.offset, record.key["id"]) for record in records] == [(0, 1), (RESERVE, 1), (RESERVE + 1, 2)]
    assert gateway.status()["jumps"] == 1 and await_warning(gateway, "jumped")


@pytest.mark.parametrize("writes_since", [0, 3])
def test_a_new_primary_that_lacks_what_was_served_stops_the_source(pair, start_gateway, start_proxy, writes_since):
    primary, replica = pair
    proxy = start_proxy(primary.server.port)
    gateway = start_gateway(primary, url=url_of(primary, proxy.port, replica.server.port))
    replica.server.promote()
    primary.execute("INSERT INTO t VALUES (100, 0)")
    gateway.catch_up(primary.server)
    for id_ in range(writes_since):
        replica.execute("INSERT INTO t VALUES (%s, 0)", id_)
    proxy.cut()
    error = await_failure(gateway)
    assert "lacks" in error["cause"] and last_gtid(primary.server) in error["cause"]
    run_printed(gateway, error["remedy"], "source resnapshot")
    assert events(await_fold(gateway, replica)) == [
        ("c", 100),
        *(("r", id_) for id_ in range(writes_since)),
        ("d", 100),
    ]


def make_gap(database, gateway):
    """Purges two transactions while the gateway is stopped."""
    gateway.stop()
    database.execute("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, 0)")
    database.server.purge_logs()
    gateway.start()


def test_a_purged_log_stops_the_source_until_a_new_snapshot_deletes_what_vanished(spare_db, start_gateway):
    spare_db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 0), (2, 0)")
    gateway = start_gateway(spare_db)
    make_gap(spare_db, gateway)
    error = await_failure(gateway)
    named = "0-101-4 to 0-101-5" if spare_db.server.is_mariadb else f"{spare_db.scalar('SELECT @@server_uuid')}:4-5"
    assert "purged" in error["cause"] and named in error["cause"]
    served = gateway.read(spare_db.topic("t"))
    run_printed(gateway, error["remedy"], "source resnapshot")
    records = await_fold(gateway, spare_db)
    assert records[:2] == served and events(records[2:]) == [("r", 2), ("r", 3), ("d", 1)]
    assert "new snapshot" in interventions(gateway)


def test_when_needed_bridges_a_gap_by_itself_and_says_so(spare_db, start_gateway):
    spare_db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 0), (2, 0)")
    gateway = start_gateway(spare_db, snapshot="when-needed")
    make_gap(spare_db, gateway)
    await_fold(gateway, spare_db)
    assert "purged" in interventions(gateway)


def test_without_gtids_a_purged_file_stops_the_source(no_gtids_db, start_gateway):
    no_gtids_db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 0), (2, 0)")
    gateway = start_gateway(no_gtids_db)
    checkpoint = gateway.status()["checkpoint"]
    make_gap(no_gtids_db, gateway)
    error = await_failure(gateway)
    assert checkpoint in error["cause"]
    run_printed(gateway, error["remedy"], "source resnapshot")
    await_fold(gateway, no_gtids_db)


@pytest.mark.parametrize(
    ("connected", "streamed", "reissued"),
    [(True, True, 0), (True, True, 9), (False, True, 9), (False, False, 9)],
    ids=["connected", "connected-reissued", "stopped-reissued", "only-a-snapshot-reissued"],
)
def test_a_reset_server_stops_the_source_even_if_it_issues_the_gtids_again(
    spare_db, start_gateway, connected, streamed, reissued
):
    db = spare_db
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 0)")
    gateway = start_gateway(db)
    if streamed:
        db.execute("INSERT INTO t VALUES (2, 0)")
    served, last = read_all(gateway, db), last_gtid(db.server)
    if not connected:
        gateway.stop()
    reset_log(db.server)
    for id_ in range(reissued):
        db.execute("REPLACE INTO t VALUES (%s, 1)", id_)
    if not connected:
        gateway.start()
    error = await_failure(gateway)
    assert last.split(":")[0][:6] in error["cause"]
    assert gateway.read(db.topic("t")) == served
    run_printed(gateway, error["remedy"], "source resnapshot")
    db.execute("INSERT INTO t VALUES (100, 0)")
    assert await_fold(gateway, db)[: len(served)] == served


def test_status_warns_before_the_log_that_a_stopped_source_needs_expires(spare_db, start_gateway, cleanup):
    db = spare_db
    db.execute(f"{TABLE}; SET GLOBAL binlog_expire_logs_seconds = 4")
    cleanup.callback(db.execute, "SET GLOBAL binlog_expire_logs_seconds = DEFAULT")
    gateway = start_gateway(db)
    db.connect().execute("SET binlog_format = STATEMENT; INSERT INTO t VALUES (1, 0)")
    remedy = await_failure(gateway)["remedy"]
    assert "binlog_expire_logs_seconds" in await_warning(gateway, "may expire")
    run_printed(gateway, remedy, "source skip")
    wait_until(lambda: "may expire" not in str(gateway.status()["warnings"]), "the warning to clear")


@pytest.mark.parametrize("form", ["gtids", "file"])
def test_a_drained_source_is_rebound_to_another_server_and_keeps_its_offsets(spare, flavor, start_gateway, form):
    green_server, blue = spare(flavor, "second"), spare(flavor).create_database()
    green = green_server.create_database(blue.name)
    for database in (blue, green):
        database.execute(f"{TABLE}; INSERT INTO t VALUES (1, 0)")
    gateway = start_gateway(blue)
    blue.execute("INSERT INTO t VALUES (2, 0)")
    green.execute("INSERT INTO t VALUES (2, 0)")
    gateway.catch_up(blue.server)
    newest = green.query("SHOW BINARY LOGS")[-1]
    position = green_server.gtids() if form == "gtids" else f"{newest['Log_name']}:{newest['File_size']}"
    green.execute("INSERT INTO t VALUES (3, 0); ALTER TABLE t ADD extra INT; INSERT INTO t VALUES (4, 0, 0)")
    gateway.source["url"] = green.url
    assert "rebind" in await_failure(gateway.restart())["remedy"]
    assert gateway.cli("source", "rebind", "shop", "--position", "nowhere", check=False).returncode != 0
    gateway.cli("source", "rebind", "shop", "--position", position)
    records = read_all(gateway, green)
    assert events(records) == [("r", 1), ("c", 2), ("c", 3), ("c", 4)]
    assert [record.offset for record in records] == [0, 1, 2, 3] and position in interventions(gateway)


def test_with_the_database_down_after_a_crash_an_ordered_jump_frees_the_end_offsets(db, start_gateway, start_proxy):
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 0)")
    proxy = start_proxy(db.server.port)
    gateway = start_gateway(db, url=url_of(db, proxy.port), storage={"commit_interval": "60s"})
    db.execute("INSERT INTO t VALUES (2, 0)")
    gateway.read(db.topic("t"), count=2)
    gateway.kill()
    proxy.cut()
    assert not gateway.start().wait_for_state("retrying")["journal"]["settled"]
    gateway.cli("source", "jump", "shop")
    assert events(gateway.read(db.topic("t"))) == [("r", 1)]
    proxy.restore()
    assert [(record.offset, record.key["id"]) for record in read_all(gateway, db)] == [(0, 1), (ORDERED_JUMP + 1, 2)]
    assert gateway.status()["jumps"] == 1 and "jump" in interventions(gateway)
