"""Logins by the tokens of a real OpenID Connect issuer, on Kafka and HTTP."""

import base64
import json

import pytest
from confluent_kafka import Producer

from clients.programs import java
from harness import DEADLINE_SECONDS, Child, logweir, scratch_folder, wait_until
from harness.http import request
from harness.oidc import AUDIENCE, SECRET, Client, Issuer
from harness.process import read_log
from kafka_logins import SASL_AUTHENTICATION_FAILED, Connection, trusting

BILLING = {"groups": ["staff", "billing"]}
CLIENTS = {
    "invoicer": Client(BILLING),
    "brief": Client(BILLING, seconds=6),
    "operator": Client({"realm": {"roles": ["admin"]}}),
    "stranger": Client({"groups": ["staff"]}),
    "elsewhere": Client(BILLING, audience="another-service"),
}
USERS = {
    "billing": {"claims": {"groups": "billing"}, "acls": [{"allow": "all", "topics": "billing.*"}]},
    "admins": {"claims": {"realm.roles": "admin"}, "acls": [{"allow": "all", "cluster": True, "subjects": "*"}]},
}


@pytest.fixture
def issuer(cleanup):
    return cleanup.enter_context(Issuer(CLIENTS)).start("RS256-first")


@pytest.fixture
def gateway(issuer, make_gateway):
    return make_gateway({"sources": {}, "oidc": {"issuer": issuer.url, "audience": AUDIENCE}}).secure(USERS).start()


def connect(gateway):
    return Connection(gateway.sasl_ssl.port, trusting(gateway.sasl_ssl.authority))


def present(connection, token):
    connection.handshake("OAUTHBEARER")
    answer = connection.authenticate(f"n,,\1auth=Bearer {token}\1\1".encode())
    # A refusal is first a challenge, to which the client owes one more message (RFC 7628).
    return connection.authenticate(b"\1") if answer.auth_bytes else answer


def is_accepted(gateway, token):
    with connect(gateway) as connection:
        code = present(connection, token).error_code
    status = request(gateway.admin_port, "/subjects", login=token).status
    assert (code, status) in [(0, 200), (SASL_AUTHENTICATION_FAILED, 401)]
    return code == 0


def encoded(part):
    return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")


def test_claims_choose_the_user_and_changes_are_logged_with_the_subject(gateway, issuer):
    options = gateway.sasl_ssl.librdkafka("OAUTHBEARER") | {"log_level": 0, "sasl.oauthbearer.method": "oidc"}
    options |= {"sasl.oauthbearer.client.id": "invoicer", "sasl.oauthbearer.client.secret": SECRET}
    producer, codes = Producer(options | {"sasl.oauthbearer.token.endpoint.url": issuer.token_url}), {}
    for topic in ("billing.invoices", "payroll"):
        producer.produce(topic, b"1", on_delivery=lambda error, it: codes.update({it.topic(): error and error.name()}))
    assert producer.flush(DEADLINE_SECONDS) == 0
    assert codes == {"billing.invoices": None, "payroll": "TOPIC_AUTHORIZATION_FAILED"}

    tokens = {name: issuer.token(name) for name in ("invoicer", "operator")}
    changes = [request(gateway.admin_port, "/config", "PUT", {"compatibility": "FULL"}, it) for it in tokens.values()]
    assert [change.status for change in changes] == [403, 200]
    logweir("status", "--admin", gateway.admin, env={"LOGWEIR_TOKEN": tokens["operator"]})
    tail = ("tail", "billing.invoices", "--from-beginning", "-n1", "-b", gateway.sasl_ssl.broker)
    logweir(*tail, "--tls-ca", gateway.sasl_ssl.authority.certificate, env={"LOGWEIR_TOKEN": tokens["invoicer"]})

    logged = [line for line in gateway.log.splitlines() if " change: " in line]
    for words in (("billing", "invoicer", "billing.invoices"), ("admins", "operator", 'PUT "/config"')):
        assert [line for line in logged if all(word in line for word in words)], logged
    assert not [token for token in tokens.values() if token.rpartition(".")[2] in gateway.log]


def test_a_token_that_is_forged_or_meant_for_others_is_refused(gateway, issuer, cleanup):
    header, claims, signature = issuer.token("invoicer").split(".")
    impostor = cleanup.enter_context(Issuer(CLIENTS)).start("RS256-first")
    refused = {
        "for another audience": issuer.token("elsewhere"),
        "of no user": issuer.token("stranger"),
        "of another issuer": impostor.token("invoicer"),
        "with other claims": f"{header}.{issuer.token('operator').split('.')[1]}.{signature}",
        "unsigned": f"{encoded({'alg': 'none'})}.{claims}.",
        "signed with a secret": f"{encoded({'alg': 'HS256', 'kid': 'RS256-first'})}.{claims}.{signature}",
        "no token": "opaque",
    }
    assert [name for name, token in refused.items() if is_accepted(gateway, token)] == []
    assert is_accepted(gateway, f"{header}.{claims}.{signature}")
    with connect(gateway) as connection:
        assert connection.try_password("billing", "").error_code == SASL_AUTHENTICATION_FAILED


def test_a_new_key_works_at_once_and_a_withdrawn_one_stops_and_an_outage_changes_nothing(gateway, issuer):
    previous = "RS256-first"
    tokens = [issuer.token("invoicer")]
    for key in ("ES256-second", "PS256-third", "EdDSA-fourth"):
        tokens.append(issuer.start(key, previous).token("invoicer"))
        assert [is_accepted(gateway, token) for token in reversed(tokens[-3:])] == [True, True, False][: len(tokens)]
        previous = key
    issuer.stop()
    assert [is_accepted(gateway, token) for token in (tokens[0], tokens[-1])] == [False, True]


def test_a_connection_ends_with_its_token_unless_it_logs_in_again_as_the_same_user(gateway, issuer):
    token = issuer.token("brief")
    with connect(gateway) as idle, connect(gateway) as renewing, connect(gateway) as changing:
        assert all(0 < present(it, token).session_lifetime_ms <= 6000 for it in (idle, renewing, changing))
        assert present(renewing, issuer.token("invoicer")).session_lifetime_ms > 6000
        assert present(changing, issuer.token("operator")).error_code == SASL_AUTHENTICATION_FAILED
        wait_until(lambda: idle.metadata() is None, "the end of the connection")
        assert renewing.metadata() is not None
    wait_until(lambda: request(gateway.admin_port, "/subjects", login=token).status == 401, "the token to expire")


def test_javas_client_logs_in_again_as_its_tokens_expire(gateway, issuer, cleanup):
    secure = gateway.sasl_ssl
    env = {"BROKER": secure.broker, "CA_FILE": str(secure.authority.certificate), "TOKEN_URL": issuer.token_url}
    command = [*java("TokenHolder"), "billing.invoices"]
    holder = Child(command, scratch_folder("holder") / "log", env | {"CLIENT": "brief", "SECRET": SECRET})
    cleanup.callback(holder.kill)
    assert (holder.wait(), read_log(holder.log).splitlines()[-1]) == (0, "refused 0"), read_log(holder.log)
