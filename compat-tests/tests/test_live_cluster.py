"""One configuration for all the nodes of a cluster."""

import json
from concurrent.futures import ThreadPoolExecutor

from applying import apply, changed, own_file, standing, text_of, wait_for_standing
from harness import SteadyWrites, change_of, wait_until


def test_changes_from_any_node_form_one_sequence_that_outlasts_old_files_and_a_paused_leader(db, start_cluster):
    writes = SteadyWrites(db)
    cluster = start_cluster(db, size=2)
    first, second = cluster.nodes

    def apply_at(node, days):
        config = changed(node, retention={"max_age": f"{days}d"}, heartbeat=f"{days}s")
        return json.loads(apply(node, config, "--json", "--yes", name=str(days)).stdout)["version"]

    with writes, ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(apply_at, cluster.nodes * 2, range(10, 14))) == [2, 3, 4, 5]
        assert standing(first)["document"] == standing(second)["document"]
        literal = changed(first) | {"users": {"ann": {"password": "written-out"}}}
        assert "carries no secret to the other nodes" in apply(first, literal, check=False).stderr

        # Only one node's file is edited. The other starts again with the old one.
        own_file(first).write_text(text_of(changed(first, format="connect-json")))
        wait_for_standing(second, lambda now: now["version"] == 6)
        assert standing(second.restart())["version"] == 6

        leader = cluster.leader_of("shop")
        first.cli("source", "pause", "shop")
        (other,) = (node for node in cluster.nodes if node is not leader)
        leader.stop()
        wait_until(lambda: other.status()["state"] == "paused", "the new leader to stay paused")
        other.cli("source", "resume", "shop")
    records = other.read(writes.topic, len(writes.changes))
    assert [(record.offset, change_of(record)) for record in records] == list(enumerate(writes.changes))
