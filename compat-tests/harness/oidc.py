"""An OpenID Connect issuer, npm's oidc-provider, on a free loopback port."""

import base64
import contextlib
import http.client
import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from harness.http import request
from harness.process import LOOPBACK, Child, bare_environment, free_port, scratch_folder
from harness.resource import Resource
from harness.tools import node_packages, tool
from harness.waiting import DEADLINE_SECONDS, wait_until

AUDIENCE = "logweir"
SECRET = "s3cret-of-every-client"


@dataclass(frozen=True)
class Client:
    """What the tokens of one client say. Their `sub` is its name."""

    claims: dict[str, Any] = field(default_factory=dict)
    audience: str = AUDIENCE
    seconds: int = 600


def program() -> Path:
    return node_packages("oidc", Path(__file__).with_name("oidc_package"), "issuer.js") / "issuer.js"


class Issuer(Resource):
    """Not yet started."""

    def __init__(self, clients: Mapping[str, Client]) -> None:
        self._folder = scratch_folder("issuer")
        self._port = free_port()
        self.url = f"http://{LOOPBACK}:{self._port}"
        self.token_url = f"{self.url}/token"
        self._clients = {name: asdict(client) for name, client in clients.items()}
        self._process: Child | None = None

    def start(self, *keys: str) -> Self:
        """Starts anew, with these keys, of which the first signs. A key's name is its algorithm, `-` and anything."""
        self.stop()
        settings = self._folder / "settings.json"
        address = {"url": self.url, "host": LOOPBACK, "port": self._port}
        settings.write_text(json.dumps(address | {"secret": SECRET, "clients": self._clients, "keys": keys}))
        command = [tool("node"), program(), settings]
        self._process = process = Child(command, self._folder / "log", bare_environment(self._folder), self._folder)
        wait_until(lambda: process.answers(lambda: request(self._port, "/jwks").status == 200), "the issuer to start")
        return self

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def token(self, client: str) -> str:
        login = base64.b64encode(f"{client}:{SECRET}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/x-www-form-urlencoded"}
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self._port, DEADLINE_SECONDS)) as connection:
            connection.request("POST", "/token", "grant_type=client_credentials", headers)
            answer = json.load(connection.getresponse())
        assert "access_token" in answer, answer
        return str(answer["access_token"])


if __name__ == "__main__":
    program()
