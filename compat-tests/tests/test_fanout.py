"""Any node serves any topic, from the bucket and from the leader's stream."""

import json

from harness import Authority, config_for, wait_until
from kafka_requests import LATEST, NOT_LEADER_OR_FOLLOWER, OFFSET_OUT_OF_RANGE, end_of_epoch, fetch, list_offset

SECRET = "a-secret-of-this-cluster"


def with_racks(cluster, size=3):
    """Starts nodes that each have a rack to themselves, and returns the leader."""
    for number in range(1, size + 1):
        cluster.add_node(rack=f"rack-{number}")
    return cluster.wait_for_followers()


def served_by(node, topic, count):
    """The offsets and values that the node itself serves, once there are that many."""
    records = []

    def has_all():
        offset = records[-1][0] + 1 if records else 0
        fetched = fetch(node, topic, offset, wait_ms=200, rack=node.config["cluster"].get("rack", ""))
        assert fetched.replica == -1 and fetched.error != OFFSET_OUT_OF_RANGE
        records.extend([record for batch in fetched.batches for record in batch if record[0] >= offset])
        return len(records) >= count

    wait_until(has_all, lambda: f"{count} records from node {node.node_id}, not {len(records)}")
    return records


def create_orders(db, rows):
    db.execute("CREATE TABLE orders (id INT PRIMARY KEY)")
    db.insert("orders", [(id_,) for id_ in range(rows)])
    return db.topic("orders")


def test_every_node_serves_the_same_bytes_from_every_tier_and_a_new_one_adds_no_database_connection(
    db, make_cluster, start_proxy, bucket
):
    topic, link = create_orders(db, 100), start_proxy(db.server.port)
    config = config_for(db, {"parquet_after": "1s"})
    config["sources"]["shop"]["url"] = db.url.replace(f":{db.server.port}/", f":{link.port}/")
    cluster = make_cluster(config)
    leader = with_racks(cluster, size=1)
    history = served_by(leader, topic, 100)
    wait_until(lambda: any(key.endswith(".parquet") for key in bucket.objects()), "a Parquet file")
    connections = link.connections

    for number in (2, 3):
        cluster.add_node(rack=f"rack-{number}")
    assert cluster.wait_for_followers() is leader
    for id_ in range(100, 120):
        db.execute(f"INSERT INTO orders VALUES ({id_})")
    served = [served_by(node, topic, 120) for node in cluster.nodes]
    assert served[0][:100] == history and served[1] == served[0] and served[2] == served[0]
    assert link.connections == connections


def test_a_follower_has_the_tail_before_the_bucket_does_and_states_only_its_leaders_end(db, make_cluster):
    topic = create_orders(db, 1)
    cluster = make_cluster(db, storage={"commit_interval": "1m"}, cluster={"lease": "60s"})
    leader = with_racks(cluster, size=2)
    (follower,) = (node for node in cluster.nodes if node is not leader)
    follower.bucket_link.stall()
    for id_ in range(1, 20):
        db.execute(f"INSERT INTO orders VALUES ({id_})")
        served_by(leader, topic, id_ + 1)
        assert list_offset(follower, topic, LATEST).offset == id_ + 1
    assert fetch(follower, topic, 19).offsets == [19]
    assert fetch(follower, topic, 21).error == OFFSET_OUT_OF_RANGE
    epoch = list_offset(follower, topic, LATEST).leader_epoch
    assert end_of_epoch(follower, topic, epoch) == (0, 20)

    leader.kill()
    wait_until(lambda: fetch(follower, topic, 20, wait_ms=10).error == NOT_LEADER_OR_FOLLOWER, "the leader's loss")
    assert fetch(follower, topic, 21, wait_ms=10).error == NOT_LEADER_OR_FOLLOWER
    last = fetch(follower, topic, 19)
    assert (last.offsets, last.high_watermark) == ([19], -1)


def test_every_node_serves_a_views_history_and_tail_alike_and_states_its_end(db, make_cluster, bucket):
    create_orders(db, 100)
    views = {"some": {"from": db.topic("orders"), "where": "id IN (3, 50, 105)"}}
    cluster = make_cluster(config_for(db, {"parquet_after": "1s"}) | {"views": views})
    leader = with_racks(cluster, size=1)
    wait_until(lambda: any(key.endswith(".parquet") for key in bucket.objects()), "a Parquet file")
    for number in (2, 3):
        cluster.add_node(rack=f"rack-{number}")
    assert cluster.wait_for_followers() is leader
    db.insert("orders", [(id_,) for id_ in range(100, 110)])

    served = [served_by(node, "some", 3) for node in cluster.nodes]
    assert [(offset, json.loads(value)["after"]["id"]) for offset, value in served[0]] == [(3, 3), (50, 50), (105, 105)]
    assert served[1] == served[0] and served[2] == served[0]
    assert [list_offset(node, "some", LATEST).offset for node in cluster.nodes] == [110] * 3


def test_consumers_without_a_rack_are_shared_out_evenly(db, make_cluster):
    topic = create_orders(db, 1)
    leader = with_racks(make_cluster(db))
    replicas = [fetch(leader, topic, 0).replica for _ in range(6)]
    assert sorted(leader.node_id if replica == -1 else replica for replica in replicas) == [1, 1, 2, 2, 3, 3]


def test_the_tail_goes_over_tls_only_to_nodes_with_the_secret_and_a_trusted_certificate(db, make_cluster, bucket):
    topic, authority = create_orders(db, 1), Authority()

    def tls(issuer):
        cert, key = issuer.issue()
        return {"cert": cert, "key": key, "ca": authority.certificate}

    cluster = make_cluster(db, cluster={"secret": SECRET, "tls": tls(authority)})
    leader = with_racks(cluster, size=2)
    db.execute("INSERT INTO orders VALUES (1)")
    assert served_by(cluster.node(2), topic, 2) == served_by(leader, topic, 2)

    cluster.make_node(cluster={"secret": SECRET.upper()}).spawn().wait_for_log("the same `cluster.secret`")
    cluster.make_node(cluster={"tls": tls(Authority())}).spawn().wait_for_log("UnknownCA")
    assert [list_offset(node, topic, LATEST).error_code for node in cluster.nodes[1:3]] == [0, NOT_LEADER_OR_FOLLOWER]
    assert not any(SECRET in node.log.lower() for node in cluster.nodes)


def test_nodes_on_one_machine_need_only_a_coordinator_and_a_folder(db, etcd, make_gateway, tmp_path):
    topic = create_orders(db, 1)
    config = config_for(db, {"url": str(tmp_path)}) | {"cluster": {"coordinator": etcd.url}}
    nodes = [make_gateway(config | {"node_id": number}).start() for number in (1, 2)]
    with nodes[1].reader(topic) as reader:
        reader.to_count(1)
        nodes[0].stop()
        db.execute("INSERT INTO orders VALUES (1)")
        assert [(record.offset, record.after["id"]) for record in reader.to_count(2)] == [(0, 0), (1, 1)]
