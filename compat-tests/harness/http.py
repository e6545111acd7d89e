"""HTTP requests to a loopback port, whatever proxy the environment names."""

import json
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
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


def request(port: int, path: str, method: str = "GET", body: object = None) -> Response:
    """`body` is sent as JSON."""
    with closing(HTTPConnection(LOOPBACK, port, timeout=DEADLINE_SECONDS)) as connection:
        if body is None:
            connection.request(method, path)
        else:
            connection.request(method, path, json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        return Response(response.status, response.read().decode(errors="replace"))
