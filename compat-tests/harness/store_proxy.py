"""An HTTP proxy in front of MinIO that makes the store slow, down, throttling or untruthful."""

import contextlib
import http.client
import itertools
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal, Self

from harness.process import LOOPBACK

Fault = Literal[
    "none", "down", "frozen", "throttling", "refusing-puts", "losing-replies", "overwriting", "busy", "conflicting"
]

_HOP_HEADERS = {"connection", "content-length", "transfer-encoding"}


@dataclass(frozen=True)
class Exchange:
    method: str
    path: str
    status: int
    """As the client saw it."""
    reply_bytes: int


@dataclass(frozen=True)
class _Reply:
    status: int
    headers: list[tuple[str, str]]
    body: bytes = b""


def _error(status: int, code: str) -> _Reply:
    return _Reply(status, [], f"<Error><Code>{code}</Code><Message>Injected.</Message></Error>".encode())


class StoreProxy:
    """Set `fault` at any time:

    - `down`: connections are closed without an answer.
    - `frozen`: requests wait until the fault is lifted.
    - `throttling`: two requests in three get 503 SlowDown.
    - `refusing-puts`: every put does, and reads work.
    - `losing-replies`: a put that succeeds is reported as a 500.
    - `overwriting`: a create that is refused is reported as a success, as by a store without conditional writes.
    - `busy`: every request gets 503 SlowDown.
    - `conflicting`: every put gets S3's 409 for two conditional writes at once.
    """

    def __init__(self, target_port: int) -> None:
        self.delay_seconds = 0.0
        self.puts_to_ignore = 0
        """So many of the next puts are never answered."""
        self.exchanges: list[Exchange] = []
        self._target_port = target_port
        self._fault: Fault = "none"
        self._thawed = threading.Event()
        self._thawed.set()
        self._turns = itertools.count()
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self) -> None:
                # Gateways are killed in mid-request.
                with contextlib.suppress(OSError, http.client.HTTPException):
                    super().handle()

            def do_GET(self) -> None:
                proxy._serve(self)

            do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

            def log_message(self, format: str, *args: object) -> None:
                """Requests are in `exchanges`."""

        self._server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
        self._server.socket.listen(128)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def fault(self) -> Fault:
        return self._fault

    @fault.setter
    def fault(self, fault: Fault) -> None:
        self._fault = fault
        if fault == "frozen":
            self._thawed.clear()
        else:
            self._thawed.set()

    def count(self, method: str) -> int:
        return sum(exchange.method == method for exchange in self.exchanges)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.fault = "down"
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, request: BaseHTTPRequestHandler) -> None:
        length = int(request.headers.get("Content-Length", 0))
        body = request.rfile.read(length)
        if request.command == "PUT" and self.puts_to_ignore:
            self.puts_to_ignore -= 1
            request.rfile.read()
            request.close_connection = True
            return
        self._thawed.wait()
        time.sleep(self.delay_seconds)
        if self.fault == "down" or len(body) < length:
            request.close_connection = True
            return
        reply = self._reply(request, body)
        self.exchanges.append(Exchange(request.command, request.path, reply.status, len(reply.body)))
        is_head = request.command == "HEAD"
        request.send_response_only(reply.status)
        for name, value in reply.headers:
            if name.lower() not in _HOP_HEADERS or (is_head and name.lower() == "content-length"):
                request.send_header(name, value)
        if not is_head:
            request.send_header("Content-Length", str(len(reply.body)))
        request.end_headers()
        request.wfile.write(b"" if is_head else reply.body)

    def _reply(self, request: BaseHTTPRequestHandler, body: bytes) -> _Reply:
        fault, is_put = self.fault, request.command == "PUT"
        if fault == "conflicting" and is_put:
            return _error(409, "ConditionalRequestConflict")
        if (
            fault == "busy"
            or (fault == "throttling" and next(self._turns) % 3)
            or (fault == "refusing-puts" and is_put)
        ):
            return _error(503, "SlowDown")
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self._target_port)) as store:
            store.request(request.command, request.path, body or None, dict(request.headers))
            response = store.getresponse()
            reply = _Reply(response.status, response.getheaders(), response.read())
        if fault == "losing-replies" and is_put and reply.status == 200:
            return _error(500, "InternalError")
        if fault == "overwriting" and is_put and reply.status == 412:
            return _Reply(200, [("ETag", '"overwritten"')])
        return reply
