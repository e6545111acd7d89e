"""`logweir status`, `group` and `completions`, and the routes for topics, records and groups."""

import base64
import json
import re
import subprocess
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest

from capturing import TABLE, Gate, numbers
from harness import Gateway, config_for, logweir, wait_until
from harness.gateway import binary
from harness.http import request
from harness.tiers import QUICK, wait_for_parquet
from watching import EPOCH, commit, committed, insert_at, member, metric, position


def records(gateway, topic, **query):
    return gateway.http(f"/v1/topics/{topic}/records?{urlencode(query)}")


def walk(gateway, topic, **query):
    """Every page in one direction."""
    found = []
    while (page := records(gateway, topic, **query).json())["scanned"]:
        found += page["records"]
        query["offsets"] = ",".join(f"{partition}:{offset}" for partition, offset in page["next"].items())
    return found


def test_status_prints_sources_snapshots_topics_and_group_lag_as_tables_and_as_json(db, make_gateway):
    db.execute(f"{TABLE}; INSERT INTO t (id) SELECT i FROM {numbers(1000)}; ANALYZE TABLE t")
    gate, topic = Gate(db, 550), db.topic("t")
    config = config_for(db, snapshots=gate.snapshots()) | {"views": {"small": {"from": topic, "where": "id < 7"}}}
    gateway = make_gateway(config).start()
    gateway.read(topic, 400)
    assert re.search(
        rf"SNAPSHOT OF .*\nshop +{db.name}\.t +1 +\d+% +\d+ of about \d+ rows", gateway.cli("status").stdout
    )

    gate.open()
    gateway.read(topic, 1000)
    commit(gateway, "billing\x1b[2J", topic, 900)
    commit(gateway, "audit", "small", 2)
    gateway.wait_for_state("streaming")
    printed = gateway.cli("status").stdout
    assert re.match(r"SOURCE +STATE +SERVER +LAG +POSITION +TO READ\nshop +streaming", printed)
    assert re.search(rf"\n{topic} +captured +shop +1 +1000 ", printed)
    assert re.search(rf"\nsmall +view +{topic} +1 +1000 ", printed)
    assert re.search(rf"\naudit +Empty +0 +small +998\nbilling\ufffd\[2J +Empty +0 +{topic} +100\n", printed)

    answer = json.loads(gateway.cli("status", "--json").stdout)
    assert [source["name"] for source in answer["sources"]] == ["shop"]
    assert {each["name"]: each["end_offset"] for each in answer["topics"]}.items() >= {(topic, 1000), ("small", 1000)}
    assert [group["lag"] for group in answer["groups"]] == [998, 100]
    assert re.search(r"small +0 +2 +1000 +998\n", gateway.cli("group", "show", "audit").stdout)
    assert gateway.cli("group", "list").stdout in printed


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_group_is_reset_to_a_time_or_a_position_durably_and_only_without_members(db, start_gateway, protocol):
    db.execute(TABLE)
    gateway, topic = start_gateway(db), db.topic("t")
    for second in range(5):
        insert_at(db, second * 60, second * 2, second * 2 + 1)
    gateway.read(topic, 10)
    commit(gateway, "billing", topic, 9)

    def reset(*flags, check=True):
        return gateway.cli("group", "reset", "billing", *flags, check=check)

    assert re.search(rf"{topic} +0 +9 +0\n", reset("--to-earliest", "--dry-run").stdout)
    with member(gateway, "billing", topic, protocol) as first:
        assert first == 9
        assert "stop its consumers first" in reset("--to-earliest", check=False).stderr
    for flags, offset in [
        (("--to-time", datetime.fromtimestamp(EPOCH + 61, UTC).isoformat()), 4),
        (("--to-time", (EPOCH + 60) * 1000), 2),
        (("--to-time", "1m ago"), 10),
        (("--to-earliest",), 0),
        (("--to-latest",), 10),
        (("--to-position", position(gateway, topic, 7)), 6),
    ]:
        reset(*flags)
        assert committed(gateway, "billing", topic) == [offset], flags
    gateway.kill()
    with member(gateway.start(), "billing", topic, protocol) as first:
        assert first == 6


