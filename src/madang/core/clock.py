"""Wall time as a value, so that schedules and expiries can be tested without waiting."""

import asyncio
import time
from typing import Protocol

_RECHECK_SECONDS = 30


class Clock(Protocol):
    """Tells the time, and waits for one."""

    def now(self) -> float:
        """Seconds since the epoch."""

    async def sleep_until(self, moment: float) -> None: ...


class SystemClock:
    """The machine's own clock."""

    def now(self) -> float:
        return time.time()

    async def sleep_until(self, moment: float) -> None:
        # Short naps notice a clock that jumped and a laptop that slept.
        while (left := moment - time.time()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(min(left, _RECHECK_SECONDS))
