"""Share groups (KIP-932), with the share consumers of confluent-kafka and Java."""

from collections import Counter

import pytest
from confluent_kafka import AcknowledgeType, Consumer, KafkaError, Producer, ShareConsumer
from confluent_kafka.admin import AdminClient

from clients.programs import java, said
from harness import DEADLINE_SECONDS, Child, config_for, scratch_folder, wait_until
from harness.process import output_of
from harness.tiers import QUICK, wait_for_parquet
from producing import create, edit, produce, result

GROUP = "workers"


class Queue:
    """A share group that starts at the beginning of `topic`."""

    def __init__(self, brokers, cleanup, topic="jobs", **settings):
        self.brokers, self.topic, self.cleanup = brokers, topic, cleanup
        self.options = {"bootstrap.servers": brokers, "log_level": 0, "reconnect.backoff.max.ms": 200}
        self.admin = AdminClient(self.options)
        if topic == "jobs":
            result(create(self.admin, topic))
        for name, value in ({"auto_offset_reset": "earliest"} | settings).items():
            result(edit(self.admin, GROUP, "share." + name.replace("_", "."), "SET", str(value), kind="group"))

    def join(self, at_once=500):
        own = {"group.id": GROUP, "share.acknowledgement.mode": "explicit", "max.poll.records": at_once}
        worker = self.cleanup.enter_context(ShareConsumer(self.options | own))
        worker.subscribe([self.topic])
        return worker

    def java(self, job):
        return [*java("ShareWorker"), job, self.brokers, GROUP, self.topic]


def take(worker):
    return wait_until(lambda: list(worker.poll(0.1)), "records")


def settle(worker, messages, verdict=AcknowledgeType.ACCEPT):
    for message in messages:
        worker.acknowledge(message, verdict)
    return [error.args[0].code() for error in worker.commit_sync(DEADLINE_SECONDS).values() if error]


def drain(workers, count):
    """What each worker accepted, once `count` records are."""
    taken = [[] for _ in workers]

    def is_done():
        for worker, messages in zip(workers, taken, strict=True):
            polled = list(worker.poll(0.05))
            messages += [] if settle(worker, polled) else polled
        return sum(map(len, taken)) >= count

    wait_until(is_done, lambda: f"{count} records, not {list(map(len, taken))}")
    return taken


def deliveries(messages):
    return [(message.offset(), message.delivery_count()) for message in messages]


def jobs(*values):
    return [{"value": str(value).encode()} for value in values]


def lag(gateway):
    (group,) = gateway.http("/v1/groups").json()["groups"]
    return group["type"], group["lag"]


@pytest.mark.parametrize("kind", ["captured", "view", "history"])
def test_many_workers_share_one_partition_and_each_record_goes_to_one(kind, db, start_gateway, cleanup):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, secret TEXT)")
    db.execute("INSERT INTO t VALUES " + ", ".join(f"({number}, 'hush')" for number in range(300)))
    views = {"thirds": {"from": db.topic("t"), "where": "id >= 200", "columns": ["id"]}}
    gateway = start_gateway(config_for(db, storage=QUICK if kind == "history" else {}) | {"views": views})
    topic = "thirds" if kind == "view" else db.topic("t")
    expected = gateway.read(topic, 100 if kind == "view" else 300)
    if kind == "history":
        wait_for_parquet(gateway)
        gateway.restart()
    queue = Queue(gateway.broker, cleanup, topic)
    workers = [queue.join(at_once=7) for _ in range(3)]
    held = [take(worker) for worker in workers]
    assert [settle(worker, messages) for worker, messages in zip(workers, held, strict=True)] == [[], [], []]

    rest = drain(workers, len(expected) - sum(map(len, held)))
    got = sorted((it.offset(), it.value(), it.delivery_count()) for messages in held + rest for it in messages)
    assert got == [(record.offset, record.raw_value, 1) for record in expected]
    wait_until(lambda: lag(gateway) == ("share", 0), lambda: f"no lag, not {lag(gateway)}")


def test_what_is_done_with_and_how_often_the_rest_was_delivered_outlive_a_kill(start_gateway, cleanup):
    gateway = start_gateway({"sources": {}})
    queue = Queue(gateway.broker, cleanup, delivery_count_limit=3)
    produce(gateway, "jobs", jobs(*range(4)), {"linger.ms": 1000})
    worker = queue.join()
    released, accepted, rejected, also_released = take(worker)
    worker.acknowledge(accepted, AcknowledgeType.ACCEPT)
    worker.acknowledge(rejected, AcknowledgeType.REJECT)
    assert settle(worker, [released, also_released], AcknowledgeType.RELEASE) == []
    assert lag(gateway) == ("share", 2)
    assert GROUP in gateway.cli("status").stdout
    worker.close()
    gateway.kill()
    gateway.start()

    worker = queue.join()
    for count in (2, 3):
        messages = take(worker)
        assert deliveries(messages) == [(0, count), (3, count)]
        assert settle(worker, messages, AcknowledgeType.RELEASE) == []
    produce(gateway, "jobs", jobs("next"))
    assert deliveries(take(worker)) == [(4, 1)]


def test_a_lock_that_times_out_gives_the_record_to_another_worker(start_gateway, cleanup):
    gateway = start_gateway({"sources": {}})
    queue = Queue(gateway.broker, cleanup, record_lock_duration_ms=3000)
    produce(gateway, "jobs", jobs("slow"))
    slow = queue.join()
    held = take(slow)
    other = queue.join()
    again = take(other)
    assert deliveries(held + again) == [(0, 1), (0, 2)]
    assert (settle(other, again), settle(slow, held)) == ([], [KafkaError.INVALID_RECORD_STATE])