def test_a_reset_covers_every_partition_of_a_view_and_a_bad_one_changes_nothing(pg_db, start_gateway):
    pg_db.execute(f"{TABLE}; ALTER TABLE t REPLICA IDENTITY FULL")
    topic = pg_db.topic("t")
    gateway = start_gateway(config_for(pg_db, partitions=3) | {"views": {"odd": {"from": topic, "where": "n = 1"}}})
    for first in (0, 20):
        pg_db.execute(f"INSERT INTO t SELECT i, mod(i, 2) FROM generate_series({first}, {first + 19}) i")
    later = [record for record in gateway.read("odd", 20) if record.after["id"] >= 20]
    wanted = [min(record.offset for record in later if record.partition == number) for number in range(3)]
    lsn = position(gateway, topic, later[0].offset, later[0].partition)
    gateway.cli("group", "reset", "new", "--topic", "odd", "--to-position", lsn)
    assert committed(gateway, "new", "odd", 3) == wanted

    for arguments, message in [
        (("new", "--topic", "odd", "--topic", "zzz", "--to-earliest"), "there is no topic `zzz`"),
        (("new", "--to-position", "soon"), "a position is an LSN"),
        (("new", "--to-time", EPOCH), "add three zeros"),
        (("new", "--to-earliest", "--to-latest"), "cannot be used with"),
        (("other", "--to-earliest"), "name the topics"),
    ]:
        assert message in gateway.cli("group", "reset", *arguments, check=False).stderr
    assert committed(gateway, "new", "odd", 3) == wanted


