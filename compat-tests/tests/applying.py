"""Changing a running gateway's configuration, as an operator does."""

import copy
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from harness import Gateway, wait_until
from harness.gateway import Config, Result


def changed(gateway: Gateway, **source: Any) -> Config:
    """The gateway's configuration, with other keys for its source `shop`."""
    config = copy.deepcopy(gateway.config)
    config["sources"]["shop"] |= source
    return config


def text_of(config: Config) -> str:
    return yaml.safe_dump(json.loads(json.dumps(config, default=str)), sort_keys=False)


def apply(gateway: Gateway, config: Config | str, *flags: object, check: bool = True, name: str = "next") -> Result:
    """`logweir apply` of a file that is not the gateway's own."""
    path = gateway.folder / f"{name}.yaml"
    path.write_text(config if isinstance(config, str) else text_of(config), encoding="utf-8")
    return gateway.cli("apply", path, *flags, check=check)


def standing(gateway: Gateway) -> dict[str, Any]:
    return dict(gateway.http("/v1/config").json())


def wait_for_standing(gateway: Gateway, reached: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
    wait_until(lambda: reached(standing(gateway)), lambda: f"another configuration than {standing(gateway)}")
    return standing(gateway)


def own_file(gateway: Gateway) -> Path:
    return gateway.folder / "logweir.yaml"
