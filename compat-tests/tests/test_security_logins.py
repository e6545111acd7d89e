"""Listeners, TLS and SASL."""

import base64
import shutil
import ssl

import kafka
import pytest
from kafka.net.sasl.scram import ScramClient

from harness import Authority, Gateway, Reader, config_for, free_port, logweir, scratch_folder, wait_until
from harness.http import request
from kafka_logins import SASL_AUTHENTICATION_FAILED, Connection, trusting

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
USER, PASSWORD = "a=b,c", "pâss wörd:=,"
READ_ALL = [{"allow": "read", "topics": "*", "groups": "*"}]


@pytest.fixture(scope="module")
def served(mysql):
    """A gateway that logs all it can, and its topic of one record."""
    db = mysql.create_database()
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    users = {name: {"password": "${PASSWORD}", "acls": READ_ALL} for name in (USER, "reader")}
    with Gateway(config_for(db), env={"PASSWORD": PASSWORD, "RUST_LOG": "trace"}).secure(users).start() as gateway:
        gateway.read(db.topic("t"), 1)
        yield gateway, db.topic("t")
    db.drop()


def connect(gateway):
    return Connection(gateway.sasl_ssl.port, trusting(gateway.sasl_ssl.authority))


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_confluent_kafka_reads_over_sasl_ssl(served, mechanism):
    gateway, topic = served
    options = gateway.sasl_ssl.librdkafka(mechanism, (USER, PASSWORD))
    with Reader(gateway.sasl_ssl.broker, topic, None, options, lambda: None) as reader:
        assert [record.after for record in reader.to_count(1)] == [{"id": 1}]


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_kafka_python_reads_in_a_group_over_sasl_ssl(served, mechanism):
    gateway, topic = served
    consumer = kafka.KafkaConsumer(
        topic,
        bootstrap_servers=gateway.sasl_ssl.broker,
        group_id=mechanism,
        auto_offset_reset="earliest",
        security_protocol="SASL_SSL",
        ssl_cafile=str(gateway.sasl_ssl.authority.certificate),
        sasl_mechanism=mechanism,
        sasl_plain_username="reader",
        sasl_plain_password=PASSWORD,
    )
    assert next(consumer).offset == 0
    consumer.close()


def log_in(send, mechanism, user, password):
    """`send` gives the reply to a message, or `None` for a refusal. SCRAM's client checks the server's proof."""
    if mechanism == "PLAIN":
        return send(f"\0{user}\0{password}".encode()) == b""
    scram = ScramClient(user, password, mechanism)
    scram.process_server_first_message(send(scram.first_message()))
    if (reply := send(scram.final_message())) is not None:
        scram.process_server_final_message(reply)
    return reply is not None


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_after_handshake_version_0_the_messages_are_bare(served, mechanism):
    gateway, topic = served
    with connect(gateway) as right, connect(gateway) as wrong:
        assert right.handshake(mechanism, 0).error_code == wrong.handshake(mechanism, 0).error_code == 0
        assert log_in(right.exchange, mechanism, "reader", PASSWORD)
        assert right.topics() == [topic]
        assert not log_in(wrong.exchange, mechanism, "reader", "other")
        assert wrong.metadata() is None


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_an_unknown_user_looks_like_a_wrong_password(served, mechanism):
    def replies(user):
        def send(message):
            seen.append(connection.authenticate(message))
            return None if seen[-1].error_code else bytes(seen[-1].auth_bytes)

        seen = []
        with connect(served[0]) as connection:
            connection.handshake(mechanism)
            assert not log_in(send, mechanism, user, "other")
            assert connection.metadata() is None
        return seen

    known, unknown, again = replies("reader"), replies("nobody"), replies("nobody")
    assert known[-1] == unknown[-1]
    assert known[-1].error_code == SASL_AUTHENTICATION_FAILED
    assert [len(reply.auth_bytes) for reply in known] == [len(reply.auth_bytes) for reply in unknown]
    assert bytes(unknown[0].auth_bytes).partition(b",s=")[2] == bytes(again[0].auth_bytes).partition(b",s=")[2]


def test_a_login_out_of_turn_or_on_behalf_of_another_ends_the_connection(served):
    gateway, _ = served
    with connect(gateway) as early, connect(gateway) as twice, connect(gateway) as other, connect(gateway) as kerberos:
        assert early.authenticate(f"\0reader\0{PASSWORD}".encode()).error_code == SASL_AUTHENTICATION_FAILED
        assert [twice.handshake("PLAIN").error_code for _ in range(2)] == [0, 34]
        other.handshake("PLAIN")
        assert other.authenticate(f"root\0reader\0{PASSWORD}".encode()).error_code == SASL_AUTHENTICATION_FAILED
        refusal = kerberos.handshake("GSSAPI")
        assert (refusal.error_code, refusal.mechanisms) == (33, MECHANISMS)
        assert [connection.metadata() for connection in (early, twice, other, kerberos)] == [None] * 4


def test_no_password_reaches_the_log_an_answer_or_the_bucket(served):
    gateway, _ = served
    with connect(gateway) as swapped, connect(gateway) as right:
        answers = [str(swapped.try_password(PASSWORD, "reader")), str(right.try_password("reader", PASSWORD))]
    answers += [
        request(gateway.admin_port, "/v1/sources", login=("reader", PASSWORD + tail)).text for tail in ("", "!")
    ]
    stored = [path.read_bytes() for path in gateway.storage.rglob("*") if path.is_file()]
    everything = b"".join([gateway.log.encode(), "".join(answers).encode(), *stored])
    assert b"refused a login" in everything
    basic = base64.b64encode(f"reader:{PASSWORD}".encode())
    assert [word for word in (PASSWORD.encode(), gateway.sasl_ssl.password.encode(), basic) if word in everything] == []


