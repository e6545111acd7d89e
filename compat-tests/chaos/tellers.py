"""One connection of a bank to its database: what a change is in SQL, and in MongoDB."""

from abc import abstractmethod
from collections.abc import Iterable

from harness import Database, MongoDatabase, PostgresDatabase
from harness.random_tables import RandomTables
from harness.resource import Resource
from harness.session import Row

Change = tuple[str, str, Row]
"""A table, an operation and a row."""


class Teller(Resource):
    @abstractmethod
    def create(self, table: str, rows: Iterable[Row]) -> None: ...

    @abstractmethod
    def write(self, changes: list[Change], begins: bool = True) -> None:
        """In a transaction, which stays open."""

    @abstractmethod
    def write_and_undo(self, change: Change) -> None:
        """Inside a transaction, which goes on."""

    @abstractmethod
    def end(self, commits: bool) -> None: ...

    @abstractmethod
    def alter(self, table: str, column: str, adds: bool) -> bool:
        """Returns whether rows have that column from now on."""

    @abstractmethod
    def tick(self) -> None: ...

    @abstractmethod
    def rows(self, table: str) -> list[Row]: ...

    @abstractmethod
    def create_random(self, tables: RandomTables) -> None: ...

    @abstractmethod
    def change_random(self, tables: RandomTables) -> None: ...


class SqlTeller(Teller):
    def __init__(self, session: Database | PostgresDatabase) -> None:
        self._session = session

    def create(self, table: str, rows: Iterable[Row]) -> None:
        self._session.execute(f"CREATE TABLE {table} (id INT PRIMARY KEY, amount INT NOT NULL, stamp INT NOT NULL)")
        if isinstance(self._session, PostgresDatabase):
            self._session.execute(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
        self._session.insert(table, [list(row.values()) for row in rows])

    def write(self, changes: list[Change], begins: bool = True) -> None:
        self._session.execute("; ".join([*(["BEGIN"] if begins else []), *map(_sql, changes)]))

    def write_and_undo(self, change: Change) -> None:
        self._session.execute(f"SAVEPOINT s; {_sql(change)}; ROLLBACK TO SAVEPOINT s")

    def end(self, commits: bool) -> None:
        self._session.execute("COMMIT" if commits else "ROLLBACK")

    def alter(self, table: str, column: str, adds: bool) -> bool:
        self._session.execute(
            f"ALTER TABLE {table} " + (f"ADD COLUMN {column} INT" if adds else f"DROP COLUMN {column}")
        )
        return adds

    def tick(self) -> None:
        self._session.execute("UPDATE ticks SET stamp = stamp + 1")

    def rows(self, table: str) -> list[Row]:
        return self._session.query(f"SELECT * FROM {table}")

    def create_random(self, tables: RandomTables) -> None:
        tables.create(self._session)

    def change_random(self, tables: RandomTables) -> None:
        tables.step(self._session)

    def close(self) -> None:
        self._session.close()


def _sql(change: Change) -> str:
    table, op, row = change
    if op == "c":
        return f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join(map(str, row.values()))})"
    settings = ", ".join(f"{column} = {value}" for column, value in row.items() if column != "id")
    return (f"UPDATE {table} SET {settings}" if op == "u" else f"DELETE FROM {table}") + f" WHERE id = {row['id']}"


class MongoTeller(Teller):
    """A document is a row with its id once more as `_id`. It has no savepoints, and no cascades for random tables."""

    def __init__(self, database: MongoDatabase) -> None:
        self._database, self._session = database, database.server.client.start_session()

    def create(self, table: str, rows: Iterable[Row]) -> None:
        self._database[table].insert_many({"_id": row["id"], **row} for row in rows)

    def write(self, changes: list[Change], begins: bool = True) -> None:
        if begins:
            self._session.start_transaction()
        for table, op, row in changes:
            collection, key = self._database[table], {"_id": row["id"]}
            if op == "d":
                collection.delete_one(key, session=self._session)
            else:
                collection.update_one(key, [{"$set": row}], upsert=True, session=self._session)

    def write_and_undo(self, change: Change) -> None:
        with MongoTeller(self._database) as other:
            other.write([change])
            other.end(commits=False)

    def end(self, commits: bool) -> None:
        self._session.commit_transaction() if commits else self._session.abort_transaction()

    def alter(self, table: str, column: str, adds: bool) -> bool:
        """Turns the collection's images on or off, so that documents come from the server or from the row store."""
        options = self._database[table].options().get("changeStreamPreAndPostImages", {})
        self._database.handle.command(
            "collMod", table, changeStreamPreAndPostImages={"enabled": not options.get("enabled")}
        )
        return False

    def tick(self) -> None:
        self._database["ticks"].update_many({}, {"$inc": {"stamp": 1}})

    def rows(self, table: str) -> list[Row]:
        return list(self._database[table].find({}, {"_id": False}))

    def create_random(self, tables: RandomTables) -> None:
        tables.tables.clear()

    def change_random(self, tables: RandomTables) -> None:
        assert not tables.tables

    def close(self) -> None:
        self._session.end_session()
