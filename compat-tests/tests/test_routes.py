"""Routes as they are written in the configuration, on both kinds of database."""

import random

import pytest

from applying import apply, changed
from harness import PostgresDatabase, by_key, fold


@pytest.fixture(params=["db", "pg_db"])
def database(request):
    return request.getfixturevalue(request.param)


def create(database, table, columns):
    database.execute(f"CREATE TABLE {table} ({columns})")
    if isinstance(database, PostgresDatabase):
        database.execute(f"ALTER TABLE {table} REPLICA IDENTITY FULL")


def test_a_rename_that_is_applied_sends_later_changes_to_the_new_topic(database, start_gateway):
    create(database, "orders", "id INT PRIMARY KEY")
    database.execute("INSERT INTO orders VALUES (1)")
    gateway = start_gateway(database)
    gateway.read(database.topic("orders"), 1)
    apply(gateway, changed(gateway, routes=[{"rename": {"from": r"shop\.\w+\.(.*)", "to": "sales.$1"}}]))
    database.execute("INSERT INTO orders VALUES (2)")
    assert [record.key for record in gateway.read("sales.orders", 1)] == [{"id": 2}]
    gateway.cli("snapshot", "shop", "orders")
    assert set(fold(gateway.read("sales.orders", 2))) == {(1,), (2,)}
    assert [record.key for record in gateway.read(database.topic("orders"))] == [{"id": 1}]


def test_merged_shards_keep_equal_keys_apart_and_take_in_a_new_shard(database, start_gateway):
    for shard in (1, 2):
        create(database, f"orders_{shard}", "id INT PRIMARY KEY")
    shard = {"from": r".*_(\d+)", "to": "$1"}
    merge = {"from": r".*\.orders_\d+", "to": "orders", "key_field": "shard", "key_value": shard}
    gateway = start_gateway(database, routes=[{"merge": merge}], partitions=3)
    database.execute("INSERT INTO orders_1 VALUES (7); INSERT INTO orders_2 VALUES (7); DELETE FROM orders_1")
    create(database, "orders_3", "id INT PRIMARY KEY")
    database.execute("INSERT INTO orders_3 VALUES (7)")
    assert fold(gateway.read("orders", 5)) == {(7, "2"): {"id": 7}, (7, "3"): {"id": 7}}


def test_a_rekeyed_row_whose_key_changes_leaves_its_old_key(database, start_gateway):
    create(database, "people", "id INT PRIMARY KEY, email VARCHAR(20) NOT NULL")
    database.execute("INSERT INTO people VALUES (1, 'a')")
    gateway = start_gateway(database, routes=[{"rekey": {"tables": r".*\.people", "columns": ["email"]}}])
    database.execute("UPDATE people SET id = 2; UPDATE people SET email = 'b'")
    records = gateway.read(database.topic("people"), 5)
    assert [(record.op, record.key) for record in records] == [
        (op, {"email": email}) for op, email in [("r", "a"), ("u", "a"), ("d", "a"), (None, "a"), ("c", "b")]
    ]


@pytest.mark.parametrize(("kind", "values"), [("VARCHAR(2)", ["de", "fr", None]), ("BIGINT", [-1, 20, None])])
def test_folding_each_topic_of_a_split_gives_the_rows_with_its_value(database, start_gateway, kind, values):
    create(database, "orders", f"id INT PRIMARY KEY, region {kind}, n INT")
    literals = ["NULL" if value is None else repr(value) for value in values]
    database.execute("INSERT INTO orders VALUES " + ", ".join(f"({n}, {it}, 0)" for n, it in enumerate(literals, 50)))
    gateway = start_gateway(database, routes=[{"split": {"column": "region"}}], partitions=2)
    rng, statements = random.Random(7), []
    for n in range(150):
        id_, value = rng.randrange(12), rng.choice(literals)
        statements += rng.choice(
            [
                [f"DELETE FROM orders WHERE id = {id_}", f"INSERT INTO orders VALUES ({id_}, {value}, {n})"],
                [f"UPDATE orders SET region = {value}, n = {n} WHERE id % 3 = {id_ % 3}"],
                [f"UPDATE orders SET id = {100 + n}, region = {value} WHERE id = {id_}"],
                [f"DELETE FROM orders WHERE id = {id_}"],
            ]
        )
    database.execute("; ".join(statements))
    gateway.catch_up(database.server)
    rows = database.query("SELECT * FROM orders")
    for value in values:
        records = gateway.read(database.topic("orders") + ("" if value is None else f".{value}"))
        assert fold(records) == by_key(row for row in rows if row["region"] == value)
        assert all((it.after or it.before)["region"] == value for it in records if it.op)
        deletes = [(it.partition, it.offset + 1, it.key) for it in records if it.op == "d"]
        assert deletes and deletes == [(it.partition, it.offset, it.key) for it in records if it.is_tombstone]


