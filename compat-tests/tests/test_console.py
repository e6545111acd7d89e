"""The console, in headless Chromium. Any script error, policy violation or request to another address fails a test."""

import re
from contextlib import closing
from http.client import HTTPConnection

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from playwright.sync_api import expect, sync_playwright

from capturing import TABLE, Gate, numbers
from harness import DEADLINE_SECONDS, Gateway, config_for, wait_until
from harness.tools import tool
from watching import commit, insert_at, position

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>'


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=DEADLINE_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tool("chromium"), args=OFFLINE)


@pytest.fixture
def visit(browser):
    faults = []

    def open_page(gateway, path="", login=None):
        context = browser.new_context(http_credentials=login, reduced_motion="reduce")
        context.set_default_timeout(DEADLINE_SECONDS * 1000)
        page, home = context.new_page(), f"http://{gateway.admin}/"
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(home) or faults.append(request.url))
        page.add_init_script("addEventListener('securitypolicyviolation', (e) => { throw Error(e.blockedURI) })")
        policy = page.goto(f"{home}#/{path}").headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert faults == []


def sides(page, column):
    return page.locator(".sides tr", has=page.locator("th", has_text=re.compile(f"^{column}"))).locator("td")


def test_the_overview_shows_a_snapshot_the_flow_live_charts_an_error_and_a_lost_gateway(db, make_gateway, visit):
    db.execute(f"{TABLE}; INSERT INTO t (id) SELECT i FROM {numbers(1000)}; ANALYZE TABLE t")
    gate, topic = Gate(db, 550), db.topic("t")
    config = config_for(db, snapshots=gate.snapshots()) | {"views": {"small": {"from": topic, "where": "id < 7"}}}
    gateway = make_gateway(config).start()
    page = visit(gateway)
    expect(page.locator(".notice.busy")).to_contain_text(re.compile(rf"snapshot of {db.name}\.t[1-9]\d+ of about"))
    assert 0 < page.get_by_role("progressbar").evaluate("bar => bar.position") < 1

    gate.open()
    gateway.read(topic, 1000)
    commit(gateway, MARKUP, "small", 2)
    expect(page.locator(".flow .box b")).to_contain_text(["shop", topic, "small", MARKUP])
    expect(page.locator(".flow svg").last.locator("path")).to_have_count(1)
    expect(page.locator(".chart", has_text="Group lag").locator(".legend b")).to_have_text("998")
    rate = page.locator(".chart", has_text="Rate").locator("polyline")
    wait_until(lambda: len({point.split(",")[1] for point in rate.last.get_attribute("points").split()}) > 1, "a rate")
    expect(page.locator("header .badge")).to_have_text("Healthy")

    db.execute("SET binlog_format = STATEMENT; UPDATE t SET n = 1 WHERE id = 1")
    expect(page.locator(".notice.bad .remedy")).to_contain_text("logweir source")
    expect(page.locator("header .badge")).to_have_text("1 problem")
    page.locator(".flow").get_by_text(MARKUP).click()
    expect(page.locator("tbody td")).to_have_text(["small", "0", "2", "1,000", "998"])
    page.get_by_role("link", name="Sources").click()
    page.get_by_role("table").get_by_role("link", name="shop").click()
    expect(page.locator("h1")).to_have_text("shopfailed")
    gateway.kill()
    expect(page.locator("header .badge")).to_have_text("Disconnected")
    gateway.start()
    expect(page.locator("#connection")).to_be_empty()


def test_a_client_of_the_schema_registry_still_gets_json_at_the_root(db, start_gateway):
    with closing(HTTPConnection(start_gateway(db).admin)) as connection:
        connection.request("GET", "/", headers={"Accept": "application/vnd.schemaregistry.v1+json"})
        assert connection.getresponse().read() == b"{}"


def test_rows_are_shown_side_by_side_as_text_with_exact_numbers(db, start_gateway, visit):
    db.execute("CREATE TABLE t (id BIGINT UNSIGNED PRIMARY KEY, note TEXT, `<i>` INT, `__proto__` TEXT)")
    gateway, largest = start_gateway(db), str((1 << 64) - 1)
    page = visit(gateway, f"topics/{db.topic('t')}")
    expect(page.locator(".records")).to_have_text("This partition has no records.")
    db.execute(f"INSERT INTO t VALUES ({largest}, NULL, 1, 'NULL'); UPDATE t SET note = %s", MARKUP)
    expect(sides(page, "note")).to_have_text(["NULL", MARKUP])
    expect(sides(page, "id")).to_have_text([largest, largest])
    expect(page.locator(".sides .new")).to_have_text([MARKUP])
    expect(page.locator(".sides i")).to_have_count(1)
    expect(page.locator(".record pre").first).to_have_text(f'{{"id":{largest}}}')
    expect(page.locator("main img")).to_have_count(0)

    producer = Producer({"bootstrap.servers": gateway.broker})
    producer.produce("notes", MARKUP, b"\xff", headers={MARKUP: "h"})
    assert producer.flush(DEADLINE_SECONDS) == 0
    page = visit(gateway, "topics/notes")
    expect(page.locator(".record pre")).to_have_text(["base64: /w==", MARKUP, "h"])


def test_what_postgres_did_not_log_of_an_old_row_is_not_shown_as_null(pg_db, start_gateway, visit):
    pg_db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 7)")
    gateway = start_gateway(pg_db)
    pg_db.execute("DELETE FROM t")
    gateway.read(pg_db.topic("t"), 3)
    page = visit(gateway, f"topics/{pg_db.topic('t')}")
    page.get_by_role("button", name="delete").click()
    expect(page.locator(".sides td")).to_have_text(["1", "", "not logged", ""])


