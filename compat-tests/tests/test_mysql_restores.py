"""A MySQL or MariaDB server whose data folder is put back has another history, however far its log then grows."""

import pytest

from capturing import TABLE, await_failure, await_fold, events, interventions, run_printed
from harness import Server, wait_until
from harness.disk import DiskSnapshot

RESERVE = 10_000
GHOSTS, NEW = range(10), range(100, 200)
KINDS = {"mysql": ("mysql", True), "mysql-no-gtids": ("mysql", False), "mariadb": ("mariadb", True)}


@pytest.fixture(scope="module")
def servers():
    started = {}
    yield started
    for server in started.values():
        server.close()


@pytest.fixture
def db(request, servers, create_database):
    """On a server whose log is durable, so that only a restore can take a transaction from it."""
    kind = request.param
    if kind not in servers:
        flavor, gtids = KINDS[kind]
        servers[kind] = Server(flavor, {"sync_binlog": 1}, gtids=gtids)
    database = create_database(servers[kind])
    database.execute(TABLE)
    return database


def on(*kinds):
    return pytest.mark.parametrize("db", kinds, indirect=True)


def insert_each(database, ids):
    database.execute("".join(f"INSERT INTO t VALUES ({id_}, 0);" for id_ in ids))


def await_next_second(database):
    """MariaDB's log has whole seconds, and a test's restore can take less than one."""
    now = database.scalar("SELECT UNIX_TIMESTAMP()")
    wait_until(lambda: database.scalar("SELECT UNIX_TIMESTAMP()") > now, "the clock to tick")


def recover(gateway, database, served):
    """The source has stopped before any change of the new history, and the printed command brings it into line."""
    error = await_failure(gateway)
    assert events(gateway.read(database.topic("t"))) == served
    run_printed(gateway, error["remedy"], "source resnapshot")
    await_fold(gateway, database)


@on(*KINDS)
@pytest.mark.parametrize("op", ["c", "r"], ids=["streamed", "in-the-snapshot"])
def test_a_restore_while_the_gateway_is_stopped_is_a_fork(db, make_gateway, op):
    gateway = make_gateway(db)
    with DiskSnapshot(db.server) as disk:
        if op == "c":
            gateway.start().wait_for_state("streaming")
        insert_each(db, GHOSTS)
        if op == "r":
            gateway.start()
        gateway.read(db.topic("t"), count=len(GHOSTS))
        gateway.stop()
        disk.restore(db.server)
    insert_each(db, NEW)
    assert "forked" in await_failure(gateway.start())["cause"]
    recover(gateway, db, [(op, id_) for id_ in GHOSTS])


@on(*KINDS)
def test_a_fork_that_was_seen_outlasts_its_evidence_a_crash_and_a_retry(db, start_gateway):
    gateway = start_gateway(db)
    with DiskSnapshot(db.server) as disk:
        insert_each(db, GHOSTS)
        gateway.read(db.topic("t"), count=len(GHOSTS))
        disk.restore(db.server)
    error = await_failure(gateway)
    gateway.kill()
    # The log now ends at the very GTID that the source stands at, and has no transaction left to compare.
    insert_each(db, NEW[: len(GHOSTS)])
    db.server.purge_logs()
    insert_each(db, NEW[len(GHOSTS) :])
    assert await_failure(gateway.start()) == error
    gateway.cli("source", "retry", "shop", check=False)
    assert await_failure(gateway) == error
    recover(gateway, db, [("c", id_) for id_ in GHOSTS])


@on("mysql", "mariadb")
def test_a_restore_that_undoes_changes_which_were_served_but_not_stored_reuses_no_offset(db, start_gateway):
    gateway = start_gateway(db, storage={"commit_interval": "60s"})
    with DiskSnapshot(db.server) as disk, gateway.reader(db.topic("t")) as reader:
        insert_each(db, [1])
        reader.to_count(1)
        gateway.kill()
        await_next_second(db)
        disk.restore(db.server)
        insert_each(db, [100, 101])
        gateway.start()
        records = reader.to_count(2)
    assert [(record.offset, record.key["id"]) for record in records[:2]] == [(0, 1), (RESERVE, 100)]
    assert gateway.status()["jumps"] == 1


@on("mariadb")
def test_a_restore_on_another_machine_is_a_fork_and_when_needed_bridges_it(db, start_gateway, start_server):
    gateway, other = start_gateway(db, snapshot="when-needed"), start_server("mariadb")
    with DiskSnapshot(db.server) as disk:
        insert_each(db, GHOSTS)
        gateway.read(db.topic("t"), count=len(GHOSTS))
        gateway.stop()
        await_next_second(db)
        disk.restore(other)
    restored = other.database(db.name)
    insert_each(restored, NEW)
    gateway.source["url"] = restored.url
    await_fold(gateway.start(), restored)
    assert "forked" in interventions(gateway)


@on("mysql")
def test_a_restored_server_that_fetches_the_last_transaction_again_has_still_lost_its_own(db, start_gateway):
    replicated = """
        SET gtid_next = '11111111-1111-1111-1111-111111111111:1', original_commit_timestamp = 1700000000000000;
        INSERT INTO t VALUES (50, 0); SET gtid_next = AUTOMATIC
    """
    gateway = start_gateway(db)
    with DiskSnapshot(db.server) as disk:
        insert_each(db, [1])
        db.execute(replicated)
        gateway.read(db.topic("t"), count=2)
        gateway.stop()
        disk.restore(db.server)
    db.execute(replicated)
    insert_each(db, NEW)
    recover(gateway.start(), db, [("c", 1), ("c", 50)])


@on("mysql-no-gtids")
def test_without_gtids_a_restore_is_a_fork_even_with_no_transaction_left_to_compare(db, start_gateway):
    def rotate():
        db.server.purge_logs()
        return db.query("SHOW BINARY LOGS")[-1]["Log_name"]

    gateway = start_gateway(db)
    with DiskSnapshot(db.server) as disk:
        insert_each(db, GHOSTS)
        gateway.read(db.topic("t"), count=len(GHOSTS))
        db.execute("FLUSH BINARY LOGS")
        file = rotate()
        wait_until(lambda: gateway.status()["checkpoint"].startswith(file), "the source to reach the new file")
        gateway.stop()
        await_next_second(db)
        disk.restore(db.server)
    insert_each(db, NEW[:10])
    assert rotate() == file
    insert_each(db, NEW[10:])
    assert f"its file {file}" in await_failure(gateway.start())["cause"]
    recover(gateway, db, [("c", id_) for id_ in GHOSTS])


@on(*KINDS)
def test_a_restore_that_undoes_nothing_is_no_fork(db, start_gateway):
    gateway = start_gateway(db)
    insert_each(db, [1])
    gateway.read(db.topic("t"), count=1)
    with DiskSnapshot(db.server) as disk:
        disk.restore(db.server)
    insert_each(db, [2])
    assert events(gateway.read(db.topic("t"), count=2)) == [("c", 1), ("c", 2)]
    assert gateway.status()["jumps"] == 0
