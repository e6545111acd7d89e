"""What reading from a follower adds to a change's way to a consumer."""

from bench.clients import latencies_ms
from bench.datasets import Datasets
from bench.figures import Figure, percentile
from harness import Cluster, Etcd, config_for


def follower(data: Datasets) -> list[Figure]:
    """the `latency` workload on three nodes, read from the leader and then from a follower"""
    database, rows = data.idle, data.scaled(10_000, 10)
    config = config_for(database, snapshot="never")
    with Etcd() as etcd, Cluster(config, etcd, data.minio.create_bucket(), is_direct=True) as cluster:
        for number in (1, 2, 3):
            cluster.add_node(rack=f"rack-{number}")
        leader = cluster.wait_for_followers()
        other = next(node for node in cluster.nodes if node is not leader)
        near, far = (
            latencies_ms(leader, database, "t", lambda done: done < 2 * rows, node.config["cluster"]["rack"])[rows:]
            for node in (leader, other)
        )
    return [
        Figure("p50 from the leader, ms", percentile(near, 50)),
        Figure("p50 from a follower, ms", percentile(far, 50)),
        Figure("p50 that a follower adds, ms", percentile(far, 50) - percentile(near, 50), "< 2"),
        Figure("p99 from a follower, ms", percentile(far, 99)),
    ]
