"""`logweir tail`."""

import json

import pytest

from capturing import TABLE
from harness import Child, free_port, logweir, wait_until
from harness.gateway import binary
from harness.process import LOOPBACK, read_log
from watching import EPOCH, insert_at, position


def test_tail_from_the_beginning_prints_each_event_of_every_partition_on_a_line(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3), (4)")
    gateway = start_gateway(db, partitions=3)
    db.execute("DELETE FROM t WHERE id = 2")
    records = gateway.read(db.topic("t"), 6)

    def tail(*options):
        return gateway.cli("tail", db.topic("t"), "--broker", gateway.broker, "--from-beginning", *options).stdout

    lines = [(record.raw_key + b"\t" + (record.raw_value or b"null")).decode() for record in records]
    assert sorted(tail("--count", 6, "--keys").splitlines()) == sorted(lines)
    assert [json.loads(line)["source"]["table"] for line in tail("--count", 1).splitlines()] == ["t"]

    misspelt = gateway.cli("tail", db.topic("tt"), "--broker", gateway.broker, check=False)
    assert misspelt.returncode != 0
    assert f"did you mean {db.topic('t')}?" in misspelt.stderr


@pytest.mark.parametrize("flags", [(), ("--where", "id > 0")])
def test_tail_starts_at_the_end_and_goes_on_after_a_kill(db, start_gateway, cleanup, flags):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    gateway = start_gateway(db)
    gateway.read(db.topic("t"), 1)
    log = gateway.folder / "tail.log"
    addresses = ("--broker", gateway.broker, "--admin", gateway.admin)
    tail = Child([binary(), "tail", db.topic("t"), *addresses, "--count", "2", *flags], log, pipe=True)
    cleanup.callback(tail.kill)
    wait_until(lambda: "waiting for new events" in read_log(log), "tail to find the end")

    db.execute("INSERT INTO t VALUES (2)")
    assert json.loads(tail.popen.stdout.readline())["after"] == {"id": 2}
    gateway.kill()
    db.execute("INSERT INTO t VALUES (3)")
    gateway.start()
    assert json.loads(tail.popen.stdout.readline())["after"] == {"id": 3}
    assert tail.wait() == 0


def test_tail_without_a_gateway_names_the_address_and_the_flag():
    address = f"{LOOPBACK}:{free_port()}"
    result = logweir("tail", "shop.app.t", "--broker", address, check=False)
    assert result.returncode != 0
    assert address in result.stderr
    assert "--broker" in result.stderr


def test_tail_starts_at_a_time_or_a_position_in_every_partition(db, start_gateway):
    db.execute(TABLE)
    gateway, topic = start_gateway(db, partitions=3), db.topic("t")
    for minute in range(3):
        insert_at(db, minute * 60, *range(minute * 10, minute * 10 + 10))
    insert_at(db, 180, 99)
    (middle,) = (record for record in gateway.read(topic, 31) if record.after["id"] == 15)

    def ids(count, *flags):
        printed = gateway.cli("tail", topic, "-n", count, *flags).stdout
        return sorted(json.loads(line)["after"]["id"] for line in printed.splitlines())

    for address in (("--broker", gateway.broker), ("--admin", gateway.admin)):
        assert ids(21, *address, "--from-time", (EPOCH + 1) * 1000) == [*range(10, 30), 99]
        assert ids(1, *address, "--from-time", "2023-11-14T23:16:00+01:00") == [99]
    gtid = position(gateway, topic, middle.offset, middle.partition)
    assert ids(21, "--admin", gateway.admin, "--from-position", gtid) == [*range(10, 30), 99]


def test_tail_with_a_filter_prints_the_changes_of_matching_rows_under_every_schema(db, start_gateway):
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 5), (2, 500)")
    gateway, topic = start_gateway(db), db.topic("t")
    db.execute("""
        ALTER TABLE t ADD tag TEXT; INSERT INTO t VALUES (3, 0, 'vip'), (4, 0, NULL); UPDATE t SET n = 1 WHERE id = 2;
        UPDATE t SET n = 2 WHERE id = 2; DELETE FROM t WHERE id IN (1, 3); INSERT INTO t VALUES (5, 100, NULL)""")
    records = gateway.read(topic, 11)

    def tail(where, *address, check=True):
        flags = ("--from-beginning", "--keys", "-n", 6, "--where", where)
        return gateway.cli("tail", topic, *flags, *(address or ("--admin", gateway.admin)), check=check)

    lines = [(record.raw_key + b"\t" + (record.raw_value or b"null")).decode() for record in records]
    assert tail("n >= 100 OR tag LIKE 'v%'").stdout.splitlines() == [lines[at] for at in (1, 2, 4, 8, 9, 10)]
    for where, message in [("n >= ", "expected"), ("nn = 1", "`nn`")]:
        refusal = tail(where, check=False)
        assert refusal.returncode == 1 and message in refusal.stderr
    assert "--admin" in tail("n = 1", "--broker", gateway.broker, check=False).stderr
