"""Builds each client's program, once, and says how to run it. `python -m clients.programs` builds them all."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness.debian import unpack_packages
from harness.java import compiled, jars, java_command
from harness.process import Child, read_log
from harness.tools import built_once, node_packages, require_packages, run_installer, tool

_HERE = Path(__file__).parent
# Where Debian installs the sources of Go libraries.
_GOPATH = "usr/share/gocode"
# Debian's package of kafka-go does not depend on two libraries that it imports.
_KAFKA_GO = [f"golang-github-{name}-dev" for name in ("segmentio-kafka-go", "klauspost-compress", "xdg-go-scram")]


def java(main_class: str = "Relay") -> list[str]:
    libraries = jars("kafka-clients-*", "slf4j-api-*", "lz4-java-*", "zstd-jni-*", "jackson-*", "jose4j-*")
    return [*java_command(compiled(_HERE / f"{main_class}.java", libraries), *libraries), main_class]


def python() -> list[str]:
    return [sys.executable, str(_HERE / "relay.py")]


def exactly_once() -> list[str]:
    return [sys.executable, str(_HERE / "exactly_once.py")]


def node() -> list[str]:
    return [str(tool("node")), str(node_packages("kafkajs", _HERE, "relay.js") / "relay.js")]


def go() -> list[str]:
    def build(sources: list[Path], program: Path) -> None:
        require_packages(["golang-github-shopify-sarama-dev", "golang-github-segmentio-kafka-go-dev"])
        _build_go(tool("go"), Path("/"), sources, program)

    return _go_program("stable", build)


def go_from_testing() -> list[str]:
    def build(sources: list[Path], program: Path) -> None:
        with tempfile.TemporaryDirectory(dir=program.parent) as root:
            unpack_packages("testing", _KAFKA_GO, Path(root))
            _build_go(tool("go-recent"), Path(root), sources, program)

    return _go_program("testing", build)


def _go_program(suite: str, build: Callable[[list[Path], Path], None]) -> list[str]:
    sources = [_HERE / "go" / "relay.go", _HERE / "go" / f"{suite}.go"]
    inputs = b"".join(source.read_bytes() for source in sources)
    return [str(built_once(f"go-{suite}", inputs, lambda folder: build(sources, folder / "relay")) / "relay")]


def _build_go(compiler: Path, root: Path, sources: list[Path], program: Path) -> None:
    """Without modules, Go fetches nothing, and finds an import such as `lz4/v4` in Debian's folder `lz4`."""
    with tempfile.TemporaryDirectory(dir=program.parent) as cache:
        settings = {"GO111MODULE": "off", "CGO_ENABLED": "0", "GOPATH": str(root / _GOPATH), "GOCACHE": cache}
        run_installer([compiler, "build", "-o", program, *sources], settings)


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
# `kafka-go` is 0.2, which has no SASL. The tests of a single gateway run a current release too.
ALL_PROGRAMS = PROGRAMS | {"kafka-go-current": go_from_testing}


def said(child: Child, word: str) -> list[str]:
    """The rest of each line that a program began with `word`."""
    return [line.removeprefix(f"{word} ") for line in read_log(child.log).splitlines() if line.startswith(f"{word} ")]


if __name__ == "__main__":
    for program in dict.fromkeys(ALL_PROGRAMS.values()):
        program()
    for main_class in ("Observer", "ExactlyOnce", "ShareWorker", "TokenHolder"):
        java(main_class)
