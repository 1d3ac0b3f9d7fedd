"""The dispatcher: a Procrastinate job for each session that has work, locked by the session's key."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial

from madang.core.clock import Clock
from madang.core.errors import StorageError
from madang.core.identity import SessionKey
from madang.runtime.dispatcher import Timers
from madang.store.database import Database, Tx
from madang.system.tasks import Background

log = logging.getLogger(__name__)
TASK = "drain"
# One waiting job is enough for a session. Two are harmless, whereas a queueing_lock can strand a job.
_DEFER = (
    f"SELECT procrastinate_defer_jobs_v1(ARRAY[ROW(?, '{TASK}', 0, ?, NULL, '{{}}', NULL)]"
    "::procrastinate_job_to_defer_v1[])"
)


def defer(tx: Tx, sessions: Iterable[SessionKey]) -> None:
    """Each agent has its own queue, which is how a worker chooses its agents."""
    waiting = {row["lock"] for row in tx.rows("SELECT lock FROM procrastinate_jobs WHERE status = 'todo'")}
    for session in sessions:
        if str(session) not in waiting:
            tx.run(_DEFER, session.agent, str(session))


async def install_schema(db: Database) -> None:
    def work(tx: Tx) -> None:
        tx.lock("migrations")
        if not tx.rows("SELECT to_regclass('procrastinate_jobs') AS found")[0]["found"]:
            from procrastinate.schema import SchemaManager

            tx.run(SchemaManager.get_schema())

    await db.transact(work)


class JobDispatcher:
    """Waking never fails: the input is stored already, and the leading gateway sweeps for any that has no job."""

    def __init__(self, db: Database, clock: Clock) -> None:
        self._db = db
        # Not scheduled jobs: one of those would hold up every later job of its session.
        self._timers = Timers(clock, self.wake)
        self._woken: dict[SessionKey, None] = {}
        self._any = asyncio.Event()

    async def wake(self, session: SessionKey, at: float | None = None) -> None:
        if at is None:
            self._woken[session] = None
            self._any.set()
        else:
            self._timers.set(session, at)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with Background() as tasks:
                tasks.start(self._keep_deferring(), "dispatcher")
                yield
        finally:
            await self._timers.close()
            with suppress(StorageError, TimeoutError):
                await asyncio.wait_for(self._flush(), 3)

    async def _keep_deferring(self) -> None:
        while True:
            await self._any.wait()
            try:
                await self._flush()
            except StorageError as error:
                log.error("%s", error)
                await asyncio.sleep(1)

    async def _flush(self) -> None:
        sessions = self._woken
        self._woken = {}
        self._any.clear()
        try:
            if sessions:
                await self._db.transact(partial(defer, sessions=sessions))
        except (StorageError, asyncio.CancelledError):
            self._woken = sessions | self._woken
            self._any.set()
            raise
