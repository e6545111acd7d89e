"""The broker while its bucket does not answer."""

from harness import wait_until
from kafka_requests import COORDINATOR_NOT_AVAILABLE, commit, fetch


def test_a_stalled_store_holds_back_no_fetch_and_lets_no_commit_be_acknowledged(
    db, bucket, minio, start_proxy, start_gateway
):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    proxy = start_proxy(minio.port)
    gateway = start_gateway(db, bucket, env=bucket.environment(proxy.port))
    topic = db.topic("t")
    gateway.read(topic, 2)
    gateway.restart().wait_for_state("streaming")
    assert commit(gateway, topic, 1) == 0

    proxy.stall()
    stalled = fetch(gateway, topic, 0, wait_ms=100)
    assert (stalled.error, stalled.offsets) == (0, [])
    assert commit(gateway, topic, 2) == COORDINATOR_NOT_AVAILABLE

    proxy.restore()
    assert fetch(gateway, topic, 0).offsets == [0, 1]
    wait_until(lambda: commit(gateway, topic, 2) == 0, "a commit to be acknowledged")
