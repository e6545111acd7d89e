"""Every stock client, in a group, gets through all that a view leaves out: it sees no marker, and its lag drains."""

import sys
import time

import pytest
from confluent_kafka.admin import NewTopic

from administering import admin_of
from applying import apply, changed
from clients.programs import ALL_PROGRAMS, said
from harness import Child, wait_until
from harness.process import bare_environment, log_tail
from harness.security import EVERY_PERMISSION
from harness.tiers import QUICK, wait_for_parquet
from harness.tools import tool
from kafka_requests import EARLIEST, commit, list_offset
from viewing import fill, with_views
from watching import metric

ROWS = 100_000
SHOWN = [30_000, 70_000]
# Several times what the most eager client sends while it waits, and far less than one that does not wait.
FETCHES_A_SECOND_MAX = 25


@pytest.fixture
def gateway(db, make_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, shown BOOLEAN)")
    fill(db, "t", 0, ROWS, f"n IN {tuple(SHOWN)}")
    # A view for each client, so that none profits from another's scan.
    views = {client: {"from": db.topic("t"), "where": "shown"} for client in ALL_PROGRAMS}
    gateway = make_gateway(with_views(db, views, QUICK))
    gateway.secure({"go": {"certificate": "go.test", "acls": EVERY_PERMISSION}})
    tls = gateway.config["listeners"]["secure"]["tls"]
    tls |= {"client_ca": gateway.sasl_ssl.authority.certificate, "client_auth": "optional"}
    wait_for_parquet(gateway.start(), ROWS)
    return gateway.restart()


def start_client(gateway, cleanup, client):
    secure, admin = gateway.sasl_ssl, admin_of(gateway)
    admin.create_topics([NewTopic(f"from-{client}", 1)])[f"from-{client}"].result()
    assert commit(gateway, client, 0, client) == 0
    cert, key = secure.authority.issue("go.test")
    env = bare_environment(gateway.folder) | {
        "BROKER": secure.broker,
        "GROUP": client,
        "SOURCE_TOPIC": client,
        "TARGET_TOPIC": f"from-{client}",
        "SEEK_OFFSET": str(SHOWN[0] + 1),
        "CA_FILE": str(secure.authority.certificate),
        "MECHANISM": "certificate" if client == "kafka-go" else "PLAIN",
        "CERT_FILE": str(cert),
        "KEY_FILE": str(key),
        "USERNAME": secure.user,
        "PASSWORD": secure.password,
        "KCAT": str(tool("kcat")),
    }
    child = Child([*ALL_PROGRAMS[client](), client], gateway.folder / f"{client}.log", env)
    cleanup.callback(child.kill)
    cleanup.callback(lambda: print(client, log_tail(child.log, 20), file=sys.stderr))
    return child


def test_every_client_is_carried_over_history_live_changes_retention_and_a_restart(db, gateway, cleanup):
    children = {client: start_client(gateway, cleanup, client) for client in ALL_PROGRAMS}

    def expect(shown, end, listed=list):
        def behind():
            for child in children.values():
                child.expect_running()
            wanted = [str(SHOWN[1])], [f"0 {offset}" for offset in shown]
            seen = {
                client: (said(child, "sought"), listed(said(child, "relayed"))) for client, child in children.items()
            }
            commits = {client: gateway.http(f"/v1/groups/{client}").json()["offsets"][0] for client in children}
            is_done = {client: commits[client]["committed_offset"] == end for client in children}
            return {name: (each, commits[name]) for name, each in seen.items() if each != wanted or not is_done[name]}

        wait_until(lambda: not behind(), lambda: f"{shown} and a commit at {end}, not {behind()}")
        assert metric(gateway, "group_lag_records") == 0

    expect(SHOWN, ROWS)

    began, fetches, end = time.monotonic(), metric(gateway, "kafka_requests_total", api="Fetch"), ROWS + 500
    for id_ in range(ROWS, end):
        db.execute("INSERT INTO t VALUES (%s, FALSE); DO SLEEP(0.002)", id_)
    expect(SHOWN, end)
    fetches = metric(gateway, "kafka_requests_total", api="Fetch") - fetches
    assert fetches < FETCHES_A_SECOND_MAX * len(children) * (time.monotonic() - began)

    # A new process knows nothing of what was dropped, so only a client whose position has moved goes on.
    apply(gateway, changed(gateway, retention={"max_age": "1s"}), "--yes")
    wait_until(lambda: list_offset(gateway, db.topic("t"), EARLIEST).offset == end, "retention")
    apply(gateway, gateway.config)
    gateway.restart()
    fill(db, "t", end, end + 10, f"n = {end + 5}")
    # A client that joins its group anew after the restart gets again what it had not committed by then.
    expect([*SHOWN, end + 5], end + 10, lambda relayed: list(dict.fromkeys(relayed)))
