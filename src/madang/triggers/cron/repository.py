"""Reads and changes jobs. Of two processes that change one job, one loses and looks again."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import compress

from madang.core.clock import Clock
from madang.core.errors import BusyError, NotFoundError
from madang.core.events import Bus
from madang.core.runs import Intake
from madang.store.database import Database, Param
from madang.store.jobs import ALL, Effects, JobStore, JobWrite
from madang.triggers.cron.job import Job

_TRIES = 50


@dataclass(frozen=True, slots=True)
class JobChange:
    """A job's new state, with what commits beside it."""

    job: Job  # with the revision that was read
    effects: Effects = field(default_factory=Effects)
    remove: bool = False


class JobRepository:
    """Loads and saves jobs."""

    def __init__(self, db: Database, clock: Clock, intake: Intake, bus: Bus) -> None:
        self.store = JobStore(db, clock)
        self._intake = intake
        self._bus = bus

    async def get(self, id: str) -> Job | None:
        rows = await self.store.select(id=id)
        return Job.of(rows[0]) if rows else None

    async def select(self, limit: int = ALL, not_by: Param = None, **equal: Param) -> list[Job]:
        rows = await self.store.select(limit, not_by, **equal)
        return await asyncio.to_thread(lambda: [Job.of(row) for row in rows]) if rows else []

    async def commit(self, *changes: JobChange) -> list[bool]:
        writes = [JobWrite(c.job.id, c.job.revision, None if c.remove else c.job.to_row(), c.effects) for c in changes]
        done = await self.store.write(writes)
        self._bus.announce("jobs")
        for change in compress(changes, done):
            for input in change.effects.inputs:
                await self._intake.nudge(input.session)
            for message in change.effects.messages:
                await self._intake.send(*message)  # already stored under this key, so it only wakes the sender
        return done

    async def change(self, id: str, decide: Callable[[Job | None], Awaitable[JobChange | None]]) -> JobChange | None:
        """`decide` may be called more than once."""
        for _ in range(_TRIES):
            change = await decide(await self.get(id))
            if change is None or (await self.commit(change))[0]:
                return change
        raise BusyError(f"The job {id} keeps being changed by something else. Try again.")


async def find(store: JobStore, name: str, visible: Callable[[Job], bool] = lambda _: True) -> Job:
    """By id, key, name or the start of an id."""
    found = [job for row in await store.select(id=name) or await store.named(name) if visible(job := Job.of(row))]
    if len(found) > 1:
        raise NotFoundError(f'Several jobs fit "{name}". Use an id: {", ".join(job.id for job in found[:10])}.')
    if not found:
        raise NotFoundError(f'There is no job "{name}". See `madang cron list --all`.')
    return found[0]
