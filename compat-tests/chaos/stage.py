"""All that a run starts: databases, the store, the coordinator and three nodes."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple

from chaos.databases import MongoPair, MysqlPair, Pair, PostgresPair
from chaos.network import Link, Network
from harness import Cluster, Etcd, Minio, Node, free_port, wait_until
from harness.process import LOOPBACK
from harness.resource import Resource
from harness.store_proxy import StoreProxy

NODES = 3
PARTITIONS = 2
MAX_AGE_SECONDS = 6
"""Of the short-lived topics."""
FEW_IDS = [1, 2, 3]
"""The accounts that the views show."""
_DATABASES: list[Callable[[Network], Pair]] = [MysqlPair, PostgresPair, MongoPair]
# Small and quick, so that a short run reaches every tier and fills every cache.
_CACHE = {"memory_max_bytes": "2MiB", "rendered_max_bytes": "4MiB"}
_STORAGE = {"parquet_after": "20s", "tail_max_bytes": "1MiB", "cache": _CACHE}


class NodeLinks(NamedTuple):
    coordinator: Link
    store: Link
    peers: Link
    """What the other nodes connect to."""


class Stage(Resource):
    """Its nodes are not yet started. Their logs are copied to `logs` at the end."""

    def __init__(self, logs: Path) -> None:
        with ExitStack() as stack:
            network = stack.enter_context(Network())
            self.pairs: list[Pair] = [stack.enter_context(kind(network)) for kind in _DATABASES]
            self.store, self.etcd = stack.enter_context(Minio()), stack.enter_context(Etcd())
            self.store_proxy = stack.enter_context(StoreProxy(self.store.port))
            self.sources: dict[str, dict[str, Any]] = {
                pair.source: {"url": pair.url, "partitions": PARTITIONS, "snapshots": {"chunk_rows": 40}} | pair.keys
                for pair in self.pairs
            }
            self.views: dict[str, dict[str, str]] = {}
            for pair in self.pairs:
                brief = {"retention": {"max_age": f"{MAX_AGE_SECONDS}s"}}
                self.sources[pair.source]["topics"] = {pair.topic("ticks"): brief}
                self.views[f"few-{pair.source}"] = {"from": pair.topic("accounts"), "where": f"id IN {tuple(FEW_IDS)}"}
            config = {"storage": _STORAGE, "sources": self.sources, "views": self.views}
            self.cluster = stack.enter_context(Cluster(config, self.etcd, self.store.create_bucket(), is_direct=True))
            self.links: dict[Node, NodeLinks] = {}
            self.nodes = [self._make_node(network) for _ in range(NODES)]
            stack.callback(self._keep_logs, logs)
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    def leader_of(self, source: str) -> Node | None:
        """As some running node sees it."""
        for node in self.cluster.running:
            if journals := ask(node, "/v1/cluster").get("journals"):
                leader = next((each["leader"] for each in journals if each["name"] == f"sources/{source}"), None)
                return self.cluster.node(leader) if leader else None
        return None

    def _make_node(self, network: Network) -> Node:
        links = NodeLinks(*map(network.link_to, (self.etcd.port, self.store.port, free_port())))
        addresses = {"listen": f"{LOOPBACK}:{links.peers.target_port}", "advertise": f"{LOOPBACK}:{links.peers.port}"}
        node = self.cluster.make_node(cluster=addresses | self.etcd.cluster_keys(links.coordinator.port))
        node.env |= self.cluster.bucket.environment(links.store.port)
        self.links[node] = links
        return node

    def _keep_logs(self, folder: Path) -> None:
        for node in self.cluster.nodes:
            if node.log_file.exists():
                shutil.copy(node.log_file, folder / f"node-{node.node_id}.log")


def ask(node: Node, path: str, method: str = "GET", body: object = None) -> dict[str, Any]:
    """The answer, or nothing from a node that is down or refuses."""
    try:
        response = node.http(path, method, body)
    except (OSError, HTTPException):
        return {}
    return dict(response.json()) if response.status < 300 else {}


def start(node: Node) -> None:
    """As a supervisor does: a node that cannot reach its bucket at the start exits, and is started again."""

    def is_ready() -> bool:
        if not node.is_running:
            node.spawn()
        try:
            return node.http("/readyz").status == 200
        except (OSError, HTTPException):
            return False

    wait_until(is_ready, f"node {node.node_id} to start")
