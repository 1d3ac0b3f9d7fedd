"""The database owns order and recovery: inbox, transcript, runs and outbox, over SQLite or PostgreSQL."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from pathlib import Path

from madang.config.home import Home
from madang.config.snapshot import Config
from madang.core.clock import Clock, SystemClock
from madang.core.errors import StorageError
from madang.extras import how_to_install
from madang.store.channel_log import ChannelLog
from madang.store.claims import Claims
from madang.store.database import Database
from madang.store.file_guard import FileGuard
from madang.store.inbox import Inbox
from madang.store.incidents import Incidents
from madang.store.migrate import migrate
from madang.store.outbox import Outbox
from madang.store.records import Records
from madang.store.runs import Runs
from madang.store.sessions import Sessions
from madang.store.sqlite import Sqlite
from madang.store.state_files import MARKER, LostDatabaseError, write_marker


class Store:
    """All the tables of one database."""

    def __init__(self, db: Database, clock: Clock) -> None:
        self.db = db
        self.inbox = Inbox(db, clock)
        self.claims = Claims(db, clock)
        self.sessions = Sessions(db, clock)
        self.runs = Runs(db)
        self.outbox = Outbox(db, clock)
        self.records = Records(db, clock)
        self.channel_log = ChannelLog(db, clock)
        self.incidents = Incidents(db)


def repair_failure(store: Store) -> str | None:
    """Why this process could not make a repair that the database needs."""
    return store.db.guard.failure if isinstance(store.db, Sqlite) and store.db.guard else None


@asynccontextmanager
async def open_store(config: Config, clock: Clock | None = None) -> AsyncIterator[Store]:
    if reason := config.unavailable("storage.url"):
        raise StorageError(reason)
    async with open_database(config.storage.url) if config.storage.url else _open_in(config.home) as db:
        yield Store(db, clock or SystemClock())


@asynccontextmanager
async def open_database(place: Path | str) -> AsyncIterator[Database]:
    """A SQLite file or a PostgreSQL URL, brought up to this release."""
    db = Sqlite(place) if isinstance(place, Path) else _postgres(place)
    try:
        await migrate(db)
        yield db
    finally:
        await db.close()


@asynccontextmanager
async def _open_in(home: Home) -> AsyncIterator[Database]:
    used = (home.path / MARKER).exists()
    db = Sqlite(home.database, FileGuard(home))
    try:
        if used and not await db.row("SELECT 1 FROM sqlite_master LIMIT 1"):
            raise LostDatabaseError(home, "empty")
        await migrate(db)
        if not used and not (home.path / MARKER).exists():
            await asyncio.to_thread(write_marker, home)
        yield db
    finally:
        await db.close()


def _postgres(url: str) -> Database:
    if not url.startswith(("postgresql://", "postgres://")):
        raise StorageError("storage.url must start with postgresql://. Remove it to use SQLite.")
    if not (find_spec("psycopg") and find_spec("procrastinate")):
        raise StorageError(f"PostgreSQL needs the cluster extra. {how_to_install('cluster')}")
    from madang.store.postgres import Postgres

    return Postgres(url)
