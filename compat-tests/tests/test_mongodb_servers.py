"""A MongoDB source through what happens to its servers: elections, a lost oplog, a restore, logins and shards."""

import json
import os
import urllib.parse

import pytest

from capturing import await_failure, run_printed
from documents import Counting, assert_counted, audit, await_equal
from harness import Authority, ReplicaSet, ShardedCluster, logweir, scratch_folder, wait_until
from harness.disk import DiskSnapshot
from harness.mongodb import Member, connect

PASSWORD = "pä:ss@w/rd"


def test_elections_and_a_killed_primary_lose_and_repeat_nothing(cleanup, start_gateway):
    server = cleanup.enter_context(ReplicaSet(size=3))
    database = server.create_database()
    database["t"].insert_many({"_id": id_, "n": 0} for id_ in range(10))
    gateway = start_gateway({"sources": {"shop": {"url": f"mongodb://{server.members[2].address}/{database.name}"}}})
    first, second, third = server.members

    with gateway.reader(database.topic("t")) as reader, Counting(database, "t", list(range(10))) as writes:
        reader.to_count(50)
        second.step_up()
        reader.to_count(len(reader.records) + 50)
        first.kill()
        wait_until(lambda: gateway.status()["server"] == second.address, "the new primary")
        first.start()
        second.kill()
        wait_until(lambda: first.hello()["secondary"], "a majority")
        third.step_up()
        reader.to_count(len(reader.records) + 50)

    records = await_equal(gateway, database, "t")
    assert [record.offset for record in records] == list(range(10 + writes.count))
    assert_counted(records)


def test_a_rolled_over_oplog_and_a_restore_each_stop_the_source_until_their_remedy_is_run(cleanup, start_gateway):
    server = cleanup.enter_context(ReplicaSet("--oplogSize=1", "--syncdelay=1"))
    (member,), database = server.members, server.create_database()
    database["t"].insert_many([{"_id": 1}, {"_id": 2}])
    gateway = start_gateway(database, tables={"include": [r".*\.t"]})
    gateway.stop()
    database["t"].delete_one({"_id": 1})
    lost = server.time()

    def has_rolled_over():
        database["filler"].replace_one({}, {"bytes": os.urandom(300_000)}, upsert=True)
        return server.client.local["oplog.rs"].find_one()["ts"] > lost

    wait_until(has_rolled_over, "the oplog to roll over")
    error = await_failure(gateway.start())
    assert "the oplog has rolled over" in error["cause"]
    run_printed(gateway, error["remedy"], "source resnapshot")
    wait_until(lambda: gateway.status()["state"] == "streaming", "the new snapshot")
    await_equal(gateway, database, "t")

    with DiskSnapshot(member) as disk:
        database["t"].insert_one({"_id": "undone"})
        await_equal(gateway, database, "t")
        gateway.stop()
        disk.restore(member)
    member.step_up()
    database["t"].insert_one({"_id": "new"})
    error = await_failure(gateway.start())
    assert "it was restored" in error["cause"]
    run_printed(gateway, error["remedy"], "source resnapshot")
    wait_until(lambda: gateway.status()["state"] == "streaming", "the new snapshot")
    await_equal(gateway, database, "t")


