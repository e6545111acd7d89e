"""HTTP requests to a loopback port, whatever proxy the environment names."""

import base64
import json
import ssl
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPSConnection
from typing import Any

from harness.process import LOOPBACK
from harness.waiting import DEADLINE_SECONDS


@dataclass(frozen=True)
class Response:
    status: int
    text: str

    def json(self) -> Any:
        """The body of a successful response."""
        assert 200 <= self.status < 300, f"HTTP {self.status}: {self.text}"
        return json.loads(self.text)


def request(
    port: int,
    path: str,
    method: str = "GET",
    body: object = None,
    login: tuple[str, str] | str | None = None,
    tls: ssl.SSLContext | None = None,
) -> Response:
    """`body` is sent as JSON. `login` is a user's name and password, or a bearer token."""
    headers = {} if body is None else {"Content-Type": "application/json"}
    if isinstance(login, str):
        headers["Authorization"] = f"Bearer {login}"
    elif login is not None:
        headers["Authorization"] = "Basic " + base64.b64encode(":".join(login).encode()).decode()
    connection = HTTPConnection(LOOPBACK, port, timeout=DEADLINE_SECONDS)
    if tls is not None:
        connection = HTTPSConnection(LOOPBACK, port, timeout=DEADLINE_SECONDS, context=tls)
    with closing(connection):
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        return Response(response.status, response.read().decode(errors="replace"))
