"""A snapshot of a database server's disk, as a volume manager or a cloud takes it."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.mongodb import Member
from harness.mysql import Server
from harness.postgres import Postgres
from harness.process import scratch_folder
from harness.resource import Resource


def _copy(source: Path, target: Path) -> None:
    """Keeps the owners, which PostgreSQL checks."""
    subprocess.run(["cp", "--archive", source, target], check=True)


@contextlib.contextmanager
def _frozen(pid: int) -> Iterator[None]:
    """The parent stops first, so that it starts no child that is missed."""
    os.kill(pid, signal.SIGSTOP)
    children = list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    for child in children:
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGSTOP)
    try:
        yield
    finally:
        for process in (*children, pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGCONT)


class DiskSnapshot(Resource):
    """The data folder at one instant. A running server is frozen meanwhile, and keeps its connections."""

    def __init__(self, server: Server | Postgres | Member) -> None:
        self._folder = scratch_folder("disk")
        with _frozen(server.process.pid) if server.process.running else contextlib.nullcontext():
            _copy(server.data, self._folder / "data")
        (self._folder / "data" / "postmaster.pid").unlink(missing_ok=True)

    def put_back(self, server: Server | Postgres | Member) -> None:
        """Kills the server, which may be another than the one that was copied, and replaces its data folder."""
        server.kill()
        shutil.rmtree(server.data)
        _copy(self._folder / "data", server.data)

    def restore(self, server: Server | Postgres | Member) -> None:
        self.put_back(server)
        server.start()

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
