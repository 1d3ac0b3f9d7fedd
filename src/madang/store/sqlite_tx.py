"""`Tx` over a SQLite connection."""

import sqlite3

from madang.core.codec import storable
from madang.store.database import Param, Row, Tx


class SqliteTx(Tx):
    """Runs statements in whatever transaction the connection has open."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def _execute(self, sql: str, params: tuple[Param, ...]) -> sqlite3.Cursor:
        try:
            return self.connection.execute(sql, params)
        except UnicodeEncodeError:  # raised while binding, before anything has run
            return self.connection.execute(sql, [storable(p) if isinstance(p, str) else p for p in params])

    def rows(self, sql: str, *params: Param) -> list[Row]:
        cursor = self._execute(sql, params)
        names = [column[0] for column in cursor.description or ()]
        return [dict(zip(names, values, strict=True)) for values in cursor.fetchall()]

    def run(self, sql: str, *params: Param) -> int:
        return self._execute(sql, params).rowcount

    def lock(self, name: str) -> None:
        """Every transaction already holds the database's one write lock."""

    def snapshot(self) -> None:
        """With that lock held, nothing changes between reads."""
