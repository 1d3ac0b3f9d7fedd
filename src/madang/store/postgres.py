"""PostgreSQL on a few threads, each with its own connection. A short outage only delays a transaction."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from madang.core.codec import storable
from madang.core.errors import StorageError
from madang.store.database import Database, Param, Row, T, Tx

CONNECTIONS = 4
PATIENCE_SECONDS = 15
_MAX_WAITING = 4096
# The server ends the transaction of a process that is frozen or cut off, and so frees its locks.
_SETTINGS = "-c idle_in_transaction_session_timeout=6s -c tcp_user_timeout=6s -c statement_timeout=60s"
_DEFAULTS = {
    "application_name": "madang",
    "connect_timeout": 5,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
}


def conninfo(url: str) -> str:
    """`storage.url` with the timeouts that every connection needs. The URL's own values win."""
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error:  # its message would quote the password
        raise StorageError("storage.url cannot be read. Write it as postgresql://USER:PASSWORD@HOST/NAME.") from None
    options = f"{_SETTINGS} {given.get('options', '')}".strip()
    return make_conninfo(**{**_DEFAULTS, **given, "options": options, "client_encoding": "UTF8"})  # type: ignore[arg-type]


class _Transaction(Tx):
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        # Bound here and not by the server, values are typed as loosely as SQLite types them.
        self._cursor = psycopg.ClientCursor(connection)

    def _execute(self, sql: str, params: tuple[Param, ...]) -> psycopg.ClientCursor[Any]:
        if not params:
            return self._cursor.execute(sql)
        values = [storable(p).replace("\0", "\ufffd") if isinstance(p, str) else _number(p) for p in params]
        return self._cursor.execute(sql.replace("%", "%%").replace("?", "%s"), values)

    def rows(self, sql: str, *params: Param) -> list[Row]:
        cursor = self._execute(sql, params)
        names = [column.name for column in cursor.description or ()]
        return [dict(zip(names, map(_number, values), strict=True)) for values in (cursor.fetchall() if names else ())]

    def run(self, sql: str, *params: Param) -> int:
        return self._execute(sql, params).rowcount

    def lock(self, name: str) -> None:
        self.run("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", name)

    def snapshot(self) -> None:
        self.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")


def _number(value: Any) -> Any:
    """Flags and sums, as SQLite has them."""
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return int(value) if isinstance(value, bool) else value


class Postgres(Database):
    """A `Database` on PostgreSQL."""

    dialect = "postgresql"

    def __init__(self, url: str) -> None:
        self.conninfo = conninfo(url)
        self._threads = ThreadPoolExecutor(CONNECTIONS, "madang-postgres")
        self._connections: dict[int, psycopg.Connection[Any]] = {}
        self._room = asyncio.Semaphore(_MAX_WAITING)
        self._closed = threading.Event()
        self._reached = False  # until it has answered once, a wrong address is likelier than an outage

    async def transact(self, work: Callable[[Tx], T], *, flush: bool = True) -> T:
        async with self._room:
            if self._closed.is_set():
                raise StorageError("The database is closed, because Madang is stopping.")
            deadline = time.monotonic() + PATIENCE_SECONDS
            done = asyncio.wrap_future(self._threads.submit(self._persist, work, deadline))
            done.add_done_callback(lambda done: done.cancelled() or done.exception())
            return await asyncio.shield(done)  # as on SQLite, a cancelled caller's work is still done

    async def post(self, work: Callable[[Tx], None], failed: Callable[[BaseException], None]) -> None:
        try:
            await self.transact(work)
        except Exception as error:  # noqa: BLE001 - as on SQLite, where nobody is waiting to be raised to
            failed(error)

    async def close(self) -> None:
        self._closed.set()
        await asyncio.to_thread(self._threads.shutdown)
        for connection in self._connections.values():
            connection.close()

    def _persist(self, work: Callable[[Tx], T], deadline: float) -> T:
        thread = threading.get_ident()
        while True:
            connection = self._connections.get(thread)
            committing = False
            try:
                if connection is None or connection.closed:
                    connection = self._connections[thread] = psycopg.connect(self.conninfo)
                    self._reached = True
                with connection.transaction():
                    value = work(_Transaction(connection))
                    committing = True
                return value
            except psycopg.Error as error:
                passing = connection is None or connection.closed or isinstance(error, psycopg.errors.DeadlockDetected)
                # A commit that was cut off may have gone through, so it is never tried again.
                hopeless = committing or not (passing and self._reached) or time.monotonic() > deadline
                if hopeless or self._closed.wait(0.2):
                    raise self._worded(error) from error

    def _worded(self, error: psycopg.Error) -> StorageError:
        where = conninfo_to_dict(self.conninfo)
        cause = str(error).strip().partition("\n")[0]
        return StorageError(
            f"The PostgreSQL database {where.get('dbname', '')} at {where.get('host', 'localhost')} cannot be used: "
            f"{cause}. Check storage.url, and that the server is up."
        )
