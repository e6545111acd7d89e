"""What a cluster needs of its coordinator, on etcd and on Kubernetes alike, and then what is particular to each."""

import json

import pytest

from cluster_traffic import await_spread
from harness import Etcd, SteadyWrites, change_of, free_port, wait_until
from harness.cluster import leader_among

SHORT = {"lease": "3s"}
# Longer than any wait of a test, so whatever happens under it has not waited for an expiry.
ENDLESS = {"lease": "5m"}
LEASES = ("leases", "coordination.k8s.io/v1")


@pytest.fixture(params=["etcd", "kubernetes"])
def coordinator(request):
    server = request.getfixturevalue(request.param)
    return server if request.param == "etcd" else server.create_namespace()


def overview(node):
    node.process.expect_running()
    return node.http("/v1/cluster").json()


def wait_for_members(node, ids):
    def members():
        return sorted(member["id"] for member in overview(node)["nodes"])

    wait_until(lambda: members() == sorted(ids), lambda: f"the members {ids}, not {members()}")


def wait_for_problem(node, text):
    wait_until(lambda: text in (overview(node)["coordinator"]["problem"] or ""), lambda: f"{text} in {overview(node)}")


def assert_streams(reader, writes):
    """One more transaction arrives, after each earlier one exactly once."""
    writes.commit_one()
    assert [change_of(record) for record in reader.to_count(len(writes.changes))] == writes.changes


def test_members_come_and_go_without_waiting_for_a_lease(coordinator, db, start_cluster):
    cluster = start_cluster(db, size=1, coordinator=coordinator, cluster=ENDLESS)
    first, second = cluster.node(1), cluster.add_node(rack="north")

    def listed():
        return {member["id"]: (member["kafka"], member["rack"]) for member in overview(first)["nodes"]}

    # A member names its address only once it serves clients.
    wait_until(lambda: listed() == {1: (first.broker, None), 2: (second.broker, "north")}, lambda: f"not {listed()}")

    first.stop()
    wait_for_members(second, [2])
    assert cluster.leader_of() is second
    first.start()
    wait_for_members(second, [1, 2])


def test_a_silent_leader_is_replaced_and_joins_again_when_it_is_heard(coordinator, db, start_cluster):
    writes = SteadyWrites(db)
    cluster = start_cluster(db, size=2, coordinator=coordinator, cluster=SHORT)
    leader = cluster.leader_of()
    (other,) = (node for node in cluster.nodes if node is not leader)
    with other.reader(writes.topic) as reader:
        assert_streams(reader, writes)
        leader.coordinator_link.stall()
        wait_for_members(other, [other.node_id])
        leader_among([other])
        assert_streams(reader, writes)

        leader.coordinator_link.restore()
        wait_for_members(other, [1, 2])
        wait_for_members(leader, [1, 2])
        assert_streams(reader, writes)


def test_committed_data_is_served_while_the_coordinator_is_down(coordinator, db, start_cluster):
    writes = SteadyWrites(db, rows=3)
    cluster = start_cluster(db, size=2, coordinator=coordinator, cluster=SHORT)
    before = [cluster.node(id_).read(writes.topic, count=3) for id_ in (1, 2)]
    for node in cluster.nodes:
        node.coordinator_link.cut()
    for node in cluster.nodes:
        wait_for_problem(node, "does not answer")
        assert "logweir_cluster_coordinator_up 0\n" in node.http("/metrics").text
    # A node that starts meanwhile has never held a lease, and knows no other node.
    late = cluster.make_node()
    late.coordinator_link.cut()
    for node in (cluster.node(1), late.start()):
        with node.reader(writes.topic) as reader:
            assert reader.to_count(3) == before[0] == before[1]

    writes.commit_one()
    for node in cluster.nodes:
        node.coordinator_link.restore()
    wait_for_members(late, [1, 2, 3])
    assert [change_of(record) for record in late.read(writes.topic, 3 + len(writes.changes))[3:]] == writes.changes


