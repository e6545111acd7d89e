"""A connection to MySQL or MariaDB as root."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pymysql
from pymysql.constants import CLIENT

from harness.resource import Resource

Row = dict[str, Any]


def quote(identifier: str) -> str:
    return "`" + identifier.replace("`", "``") + "`"


class Session(Resource):
    """One connection with autocommit, for one thread. It opens on first use, and again after `close`."""

    def __init__(self, socket: Path, database: str | None = None) -> None:
        self._socket = socket
        self._database = database
        self._connection: pymysql.Connection[Any] | None = None

    @property
    def connection(self) -> "pymysql.Connection[Any]":
        if self._connection is None:
            self._connection = pymysql.connect(
                unix_socket=str(self._socket),
                user="root",
                database=self._database,
                charset="utf8mb4",
                autocommit=True,
                client_flag=CLIENT.MULTI_STATEMENTS,
                max_allowed_packet=1 << 30,
                ssl_disabled=True,
            )
        return self._connection

    def execute(self, sql: str | bytes, *values: object) -> None:
        """Runs one statement, or several separated by `;`. `values` fill `%s`; without them `%` is plain text."""
        with self.connection.cursor() as cursor:
            cursor.execute(sql, values or None)
            while cursor.nextset():
                pass

    def insert(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        """Inserts whole rows, with as few statements as fit."""
        if batch := list(rows):
            with self.connection.cursor() as cursor:
                marks = ", ".join(["%s"] * len(batch[0]))
                cursor.executemany(f"INSERT INTO {quote(table).replace('%', '%%')} VALUES ({marks})", batch)

    def query(self, sql: str, *values: object) -> list[Row]:
        with self.connection.cursor(pymysql.cursors.DictCursor) as cursor:
            cursor.execute(sql, values or None)
            return list(cursor.fetchall())

    def scalar(self, sql: str, *values: object) -> Any:
        """The first column of the only row."""
        (row,) = self.query(sql, *values)
        return next(iter(row.values()))

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None and connection.open:
            connection.close()
