"""A gateway's SASL_SSL listener, and the user that may do everything."""

from dataclasses import dataclass, field
from typing import Any

from harness.process import LOOPBACK, free_port
from harness.tls import Authority

EVERY_PERMISSION = [
    {"allow": ["all"], "cluster": True} | dict.fromkeys(["topics", "groups", "subjects", "transactional_ids"], "*")
]


@dataclass(frozen=True)
class SaslSsl:
    """The listener's certificate is for 127.0.0.1 and localhost, and `authority.certificate` vouches for it."""

    authority: Authority = field(default_factory=Authority)
    port: int = field(default_factory=free_port)
    user: str = "root"
    password: str = "root-password-of-the-tests"

    @property
    def broker(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    def librdkafka(self, mechanism: str = "SCRAM-SHA-256", login: tuple[str, str] | None = None) -> dict[str, Any]:
        """The options of confluent-kafka and kcat. `login` is another user's name and password."""
        user, password = login or (self.user, self.password)
        return {
            "bootstrap.servers": self.broker,
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.authority.certificate),
            "sasl.mechanism": mechanism,
            "sasl.username": user,
            "sasl.password": password,
        }