def test_the_browser_pages_and_jumps_to_an_offset_a_time_and_a_position(db, start_gateway, visit):
    db.execute(TABLE)
    gateway, topic = start_gateway(db), db.topic("t")
    for minute in range(4):
        insert_at(db, minute * 60, *range(minute * 40, minute * 40 + 40))
    gateway.read(topic, 160)
    page = visit(gateway, f"topics/{topic}")
    first = page.locator(".records .offset").first
    for button, offset in [("Older", "109"), ("Oldest", "0"), ("Newer", "50"), ("Live", "159")]:
        page.get_by_role("button", name=button, exact=True).click()
        expect(first).to_have_text(offset)

    def jump(way, target):
        page.get_by_label("Jump by").select_option(way)
        page.get_by_label("Jump to").fill(target)
        page.keyboard.press("Enter")

    for way, target, offset in [
        ("offset", "17", "17"),
        ("time", "2023-11-14 22:15", "80"),
        ("position", position(gateway, topic, 50), "40"),
    ]:
        jump(way, target)
        expect(first).to_have_text(offset)
        expect(sides(page, "id")).to_have_text(["", offset])
    jump("time", "soon")
    expect(page.locator(".notice")).to_contain_text("expected a time")


def test_schema_history_marks_changes_and_a_preview_shows_what_a_view_would_hold(db, start_gateway, visit):
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 5), (2, 500)")
    gateway, topic = start_gateway(db), db.topic("t")
    db.execute("ALTER TABLE t ADD note TEXT, MODIFY n BIGINT; UPDATE t SET n = 505 - n")
    gateway.read(topic, 4)
    page = visit(gateway, f"topics/{topic}/schema")
    expect(page.locator(".versions h2")).to_contain_text(["Version 2", "Version 1"])
    expect(page.locator(".versions .badge")).to_have_text(["was INT NOT NULL", "added"])

    page.get_by_role("link", name="Preview a filter").click()
    page.get_by_label("Filter").fill("n >= 100")
    page.keyboard.press("Enter")
    expect(page.locator(".records .badge")).to_have_text(["delete", "insert", "snapshot"])
    expect(page.locator(".verdict")).to_contain_text("3 of the newest 4 records pass")
    expect(page.locator(".padded pre")).to_contain_text('where: "n >= 100"')
    page.get_by_label("Filter").fill("nope = 1")
    page.keyboard.press("Enter")
    expect(page.locator(".notice")).to_contain_text("nope")


def test_a_user_with_a_view_sees_it_and_nothing_of_its_base(db, cleanup, visit):
    db.execute(
        "CREATE TABLE pay (id INT PRIMARY KEY, salary INT, team TEXT); INSERT INTO pay VALUES (1, 987654321, 'a')"
    )
    views = {"teams": {"from": db.topic("pay"), "where": "salary > 5", "columns": ["id", "team"]}}
    users = {"guest": {"password": "guest-password", "acls": [{"allow": "read", "topics": "teams"}]}}
    gateway = cleanup.enter_context(Gateway(config_for(db) | {"views": views}).secure(users).start())
    gateway.read("teams", 1)
    page = visit(gateway, login={"username": "guest", "password": "guest-password"})
    expect(page.locator("header nav a")).to_have_text(["Overview", "Topics", "Groups"])
    expect(page.locator(".flow .box b")).to_have_text(["teams"])
    for link, awaited in [("teams", ".sides"), ("Schema history", ".versions table"), ("Activity", ".legend b")]:
        page.get_by_role("link", name=link).first.click()
        expect(page.locator(awaited)).to_be_visible()
        assert not re.search(rf"{db.topic('pay')}|salary|987654321", page.content())
    page.goto(f"http://{gateway.admin}/#/topics/{db.topic('pay')}")
    expect(page.locator(".empty")).to_contain_text("no such topic")


def test_five_thousand_topics_are_searched_and_paged_in_a_page_that_stays_small(db, start_gateway, visit):
    db.execute(TABLE)
    gateway = start_gateway(db)
    admin = AdminClient({"bootstrap.servers": gateway.broker})
    for first in range(0, 5000, 1000):
        created = admin.create_topics([NewTopic(f"many-{number:04}", 1) for number in range(first, first + 1000)])
        assert [future.result() for future in created.values()] == [None] * 1000
    page = visit(gateway)
    expect(page.locator(".flow .more").first).to_have_text(re.compile(r"4,99\d more"))
    assert page.locator("*").count() < 1000
    page.get_by_role("link", name="Topics", exact=True).click()
    page.get_by_role("button", name="Next").click()
    expect(page.locator("tbody a").first).to_have_text("many-0050")
    assert page.locator("*").count() < 1000
    page.get_by_label("Search topics").fill("MANY 4321")
    expect(page.locator("tbody a")).to_have_text(["many-4321"])
    assert re.search(r"and 49\d\d more, which --all prints", gateway.cli("status").stdout)
    assert gateway.cli("status", "--all").stdout.count("many-") == 5000


def test_the_cluster_panel_names_each_node_and_the_leader_of_a_source(db, start_cluster, visit):
    db.execute(TABLE)
    cluster = start_cluster(db, size=2)
    page = visit(cluster.node(1))
    page.get_by_role("link", name="Cluster").click()
    expect(page.locator(".card h2")).to_contain_text(["Node 1", "Node 2"])
    leader = page.locator(".card", has=page.get_by_role("link", name="shop"))
    wait_until(lambda: f"Node {cluster.leader_of('shop').node_id}" in leader.inner_text(), "the leader's card")
    cluster.node(2).stop()
    expect(page.locator(".card h2")).to_have_count(1)
    expect(leader).to_contain_text("Node 1")
