"""Changes of users on open connections, and who may change anything over HTTP."""

from contextlib import closing
from http.client import HTTPConnection

from applying import apply, standing, text_of
from harness import DEADLINE_SECONDS
from harness.http import request
from harness.process import LOOPBACK
from harness.security import EVERY_PERMISSION
from kafka_logins import Connection, trusting

PASSWORD = "every-user-password"


def reader_of(*topics):
    return {"password": PASSWORD, "acls": [{"allow": "read", "topics": list(topics)}]}


def test_changed_and_removed_users_lose_their_connections_and_the_others_keep_theirs(db, make_gateway, cleanup):
    db.execute("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY)")
    names, topics = ("same", "narrowed", "rekeyed", "removed"), [db.topic("a"), db.topic("b")]
    gateway = make_gateway(db).secure({name: reader_of(*topics) for name in names}).start()
    gateway.read(topics[1])

    def connect():
        return cleanup.enter_context(Connection(gateway.sasl_ssl.port, trusting(gateway.sasl_ssl.authority)))

    connections = {name: connect().log_in(name, PASSWORD) for name in names}
    users = gateway.config["users"] | {"narrowed": reader_of(topics[0]), "new": reader_of(topics[1])}
    users["rekeyed"] = users["rekeyed"] | {"password": "another"}
    del users["removed"]
    assert "change user rekeyed: password\n" in apply(gateway, gateway.config | {"users": users}).stdout

    assert connections.pop("same").topics() == topics
    assert [connection.receive() for connection in connections.values()] == [None] * 3
    assert connect().log_in("narrowed", PASSWORD).topics() == topics[:1]
    assert connect().log_in("new", PASSWORD).topics() == topics[1:]
    assert all(connect().try_password(name, PASSWORD).error_code for name in ("rekeyed", "removed"))


def test_the_first_user_ends_the_access_of_everyone_else(make_gateway, cleanup):
    gateway = make_gateway({}).start()
    kafka = cleanup.enter_context(Connection(gateway.port))
    http = cleanup.enter_context(closing(HTTPConnection(LOOPBACK, gateway.admin_port, timeout=DEADLINE_SECONDS)))
    assert kafka.topics() == [] and call(http, "GET", "/v1/config") == 200
    assert "must log in from now on" in apply(gateway, {"users": {"ann": reader_of("*")}}).stdout
    assert kafka.receive() is None and call(http, "GET", "/v1/config") == 401


def test_a_change_cannot_take_away_a_user_that_a_listener_needs(make_gateway):
    gateway = make_gateway({}).secure().start()
    assert "`users` must keep that user" in apply(gateway, "users: {}", check=False).stderr


def test_applying_takes_both_permissions_and_the_document_takes_describe_configs(make_gateway):
    permissions = ("describe", "alter", "alter_configs")
    users = {name: {"password": PASSWORD, "acls": [{"allow": name, "cluster": True}]} for name in permissions}
    gateway = make_gateway({}).secure(users).start()
    config = {"users": gateway.config["users"]}
    for user in permissions:
        for path in ("/v1/config", "/v1/config?dry_run=true"):
            assert request(gateway.admin_port, path, "POST", config, (user, PASSWORD)).status == 403
    assert request(gateway.admin_port, "/v1/config", login=("describe", PASSWORD)).json()["document"] is None
    assert gateway.http("/v1/config?dryrun=true", "POST", config).status == 400
    assert gateway.http("/v1/config", "POST", config).json()["changes"] == []


def call(connection, method, path, headers=None, body=None):
    connection.request(method, path, body, headers or {})
    response = connection.getresponse()
    response.read()
    return response.status


def test_another_sites_page_changes_nothing_even_under_a_name_that_points_here(make_gateway, cleanup):
    gateway = make_gateway({}, admin_hosts=["Console.Example"]).start()
    http = cleanup.enter_context(closing(HTTPConnection(LOOPBACK, gateway.admin_port, timeout=DEADLINE_SECONDS)))
    foreign = f"other.example:{gateway.admin_port}"
    pages = [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": f"http://{LOOPBACK}:1", "Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Origin": f"http://{foreign}", "Host": foreign},
        {"Host": foreign},
    ]
    takeover = text_of({"users": {"intruder": {"password": PASSWORD, "acls": EVERY_PERMISSION}}})
    changes = [("POST", "/v1/config"), ("POST", "/v1/sources/shop/pause"), ("POST", "/subjects/s/versions")]
    for method, path in [*changes, ("PUT", "/mode"), ("DELETE", "/config")]:
        for page in pages:
            with closing(HTTPConnection(LOOPBACK, gateway.admin_port, timeout=DEADLINE_SECONDS)) as fresh:
                assert call(fresh, method, path, page | {"Content-Type": "text/plain"}, takeover) == 403, (path, page)
    assert standing(gateway)["version"] == 0
    assert call(http, "GET", "/v1/sources", {"Host": foreign}) == 403
    assert call(http, "GET", "/readyz", {"Host": foreign}) == 200
    for host in (gateway.admin, "localhost:1", "[::1]:1", "console.example"):
        assert call(http, "POST", "/v1/config", {"Host": host, "Origin": f"http://{host}"}, "sources: {}") == 200
