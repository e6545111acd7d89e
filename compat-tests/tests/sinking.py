"""What the tests of sinks share."""

from collections.abc import Mapping
from typing import Any

from harness import Database, Gateway, config_for, wait_until
from harness.gateway import Config


def with_sink(
    db: Database, url: str, topics: list[str], source: Mapping[str, Any] | None = None, **keys: Any
) -> Config:
    return config_for(db, **(source or {})) | {"sinks": {"out": {"from": topics, "url": url, **keys}}}


def await_state(gateway: Gateway, state: str) -> dict[str, Any]:
    def sink() -> dict[str, Any]:
        return dict(gateway.http("/v1/sinks").json()["sinks"][0])

    return wait_until(lambda: found if (found := sink())["state"] == state else None, lambda: f"{state}, not {sink()}")
