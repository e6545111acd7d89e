"""Builds each client's program, once, and says how to run it. `python -m clients.programs` builds them all."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from harness.java import compiled, jars, java_command
from harness.process import Child, read_log
from harness.tools import built_once, node_packages, require_packages, run_installer, tool

_HERE = Path(__file__).parent
# Where Debian installs the sources of Go libraries.
_GOPATH = "/usr/share/gocode"


def java(main_class: str = "Relay") -> list[str]:
    libraries = jars("kafka-clients-*", "slf4j-api-*", "lz4-java-*", "zstd-jni-*")
    return [*java_command(compiled(_HERE / f"{main_class}.java", libraries), *libraries), main_class]


def python() -> list[str]:
    return [sys.executable, str(_HERE / "relay.py")]


def node() -> list[str]:
    return [str(tool("node")), str(node_packages("kafkajs", _HERE, "relay.js") / "relay.js")]


def go() -> list[str]:
    source = _HERE / "relay.go"

    def build(folder: Path) -> None:
        require_packages(["golang-github-shopify-sarama-dev", "golang-github-segmentio-kafka-go-dev"])
        settings = {"GO111MODULE": "off", "GOPATH": _GOPATH, "GOCACHE": str(folder / "cache")}
        run_installer([tool("go"), "build", "-o", folder / "relay", source], settings)
        shutil.rmtree(folder / "cache")

    return [str(built_once("go-clients", source.read_bytes(), build) / "relay")]


PROGRAMS: dict[str, Callable[[], list[str]]] = {
    "java-classic": java,
    "java-consumer": java,
    "kcat": python,
    "confluent-kafka-classic": python,
    "confluent-kafka-consumer": python,
    "kafka-python": python,
    "aiokafka": python,
    "kafkajs": node,
    "sarama": go,
    "kafka-go": go,
}


def said(child: Child, word: str) -> list[str]:
    """The rest of each line that a program began with `word`."""
    return [line.removeprefix(f"{word} ") for line in read_log(child.log).splitlines() if line.startswith(f"{word} ")]


if __name__ == "__main__":
    for program in dict.fromkeys(PROGRAMS.values()):
        program()
    java("Observer")
