"""Several gateways on one bucket and one coordinator, each of which can be killed, frozen or cut off."""

import itertools
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

from harness.etcd import Etcd
from harness.gateway import Config, Gateway
from harness.kubernetes import Namespace
from harness.minio import Bucket
from harness.mysql import SOURCE
from harness.proxy import Proxy
from harness.resource import Resource
from harness.waiting import wait_until

G = TypeVar("G", bound=Gateway)

_cluster_numbers = itertools.count(1)


class Node(Gateway):
    """A gateway that reaches the coordinator and the bucket through proxies of its own, unless `is_direct`."""

    def __init__(
        self, config: Config, node_id: int, coordinator: Etcd | Namespace, bucket: Bucket, is_direct: bool = False
    ) -> None:
        self.coordinator_link, self.bucket_link = Proxy(coordinator.port), Proxy(bucket.server.port)
        self.is_frozen = False
        cluster = coordinator.cluster_keys(None if is_direct else self.coordinator_link.port) | config["cluster"]
        environment = bucket.environment(None if is_direct else self.bucket_link.port)
        super().__init__(config | {"node_id": node_id, "cluster": cluster}, bucket, environment)

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.running and not self.is_frozen

    def freeze(self) -> None:
        self.process.signal(signal.SIGSTOP)
        self.is_frozen = True

    def thaw(self) -> None:
        self.process.signal(signal.SIGCONT)
        self.is_frozen = False

    def kill(self) -> None:
        super().kill()
        self.is_frozen = False

    def close(self) -> None:
        with self.coordinator_link, self.bucket_link:
            super().close()


class Cluster(Resource):
    """At first without nodes. Keys under `config["cluster"]`, such as `lease`, go to every node."""

    def __init__(
        self,
        config: Config,
        coordinator: Etcd | Namespace,
        bucket: Bucket,
        is_direct: bool = False,
        on_log: Callable[[Path], None] = lambda _: None,
    ) -> None:
        self.config = config | {"cluster": {"name": f"cluster{next(_cluster_numbers)}"} | config.get("cluster", {})}
        self.coordinator = coordinator
        self.bucket = bucket
        self.nodes: list[Node] = []
        self._is_direct = is_direct
        self._on_log = on_log
        self._stack = ExitStack()

    def make_node(
        self, node_id: int | None = None, cluster: Mapping[str, Any] | None = None, is_direct: bool = False
    ) -> Node:
        """A node that is not started, by default with the next id. `cluster` has keys of its own, such as `rack`."""
        config = self.config | {"cluster": self.config["cluster"] | dict(cluster or {})}
        node = Node(config, node_id or len(self.nodes) + 1, self.coordinator, self.bucket, is_direct or self._is_direct)
        self.nodes.append(self._stack.enter_context(node))
        self._on_log(node.log_file)
        return node

    def add_node(self, **cluster: Any) -> Node:
        return self.make_node(cluster=cluster).start()

    def start(self, size: int = 3, is_direct: bool = False) -> Self:
        """Starts that many more nodes at once, and waits until each is ready."""
        for node in [self.make_node(is_direct=is_direct).spawn() for _ in range(size)]:
            node.wait_until_ready()
        return self

    def close(self) -> None:
        self._stack.close()

    def node(self, node_id: int) -> Node:
        return next(node for node in reversed(self.nodes) if node.node_id == node_id)

    @property
    def running(self) -> list[Node]:
        """The nodes that are neither stopped nor frozen."""
        return [node for node in self.nodes if node.is_running]

    @property
    def bootstrap(self) -> str:
        return ",".join(node.broker for node in self.nodes)

    def wait_for_followers(self, source: str = SOURCE) -> Node:
        """Waits until all other running nodes keep up with the source's leader, and returns that."""
        leader = self.leader_of(source)
        wanted = f'logweir_journal_followers{{source="{source}"}} {len(self.running) - 1}'
        wait_until(lambda: wanted in leader.http("/metrics").text.splitlines(), wanted)
        return leader

    def leader_of(self, source: str = SOURCE, among: Sequence[Node] | None = None) -> Node:
        return leader_among(among or self.running, source)


def leader_among(nodes: Sequence[G], source: str = SOURCE) -> G:
    """Waits until one of `nodes` says that it streams the source itself."""

    def leads(node: G) -> bool:
        node.process.expect_running()
        answer = node.http(f"/v1/sources/{source}")
        status = answer.json() if answer.status == 200 else {}
        return (status.get("state"), status.get("node")) == ("streaming", node.node_id)

    return wait_until(lambda: next(filter(leads, nodes), None), f"a node to stream {source}")