def test_each_listener_advertises_its_own_address(make_gateway):
    gateway, ports = make_gateway({}), {"inside": free_port(), "outside": free_port()}
    listeners = {name: {"listen": port, "advertise": f"{name}.invalid:{port + 1}"} for name, port in ports.items()}
    gateway.config["listeners"] = listeners
    gateway.start()
    expected = {port: (f"{name}.invalid", port + 1) for name, port in ports.items()}
    for port, address in (expected | {gateway.port: ("127.0.0.1", gateway.port)}).items():
        with Connection(port) as connection:
            assert [(broker.host, broker.port) for broker in connection.metadata().brokers] == [address]


@pytest.mark.parametrize("flag", ["--listen", "--admin"])
def test_listening_beyond_loopback_without_authentication_is_refused_with_the_remedy(flag):
    result = logweir("run", flag, "0.0.0.0:0", check=False)
    assert result.returncode == 1
    assert "--allow-unauthenticated" in result.stderr


ANN = {"users": {"ann": {"password": "p"}}}
CERTIFICATES = {"cert": "cert.pem", "key": "key.pem", "client_ca": "ca.pem"}


@pytest.mark.parametrize(
    ("config", "is_allowed"),
    [
        (ANN, True),
        ({"allow_unauthenticated": True}, True),
        ({"tls": CERTIFICATES}, True),
        ({"tls": CERTIFICATES | {"client_auth": "optional"}}, False),
        (ANN | {"listeners": {"open": {"listen": "[::]:0", "anonymous": "ann"}}}, False),
    ],
)
def test_users_required_certificates_or_the_setting_allow_an_address_beyond_loopback(make_gateway, config, is_allowed):
    """`check` judges the configuration as `run` does, but listens on nothing."""
    result = logweir("check", "-c", make_gateway(config).write_config(), "--listen", "0.0.0.0:0", check=False)
    assert ("there is no source" if is_allowed else "without authentication") in result.stderr


def test_a_client_certificate_names_a_user_on_kafka_and_on_http(make_gateway, db):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    authority, gateway = Authority(), make_gateway(config_for(db))
    tls = dict(zip(("cert", "key"), authority.issue(), strict=True)) | {"client_ca": authority.certificate}
    acls = [*READ_ALL, {"allow": "describe", "cluster": True}]
    users = {name: {"certificate": f"{name}.example", "acls": acls} for name in ("subject", "alternative")}
    gateway.config |= {"tls": tls, "admin_tls": tls | {"client_auth": "optional"}, "users": users}
    gateway.spawn().wait_for_log("serving Kafka clients")

    def answers(identity):
        with Connection(gateway.port, trusting(authority, identity)) as connection:
            is_served = connection.metadata() is not None
        return is_served, request(gateway.admin_port, "/v1/sources", tls=trusting(authority, identity)).status

    cert, key = authority.issue("unrelated.example", common_name="subject.example")
    assert answers((cert, key)) == answers(authority.issue("alternative.example")) == (True, 200)
    assert answers(None) == answers(authority.issue("stranger.example")) == (False, 401)
    with Connection(gateway.port, trusting(authority, Authority().issue("alternative.example"))) as untrusted:
        assert untrusted.metadata() is None
    assert request(gateway.admin_port, "/readyz", tls=trusting(authority)).status == 200

    options = {"ssl.ca.location": authority.certificate, "ssl.certificate.location": cert, "ssl.key.location": key}
    with gateway.reader(
        db.topic("t"), options={"security.protocol": "SSL"} | {k: str(v) for k, v in options.items()}
    ) as reader:
        assert len(reader.to_count(1)) == 1
    flags = ("--tls-ca", authority.certificate, "--tls-cert", cert, "--tls-key", key)
    assert "shop" in gateway.cli("status", *flags).stdout
    assert (
        '"id":1' in gateway.cli("tail", db.topic("t"), "--from-beginning", "-n1", "-b", gateway.broker, *flags).stdout
    )


def test_a_renewed_certificate_is_served_without_a_restart_and_a_half_written_one_is_not(make_gateway):
    old, new = Authority(), Authority()
    (cert, key), (new_cert, new_key) = old.issue(), new.issue()
    gateway = make_gateway({"tls": {"cert": cert, "key": key}}).start()

    def is_served(authority):
        try:
            with Connection(gateway.port, trusting(authority)) as connection:
                return connection.metadata() is not None
        except ssl.SSLCertVerificationError:
            return False

    def has_noticed_the_mismatch():
        assert is_served(old)
        return "the last good certificate stays in use" in gateway.log

    with Connection(gateway.port, trusting(old)) as lasting:
        cert.write_bytes(b"\xef\xbb\xbf" + new_cert.read_bytes().replace(b"\n", b"\r\n"))
        wait_until(has_noticed_the_mismatch, "the certificate to be read without its key")
        shutil.copy(new_key, key)
        wait_until(lambda: is_served(new), "the renewed certificate")
        assert lasting.topics() == []


def test_an_unusable_key_stops_the_start_and_is_not_quoted(make_gateway):
    cert, key = Authority().issue()
    broken = scratch_folder("key") / "key.pem"
    broken.write_text(key.read_text().replace("\n", " "))
    for given, cause in [(broken, "unencrypted private key"), (key.read_text(), "not its content")]:
        result = logweir("run", "-c", make_gateway({"tls": {"cert": cert, "key": given}}).write_config(), check=False)
        assert cause in result.stderr
        assert key.read_text().splitlines()[1] not in result.stderr
