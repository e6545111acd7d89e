"""The connection to the database: outages, TLS, and its password."""

import json

import pyarrow
import pytest

from harness import Authority, SteadyWrites, change_of, logweir, wait_until
from harness.mysql import CDC_PASSWORD


def assert_healthy(gateway):
    assert [gateway.http(route).status for route in ("/healthz", "/readyz")] == [200, 200]


def test_gateway_is_healthy_and_serves_history_while_the_database_is_down(flavor, start_server, make_gateway):
    server = start_server(flavor)
    writes = SteadyWrites(database := server.create_database())
    server.stop()
    gateway = make_gateway(database).start()
    assert f"127.0.0.1:{server.port}" in gateway.wait_for_state("retrying")["error"]["cause"]
    assert_healthy(gateway)

    server.start()
    assert gateway.wait_for_state("streaming")["error"] is None
    writes.commit_one()
    served = gateway.read(writes.topic, len(writes.changes))
    server.kill()
    assert gateway.wait_for_state("retrying")["node"] == 1
    assert_healthy(gateway)
    assert gateway.read(writes.topic) == served

    server.start()
    writes.commit_one()
    records = gateway.read(writes.topic, len(writes.changes))
    assert [(record.offset, change_of(record)) for record in records] == list(enumerate(writes.changes))


def test_connection_cut_inside_a_transaction_resumes_with_each_row_once(any_db, start_gateway, start_proxy):
    proxy = start_proxy(any_db.server.port)
    any_db.execute("CREATE TABLE t (id INT PRIMARY KEY, body VARCHAR(200))")
    gateway = start_gateway(any_db, url=any_db.server.url(any_db.name, port=proxy.port))
    proxy.cut_after(300_000)
    any_db.insert("t", [(id_, "x" * 200) for id_ in range(4000)])
    gateway.wait_for_state("retrying")
    assert proxy.is_cut
    proxy.restore()

    records = gateway.read(any_db.topic("t"), 4000)
    assert [(record.offset, record.after["id"]) for record in records] == [(id_, id_) for id_ in range(4000)]


def test_connections_dropped_again_and_again_under_writes_lose_and_repeat_nothing(db, start_gateway, start_proxy):
    proxy = start_proxy(db.server.port)
    writes = SteadyWrites(db, pause_seconds=0.02)
    gateway = start_gateway(db, url=db.server.url(db.name, port=proxy.port))
    with gateway.reader(writes.topic) as reader:
        with writes:
            for _ in range(4):
                reader.to_count(len(writes.changes) + 10)
                proxy.drop_connections()
        records = reader.to_count(len(writes.changes))
    assert [(record.offset, change_of(record)) for record in records] == list(enumerate(writes.changes))


def test_tls_to_the_database_checks_what_its_mode_promises(flavor, start_server, make_gateway):
    server = start_server(flavor, {"require_secure_transport": "ON"}, tls=True)
    database = server.create_database()
    database.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (0)")
    ours, foreign = server.authority.certificate, Authority().certificate

    def captures(**tls):
        with make_gateway(database, tls=tls).start() as gateway:
            state = wait_until(
                lambda: {"streaming", "retrying"} & {gateway.status()["state"]}, "a connection's outcome"
            )
            if state == {"retrying"}:
                assert "`tls." in gateway.status()["error"]["remedy"]
                return False
            rows = database.scalar("SELECT COUNT(*) FROM t")
            database.execute("INSERT INTO t VALUES (%s)", rows)
            return [record.op for record in gateway.read(database.topic("t"), rows + 1)] == ["r"] * rows + ["c"]

    assert captures()
    assert captures(mode="required")
    assert captures(mode="verify-identity", ca=ours)
    assert not captures(mode="disabled")
    assert not captures(mode="verify-ca", ca=foreign)
    assert not captures(mode="verify-identity")

    server.settings["ssl_cert"], server.settings["ssl_key"] = server.authority.issue("another-host.test")
    server.restart()
    assert captures(mode="verify-ca", ca=ours)
    assert not captures(mode="verify-ca", ca=foreign)
    assert not captures(mode="verify-identity", ca=ours)


def test_required_tls_never_falls_back_to_plain_text(maria_db, make_gateway):
    gateway = make_gateway(maria_db, url=f"{maria_db.url}?ssl-mode=required").start()
    assert "switch TLS on in the server" in gateway.wait_for_state("retrying")["error"]["remedy"]


def test_passwords_reach_no_log_output_route_or_object(db, make_gateway, start_proxy):
    proxy = start_proxy(db.server.port)
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    url = db.server.url(db.name, port=proxy.port)
    gateway = make_gateway(db, url=url, schema_change_topic=True, env={"RUST_LOG": "trace"}).start()
    gateway.wait_for_state("streaming")
    db.execute(f"CREATE USER {db.name} IDENTIFIED BY %s; INSERT INTO t VALUES (2)", CDC_PASSWORD)
    password_hash = db.scalar("SELECT authentication_string FROM mysql.user WHERE user = %s", db.name)[-30:]
    db.execute(f"DROP USER {db.name}")
    gateway.catch_up(db.server)

    def everything_shown():
        commands = [["status"], ["status", "--json"], ["check", "--config", gateway.write_config()]]
        results = [gateway.cli(*command, check=False) for command in commands]
        routes = [gateway.http(route).text for route in ("/v1/sources/shop", "/metrics", "/")]
        return [*routes, *(result.stdout + result.stderr for result in results)]

    shown = everything_shown()
    shown += [json.dumps(record.value) for record in gateway.read("shop") + gateway.read(db.topic("t"), 2)]
    proxy.cut()
    gateway.wait_for_state("retrying")
    shown += everything_shown()
    proxy.restore()
    gateway.source["url"] = url.replace(CDC_PASSWORD, f"{CDC_PASSWORD}-wrong")
    assert "denied" in gateway.restart().wait_for_state("retrying")["error"]["cause"]
    shown += everything_shown()
    gateway.stop()

    shown += [gateway.log, *(stored_text(path) for path in gateway.storage.rglob("*") if path.is_file())]
    assert any(db.topic("t") in stored_text(path) for path in gateway.storage.rglob("*.commit"))
    assert [text for text in shown if CDC_PASSWORD in text or password_hash in text] == []


def stored_text(path):
    """An object's bytes, with the compressed body of a commit or an index unpacked."""
    content = path.read_bytes()
    if content.startswith(b"LGWR"):
        body = content[18 : 18 + int.from_bytes(content[6:14], "little")]
        content += pyarrow.CompressedInputStream(pyarrow.BufferReader(body), "zstd").read()
    return content.decode("latin-1")


@pytest.mark.parametrize("command", ["run", "check"])
def test_mistyped_url_does_not_show_its_password(command):
    for url in ["mysql://cdc:hunter2@127.0.0.1:port/app", "mysql:/cdc:hunter2@127.0.0.1/app", "mysql://cdc:hunter2"]:
        result = logweir(command, url, check=False)
        assert result.returncode != 0
        assert "mysql://user:password@host" in result.stderr
        assert "hunter2" not in result.stdout + result.stderr