def test_a_group_that_reads_committed_records_skips_aborted_ones_and_markers(start_gateway, cleanup):
    gateway = start_gateway({"sources": {}})
    queue = Queue(gateway.broker, cleanup, isolation_level="read_committed")
    producer = Producer(queue.options | {"transactional.id": "p"})
    producer.init_transactions(DEADLINE_SECONDS)
    for value in (b"first", b"aborted", b"last"):
        producer.begin_transaction()
        producer.produce("jobs", value)
        producer.flush(DEADLINE_SECONDS)
        (producer.abort_transaction if value == b"aborted" else producer.commit_transaction)(DEADLINE_SECONDS)
    worker = queue.join()
    assert [message.value() for message in drain([worker], 2)[0]] == [b"first", b"last"]
    wait_until(lambda: worker.poll(0.1) or lag(gateway) == ("share", 0), lambda: f"no lag, not {lag(gateway)}")
    assert lag(gateway) == ("share", 0)


def test_a_group_is_either_a_share_group_or_a_consumer_group(start_gateway, cleanup):
    gateway = start_gateway({"sources": {}})
    queue = Queue(gateway.broker, cleanup)
    produce(gateway, "jobs", jobs(1))
    drain([queue.join()], 1)
    consumer = cleanup.enter_context(Consumer(queue.options | {"group.id": GROUP}))
    consumer.subscribe(["jobs"])
    error = wait_until(lambda: (message := consumer.poll(0.1)) is not None and message.error(), "a refusal")
    assert error.code() == KafkaError.INCONSISTENT_GROUP_PROTOCOL


def test_javas_workers_and_admin_calls(start_gateway, cleanup):
    gateway = start_gateway({"sources": {}})
    queue = Queue(gateway.broker, cleanup, delivery_count_limit=2, session_timeout_ms=4000)
    folder = scratch_folder("workers")
    workers = [Child(queue.java("work"), folder / name) for name in "ab"]
    for worker in workers:
        cleanup.callback(worker.kill)

    def got():
        return Counter(line for worker in workers for line in said(worker, "got"))

    def administer(job):
        return output_of(queue.java(job), folder).splitlines()

    wait_until(lambda: [it["members"] for it in gateway.http("/v1/groups").json()["groups"]] == [2], "both workers")
    produce(gateway, "jobs", jobs("release", "reject", "renew", *["accept"] * 97))
    expected = Counter([f"{offset} 1" for offset in range(100)] + ["0 2", "2 1"])
    wait_until(lambda: got() == expected and lag(gateway) == ("share", 0), lambda: f"{expected - got()}, {got()}")
    assert [line for worker in workers for line in said(worker, "failed")] == []
    busy = ["refused GroupNotEmptyException", f"{GROUP} Stable [1, 1]", "jobs-0 start 100 lag 0"]
    assert administer("rewind") == busy

    for worker in workers:
        worker.kill()
    wait_until(lambda: gateway.http("/v1/groups").json()["groups"][0]["members"] == 0, "the sessions to end")
    assert administer("rewind") == [f"{GROUP} Empty []", "jobs-0 start 1 lag 99"]
    gateway.cli("group", "reset", GROUP, "--topic", "jobs", "--to-earliest")
    assert lag(gateway) == ("share", 100)
    assert administer("delete") == []
    assert administer("rewind") == [f"{GROUP} Empty []", "jobs-0 start 1 lag 99"]
    assert administer("forget") == []


def test_no_record_is_lost_and_none_that_was_accepted_returns_when_each_node_dies_in_turn(start_cluster, cleanup):
    cluster = start_cluster({"sources": {}}, cluster={"lease": "2s"})
    queue = Queue(cluster.bootstrap, cleanup, record_lock_duration_ms=5000)
    produce(cluster.nodes[0], "jobs", jobs(*range(400)))
    workers = [queue.join(at_once=10) for _ in range(2)]
    accepted = []
    for node in cluster.nodes:
        accepted += [message.offset() for messages in drain(workers, 50) for message in messages]
        node.kill()
        accepted += [message.offset() for messages in drain(workers, 20) for message in messages]
        node.start()
    accepted += [message.offset() for messages in drain(workers, 400 - len(accepted)) for message in messages]
    assert sorted(accepted) == list(range(400))


def test_a_fetch_keeps_to_its_bytes(start_gateway, cleanup):
    gateway = start_gateway({"sources": {}})
    queue = Queue(gateway.broker, cleanup)
    produce(gateway, "jobs", jobs(*["x" * 1000] * 10))
    queue.options |= {"fetch.max.bytes": 2500, "message.max.bytes": 2500}
    assert deliveries(take(queue.join())) == [(0, 1), (1, 1)]


def test_a_worker_is_not_kept_waiting_at_the_nodes_of_its_idle_topics(start_cluster, cleanup):
    """Each wait would outlast the test, were it served to its end."""
    cluster = start_cluster({"sources": {}})
    queue = Queue(cluster.bootstrap, cleanup)
    topics = [f"queue-{number}" for number in range(6)]
    for topic in topics:
        result(create(queue.admin, topic, 30))
        produce(cluster.nodes[0], topic, [{"value": b"job", "partition": 0}])
    queue.options["fetch.wait.max.ms"] = 5000
    worker = queue.join()
    worker.subscribe(topics)
    assert sorted(message.topic() for message in drain([worker], 6)[0]) == topics