def test_a_split_names_topics_from_groups_and_later_routes_act_on_them(db, start_gateway):
    create(db, "orders", "id INT PRIMARY KEY, place VARCHAR(9)")
    split = {"column": "place", "from": r"(eu|us)-.*", "to": "orders.$1"}
    routes = [{"split": split}, {"when": r"orders\.us", "flatten": {}}]
    gateway = start_gateway(db, routes=routes, tombstones=False)
    db.execute("INSERT INTO orders VALUES (1, 'eu-de'), (2, 'mars')")
    db.execute("UPDATE orders SET place = 'eu-fr' WHERE id = 1; UPDATE orders SET place = 'us-ny' WHERE id = 1")
    assert [record.op for record in gateway.read("orders.eu", 3)] == ["c", "u", "d"]
    assert [record.value for record in gateway.read("orders.us", 1)] == [{"id": 1, "place": "us-ny"}]
    assert [record.key for record in gateway.read(db.topic("orders"), 1)] == [{"id": 2}]


def test_an_outbox_row_becomes_one_event_on_its_aggregates_topic(database, start_gateway):
    create(database, "outbox", "id INT PRIMARY KEY, aggregatetype TEXT, aggregateid TEXT, payload TEXT")
    create(database, "items", "id INT PRIMARY KEY")
    gateway = start_gateway(database, routes=[{"when": r".*\.outbox", "outbox": {"expand_json": True}}])
    database.execute("""INSERT INTO outbox VALUES (1, 'order', 'o-1', '{"total": 5}'); DELETE FROM outbox""")
    database.execute("INSERT INTO items VALUES (1)")
    assert gateway.read(database.topic("items"), 1)[0].op == "c"
    (event,) = gateway.read("outbox.event.order", 1)
    assert (event.key, event.value, event.headers) == ("o-1", {"total": 5}, (("id", b"1"),))


def test_check_tries_the_routes_on_the_real_tables(db, make_gateway):
    create(db, "orders", "id INT PRIMARY KEY, total DOUBLE, place TEXT")
    for routes, expected in [
        ([{"split": {"column": "total"}}], "is not text, a whole number or a boolean"),
        ([{"flatten": {}}, {"split": {"column": "place"}}], "put it before `flatten`"),
        ([{"split": {"column": "place"}}, {"split": {"column": "id"}}], "two routes take the topic"),
    ]:
        gateway = make_gateway(db, routes=routes)
        result = gateway.cli("check", "--config", gateway.write_config(), check=False)
        assert result.returncode == 1 and expected in result.stdout


def test_a_backfill_with_deletes_clears_old_keys_and_the_split_topics_of_a_truncated_table(db, start_gateway):
    create(db, "people", "id INT PRIMARY KEY, email VARCHAR(20) NOT NULL")
    create(db, "orders", "id INT PRIMARY KEY, place VARCHAR(9)")
    db.execute("INSERT INTO people VALUES (1, 'a'); INSERT INTO orders VALUES (1, 'eu')")
    routes = [{"when": r".*\.orders", "split": {"column": "place", "to": "$1"}}]
    gateway = start_gateway(db, routes=routes)
    gateway.read("eu", 1)
    apply(gateway, changed(gateway, routes=[*routes, {"rekey": {"tables": r".*\.people", "columns": "email"}}]))
    db.execute("TRUNCATE orders")
    gateway.catch_up(db.server)
    gateway.cli("snapshot", "shop", "--deletes")
    assert set(fold(gateway.read(db.topic("people"), 4))) == {("a",)}
    assert fold(gateway.read("eu", 3)) == {}
