"""What the tests of PostgreSQL's publications, its event trigger and its DDL share."""

import re

from harness import Gateway, PostgresDatabase, Record, by_key, fold, logweir, wait_until


def trigger_sql(url: str) -> str:
    """What `check` prints for an admin."""
    found = re.search(r"^BEGIN;$.*^COMMIT;$", logweir("check", url).stdout, re.MULTILINE | re.DOTALL)
    assert found, "check printed no SQL"
    return found[0]


def install_trigger(db: PostgresDatabase, url: str | None = None) -> None:
    db.root.execute(trigger_sql(url or db.url))


def wait_for_warning(gateway: Gateway, text: str, present: bool = True) -> None:
    def warnings() -> str:
        return " ".join(gateway.status()["warnings"])

    wait_until(lambda: (text in warnings()) == present, lambda: f"{text!r} to be {present} in {warnings()!r}")


def wait_for_fold(gateway: Gateway, db: PostgresDatabase, table: str, *key: str) -> list[Record]:
    rows = by_key(db.query(f"SELECT * FROM {table}"), *key)
    return gateway.read_until(db.topic(table), lambda records: fold(records) == rows)


def wait_for_look(gateway: Gateway, db: PostgresDatabase) -> None:
    """Waits until the source has read the log, looked at the tables, and done the backfills that this called for."""
    gateway.catch_up(db.server)
    name = f"look_{db.scalar('SELECT pg_current_xact_id()::text')}"
    db.execute(f"CREATE TABLE {name} AS SELECT 1 AS id")
    gateway.read(db.topic(name), 1)
    gateway.wait_for_state()


def identity_of(db: PostgresDatabase, table: str) -> str:
    return str(db.root.scalar("SELECT relreplident FROM pg_class WHERE oid = %s::regclass", table))


def published(db: PostgresDatabase) -> set[str]:
    """The tables of which some publication has updates."""
    sql = "SELECT tablename FROM pg_publication_tables JOIN pg_publication USING (pubname) WHERE pubupdate"
    return {row["tablename"] for row in db.query(sql)}


def changes(records: list[Record]) -> list[tuple[str | None, object]]:
    """Each record's operation and row, without tombstones."""
    return [(record.op, record.after or record.before) for record in records if not record.is_tombstone]
