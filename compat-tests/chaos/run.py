"""One run: storms of faults, each followed by a calm in which everything must catch up."""

import itertools
import json
import os
import random
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from chaos.bank import TABLES, Bank
from chaos.faults import Nemesis, Targets
from chaos.history import COLD, PROBE, Recorder
from chaos.ledger import LEDGER_TOPICS, Bookkeeper, LedgerObserver, note_entry
from chaos.observers import Observer, Probe, note_record
from chaos.retention import BRIEF, BriefSender, Surveyor, ViewObserver
from chaos.stage import MAX_AGE_SECONDS, PARTITIONS, Stage, ask, start
from chaos.writers import Committer, Sender
from harness import DEADLINE_SECONDS, Node, Record, fold, wait_until
from harness.resource import Resource

_STORM_SECONDS = 60
_FAULTS_AT_ONCE = 2
_PRODUCED_TOPICS = [f"events-{number}" for number in range(3)]
_GROUPS = [f"tally-{number}" for number in range(3)]
_PROTOCOLS = ("classic", "consumer")
_TRANSACTIONAL_IDS = [f"bookkeeper-{number}" for number in range(3)]
_LEDGER_GROUP = "ledger-group"
_THREADS_MAX = 20


class _Loops(Resource):
    """Threads that each repeat a step. Closing waits for the steps under way, and raises what one has raised."""

    def __init__(self) -> None:
        self._pool, self._stopping = ThreadPoolExecutor(_THREADS_MAX), threading.Event()
        self._loops: list[Future[None]] = []

    def repeat(self, step: Callable[[], None], pause_seconds: float) -> None:
        def loop() -> None:
            while not self._stopping.wait(pause_seconds):
                step()

        self._loops.append(self._pool.submit(loop))

    def wait(self, seconds: float) -> None:
        """Returns early if a step raises."""
        wait(self._loops, seconds, FIRST_EXCEPTION)

    def check(self) -> None:
        for loop in self._loops:
            if loop.done():
                loop.result()

    def close(self) -> None:
        self._stopping.set()
        self._pool.shutdown()
        self.check()


