"""How long consumers wait when the leader of their source goes, with default settings on nodes and clients."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

from confluent_kafka import Consumer

from bench.datasets import Datasets
from bench.figures import Figure
from harness import DEADLINE_SECONDS, Cluster, Etcd, Node, SteadyWrites, change_of, config_for
from harness.topics import Record

# For which the consumer is watched before a fault, and after its node has gone and a new change has come.
STEADY_SECONDS = 2.0


def failover(data: Datasets) -> list[Figure]:
    """a group's longest wait on three nodes, when the leader is killed and when it hands over"""
    database = data.empty_table("failover")
    writes = SteadyWrites(database)
    with Etcd() as etcd, Cluster(config_for(database), etcd, data.minio.create_bucket(), is_direct=True) as cluster:
        cluster.start(3).leader_of()
        options = {"bootstrap.servers": cluster.bootstrap, "group.id": "bench", "auto.offset.reset": "earliest"}
        with closing(Consumer(options | {"log_level": 0})) as consumer, writes:
            consumer.subscribe([writes.topic])
            watch = _Watch(cluster, consumer, writes)
            handover, kill = watch.longest_wait(Node.stop), watch.longest_wait(Node.kill)
    return [Figure("Longest wait at a kill, s", kill, "< 10"), Figure("Longest wait at a handover, s", handover, "< 2")]


class _Watch:
    def __init__(self, cluster: Cluster, consumer: Consumer, writes: SteadyWrites) -> None:
        self._cluster, self._consumer, self._writes = cluster, consumer, writes
        self._records: list[Record] = []
        self._arrivals: list[float] = []

    def longest_wait(self, fault: Callable[[Node], None]) -> float:
        """The longest time between two records, around `fault` on the source's leader, which then starts again."""
        self._catch_up()
        leader, first = self._cluster.leader_of(), len(self._arrivals) - 1
        with ThreadPoolExecutor(1) as pool:
            done = pool.submit(fault, leader)
            self._poll_until(done.done)
            done.result()
        self._catch_up()
        assert [change_of(record) for record in self._records] == self._writes.changes[: len(self._records)]
        longest = max(later - earlier for earlier, later in pairwise(self._arrivals[first:]))
        leader.start()
        return longest

    def _catch_up(self) -> None:
        count = len(self._writes.changes)
        self._poll_until(lambda: len(self._records) > count)
        end = time.monotonic() + STEADY_SECONDS
        self._poll_until(lambda: time.monotonic() > end)

    def _poll_until(self, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not is_done():
            assert time.monotonic() < deadline, "the consumer did not resume"
            if (message := self._consumer.poll(0.01)) is not None and message.error() is None:
                self._arrivals.append(time.monotonic())
                self._records.append(Record.of(message))
