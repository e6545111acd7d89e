"""Loopback links that can be cut, stalled or led elsewhere.

A process of its own carries them all. The harness's `Proxy` has two threads for each connection, which here would be
hundreds that queue with the clients for the interpreter's lock, until leases ran out.
"""

import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from harness import DEADLINE_SECONDS, Child, free_port, scratch_folder
from harness.process import LOOPBACK
from harness.resource import Resource

State = Literal["open", "cut", "stalled"]
"""A cut link closes its connections. A stalled one keeps them, and passes nothing until it is open again."""


class Link:
    def __init__(self, target_port: int, tell: Callable[[str], None]) -> None:
        self.port = free_port()
        self.target_port = target_port
        self._state: State = "open"
        self._tell, self._lock = tell, threading.Lock()
        self.set()

    def set(self, state: State | None = None, target_port: int | None = None) -> None:
        """A new target ends the open connections."""
        with self._lock:
            self._state, self.target_port = state or self._state, target_port or self.target_port
            self._tell(f"{self.port} {self.target_port} {self._state}")


class Network(Resource):
    def __init__(self) -> None:
        with socket.create_server((LOOPBACK, 0)) as listener:
            command = [sys.executable, "-I", str(Path(__file__).with_name("relay.py")), str(listener.getsockname()[1])]
            self._relay = Child(command, scratch_folder("relay") / "relay.log")
            listener.settimeout(DEADLINE_SECONDS)
            self._control, _ = listener.accept()
        self._lock = threading.Lock()

    def link_to(self, target_port: int) -> Link:
        return Link(target_port, self._tell)

    def close(self) -> None:
        self._relay.kill()
        self._control.close()

    def _tell(self, order: str) -> None:
        with self._lock:
            self._control.sendall(f"{order}\n".encode())
            assert self._control.recv(1), f"the relay has stopped: {self._relay.log.read_text()}"
