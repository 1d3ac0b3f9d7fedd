"""Costly things, such as a server or a browser, that open on first use and close when nobody needs them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Generic, TypeVar

from madang.core.clock import Clock
from madang.core.errors import MadangError
from madang.system.tasks import Background

log = logging.getLogger(__name__)
K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
# Given a function to call if the thing is found dead, so that the next user gets a new one.
Opener = Callable[[Callable[[], None]], AbstractAsyncContextManager[T]]


class _Held(Generic[T]):
    def __init__(self) -> None:
        self.opened: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.changed = asyncio.Event()
        self.users = 0
        self.retired = False


class IdlePool(Generic[K, T]):
    """Each thing lives in a task of its own, so stopping the turn that opened it harms no other turn."""

    def __init__(self, clock: Clock, limit: int) -> None:
        """Beyond `limit`, the idle things that were used longest ago are closed."""
        self._clock = clock
        self._limit = limit
        self._held: dict[K, _Held[T]] = {}
        self._tasks = Background()

    @property
    def keys(self) -> list[K]:
        return list(self._held)

    @asynccontextmanager
    async def use(self, key: K, opener: Opener[T], idle_seconds: float | None) -> AsyncIterator[T]:
        if not (held := self._held.pop(key, None)):
            idle = [other for other, one in self._held.items() if not one.users]
            for other in idle[: max(len(self._held) + 1 - self._limit, 0)]:
                self.retire(other)
            self._tasks.start(self._hold(key, held := _Held(), opener, idle_seconds), "a tool's connection")
        self._held[key] = held
        held.users += 1
        held.changed.set()
        try:
            yield await asyncio.shield(held.opened)
        finally:
            held.users -= 1
            held.changed.set()

    def retire(self, key: K) -> None:
        """Close it once its present users are done. The next user gets a new one."""
        if held := self._held.get(key):
            self._retire(key, held)

    async def close(self) -> None:
        await self._tasks.close()

    def _retire(self, key: K, held: _Held[T]) -> None:
        if self._held.get(key) is held:
            del self._held[key]
        held.retired = True
        held.changed.set()

    async def _hold(self, key: K, held: _Held[T], opener: Opener[T], idle_seconds: float | None) -> None:
        failure: Exception = MadangError("It was closed before it had started. Try again.")
        try:
            async with opener(lambda: self._retire(key, held)) as thing:
                held.opened.set_result(thing)
                while held.users or not held.retired:
                    if await self._stayed_idle(held, None if held.users else idle_seconds):
                        self._retire(key, held)
        except Exception as error:  # noqa: BLE001 - handed to those who wait
            failure = error
            if held.opened.done():
                log.warning("A tool's connection ended: %s", error)
        finally:
            self._retire(key, held)
            if not held.opened.done():
                held.opened.set_exception(failure)
                held.opened.exception()  # nobody may be left to read it

    async def _stayed_idle(self, held: _Held[T], seconds: float | None) -> bool:
        held.changed.clear()
        async with Background() as tasks:
            waits = [tasks.start(held.changed.wait(), "waiting for a change of users")]
            if seconds is not None:
                waits.append(tasks.start(self._clock.sleep_until(self._clock.now() + seconds), "an idle timer"))
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return not held.changed.is_set()