def test_a_node_id_is_refused_while_in_use_and_free_again_after_a_crash(coordinator, db, start_cluster):
    cluster = start_cluster(db, size=1, coordinator=coordinator, cluster=SHORT)
    cluster.make_node(node_id=1).spawn()
    # That is the later one, unless the machine starves the first for a whole lease.
    refused = wait_until(lambda: next((node for node in cluster.nodes if not node.is_running), None), "one to exit")
    assert refused.process.wait() == 1
    assert "has the same id" in refused.log

    cluster.leader_of().kill()
    leader_among([refused.start()])


def test_etcd_is_reached_with_tls_and_a_login_past_a_dead_address_and_a_restart(db, make_cluster, cleanup):
    writes, etcd = SteadyWrites(db), cleanup.enter_context(Etcd(tls=True, auth=True))
    addresses = f"etcds://127.0.0.1:{free_port()},127.0.0.1:{etcd.port}"
    cluster = make_cluster(db, coordinator=etcd, cluster={"coordinator": addresses})
    keys = etcd.cluster_keys()["etcd"]
    node, stranger = (
        cluster.add_node(),
        cluster.make_node(cluster={"etcd": keys | {"password": "wrong-s3cret"}}).start(),
    )
    stranger.wait_for_log("authentication failed")
    assert "s3cret" not in stranger.log + node.log

    with node.reader(writes.topic) as reader:
        assert_streams(reader, writes)
        etcd.kill()
        wait_for_problem(node, "does not answer")
        etcd.start()
        wait_until(lambda: overview(node)["coordinator"]["reachable"], "a new login")
        assert_streams(reader, writes)


def test_a_cluster_goes_on_after_etcd_has_lost_its_keys(etcd, db, make_cluster):
    writes = SteadyWrites(db)
    cluster = make_cluster(db, cluster=SHORT).start(2, is_direct=True)
    cluster.leader_of()
    with cluster.node(1).reader(writes.topic) as reader:
        assert_streams(reader, writes)
        etcd.etcdctl("del", "--prefix", f"/logweir/{cluster.config['cluster']['name']}/")
        for node in cluster.nodes:
            node.wait_for_log("lease has expired")
        wait_for_members(cluster.node(1), [1, 2])
        assert_streams(reader, writes)
    wait_until(lambda: etcd.etcdctl("get", f"/logweir/{cluster.config['cluster']['name']}/bucket"), "its bucket's key")
    wait_for_members(cluster.make_node(is_direct=True).start(), [1, 2, 3])

    for node in cluster.nodes:
        await_spread(cluster.running)
        node.stop()
    etcd.etcdctl("del", "--prefix", f"/logweir/{cluster.config['cluster']['name']}/")
    assert leader_among([cluster.node(1).start()]).read(writes.topic, len(writes.changes))


def test_a_node_says_which_permission_it_lacks_and_takes_up_a_new_token(kubernetes, db, make_cluster):
    namespace = kubernetes.create_namespace()
    kubernetes.http(namespace.path("serviceaccounts"), "POST", {"metadata": {"name": "powerless"}}).json()
    namespace.use_token(token := namespace.issue_token("powerless"))
    node = make_cluster(db, coordinator=namespace).add_node()
    wait_for_problem(node, 'cannot get resource "leases"')

    namespace.use_token(kubernetes.admin_token)
    leader_among([node])
    assert token not in node.log


def test_the_time_in_a_lease_does_not_keep_a_dead_member(kubernetes, db, make_cluster):
    namespace = kubernetes.create_namespace()
    cluster = make_cluster(db, coordinator=namespace, cluster=SHORT)
    dead = leader_among([cluster.add_node()])
    dead.kill()
    for lease in filter(lambda it: it["spec"], kubernetes.http(namespace.path(*LEASES)).json()["items"]):
        assert json.loads(lease["metadata"]["annotations"]["logweir/record"])["format"] == 1
        lease["spec"]["renewTime"] = "2999-01-01T00:00:00.000000Z"
        kubernetes.http(f"{namespace.path(*LEASES)}/{lease['metadata']['name']}", "PUT", lease).json()

    wait_for_members(leader_among([cluster.add_node()]), [2])