def test_a_reader_of_one_database_logs_in_over_tls_and_each_refusal_names_its_remedy(cleanup, start_gateway):
    authority, folder = Authority(), scratch_folder("keys")
    (folder / "server.pem").write_text("".join(file.read_text() for file in authority.issue()))
    (folder / "members").write_text("shared0secret")
    (folder / "members").chmod(0o600)
    options = [f"--keyFile={folder / 'members'}", "--tlsMode=requireTLS", f"--tlsCAFile={authority.certificate}"]
    options += [f"--tlsCertificateKeyFile={folder / 'server.pem'}", "--tlsAllowConnectionsWithoutCertificates"]
    tls = {"tls": True, "tlsCAFile": str(authority.certificate)}
    (member,) = cleanup.enter_context(ReplicaSet(*options, login=tls)).members
    member.client.admin.command("createUser", "root", pwd="root", roles=["root"])
    root = cleanup.enter_context(connect([member], username="root", password="root", **tls))
    root.app.t.insert_one({"_id": 1, "n": 0})
    for user, mechanism in [("new", "SCRAM-SHA-256"), ("old", "SCRAM-SHA-1")]:
        root.admin.command(
            "createUser", user, pwd=PASSWORD, roles=[{"role": "read", "db": "app"}], mechanisms=[mechanism]
        )

    def url(user="new", password=PASSWORD, database="app", query=f"tlsCAFile={authority.certificate}"):
        return f"mongodb://{user}:{urllib.parse.quote(password, safe='')}@{member.address}/{database}?{query}"

    gateway = start_gateway({"sources": {user: {"url": url(user)} for user in ("new", "old")}})
    root.app.t.update_one({}, {"$inc": {"n": 1}})
    for user in ("new", "old"):
        assert [json.loads(record.after)["n"] for record in gateway.read(f"{user}.app.t", 2)] == [0, 1]
    said = gateway.log + json.dumps(gateway.status("new"))
    for wrong, remedy in [
        (url(password="wrong"), "check the user and the password"),
        (url(database=""), "readAnyDatabase"),
        (url(database="other"), "the role `read` on other"),
        (url(query=""), "add `tls=true`"),
        (url(query=f"tlsCAFile={Authority().certificate}"), "TLS to MongoDB failed"),
    ]:
        result = logweir("check", wrong, check=False)
        assert result.returncode == 1 and remedy in result.stdout + result.stderr
        said += result.stdout + result.stderr
    assert "w/rd" not in said and "w%2Frd" not in said


def test_a_standalone_server_is_refused_with_the_way_to_make_it_a_replica_set(cleanup):
    member = cleanup.enter_context(Member())
    member.hello()

    result = logweir("check", f"mongodb://{member.address}/app", check=False)

    assert result.returncode == 1 and "--replSet" in result.stdout + result.stderr


@pytest.fixture(scope="module")
def sharded():
    with ShardedCluster() as cluster:
        yield cluster


def split(database, key, middle):
    """Collection `t` is sharded by `key`, with the values from `middle` on in the second shard."""
    admin, name = database.server.client.admin, f"{database.name}.t"
    admin.command("enableSharding", database.name, primaryShard="config")
    admin.command("shardCollection", name, key={key: 1})
    admin.command("split", name, middle={key: middle})
    admin.command("moveChunk", name, find={key: middle}, to="second")


def test_a_sharded_collection_keeps_its_order_through_kills_transactions_and_a_migration(sharded, start_gateway):
    database, ids = sharded.create_database(), list(range(200))
    split(database, "_id", 100)
    database["t"].insert_many({"_id": id_, "n": 0} for id_ in ids)
    gateway = start_gateway(database, snapshots={"chunk_rows": 30})

    with gateway.reader(database.topic("t")) as reader:
        with Counting(database, "t", ids) as writes:
            reader.to_count(250)
            gateway.kill()
            gateway.start()
            sharded.client.admin.command(
                "moveRange", f"{database.name}.t", min={"_id": 50}, max={"_id": 100}, toShard="second"
            )
            reader.to_count(len(reader.records) + 50)
        live = reader.to_count(len(ids) + writes.count)

    records = await_equal(gateway, database, "t")
    assert [(it.offset, it.after) for it in live] == [(it.offset, it.after) for it in records]
    assert_counted(records)
    assert audit(gateway) == {"t": "equal"}
    database["t"].drop()
    await_equal(gateway, database, "t")


def test_a_document_whose_shard_key_changes_stays_in_its_topic(sharded, start_gateway):
    database = sharded.create_database()
    split(database, "zone", 1)
    database["t"].insert_many({"_id": id_, "zone": id_ % 2} for id_ in range(8))
    gateway = start_gateway(database)

    for turn in range(3):
        for id_ in range(8):
            zone = (id_ + turn) % 2
            database["t"].update_one({"_id": id_, "zone": zone}, {"$set": {"zone": 1 - zone}})

    records = await_equal(gateway, database, "t")
    for id_ in range(8):
        assert [record.op for record in records if record.key["id"] == str(id_)] == ["r", *["d", None, "c"] * 3]
