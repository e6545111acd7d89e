"""A source takes the certificates and the URLs that the database's own client takes, and no others."""

import shutil
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from cryptography import x509

from certificates import AUTHORITY, issue, names
from harness import Postgres, Server, logweir, wait_until

ROOT, OLD_ROOT = issue("root", None, AUTHORITY), issue("old root", None)
MIDDLE, NO_AUTHORITY = issue("middle", ROOT, AUTHORITY), issue("a server", ROOT)
CONFINED = issue("confined", ROOT, AUTHORITY, x509.NameConstraints([x509.DNSName("example.test")], None))
SELF_SIGNED = issue("localhost", None, AUTHORITY)
FOR_CLIENTS = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.CLIENT_AUTH])
MODES = ["require", "verify-ca", "verify-full"]

# What the server sends, what the client trusts, and how many of the modes accept that for `localhost`.
CASES = {
    "version 1": ([issue("localhost", ROOT)], ROOT, 3),
    "version 1 under version 1": ([issue("localhost", OLD_ROOT)], OLD_ROOT, 3),
    "version 1 under an intermediate": ([issue("localhost", MIDDLE), MIDDLE], ROOT, 3),
    "self-signed": ([SELF_SIGNED], SELF_SIGNED, 3),
    "only a common name": ([issue("localhost", ROOT, x509.BasicConstraints(False, None))], ROOT, 3),
    "another common name": ([issue("other", ROOT)], ROOT, 2),
    "a common name beside other names": ([issue("localhost", ROOT, names("other"))], ROOT, 2),
    "another's self-signed": ([issue("localhost", None, AUTHORITY)], SELF_SIGNED, 1),
    "an issuer that only has the root's name": ([issue("localhost", issue("root", None, AUTHORITY))], ROOT, 1),
    "an issuer that is no authority": ([issue("localhost", NO_AUTHORITY), NO_AUTHORITY], ROOT, 1),
    "outside its issuer's names": ([issue("x", CONFINED, names("localhost")), CONFINED], ROOT, 1),
    "expired": ([issue("localhost", ROOT, days=-1)], ROOT, 1),
    "for clients": ([issue("localhost", ROOT, FOR_CLIENTS)], ROOT, 1),
}


def present(server, chain):
    certificate, key = chain[0].files(*chain[1:])
    if isinstance(server, Postgres):
        shutil.copyfile(certificate, server.settings["ssl_cert_file"])
        shutil.copyfile(key, server.settings["ssl_key_file"])
        server.restart()
    else:
        shutil.copyfile(certificate, server.settings["ssl_cert"])
        shutil.copyfile(key, server.settings["ssl_key"])
        server.root.execute("FLUSH SSL")


def by_name(db, parameters):
    return f"{db.url.replace('127.0.0.1', 'localhost')}?{parameters}"


def urls(db, trusted):
    return [
        by_name(db, f"sslmode={mode}" + f"&sslrootcert={trusted.files()[0]}" * (mode != "require")) for mode in MODES
    ]


def connects(url, env=None):
    result = logweir("check", url, check=False, env=env)
    assert result.returncode == 0 or "cannot connect" in result.stdout, result.stdout + result.stderr
    return result.returncode == 0


def libpq_connects(url):
    try:
        psycopg.connect(url).close()
    except psycopg.OperationalError:
        return False
    return True


@pytest.fixture(scope="module")
def tls_pg_db():
    with Postgres(tls=True) as server:
        yield server.create_database()


@pytest.fixture(scope="module")
def tls_db():
    """MySQL itself refuses to load most of the certificates that a client must refuse."""
    with Server("mariadb", tls=True) as server:
        yield server.create_database()


@pytest.mark.parametrize("case", CASES)
def test_postgres_certificates_are_judged_as_libpq_judges_them(tls_pg_db, case):
    chain, trusted, count = CASES[case]
    present(tls_pg_db.server, chain)
    tried = urls(tls_pg_db, trusted)
    tried.append(tried[1].replace("verify-ca", "require"))
    expected = [count > place for place in (0, 1, 2, 1)]
    assert list(map(connects, tried)) == list(map(libpq_connects, tried)) == expected


