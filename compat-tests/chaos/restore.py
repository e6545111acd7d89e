"""A database that is put back from a snapshot of its disk, and the operator who then orders a new snapshot."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

from chaos.bank import TABLES, Bank
from chaos.history import Recorder
from chaos.stage import Stage, ask, start
from harness import Node, wait_until


class Restore:
    """One restore. It undoes changes that the bucket has, so the source must stop whatever else goes on."""

    def __init__(self, stage: Stage, bank: Bank, recorder: Recorder) -> None:
        self._stage, self._bank, self._recorder = stage, bank, recorder
        self._path = f"/v1/sources/{bank.pair.source}"

    def run(self, pause: Callable[[], None], victim: Node | None) -> None:
        """`victim` is down during the restore, and is killed again once the source has stopped."""
        bank, pair = self._bank, self._bank.pair
        with bank.closed():
            disk, books, stamp = pair.copy_disk(), bank.copy_books(), bank.newest_stamp
        with disk:
            wait_until(lambda: bank.newest_stamp > stamp, "a change to undo")
            pause()
            with bank.closed():
                wait_until(self._has_stored_all, lambda: f"the bucket to have all changes: {self._status()}")
                if victim:
                    victim.kill()
                restored_at = time.time()
                pair.restore(disk)
                bank.restore_books(books)
        pause()
        if victim:
            start(victim)
        has_stopped = self._stops()
        if victim and has_stopped:
            victim.kill()
            start(victim)
            has_stopped = self._stops()
        ordered_at = time.time()
        wait_until(lambda: self._is_ordered(since=ordered_at), "a new snapshot to be ordered")
        wait_until(self._is_streaming, lambda: f"the new snapshot to end: {self._status()}")
        times = {"restored_at": restored_at, "ordered_at": ordered_at}
        self._recorder.note("restores", source=pair.source, has_stopped=has_stopped, **times)

    def _status(self) -> dict[str, Any]:
        leader = self._stage.leader_of(self._bank.pair.source)
        return ask(leader, self._path) if leader else {}

    def _order(self, command: str, body: object) -> bool:
        leader = self._stage.leader_of(self._bank.pair.source)
        return bool(leader and ask(leader, f"{self._path}/{command}", "POST", body))

    def _is_ordered(self, since: float) -> bool:
        """An order that got no answer may have been stored, and must not be given twice."""
        status = self._status()
        orders = [each for each in status.get("interventions", []) if "new snapshot" in each["what"]]
        if any(datetime.fromisoformat(each["at"]).timestamp() >= since for each in orders):
            return True
        return status.get("state") in ("failed", "streaming") and self._order("resnapshot", {})

    def _has_stored_all(self) -> bool:
        """An order is answered after a commit, which has all that the same leader had read before."""
        before = self._status()
        if not before.get("checkpoint") or not self._bank.pair.is_read(before["checkpoint"]):
            return False
        if not self._order("snapshot", {"table": TABLES[0], "where": self._bank.pair.no_rows}):
            return False
        epochs = [(status.get("journal") or {}).get("epoch") for status in (before, self._status())]
        return epochs[0] is not None and epochs[0] == epochs[1]

    def _stops(self) -> bool:
        def names_the_remedy() -> bool:
            status = self._status()
            return status.get("state") == "failed" and "resnapshot" in status["error"]["remedy"]

        with suppress(TimeoutError):
            return wait_until(names_the_remedy, "the source to stop")
        return False

    def _is_streaming(self) -> bool:
        status = self._status()
        return status.get("state") == "streaming" and not status["snapshot"]
