"""Transfers between accounts, some rolled back, among changes of the tables' definitions.

One thread makes all of a database's transactions, so the order in which they are recorded is that of their commits.
Each row that is written gets a new `stamp`, so no change occurs twice. The same thread works on random tables.
"""

import copy
import itertools
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from chaos.databases import Pair, PostgresPair
from chaos.history import Recorder
from chaos.tellers import Change, Teller
from harness.random_tables import RandomTables, Table
from harness.session import Row

TABLES = ("accounts", "transfers")
_ACCOUNTS = 120
_TRANSFERS_KEPT = 200
_OPENING_BALANCE = 1000
_TICKERS = 8

Books = tuple[dict[str, dict[int, Row]], list[tuple[str, str]], list[Table]]
"""The rows by table and id, the columns that were added, and the shapes of the random tables."""


class Bank:
    def __init__(self, pair: Pair, recorder: Recorder, seed: str) -> None:
        self.pair = pair
        self.newest_stamp = 0
        """That of the last change of an account that was committed."""
        self._recorder, self._random = recorder, random.Random(seed)
        self._stamps = itertools.count(1)
        self._restored_stamp = -1
        self._lock = threading.Lock()
        self._extra_columns: list[tuple[str, str]] = []
        self._session, self._slow_session = pair.connect(), pair.connect()
        self._slow_changes: list[Change] = []
        self._rows: dict[str, dict[int, Row]] = {
            "accounts": {id_: {"id": id_, "amount": _OPENING_BALANCE, "stamp": 0} for id_ in range(_ACCOUNTS)},
            "transfers": {0: {"id": 0, "amount": 0, "stamp": 0}},
        }
        for table, rows in self._rows.items():
            self._session.create(table, rows.values())
        self._session.create("ticks", ({"id": id_, "amount": 0, "stamp": 0} for id_ in range(_TICKERS)))
        self.random_tables = RandomTables(seed, isinstance(pair, PostgresPair))
        self._session.create_random(self.random_tables)

    def step(self) -> None:
        steps = {self._transfer: 170, self._straddle: 24, self._alter: 2, self._pay_interest: 1}
        with self._lock:
            self._random.choices(list(steps), list(steps.values()))[0]()
            self._session.change_random(self.random_tables)

    def tick(self) -> None:
        """Changes of which only the age is checked, in every partition."""
        with self._lock:
            self._session.tick()

    @contextmanager
    def closed(self) -> Iterator[None]:
        """No transaction is open meanwhile, and the next goes to whichever server is then the primary."""
        with self._lock:
            self._end_slow()
            self._session.close()
            self._slow_session.close()
            yield
            self._session, self._slow_session = self.pair.connect(), self.pair.connect()

    def copy_books(self) -> Books:
        """While it is closed."""
        return copy.deepcopy((self._rows, self._extra_columns, self.random_tables.tables))

    def restore_books(self, books: Books) -> None:
        """While it is closed. Stamps go on rising."""
        self._rows, self._extra_columns, self.random_tables.tables = books
        self._restored_stamp = next(self._stamps)

    def note_tables(self) -> None:
        with self._lock:
            self._end_slow()
            # Whoever has this last change has all the others.
            last = self._credit(0, 0)
            self._session.write([last])
            self._end(self._session, [last], 0)
            for table in TABLES:
                self._recorder.note("tables", topic=self.pair.topic(table), rows=self._session.rows(table))
            for each in self.random_tables.tables:
                rows = self._session.rows(each.name)
                self._recorder.note("random_tables", topic=self.pair.topic(each.name), rows=rows)

    def _transfer(self) -> None:
        payer, payee, bystander = self._random.sample(range(_ACCOUNTS), 3)
        amount = self._random.randint(1, 50)
        changes = [self._credit(payer, -amount), self._credit(payee, amount), self._new_transfer(amount)]
        if len(transfers := self._rows["transfers"]) > _TRANSFERS_KEPT:
            changes += [each for row in self._random.sample(list(transfers.values()), 2) for each in self._delete(row)]
        self._session.write(changes[:1])
        if self._random.random() < 0.1:
            undone = self._credit(bystander, 1_000_000)
            self._session.write_and_undo(undone)
            self._note([undone], is_committed=False)
        self._session.write(changes[1:], begins=False)
        self._end(self._session, changes, 0.15)

    def _pay_interest(self) -> None:
        """A large transaction, which a fault can split."""
        changes = [self._credit(id_, 1 if id_ % 2 else -1) for id_ in range(_ACCOUNTS)]
        self._session.write(changes)
        self._end(self._session, changes, 0.3)

    def _straddle(self) -> None:
        """Goes on with a transaction that stays open while others commit."""
        if len(self._slow_changes) == 3:
            self._end_slow()
            return
        change = self._new_transfer(0)
        self._slow_session.write([change], begins=not self._slow_changes)
        self._slow_changes.append(change)

    def _end_slow(self) -> None:
        changes, self._slow_changes = self._slow_changes, []
        if changes:
            self._end(self._slow_session, changes, 0.4)

    def _alter(self) -> None:
        self._end_slow()
        drops = len(self._extra_columns) > self._random.randrange(4)
        table, column = (
            self._extra_columns.pop(0) if drops else (self._random.choice(TABLES), f"extra_{next(self._stamps)}")
        )
        if self._session.alter(table, column, adds=not drops):
            self._extra_columns.append((table, column))

    def _credit(self, id_: int, amount: int) -> Change:
        balance = self._rows["accounts"][id_]["amount"] + amount
        return "accounts", "u", self._row("accounts", id_, balance, next(self._stamps))

    def _new_transfer(self, amount: int) -> Change:
        stamp = next(self._stamps)
        return "transfers", "c", self._row("transfers", stamp, amount, stamp)

    def _delete(self, row: Row) -> list[Change]:
        """A restore may have undone a delete of this very row, which must not occur twice."""
        if row["stamp"] > self._restored_stamp:
            return [("transfers", "d", row)]
        row = self._row("transfers", row["id"], row["amount"], next(self._stamps))
        return [("transfers", "u", row), ("transfers", "d", row)]

    def _row(self, table: str, id_: int, amount: int, stamp: int) -> Row:
        extras = {column: stamp for owner, column in self._extra_columns if owner == table}
        return {"id": id_, "amount": amount, "stamp": stamp, **extras}

    def _end(self, session: Teller, changes: list[Change], rollback_chance: float) -> None:
        is_committed = self._random.random() >= rollback_chance
        session.end(is_committed)
        self._note(changes, is_committed)
        for table, op, row in changes if is_committed else ():
            if op == "d":
                del self._rows[table][row["id"]]
            else:
                self._rows[table][row["id"]] = row
            if table == "accounts":
                self.newest_stamp = row["stamp"]

    def _note(self, changes: list[Change], is_committed: bool) -> None:
        named = [(self.pair.topic(table), op, row) for table, op, row in changes]
        self._recorder.note("transactions", is_committed=is_committed, changes=named)
