"""A loopback TCP proxy that a test can cut, stall or slow down."""

import contextlib
import socket
import threading
import time

from harness.process import LOOPBACK, free_port
from harness.resource import Resource

_CHUNK_BYTES = 1 << 18


class Proxy(Resource):
    """Forwards `port` to `target_port`, which may be changed to move new connections to another server."""

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.port = free_port()
        self.delay_seconds = 0.0
        """Added to each chunk that a client sends."""
        self.damage: tuple[bytes, bytes] | None = None
        """The next time that the first of these goes to a client, the second goes instead."""
        self.connections = 0
        self.bytes_to_clients = 0
        self._cut_at_bytes: int | None = None
        self._is_cut = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._lock = threading.RLock()
        self._sockets: set[socket.socket] = set()
        self._listener = socket.create_server((LOOPBACK, self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def is_cut(self) -> bool:
        return self._is_cut

    def drop_connections(self) -> None:
        """Ends the open connections. New ones are served."""
        with self._lock:
            for end in self._sockets:
                _shut(end)

    def cut(self) -> None:
        """Ends the open connections, and every new one until `restore`."""
        with self._lock:
            self._is_cut = True
            self.drop_connections()

    def cut_after(self, more_bytes: int) -> None:
        """Cuts once exactly that many more bytes have gone to clients: in the middle of a transaction, say."""
        with self._lock:
            self._cut_at_bytes = self.bytes_to_clients + more_bytes

    def stall(self) -> None:
        """Keeps connections open but passes nothing until `restore`, as a network that drops packets does."""
        self._flowing.clear()

    def restore(self) -> None:
        with self._lock:
            self._is_cut = False
            self._cut_at_bytes = None
        self._flowing.set()

    def close(self) -> None:
        self.cut()
        self._flowing.set()
        _shut(self._listener)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.socket() as server:
            if self._is_cut:
                return
            server.connect((LOOPBACK, self.target_port))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                if self._is_cut:
                    return
                self.connections += 1
                self._sockets |= {client, server}
            upstream = threading.Thread(target=self._pump, args=(client, server, False), daemon=True)
            upstream.start()
            self._pump(server, client, True)
            upstream.join()
            with self._lock:
                self._sockets -= {client, server}

    def _pump(self, source: socket.socket, sink: socket.socket, to_client: bool) -> None:
        with contextlib.suppress(OSError):
            while chunk := source.recv(_CHUNK_BYTES):
                self._flowing.wait()
                if not to_client and self.delay_seconds:
                    time.sleep(self.delay_seconds)
                if to_client and (damage := self.damage) and damage[0] in chunk:
                    chunk, self.damage = chunk.replace(*damage), None
                length, is_last = self._admit(len(chunk)) if to_client else (len(chunk), False)
                sink.sendall(chunk[:length])
                if is_last:
                    self.cut()
                    break
        self._flowing.wait()
        _shut(source)
        _shut(sink)

    def _admit(self, length: int) -> tuple[int, bool]:
        """How much of a chunk may go to a client, and whether the cut follows it."""
        with self._lock:
            if self._cut_at_bytes is not None:
                length = min(length, self._cut_at_bytes - self.bytes_to_clients)
            self.bytes_to_clients += length
            return length, self.bytes_to_clients == self._cut_at_bytes


def _shut(end: socket.socket) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
