"""Starts everything, and prints the shop's events until it is interrupted."""

import json
import signal
import sys
import time
from contextlib import ExitStack

from demo.shop import TABLES, Shop
from harness import Database, Gateway, Reader, Record, Server
from harness.gateway import binary
from harness.tools import MissingTool

_TRADE_EVERY_SECONDS = 1.0
_EVENTS_BETWEEN_REMINDERS = 40
_VERBS = {"r": "snapshot", "c": "insert", "u": "update", "d": "delete", None: "tombstone"}


def start_server() -> Server:
    try:
        return Server("mysql")
    except MissingTool as error:
        print(f"{error}\nTrying MariaDB instead.")
        return Server("mariadb")


def how_to_attach(gateway: Gateway, database: Database) -> str:
    return f"""
In another terminal:
  kcat -b {gateway.broker} -t {database.topic("orders")} -C
  kcat -b {gateway.broker} -G billing {database.topic("orders")}
  curl http://{gateway.admin}/v1/sources/{database.name}
  {binary()} status --admin {gateway.admin}
  mysql --socket {database.server.socket} --user root {database.name}
Ctrl-C stops the demo and removes its data.
"""


def describe(record: Record) -> str:
    if record.op == "u":
        changed = (name for name, value in record.after.items() if value != record.before.get(name))
        detail = ", ".join(f"{name}: {record.before.get(name)} -> {record.after[name]}" for name in changed)
    else:
        detail = json.dumps(record.after, ensure_ascii=False) if record.after else ""
    verb = _VERBS.get(record.op, record.op)
    return f"{record.topic:<20} {record.offset:>4}  {verb:<9} {json.dumps(record.key)}  {detail}"


def show_events(shop: Shop, readers: list[Reader], reminder: str) -> None:
    next_trade = time.monotonic()
    until_reminder = _EVENTS_BETWEEN_REMINDERS
    while True:
        if time.monotonic() >= next_trade:
            shop.trade()
            next_trade = time.monotonic() + _TRADE_EVERY_SECONDS
        for reader in readers:
            reader.poll()
            for record in reader.records:
                print(describe(record), flush=True)
            until_reminder -= len(reader.records)
            reader.records.clear()
        if until_reminder <= 0:
            print(reminder)
            until_reminder = _EVENTS_BETWEEN_REMINDERS


def run(stack: ExitStack) -> None:
    print("Starting a throwaway database...", flush=True)
    database = stack.enter_context(start_server()).create_database("shop")
    shop = Shop(database)
    print(f"$ logweir run {database.url}", flush=True)
    gateway = stack.enter_context(Gateway({})).start(database.url)
    gateway.wait_for_state("streaming", database.name)
    first = gateway.read(database.topic("orders"), count=1)[0]
    print(f"\nAn event, as a Kafka client gets it:\n{json.dumps(first.value, ensure_ascii=False)}")
    reminder = how_to_attach(gateway, database)
    print(reminder)
    show_events(shop, [stack.enter_context(gateway.reader(database.topic(table))) for table in TABLES], reminder)


# A shell starts background jobs with SIGINT ignored, so it is set here too.
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.default_int_handler)
try:
    with ExitStack() as resources:
        run(resources)
except KeyboardInterrupt:
    print("\nStopped. The database and the gateway's data are gone.")
except MissingTool as missing:
    sys.exit(f"error: {missing}")
