"""SQLite on one thread. Transactions that arrive together share a commit, and so share its flush to disk."""

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from madang.core.codec import storable
from madang.core.errors import StorageError
from madang.store.database import Param, Row, Tx

T = TypeVar("T")
_BUSY_SECONDS = 30
_MAX_BATCH = 64
_MAX_WAITING = 4096


@dataclass(slots=True)
class _Job:
    work: Callable[[Tx], Any]
    flush: bool
    future: asyncio.Future[Any]
    value: Any = None
    error: BaseException | None = None


class _Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def _execute(self, sql: str, params: tuple[Param, ...]) -> sqlite3.Cursor:
        try:
            return self._connection.execute(sql, params)
        except UnicodeEncodeError:  # raised while binding, before anything has run
            return self._connection.execute(sql, [storable(p) if isinstance(p, str) else p for p in params])

    def rows(self, sql: str, *params: Param) -> list[Row]:
        cursor = self._execute(sql, params)
        if not (found := cursor.fetchall()):
            return []
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, values, strict=True)) for values in found]

    def row(self, sql: str, *params: Param) -> Row | None:
        return next(iter(self.rows(sql, *params)), None)

    def run(self, sql: str, *params: Param) -> int:
        return self._execute(sql, params).rowcount

    def lock(self, name: str) -> None:
        """Every transaction already holds the database's one write lock."""

    def snapshot(self) -> None:
        """With that lock held, nothing changes between reads."""


class Sqlite:
    dialect = "sqlite"

    def __init__(self, path: Path) -> None:
        self._path = path
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._room = asyncio.Semaphore(_MAX_WAITING)
        self._connection: sqlite3.Connection | None = None
        self._flushing = True
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="madang-sqlite", daemon=True)
        self._thread.start()

    async def transact(self, work: Callable[[Tx], T], *, flush: bool = True) -> T:
        async with self._room:
            return cast(T, await self._queued(work, flush))

    async def post(self, work: Callable[[Tx], None], failed: Callable[[BaseException], None]) -> None:
        """Not waiting lets it share the commit that its caller makes next."""

        def check(done: asyncio.Future[None]) -> None:
            if error := done.exception():
                failed(error)

        async with self._room:
            self._queued(work, flush=False).add_done_callback(check)

    def _queued(self, work: Callable[[Tx], Any], flush: bool) -> asyncio.Future[Any]:
        job = _Job(work, flush, self._loop.create_future())
        if self._closed:
            job.future.set_exception(StorageError("The database is closed, because Madang is stopping."))
        else:
            self._jobs.put(job)
        return job.future

    async def close(self) -> None:
        self._closed = True
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join)

    def _serve(self) -> None:
        running = True
        while running:
            taken = [self._jobs.get()]
            while len(taken) < _MAX_BATCH and not self._jobs.empty():
                taken.append(self._jobs.get())
            running = taken[-1] is not None
            if batch := [job for job in taken if job]:
                self._commit(batch)
                with suppress(RuntimeError):  # the loop is gone, and with it whoever was waiting
                    self._loop.call_soon_threadsafe(_report, batch)
            del taken, batch
        if self._connection:
            self._connection.close()

    def _commit(self, batch: list[_Job]) -> None:
        try:
            connection = self._connection = self._connection or self._connect()
            if (flush := any(job.flush for job in batch)) != self._flushing:
                # The log is one file, so flushing a commit flushes all those before it.
                connection.execute(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
                self._flushing = flush
            connection.execute("BEGIN IMMEDIATE")
            for job in batch:
                self._apply(connection, job)
            connection.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            if self._connection:
                with suppress(sqlite3.Error):
                    self._connection.rollback()
            for job in batch:
                job.error = self._worded(error)

    def _apply(self, connection: sqlite3.Connection, job: _Job) -> None:
        connection.execute("SAVEPOINT job")
        try:
            job.value = job.work(_Transaction(connection))
        except Exception as error:
            if not connection.in_transaction:  # a full disk ends the whole batch's transaction
                raise
            job.error = self._worded(error) if isinstance(error, sqlite3.Error) else error
            connection.execute("ROLLBACK TO job")

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._path.exists():
            self._path.touch(mode=0o600)
        connection = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.Error as error:
                # Two processes that create the file at once collide here, and SQLite does not wait by itself.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    connection.close()
                    raise
                time.sleep(0.05)
        connection.execute("PRAGMA synchronous = FULL")
        # A flush is dearer while the log still grows, so it is written over after 1 MB, not 4.
        connection.execute("PRAGMA wal_autocheckpoint = 250")
        connection.execute("PRAGMA temp_store = MEMORY")
        return connection

    def _worded(self, error: Exception) -> StorageError:
        damaged = getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        fix = "Restore a backup, or move the file away." if damaged else "Check the disk's free space and permissions."
        worded = StorageError(f"The database {self._path} cannot be used: {error}. {fix}")
        worded.__cause__ = error
        return worded


def _report(batch: list[_Job]) -> None:
    for job in batch:
        if job.future.cancelled():
            continue
        if job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.value)
