"""The faults. Each does its harm, lasts a while, and heals. Several run at once, on different targets."""

import copy
import random
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from chaos.bank import TABLES, Bank
from chaos.history import Recorder
from chaos.network import Link, State
from chaos.restore import Restore
from chaos.stage import Stage, ask, start
from harness import Node
from harness.store_proxy import Fault

_LINK_FAULTS: Sequence[State] = ("cut", "stalled")
_STORE_FAULTS: Sequence[Fault] = ("down", "frozen", "throttling", "refusing-puts", "losing-replies")
# On both sides of the lease.
_SECONDS = (0.3, 1, 2, 4, 6, 7, 9)


class _Skipped(Exception):
    """The target is under another fault or not ready, or the cluster refused the order. It does not count."""


class Targets:
    """What is under a fault. `veteran` is never killed, so that a leak has the whole run to show."""

    def __init__(self, veteran: Node) -> None:
        self.veteran = veteran
        self.restored: set[Bank] = set()
        self._taken: set[str] = set()
        self._lock = threading.Lock()

    @contextmanager
    def taken(self, name: str) -> Iterator[None]:
        with self._lock:
            if name in self._taken:
                raise _Skipped
            self._taken.add(name)
        try:
            yield
        finally:
            self._taken.remove(name)


class Nemesis:
    """One fault after another."""

    def __init__(self, stage: Stage, banks: Sequence[Bank], targets: Targets, recorder: Recorder, seed: str) -> None:
        self._stage, self._banks, self._targets, self._recorder = stage, banks, targets, recorder
        self._random = random.Random(seed)
        self._deck: list[Callable[[], None]] = []
        self._held, self._names = ExitStack(), list[str]()

    def step(self) -> None:
        self._inflict(self._draw())

    def restore(self, bank: Bank) -> None:
        """Out of turn and with no pauses, while the bank has no other fault."""
        self._inflict(self.restore_database, bank)

    def _inflict(self, fault: Callable[..., None], *arguments: object) -> None:
        began_at, self._names = time.time(), []
        try:
            with self._held:
                fault(*arguments)
        except _Skipped:
            return
        self._recorder.note("faults", kind=fault.__name__, target=", ".join(self._names), began_at=began_at)

    def kill_node(self) -> None:
        node = self._node(is_mortal=True)
        node.kill()
        self._last()
        start(node)

    def restart_node(self) -> None:
        node = self._node(is_mortal=True)
        node.stop()
        start(node)

    def freeze_node(self) -> None:
        node = self._node()
        node.freeze()
        self._last()
        node.thaw()

    def cut_from_coordinator(self) -> None:
        self._cut(self._stage.links[self._node()].coordinator)

    def cut_from_store(self) -> None:
        self._cut(self._stage.links[self._node()].store)

    def cut_from_peers(self) -> None:
        self._cut(self._stage.links[self._node()].peers)

    def isolate_node(self) -> None:
        """It still reaches the databases, and clients reach it."""
        self._cut(*self._stage.links[self._node()])

    def cut_database(self) -> None:
        self._cut(*self._bank().pair.links)

    def promote_replica(self) -> None:
        self._promote(self._bank(), lambda: None)

    def kill_leader_and_promote(self) -> None:
        """What makes offsets jump."""
        bank = self._bank()
        leader = self._stage.leader_of(bank.pair.source)
        if leader is None or leader is self._targets.veteran:
            raise _Skipped
        self._take(f"node {leader.node_id}")
        self._promote(bank, leader.kill)
        start(leader)

    def restore_database(self, bank: Bank | None = None) -> None:
        """From a snapshot of its disk, with the source's leader up or down."""
        pause = (lambda: None) if bank else self._last
        bank = self._bank(bank)
        leader, victim = self._stage.leader_of(bank.pair.source), None
        if leader is not None and leader is not self._targets.veteran and self._random.random() < 0.5:
            with suppress(_Skipped):
                self._take(f"node {leader.node_id}")
                victim = leader
        Restore(self._stage, bank, self._recorder).run(pause, victim)
        self._targets.restored.add(bank)

    def fail_store(self) -> None:
        self._take("store")
        proxy = self._stage.store_proxy
        proxy.fault = self._random.choice(_STORE_FAULTS)
        self._names.append(proxy.fault)
        self._route_store(proxy.port)
        self._last()
        proxy.fault = "none"
        self._route_store(self._stage.store.port)

    def freeze_coordinator(self) -> None:
        self._take("coordinator")
        self._stage.etcd.process.signal(signal.SIGSTOP)
        self._last()
        self._stage.etcd.process.signal(signal.SIGCONT)

    def kill_coordinator(self) -> None:
        self._take("coordinator")
        self._stage.etcd.kill()
        self._last()
        self._stage.etcd.start()

    def apply_configuration(self) -> None:
        """Settings that change which offset a change gets, and a view that comes and goes."""
        sources, choose = copy.deepcopy(self._stage.sources), self._random.choice
        for keys in sources.values():
            keys |= {"tombstones": choose([True, False]), "transaction_topic": choose([True, False])}
            keys |= choose([{}, {"heartbeat": "2s"}]) | choose([{}, {"retention": {"max_age": "30d"}}])
        view = {"from": choose(self._banks).pair.topic("accounts"), "where": f"amount > {choose([900, 1100])}"}
        views = self._stage.views | choose([{}, {"rich": view}])
        self._order("/v1/config?yes=true", {"sources": sources, "views": views})

    def backfill(self) -> None:
        source, table = self._random.choice(self._banks).pair.source, self._random.choice(TABLES)
        self._names.append(source)
        self._order(f"/v1/sources/{source}/snapshot", {"table": table})

    def _draw(self) -> Callable[[], None]:
        """From a shuffled deck, so that a short run has most kinds."""
        if not self._deck:
            self._deck = [self.restart_node, self.isolate_node, self.cut_database, self.promote_replica]
            self._deck += [self.cut_from_coordinator, self.cut_from_store, self.cut_from_peers]
            self._deck += [self.freeze_coordinator, self.kill_coordinator, self.kill_leader_and_promote]
            self._deck += 2 * [self.freeze_node, self.fail_store, self.apply_configuration, self.backfill]
            self._deck += 3 * [self.kill_node] + [self.restore_database]
            self._random.shuffle(self._deck)
        return self._deck.pop()

    def _take(self, name: str) -> None:
        self._held.enter_context(self._targets.taken(name))
        self._names.append(name)

    def _node(self, is_mortal: bool = False) -> Node:
        spared = self._targets.veteran if is_mortal else None
        node = self._random.choice([node for node in self._stage.nodes if node is not spared])
        self._take(f"node {node.node_id}")
        node.process.expect_running()
        return node

    def _bank(self, chosen: Bank | None = None) -> Bank:
        bank = chosen or self._random.choice(self._banks)
        self._take(bank.pair.source)
        return bank

    def _last(self) -> None:
        time.sleep(self._random.choice(_SECONDS))

    def _cut(self, *links: Link) -> None:
        state = self._random.choice(_LINK_FAULTS)
        self._names.append(state)
        for link in links:
            link.set(state)
        self._last()
        for link in links:
            link.set("open")

    def _promote(self, bank: Bank, meanwhile: Callable[[], None]) -> None:
        if not bank.pair.can_promote():
            raise _Skipped
        with bank.closed():
            meanwhile()
            bank.pair.promote()
        bank.pair.rejoin()

    def _route_store(self, port: int) -> None:
        for links in self._stage.links.values():
            links.store.set(target_port=port)

    def _order(self, path: str, body: object) -> None:
        if not ask(self._random.choice(self._stage.nodes), path, "POST", body):
            raise _Skipped
