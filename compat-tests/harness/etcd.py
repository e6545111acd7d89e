"""A real etcd on free loopback ports."""

import shutil
import ssl
from typing import Any

from harness.http import request
from harness.process import LOOPBACK, Child, bare_environment, free_port, output_of, scratch_folder
from harness.resource import Resource
from harness.tls import Authority
from harness.tools import tool
from harness.waiting import wait_until

USER = "logweir"
PASSWORD = "etcd-s3cret-password"


class Etcd(Resource):
    """A started server of one member, which keeps its port and keys across `kill` and `start`.

    With `tls` it wants a client certificate too. With `auth` it wants a user, whose permissions end at `/logweir/`.
    """

    def __init__(self, tls: bool = False, auth: bool = False) -> None:
        self.folder = scratch_folder("etcd")
        self.log_file = self.folder / "server.log"
        self.port, self._peer_port = free_port(), free_port()
        self.url = f"{'etcds' if tls else 'etcd'}://{LOOPBACK}:{self.port}"
        self._client_url = self.url.replace("etcd", "http")
        self._keys: dict[str, Any] = {}
        self._server_flags: list[str] = []
        self._client_flags: list[str] = []
        self._tls: ssl.SSLContext | None = None
        if tls:
            self._make_certificates()
        self.start()
        if auth:
            self._require_login()

    def start(self) -> None:
        peer_url = f"http://{LOOPBACK}:{self._peer_port}"
        flags = [
            f"--data-dir={self.folder / 'data'}",
            f"--listen-client-urls={self._client_url}",
            f"--advertise-client-urls={self._client_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
            "--bcrypt-cost=4",
        ]
        self.process = Child([tool("etcd"), *flags, *self._server_flags], self.log_file, bare_environment(self.folder))
        wait_until(self._answers, "etcd to start")

    def kill(self) -> None:
        self.process.kill()

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def cluster_keys(self, port: int | None = None) -> dict[str, Any]:
        """What a gateway's `cluster` section needs to reach it. Give `port` to go through a proxy."""
        url = f"{self.url.rpartition(':')[0]}:{port or self.port}"
        return {"coordinator": url} | ({"etcd": dict(self._keys)} if self._keys else {})

    def etcdctl(self, *arguments: str) -> str:
        flags = [f"--endpoints={self._client_url}", *self._client_flags]
        return output_of([tool("etcd").with_name("etcdctl"), *flags, *arguments], self.folder)

    def _make_certificates(self) -> None:
        authority = Authority()
        ca, (cert, key) = authority.certificate, authority.issue()
        self._keys |= {"ca": ca, "cert": cert, "key": key}
        self._server_flags = [f"--cert-file={cert}", f"--key-file={key}", f"--trusted-ca-file={ca}"]
        self._client_flags = [f"--cert={cert}", f"--key={key}", f"--cacert={ca}"]
        self._tls = ssl.create_default_context(cafile=ca)
        self._tls.load_cert_chain(cert, key)

    def _require_login(self) -> None:
        for command in [
            f"user add root:{PASSWORD}",
            f"user add {USER}:{PASSWORD}",
            f"role add {USER}",
            f"role grant-permission {USER} --prefix readwrite /logweir/",
            f"user grant-role {USER} {USER}",
            "auth enable",
        ]:
            self.etcdctl(*command.split())
        self._keys |= {"user": USER, "password": PASSWORD}
        self._client_flags.append(f"--user=root:{PASSWORD}")

    def _answers(self) -> bool:
        # Unlike `/health`, this needs no login, and waits for a leader.
        return self.process.answers(
            lambda: request(self.port, "/v3/lease/grant", "POST", {"TTL": 1}, tls=self._tls).status < 500
        )
