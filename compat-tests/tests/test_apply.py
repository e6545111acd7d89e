"""`logweir apply`: what a change does, what it leaves alone, and what is refused."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from applying import apply, changed, standing, text_of
from harness import SteadyWrites, by_key, change_of, fold, free_port, wait_until

ITEMS = "CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(20)); INSERT INTO items VALUES (1, 'one')"


@pytest.fixture(params=["db", "pg_db"])
def database(request):
    return request.getfixturevalue(request.param)


def test_applies_under_load_lose_and_repeat_nothing(database, start_gateway):
    writes = SteadyWrites(database)
    database.execute(ITEMS)
    gateway = start_gateway(database, tables={"exclude": [r".*\.items"]})
    steps = [
        changed(gateway, format="connect-json"),
        changed(gateway, tables={}, heartbeat="50ms"),
        changed(gateway, routes=[{"rename": {"from": r".*\.items", "to": "things"}}], tables={}),
        changed(gateway, retention={"max_age": "30d"}),
    ]
    with gateway.reader(writes.topic) as reader:
        with writes:
            for config in steps:
                apply(gateway, config, "--yes")
                reader.to_count(len(writes.changes) + 20)
        records = reader.to_count(len(writes.changes))
    assert [change_of(record) for record in records] == writes.changes
    assert [record.offset for record in records] == list(range(len(records)))
    assert gateway.status()["jumps"] == 0
    assert fold(gateway.read(database.topic("items"), 1)) == by_key(database.query("SELECT * FROM items"))

    # Each record keeps the format that it was served in, also when it is read from the bucket.
    assert {b'"schema"' in record.raw_key for record in records} == {False, True}
    assert gateway.restart().read(writes.topic, len(records)) == records


def test_a_change_waits_for_the_end_of_the_transaction_being_read(database, start_gateway):
    database.execute("CREATE TABLE wide (id INT PRIMARY KEY, pad TEXT)")
    gateway, count = start_gateway(database, storage={"tail_max_bytes": "64KiB"}), 40_000
    with gateway.reader(database.topic("wide")) as reader:
        rows = ", ".join(f"({id_}, '{'x' * 200}')" for id_ in range(count))
        database.execute(f"INSERT INTO wide VALUES {rows}")
        reader.to_count(1)
        apply(gateway, changed(gateway, format="connect-json"))
        database.execute(f"INSERT INTO wide VALUES ({count}, '')")
        records = reader.to_count(count + 1)
    assert [b'"schema"' in record.raw_key for record in records] == [False] * count + [True]


def test_sources_come_and_go_while_the_others_keep_their_connections(db, pg_db, start_gateway):
    db.execute(ITEMS)
    pg_db.execute(ITEMS)
    gateway = start_gateway(db)
    both = changed(gateway)
    both["sources"]["crm"] = {"url": pg_db.url}
    topic = "crm.public.items"

    plan = apply(gateway, both, "--dry-run").stdout
    assert plan.startswith(f"add source crm\n  new topics: {topic}\n") and "nothing was changed" in plan
    assert gateway.http("/v1/sources/crm").status == 404
    assert not pg_db.query("SELECT 1 FROM pg_replication_slots WHERE database = current_database()")

    assert "version 2 is in force" in apply(gateway, both).stdout
    assert "no changes: version 2" in apply(gateway, both).stdout
    before = gateway.read(topic, 1)
    assert "remove source crm" in apply(gateway, gateway.config, "--yes").stdout
    wait_until(lambda: gateway.status("crm")["state"] == "removed", "the source to show as removed")
    pg_db.execute("INSERT INTO items VALUES (2, 'two')")
    assert gateway.read(topic) == before

    apply(gateway, both)
    assert [(record.offset, record.op) for record in gateway.read(topic, 2)] == [(0, "r"), (1, "c")]
    assert gateway.log.count(f"reading 127.0.0.1:{db.server.port}") == 1


def test_retention_changes_without_a_new_connection_and_ends_with_the_source(db, start_gateway):
    db.execute(ITEMS + "; CREATE TABLE kept (id INT PRIMARY KEY); INSERT INTO kept VALUES (1)")
    gateway = start_gateway(db, storage={"parquet_after": "0s"})
    kept = gateway.read(db.topic("kept"), 1)
    plan = apply(
        gateway, changed(gateway, topics={db.topic("items"): {"retention": {"max_age": "1ms"}}}), "--yes"
    ).stdout
    assert f"retention may DELETE records of: {db.topic('items')}\n" in plan
    offset = f"/v1/topics/{db.topic('items')}/partitions/0/offsets/0"
    wait_until(lambda: gateway.http(offset).status == 404, "the record to expire")
    assert gateway.log.count("reading 127.0.0.1") == 1

    apply(gateway, changed(gateway, tables={"exclude": [r".*\.kept"]}))
    assert gateway.read(db.topic("kept")) == kept
    apply(gateway, "sources: {}", "--yes")
    assert gateway.restart().read(db.topic("kept")) == kept


def test_a_change_with_any_fault_changes_nothing(db, pg_db, start_gateway):
    db.execute(ITEMS)
    pg_db.execute(ITEMS)
    gateway = start_gateway(db)
    gateway.read(db.topic("items"), 1)
    before, taken = standing(gateway), [{"rename": {"from": ".*", "to": db.topic("items")}}]
    for other, expected in [
        ({"url": pg_db.url, "snapshot": "nevr"}, "did you mean `never`"),
        ({"url": "postgres://cdc:${UNSET}@127.0.0.1/app"}, "UNSET is not set"),
        ({"url": f"postgres://cdc:hunter2@127.0.0.1:{free_port()}/app"}, "source crm: "),
        ({"url": pg_db.url, "routes": [{"outbox": {}}]}, "needs the column `aggregatetype`"),
        ({"url": pg_db.url, "routes": [{"split": {"column": "name"}}]}, "REPLICA IDENTITY FULL"),
        ({"url": pg_db.url, "routes": [{"rekey": {"tables": ".*", "columns": "nam"}}]}, "does not have"),
        ({"url": pg_db.url, "routes": taken}, "belongs to the source shop"),
    ]:
        config = changed(gateway, format="avro")
        config["sources"]["crm"] = other
        result = apply(gateway, config, check=False)
        assert result.returncode == 1 and expected in result.stderr and "hunter2" not in result.stderr
    assert "another kind of database" in apply(gateway, changed(gateway, url=pg_db.url), check=False).stderr
    assert "the file is empty" in apply(gateway, "# sources:\n", check=False).stderr
    assert standing(gateway) == before
    assert gateway.log.count("reading 127.0.0.1") == 1


def test_the_plan_warns_of_rules_that_match_nothing_and_of_keys_that_need_a_restart(db, start_gateway):
    db.execute(ITEMS)
    gateway = start_gateway(db)
    rules = {"routes": [{"rename": {"from": "itemz", "to": "things"}}], "columns": {"exclude": ["items.name"]}}
    config = changed(gateway, partitions=3, **rules) | {"fetch_compression": "zstd"}
    plan = json.loads(apply(gateway, config, "--dry-run", "--json").stdout)
    (change,) = plan["changes"]
    assert (change["action"], sorted(change["keys"])) == ("change", ["columns.exclude", "partitions", "routes"])
    assert change["effects"][-1].endswith(f"adds some to: {db.topic('items')}")
    for expected in ("routes[0] acts on none", "`items.name` under `columns` matches no", ": fetch_compression"):
        assert any(expected in warning for warning in plan["warnings"])


def test_the_same_file_as_other_people_save_it_changes_nothing_or_names_its_fault(db, start_gateway):
    gateway = start_gateway(db, tombstones=True, retention={"max_age": "7d"}, skip_operations=["truncate"])
    text, path = text_of(gateway.config), gateway.folder / "variant.yaml"
    respelt = text
    # Each takes in its key, since the file also holds random names.
    for usual, other in [
        ("tombstones: true", "tombstones: True"),
        ("max_age: 7d", "max_age: 1week"),
        ("skip_operations:\n    - truncate", "skip_operations: truncate"),
    ]:
        assert usual in text
        respelt = respelt.replace(usual, other)
    for content in [
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        f"---\n# é\n{text.rstrip()}".replace("\n", "  \n").encode(),
        respelt.encode(),
        json.dumps(gateway.config).encode(),
    ]:
        path.write_bytes(content)
        assert gateway.cli("apply", path, "--dry-run").stdout == "no changes: version 1 stays in force\n"
    for variant, expected in [
        (text.replace("max_age: ", "max_age:\u00a0"), "no-break space"),
        (text.replace("    tombstones", "\ttombstones"), "indent with plain spaces"),
        (text.replace("- truncate", "- TRUNCATE"), "did you mean `truncate`"),
        (f"```yaml\n{text}```\n", "line 1: this is not valid YAML"),
    ]:
        assert expected in apply(gateway, variant, check=False).stderr


def test_concurrent_applies_form_one_sequence_and_if_version_lets_one_win(db, start_gateway):
    gateway = start_gateway(db)

    def race(first, *flags):
        def one(days):
            config = changed(gateway, retention={"max_age": f"{days}d"})
            return apply(gateway, config, "--json", *flags, check=False, name=str(days))

        with ThreadPoolExecutor(5) as pool:
            results = pool.map(one, range(first, first + 5))
        return {json.loads(it.stdout)["version"]: days for days, it in enumerate(results, first) if it.stdout}

    versions = race(10)
    assert sorted(versions) == [2, 3, 4, 5, 6]
    assert f"max_age: {versions[6]}d" in standing(gateway)["document"]
    assert list(race(20, "--if-version", 6)) == [7]


def test_a_pause_outlasts_a_crash_and_a_change_and_resumes_at_the_next_offset(database, start_gateway):
    writes = SteadyWrites(database)
    gateway = start_gateway(database)
    with writes:
        with gateway.reader(writes.topic) as reader:
            reader.to_count(20)
        assert gateway.cli("source", "pause", "shop").stdout == "shop: paused\n"
        served = gateway.read(writes.topic)
        assert "resume" in gateway.cli("snapshot", "shop", check=False).stderr
        gateway.kill()
        gateway.start()
        apply(gateway, changed(gateway, format="connect-json"))
        assert gateway.status()["state"] == "paused"
        assert gateway.read(writes.topic) == served
        assert gateway.http("/v1/sources/shop/resume", "POST").json() == {"done": "resumed"}
        gateway.wait_for_state("streaming")
    records = gateway.read(writes.topic, len(writes.changes))
    assert [(record.offset, change_of(record)) for record in records] == list(enumerate(writes.changes))


def test_a_source_whose_database_is_down_can_be_paused_and_mended(db, make_gateway):
    db.execute(ITEMS)
    gateway = make_gateway(db, url=f"mysql://cdc@127.0.0.1:{free_port()}/app").start()
    gateway.wait_for_state("retrying")
    gateway.cli("source", "pause", "shop")
    apply(gateway, changed(gateway, url=db.url))
    gateway.cli("source", "resume", "shop")
    assert [record.after["name"] for record in gateway.read(db.topic("items"), 1)] == ["one"]


def test_views_are_checked_with_their_sources_and_come_and_go_without_a_reconnection(db, pg_db, start_gateway):
    db.execute(ITEMS)
    pg_db.execute("CREATE TABLE empty (id INT PRIMARY KEY, password TEXT)")
    gateway = start_gateway(db)
    config = changed(gateway) | {"views": {"named": {"from": db.topic("items"), "where": "name = 'one'"}}}
    apply(gateway, config)
    assert len(gateway.read("named", 1)) == 1

    narrowed = changed(gateway, columns={"exclude": [r".*\.name"]}) | {"views": config["views"]}
    assert "view `named`" in apply(gateway, narrowed, check=False).stderr
    config["sources"]["crm"] = {"url": pg_db.url}
    config["views"] = {"safe": {"from": "crm.public.empty", "where": "password IS NULL"}}
    assert "REPLICA IDENTITY FULL" in apply(gateway, config, check=False).stderr
    config["views"] = {"safe": {"from": "crm.public.empty", "masks": {"password": "blank"}}}
    assert "remove view named" in apply(gateway, config, "--yes").stdout
    pg_db.execute("INSERT INTO empty VALUES (1, 'x')")
    assert gateway.read("safe", 1)[0].after == {"id": 1, "password": None}
    assert gateway.log.count(f"reading 127.0.0.1:{db.server.port}") == 1
    assert [view["name"] for view in gateway.restart().http("/v1/views").json()["views"]] == ["safe"]


def test_a_crash_before_a_source_has_connected_with_its_new_settings_needs_no_jump(db, start_gateway, start_proxy):
    writes, proxy = SteadyWrites(db), start_proxy(db.server.port)
    gateway = start_gateway(db, url=db.server.url(db.name, port=proxy.port))
    with writes, gateway.reader(writes.topic) as reader:
        reader.to_count(20)
        gateway.cli("source", "pause", "shop")
        apply(gateway, changed(gateway, format="connect-json"))
        proxy.cut()
        gateway.cli("source", "resume", "shop")
        gateway.wait_for_state("retrying")
        gateway.kill()
    proxy.restore()
    records = gateway.start().read(writes.topic, len(writes.changes))
    assert [(record.offset, change_of(record)) for record in records] == list(enumerate(writes.changes))
