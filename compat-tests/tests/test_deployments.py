"""A bucket knows its deployment, and a cluster its bucket."""

import pytest

from applying import apply, changed, own_file, standing, text_of, wait_for_standing
from harness import Etcd, Node, SteadyWrites, change_of, config_for, wait_until
from harness.cluster import leader_among

NOTHING = {"sources": {}}


def records_of(bucket):
    """The objects that only a deployment's start or a change of its configuration makes."""
    return {key for key in bucket.objects() if not key.startswith(("journals/", "topics/"))}


def epochs(node):
    return {journal["name"]: journal["epoch"] for journal in node.http("/v1/cluster").json()["journals"]}


def assert_streams(node, writes):
    writes.commit_one()
    assert [change_of(record) for record in node.read(writes.topic, len(writes.changes))] == writes.changes


@pytest.mark.parametrize("is_running", [True, False])
def test_strangers_on_a_clusters_bucket_are_refused_before_they_write(
    db, bucket, start_cluster, make_cluster, make_gateway, cleanup, is_running
):
    writes = SteadyWrites(db)
    cluster = start_cluster(db, size=1)
    node, name = cluster.node(1), cluster.config["cluster"]["name"]
    before = epochs(node)
    if not is_running:
        node.stop()
    records, objects = records_of(bucket), bucket.objects()

    strangers = [
        make_gateway(NOTHING, bucket),
        make_gateway(db, bucket),
        make_cluster(db).make_node(),
        make_cluster(dict(NOTHING), cleanup.enter_context(Etcd()), {"name": name}).make_node(),
    ]
    for stranger in strangers:
        assert f"the bucket belongs to the cluster `{name}`" in stranger.refusal()
    assert records_of(bucket) == records
    assert epochs(node) == before if is_running else bucket.objects() == objects
    assert_streams(node if is_running else node.start(), writes)


@pytest.mark.parametrize("kind", ["etcd", "kubernetes"])
def test_a_node_with_an_empty_or_a_copied_bucket_does_not_join(
    request, kind, db, bucket, minio, start_cluster, cleanup
):
    server = request.getfixturevalue(kind)
    coordinator = server if kind == "etcd" else server.create_namespace()
    writes = SteadyWrites(db)
    cluster = start_cluster(db, size=1, coordinator=coordinator)
    node, other = cluster.node(1), minio.create_bucket()
    stranger = cleanup.enter_context(Node(cluster.config, 2, coordinator, other))
    assert f"cluster has the bucket {bucket.url}/" in stranger.refusal()
    assert other.objects() == {}

    assert_streams(node, writes)
    node.stop()
    for key in bucket.objects():
        other.put(key, bucket.get(key))
    node.start()
    assert f"cluster has the bucket {bucket.url}/" in stranger.refusal()
    assert [member["id"] for member in node.http("/v1/cluster").json()["nodes"]] == [1]

    # As after a restore into a new prefix.
    node.stop()
    assert_streams(leader_among([stranger.take_over()]), writes)
    assert f"cluster has the bucket {other.url}/" in node.refusal()


def test_a_node_that_started_without_its_coordinator_changes_nothing_and_is_refused_when_that_answers(
    db, bucket, start_cluster, make_cluster, cleanup
):
    cluster = start_cluster(db, size=1)
    records, keys = records_of(bucket), {"name": cluster.config["cluster"]["name"]}
    other_etcd = cleanup.enter_context(Etcd())
    reader, changer = (make_cluster(subject, other_etcd, keys).make_node() for subject in (db, dict(NOTHING)))
    for stranger in (reader, changer):
        stranger.coordinator_link.cut()
    changer.spawn().wait_for_log("does not answer")
    assert "has not reached the coordinator" in apply(reader.start(), NOTHING, "--yes", check=False).stderr

    for stranger in (reader, changer):
        stranger.coordinator_link.restore()
        assert stranger.process.wait() == 1 and "the bucket belongs to the cluster" in stranger.log
    assert records_of(bucket) == records


def test_a_code_moves_the_bucket_once_and_ends_the_nodes_that_were_left_running(
    db, bucket, start_cluster, make_gateway
):
    writes = SteadyWrites(db)
    cluster = start_cluster(db, size=2)
    assert_streams(cluster.node(1), writes)
    single = make_gateway(db, bucket).take_over()
    for node in cluster.nodes:
        assert node.process.wait() == 1 and "another deployment has taken the bucket over" in node.log
    assert_streams(single, writes)
    assert "the bucket belongs to a single node" in cluster.node(1).refusal()

    single.stop()
    cluster.node(1).take_over()
    assert_streams(cluster.node(2).start(), writes)
    # Its file still has the code that it used.
    assert "the bucket belongs to the cluster" in single.refusal()


def test_a_stray_node_does_not_replace_the_sources_of_a_running_one(db, bucket, start_gateway, make_gateway):
    writes = SteadyWrites(db)
    gateway = start_gateway(db, bucket)
    records = records_of(bucket)
    for config in (NOTHING, {"sources": {"other": {"url": db.url}}}):
        assert "a node that may still be running" in make_gateway(config, bucket).refusal()
    assert records_of(bucket) == records
    assert_streams(gateway, writes)

    gateway.stop()
    assert standing(make_gateway(NOTHING, bucket).start())["version"] == 2


def test_a_stopped_cluster_takes_a_file_that_was_put_back_and_not_one_that_is_only_old(db, start_cluster):
    first, second = start_cluster(config_for(db), size=2).nodes
    original = standing(first)["document"]
    own_file(first).write_text(text_of(changed(first, format="connect-json")))
    wait_for_standing(second, lambda now: now["version"] == 2)
    wait_until(lambda: "older than" not in str(standing(first)["warnings"]), "the first node to have noted its file")
    first.stop()

    assert standing(second.restart())["version"] == 2
    second.stop()
    reverted = standing(first.start())
    assert (reverted["version"], reverted["document"]) == (3, original)
    assert standing(second.start())["version"] == 3
