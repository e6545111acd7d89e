"""Sinks that post to a web server."""

import base64
import hmac
import json
import ssl
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from capturing import TABLE, numbers
from harness import wait_until
from harness.tls import Authority
from harness.writes import SteadyWrites
from sinking import await_state, with_sink
from switching import committed


@dataclass
class Post:
    at: float
    path: str
    headers: dict
    body: bytes
    status: int

    @property
    def records(self):
        return json.loads(self.body)["records"]


class Receiver(ThreadingHTTPServer):
    """`answer` gives the status and the headers for some records."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook/a-token-in-the-path"
        self.posts = []
        self.answer = lambda _: (204, {})

    def accepted(self, count):
        def records():
            found = [record for post in self.posts if post.status < 300 for record in post.records]
            return found if len({(it["partition"], it["offset"]) for it in found}) >= count else None

        return wait_until(records, f"{count} records")

    def handle_error(self, *_):
        """A killed gateway leaves half a request."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status, headers = self.server.answer(json.loads(body)["records"])
        self.server.posts.append(Post(time.monotonic(), self.path, dict(self.headers), body, status))
        self.send_response(status)
        for header in (headers | {"content-length": "0"}).items():
            self.send_header(*header)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def test_a_batch_is_signed_json_over_tls_and_no_secret_is_shown_or_stored(db, start_gateway):
    db.execute(f"{TABLE}; INSERT INTO t (id) VALUES (1)")
    authority, context = Authority(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue())
    with Receiver() as receiver:
        receiver.socket = context.wrap_socket(receiver.socket, server_side=True)
        threading.Thread(target=receiver.serve_forever, args=[0.02], daemon=True).start()
        keys = {
            "secret": "a-signing-secret",
            "headers": {"X-Key": "a-header-secret"},
            "tls": {"ca": authority.certificate},
        }
        gateway = start_gateway(with_sink(db, receiver.url.replace("http", "https"), [db.topic("t")], **keys))
        (posted,) = receiver.accepted(1)
        receiver.shutdown()

    (own,), (post,) = gateway.read(db.topic("t")), receiver.posts
    place = {"topic": own.topic, "partition": 0, "offset": 0, "timestamp_ms": own.timestamp_ms}
    assert posted == place | {"key": own.key, "value": own.value, "headers": {}}
    signed = f"{post.headers['webhook-id']}.{post.headers['webhook-timestamp']}.".encode() + post.body
    assert (
        post.headers["webhook-signature"]
        == f"v1,{base64.b64encode(hmac.digest(b'a-signing-secret', signed, 'sha256')).decode()}"
    )
    assert post.headers["x-key"] == "a-header-secret"
    shown = "".join(gateway.http(path).text for path in ("/v1/sinks", "/v1/config", "/metrics")) + gateway.log
    gateway.stop()
    kept = shown.encode() + b"".join(path.read_bytes() for path in gateway.storage.rglob("*") if path.is_file())
    assert [word for word in (b"a-signing-secret", b"a-header-secret", b"a-token-in-the-path") if word in kept] == []


def test_no_record_is_missed_or_overtaken_through_failures_and_kills(db, start_gateway, receiver):
    writes = SteadyWrites(db)
    receiver.answer = lambda _: (503 if len(receiver.posts) % 7 == 3 else 200, {})
    gateway = start_gateway(with_sink(db, receiver.url, [writes.topic], {"partitions": 2}, batch_records=20))
    with writes:
        for round_ in range(1, 4):
            receiver.accepted(100 * round_)
            gateway.kill()
            gateway.start()
    own = gateway.read(writes.topic, len(writes.changes))

    firsts = list(dict.fromkeys((it["partition"], it["offset"]) for it in receiver.accepted(len(own))))
    assert sorted(firsts, key=lambda it: it[0]) == sorted((it.partition, it.offset) for it in own)
    assert max(len(post.records) for post in receiver.posts) <= 20


def test_retry_after_is_honoured_while_capture_goes_on(db, start_gateway, receiver):
    db.execute(f"{TABLE}; INSERT INTO t (id) VALUES (1)")
    receiver.answer = lambda _: (200, {}) if receiver.posts else (429, {"Retry-After": "2"})
    gateway = start_gateway(with_sink(db, receiver.url, [db.topic("t")]))
    assert "429" in await_state(gateway, "retrying")["error"]["cause"]
    db.execute("INSERT INTO t (id) VALUES (2)")

    receiver.accepted(2)
    assert receiver.posts[1].at - receiver.posts[0].at >= 2


@pytest.mark.parametrize("status", [307, 422])
def test_a_refusal_stops_the_sink_and_a_redirect_is_not_followed(db, start_gateway, receiver, status):
    db.execute(f"{TABLE}; INSERT INTO t (id) VALUES (1)")
    receiver.answer = lambda _: (status, {"Location": "/elsewhere"})
    gateway = start_gateway(with_sink(db, receiver.url, [db.topic("t")]))

    assert f"answers {status}" in await_state(gateway, "failed")["error"]["cause"]
    assert len(receiver.posts) == 1
    assert 'logweir_sink_up{sink="out"} 0' in gateway.http("/metrics").text
    receiver.answer = lambda _: (200, {})
    gateway.cli("sink", "retry", "out")
    assert len(receiver.accepted(1)) == 1


def test_a_refused_batch_goes_to_the_dead_letters_and_a_large_one_is_halved(db, start_gateway, receiver):
    db.execute(f"{TABLE}; INSERT INTO t (id) SELECT i FROM {numbers(8)}")
    receiver.answer = lambda records: (413 if len(records) > 1 else 400 if records[0]["key"] == {"id": 3} else 200, {})
    gateway = start_gateway(with_sink(db, receiver.url, [".*"], dead_letter="refused"))

    assert [it["key"]["id"] for it in receiver.accepted(7)] == [0, 1, 2, 4, 5, 6, 7]
    (letter,) = gateway.read("refused", 1)
    assert (letter.key, dict(letter.headers)["logweir.offset"]) == ({"id": 3}, b"3")
    wait_until(lambda: committed(gateway.broker, "sink.out", db.topic("t")) == [8], "the group to have no lag")
    gateway.cli("group", "reset", "sink.out", "--topic", db.topic("t"), "--to-earliest")
    wait_until(lambda: len(receiver.accepted(7)) >= 14, "the records once more")
