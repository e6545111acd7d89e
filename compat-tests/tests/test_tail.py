"""`logweir tail`."""

import json

from harness import Child, free_port, logweir, wait_until
from harness.gateway import binary
from harness.process import LOOPBACK, read_log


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


def test_tail_starts_at_the_end_and_goes_on_after_a_kill(db, start_gateway, cleanup):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    gateway = start_gateway(db)
    gateway.read(db.topic("t"), 1)
    log = gateway.folder / "tail.log"
    tail = Child([binary(), "tail", db.topic("t"), "--broker", gateway.broker, "--count", "2"], log, pipe=True)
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
