"""Azurite, Microsoft's emulator of Azure Blob Storage, on a free loopback port, and a container in it."""

import base64
import contextlib
import email.utils
import hmac
import http.client
import itertools
import shutil
from pathlib import Path

from harness.process import LOOPBACK, Child, bare_environment, free_port, scratch_folder
from harness.resource import Resource
from harness.tools import node_packages, tool
from harness.waiting import wait_until

ACCOUNT = "logweirtests"
_KEY = b"azurite-s3cret-key"

_container_numbers = itertools.count(1)


def program() -> Path:
    """The release is the last that sends no telemetry."""
    return node_packages("azurite", Path(__file__).with_name("azurite_package")) / "node_modules/.bin/azurite-blob"


class Azurite(Resource):
    def __init__(self) -> None:
        self.folder = scratch_folder("azurite")
        self.port = free_port()
        options = ["--blobHost", LOOPBACK, "--blobPort", str(self.port), "--inMemoryPersistence", "--silent"]
        environment = bare_environment(self.folder) | {
            "AZURITE_ACCOUNTS": f"{ACCOUNT}:{base64.b64encode(_KEY).decode()}"
        }
        command: list[str | Path] = [tool("node"), program(), *options, "--skipApiVersionCheck"]
        self.process = Child(command, self.folder / "server.log", environment, self.folder)
        wait_until(lambda: self.process.answers(lambda: bool(self.create_container())), "Azurite to start")

    def close(self) -> None:
        self.process.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def create_container(self) -> "Container":
        name = f"container{next(_container_numbers)}"
        path = f"/{ACCOUNT}/{name}"
        headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
        # The method, eleven standard headers that are all absent, Azure's own, and the resource.
        own = [f"{header}:{value}" for header, value in headers.items()]
        signed = "\n".join(["PUT", *[""] * 11, *own, f"/{ACCOUNT}{path}", "restype:container"])
        signature = base64.b64encode(hmac.digest(_KEY, signed.encode(), "sha256")).decode()
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self.port)) as connection:
            headers["Authorization"] = f"SharedKey {ACCOUNT}:{signature}"
            connection.request("PUT", f"{path}?restype=container", headers=headers)
            response = connection.getresponse()
            assert response.status == 201, response.read()
        return Container(self, name)


class Container:
    """It stands in for a `Bucket` as far as a gateway needs one."""

    def __init__(self, server: Azurite, name: str) -> None:
        self.server = server
        self.url = f"az://{name}"

    def environment(self, port: int | None = None) -> dict[str, str]:
        return {
            "AZURE_STORAGE_ENDPOINT": f"http://{LOOPBACK}:{port or self.server.port}/{ACCOUNT}",
            "AZURE_ALLOW_HTTP": "true",
            "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": base64.b64encode(_KEY).decode(),
        }


if __name__ == "__main__":
    program()
