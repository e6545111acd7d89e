"""Waiting for an event, never for a length of time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Generous, because a loaded machine must not fail a test: a wait that succeeds costs no more for it.
DEADLINE_SECONDS = 90.0
_LONGEST_PAUSE_SECONDS = 0.1


def wait_until(probe: Callable[[], T | None], what: str | Callable[[], str], timeout: float = DEADLINE_SECONDS) -> T:
    """Calls `probe` until its result is true, and returns that. `what` completes "gave up waiting for ..."."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up after {timeout:g} s waiting for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)
    return result