class _Run:
    def __init__(self, stack: ExitStack, seed: int, rate: float, folder: Path) -> None:
        self._recorder = recorder = stack.enter_context(Recorder(folder))
        self._stage = stage = stack.enter_context(Stage(folder))
        self._banks = [Bank(pair, recorder, f"{seed} {pair.source}") for pair in stage.pairs]
        captured = [pair.topic(table) for pair in stage.pairs for table in TABLES]
        self._topics = captured + _PRODUCED_TOPICS
        self._start_cluster()

        bootstrap, places = stage.cluster.bootstrap, _places(self._topics)
        self._observers = [
            stack.enter_context(Observer(protocol or "assigned", bootstrap, places, recorder, protocol))
            for protocol in (None, *_PROTOCOLS)
        ]
        self._viewer = stack.enter_context(ViewObserver(stage, _places(stage.views), recorder))
        self._ledger_observers = [
            stack.enter_context(LedgerObserver("ledger-assigned", bootstrap, recorder)),
            stack.enter_context(LedgerObserver(_LEDGER_GROUP, bootstrap, recorder, "consumer")),
        ]
        self._bookkeepers = [
            Bookkeeper(name, bootstrap, recorder, f"{seed} {name}", folder) for name in _TRANSACTIONAL_IDS
        ]
        self._rereadings = itertools.count()
        self.surveyor = Surveyor(stage, recorder)
        self._sender = Sender(bootstrap, _places(_PRODUCED_TOPICS), recorder, folder / "producer.log")
        self._committers = [Committer(group, captured[0], stage.nodes, recorder) for group in _GROUPS]
        self._targets = targets = Targets(veteran=random.Random(seed).choice(stage.nodes))
        self._nemeses = [Nemesis(stage, self._banks, targets, recorder, f"{seed} {n}") for n in range(_FAULTS_AT_ONCE)]

        self._reading, self._writing = stack.enter_context(_Loops()), stack.enter_context(_Loops())
        for observer in (*self._observers, self._viewer, *self._ledger_observers):
            self._reading.repeat(observer.step, 0.1)
        for node in stage.nodes:
            self._reading.repeat(Probe(node, self._observers[0], recorder, f"{seed} {node.node_id}").step, 0.25)
            self._reading.repeat(partial(self.surveyor.step, node), 0.5)
        for step in (*(bank.tick for bank in self._banks), BriefSender(bootstrap).step):
            self._writing.repeat(step, 0.5)
        for step in (*(bank.step for bank in self._banks), self._sender.step):
            self._writing.repeat(step, 1 / rate)
        for bookkeeper in self._bookkeepers:
            self._writing.repeat(bookkeeper.step, 1 / rate)
        for committer in self._committers:
            self._writing.repeat(committer.step, 0.4)

    def storm(self, seconds: float) -> None:
        with _Loops() as faults:
            for nemesis in self._nemeses:
                faults.repeat(nemesis.step, 0.5)
            faults.wait(seconds)

    def restore_the_rest(self) -> None:
        """Even the shortest run restores each database once."""
        banks = [bank for bank in self._banks if bank not in self._targets.restored]
        with ThreadPoolExecutor(_FAULTS_AT_ONCE) as pool:
            for first in range(0, len(banks), _FAULTS_AT_ONCE):
                list(pool.map(Nemesis.restore, self._nemeses, banks[first:]))

    def calm(self) -> bool:
        """Returns whether every client has caught up with what was written after the last fault."""
        stamps = {bank.pair.topic("accounts"): bank.newest_stamp + 1 for bank in self._banks}
        offsets = {place: self._sender.acknowledged.get(place, -1) + 1 for place in _places(_PRODUCED_TOPICS)}
        commits = [(committer, committer.acknowledged) for committer in self._committers]
        numbers = {each.name: each.number + 1 for each in self._bookkeepers}

        def behind() -> list[str]:
            groups = [committer.group for committer, last in commits if committer.acknowledged == last]
            return groups + self._lagging(stamps, offsets) + self._ledger_lag(numbers) or self._unwell()

        has_drained = self._drain(behind)
        for node in self._stage.nodes:
            self._note_usage(node)
        if has_drained:
            # From the start, as the leaders of the moment have it after their takeovers, and partly from Parquet.
            self._read_ledger(self._stage.nodes[0], f"{PROBE}-calm-{next(self._rereadings)}")
        return has_drained

    def finish(self) -> None:
        """Stops writing, and reads everything once more from a node that has nothing but the bucket."""
        self._writing.close()
        self._sender.flush()
        for bookkeeper in self._bookkeepers:
            wait_until(bookkeeper.close_the_books, f"the last commit of {bookkeeper.name}")
        self._drain(partial(self._ledger_lag, {each.name: each.number for each in self._bookkeepers}))
        for bank in self._banks:
            bank.note_tables()
        for pair in self._stage.pairs:
            self._note_audit(pair.source)
            self._note_jumps(pair.source)
        stamps = {bank.pair.topic("accounts"): bank.newest_stamp for bank in self._banks}
        self._drain(lambda: self._lagging(stamps, self._sender.acknowledged))
        ends = {(each.topic, each.partition): each.offset for each in self._read_all(self._stage.nodes[0], "warm")}
        self._drain(lambda: self._lagging({}, ends) + self._viewer_lag())
        self._reading.close()
        for observer in (*self._observers, self._viewer, *self._ledger_observers):
            observer.close()
        for node in self._stage.nodes:
            node.stop()
        cold = self._stage.cluster.add_node()
        self._read_all(cold, COLD)
        for bank in self._banks:
            for table in bank.random_tables.tables:
                self._note_fold(cold, bank.pair.topic(table.name))
        for committer in self._committers:
            wait_until(partial(committer.fetch, cold), f"the offset of {committer.group}")

    def _read_all(self, node: Node, observer: str) -> list[Record]:
        records = [record for topic in self._topics for record in node.read(topic)]
        for record in records:
            note_record(self._recorder, observer, record)
        self._read_ledger(node, observer)
        return records

    def _read_ledger(self, node: Node, observer: str) -> None:
        for topic in LEDGER_TOPICS:
            with node.reader(topic, options={"isolation.level": "read_committed"}) as reader:
                for record in reader.to_end():
                    note_entry(self._recorder, observer, record)

    def _start_cluster(self) -> None:
        for node in self._stage.nodes:
            node.spawn()
        for node in self._stage.nodes:
            start(node)
        for pair in self._stage.pairs:
            self._stage.cluster.leader_of(pair.source)
        admin = AdminClient({"bootstrap.servers": self._stage.cluster.bootstrap, "log_level": 0})
        brief = NewTopic(BRIEF, 1, config={"retention.ms": str(MAX_AGE_SECONDS * 1000)})
        for created in admin.create_topics(
            [brief, *(NewTopic(name, PARTITIONS) for name in _PRODUCED_TOPICS + LEDGER_TOPICS)]
        ).values():
            created.result(DEADLINE_SECONDS)
        # The groups may not reset their offsets, so they need some to start from.
        topics_of = dict.fromkeys(_PROTOCOLS, self._topics) | {ViewObserver.GROUP: list(self._stage.views)}
        topics_of[_LEDGER_GROUP] = LEDGER_TOPICS
        for group, topics in topics_of.items():
            zeros = ConsumerGroupTopicPartitions(group, [TopicPartition(*place, 0) for place in _places(topics)])
            wait_until(partial(_is_committed, admin, zeros), f"the first offsets of {group}")

    def _drain(self, behind: Callable[[], list[str]]) -> bool:
        began, left = time.monotonic(), list[str]()

        def has_drained() -> bool:
            self._reading.check()
            self._writing.check()
            for node in self._stage.nodes:
                node.process.expect_running()
            left[:] = behind()
            return not left

        with suppress(TimeoutError):
            wait_until(has_drained, "lag to drain")
        self._recorder.note("calms", seconds=time.monotonic() - began, behind=left)
        return not left

    def _lagging(self, stamps: dict[str, int], offsets: dict[tuple[str, int], int]) -> list[str]:
        lagging = []
        for each in self._observers:
            lagging += [f"{each.name} in {topic}" for topic, due in stamps.items() if each.stamps.get(topic, 0) < due]
            lagging += [f"{each.name} in {at}" for at, due in offsets.items() if each.offsets.get(at, -1) < due]
        return lagging

    def _ledger_lag(self, numbers: dict[str, int]) -> list[str]:
        return [lag for observer in self._ledger_observers for lag in observer.lagging(numbers)]

    def _viewer_lag(self) -> list[str]:
        group = ask(self._stage.nodes[0], f"/v1/groups/{ViewObserver.GROUP}")
        return [] if group.get("lag") == 0 else [f"{ViewObserver.GROUP}: {group}"]

    def _unwell(self) -> list[str]:
        statuses = {pair.source: ask(self._stage.nodes[0], f"/v1/sources/{pair.source}") for pair in self._stage.pairs}
        return [
            f"{source}: {status}"
            for source, status in statuses.items()
            if status.get("state") != "streaming" or status.get("snapshot")
        ]

    def _note_audit(self, source: str) -> None:
        """An audit lets the repairs that are due go first."""
        result = self._stage.nodes[0].cli("audit", source, "--json", check=False)
        assert result.stdout, result.stderr
        self._recorder.note("audits", source=source, tables=json.loads(result.stdout)["tables"])

    def _note_fold(self, node: Node, topic: str) -> None:
        records = node.read(topic)
        folds = (fold(each for each in records if each.partition == number) for number in range(PARTITIONS))
        self._recorder.note("folds", topic=topic, rows=[row for rows in folds for row in rows.values()])

    def _note_jumps(self, source: str) -> None:
        self._recorder.note("jumps", source=source, count=self._stage.cluster.leader_of(source).status(source)["jumps"])

    def _note_usage(self, node: Node) -> None:
        process = Path(f"/proc/{node.process.pid}")
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        usage = {"memory_bytes": int(status["RssAnon"].split()[0]) << 10, "open_files": len(os.listdir(process / "fd"))}
        self._recorder.note("usage", node=node.node_id, pid=node.process.pid, **usage)


def _places(topics: Iterable[str]) -> list[tuple[str, int]]:
    return [(topic, partition) for topic in topics for partition in range(PARTITIONS)]


def _is_committed(admin: AdminClient, offsets: ConsumerGroupTopicPartitions) -> bool:
    (answer,) = admin.alter_consumer_group_offsets([offsets]).values()
    return answer.exception() is None and not any(each.error for each in answer.result().topic_partitions)


def run(seed: int, minutes: float, rate: float, folder: Path) -> None:
    """Records a history in `folder`. `minutes` counts storms and calms, and `rate` is of each writer, a second."""
    with ExitStack() as stack:
        under_way = _Run(stack, seed, rate, folder)
        has_drained, ends_at = under_way.calm(), time.monotonic() + 60 * minutes
        while has_drained and (seconds_left := ends_at - time.monotonic()) > 0:
            under_way.storm(min(_STORM_SECONDS, seconds_left))
            if has_drained := under_way.calm():
                under_way.surveyor.await_expiry()
        if has_drained:
            under_way.restore_the_rest()
            has_drained = under_way.calm()
        if has_drained:
            under_way.finish()
