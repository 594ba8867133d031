"""The server's storage, reached behind its back. No test knows which database it is."""

import contextlib
import json
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from support.waiting import PATIENCE_SECONDS

Choice = Callable[[dict], bool]


class DatabaseRefused(Exception):
    pass


@dataclass
class Store:
    data: Path
    database_url: str | None = None
    is_tampered_with: bool = False

    @property
    def flags(self) -> list[str]:
        database = ["--database-url", self.database_url] if self.database_url else []
        return ["--data", str(self.data), *database]

    def holds(self, needle: str) -> bool:
        """Whether the text is anywhere in the data folder, outside the first two key files."""
        files = [file for file in self.data.rglob("*") if file.is_file() and file.suffix != ".key"]
        assert files
        return any(needle.encode() in file.read_bytes() for file in files)

    def has_accounts(self) -> bool:
        with self._connect() as database:
            return database.execute("SELECT 1 FROM accounts LIMIT 1").fetchone() is not None

    def alter(self, table: str, fields: dict, where: Choice = bool) -> None:
        """Sets fields of the first stored document that `where` accepts."""
        self._change(table, where, f"UPDATE {table} SET doc = :doc WHERE id = :id", fields)

    def overwrite(self, table: str, fields: dict, where: Choice = bool) -> None:
        """Like `alter`, but by inserting over the row."""
        self._change(table, where, f"REPLACE INTO {table} (id, doc) VALUES (:id, :doc)", fields)

    def remove(self, table: str, where: Choice = bool) -> None:
        self._change(table, where, f"DELETE FROM {table} WHERE id = :id", {})

    def unprotect_history(self) -> None:
        """Drops the triggers that keep entries insert-only, as the database's owner can."""
        with self._connect() as database:
            query = "SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = 'entries'"
            for (trigger,) in database.execute(query).fetchall():
                database.execute(f"DROP TRIGGER {trigger}")

    def _change(self, table: str, where: Choice, statement: str, fields: dict) -> None:
        with self._connect() as database:
            rows = database.execute(f"SELECT id, doc FROM {table} ORDER BY id").fetchall()
            row_id, doc = next(row for row in rows if where(json.loads(row[1])))
            changed = json.dumps(json.loads(doc) | fields)
            try:
                database.execute(statement, {"id": row_id, "doc": changed})
            except sqlite3.IntegrityError as error:
                raise DatabaseRefused(str(error)) from error
        self.is_tampered_with = True

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        address = f"{(self.data / 'atmost.db').as_uri()}?mode=rw"
        database = sqlite3.connect(address, PATIENCE_SECONDS, isolation_level=None, uri=True)
        with contextlib.closing(database):
            yield database