@pytest.mark.parametrize("case", CASES)
def test_mysql_certificates_are_judged_by_the_same_rules(tls_db, case):
    chain, trusted, count = CASES[case]
    present(tls_db.server, chain)
    assert list(map(connects, urls(tls_db, trusted))) == [count > place for place in range(3)]


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
def test_a_server_with_a_version_1_certificate_is_read_over_tls_by_default(
    flavor, start_server, start_gateway, version
):
    certificate, key = issue("db", ROOT).files()
    settings = {"ssl_cert": certificate, "ssl_key": key, "tls_version": version, "require_secure_transport": "ON"}
    db = start_server(flavor, settings).create_database()
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, body MEDIUMTEXT); INSERT INTO t VALUES (1, 'a')")
    gateway = start_gateway(db)
    db.execute("INSERT INTO t VALUES (2, REPEAT('b', 300000))")
    assert [record.after["body"] for record in gateway.read(db.topic("t"), 2)] == ["a", "b" * 300_000]
    assert (
        "check the user and the password" in logweir("check", db.server.url(db.name, password="x"), check=False).stdout
    )


@pytest.mark.parametrize("fixture", ["tls_db", "tls_pg_db"])
def test_the_systems_authorities_are_trusted_only_with_the_name(request, fixture):
    db = request.getfixturevalue(fixture)
    present(db.server, [issue("db", ROOT, names("localhost"))])
    url, trusting = by_name(db, "sslrootcert=system"), {"SSL_CERT_FILE": str(ROOT.files()[0])}
    assert connects(url, trusting)
    assert not connects(url.replace("localhost", "127.0.0.1"), trusting)
    assert not connects(url, {"SSL_CERT_FILE": str(OLD_ROOT.files()[0])})
    assert "name must be checked" in logweir("check", f"{url}&sslmode=require", check=False, env=trusting).stdout


def test_a_url_as_a_provider_hands_it_out_works(tls_pg_db, start_gateway):
    present(tls_pg_db.server, [issue("db", ROOT, names("localhost"))])
    tls_pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, day date); INSERT INTO t VALUES (1, '1970-01-03')")
    parameters = "sslmode=require&channel_binding=require&connect_timeout=5&application_name=billing"
    parameters += "&target_session_attrs=read-write&options=-c%20DateStyle%3DGerman%20-c%20log_statement_stats%3Doff"
    refused = logweir("check", by_name(tls_pg_db, parameters), check=False).stdout
    assert 'permission denied to set parameter "log_statement_stats"' in refused
    gateway = start_gateway(tls_pg_db, url=by_name(tls_pg_db, parameters.partition("%20-c%20log")[0]))

    assert [record.after for record in gateway.read(tls_pg_db.topic("t"), 1)] == [{"id": 1, "day": 2}]
    sql = "SELECT application_name FROM pg_stat_replication"
    assert wait_until(lambda: tls_pg_db.root.query(sql), "the stream")[0]["application_name"].endswith(" billing")
    unbound = logweir("check", by_name(tls_pg_db, "sslmode=disable&channel_binding=require"), check=False)
    assert "does not offer a login with channel binding" in unbound.stdout
    misspelt = logweir("check", by_name(tls_pg_db, "target_session_attrs=replica"), check=False)
    assert "must be one of any, read-write, primary" in misspelt.stderr


def ask_for_the_password(listener, files):
    """A MySQL server as one with IAM or LDAP begins. Returns the answer to its request for the password."""

    def send(to, number, packet):
        to.sendall(len(packet).to_bytes(3, "little") + bytes([number]) + packet)

    def receive(connection):
        return connection.recv(int.from_bytes(connection.recv(4)[:3], "little"))

    with listener.accept()[0] as plain:
        flags = b"\xff\xff\x2d\x02\x00\xff\x00\x15"
        send(plain, 0, b"\x0a8.4.0\0\1\0\0\0saltsalt\0" + flags + bytes(10) + b"saltsaltsalt\0mysql_native_password\0")
        receive(plain)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*files)
        with context.wrap_socket(plain, server_side=True) as secure:
            receive(secure)
            send(secure, 3, b"\xfemysql_clear_password\0")
            try:
                return receive(secure)
            except OSError:
                return b""


@pytest.mark.parametrize("mode", MODES)
def test_a_password_is_sent_as_it_is_only_to_a_server_that_has_proved_who_it_is(mode):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        answer = pool.submit(ask_for_the_password, listener, issue("db", ROOT, names("127.0.0.1")).files())
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        result = logweir("check", f"mysql://u:token@{address}/d?sslmode={mode}&sslca={ROOT.files()[0]}", check=False)
        assert (b"token" in answer.result()) == (mode != "require")
    assert ("`tls.mode` to `verify-ca`" in result.stdout) == (mode == "require")
