"""Wakes a suspended session when it is due. The time is stored with the run, so a lost timer is set again."""

import asyncio
from collections.abc import Awaitable, Callable

from madang.core.clock import Clock
from madang.core.identity import SessionKey
from madang.system.tasks import Background


class Timers:
    """One pending wake-up for each suspended session."""

    def __init__(self, clock: Clock, wake: Callable[[SessionKey], Awaitable[None]]) -> None:
        self._clock, self._wake = clock, wake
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
