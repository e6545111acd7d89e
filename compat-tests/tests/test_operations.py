"""The procedures of docs/guides/operations.md, step by step."""

from harness import SteadyWrites, change_of, config_for, wait_until


def test_a_folder_copied_to_a_bucket_becomes_a_cluster_with_the_same_records(db, bucket, start_gateway, make_cluster):
    writes = SteadyWrites(db)
    single = start_gateway(db)
    writes.commit_one()
    before = single.read(writes.topic, len(writes.changes))
    single.stop()
    for file in filter(lambda path: path.is_file(), single.storage.rglob("*")):
        bucket.put(str(file.relative_to(single.storage)), file.read_bytes())

    cluster = make_cluster(db)
    cluster.make_node().take_over()
    node = cluster.add_node()
    node.cli("verify", "--storage", bucket.url)
    writes.commit_one()
    after = node.read(writes.topic, len(writes.changes))
    assert after[: len(before)] == before
    assert [change_of(record) for record in after] == writes.changes


def test_a_consumer_ahead_of_a_restored_backup_misses_nothing(db, bucket, start_cluster):
    writes = SteadyWrites(db)
    node = start_cluster(db, size=1).node(1)
    node.stop()
    backup = {key: bucket.get(key) for key in bucket.objects()}
    writes.commit_one()
    resume_at = node.start().read(writes.topic, len(writes.changes))[-1].offset + 1
    node.stop()
    seen = len(writes.changes)
    writes.commit_one()

    for key in bucket.objects():
        bucket.delete(key)
    for key, content in backup.items():
        bucket.put(key, content)
    node.cli("verify", "--storage", bucket.url)
    node.start().wait_for_state()
    node.cli("source", "jump", "shop")
    writes.commit_one()
    with node.reader(writes.topic, resume_at) as reader:
        records = reader.until(lambda records: writes.changes[-1] in map(change_of, records))
    assert set(writes.changes[seen:]) <= set(map(change_of, records))


def test_a_file_that_is_rolled_back_takes_effect_on_running_nodes(db, start_cluster):
    cluster = start_cluster(config_for(db) | {"views": {}}, size=2)
    first = SteadyWrites(db).topic
    cluster.node(1).read(first)
    for views in ({"copy": {"from": first}}, {}):
        for node in cluster.nodes:
            node.config["views"] = views
            node.write_config()
        for node in cluster.nodes:
            wait_until(lambda n=node, v=views: len(n.http("/v1/views").json()["views"]) == len(v), f"the views {views}")