def test_pages_in_both_directions_give_what_a_consumer_gets_across_tiers_a_jump_and_a_view(db, start_gateway):
    db.execute(f"{TABLE}; INSERT INTO t SELECT i, i FROM {numbers(300)}")
    topic = db.topic("t")
    views = {"rare": {"from": topic, "where": "n IN (3, 150, 151, 299)", "format": "avro"}}
    gateway = start_gateway(config_for(db, QUICK, partitions=2) | {"views": views})
    gateway.read(topic, 300)
    wait_for_parquet(gateway)
    gateway.restart().wait_for_state("streaming")
    gateway.cli("source", "jump", "shop")
    db.execute("UPDATE t SET n = 3 WHERE id = 4; DELETE FROM t WHERE id IN (3, 5)")
    gateway.catch_up(db.server)

    def payload(given):
        return base64.b64decode(given["base64"]) if isinstance(given, dict) else given and given.encode()

    for name, count in ((topic, 305), ("rare", 7)):
        served = gateway.read(name, count)
        expected = sorted((each.partition, each.offset, each.raw_key, each.raw_value) for each in served)
        for backward in (False, True):
            found = walk(gateway, name, limit=count // 7 + 1, backward=str(backward).lower())
            found = [
                (each["partition"], each["offset"], payload(each["key"]), payload(each["value"])) for each in found
            ]
            assert sorted(found) == expected
            of_first = [offset for partition, offset, *_ in found if partition == 0]
            assert of_first == sorted(of_first, reverse=backward)

    previewed = walk(gateway, topic, where="n IN (3, 150, 151, 299)", as_view="true", backward="true", limit=2)
    changes = [
        sorted((each["partition"], each["offset"], each["op"], each["before"], each["after"]) for each in found)
        for found in (previewed, walk(gateway, "rare"))
    ]
    assert changes[0] == changes[1]
    for query in ({"limit": 0}, {"offsets": "0"}, {"offsets": "0:1,0:2"}, {"ofsets": "0:1"}, {"where": "nope = 1"}):
        answer = records(gateway, topic, **query)
        assert answer.status == 400 and json.loads(answer.text)["error"], query
    assert [records(gateway, topic, offsets=at).status for at in ("2:0", f"0:{(1 << 63) - 1}")] == [404, 416]


def test_cells_spell_each_type_exactly_and_a_long_value_is_cut_unless_raw(pg_db, start_gateway):
    cells = {
        "bigint": "-9223372036854775807",
        "numeric(40, 2)": "12345678901234567890123456789012345678.90",
        "numeric(5, 2)": "NaN",
        "float8": "0.1",
        "boolean": "true",
        "date": "2024-02-29",
        "time(3)": "13:14:15.120",
        "timestamp(6)": "2024-02-29T13:14:15.000001",
        "timestamptz(0)": "2024-02-29T13:14:15Z",
        "text": "é\n<b>",
    }
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate([*cells, "bytea", "text[]", "int", "text"]))
    pg_db.execute(f"CREATE TABLE t ({columns})")
    gateway = start_gateway(pg_db)
    pg_db.insert("t", [(*cells.values(), b"\x00\xff", ["a,b", None], None, "€" * 30_000)])
    (served,) = gateway.read(pg_db.topic("t"), 1)
    (record,) = records(gateway, pg_db.topic("t")).json()["records"]
    assert record["after"][:-1] == [*cells.values(), "0x00ff", '["a,b",null]', None]
    assert record["truncated"] and record["after"][-1] == "€" * (65_536 // 3)
    (whole,) = records(gateway, pg_db.topic("t"), raw="true").json()["records"]
    assert whole["value"].encode() == served.raw_value and not whole["truncated"]


def test_schema_history_has_each_version_also_one_that_returns_in_every_tier(db, start_gateway):
    db.execute(f"{TABLE}; INSERT INTO t (id) VALUES (0)")
    topic = db.topic("t")
    gateway = start_gateway(config_for(db, QUICK) | {"views": {"ids": {"from": topic, "columns": ["id"]}}})
    for id_, change in enumerate(
        ["ADD note VARCHAR(20)", "DROP note", "MODIFY n DECIMAL(8, 2) UNSIGNED, ADD e ENUM('a', 'b')"], 1
    ):
        db.execute(f"ALTER TABLE t {change}; INSERT INTO t (id) VALUES ({id_}), ({id_ + 10})")
    gateway.read(topic, 7)

    def history(name):
        versions = gateway.http(f"/v1/topics/{name}/schemas").json()["schemas"]
        return [(each["offset"], [column["type"] for column in each["columns"]]) for each in versions]

    plain = ["INT", "INT"]
    expected = [
        (0, plain),
        (1, [*plain, "VARCHAR(20)"]),
        (3, plain),
        (5, ["INT", "DECIMAL(8,2) UNSIGNED", "ENUM('a','b')"]),
    ]
    assert history(topic) == expected
    wait_for_parquet(gateway)
    gateway.restart()
    assert history(topic) == expected
    assert history("ids") == [(0, ["INT"])]


def test_a_user_with_a_view_learns_nothing_of_its_base_from_any_route(db, cleanup):
    db.execute(
        "CREATE TABLE pay (id INT PRIMARY KEY, salary INT, team TEXT); INSERT INTO pay VALUES (1, 987654321, 'a')"
    )
    base, login = db.topic("pay"), ("guest", "guest-password")
    views = {"teams": {"from": base, "where": "salary > 543210123", "columns": ["id", "team"], "flatten": True}}
    users = {"guest": {"password": login[1], "acls": [{"allow": "read", "topics": "teams", "groups": "mine"}]}}
    gateway = cleanup.enter_context(Gateway(config_for(db) | {"views": views}).secure(users).start())
    gateway.read("teams", 1)
    for group in ("mine", "theirs"):
        commit(gateway, group, base, 0)
        commit(gateway, group, "teams", 0)

    def ask(path, body=None):
        return request(gateway.admin_port, path, "GET" if body is None else "POST", body, login)

    def check_own():
        for path in ["topics", "groups", "groups/mine", "node", *(f"topics/teams{part}" for part in parts)]:
            assert not re.search(rf"{db.name}|salary|987654321|543210123|theirs", ask(f"/v1/{path}").text), path

    parts = ["", "/records", "/schemas", "/offsets?at=latest"]
    check_own()
    assert ask("/v1/topics/teams/records").json()["records"][0]["after"] == ["1", "a"]
    assert ask("/v1/topics/teams/records?where=salary%3E1").status == 400
    assert {ask(f"/v1/topics/{name}{part}").status for name in (base, "absent") for part in parts} == {403}
    assert {ask(path).status for path in ("/metrics", "/v1/groups/theirs")} == {403}
    latest = {"to": {"at": "latest"}}
    assert ask("/v1/groups/theirs/reset", latest).status == 403
    assert ask("/v1/groups/mine/reset", latest | {"topics": [base]}).status == 403
    assert [each["topic"] for each in ask("/v1/groups/mine/reset", latest).json()["offsets"]] == ["teams"]
    assert request(gateway.admin_port, "/").status == 401

    db.execute("ALTER TABLE pay DROP salary; INSERT INTO pay VALUES (2, 'b')")
    wait_until(lambda: "salary" in gateway.cli("status").stdout, "the view's problem in the status")
    check_own()


def test_an_outbox_shows_its_payload_and_its_table_can_be_filtered_only_by_an_operator(db, cleanup):
    db.execute("CREATE TABLE o (id INT PRIMARY KEY, aggregatetype TEXT, aggregateid TEXT, payload TEXT, margin INT)")
    users = {"guest": {"password": "guest-password", "acls": [{"allow": "read", "topics": "outbox.event.sale"}]}}
    gateway = cleanup.enter_context(
        Gateway(config_for(db, routes=[{"when": r".*\.o", "outbox": {}}])).secure(users).start()
    )
    gateway.wait_for_state("streaming")
    db.execute("INSERT INTO o VALUES (1, 'sale', 'k', 'sold', 987654321)")
    gateway.read("outbox.event.sale", 1)
    path, login = "/v1/topics/outbox.event.sale/records", ("guest", "guest-password")
    shown = request(gateway.admin_port, path, login=login).text
    assert "sold" in shown and "987654321" not in shown and "margin" not in shown
    assert request(gateway.admin_port, f"{path}?where=margin%3E1", login=login).status == 403
    assert len(gateway.http(f"{path}?where=margin%3E1").json()["records"]) == 1


def test_any_node_of_a_cluster_shows_and_resets_groups_and_only_the_leader_reports_a_source(db, start_cluster):
    db.execute(f"{TABLE}; INSERT INTO t (id) VALUES (1), (2), (3)")
    topic, names = db.topic("t"), [f"group-{number}" for number in range(6)]
    cluster = start_cluster(config_for(db) | {"views": {"all": {"from": topic}}}, size=2)
    first, second = cluster.nodes
    db.execute("INSERT INTO t (id) VALUES (4)")
    assert [len(node.read(topic, 4)) for node in cluster.nodes] == [4, 4]
    for name in names:
        first.cli("group", "reset", name, "--topic", "all", "--to-earliest")
    for node in cluster.nodes:
        groups = json.loads(node.cli("status", "--json").stdout)["groups"]
        assert [(group["name"], group["lag"]) for group in groups] == [(name, 4) for name in names]
        printed = node.cli("tail", "all", "--admin", node.admin, "--from-position", position(node, topic, 3), "-n1")
        assert json.loads(printed.stdout)["after"]["id"] == 4
        assert node.cli("tail", "all", "--broker", node.broker, "--from-time", 0, "-n4").stdout.endswith(printed.stdout)
    for name in names:
        second.cli("group", "reset", name, "--to-position", position(second, topic, 3))
    assert [committed(first, name, "all") for name in names] == [[3]] * 6

    def totals():
        return [[metric(node, name) for node in cluster.nodes] for name in ("source_up", "group_lag_records")]

    wait_until(lambda: set(totals()[0]) == {1, None} and sum(filter(None, totals()[1])) == 6, lambda: f"not {totals()}")


def test_completions_offer_commands_and_flags_in_bash_and_exist_for_other_shells():
    script = logweir("completions", "bash").stdout
    probe = 'COMP_WORDS=(logweir group reset --to-p); COMP_CWORD=3; _logweir logweir --to-p reset; echo "$COMPREPLY"'
    assert (
        subprocess.run(["bash"], input=f"{script}\n{probe}", capture_output=True, text=True).stdout == "--to-position\n"
    )
    assert all("from-position" in logweir("completions", shell).stdout for shell in ("zsh", "fish"))
    with subprocess.Popen([binary(), "completions", "bash"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as unread:
        unread.stdout.close()
        assert (unread.stderr.read(), unread.wait()) == (b"", 0)
