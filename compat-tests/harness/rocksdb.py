"""RocksDB databases that the real library writes: a recent one through `rocksdict`, and Debian's for the rest."""

import subprocess
from pathlib import Path
from typing import Any

from rocksdict import Options, Rdict

from harness.resource import Resource
from harness.tools import CHECKOUT, built_once, require_packages, run_installer

_SOURCE = CHECKOUT / "compat-tests" / "pipelines" / "rocks_writer.cc"
KEEP_LOGS = "WAL_ttl_seconds=3600"


def options(**settings: Any) -> Options:
    """Each keyword names a method without its `set_`. Keys and values are bytes, and logs are archived."""
    made = Options(raw_mode=True)
    made.create_if_missing(True)
    for name, value in ({"wal_ttl_seconds": 3600} | settings).items():
        getattr(made, f"set_{name}")(*(value if isinstance(value, tuple) else [value]))
    return made


def open_database(path: Path, **settings: Any) -> Rdict:
    return Rdict(str(path), options(**settings))


def writer_program() -> Path:
    def build(folder: Path) -> None:
        require_packages(["g++", "librocksdb-dev"])
        run_installer(["g++", "-std=c++17", "-o", folder / "writer", _SOURCE, "-lrocksdb"])

    return built_once("rocks-writer", _SOURCE.read_bytes(), build) / "writer"


class Writer(Resource):
    """Another process with the database open. `settings` are as in RocksDB's option strings. Closing is a crash."""

    def __init__(self, path: Path, settings: str = KEEP_LOGS) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([writer_program(), path, settings], stdin=pipe, stdout=pipe, text=True)
        self.sequence = self._answer()

    def run(self, *commands: str) -> None:
        assert self._process.stdin is not None
        for command in commands:
            print(command, file=self._process.stdin, flush=True)
            self.sequence = self._answer()

    def _answer(self) -> int:
        assert self._process.stdout is not None
        return int(self._process.stdout.readline())

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


if __name__ == "__main__":
    print(writer_program())
