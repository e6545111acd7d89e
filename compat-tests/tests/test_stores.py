"""Reaching each kind of store, and saying why when that fails. Every endpoint and credential is given explicitly."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.process import LOOPBACK
from harness.store_proxy import StoreProxy

SECRET = "never-to-be-logged"


def google(endpoint):
    key = {"private_key": SECRET, "private_key_id": "", "client_email": "", "disable_oauth": True}
    return {"google_base_url": endpoint, "google_service_account_key": json.dumps(key), "allow_http": "true"}


def azure(endpoint):
    return {
        "azure_storage_endpoint": endpoint,
        "azure_storage_account_name": "account",
        "azure_credential_type": "sas_token",
        "azure_storage_sas_key": f"sv=1&sig={SECRET}",
        "allow_http": "true",
    }


@pytest.fixture
def mock_store(cleanup):
    """A store that holds nothing, and answers every put with `put_status`."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.send_header("ETag", '"1"')
            self.end_headers()

        def do_GET(self):
            self.answer(404)

        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            server.puts.append(self)
            self.answer(server.put_status)

        def log_message(self, *_):
            """Puts are in `server.puts`."""

    server = cleanup.enter_context(ThreadingHTTPServer((LOOPBACK, 0), Handler))
    server.puts, server.put_status, server.endpoint = [], 200, f"http://{LOOPBACK}:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    cleanup.callback(server.shutdown)
    return server


def failure(gateway, status):
    """The log of a start that gets this answer. It waits while the store is busy, and otherwise exits."""
    if status != 503:
        return refusal(gateway)
    gateway.spawn().wait_for_log("the store is busy")
    assert SECRET not in gateway.log
    return gateway.log


def refusal(gateway):
    assert gateway.spawn().process.wait() == 1
    assert SECRET not in gateway.log
    return gateway.log


@pytest.mark.parametrize(
    ("scheme", "options", "header", "value"),
    [("gs", google, "x-goog-if-generation-match", "0"), ("az", azure, "If-None-Match", "*")],
)
def test_gcs_and_azure_are_probed_with_their_conditional_put(
    db, make_gateway, mock_store, scheme, options, header, value
):
    gateway = make_gateway(
        db, storage={"url": f"{scheme}://changes/production", "options": options(mock_store.endpoint)}
    )
    assert "does not honour create-if-absent" in refusal(gateway)
    assert {put.headers[header] for put in mock_store.puts} == {value}
    assert all(put.path.startswith("/changes/production") for put in mock_store.puts)


@pytest.mark.parametrize("status", [400, 403, 503])
def test_a_failure_of_the_store_does_not_show_the_signature_in_its_url(db, make_gateway, mock_store, status):
    mock_store.put_status = status
    gateway = make_gateway(db, storage={"url": "az://changes", "options": azure(mock_store.endpoint)})
    assert str(status) in failure(gateway, status)


def test_a_wrong_secret_key_and_a_missing_bucket_are_named(db, bucket, make_gateway):
    assert "SignatureDoesNotMatch" in refusal(make_gateway(db, bucket, {"AWS_SECRET_ACCESS_KEY": SECRET}))
    gateway = make_gateway(db, env=bucket.environment(), storage={"url": "s3://absent"})
    assert "s3://absent does not exist" in refusal(gateway)


def test_two_prefixes_of_one_bucket_do_not_meet(db, bucket, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    urls = [f"{bucket.url}/{prefix}" for prefix in ("a", "a b/c/")]
    gateways = [start_gateway(db, env=bucket.environment(), storage={"url": url}) for url in urls]
    for gateway in gateways:
        assert len(gateway.read(db.topic("t"), 1)) == 1
        gateway.stop()
    assert {key for key in bucket.objects() if key.endswith(".bucket")} == {"a/logweir.bucket", "a b/c/logweir.bucket"}


@pytest.mark.parametrize("status", [403, 503])
def test_a_node_that_the_store_keeps_from_reading_a_journal_does_not_serve_without_it(
    bucket, make_gateway, cleanup, status
):
    class Failing(StoreProxy):
        def _reply(self, request, body):
            reply = super()._reply(request, body)
            return replace(reply, status=status) if "produced" in request.path else reply

    proxy = cleanup.enter_context(Failing(bucket.server.port))
    gateway = make_gateway({"sources": {}}, bucket, bucket.environment(proxy.port))
    assert "the store failed on journals/produced" in failure(gateway, status)
    assert "serving Kafka clients" not in gateway.log
