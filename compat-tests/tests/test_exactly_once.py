"""Programs that rely on transactions, through kills of themselves and of the nodes."""

from collections import Counter

import pytest
from confluent_kafka.admin import AdminClient

from clients.programs import exactly_once, java, said
from harness import Child, Reader, scratch_folder, wait_until
from harness.connect import Worker
from harness.process import log_tail
from producing import create, edit, produce, result

ROUND = 150


@pytest.mark.parametrize(("client", "protocol"), [("java", "consumer"), ("librdkafka", "classic")])
def test_a_loop_copies_each_record_once_through_kills_and_failovers(client, protocol, start_cluster, cleanup):
    cluster = start_cluster({"sources": {}, "storage": {"parquet_after": "3s"}}, cluster={"lease": "2s"})
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap, "log_level": 0})
    for topic in ("input", "left", "right"):
        result(create(admin, topic, 3))
    result(edit(admin, "copiers", "consumer.session.timeout.ms", "SET", "6000", kind="group"))
    command = java("ExactlyOnce") if client == "java" else exactly_once()
    logs = scratch_folder("copiers")

    def start(name):
        copier = Child([*command, cluster.bootstrap, name, protocol], logs / name)
        cleanup.callback(copier.kill)
        return copier

    def feed_until_a_commit():
        """The fault that follows meets transactions in every state."""
        before = len(commits())
        produce(
            cluster.running[0], "input", [{"value": b"%d" % number} for number in range(len(fed), len(fed) + ROUND)]
        )
        fed.extend(range(len(fed), len(fed) + ROUND))
        wait_until(lambda: len(commits()) > before + 1, lambda: f"commits:\n{log_tail(logs / 'a', 20)}")

    def commits():
        return [line for copier in copiers for line in said(copier, "committed")]

    fed, copiers = [], [start("a"), start("b")]
    for node in cluster.nodes:
        feed_until_a_commit()
        node.kill()
        feed_until_a_commit()
        node.start()
    copiers[0].kill()
    copiers[0] = start("a")
    feed_until_a_commit()

    for topic in ("left", "right"):
        with Reader(cluster.bootstrap, topic) as reader:
            reader.until(lambda records: {record.value for record in records} == set(fed), "every record")
            assert Counter(record.value for record in reader.to_end()) == Counter(fed)


def test_a_connect_worker_with_exactly_once_source_support_delivers_each_line_once(start_gateway, cleanup):
    gateway = start_gateway({"sources": {}, "storage": {"parquet_after": "2s"}})
    settings = {"exactly.once.source.support": "enabled", "scheduled.rebalance.max.delay.ms": "0"}
    worker = cleanup.enter_context(Worker(gateway.broker, settings=settings)).start()
    lines = worker.folder / "lines"
    lines.write_text("-1\n")
    source = {"connector.class": "FileStreamSource", "file": str(lines), "topic": "lines"}
    source |= {"exactly.once.support": "required", "topic.creation.default.partitions": 2}
    worker.http("/connectors/lines/config", "PUT", source | {"topic.creation.default.replication.factor": 1}).json()

    reader = cleanup.enter_context(gateway.reader("lines"))
    for number, victim in enumerate([gateway, worker, gateway, None]):
        for line in range(number * 500, (number + 1) * 500):
            with lines.open("a") as file:
                print(line, file=file)
        reader.to_count(number * 500 + 2)
        if victim is not None:
            victim.kill()
            victim.start()
    reader.until(lambda records: len({record.value for record in records}) == 2001, "every line")
    assert sorted(int(record.value) for record in reader.to_end()) == list(range(-1, 2000))
    worker.expect_no_failure("lines")
