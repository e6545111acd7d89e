"""A topic has one owner: a source, a view or its producers. Tables share one only where a route says so."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from administering import admin_of, produce
from applying import apply, changed, standing
from harness import DEADLINE_SECONDS, by_key, fold, wait_until

OUTBOX = "CREATE TABLE outbox (id INT PRIMARY KEY, aggregatetype TEXT, aggregateid TEXT, payload TEXT)"
ITEMS = "CREATE TABLE items (id INT PRIMARY KEY); INSERT INTO items VALUES (1)"
TO_CDC = [{"rename": {"from": r"\w+\.\w+\.(.*)", "to": "cdc.$1"}}]


@pytest.fixture
def pair(db, mysql, create_database):
    return {"east": db, "west": create_database(mysql)}


def config_of(pair, routes):
    return {"sources": {name: {"url": database.url, "routes": routes} for name, database in pair.items()}}


def stopped_source(node, names):
    return wait_until(lambda: next((it for it in names if node.status(it)["state"] == "failed"), None), "one to stop")


def topics_of(gateway):
    return set(admin_of(gateway).list_topics(timeout=DEADLINE_SECONDS).topics)


@pytest.mark.parametrize("is_clustered", [False, True])
def test_of_two_sources_that_make_one_topic_at_once_one_stops_and_loses_nothing(request, pair, is_clustered):
    for database in pair.values():
        database.execute(OUTBOX)
    config = config_of(pair, [{"outbox": {}}])
    start = request.getfixturevalue("start_cluster" if is_clustered else "start_gateway")
    node = start(config, size=2).node(1) if is_clustered else start(config)
    inserts = (f"INSERT INTO {it.name}.outbox VALUES (1, 'order', '{name}', '{{}}')" for name, it in pair.items())
    pair["east"].execute(f"BEGIN; {'; '.join(inserts)}; COMMIT")

    loser = stopped_source(node, pair)
    (winner,) = set(pair) - {loser}
    assert f"the topic outbox.event.order belongs to the source {winner}" in str(node.status(loser)["error"])
    assert [record.key for record in node.read("outbox.event.order", 1)] == [winner]

    node.config["sources"][loser]["routes"] = [{"outbox": {}}, {"rename": {"from": "(outbox.*)", "to": "more.$1"}}]
    apply(node, node.config)
    assert [record.key for record in node.read("more.outbox.event.order", 1)] == [loser]


def test_two_sources_renamed_to_one_topic_are_refused_at_the_start_or_stop_at_a_later_table(pair, make_gateway):
    for database in pair.values():
        database.execute(ITEMS)
    gateway = make_gateway(config_of(pair, TO_CDC))
    for refusal in (gateway.refusal(), gateway.cli("check", "--config", gateway.write_config(), check=False).stderr):
        assert "the topic cdc.items belongs to the source" in refusal
    assert not list(gateway.storage.glob("config/*"))

    pair["west"].execute("DROP TABLE items")
    gateway.start().read("cdc.items", 1)
    gateway.wait_for_state("streaming", "west")
    pair["west"].execute(ITEMS)
    assert stopped_source(gateway, pair) == "west"
    assert stopped_source(gateway.restart(), pair) == "west"
    assert len(gateway.read("cdc.items")) == 1


def test_a_file_that_changed_while_the_gateway_was_stopped_is_checked_as_an_apply_is(db, pg_db, start_gateway):
    db.execute(ITEMS)
    gateway = start_gateway(db)
    produce(gateway, ["audit"], b"1")
    before, good = standing(gateway), gateway.config
    gateway.stop()

    for config, expected in [
        (good | {"views": {"audit": {"from": db.topic("items")}}}, "give the view another name"),
        (good | {"views": {"audit": {"from": db.topic("later")}}}, "belongs to the clients that have written to it"),
        (good | {"views": {"few": {"from": db.topic("items"), "where": "idd > 1"}}}, "view `few`"),
        (changed(gateway, routes=[{"rename": {"from": ".*", "to": "audit"}}]), "belongs to the clients"),
        (changed(gateway, routes=[{"outbox": {}}]), "needs the column `aggregatetype`"),
        (changed(gateway, url=pg_db.url), "another kind of database"),
    ]:
        gateway.config = config
        refusal = gateway.refusal()
        assert expected in refusal and "nothing was changed" in refusal
    gateway.config = good
    assert standing(gateway.start()) == before
    assert [record.value for record in gateway.read("audit")] == [1]


def test_a_view_and_a_producer_that_race_for_a_name_on_two_nodes_never_both_get_it(db, start_cluster):
    db.execute(ITEMS)
    first, second = start_cluster(db, size=2).nodes
    views = {}
    for name in (f"contested-{number}" for number in range(6)):
        wanted = views | {name: {"from": db.topic("items")}}
        with ThreadPoolExecutor(2) as pool:
            applying = pool.submit(first.http, "/v1/config", "POST", changed(first) | {"views": wanted})
            (refused,) = produce(second, [name], b"7")
        is_view = applying.result().status == 200
        assert is_view == (refused is not None)
        views = wanted if is_view else views
        for node in (first, second):
            assert [record.key or record.value for record in node.read(name, 1)] == [{"id": 1} if is_view else 7]


def test_a_name_is_free_again_once_its_view_or_its_produced_topic_is_gone(db, start_gateway):
    db.execute(ITEMS)
    gateway = start_gateway(db)
    with_view = changed(gateway) | {"views": {"shared": {"from": db.topic("items")}}}
    apply(gateway, with_view)
    apply(gateway, changed(gateway), "--yes")
    assert produce(gateway, ["shared"], b"1") == [None]
    assert apply(gateway, with_view, check=False).returncode == 1

    admin = admin_of(gateway)
    admin.delete_topics(["shared"])["shared"].result(DEADLINE_SECONDS)
    apply(gateway, with_view)
    assert [record.key for record in gateway.restart().read("shared", 1)] == [{"id": 1}]


@pytest.mark.parametrize("kind", ["db", "pg_db"])
def test_tables_whose_names_collide_get_distinct_topics_that_outlast_a_crash(request, kind, start_gateway):
    database = request.getfixturevalue(kind)

    def create(table):
        database.execute(f"CREATE TABLE {table} (id INT PRIMARY KEY, origin TEXT)")
        database.execute(f"INSERT INTO {table} VALUES (1, '{table}')")

    def contents(count):
        def named():
            return sorted(topic for topic in topics_of(gateway) if topic.startswith(database.topic("__")))

        wait_until(lambda: len(named()) == count, lambda: f"{count} topics, not {named()}")
        return {topic: fold(gateway.read(topic, 1)) for topic in named()}

    create("订单")
    create("客户")
    gateway = start_gateway(database, retention={"compact": True})
    earlier = contents(2)
    assert database.topic("__") in earlier
    gateway.kill()
    # By its name alone, this one would come first.
    create("一二")
    gateway.start()

    later = contents(3)
    assert {topic: later[topic] for topic in earlier} == earlier
    tables = [by_key(database.query(f"SELECT * FROM {table}")) for table in ("订单", "客户", "一二")]
    assert all(rows in later.values() for rows in tables)


def test_values_of_a_split_that_become_one_name_get_distinct_topics(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, city VARCHAR(20))")
    gateway = start_gateway(db, routes=[{"split": {"column": "city"}}])
    db.execute("INSERT INTO t VALUES (1, '北京'), (2, '上海'), (3, '__'), (4, '北京')")
    wait_until(lambda: len(topics_of(gateway)) == 3, lambda: f"three topics, not {topics_of(gateway)}")
    keys = [[record.key["id"] for record in gateway.read(topic, 1)] for topic in topics_of(gateway)]
    assert sorted(keys) == [[1, 4], [2], [3]]
