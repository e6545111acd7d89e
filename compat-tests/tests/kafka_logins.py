"""A connection whose login and requests a test carries out step by step."""

import contextlib
import socket
import ssl
import struct
from typing import Any, Self

from kafka.protocol import sasl
from kafka.protocol.metadata import MetadataRequest, MetadataResponse

from harness import DEADLINE_SECONDS, Authority
from harness.process import LOOPBACK
from harness.resource import Resource

SASL_AUTHENTICATION_FAILED = 58


def trusting(authority: Authority, identity: tuple[Any, Any] | None = None) -> ssl.SSLContext:
    """`identity` is a client's certificate and key."""
    context = ssl.create_default_context(cafile=authority.certificate)
    if identity is not None:
        context.load_cert_chain(*identity)
    return context


class Connection(Resource):
    def __init__(self, port: int, tls: ssl.SSLContext | None = None) -> None:
        plain = socket.create_connection((LOOPBACK, port), timeout=DEADLINE_SECONDS)
        self.socket: Any = plain if tls is None else tls.wrap_socket(plain, server_hostname=LOOPBACK)
        self._stream = self.socket.makefile("rb")

    def close(self) -> None:
        self._stream.close()
        self.socket.close()

    def receive(self) -> bytes | None:
        """The next frame, or `None` if the gateway has closed the connection."""
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            if length := self._stream.read(4):
                (size,) = struct.unpack(">i", length)
                frame = bytes(self._stream.read(size))
                return frame if len(frame) == size else None
        return None

    def exchange(self, frame: bytes) -> bytes | None:
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            self.socket.sendall(struct.pack(">i", len(frame)) + frame)
        return self.receive()

    def call(self, request: Any, response_class: Any) -> Any:
        """`None` if the gateway closes the connection instead."""
        answer = self.exchange(encoded(request))
        return answer and response_class.decode(answer, version=request.API_VERSION, header=True)

    def handshake(self, mechanism: str, version: int = 1) -> Any:
        return self.call(sasl.SaslHandshakeRequest(version=version, mechanism=mechanism), sasl.SaslHandshakeResponse)

    def authenticate(self, message: bytes) -> Any:
        return self.call(sasl.SaslAuthenticateRequest(version=2, auth_bytes=message), sasl.SaslAuthenticateResponse)

    def try_password(self, user: str, password: str) -> Any:
        self.handshake("PLAIN")
        return self.authenticate(f"\0{user}\0{password}".encode())

    def log_in(self, user: str, password: str) -> Self:
        assert self.try_password(user, password).error_code == 0
        return self

    def metadata(self) -> Any:
        return self.call(MetadataRequest(version=12, topics=None), MetadataResponse)

    def topics(self) -> list[str]:
        return sorted(topic.name for topic in self.metadata().topics)


def encoded(request: Any) -> bytes:
    """Without the frame's length."""
    request.with_header()
    return bytes(request.encode(header=True))
