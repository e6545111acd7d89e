"""Many shards on three nodes, behind one topic."""

import itertools
import time
from collections.abc import Callable
from contextlib import closing

from confluent_kafka import Consumer

from bench.clients import paced
from bench.datasets import COLUMNS, RANDOM_VALUES, Datasets
from bench.figures import Figure, cpu_seconds, peak_megabytes
from harness import Cluster, Database, Etcd, Node, wait_until

_WRITES_PER_SECOND = 200
_PATIENCE_SECONDS = 300


def fleet(data: Datasets) -> list[Figure]:
    """20 and 200 sources on three nodes behind one view: memory, CPU, store requests and the time to rebalance"""
    return [figure for count in (20, 200) for figure in _measure(data, max(3, data.scaled(count)))]


def _measure(data: Datasets, count: int) -> list[Figure]:
    first = data.new_database(f"{count} shards")
    first.execute("SET GLOBAL max_connections = 5000")
    shards = [first.server.create_database() for _ in range(count)]
    for shard in shards:
        shard.execute(f"CREATE TABLE t {COLUMNS}")
    sources = {f"s{number}": {"url": shard.url} for number, shard in enumerate(shards)}
    config = {"sources": sources, "views": {"all": {"from": r"s\d+\..*\.t"}}}
    with Etcd() as etcd, Cluster(config, etcd, data.minio.create_bucket(), is_direct=True) as cluster:
        cluster.start(3)
        options = {"bootstrap.servers": cluster.bootstrap, "group.id": "bench", "auto.offset.reset": "earliest"}
        with closing(Consumer(options | {"log_level": 0})) as consumer:
            group = _Group(consumer, shards)
            group.write_to_all()
            wait_until(
                lambda: len(consumer.list_topics("all", 30).topics["all"].partitions) == count,
                "every shard",
                _PATIENCE_SECONDS,
            )
            consumer.subscribe(["all"])
            group.catch_up()
            _wait_for_balance(cluster, count)
            time.sleep(15)
            figures = _costs(data, cluster, "idle", lambda _: None)
            figures += _costs(data, cluster, f"{_WRITES_PER_SECOND} writes/s", group.write)
            group.catch_up()
            figures += [Figure(f"peak memory of node {it.node_id}, MB", peak_megabytes(it)) for it in cluster.nodes]
            figures += _rebalances(cluster, group, count)
    return [Figure(f"{count} shards: {figure.name}", figure.value) for figure in figures]


class _Group:
    """A consumer of the view, and the writes that it is to see."""

    def __init__(self, consumer: Consumer, shards: list[Database]) -> None:
        self._consumer, self._shards = consumer, shards
        self._written = 0
        self._seen: set[tuple[int | None, int | None]] = set()

    def write(self, number: int) -> None:
        self._written += 1
        self._shards[number % len(self._shards)].execute(f"INSERT INTO t VALUES ({self._written}, {RANDOM_VALUES})")

    def write_to_all(self) -> None:
        for number in range(len(self._shards)):
            self.write(number)

    def catch_up(self) -> None:
        def has_all() -> bool:
            self._seen |= {(it.partition(), it.offset()) for it in self._consumer.consume(9999, 0.02) if not it.error()}
            return len(self._seen) == self._written

        wait_until(has_all, lambda: f"{self._written} records, not {len(self._seen)}", _PATIENCE_SECONDS)


def _costs(data: Datasets, cluster: Cluster, load: str, step: Callable[[int], None]) -> list[Figure]:
    def used() -> list[float]:
        return [data.minio.requests(), data.minio.requests("PutObject"), 100 * sum(map(cpu_seconds, cluster.nodes))]

    before, began = used(), time.monotonic()
    end = began + max(3, data.scaled(20))
    for number in itertools.takewhile(lambda _: time.monotonic() < end, paced(_WRITES_PER_SECOND)):
        step(number)
    rates = [(now - then) / (time.monotonic() - began) / 3 for now, then in zip(used(), before, strict=True)]
    names = ["store requests/s", "PUTs/s", "CPU, % of a core"]
    return [Figure(f"{load}, each node's {name}", rate) for name, rate in zip(names, rates, strict=True)]


def _rebalances(cluster: Cluster, group: _Group, count: int) -> list[Figure]:
    def seconds(change: Callable[[Node], object]) -> float:
        began = time.monotonic()
        change(cluster.nodes[0])
        group.write_to_all()
        group.catch_up()
        _wait_for_balance(cluster, count)
        return time.monotonic() - began

    changes: dict[str, Callable[[Node], object]] = {
        "a kill": Node.kill,
        "a node's return": Node.start,
        "a handover": Node.stop,
    }
    return [Figure(f"balanced and served after {name}, s", seconds(change)) for name, change in changes.items()]


def _wait_for_balance(cluster: Cluster, count: int) -> None:
    """Until every source streams, and each running node leads at least half of its share."""

    def shares() -> list[int]:
        sources = cluster.running[0].http("/v1/sources").json()["sources"]
        leaders = [source.get("node") for source in sources if source["state"] == "streaming"]
        return [leaders.count(node.node_id) for node in cluster.running]

    def is_balanced() -> bool:
        time.sleep(0.2)
        led = shares()
        return sum(led) == count and min(led) >= count // len(led) // 2

    wait_until(is_balanced, lambda: f"a balance, not {shares()}", _PATIENCE_SECONDS)
