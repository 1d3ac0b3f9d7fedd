"""Drains sessions as asyncio tasks in this process. An idle session holds nothing."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from madang.core.clock import Clock
from madang.core.errors import StorageError
from madang.core.identity import SessionKey
from madang.system.tasks import Background

log = logging.getLogger(__name__)


class Timers:
    """One pending wake-up for each suspended session."""

    def __init__(self, clock: Clock, wake: Callable[[SessionKey], Awaitable[None]]) -> None:
        self._clock = clock
        self._wake = wake
        self._set: dict[SessionKey, tuple[float, asyncio.Task[None]]] = {}
        self._sleepers = Background()

    def set(self, session: SessionKey, at: float) -> None:
        if (timer := self._set.get(session)) is None or at < timer[0]:
            if timer:
                timer[1].cancel()
            self._set[session] = at, self._sleepers.start(self._wake_later(session, at), f"timer {session}")

    async def _wake_later(self, session: SessionKey, at: float) -> None:
        await self._clock.sleep_until(at)
        del self._set[session]
        await self._wake(session)

    async def close(self) -> None:
        await self._sleepers.close()


class LocalDispatcher:
    """Drains sessions in this process."""

    def __init__(self, slots: Callable[[], int], clock: Clock) -> None:
        self._slots = slots
        self._advance: Callable[[SessionKey], Awaitable[bool]] | None = None
        self._ready: dict[SessionKey, None] = {}  # in the order they were woken
        self._running: set[SessionKey] = set()
        self._timers = Timers(clock, self.wake)
        self._tasks = Background()

    def open(self, advance: Callable[[SessionKey], Awaitable[bool]]) -> None:
        """`advance` takes one run of a session as far as it goes, and says whether there may be another."""
        self._advance = advance
        self._fill()

    async def close(self, grace_seconds: float) -> None:
        """Start nothing more, and give running turns a while. What is cut off resumes at the next start."""
        self._advance = None
        await self._tasks.close(grace_seconds)
        await self._timers.close()

    async def wake(self, session: SessionKey, at: float | None = None) -> None:
        if at is None:
            self._ready[session] = None
            self._fill()
        else:
            self._timers.set(session, at)

    def _fill(self) -> None:
        while self._advance and len(self._running) < self._slots():
            session = next((key for key in self._ready if key not in self._running), None)
            if session is None:
                return
            del self._ready[session]
            self._running.add(session)
            self._tasks.start(self._take_turn(self._advance, session), f"turn {session}")

    async def _take_turn(self, advance: Callable[[SessionKey], Awaitable[bool]], session: SessionKey) -> None:
        # A busy session goes to the back of the line after each run, so that it cannot starve the others.
        try:
            if await advance(session):
                self._ready[session] = None
        except StorageError as error:
            log.error("%s waits for the database: %s", session, error)
        finally:
            self._running.discard(session)
            self._fill()
